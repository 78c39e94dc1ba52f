"""Asking where a file is to go, and whether it may replace another."""

from collections.abc import Callable, Collection
from pathlib import Path

from qtpy.QtWidgets import QFileDialog, QWidget

from napari_evseg.plugin.preferences import recall, remember
from napari_evseg.results.result import Result
from napari_evseg.workspace.on_screen import OnScreen, Question
from src_models.errors import EvsegError
from src_models.support.outputs import InTheWay


def ask_where(
    parent: QWidget, result: Result, what: str, kind: str, suffix: str, others: Collection[str] = ()
) -> Path | None:
    """A path that ends in `suffix`, unless the user typed one of `others`. None if they gave up."""
    stem = Path(result.provenance.slide.name).stem
    suggested = Path(recall("export/folder", str(Path.home())), f"{stem}-{what}{suffix}")
    unasked = QFileDialog.Option.DontConfirmOverwrite  # `save` asks, if anything would be lost.
    name = QFileDialog.getSaveFileName(parent, "Export", str(suggested), kind, "", unasked)[0]
    if not name:
        return None
    remember("export/folder", str(Path(name).parent))
    if not name.lower().endswith((suffix, *others)):
        name += suffix
    return Path(name).absolute()


def save(screen: OnScreen, write: Callable[[bool], None], overwrite: bool = False) -> None:
    """Call `write` with whether it may overwrite. It may only once the user has agreed."""
    try:
        write(overwrite)
    except InTheWay as refusal:
        screen.ask(Question(refusal.question, "Replace", lambda: save(screen, write, True)))
    except EvsegError as error:
        screen.alert(str(error))
