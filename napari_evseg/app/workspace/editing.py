"""A person's edits to the result on screen, and redrawing the mask after them."""

from collections import deque
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import shapely
from psygnal import Signal

from napari_evseg.app.workspace.on_screen import Message, OnScreen, Question
from napari_evseg.app.workspace.opening import Version, version_of
from napari_evseg.result.editing import Verdict
from napari_evseg.result.errors import ReadOnly
from napari_evseg.result.library import copy_result
from napari_evseg.result.records.frames import Point
from napari_evseg.result.result import Result, open_result
from napari_evseg.teaching.aids import Preview, View, preview
from napari_evseg.teaching.status import change_text, recent_change_percent, settling_text
from src_models.support.progress import outcome

TOPICS = "preview", "redraw"


def takes_long(result: Result) -> bool:
    """Whether an edit may have to draw the whole mask again, for a lesson or a class."""
    derivation, corrections = result.derivation, result.read_log()
    is_taught = result.learner.teaching(corrections) or derivation.lesson
    return bool(is_taught or corrections.tissues or derivation.legend)


class Redrawing:
    """Draws an edit that may change the whole slide: the view first, and the rest after it."""

    previewed = Signal()

    def __init__(self, screen: OnScreen) -> None:
        self._screen = screen
        self.view: Callable[[], View | None] = lambda: None
        """Gives the part of the mask that is on screen."""
        self.preview: Preview | None = None
        """What the view will show once the stored mask has caught up."""
        self._before_mm2: float | None = None
        """The tumor's area before the edits that the stored mask does not show yet."""
        self._said = ""
        self._interim: Message | None = None
        """What the header was told meanwhile. Any later message is not written over."""
        self._asked: View | None = None
        screen.switched.connect(self._reset)

    @property
    def is_behind(self) -> bool:
        """Whether the stored mask has yet to catch up with an edit."""
        return self._screen.tasks.is_running(*TOPICS)

    def begin(self, before_mm2: float, said: str) -> None:
        """Start drawing an edit that has been saved. `said` is the sentence that tells of it."""
        if self._before_mm2 is None:
            self._before_mm2 = before_mm2
        self._said = said
        self._screen.say(f"{said} Drawing the rest of the slide…".strip())
        self._interim = self._screen.message
        self._show(self.view())

    def follow_view(self) -> None:
        """Preview the new view, if the camera has moved while the slide is being drawn."""
        if self._screen.tasks.is_running("redraw") and self.view() != self._asked:
            self._screen.tasks.after(("preview",), self._show_latest)

    def _show_latest(self) -> None:
        if self._screen.tasks.is_running("redraw"):
            self._show(self.view())

    def _show(self, view: View | None) -> None:
        self._asked = view
        if result := self._screen.result:
            work = partial(preview, result, view) if view else lambda: None
            # What fails here fails again for the whole slide, and is told then.
            self._screen.tasks.run("preview", work, self._adopt, lambda _: self._adopt(None))

    def _adopt(self, made: Preview | None) -> None:
        self.preview = made
        self.previewed.emit()
        self._screen.tasks.after(("redraw",), self._redraw)

    def _redraw(self) -> None:
        def work(result: Result) -> tuple[Version, bool, str]:
            result.refresh()
            version, is_stale_still = version_of(result), result.is_stale
            changed = None if is_stale_still else recent_change_percent(result)
            return version, is_stale_still, settling_text(changed)

        if result := self._screen.result:
            self._screen.tasks.run("redraw", partial(work, result), self._finish, self._fail)

    def _finish(self, answer: tuple[Version, bool, str]) -> None:
        (version, is_stale_still, settling), screen = answer, self._screen
        if screen.tasks.is_running("edit", "preview") or not screen.result:
            screen.tasks.after(("edit", *TOPICS), self._redraw)
            return
        before, self._before_mm2, self.preview = self._before_mm2, None, None
        screen.redraw(version)
        if before is not None and screen.message is self._interim:
            after = version.derivation.tumor_pixels * screen.result.frame.pixel_area_mm2
            waiting = "The mask follows once nothing else is writing the result."
            change = waiting if is_stale_still else change_text(before, after)
            screen.say(f"{self._said} {change} {settling}".strip())

    def _fail(self, error: str) -> None:
        self._reset()
        self.previewed.emit()
        self._screen.alert(f"Your marks are saved, but the mask could not be drawn. {error}")

    def _reset(self) -> None:
        self._screen.tasks.drop(*TOPICS)
        self.preview = self._before_mm2 = None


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
    """An edit that waits for its turn, with the result that it is for."""

    result: Result
    apply: Callable[[Result], object]
    """Makes the edit, and returns False if there was nothing to do."""
    done_text: str


class _Saved(NamedTuple):
    text: str
    version: Version | None
    """None while the stored mask does not show the edit yet."""
    before_mm2: float


class Editing:
    """Saves edits in the order in which they were made, each to the result then on screen."""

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
        submit = partial(
            self.submit,
            lambda result: result.editor.mark_area(area, verdict, tool, tissue),
            _named_text(tissue) or _MARKED[verdict],
        )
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
        text = _named_text(tissue) or judged_text(verdict)
        self.submit(lambda result: result.editor.mark_region(*point, verdict, tissue), text)

    def mark_no_tumor(self) -> None:
        text = "Marked the whole slide as having no tumor, and saved."
        self.submit(lambda result: result.editor.mark_no_tumor(), text)

    def undo(self) -> None:
        self.submit(lambda result: result.editor.undo(), "Undone.")

    def redo(self) -> None:
        self.submit(lambda result: result.editor.redo(), "Redone.")

    def set_threshold(self, threshold: float) -> None:
        if self._screen.result:
            self.submit(lambda result: result.set_threshold(threshold), "")

    def submit(self, apply: Callable[[Result], object], done_text: str) -> None:
        """Queue an edit of the result on screen. `done_text` is said once it is saved.

        This is the panel's only way to a log. It takes no result, so no edit can reach a hidden
        one.
        """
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
                is_done = edit.apply(edit.result) is not False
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
        """Take the first edit off the queue, and start the next."""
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
