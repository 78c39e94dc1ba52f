"""The `evseg` command."""

import typer

from napari_evseg.cli import cells, evaluate, evidence, labels, results, segment, slides, view
from napari_evseg.retraining.training_access import import_training
from src_models.support.terminal import new_app, plain_failures

app = new_app("Segment tumor in whole-slide H&E images. For research, not for diagnosis.")
for own in (
    view.view,
    slides.info,
    segment.segment,
    evidence.evidence,
    cells.cells,
    results.measure,
    results.export,
    results.check,
    labels.correct,
    labels.teach,
    labels.patches,
    slides.download,
    slides.example,
):
    app.command()(own)


def _forward(name: str, summary: str) -> None:
    """Add a command that `training` defines, and import that only when the command is called."""
    passing = {"allow_extra_args": True, "ignore_unknown_options": True}

    @app.command(name, help=summary, context_settings=passing, add_help_option=False)
    def command(context: typer.Context) -> None:
        arguments = [name, *context.args]
        with plain_failures():
            if name == "evaluate" and context.args == ["--help"]:
                evaluate.app(arguments, prog_name="evseg", standalone_mode=False)
                print()
            elif name == "evaluate" and evaluate.means_results(context.args):
                evaluate.app(arguments, prog_name="evseg")
            commands = import_training().app
        commands(arguments, prog_name="evseg", obj=labels.cut_for_training)


_forward("train", "Train a model on labelled patches, lists of slides, or results.")
_forward("evaluate", "Score results against outlines, or a model on labelled patches.")
_forward("bank", "Make contact sheets, build an evidence bank, or show one.")
_forward("recipe", "Print a training recipe, to copy and edit.")
