"""For napari's readers and writers, which must return their outcome: a dialog with Cancel."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor, wait
from typing import TypeVar

from qtpy.QtCore import QEventLoop, Qt
from qtpy.QtWidgets import QApplication, QProgressDialog

from napari_evseg.plugin.widgets.controls import PROGRESS_STEPS, Note
from src_models.errors import EvsegError
from src_models.support.progress import Progress, Steps, outcome

T = TypeVar("T")
_QUIET_SECONDS = 0.5


class Cancelled(EvsegError):
    """The user stopped it."""


def with_progress(name: str, work: Steps[T]) -> T:
    """The window repaints meanwhile, and takes no input but the dialog's."""
    application = QApplication.instance()
    if application is None or threading.current_thread() is not threading.main_thread():
        return outcome(work)
    latest, cancelled = [Progress("Starting")], threading.Event()

    def report(event: Progress) -> None:
        latest[0] = event
        if cancelled.is_set():
            raise Cancelled(f"{name}: cancelled. Nothing was changed.")

    dialog, label = QProgressDialog(application.activeWindow()), Note()
    dialog.setLabel(label)
    dialog.setWindowTitle("EvSeg")
    dialog.setMinimumWidth(420)
    dialog.setWindowModality(Qt.WindowModality.ApplicationModal)
    dialog.reset()  # Stops its own timer for showing itself.
    dialog.canceled.connect(cancelled.set)
    started, flags = time.monotonic(), QEventLoop.ProcessEventsFlag
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(outcome, work, report)
        while wait([future], timeout=0.03).not_done:
            if time.monotonic() - started > _QUIET_SECONDS and not cancelled.is_set():
                label.say(f"{name}: {latest[0].text}")
                dialog.show()
                dialog.setMaximum(0 if latest[0].fraction is None else PROGRESS_STEPS + 1)
                dialog.setValue(round((latest[0].fraction or 0) * PROGRESS_STEPS))
            application.processEvents(
                flags.AllEvents if dialog.isVisible() else flags.ExcludeUserInputEvents
            )
    dialog.hide()
    dialog.deleteLater()
    return future.result()
