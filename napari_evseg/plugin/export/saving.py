"""Asking where a file is to go."""

from collections.abc import Collection
from pathlib import Path

from qtpy.QtWidgets import QFileDialog, QWidget

from napari_evseg.plugin.preferences import recall, remember
from napari_evseg.results.result import Result
from src_models.errors import EvsegError


def ask_where(
    parent: QWidget, result: Result, what: str, kind: str, suffix: str, others: Collection[str] = ()
) -> Path | None:
    """A path that ends in `suffix`, unless the user typed one of `others`. None if they gave up."""
    stem = Path(result.provenance.slide.name).stem
    suggested = Path(recall("export/folder", str(Path.home())), f"{stem}-{what}{suffix}")
    name = QFileDialog.getSaveFileName(parent, "Export", str(suggested), kind)[0]
    if not name:
        return None
    remember("export/folder", str(Path(name).parent))
    if not name.lower().endswith((suffix, *others)):
        name += suffix
        if Path(name).exists():  # The dialog has not asked about this name.
            raise EvsegError(f"{name}: exists. To replace it, give its name in full.")
    return Path(name).absolute()
