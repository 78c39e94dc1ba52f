"""`evseg view`."""

import os
import subprocess
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument

from src_models.errors import EvsegError
from src_models.support.terminal import plain_failures, say

_SCREEN_VARIABLES = "DISPLAY", "WAYLAND_DISPLAY", "QT_QPA_PLATFORM"
_NO_QT = 3
_TRY_QT = f"""
import sys
try:
    from qtpy.QtWidgets import QApplication
except ImportError as error:
    print(ascii(str(error).partition("\\n")[0].rstrip(".:"))[1:-1])
    sys.exit({_NO_QT})
if sys.platform == "linux":
    import resource
    from qtpy.QtGui import QGuiApplication
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    QGuiApplication([])
"""


def view(
    path: Annotated[
        str | None,
        Argument(help="A slide, a result, a folder of either, or a list. By default, the sample."),
    ] = None,
) -> None:
    """Open napari with the panel docked."""
    with plain_failures():
        if path:
            _check_input(path)
        obstacle = _why_no_window()
        if not obstacle:
            from napari_evseg.plugin.launch import launch

            launch(path)
        elif path:
            raise EvsegError(
                f"{obstacle} Without a window, use `evseg segment` and then `evseg export` to "
                "write a web page."
            )
        else:
            from napari_evseg.commands.first_look import show_first_look

            say(f"{obstacle} Writing a web page instead of opening a window.")
            show_first_look()


def _check_input(path: str) -> None:
    """Refuse bad input on the command line, before a window opens."""
    from napari_evseg.cohorts.cohort import is_cohort
    from napari_evseg.cohorts.listing import list_slides, means_many_slides
    from napari_evseg.slides.opening import open_slide
    from napari_evseg.store.store import is_result, read_provenance

    if is_result(Path(path)):
        read_provenance(Path(path))
    elif means_many_slides(path):
        if not is_cohort(Path(path).expanduser()):
            list_slides([path])
    else:
        open_slide(path).close()


def _why_no_window() -> str:
    """Return what keeps a window from opening, or nothing if one can open."""
    if sys.platform == "linux" and not any(map(os.environ.get, _SCREEN_VARIABLES)):
        return "There is no screen (DISPLAY is not set)."
    # Qt ends the whole process if it cannot reach the screen, so another process tries first.
    trial = subprocess.run([sys.executable, "-c", _TRY_QT], capture_output=True)
    if trial.returncode == _NO_QT:
        cause = trial.stdout.decode(errors="replace").strip()
        return f"Qt cannot be loaded ({cause}). Install napari-evseg with its qt extra."
    if trial.returncode:
        return (
            "Qt cannot open the screen. Check DISPLAY, and that Qt's system libraries, such as "
            "libxcb-cursor0, are installed."
        )
    return ""
