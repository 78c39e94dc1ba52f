"""The Correct step: the tools that mark and erase, and edits that come from QuPath."""

from collections.abc import Callable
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
    Room,
    narrow_list,
    row,
    scrolled,
    side_by_side,
)
from napari_evseg.app.workspace.on_screen import Question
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


class Importing:
    """Shows the edits in a GeoJSON from QuPath on the slide, and asks whether to apply them."""

    def __init__(self, session: Session) -> None:
        self._workspace, self._layers = session.workspace, session.layers
        self._asked: Question | None = None
        self._workspace.changed.connect(self._follow_question)
        self._workspace.switched.connect(partial(self._workspace.tasks.drop, "import"))

    def compare(self, path: Path) -> None:
        workspace = self._workspace
        if result := workspace.result:
            workspace.say(f"Comparing {path.name}…")
            work = partial(outcome, compare(result, path, workspace.choices.min_area_mm2))
            workspace.tasks.run("import", work, partial(self._offer, result))

    def _offer(self, result: Result, differences: Differences) -> None:
        workspace, changes = self._workspace, differences.changes
        if not changes:
            workspace.say(differences.summary())
            return
        apply = partial(
            workspace.editing.submit,
            lambda result: result.editor.save("import", changes),
            "Imported, as one edit.",
        )
        text = f"{differences.summary()} They are hatched on the slide, and not saved yet."
        workspace.ask(Question(text, "Apply these edits", apply))
        self._asked = workspace.question
        pending = Corrections([Entry(action="edit", changes=changes)])
        self._layers.show_on_mask("import", marks_layer(result, pending))

    def _follow_question(self) -> None:
        if self._asked and self._workspace.question is not self._asked:
            self._asked = None
            self._layers.show_overlay("import", None)


VERDICTS: dict[str, Verdict] = {
    "Tumor": "tumor",
    "Not tumor": "background",
    "Reviewed": "reviewed",
    "Ignore": "ignore",
}
TISSUE = "Class"
# napari has a use for nearly every other plain key.
TOOL_KEYS = {PAN: "Q", REGION: "J", BRUSH: "W", POLYGON: "G", ERASER: "U"}
VERDICT_KEYS = {name: f"Shift+{name[0]}" for name in (*VERDICTS, TISSUE)}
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
    "Marks are hatched: orange is tumor, cyan is not, and a black grid is ignored. "
    "Reviewed keeps the mask."
)


def _with_keys(keys: dict[str, str]) -> list[tuple[str, str]]:
    """Return the choices of radio buttons, whose texts name their keys."""
    return [(f"{name} ({key.replace('Shift+', '⇧')})", name) for name, key in keys.items()]


class CorrectStep(QWidget):
    """Lets the user choose a tool and a class, and turns what is drawn into marks."""

    def __init__(self, session: Session, pointer: Pointer) -> None:
        super().__init__()
        self._session, self._pointer, self._workspace = session, pointer, session.workspace
        self.drawing, self.importing = Drawing(session, pointer, self._drawn), Importing(session)
        self.tool = RadioButtons(
            label="Tool",
            choices=_with_keys(TOOL_KEYS),
            value=PAN,
            tooltip="What the left mouse button does",
        )
        self.verdict = RadioButtons(
            label="Mark as",
            choices=_with_keys(VERDICT_KEYS),
            value="Not tumor",
            tooltip="What the tool marks. ⇧ is Shift, and ⇧C again takes the next class",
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
        scrolled(self, Room(2, self.hint), *self._rows, self.teaching, Note(_LEGEND))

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
        actions: dict[str, Callable[[], object]] = {
            **{key: partial(self._press_tool, tool) for tool, key in TOOL_KEYS.items()},
            **{key: partial(self._press_verdict, name) for name, key in VERDICT_KEYS.items()},
            "B": teaching.before.click,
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

    def _press_tool(self, tool: str) -> None:
        if self._workspace.result:
            self.tool.value = tool

    def _press_verdict(self, name: str) -> None:
        if name == TISSUE == self.verdict.value:
            self.tissue.setCurrentIndex((self.tissue.currentIndex() + 1) % self.tissue.count())
        self.verdict.value = name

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
            self.importing.compare(Path(path))
