"""A person's edits. Each goes to the result that was on screen when it was made, in order."""

from collections import deque
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import shapely

from napari_evseg.corrections.benign import mark_no_tumor
from napari_evseg.corrections.editing import Verdict, mark_area, mark_region, step
from napari_evseg.results.copying import copy_result
from napari_evseg.results.result import Result, open_result
from napari_evseg.store.frames import Point
from napari_evseg.store.log import ReadOnly
from napari_evseg.store.store import Store
from napari_evseg.workspace.on_screen import OnScreen, Question
from napari_evseg.workspace.redrawing import Redrawing, takes_long
from napari_evseg.workspace.summary import Version, version_of
from src_models.support.progress import outcome

LARGE_AREA_MM2 = 1.0
"""Marking more than this as reviewed asks first, since all of it becomes training labels."""
NO_MASK = "There is no mask to correct. Segment a slide, or open a result."
_MARKED = {
    "tumor": "Marked as tumor, and saved.",
    "background": "Marked as not tumor, and saved.",
    "reviewed": "Marked as reviewed, and saved.",
    "ignore": "Marked to ignore, and saved.",
    "erased": "Erased the marks there, and saved.",
}
_JUDGED = {"tumor": "Accepted", "reviewed": "Accepted", "background": "Rejected"}


class Edit(NamedTuple):
    result: Result
    apply: Callable[[Store], object]
    """It returns False if there was nothing to do."""
    done_text: str


class _Saved(NamedTuple):
    text: str
    version: Version | None
    """None while the stored mask does not show the edit yet."""
    before_mm2: float


class Editing:
    def __init__(self, screen: OnScreen) -> None:
        self._screen, self.redrawing = screen, Redrawing(screen)
        self._queue: deque[Edit] = deque()
        self._refused: list[Edit] = []

    @property
    def is_busy(self) -> bool:
        return self._screen.tasks.is_running("edit", "copy") or self.redrawing.is_behind

    def mark(
        self, area: shapely.Geometry, verdict: Verdict, tool: str, tissue: str | None = None
    ) -> None:
        """Mark an area, given as x and y in level-0 pixels. `tissue` names what is not tumor."""
        apply = partial(mark_area, area=area, verdict=verdict, tool=tool, tissue=tissue)
        submit = partial(self.submit, apply, _named_text(tissue) or _MARKED[verdict])
        result = self._screen.result
        if result and verdict == "reviewed" and (mm2 := _area_mm2(result, area)) > LARGE_AREA_MM2:
            text = (
                f"Have you checked the mask in all of these {mm2:.1f} mm²? It will be fixed as it "
                "is there, and training will take it as right."
            )
            self._screen.ask(Question(text, "Mark as reviewed", submit))
        else:
            submit()

    def judge(self, point: Point, verdict: Verdict, tissue: str | None = None) -> None:
        """Mark the whole region at a point."""
        apply = partial(mark_region, x=point.x, y=point.y, verdict=verdict, tissue=tissue)
        self.submit(apply, _named_text(tissue) or judged_text(verdict))

    def mark_no_tumor(self) -> None:
        self.submit(mark_no_tumor, "Marked the whole slide as having no tumor, and saved.")

    def undo(self) -> None:
        self.submit(partial(step, action="undo"), "Undone.")

    def redo(self) -> None:
        self.submit(partial(step, action="redo"), "Redone.")

    def set_threshold(self, threshold: float) -> None:
        if result := self._screen.result:
            self.submit(lambda _: result.set_threshold(threshold), "")

    def submit(self, apply: Callable[[Store], object], done_text: str) -> None:
        """The only way to a result's log. It takes no result, so it cannot reach a hidden one."""
        if not (result := self._screen.result):
            self._screen.alert(NO_MASK)
            return
        self._queue.append(Edit(result, apply, done_text))
        if len(self._queue) == 1:
            self._start()

    def _start(self) -> None:
        edit, tasks = self._queue[0], self._screen.tasks

        def work() -> _Saved | ReadOnly:
            before_mm2 = edit.result.tumor_area_mm2
            try:
                is_done = edit.apply(edit.result.store) is not False
            except ReadOnly as refusal:
                return refusal
            text = edit.done_text if is_done else "There is no such edit."
            if takes_long(edit.result) and edit.result is self._screen.result:
                return _Saved(text, None, before_mm2)
            tasks.post(partial(self._show_marks, edit.result))  # The mask takes longer.
            edit.result.refresh()
            return _Saved(text, version_of(edit.result), before_mm2)

        tasks.run("edit", work, self._finish, self._fail)

    def _show_marks(self, result: Result) -> None:
        if result is self._screen.result:
            self._screen.marks_changed.emit()

    def _take(self) -> Edit:
        edit = self._queue.popleft()
        if self._queue:
            self._start()
        return edit

    def _finish(self, answer: _Saved | ReadOnly) -> None:
        screen = self._screen
        is_on_screen = self._queue[0].result is screen.result
        if not isinstance(answer, ReadOnly):
            self._take()
            if is_on_screen and answer.version:
                screen.redraw(answer.version)
                screen.say(answer.text)
            elif is_on_screen:
                self.redrawing.begin(answer.before_mm2, answer.text)
                screen.marks_changed.emit()
        elif is_on_screen:
            edit = self._take()
            is_offered = screen.question is not None and screen.question.action == self._copy
            self._refused = [*self._refused, edit] if is_offered else [edit]
            screen.ask(Question(f"Not saved. {answer}", "Correct a copy", self._copy))
        else:
            self._fail(str(answer))

    def _fail(self, error: str) -> None:
        result = self._take().result
        if result is not self._screen.result:
            error = f"An edit of {result.provenance.slide.name} was not saved. {error}"
        self._screen.alert(error)

    def _copy(self) -> None:
        """Go on in a copy in the results folder, with the edits that the original refused."""
        screen, refused, self._refused = self._screen, self._refused, []
        original = refused[0].result

        def swap(copy: Result) -> None:
            if screen.result is not original:
                screen.alert(f"The edits were not saved, since {original.path} left the screen.")
                return
            screen.show(copy)
            for edit in refused:
                self.submit(edit.apply, f"{edit.done_text} The copy is {copy.path}.")

        copying = copy_result(original.path, screen.choices.folder)
        screen.tasks.run("copy", lambda: open_result(outcome(copying)), swap)
        screen.say("Copying…")


def judged_text(verdict: Verdict) -> str:
    return f"{_JUDGED.get(verdict, 'Ignored')} the region."


def _named_text(tissue: str | None) -> str:
    return f"Marked as {tissue}, and saved." if tissue else ""


def _area_mm2(result: Result, area: shapely.Geometry) -> float:
    slide = result.provenance.slide
    on_slide = shapely.make_valid(area) & shapely.box(0, 0, slide.width, slide.height)
    return float(on_slide.area * slide.mpp_x * slide.mpp_y / 1e6)
