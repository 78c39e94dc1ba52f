"""`evseg check`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from napari_evseg.cohorts.patterns import expand_patterns
from src_models.errors import EvsegError
from src_models.support.terminal import FAILED, PARTLY_READ, plain_failures, say


def check(
    results: Annotated[
        list[str], Argument(help="Results, folders of results, or patterns with *.")
    ],
    drop_lost_edits: Annotated[
        bool,
        Option(
            "--drop-lost-edits",
            help="Where a corrections log is damaged, go on with the edits that it still holds.",
        ),
    ] = False,
) -> None:
    """Read every file of results, and rebuild the lost ones that follow from the others."""
    from napari_evseg.results.library import results_at

    paths, failed = results_at(expand_patterns(results)), 0
    with plain_failures():
        for path in paths:
            try:
                print(f"{path}: {_check(path.absolute(), drop_lost_edits)}", flush=True)
            except EvsegError as error:
                say(f"error: {error}")
                failed += 1
    if len(paths) > 1:
        say(f"Results sound: {len(paths) - failed}. Failed: {failed}.")
    if failed:
        raise typer.Exit(FAILED if failed == len(paths) else PARTLY_READ)


def _check(path: Path, may_drop_edits: bool) -> str:
    from napari_evseg.corrections.keeping import drop_lost_edits
    from napari_evseg.results.result import Result
    from napari_evseg.results.wording import parts_of

    result = Result(path)
    dropped = drop_lost_edits(path) if may_drop_edits else ""
    rebuilt = result.verify(thorough=True)
    mended = f"Rebuilt {', '.join(parts_of(rebuilt))}." if rebuilt else ""
    if result.damage:
        raise EvsegError(" ".join(filter(None, [f"{path}:", dropped, mended, result.warnings[0]])))
    result.regions()  # It counts the mask again, and reads the statements.
    verdict = f"Its files are sound, and it is {result.status}."
    return " ".join(filter(None, [dropped, mended, verdict]))
