"""The panel, and the ways to open it."""

import gc
from collections.abc import Callable
from pathlib import Path
from typing import Any

import napari
from napari import current_viewer
from qtpy.QtWidgets import QSizePolicy, QTabWidget, QWidget

from napari_evseg.app.qt.canvas import ColourKey, OverviewMap
from napari_evseg.app.qt.header import Header
from napari_evseg.app.qt.input import EditKeys, OverlayHider, Pointer
from napari_evseg.app.qt.layers.geometry import prepare_for_layers
from napari_evseg.app.qt.napari_private import layer_controls, main_window, unwrapped
from napari_evseg.app.qt.session import Session
from napari_evseg.app.qt.steps.cohort.step import CohortStep
from napari_evseg.app.qt.steps.correct.step import CorrectStep
from napari_evseg.app.qt.steps.export import ExportStep
from napari_evseg.app.qt.steps.measure.step import MeasureStep
from napari_evseg.app.qt.steps.review.step import ReviewStep
from napari_evseg.app.qt.steps.segment import SegmentStep
from napari_evseg.app.qt.steps.train.step import TrainStep
from napari_evseg.app.qt.widgets import PANEL_WIDTH, stack
from napari_evseg.cohort.cohort import is_cohort

_LAYER_CONTROLS_WIDTH = 348
"""What napari's widest controls need, those of a labels layer."""


class Panel(QWidget):
    """A header that is always visible, and under it the steps of the work.

    Each viewer has one, which lives as long as its window.
    """

    def __init__(self, viewer: Any, parent: QWidget) -> None:
        super().__init__(parent)
        self.hide()
        # Neither side of the window may widen for its content, or the slide would shift.
        self.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Preferred)
        layer_controls(viewer).setMinimumWidth(_LAYER_CONTROLS_WIDTH)
        self.viewer, self.session = viewer, (session := Session(viewer))
        self.workspace = session.workspace
        self.pointer, self.hider = Pointer(session), OverlayHider(session)
        self.overview, self.colour_key = OverviewMap(session), ColourKey(session, self.hider)
        self.header = Header(session)
        self.segment, self.review = SegmentStep(session), ReviewStep(session, self.pointer)
        self.correct, self.train = CorrectStep(session, self.pointer), TrainStep(session)
        self.measure, self.export = MeasureStep(session), ExportStep(session)
        self.cohort = CohortStep(session, self.pointer)
        self.keys = EditKeys(session, self.pointer, self.review, self.correct)
        self.steps = QTabWidget(documentMode=True)
        # With napari's own padding and font, the seven names would not fit into the dock.
        self.steps.tabBar().setStyleSheet("QTabBar::tab { padding: 4px 2px; font-size: 9pt; }")
        self.steps.tabBar().setExpanding(True)
        self.steps.tabBar().setDrawBase(False)
        self._steps = {
            "Segment": (self.segment, "Find the tumor"),
            "Review": (self.review, "Go through the regions, and read their evidence"),
            "Correct": (self.correct, "Change the mask by hand"),
            "Train": (self.train, "Retrain the model on your marks"),
            "Measure": (self.measure, "Measure the tumor bed, its margin and your outlines"),
            "Export": (self.export, "Save the mask for other programs"),
            "Cohort": (self.cohort, "Segment and review many slides"),
        }
        for name, (step, tip) in self._steps.items():
            self.steps.setTabToolTip(self.steps.addTab(step, name), tip)
        stack(self, self.header, self.steps).setStretchFactor(self.steps, 1)
        self.workspace.cohort_asked.connect(lambda: self.show_step("Cohort"))
        self.review.find.teach_asked.connect(self._teach)
        self.workspace.changed.emit()

    def _teach(self, name: str) -> None:
        self.show_step("Correct")
        self.correct.teach_class(name)

    def set_active(self, is_active: bool) -> None:
        """Start or stop following the viewer, and adding to its canvas and its keys."""
        self.session.set_active(is_active)
        self.hider.shortcut.setEnabled(is_active)
        self.overview.refresh()
        self.colour_key.refresh()

    def show_step(self, name: str) -> None:
        self.steps.setCurrentWidget(self._steps[name][0])


class Dock(QWidget):
    """The widget of the Plugins menu, which holds the viewer's panel while it shows.

    napari deletes a closed dock with its content, and runs and edits must outlive that.
    """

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
        if self.panel.parentWidget() is not self:
            self._layout.addWidget(self.panel, 1)
            self.panel.show()
            self.panel.set_active(True)

    def hideEvent(self, event: Any) -> None:
        if not event.spontaneous() and self.panel.parentWidget() is self:
            self.panel.set_active(False)
            self.panel.setParent(self._window)


def get_cohort_reader(path: str | list[str]) -> Callable[[object], list[tuple[None]]] | None:
    """Return a reader that opens a folder of results in the Cohort step, and adds no layer."""
    viewer = current_viewer()
    if viewer is None or isinstance(path, list) or not is_cohort(Path(path)):
        return None

    def read(_: object) -> list[tuple[None]]:
        show_panel(viewer).workspace.open(path)
        return [(None,)]

    return read


def show_panel(viewer: Any) -> Panel:
    """Show the viewer's panel, as its entry in the Plugins menu does."""
    dock, content = viewer.window.add_plugin_dock_widget(
        "napari-evseg", "Segment tumor", tabify=True
    )
    dock.show()
    dock.raise_()
    return content.panel


def launch(path: str | None) -> None:
    """Show a slide, a result or a cohort, or with None the sample, until the window is closed."""
    open_window().workspace.open(path)
    napari.run()


def open_window() -> Panel:
    """Open a new napari window with the panel."""
    panel = show_panel(napari.Viewer(title="napari-evseg"))
    prepare_for_layers()
    gc.freeze()  # Or each full collection walks napari's modules, and the window stalls.
    return panel
