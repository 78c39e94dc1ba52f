"""The Correct step: the tools that mark and erase, and what they mark."""

from pathlib import Path
from typing import Any

import shapely
from magicgui.widgets import FloatSpinBox, PushButton, RadioButtons
from qtpy.QtGui import QColor
from qtpy.QtWidgets import QFileDialog, QWidget

from napari_evseg.corrections.editing import Verdict
from napari_evseg.plugin.correct.drawing import BRUSH, ERASER, PAN, POLYGON, REGION, Drawing
from napari_evseg.plugin.correct.importing import ImportView
from napari_evseg.plugin.layers.geometry import visible_corners
from napari_evseg.plugin.layers.marks import MARK_COLOURS
from napari_evseg.plugin.pointer import Pointer
from napari_evseg.plugin.preferences import remembered
from napari_evseg.plugin.session import Session
from napari_evseg.plugin.widgets.controls import Note, column, row, scrolled
from napari_evseg.store.classes import BACKGROUND, IGNORE, TUMOR
from napari_evseg.store.frames import Point

VERDICTS: dict[str, Verdict] = {
    "Tumor": "tumor",
    "Not tumor": "background",
    "Reviewed": "reviewed",
    "Ignore": "ignore",
}
_STROKE_COLOURS = {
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
    "Reviewed keeps the mask as it is there. Only marked areas are trained on."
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
            choices=list(VERDICTS),
            value="Not tumor",
            tooltip="What the tool marks",
        )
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
        self.undo = PushButton(text="Undo", tooltip="Ctrl+Z")
        self.redo = PushButton(text="Redo", tooltip="Ctrl+Shift+Z")
        self.load = PushButton(text="Import QuPath edits…", tooltip="An edited GeoJSON export")
        self.hint = Note()
        self._rows = (
            row(self.tool, self.verdict, labels=True),
            column(self.brush),
            row(self.undo, self.redo),
            row(self.review, self.load),
        )
        scrolled(self, self.hint, *self._rows, self.imported, Note(_LEGEND))

        self.tool.changed.connect(self._take_tool)
        self.verdict.changed.connect(self._style_tool)
        self.brush.changed.connect(self._style_tool)
        self.review.changed.connect(self._review_view)
        self.undo.changed.connect(self._workspace.editing.undo)
        self.redo.changed.connect(self._workspace.editing.redo)
        self.load.changed.connect(self._choose_file)
        self._workspace.switched.connect(self._show)
        session.viewer.layers.selection.events.active.connect(self._give_way)
        self._style_tool()
        self._show()

    def hideEvent(self, _: Any) -> None:
        self.tool.value = PAN

    def _give_way(self, _: Any) -> None:
        if self._pointer.is_lent:
            self.tool.value = PAN

    def _show(self) -> None:
        has_result = self._workspace.result is not None
        for part in self._rows:
            part.native.setEnabled(has_result)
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
        verdict: Verdict = "erased" if tool == ERASER else VERDICTS[self.verdict.value]
        if tool == REGION:
            self._workspace.editing.judge(Point(shape.x, shape.y), verdict)
        else:
            self._workspace.editing.mark(shape, verdict, tool.lower())

    def _review_view(self) -> None:
        if self._pointer.is_on_mask:
            corners = self._session.layers.to_slide(visible_corners(self._session.viewer))
            self._workspace.editing.mark(shapely.Polygon(corners), "reviewed", "view")

    def _choose_file(self) -> None:
        kinds = "GeoJSON (*.geojson *.json *.gz)"
        if path := QFileDialog.getOpenFileName(self, "Import QuPath edits", "", kinds)[0]:
            self.imported.compare(Path(path))
