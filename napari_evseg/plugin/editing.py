"""A viewer's edits: one queue and one set of keys, which its panels share."""

from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any

from napari.layers import Labels, Points, Shapes
from qtpy.QtCore import QObject, QTimer, Signal
from qtpy.QtGui import QKeySequence, QShortcut
from qtpy.QtWidgets import QWidget

from napari_evseg.corrections.editing import Verdict, mark_region, step
from napari_evseg.plugin.geometry import to_level0
from napari_evseg.plugin.layers import (
    ROLE,
    corrections_layer,
    layers_of,
    placed_on,
    redraw,
    result_layers,
    source_of,
)
from napari_evseg.plugin.preferences import results_folder
from napari_evseg.plugin.tasks import Tasks
from napari_evseg.results.copying import copy_result
from napari_evseg.results.result import Result, open_result
from napari_evseg.store.log import ReadOnly
from napari_evseg.store.store import Store
from src_models.errors import EvsegError
from src_models.support.progress import outcome

Edit = Callable[[Store], object]
Point = tuple[float, float]
_LOOK_MILLISECONDS = 500
_DONE = {"tumor": "Accepted", "reviewed": "Accepted", "background": "Rejected", "ignore": "Ignored"}


class Editing(QObject):
    saved = Signal()
    """The labels show the edit. The mask follows, and then `changed`."""
    changed = Signal()
    said = Signal(str)
    failed = Signal(str)
    offered = Signal(bool)
    """Whether a copy is on offer, since the result is read-only."""

    @classmethod
    def of(cls, viewer: Any) -> "Editing":
        window = viewer.window._qt_window
        return window.findChild(cls) or cls(viewer, window)

    def __init__(self, viewer: Any, window: QWidget) -> None:
        super().__init__(window)
        self._viewer, self._tasks = viewer, Tasks(self, self.failed.emit)
        self._queue: deque[tuple[Result, Edit, str]] = deque()
        self._refused: list[tuple[Result, Edit, str]] = []
        self._panels: list[QWidget] = []
        self._drawn: object = None
        self._chosen: Result | None = None
        self.selection: Callable[[], Point | None] = lambda: None
        """A point of the region that the evidence viewer shows."""
        keys = {
            "A": partial(self.judge, "tumor"),
            "R": partial(self.judge, "background"),
            "Ctrl+Z": self.undo,
            "Ctrl+Shift+Z": self.redo,
        }
        self._shortcuts = [QShortcut(QKeySequence(key), window) for key in keys]
        for shortcut, action in zip(self._shortcuts, keys.values(), strict=True):
            shortcut.activated.connect(action)
        self._timer = QTimer(self, interval=_LOOK_MILLISECONDS)
        self._timer.timeout.connect(self._look)
        self._timer.start()
        viewer.layers.selection.events.active.connect(self._offer_keys)
        self._offer_keys()

    @property
    def layer(self) -> Any:
        """The mask of the result that was selected last, or else the topmost."""
        masks = [layer for layer in self._viewer.layers if layer.metadata.get(ROLE) == "mask"]
        masks = [layer for layer in masks if isinstance(source_of(layer), Result)]
        if isinstance(active := source_of(self._viewer.layers.selection.active), Result):
            self._chosen = active
        return next(
            (m for m in masks if source_of(m) is self._chosen), masks[-1] if masks else None
        )

    @property
    def result(self) -> Result | None:
        return source if isinstance(source := source_of(self.layer), Result) else None

    @property
    def is_busy(self) -> bool:
        return bool(self._queue) or self._tasks.is_running("copy")

    def serve(self, panel: QWidget) -> None:
        """The keys work while the panel is in view."""
        self._panels.append(panel)
        panel.destroyed.connect(partial(_forget, self._panels, panel))

    def submit(self, edit: Edit, text: str, result: Result | None = None) -> None:
        if not (result := result or self.result):
            self.failed.emit("There is no mask to correct. Segment a slide, or open a result.")
            return
        self._queue.append((result, edit, text))
        if len(self._queue) == 1:
            self._start()

    def judge(self, verdict: Verdict, point: Point | None = None) -> None:
        """The region at a point; else the selected one; else the one under the pointer."""
        try:
            point = point or self.selection()
        except EvsegError as error:
            self.failed.emit(str(error))
            return
        if not point and self.layer is not None and self._viewer.mouse_over_canvas:
            ((x, y),) = to_level0(self.layer, [self._viewer.cursor.position]).tolist()
            point = x, y
        if not point:
            self.failed.emit("Point at a region, or select one, and press the key again.")
            return
        edit = partial(mark_region, x=point[0], y=point[1], verdict=verdict)
        self.submit(edit, f"{_DONE[verdict]} the region.")

    def undo(self) -> None:
        self.submit(partial(step, action="undo"), "Undone.")

    def redo(self) -> None:
        self.submit(partial(step, action="redo"), "Redone.")

    def show_corrections(self, result: Result) -> None:
        layers = {layer.metadata.get(ROLE): layer for layer in layers_of(self._viewer, result)}
        if "mask" in layers and "corrections" not in layers:
            selected = list(self._viewer.layers.selection)
            data, look, _ = corrections_layer(result, placed_on(layers["mask"], 1))
            self._viewer.add_image(data, **look)
            self._viewer.layers.selection = selected

    def work_on_copy(self) -> None:
        """The edits that were refused go into the copy."""
        refused, self._refused = self._refused, []
        self.offered.emit(False)
        if not refused:
            return
        original = refused[-1][0]

        def swap(copy: Result) -> None:
            older = layers_of(self._viewer, original)
            place = placed_on(older[0], 1) if older else {}
            for data, look, kind in result_layers(copy):
                added = getattr(self._viewer, f"add_{kind}")(data, **look | place)
                for layer in older:
                    if layer.metadata[ROLE] == added.metadata[ROLE]:
                        self._viewer.layers.remove(layer)
                        added.name = layer.name
            for result, edit, text in refused:
                if result is original:
                    self.submit(edit, f"{text} The copy is {copy.path}.", copy)

        self.said.emit("Copying…")
        copying = copy_result(original.path, results_folder())
        self._tasks.run("copy", lambda: open_result(outcome(copying)), swap)

    def _start(self) -> None:
        result, edit, text = self._queue[0]

        def work() -> str | ReadOnly:
            try:
                is_done = edit(result.store) is not False
            except ReadOnly as refusal:
                return refusal
            self._tasks.post(partial(self._draw_labels, result))
            result.refresh()
            return text if is_done else "There is no such edit."

        self._tasks.run("edit", work, self._finish, lambda error: self._finish(EvsegError(error)))

    def _finish(self, answer: str | EvsegError) -> None:
        request = self._queue.popleft()
        if self._queue:
            self._start()
        if isinstance(answer, str):
            self._draw_mask(request[0])
            self.said.emit(answer)
            return
        self.failed.emit(str(answer))
        if isinstance(answer, ReadOnly):
            self._refused.append(request)
            self.offered.emit(True)

    def _draw_labels(self, result: Result) -> None:
        redraw(self._viewer, result, ("corrections",))
        if result.store.log.read().revision:
            self.show_corrections(result)
        self.saved.emit()

    def _draw_mask(self, result: Result) -> None:
        self._drawn = _version(result)
        redraw(self._viewer, result, ("mask",))
        self.changed.emit()

    def _look(self) -> None:
        """Another program may be correcting the same result."""
        self._offer_keys()
        if (result := self.result) and not self._queue and not self._tasks.is_running("look"):
            self._tasks.run(
                "look", partial(_settled_version, result), partial(self._follow, result)
            )

    def _follow(self, result: Result, version: tuple[object, int, int]) -> None:
        if version != self._drawn and version[1] and not self._queue:
            self._draw_labels(result)
            self._draw_mask(result)

    def _offer_keys(self, *_: object) -> None:
        """Layers that a user edits have their own use for these keys."""
        active = self._viewer.layers.selection.active
        is_theirs = isinstance(active, Labels | Points | Shapes) and ROLE not in active.metadata
        is_in_view = any(not panel.visibleRegion().isEmpty() for panel in self._panels)
        for shortcut in self._shortcuts:
            shortcut.setEnabled(is_in_view and not is_theirs)


def _version(result: Result) -> tuple[object, int, int]:
    store = result.store
    return id(result), store.log.read().revision, store.derivation.corrections_revision


def _settled_version(result: Result) -> tuple[object, int, int]:
    _, saved, drawn = _version(result)
    if saved != drawn:
        result.refresh()
    return _version(result)


def _forget(panels: list[QWidget], panel: QWidget, *_: object) -> None:
    panels[:] = [other for other in panels if other is not panel]
