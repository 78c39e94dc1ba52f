"""`evseg view`."""

import os
import sys
from pathlib import Path

from napari_evseg.results.store import is_result, read_provenance
from napari_evseg.slides.opening import open_slide
from src_models.errors import EvsegError, cause_of


def launch(path: str | None) -> None:
    # Bad input is refused on the command line, before a window opens.
    if path and is_result(Path(path)):
        read_provenance(Path(path))
    elif path:
        open_slide(path).close()
    if sys.platform == "linux" and not {"DISPLAY", "WAYLAND_DISPLAY", "QT_QPA_PLATFORM"} & {
        *os.environ
    }:
        raise EvsegError("There is no screen (DISPLAY is not set). Use `evseg segment` here.")
    try:
        import qtpy.QtWidgets  # noqa: F401
    except ImportError as error:
        raise EvsegError(
            f"Qt cannot be loaded ({cause_of(error)}). Install napari-evseg with its qt extra."
        ) from error
    import napari

    viewer = napari.Viewer(title="napari-evseg")
    _, panel = viewer.window.add_plugin_dock_widget("napari-evseg", "Segment tumor")
    panel.open(path)
    napari.run()
