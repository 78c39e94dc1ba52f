"""The command that scores results against outlines. `training` has the one for patches."""

import json
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from napari_evseg.api.reporting import run_with_bar
from napari_evseg.cli.labels import OtherClasses, TumorClasses, Unannotated
from napari_evseg.cli.printing import print_outcome, print_remark, print_warnings
from src_models.support.terminal import PARTLY_READ, new_app, plain_failures

app = new_app("")


def means_results(arguments: list[str]) -> bool:
    """Whether the arguments of `evseg evaluate` name results, and no patches."""
    from napari_evseg.cohort.evaluating import holds_results

    paths = (Path(word).expanduser() for word in arguments if not word.startswith("-"))
    has_outlines = any(word.partition("=")[0] == "--outlines" for word in arguments)
    return has_outlines or any(map(holds_results, paths))


@app.command()
def evaluate(
    results: Annotated[Path, Argument(help="A result, or a folder of results.")],
    outlines: Annotated[
        Path | None,
        Option(
            metavar="PATH",
            help="An annotation file, or a folder of them that are named after the slides. "
            "By default, those that were given last.",
        ),
    ] = None,
    tumor_class: TumorClasses = None,
    other_class: OtherClasses = None,
    ignore_class: Annotated[
        list[str] | None, Option(help="A class in which nothing is scored. May be repeated.")
    ] = None,
    unannotated: Annotated[
        Unannotated, Option(help="What the tissue outside all outlines is.")
    ] = Unannotated.IGNORE,
    save: Annotated[
        bool, Option(help="Keep the outlines in the results, so that reports have the score.")
    ] = True,
    plot: Annotated[
        Path | None, Option(metavar="FILE.svg", help="Plot each slide's agreement.")
    ] = None,
    overwrite: Annotated[
        bool, Option("--overwrite", help="Also replace a file that is no unchanged export.")
    ] = False,
    as_json: Annotated[bool, Option("--json", help="Print JSON.")] = False,
) -> None:
    """Score the final mask and the model's own against a person's outlines. It needs no model."""
    from napari_evseg.annotations.class_names import ClassChoice
    from napari_evseg.cohort import evaluating
    from napari_evseg.measurements.wording import scores_as_text

    classes = ClassChoice(tumor_class or (), ignore_class or (), other_class or ())
    rest_is_background = unannotated == Unannotated.BACKGROUND
    request = evaluating.OutlineRequest(
        outlines and outlines.expanduser(), classes, rest_is_background, save
    )
    with plain_failures():
        work = evaluating.evaluate(
            results.expanduser(), request, plot and plot.expanduser(), overwrite
        )
        done = run_with_bar(work, results.name)
    if as_json:
        print(json.dumps(done.as_json(), indent=1, allow_nan=False))
    else:
        print_outcome(f"{scores_as_text(done.agreement)}\n\n{done.methods()}")
    for failure in done.failures:
        print_remark(f"error: {failure}")
    print_warnings(done.warnings)
    if done.failures:
        raise typer.Exit(PARTLY_READ)
