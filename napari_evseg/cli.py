"""The `evseg` command."""

import typer

from napari_evseg.commands.check import check
from napari_evseg.commands.download import download
from napari_evseg.commands.evidence import evidence
from napari_evseg.commands.example import example
from napari_evseg.commands.info import info
from napari_evseg.commands.labels import correct, cut_for_training, patches
from napari_evseg.commands.measure import measure
from napari_evseg.commands.results import export
from napari_evseg.commands.segment import segment
from napari_evseg.commands.teach import teach
from napari_evseg.commands.view import view
from napari_evseg.training_access import import_training
from src_models.support.terminal import new_app, plain_failures

app = new_app("Segment tumor in whole-slide H&E images. For research, not for diagnosis.")
_ON_RESULTS = evidence, measure, export, check, correct, teach, patches
for own in (view, info, segment, *_ON_RESULTS, download, example):
    app.command()(own)


def _forward(name: str, summary: str) -> None:
    """Add a command that `training` defines, and import that only when the command is called."""
    passing = {"allow_extra_args": True, "ignore_unknown_options": True}

    @app.command(name, help=summary, context_settings=passing, add_help_option=False)
    def command(context: typer.Context) -> None:
        with plain_failures():
            commands = import_training().app
        commands([name, *context.args], prog_name="evseg", obj=cut_for_training)


_forward("train", "Train a model on labelled patches, lists of slides, or results.")
_forward("evaluate", "Score a model on labelled patches.")
_forward("bank", "Make contact sheets, build an evidence bank, or show one.")
_forward("recipe", "Print a training recipe, to copy and edit.")
