"""The Cells tab of the Measure step, and the cells on the canvas."""

from pathlib import Path
from typing import Any

import numpy as np
from qtpy.QtCore import QObject, QTimer
from qtpy.QtWidgets import QCheckBox, QFileDialog, QHeaderView, QPushButton, QWidget

from napari_evseg.app.qt.layers import geometry
from napari_evseg.app.qt.session import Session
from napari_evseg.app.qt.table import Column, Table
from napari_evseg.app.qt.widgets import (
    Note,
    Room,
    ask_where,
    save,
    side_by_side,
    stack,
    with_progress,
)
from napari_evseg.app.workspace.counting import Counting
from napari_evseg.app.workspace.measuring import Measuring
from napari_evseg.cells.census import CELL_RGB, Census
from napari_evseg.cells.files import SUFFIXES
from napari_evseg.cells.writing import check_cells_target, write_cells
from napari_evseg.measurements.record import Measurements
from napari_evseg.measurements.wording import cell_table
from src_models.support.outputs import Outputs
from src_models.support.progress import staged

ROLE, MOST_SHOWN = "cells", 10_000
_COLOURS = np.c_[np.divide(list(CELL_RGB.values()), 255), np.ones(len(CELL_RGB))]
_CROSS_UM, _CROSS_SCREEN_PIXELS, _SETTLING_MILLISECONDS = 6, (2, 11), 80
_KEY = "Tumor yellow, lymphocytes cyan, others white"
_FILES = f"Cells ({' '.join(f'*{suffix}' for suffix in (*SUFFIXES, '.csv', '.tsv', '.txt'))})"


class CellsLayer(QObject):
    """A points layer that holds only the cells in view, thinned evenly where they are too many."""

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._session = session
        self._census: Census | None = None
        self._places, self._classes = np.empty((0, 2)), np.empty(0, np.uint8)
        self._soon = QTimer(self, singleShot=True, interval=_SETTLING_MILLISECONDS)
        self._soon.timeout.connect(self._fill)
        session.viewer.scene.camera.events.connect(self._follow_camera)

    def show(self, census: Census | None) -> None:
        layers, result = self._session.layers, self._session.workspace.result
        census = census if result and layers.mask is not None else None
        if census is self._census:
            return
        self._census, layer = census, None
        if census and result:
            places, self._classes = census.cells()
            self._places = result.frame.to_mask(places) - 0.5
            look = {
                "name": "cells",
                "symbol": "cross",
                "size": _CROSS_UM / result.mpp,
                "canvas_size_limits": _CROSS_SCREEN_PIXELS,
                "border_width": 0,
                "antialiasing": 0,
            }
            layer = np.empty((0, 2)), look, "points"
        layers.show_on_mask(ROLE, layer)
        self._fill()

    def _follow_camera(self, _: Any) -> None:
        if self._census:
            self._soon.start()

    def _fill(self) -> None:
        viewer = self._session.viewer
        for layer in (layer for layer in viewer.layers if geometry.role_of(layer) == ROLE):
            seen = geometry.visible_box(viewer, layer)
            seen, (y, x) = seen.grown(max(seen.shape) // 4), self._places.T
            at = np.flatnonzero(
                (y > seen.top) & (y < seen.bottom) & (x > seen.left) & (x < seen.right)
            )
            at = at[:: len(at) // MOST_SHOWN + 1]
            layer.editable = False  # Only the mask and a new count change the cells.
            layer.data = self._places[at]
            if len(at):
                # napari draws a point that is below its least size in the border's colour.
                layer.face_color = layer.border_color = _COLOURS[self._classes[at]]


class CellsTab(QWidget):
    """The buttons that count, import and save cells, over the slide's numbers."""

    def __init__(self, session: Session, measuring: Measuring) -> None:
        super().__init__()
        self._workspace, self._measuring = session.workspace, measuring
        self.counting, self._layer = Counting(session.workspace, measuring), CellsLayer(session)
        self.sample = QPushButton("Count", toolTip="Count a sample of fields, in about a minute")
        self.all = QPushButton("Count all", toolTip="Count every cell. It can be stopped")
        self.stop = QPushButton("Stop", toolTip="What is counted is kept")
        self.load = QPushButton("Import…", toolTip="Cells of QuPath, InstanSeg or StarDist")
        self.save = QPushButton("Save…", toolTip="Write the cells as CSV, or GeoJSON for QuPath")
        self.shown = QCheckBox(_KEY, checked=True, toolTip="Show the cells. Zoom in to see all")
        self.text, self.table = Note(), Table()
        self.table.horizontalHeader().setSectionResizeMode(QHeaderView.ResizeMode.ResizeToContents)
        self._listed: Census | None = None
        buttons = side_by_side(self.sample, self.all, self.stop, self.load, self.save)
        stack(self, buttons, self.shown, Room(3, self.text), self.table).setStretchFactor(
            self.table, 1
        )
        self.sample.clicked.connect(lambda: self.counting.count(False))
        self.all.clicked.connect(lambda: self.counting.count(True))
        self.stop.clicked.connect(lambda: self.counting.stop())
        self.load.clicked.connect(self._import)
        self.save.clicked.connect(self._save)
        self.shown.toggled.connect(lambda: self.refresh())

    def refresh(self) -> None:
        measured, progress = self._measuring.measured, self.counting.progress
        census = measured.census if measured else None
        for button in (self.sample, self.all, self.load):
            button.setEnabled(bool(measured) and not (progress or self._workspace.is_filling_in))
        self.stop.setEnabled(bool(self.counting.request))
        self.save.setEnabled(bool(census) and self._measuring.is_current)
        if census is not self._listed:
            self._listed, columns = census, cell_table(measured) if measured and census else {}
            self.table.fill(
                [Column(key, np.array(texts, object)) for key, texts in columns.items()]
            )
        self._layer.show(census if self.shown.isChecked() and self.isVisible() else None)

    def lines(self, measured: Measurements) -> list[str]:
        """Say how far a count has come, or else what the slide holds."""
        if progress := self.counting.progress:
            return [progress.text]
        if not (census := measured.census):
            return ["No cells have been counted, or their count is unfinished."]
        counts = measured.on_slide.cells
        return [*(counts.lines()[:1] if counts else ()), census.origin(), *census.warnings]

    def hideEvent(self, event: Any) -> None:
        self._layer.show(None)

    def _import(self) -> None:
        if name := QFileDialog.getOpenFileName(self, "Cells to bring in", "", _FILES)[0]:
            self.counting.bring_in(Path(name))

    def _save(self) -> None:
        if not (measured := self._measuring.measured) or not (census := measured.census):
            return
        kinds = "Table (*.csv);;QuPath (*.geojson)"
        if not (out := ask_where(self, measured.result, "cells", kinds, ".csv", [".geojson"])):
            return

        def write(overwrite: bool) -> None:
            check_cells_target(out, Outputs(overwrite))
            work = write_cells(census, measured.bed.slide, out, Outputs(overwrite))
            with_progress(out.name, staged("Writing", work))
            only = " It holds only the sampled fields." if census.is_sample else ""
            self._workspace.say(f"Saved {out}.{only}")

        save(self._workspace, write)
