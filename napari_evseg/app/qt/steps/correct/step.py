"""The Correct step: the tools that mark and erase, and edits that come from QuPath."""

from functools import partial
from pathlib import Path
from typing import Any

import shapely
from magicgui.widgets import FloatSpinBox, PushButton, RadioButtons
from qtpy.QtGui import QColor
from qtpy.QtWidgets import QComboBox, QFileDialog, QLabel, QWidget

from napari_evseg.app.qt.input import Pointer, StepKeys
from napari_evseg.app.qt.layers.geometry import visible_corners
from napari_evseg.app.qt.layers.looks import MARK_COLOURS, marks_layer
from napari_evseg.app.qt.preferences import remembered
from napari_evseg.app.qt.session import Session
from napari_evseg.app.qt.steps.correct.drawing import BRUSH, ERASER, PAN, POLYGON, REGION, Drawing
from napari_evseg.app.qt.steps.correct.teaching import TeachingView
from napari_evseg.app.qt.widgets import (
    Note,
    narrow_list,
    row,
    scrolled,
    side_by_side,
    stack,
)
from napari_evseg.exports.reimport import Differences, compare
from napari_evseg.result.editing import Verdict
from napari_evseg.result.records.classes import (
    BACKGROUND,
    IGNORE,
    TUMOR,
    TUMOR_CLASS,
    USUAL_CLASSES,
)
from napari_evseg.result.records.corrections import Corrections, Entry
from napari_evseg.result.records.frames import Point
from napari_evseg.result.result import Result
from napari_evseg.teaching.files import meaning_of
from src_models.errors import EvsegError
from src_models.support.progress import outcome


class ImportView(QWidget):
    """Shows the edits in a GeoJSON from QuPath on the slide, before the user applies them."""

    def __init__(self, session: Session) -> None:
        super().__init__()
        self._workspace, self._layers = session.workspace, session.layers
        self.pending: Differences | None = None
        self.note = Note()
        self.apply = PushButton(text="Apply", tooltip="As one edit, which Undo takes back")
        self.cancel = PushButton(text="Discard", tooltip="Leave the mask as it is")
        self._buttons = row(self.apply, self.cancel)
        stack(self, self.note, self._buttons, margin=0)
        self.apply.changed.connect(self._apply)
        self.cancel.changed.connect(self.discard)
        self._workspace.switched.connect(self.discard)
        self.hide()

    def compare(self, path: Path) -> None:
        self.discard()
        workspace = self._workspace
        if result := workspace.result:
            self.note.say(f"Comparing {path.name}…")
            self.apply.enabled = False
            self.show()
            work = partial(outcome, compare(result, path, workspace.choices.min_area_mm2))
            workspace.tasks.run("import", work, partial(self._preview, result), self.note.alert)

    def discard(self) -> None:
        self._workspace.tasks.drop("import")
        self.pending = None
        self.hide()
        self._layers.show_overlay("import", None)

    def _preview(self, result: Result, differences: Differences) -> None:
        self.pending, self.apply.enabled = differences, bool(differences.changes)
        legend = " They are hatched on the slide, and not saved yet." if differences.changes else ""
        self.note.say(differences.summary() + legend)
        changes = Corrections([Entry(action="edit", changes=differences.changes)])
        self._layers.show_on_mask("import", marks_layer(result, changes))

    def _apply(self) -> None:
        if self.pending:
            changes = self.pending.changes
            self._workspace.editing.submit(
                lambda result: result.editor.save("import", changes), "Imported, as one edit."
            )
        self.discard()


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
        self.tissue.addItems([kind.name for kind in USUAL_CLASSES])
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
            side_by_side(self.undo, self.redo, self.load),
            side_by_side(self.review, self.benign),
        )
        # Teaching grows with its classes, so all buttons lie above it.
        scrolled(self, self.hint, *self._rows, self.imported, self.teaching, Note(_LEGEND))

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

    def teach_class(self, name: str) -> None:
        """Get ready to teach a class of this name with the brush."""
        self.tissue.setEditText(name)
        self.verdict.value, self.tool.value = TISSUE, BRUSH
        if not self.teaching.teach.isChecked():
            self.teaching.teach.click()

    def _take_tissue(self, _: Any) -> None:
        self.verdict.value = TISSUE

    def _take_brush(self, is_wanted: bool) -> None:
        result = self._workspace.result
        if is_wanted and self.tool.value == PAN and result and result.features:
            self.tool.value = BRUSH

    def _put_tool_down(self, is_finding: bool) -> None:
        """Go back to Pan while Find similar waits for a click, which a tool would take."""
        if is_finding and not self._workspace.teaching.similar:
            self.tool.value = PAN

    def _follow_aid(self) -> None:
        self._take_brush(self._workspace.teaching.spot is not None)

    def _list_classes(self) -> None:
        """Add the classes that were typed, or that a lesson or the model brought, to the list."""
        summary = self._workspace.summary
        for kind in summary.derivation.legend if summary else ():
            if kind != TUMOR_CLASS and self.tissue.findText(kind.name) < 0:
                self.tissue.addItem(kind.name)

    def _give_way(self, _: Any) -> None:
        """Go back to Pan when the user selects a layer that napari's own tools edit."""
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
