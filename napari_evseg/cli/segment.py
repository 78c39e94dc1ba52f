"""The command `evseg segment`, and how it shows the events of a run."""

import re
from contextlib import ExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from napari_evseg.api.reporting import run_with_bar
from napari_evseg.cli.printing import print_outcome, print_remark, print_warnings
from src_models.support.terminal import (
    FAILED,
    PARTLY_READ,
    Bar,
    Precision,
    Trust,
    TumorClass,
    plain_failures,
    say,
)

if TYPE_CHECKING:
    from napari_evseg.cohort.running import Events
    from napari_evseg.cohort.settings import RunSettings


def segment(
    slides: Annotated[
        list[str],
        Argument(help="Slides, URLs, folders, patterns with *, or a CSV with slide and mpp."),
    ],
    out: Annotated[
        Path, Option(help="The result if it ends in .zarr, else a folder of results.")
    ] = Path(),
    model: Annotated[
        str | None,
        Option(
            help="starter, starter-2, starter-1, the folder or hub id of a model of ours or of "
            "WSInfer, a bioimage.io package (its zip, or bioimage.io/NAME), or an .onnx file. By "
            "default, a result goes on with the model that made it, and a new one gets its "
            "cohort's or the starter. In a cohort, another model keeps each old result, takes "
            "its marks over, and compares old with new."
        ),
    ] = None,
    tumor_class: TumorClass = None,
    features: Annotated[
        str | None,
        Option(
            metavar="ENCODER",
            help="Keep the model's mask, but teach with this encoder's features: phikon, "
            "midnight, uni, virchow2, h-optimus-1, conch, or a hub id or folder.",
        ),
    ] = None,
    trust: Trust = False,
    series: Annotated[
        str | None,
        Option(
            metavar="N",
            help="One scene of a file that has several: its number from 1, or its name. "
            "By default, each scene gets a result.",
        ),
    ] = None,
    mpp: Annotated[
        float | None, Option(help="Microns per pixel at level 0. Overrides the file and the list.")
    ] = None,
    threshold: Annotated[
        float | None, Option(min=0, max=1, help="The probability above which a pixel is tumor.")
    ] = None,
    region: Annotated[
        Path | None,
        Option(help="Only the shapes of a QuPath, ASAP, ImageScope, HALO or NDP.view file."),
    ] = None,
    detect_tissue: Annotated[
        bool, Option("--tissue-detection/--no-tissue-detection", help="Skip glass and ink.")
    ] = True,
    corrections: Annotated[
        Path | None, Option(help="Another result of the slide, whose corrections are taken over.")
    ] = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace an existing result.")] = False,
    anew: Annotated[bool, Option("--anew", hidden=True, help="As --model starter.")] = False,
    device: Annotated[
        str | None, Option(help="cpu, mps, cuda, cuda:0,cuda:1 or cuda:all. By default, the best.")
    ] = None,
    precision: Precision = "auto",
    compile: Annotated[
        bool, Option("--compile", help="Use torch.compile, which takes minutes to start.")
    ] = False,
    scheduler: Annotated[
        str | None, Option(metavar="ADDRESS", help="Run the model on this dask cluster.")
    ] = None,
    shard: Annotated[
        str | None, Option(metavar="I/N", help="Only every Nth slide. Count I from 0 or from 1.")
    ] = None,
) -> None:
    """Segment slides into OME-Zarr results. After a stop, the same command goes on."""
    from napari_evseg.cohort.settings import RunSettings
    from src_models.interface import request_model

    model = model or ("starter" if anew else None)
    share = None if shard is None else _parse_shard(shard)
    request = request_model(
        model or "",
        tumor_class=tumor_class,
        features=features,
        trust=trust,
        device=device,
        precision=precision,
        compile=compile,
    )
    settings = RunSettings(
        model=request,
        mpp=mpp,
        series=series,
        threshold=threshold,
        region=region and region.expanduser(),
        detect_tissue=detect_tissue,
        corrections=corrections,
        overwrite=overwrite,
        scheduler=scheduler,
    )
    with plain_failures():
        finished, failed, faulty = _show(_start(slides, out.expanduser(), settings, share))
    if finished + failed > 1 or shard:
        say(f"Slides done: {finished}. Failed: {failed}.")
    if finished and (model or tumor_class or features) and not shard:
        with plain_failures():
            _compare(out.expanduser())
    if failed or faulty:
        raise typer.Exit(PARTLY_READ if finished else FAILED)


def _start(
    arguments: list[str], out: Path, settings: "RunSettings", shard: tuple[int, int] | None
) -> "Events":
    """Run the slides as a cohort. A single slide starts none, so it leaves only its result."""
    from napari_evseg.cohort.cohort import Cohort
    from napari_evseg.cohort.folder import CohortFolder
    from napari_evseg.cohort.listing import list_slides, means_one_slide
    from napari_evseg.cohort.running import names_one_result, segment_slides, share_of

    def on_note(note: str) -> None:
        say(f"note: {note}")

    if not names_one_result(out) and (CohortFolder(out).exists or not means_one_slide(arguments)):
        return Cohort(out, slides=arguments, on_note=on_note)._run(settings, shard)
    slides = list_slides(arguments, on_note)
    if len(slides) > 1:
        raise typer.BadParameter("several slides need a folder, not one result", param_hint="--out")
    return segment_slides(share_of(slides, shard), out, settings)


def _compare(folder: Path) -> None:
    """Write old against new, if another model has segmented any slide of the cohort before."""
    from napari_evseg.cohort.cohort import Cohort
    from napari_evseg.cohort.comparison import NAME, comparison_summary
    from napari_evseg.cohort.entries import entries_in
    from napari_evseg.cohort.exporting import EXPORTS, outputs_of, write_comparison
    from napari_evseg.cohort.folder import CohortFolder
    from src_models.support.outputs import InTheWay

    if CohortFolder(folder).exists and any(len(entry.results) > 1 for entry in entries_in(folder)):
        cohort = Cohort(folder)
        work = write_comparison(cohort, cohort.rows(), folder / EXPORTS, outputs_of(cohort))
        try:
            if compared := run_with_bar(work, folder.name):
                print_outcome(f"{folder / EXPORTS / NAME}: {comparison_summary(compared)}")
        except InTheWay as refusal:  # This command's own --overwrite is about results.
            print_warnings([f"{refusal.finding} It is kept. `evseg export` writes a new one."])


def _show(events: "Events") -> tuple[int, int, int]:
    """Show a run. Return how many slides finished, failed, and finished with parts missing."""
    from napari_evseg.cohort.running import SlideFinished, SlideProgress

    finished = failed = faulty = 0
    bar: Bar | None = None
    said: set[str] = set()
    with closing(events), ExitStack() as showing:
        for event in events:
            if isinstance(event, SlideProgress):
                progress, bar = event.progress, bar or showing.enter_context(Bar())
                if progress.note and progress.note not in said:
                    said.add(progress.note)
                    print_remark(f"note: {progress.note}")
                bar.show(progress.of(event.slide))
                continue
            showing.close()
            bar = None
            if isinstance(event, SlideFinished):
                print_outcome(f"{event.result}: {event.summary}")
                print_warnings(f"{event.result}: {warning}" for warning in event.warnings)
                finished += 1
                faulty += event.is_faulty
            else:
                say(f"error: {event.message}")
                failed += 1
    return finished, failed, faulty


def _parse_shard(text: str) -> tuple[int, int]:
    parts = re.fullmatch(r"\s*(\d+)\s*/\s*([1-9]\d*)\s*", text)
    if not parts or int(parts[1]) > int(parts[2]):
        raise typer.BadParameter("give I/N with I up to N, as in 3/8", param_hint="--shard")
    return int(parts[1]), int(parts[2])
