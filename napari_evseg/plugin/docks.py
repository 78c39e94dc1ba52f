"""The entries of napari's Plugins menu. Each opens the viewer's one panel, at its own step."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, ClassVar

from napari import current_viewer
from qtpy.QtWidgets import QDockWidget, QSizePolicy, QWidget

from napari_evseg.cohorts.cohort import is_cohort
from napari_evseg.plugin.napari_private import main_window, unwrapped
from napari_evseg.plugin.panel import Panel
from napari_evseg.plugin.widgets.controls import PANEL_WIDTH, stack


class Dock(QWidget):
    """Holds the panel while it shows. The dock that held it before is hidden."""

    step: ClassVar[str]

    def __init__(self, napari_viewer: Any) -> None:
        super().__init__()
        viewer = unwrapped(napari_viewer)
        self._window = main_window(viewer)
        self.panel: Panel = self._window.findChild(Panel) or Panel(viewer, self._window)
        self._layout = stack(self, margin=0)
        self.setMinimumWidth(PANEL_WIDTH)
        # Or napari gives a share of the height to empty space.
        self.setSizePolicy(QSizePolicy.Policy.Preferred, QSizePolicy.Policy.Expanding)

    def showEvent(self, _: Any) -> None:
        holder = self.panel.parentWidget()
        if holder is self:
            return
        self._layout.addWidget(self.panel, 1)
        if isinstance(holder, Dock) and isinstance(dock := holder.parentWidget(), QDockWidget):
            dock.hide()
        self.panel.show()
        if self.panel.last_dock is not self:  # Not when the dock is only moved or floated.
            self.panel.last_dock = self
            self.panel.show_step(self.step)
        self.panel.session.set_active(True)

    def hideEvent(self, event: Any) -> None:
        """napari deletes a closed dock with its content, and the panel must outlive that."""
        if not event.spontaneous() and self.panel.parentWidget() is self:
            self.panel.session.set_active(False)
            self.panel.setParent(self._window)


class SegmentDock(Dock):
    step = "Segment"


class EvidenceDock(Dock):
    step = "Review"


class CorrectDock(Dock):
    step = "Correct"


class TrainDock(Dock):
    step = "Train"


class CohortDock(Dock):
    step = "Cohort"


def get_cohort_reader(path: str | list[str]) -> Callable[[object], list[tuple[None]]] | None:
    """A folder of results that is dropped on napari opens in the Cohort step, with no layer."""
    viewer = current_viewer()
    if viewer is None or isinstance(path, list) or not is_cohort(Path(path)):
        return None

    def read(_: object) -> list[tuple[None]]:
        panel = main_window(viewer).findChild(Panel)
        (panel if panel and panel.isVisible() else show_panel(viewer, "Cohort")).workspace.open(
            path
        )
        return [(None,)]

    return read


def show_panel(viewer: Any, entry: str = "Segment tumor") -> Panel:
    """Do as a click on an entry of the Plugins menu does."""
    dock, content = viewer.window.add_plugin_dock_widget("napari-evseg", entry, tabify=True)
    dock.show()
    dock.raise_()
    content.panel.show_step(content.step)
    return content.panel
