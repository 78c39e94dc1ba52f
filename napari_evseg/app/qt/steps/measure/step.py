"""The Measure step."""

import math
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from qtpy.QtCore import QTimer
from qtpy.QtGui import QColor
from qtpy.QtWidgets import (
    QFileDialog,
    QHeaderView,
    QLabel,
    QPushButton,
    QSizePolicy,
    QTabWidget,
    QWidget,
)

from napari_evseg.app.qt.input import Pointer
from napari_evseg.app.qt.session import Session
from napari_evseg.app.qt.steps.correct.drawing import PAN, POLYGON, Drawing
from napari_evseg.app.qt.steps.measure.bed_controls import BedControls, ask_for_outlines, number_box
from napari_evseg.app.qt.steps.measure.cells_tab import CellsTab
from napari_evseg.app.qt.steps.measure.front_tab import FrontTab
from napari_evseg.app.qt.steps.measure.outlines import (
    OwnShapes,
    disagreement_layer,
    lines_layer,
    names_layer,
)
from napari_evseg.app.qt.steps.measure.score_tab import ScoreTab
from napari_evseg.app.qt.table import Column, Table
from napari_evseg.app.qt.widgets import (
    Aside,
    Note,
    Room,
    ask_where,
    narrow_list,
    save,
    scrolled,
    side_by_side,
    stack,
    with_progress,
)
from napari_evseg.app.workspace.measuring import Measuring
from napari_evseg.measurements import requests, wording
from napari_evseg.measurements.csv_files import check_csv_target, write_measurements
from napari_evseg.measurements.record import Measurements
from napari_evseg.measurements.spot_tables import SpotTable
from napari_evseg.measurements.spots import FRONT_DISTANCE, MAX_DIAMETER_UM, SpotMeasures
from napari_evseg.result.result import Result
from src_models.support.outputs import Outputs
from src_models.support.progress import Progress, Steps

_HOW = "Drag, or click its corners and press Enter. The right button moves the slide."
_FRONT = "front"
NOTHING, OWN, FILE = "Nothing else", "My shapes", "A file's shapes…"
_FOUND: dict[str, requests.Parts] = {"Pieces of tissue": "pieces", "Microarray cores": "cores"}
_CSV = "Table (*.csv)"
_SPOTS = "Spots (*.csv *.tsv *.gz *.parquet)"
_POLL_MILLISECONDS, _TABLE_HEIGHT, _VISIUM_UM = 500, 126, 55


class OutlineTools:
    """The buttons that outline an area on the slide. At most one is down."""

    def __init__(
        self,
        session: Session,
        buttons: Mapping[str, QPushButton],
        done: Callable[[str, shapely.Geometry], None],
    ) -> None:
        """`done` gets the button's key, and what was drawn as x and y in level-0 pixels."""
        self._screen, self._buttons, self._done = session.workspace, buttons, done
        self.chosen: str | None = None
        self._drawing = Drawing(session, session.findChild(Pointer), self._finish)
        self._drawing.colour = QColor("black")
        for key, button in buttons.items():
            button.clicked.connect(partial(self._toggle, key))

    def choose(self, chosen: str | None) -> None:
        for key, button in self._buttons.items():
            button.setChecked(key == chosen)
        if chosen:
            self._screen.say(f"{self._buttons[chosen].toolTip()}. {_HOW}")
        if chosen or self.chosen:  # Or the pointer would be taken from another step's tool.
            self._drawing.take(POLYGON if chosen else PAN)
        self.chosen = chosen

    def _toggle(self, key: str, *_: object) -> None:
        self.choose(None if key == self.chosen else key)

    def _finish(self, area: shapely.Geometry, _: str) -> None:
        if self.chosen:
            self._done(self.chosen, area)


class MeasureStep(QWidget):
    """Tabs for the front, the cells and the score, after one for the bed and its table."""

    def __init__(self, session: Session) -> None:
        super().__init__()
        self._session, self._workspace = session, session.workspace
        self.measuring, self._own = Measuring(session.workspace), OwnShapes(session)
        self._listed: Measurements | None = None
        self._drawn: dict[str, Measurements | None] = {}
        self.numbers, self.notes, self.table = Note(), Aside(), Table()
        self.table.setSizePolicy(QSizePolicy.Policy.Expanding, QSizePolicy.Policy.Ignored)
        self.table.setMinimumHeight(_TABLE_HEIGHT)
        self.table.setToolTip("The bed is blue on the slide, its front black, its margin turquoise")
        self.bed = BedControls(self.measuring)
        self.also = narrow_list("What else gets a row in the table")
        self.also.addItems([NOTHING, OWN, *_FOUND, FILE])
        self.draw = QPushButton("Draw", checkable=True, toolTip="Outline an area to measure it")
        self.front = FrontTab(session.workspace, self.measuring)
        self.cells = CellsTab(session, self.measuring)
        self.score = ScoreTab(session, self.measuring)
        self._buttons = {**self.bed.tools, OWN: self.draw, _FRONT: self.front.draw}
        self.tools = OutlineTools(session, self._buttons, self._take_outline)
        self.save = QPushButton("Save table…", toolTip="Write these numbers as CSV")
        self.spots = QPushButton(
            "Measure spots…", toolTip="Add columns to a table of spots or cells, such as Visium's"
        )
        self.diameter = number_box(" µm", 0, MAX_DIAMETER_UM, 5, "The spots' diameter")
        self.diameter.setValue(_VISIUM_UM)
        also = side_by_side(QLabel("Also measure"), self.also, self.draw, stretched=self.also)
        files = side_by_side(self.save, self.spots, self.diameter)
        text, first = Room(6, self.notes, self.numbers, Note(wording.NOT_PURITY)), QWidget()
        page = scrolled(first, self.bed, also, files, text, self.table)
        page.widget().layout().setStretchFactor(self.table, 10)
        self.tabs = QTabWidget(usesScrollButtons=False)
        for tab, title, tip in (
            (first, "Bed", "The tumor bed, and the areas in it and in your outlines"),
            (self.front, "Front", "The invasive front, and what lies at each distance from it"),
            (self.cells, "Cells", "Tumor cells, lymphocytes and others, counted or brought in"),
            (self.score, "Score", "How well the mask agrees with a person's outlines"),
        ):
            self.tabs.setTabToolTip(self.tabs.addTab(tab, title), tip)
        stack(self, self.tabs, margin=0)

        self.tabs.currentChanged.connect(self._change_tab)
        self.also.textActivated.connect(self._choose_also)
        self.save.clicked.connect(self._save)
        self.spots.clicked.connect(self._measure_spots)
        self.table.picked.connect(self._visit)
        self._own.changed.connect(self._follow_own)
        self.measuring.changed.connect(self._show)
        self._workspace.changed.connect(self._show)
        self._workspace.switched.connect(self._begin)
        self._polling = QTimer(self, interval=_POLL_MILLISECONDS)
        self._polling.timeout.connect(self._poll)

    def showEvent(self, event: Any) -> None:
        self._polling.start()
        self._follow_own()
        self.measuring.set_open(True)
        self._show()

    def hideEvent(self, event: Any) -> None:
        self._polling.stop()
        self.measuring.set_open(False)
        self.tools.choose(None)
        self._overlay(None)

    def _poll(self) -> None:
        self.measuring.poll()
        self._show()  # The mask's layer may have arrived since, and the lines are placed on it.

    def _begin(self) -> None:
        self._drawn = {}  # A switch removes the lines.
        self.tools.choose(None)
        if self.also.currentText() not in _FOUND:
            self.also.setCurrentText(NOTHING)

    def _change_tab(self) -> None:
        self.tools.choose(None)
        self._show()

    def _show(self) -> None:
        workspace, measuring, measured = self._workspace, self.measuring, self.measuring.measured
        state = measuring.error or ("" if measured else "Measuring…")
        if not workspace.result:
            state = "Segment a slide, or open a result, to measure it."
        elif workspace.is_filling_in:
            state = "The slide is measured when its segmenting ends."
        for note, lines in (
            (self.numbers, wording.bed_lines),
            (self.front.text, lambda own: wording.front_lines(own) or wording.bed_lines(own)[:1]),
            (self.cells.text, self.cells.lines),
            (self.score.text, self.score.lines),
        ):
            text = "\n".join(lines(measured)) if measured and not state else state
            note.say(text, is_alert=bool(state) and state == measuring.error)
            note.setEnabled(measuring.is_current or not measured)
        for part in (self.bed, self.front, self.cells, self.score):
            part.refresh()
        for control in (self.save, self.spots, self.table):
            control.setEnabled(measuring.is_current)
        has_mask = measured is not None and self._session.layers.mask is not None
        for control in (self.also, *self._buttons.values()):
            control.setEnabled(has_mask)
        in_header = workspace.summary.warnings if workspace.summary else ()
        warnings = measured.warnings if measured else ()
        self.notes.alert(" ".join(text for text in warnings if text not in in_header))
        if measured is not self._listed:
            self._list(measured)
        self._overlay(measured if has_mask and self.isVisible() else None)

    def _list(self, measured: Measurements | None) -> None:
        self._listed, columns = measured, []
        if measured:
            names, areas = wording.area_table(measured)
            columns = [Column("", np.array(names, object))]
            columns += [
                Column(heading, np.array(values, float), partial(_cell, decimals))
                for heading, decimals, values in areas
            ]
        self.table.fill(columns)
        modes = QHeaderView.ResizeMode
        has_classes = bool(measured and measured.on_slide.classes_mm2)
        header = self.table.horizontalHeader()
        header.setSectionResizeMode(modes.ResizeToContents if has_classes else modes.Stretch)

    def _overlay(self, measured: Measurements | None) -> None:
        layers, result = self._session.layers, self._workspace.result
        is_scoring = self.tabs.currentWidget() is self.score
        for role, make, is_wanted in (
            ("bed", lines_layer, not is_scoring),
            ("outline names", names_layer, not is_scoring),
            ("disagreement", disagreement_layer, is_scoring),
        ):
            if (shown := measured if is_wanted else None) is not self._drawn.get(role):
                self._drawn[role] = shown
                layer = make(result, shown, layers.mask) if shown and result else None
                layers.show_overlay(role, layer)

    def _visit(self, row: int) -> None:
        if measured := self._listed:
            area = measured.places()[row].outline.area
            if row and not area.is_empty:
                self._session.layers.show_bounds(area.bounds)

    def _choose_also(self, choice: str) -> None:
        if choice == OWN:
            self._follow_own()
        elif choice != FILE:
            self.measuring.measure_also(by=_FOUND.get(choice))
        elif path := ask_for_outlines(self, "Outlines to measure in"):
            self.measuring.measure_also(path)
        else:
            self.also.setCurrentText(NOTHING)
            self.measuring.measure_also()

    def _take_outline(self, tool: Any, area: shapely.Geometry) -> None:
        if tool == OWN:
            self.also.setCurrentText(OWN)
            self._own.add(area)
            self._follow_own()
        elif tool == _FRONT:  # The line is the outline without its closing side.
            self.measuring.draw_front(shapely.LineString(area.exterior.coords[:-1]))
        else:
            self.measuring.draw(tool, area)
        if tool == "redraw":  # A second outline would replace the first.
            self.tools.choose(None)

    def _follow_own(self) -> None:
        if self.also.currentText() == OWN and self._session.layers.mask is not None:
            shapes = self._own.own() or None
            if shapes != self.measuring.within or self.measuring.by:
                self.measuring.measure_also(shapes)

    def _save(self) -> None:
        result, measured = self._workspace.result, self.measuring.measured
        if not (result and measured and (out := ask_where(self, result, "measured", _CSV, ".csv"))):
            return

        def write(overwrite: bool) -> None:
            check_csv_target(out, Outputs(overwrite), self.measuring.within)
            write_measurements(measured, out, Outputs(overwrite))
            self._workspace.say(f"Saved {out}.")

        save(self._workspace, write)

    def _measure_spots(self) -> None:
        result, measured = self._workspace.result, self.measuring.measured
        title = "Spots: x and y in level-0 pixels, or tissue_positions.csv"
        name = QFileDialog.getOpenFileName(self, title, "", _SPOTS)[0]
        if not (name and result and measured):
            return
        if not (out := ask_where(self, result, "spots", _CSV, ".csv")):
            return
        request, diameter = requests.BedRequest(base=measured.bed.choices), self.diameter.value()

        def write(overwrite: bool) -> None:
            work = _spots(result, request, SpotTable(Path(name)), diameter, out, overwrite)
            found = with_progress(out.name, work)
            warnings = found.warnings
            self.front.plot_spots(found.columns[FRONT_DISTANCE])
            self._workspace.say(" ".join([f"Saved {out}.", *warnings]), is_alert=bool(warnings))

        save(self._workspace, write)


def _spots(
    result: Result,
    request: requests.BedRequest,
    table: SpotTable,
    diameter_um: float,
    out: Path,
    overwrite: bool,
) -> Steps[SpotMeasures]:
    yield Progress("Reading the spots")
    given = table.read(), diameter_um, table.headings, table.rows
    return (yield from requests.measure_spots(result, request, *given, out, overwrite))


def _cell(decimals: int, value: float) -> str:
    return wording.number(None if math.isnan(value) else value, decimals)
