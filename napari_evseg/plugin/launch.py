"""`evseg view`."""

import gc
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

from napari_evseg.commands.first_look import show_first_look
from napari_evseg.slides.opening import open_slide
from napari_evseg.store.store import is_result, read_provenance
from src_models.errors import EvsegError, cause_of
from src_models.support.terminal import say

_SCREEN_VARIABLES = "DISPLAY", "WAYLAND_DISPLAY", "QT_QPA_PLATFORM"
_NO_CORE_DUMP = "import resource; resource.setrlimit(resource.RLIMIT_CORE, (0, 0))"
_OPEN_SCREEN = "from qtpy.QtGui import QGuiApplication; QGuiApplication([])"


def launch(path: str | None) -> None:
    # Bad input is refused on the command line, before a window opens.
    if path and is_result(Path(path)):
        read_provenance(Path(path))
    elif path:
        open_slide(path).close()
    if obstacle := _why_no_window():
        if path:
            raise EvsegError(
                f"{obstacle} Without a window, use `evseg segment` and then `evseg export` to "
                "write a web page."
            )
        say(f"{obstacle} Writing a web page instead of opening a window.")
        show_first_look()
        return
    import napari

    panel = open_window()
    panel.open(path)
    napari.run()


def open_window() -> Any:
    """The Segment panel, in a new viewer."""
    import napari

    from napari_evseg.plugin.controls import show_panel
    from napari_evseg.plugin.layers import prepare_for_layers

    viewer = napari.Viewer(title="napari-evseg")
    panel = show_panel(viewer, "Segment tumor")
    prepare_for_layers()
    gc.freeze()  # Or each full collection walks napari's modules, and the window stalls.
    return panel


def _why_no_window() -> str:
    is_linux = sys.platform == "linux"
    if is_linux and not any(map(os.environ.get, _SCREEN_VARIABLES)):
        return "There is no screen (DISPLAY is not set)."
    try:
        import qtpy.QtWidgets  # noqa: F401
    except ImportError as error:
        return f"Qt cannot be loaded ({cause_of(error)}). Install napari-evseg with its qt extra."
    # Qt ends the whole process if it cannot reach the screen, so another process tries first.
    trial = [sys.executable, "-c", f"{_NO_CORE_DUMP}; {_OPEN_SCREEN}"]
    if is_linux and subprocess.run(trial, capture_output=True).returncode:
        return (
            "Qt cannot open the screen. Check DISPLAY, and that Qt's system libraries, such as "
            "libxcb-cursor0, are installed."
        )
    return ""
