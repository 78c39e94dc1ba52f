"""`evseg teach`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from napari_evseg.cohorts.patterns import expand_patterns
from napari_evseg.commands.printing import print_outcome, print_remark, print_warnings
from src_models.support.terminal import FAILED, PARTLY_READ, plain_failures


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
    guess: Annotated[
        bool, Option("--guess", help="Guess the tissue classes from the model's statements.")
    ] = False,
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
    from napari_evseg.api.teaching import current_results
    from napari_evseg.cohorts.reviewing.passed import passed_among
    from napari_evseg.shapes.classes import ClassChoice
    from napari_evseg.teaching.job import Job, misuse

    paths, failed = current_results(expand_patterns(results), print_warnings), 0
    if problem := misuse(len(paths), marks, lesson or save or guess, forget, undo):
        raise typer.BadParameter(problem)
    with plain_failures():
        classes = ClassChoice(tumor_class or (), ignore_class or (), other_class or ())
        job = Job(
            paths,
            marks,
            lesson,
            save,
            guess=guess,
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
