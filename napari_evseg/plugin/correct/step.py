"""The Correct step: the tools that mark and erase, and what they mark."""

from pathlib import Path
from typing import Any

import shapely
from magicgui.widgets import FloatSpinBox, PushButton, RadioButtons
from qtpy.QtGui import QColor
from qtpy.QtWidgets import QComboBox, QFileDialog, QLabel, QWidget

from napari_evseg.corrections.editing import Verdict
from napari_evseg.plugin.correct.drawing import BRUSH, ERASER, PAN, POLYGON, REGION, Drawing
from napari_evseg.plugin.correct.importing import ImportView
from napari_evseg.plugin.correct.teaching import TeachingView
from napari_evseg.plugin.keys import StepKeys
from napari_evseg.plugin.layers.geometry import visible_corners
from napari_evseg.plugin.layers.marks import MARK_COLOURS
from napari_evseg.plugin.pointer import Pointer
from napari_evseg.plugin.preferences import remembered
from napari_evseg.plugin.session import Session
from napari_evseg.plugin.widgets.controls import (
    Note,
    column,
    narrow_list,
    row,
    scrolled,
    side_by_side,
)
from napari_evseg.store.classes import BACKGROUND, IGNORE, TUMOR
from napari_evseg.store.frames import Point
from napari_evseg.store.legend import TUMOR_CLASS, USUAL_CLASSES
from napari_evseg.teaching.marks_file import meaning_of
from src_models.errors import EvsegError

VERDICTS: dict[str, Verdict] = {
    "Tumor": "tumor",
    "Not tumor": "background",
    "Reviewed": "reviewed",
    "Ignore": "ignore",
}
TISSUE = "Class"
_STROKE_COLOURS = {
    TISSUE: MARK_COLOURS[BACKGROUND],
    "Tumor": MARK_COLOURS[TUMOR],
    "Not tumor": MARK_COLOURS[BACKGROUND],
    "Ignore": MARK_COLOURS[IGNORE],
}
_HINTS = {
    PAN: "Point at a region, and press A to accept it or R to reject it.",
    REGION: "Click a region. Drag with the right button to pan.",
    BRUSH: "Drag to paint. Drag with the right button to pan.",
    POLYGON: "Drag around an area, or click its corners and double-click. Esc gives up.",
    ERASER: "Drag over marks to remove them. The model's own mask comes back there.",
}
_LEGEND = (
    "Your marks are hatched: orange is tumor, cyan is not tumor, and a black grid is ignored. "
    "Reviewed keeps the mask as it is there. Marks and passed slides are trained on."
)


class CorrectStep(QWidget):
    def __init__(self, session: Session, pointer: Pointer) -> None:
        super().__init__()
        self._session, self._pointer, self._workspace = session, pointer, session.workspace
        self.drawing, self.imported = Drawing(session, pointer, self._drawn), ImportView(session)
        self.tool = RadioButtons(
            label="Tool", choices=list(_HINTS), value=PAN, tooltip="What the left mouse button does"
        )
        self.verdict = RadioButtons(
            label="Mark as",
            choices=[*VERDICTS, TISSUE],
            value="Not tumor",
            tooltip="What the tool marks",
        )
        for choice in (self.tool, self.verdict):  # To leave room for the legend on a small screen.
            choice.native.layout().setSpacing(0)
            choice.native.layout().setContentsMargins(4, 0, 4, 0)
        self.tissue = narrow_list("A kind of tissue that is not tumor. Choose one, or type a name")
        self.tissue.setEditable(True)
        self.tissue.setInsertPolicy(QComboBox.InsertPolicy.NoInsert)
        self.tissue.addItems([one.name for one in USUAL_CLASSES])
        self.tissue.lineEdit().setMaxLength(60)
        self.teaching = TeachingView(session, pointer)
        self.brush = FloatSpinBox(
            label="Brush width", min=5, max=5000, step=10, value=60, tooltip="Also of the eraser"
        )
        self.brush.native.setSuffix(" µm")
        self.brush.native.setDecimals(0)
        remembered("correct/brush_microns", self.brush)
        remembered("correct/verdict", self.verdict)
        self.review = PushButton(
            text="Mark the view as reviewed", tooltip="Say that the mask in view is right"
        )
        self.benign = PushButton(
            text="This slide has no tumor",
            tooltip="Mark all of it as not tumor, so that training learns from it",
        )
        self.undo = PushButton(text="Undo", tooltip="Ctrl+Z")
        self.redo = PushButton(text="Redo", tooltip="Ctrl+Shift+Z")
        self.load = PushButton(text="Import QuPath edits…", tooltip="An edited GeoJSON export")
        self.hint = Note()
        sizes = QLabel("Brush"), self.brush, QLabel("Class"), self.tissue
        self._rows = (
            row(self.tool, self.verdict, labels=True).native,
            side_by_side(*sizes, stretched=self.tissue),
            row(self.undo, self.redo).native,
            column(row(self.review, self.load), self.benign).native,
        )
        *marking, rare = self._rows
        scrolled(self, self.hint, *marking, self.teaching, rare, self.imported, Note(_LEGEND))

        self.tool.changed.connect(self._take_tool)
        self.verdict.changed.connect(self._style_tool)
        self.brush.changed.connect(self._style_tool)
        self.review.changed.connect(self._review_view)
        self.benign.changed.connect(self._workspace.editing.mark_no_tumor)
        self.undo.changed.connect(self._workspace.editing.undo)
        self.redo.changed.connect(self._workspace.editing.redo)
        self.load.changed.connect(self._choose_file)
        for signal in (self.tissue.activated, self.tissue.lineEdit().textEdited):
            signal.connect(self._take_tissue)
        self.tissue.lineEdit().returnPressed.connect(pointer.canvas.setFocus)
        self.teaching.teach.clicked.connect(self._take_brush)
        self.teaching.similar.toggled.connect(self._put_tool_down)
        self._workspace.teaching.aided.connect(self._follow_aid)
        self._workspace.changed.connect(self._list_classes)
        self._workspace.switched.connect(self._show)
        session.viewer.layers.selection.events.active.connect(self._give_way)
        teaching = self.teaching
        actions = {
            "B": teaching.toggle_before,
            "N": teaching.next.click,
            "S": teaching.find_under_cursor,
        }
        self.keys = StepKeys(session, pointer, actions, self)
        self._style_tool()
        self._show()

    def hideEvent(self, _: Any) -> None:
        self.tool.value = PAN
        self.teaching.put_away()

    def _take_tissue(self, _: Any) -> None:
        self.verdict.value = TISSUE

    def _take_brush(self, is_wanted: bool) -> None:
        result = self._workspace.result
        if is_wanted and self.tool.value == PAN and result and result.features:
            self.tool.value = BRUSH

    def _put_tool_down(self, is_finding: bool) -> None:
        """Find similar waits for a click, which a tool would take."""
        if is_finding and not self._workspace.teaching.similar:
            self.tool.value = PAN

    def _follow_aid(self) -> None:
        self._take_brush(self._workspace.teaching.spot is not None)

    def _list_classes(self) -> None:
        """Names that were typed, or that a lesson brought, join the list."""
        summary = self._workspace.summary
        for one in summary.version[0].legend if summary else ():
            if one != TUMOR_CLASS and self.tissue.findText(one.name) < 0:
                self.tissue.addItem(one.name)

    def _give_way(self, _: Any) -> None:
        if self._pointer.is_lent:
            self.tool.value = PAN

    def _show(self) -> None:
        has_result = self._workspace.result is not None
        for part in self._rows:
            part.setEnabled(has_result)
        if has_result:
            self.hint.say(_HINTS[self.tool.value])
        else:
            self.tool.value = PAN
            self.hint.say("Segment a slide, or open a result, to correct its mask.")

    def _take_tool(self) -> None:
        mask = self._session.layers.mask
        if self.tool.value != PAN and self._pointer.is_lent and mask is not None:
            self._session.viewer.layers.selection = [mask]  # So that Undo is ours.
        self.drawing.take(self.tool.value)
        self.verdict.enabled = self.tool.value != ERASER
        self._style_tool()
        self._show()

    def _style_tool(self) -> None:
        rgb = None if self.tool.value == ERASER else _STROKE_COLOURS.get(self.verdict.value)
        self.drawing.colour = QColor(*rgb) if rgb else QColor("white")
        self.drawing.brush_microns = self.brush.value

    def _drawn(self, shape: shapely.Geometry, tool: str) -> None:
        verdict: Verdict = "erased"
        tissue, name = None, self.tissue.currentText()
        if tool != ERASER and self.verdict.value != TISSUE:
            verdict = VERDICTS[self.verdict.value]
        elif tool != ERASER and not name.strip():
            self._workspace.alert("Nothing was marked. Choose a class, or type its name.")
            return
        elif tool != ERASER:
            try:
                verdict, tissue = meaning_of(name)
            except EvsegError as error:
                self._workspace.alert(str(error))
                return
        self._pointer.canvas.setFocus()  # Or the keys would go on typing a class's name.
        if tool == REGION:
            self._workspace.editing.judge(Point(shape.x, shape.y), verdict, tissue)
        else:
            self._workspace.editing.mark(shape, verdict, tool.lower(), tissue)

    def _review_view(self) -> None:
        if self._pointer.is_on_mask:
            corners = self._session.layers.to_slide(visible_corners(self._session.viewer))
            self._workspace.editing.mark(shapely.Polygon(corners), "reviewed", "view")

    def _choose_file(self) -> None:
        kinds = "GeoJSON (*.geojson *.json *.gz)"
        if path := QFileDialog.getOpenFileName(self, "Import QuPath edits", "", kinds)[0]:
            self.imported.compare(Path(path))
