"""The command `evseg view`. Where no window can open, it writes the sample as a web page."""

import os
import subprocess
import sys
import warnings
from pathlib import Path
from typing import Annotated

import platformdirs
from typer import Argument

from napari_evseg.api.reporting import run_with_bar
from napari_evseg.api.results import export
from napari_evseg.api.segmenting import segment
from napari_evseg.cli.printing import print_outcome, print_warnings
from napari_evseg.slides.example.mark import TITLE
from src_models.errors import EvsegError, writing
from src_models.support.progress import with_downloads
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


def show_first_look() -> None:
    """Segment the sample and write its page. The result is kept, so the next time is quick."""
    from napari_evseg.result.library import path_by_name
    from napari_evseg.slides import sample

    folder = platformdirs.user_data_path("napari-evseg", appauthor=False) / "first-look"
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
    with run_with_bar(with_downloads("Opening", sample.open_sample), "The sample") as slide:
        say(f"Segmenting the {TITLE if slide.is_example else 'sample, a breast carcinoma'}.")
        page = folder / ("drawn-example.html" if slide.is_example else "sample.html")
        with warnings.catch_warnings(record=True) as heard:
            warnings.simplefilter("always", UserWarning)
            result = segment(slide, path_by_name(folder, slide), progress=True)
        with warnings.catch_warnings(action="ignore"):  # The export would repeat them.
            export(result, page, slide=slide, overwrite=True, progress=True)
    print_warnings(str(warning.message) for warning in heard if warning.filename == __file__)
    print_outcome(f"{result.path}: {result.summary()}")
    print(f"Open this page in a browser: {page}")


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
            from napari_evseg.app.qt.panel import launch

            launch(path)
        elif path:
            raise EvsegError(
                f"{obstacle} Without a window, use `evseg segment` and then `evseg export` to "
                "write a web page."
            )
        else:
            say(f"{obstacle} Writing a web page instead of opening a window.")
            show_first_look()


def _check_input(path: str) -> None:
    """Refuse bad input on the command line, before a window opens."""
    from napari_evseg.cohort.cohort import is_cohort
    from napari_evseg.cohort.listing import list_slides, means_many_slides
    from napari_evseg.result.library import is_result, read_provenance
    from napari_evseg.slides.opening import open_slide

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
