"""The controls of teaching, with the legend of the classes."""

from html import escape
from pathlib import Path

import shapely
from qtpy.QtCore import Qt
from qtpy.QtWidgets import QCheckBox, QFileDialog, QLabel, QMenu, QPushButton, QWidget

from napari_evseg.app.qt.input import Pointer
from napari_evseg.app.qt.layers.geometry import LayerData
from napari_evseg.app.qt.layers.looks import selection_layer, similar_layer
from napari_evseg.app.qt.preferences import recall, remember
from napari_evseg.app.qt.session import Session
from napari_evseg.app.qt.widgets import Aside, side_by_side, stack
from napari_evseg.result.records.frames import Point
from napari_evseg.result.records.provenance import Derivation
from napari_evseg.teaching.files import SUFFIX
from napari_evseg.teaching.status import lesson_text

_FOLDER, _KINDS = "correct/lessons_folder", "Lessons (*.json)"
_RING_MICRONS, _LONGEST_NAME = 45, 18
_FIRST_MARK = "Dab tissue that the mask has wrong. All tissue that looks like it follows."
_NOTHING_LEARNT = "Nothing is learnt yet. Marks on glass, and marks to ignore, teach nothing."


class TeachingView(QWidget):
    """The Teach switch, the aids to choosing marks, the lesson's menu and the classes' areas."""

    def __init__(self, session: Session, pointer: Pointer) -> None:
        super().__init__()
        self._workspace, self._layers, self._pointer = session.workspace, session.layers, pointer
        self._teaching = teaching = session.workspace.teaching
        self.teach = QCheckBox(
            "Teach", toolTip="Each mark also changes all tissue that looks like it"
        )
        self.teach.setStyleSheet("font-weight: bold;")
        self.next = QPushButton("Where next?", toolTip="Go to where a mark would help most (N)")
        self.similar = QPushButton(
            "Find similar", checkable=True, toolTip="Click a spot, or point at it and press S"
        )
        self.lesson = QPushButton("Lesson", toolTip="Save what was taught, or apply a saved lesson")
        self.menu = QMenu(self)
        self.menu.addAction("Apply a saved lesson…", self._choose_lesson)
        self.save = self.menu.addAction("Save the lesson…", self._choose_name)
        self.forget = self.menu.addAction("Forget the lesson", teaching.forget)
        self.lesson.setMenu(self.menu)
        self.before = QCheckBox("Before (B)", toolTip="Show the mask as it is without the lesson")
        self.changes = QCheckBox(
            "Stripes: added white, removed red", toolTip="The tumor that the lesson changes"
        )
        self.note = Aside()
        self.legend = QLabel(wordWrap=True, textFormat=Qt.TextFormat.RichText)
        self._comparing = side_by_side(self.before, self.changes, stretched=self.changes)
        buttons = side_by_side(self.teach, self.next, self.similar, self.lesson)
        stack(self, buttons, self._comparing, self.legend, self.note, margin=0)

        self.teach.clicked.connect(teaching.set_on)
        self.next.clicked.connect(teaching.go_to_next)
        self.similar.clicked.connect(self._ask_for_spot)
        self.before.clicked.connect(lambda is_on: teaching.compare(before=is_on))
        self.changes.clicked.connect(lambda is_on: teaching.compare(changes=is_on))
        pointer.clicked.connect(self._click)
        teaching.aided.connect(self._show_aid)
        self._workspace.changed.connect(self._show)
        self._show()

    def find_under_cursor(self) -> None:
        if point := self._pointer.place:
            self._teaching.find_similar(point)
        else:
            self._workspace.alert("Point at some tissue, and press S again.")

    def put_away(self) -> None:
        self.similar.setChecked(False)
        self._teaching.put_aids_away()

    def _ask_for_spot(self, is_on: bool) -> None:
        if is_on:
            self._workspace.say("Click a spot to see all tissue that looks like it.")
        else:
            self.put_away()
            self._workspace.say("")

    def _click(self, point: Point) -> None:
        if self.similar.isChecked():
            self._teaching.find_similar(point)

    def _show(self) -> None:
        workspace = self._workspace
        result, summary = workspace.result, workspace.summary
        self.setEnabled(result is not None)
        if not (workspace.editing.is_busy or workspace.tasks.is_running("summary")) or not summary:
            self.teach.setChecked(bool(summary and summary.learns))
        self.before.setChecked(self._teaching.shows_before)
        self.changes.setChecked(self._teaching.shows_changes)
        derivation = summary.derivation if summary else Derivation(threshold=0.5)
        pixel_mm2 = result.frame.pixel_area_mm2 if result else 0
        for action in (self.save, self.forget):
            action.setEnabled(derivation.lesson is not None)
        self._comparing.setEnabled(derivation.lesson is not None)
        text = lesson_text(derivation, pixel_mm2)
        if not text and summary and summary.learns:
            text = _NOTHING_LEARNT if summary.edits else _FIRST_MARK
        self.note.say(text)
        self.legend.setText(_legend(derivation, pixel_mm2))
        self.legend.setVisible(bool(derivation.legend))

    def _show_aid(self) -> None:
        result, spot, similar = self._workspace.result, self._teaching.spot, self._teaching.similar
        self.similar.setChecked(similar is not None)
        layer: LayerData | None = None
        if result and similar:
            layer = similar_layer(result, similar)
        elif result and spot:
            ring = shapely.Point(spot).buffer(_RING_MICRONS / result.provenance.slide.mpp)
            levels, look, kind = selection_layer(result, ring)
            layer = levels, look | {"name": "where next"}, kind
            self._layers.show_bounds(ring.buffer(ring.length / 4).bounds)
        self._layers.show_on_mask("aid", layer)

    def _choose_lesson(self) -> None:
        if name := QFileDialog.getOpenFileName(self, "Apply a lesson", self._folder(), _KINDS)[0]:
            remember(_FOLDER, str(Path(name).parent))
            self._teaching.open_lesson(Path(name))

    def _choose_name(self) -> None:
        suggested = str(Path(self._folder(), f"my tissue{SUFFIX}"))
        unasked = QFileDialog.Option.DontConfirmOverwrite  # A lesson is added to, never replaced.
        title = "Save the lesson"
        name = QFileDialog.getSaveFileName(self, title, suggested, _KINDS, "", unasked)[0]
        if not name:
            return
        remember(_FOLDER, str(Path(name).parent))
        path = Path(name if name.lower().endswith(".json") else name + SUFFIX)
        self._teaching.save_lesson(path)

    def _folder(self) -> str:
        return recall(_FOLDER, "") or str(self._workspace.choices.folder)


def _legend(derivation: Derivation, pixel_mm2: float) -> str:
    """Return an HTML table of the classes with their colours and areas, in two columns."""
    cells = [
        f'<td bgcolor="#{bytes(kind.rgb).hex()}" width="10"></td>'
        f"<td>{escape(_shortened(kind.name))}</td>"
        f'<td align="right"><nobr>{pixels * pixel_mm2:.3f} mm²&nbsp;</nobr></td>'
        for kind, pixels in zip(derivation.legend, derivation.class_pixels, strict=True)
    ]
    rows = (f"<tr>{''.join(cells[at : at + 2])}</tr>" for at in range(0, len(cells), 2))
    return f'<table cellspacing="2" width="100%">{"".join(rows)}</table>'


def _shortened(name: str) -> str:
    return name if len(name) <= _LONGEST_NAME else f"{name[: _LONGEST_NAME - 1]}…"
