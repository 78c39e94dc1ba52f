"""The commands that take what a person labelled: `correct`, `teach` and `patches`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from napari_evseg.api.reporting import run_with_bar
from napari_evseg.cli.printing import print_outcome, print_remark, print_warnings
from src_models.support.terminal import FAILED, PARTLY_READ, plain_failures, say

TumorClasses = Annotated[
    list[str] | None,
    Option(help='A class that is tumor, or a layer, as in "layer 2". May be repeated.'),
]
OtherClasses = Annotated[
    list[str] | None, Option(help="A class that is not tumor. May be repeated.")
]


class Unannotated(StrEnum):
    """The choices of `--unannotated`."""

    BACKGROUND = "background"
    IGNORE = "ignore"


def correct(
    result: Annotated[Path, Argument(help="A result.")],
    edited: Annotated[Path, Argument(help="Its GeoJSON export, as edited in QuPath.")],
    apply: Annotated[bool, Option("--apply", help="Save them as corrections.")] = False,
    min_area: Annotated[
        float, Option(min=0, metavar="MM2", help="The export's, if the file no longer states it.")
    ] = 0,
    tumor_class: TumorClasses = None,
    other_class: OtherClasses = None,
) -> None:
    """Show the edits that were made to an export, and apply them."""
    from napari_evseg.annotations.class_names import ClassChoice
    from napari_evseg.exports.reimport import compare
    from napari_evseg.result.result import open_result

    with plain_failures():
        opened = open_result(result)
        classes = ClassChoice(tumor_class or (), other=other_class or ())
        differences = run_with_bar(compare(opened, edited, min_area, classes), edited.name)
        print_outcome(f"{edited}: {differences.summary()}")
        if differences.changes and apply:
            opened.editor.save("import", differences.changes)
            opened.refresh()
            print_outcome(f"{result}: {opened.summary()}")
        elif differences.changes:
            say("Nothing was changed. Add --apply to save these as corrections.")


def patches(
    sources: Annotated[
        list[str],
        Argument(
            help="Corrected or passed results, a cohort, a list of labelled slides, "
            "or slides and their annotation files."
        ),
    ],
    out: Annotated[Path, Option(help="The new patch folder.")],
    tumor_class: TumorClasses = None,
    ignore_class: Annotated[
        list[str] | None, Option(help="A class to leave unlabelled. May be repeated.")
    ] = None,
    other_class: OtherClasses = None,
    unannotated: Annotated[
        Unannotated | None, Option(help="What the tissue outside all annotations is.")
    ] = None,
    organ: Annotated[str, Option(help="The slides' organ.")] = "unknown",
    mpp: Annotated[
        float | None, Option(help="Annotated slides' microns per pixel. Overrides the files.")
    ] = None,
    patch_mpp: Annotated[float, Option(help="The patches' microns per pixel.")] = 1.4,
    size: Annotated[int, Option(min=32, max=4096, help="The patches' side in pixels.")] = 256,
    most: Annotated[
        int, Option(min=1, help="The patches to cut of each benign or passed slide.")
    ] = 300,
    model: Annotated[
        str, Option(help="The model whose mistakes are searched for on benign slides.")
    ] = "starter",
    slide: Annotated[
        list[str] | None, Option(help="Where a result's slide is, if it has moved.")
    ] = None,
    series: Annotated[
        str | None, Option(help="The annotated scan's number or name, in files that hold several.")
    ] = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace an earlier one.")] = False,
) -> None:
    """Cut what a person labelled into a patch folder, for training."""
    from napari_evseg.annotations.class_names import ClassChoice
    from napari_evseg.cohort.listing import expand_patterns
    from napari_evseg.retraining.folder import PatchLayout, write_patches
    from napari_evseg.retraining.labels import LabelChoices

    paths = expand_patterns(sources)
    is_background = None if unannotated is None else unannotated == Unannotated.BACKGROUND
    classes = ClassChoice(tumor_class or (), ignore_class or (), other_class or ())
    choices = LabelChoices(classes, is_background, mpp, slide or (), series)
    layout, folder = PatchLayout(patch_mpp, size, organ, most, model), out.expanduser().absolute()
    with plain_failures():
        work = write_patches(paths, folder, choices, layout, overwrite=overwrite)
        tally = run_with_bar(work, folder.name)
    for line in tally.read:
        print_outcome(line)
    print_warnings(tally.warnings)
    print_outcome(f"{out}: {tally.summary()}")
    if tally.damaged:
        say(f"warning: parts of {tally.damaged} patches could not be read, and are ignored.")
        raise typer.Exit(PARTLY_READ)


def cut_for_training(data: list[Path], out: Path, parent: str | None) -> list[Path]:
    """Return the patch folders for `evseg train`, with its lists and results cut into one more."""
    from napari_evseg.retraining.folder import patch_folders

    folders, totals = run_with_bar(patch_folders(data, out, parent), out.name)
    if totals:
        print_warnings(totals.warnings)
        say(f"Cut {totals.summary()}")
    return folders


def teach(
    results: Annotated[
        list[str], Argument(help="Results, folders of results, or patterns with *.")
    ],
    marks: Annotated[
        Path | None,
        Option(metavar="FILE", help="Add an annotation file's shapes as marks, by their classes."),
    ] = None,
    lesson: Annotated[
        Path | None,
        Option(metavar="FILE", help="Apply a saved lesson. With --marks or --save, add to it."),
    ] = None,
    save: Annotated[
        Path | None,
        Option(metavar="FILE", help="Add what all these results were taught to a lesson."),
    ] = None,
    forget: Annotated[
        bool, Option("--forget", help="Go back to the model's own mask. Marks stay.")
    ] = False,
    undo: Annotated[
        bool, Option("--undo", help="Take back what this command last taught them. Marks stay.")
    ] = False,
    tumor_class: Annotated[
        list[str] | None, Option(help="A class of --marks that is tumor. May be repeated.")
    ] = None,
    other_class: Annotated[list[str] | None, Option(help="One that is not tumor.")] = None,
    ignore_class: Annotated[list[str] | None, Option(help="One to mark as Ignore.")] = None,
) -> None:
    """Let marks change all tissue that looks like them, or apply a saved lesson."""
    from napari_evseg.annotations.class_names import ClassChoice
    from napari_evseg.api.teaching import current_results
    from napari_evseg.cohort.listing import expand_patterns
    from napari_evseg.cohort.reviews import passed_among
    from napari_evseg.teaching.job import TeachingJob, misuse

    paths, failed = current_results(expand_patterns(results), print_warnings), 0
    if problem := misuse(len(paths), marks, lesson or save, forget, undo):
        raise typer.BadParameter(problem)
    with plain_failures():
        classes = ClassChoice(tumor_class or (), ignore_class or (), other_class or ())
        job = TeachingJob(
            paths,
            marks,
            lesson,
            save,
            forget=forget,
            undo=undo,
            classes=classes,
            passed=passed_among(paths),
        )
        if len(paths) > 1 and not undo:
            print_remark(f"note: {job.forecast()} --undo takes all of it back.")
        for outcome in job.outcomes():
            print_warnings(outcome.warnings)
            if outcome.error:
                print_remark(f"error: {outcome.error}")
                failed += 1
            else:
                print_outcome(f"{outcome.path}: {outcome.text}")
        if failed < len(paths) and (saved := job.finish()):
            print_outcome(saved)
    if len(paths) > 1:
        print_remark(f"Results done: {len(paths) - failed}. Failed: {failed}.")
    if failed:
        raise typer.Exit(FAILED if failed == len(paths) else PARTLY_READ)
