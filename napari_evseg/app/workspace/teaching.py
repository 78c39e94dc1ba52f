"""Teaching the result on screen: the switch, its lessons, and the aids to choosing marks."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from psygnal import Signal

from napari_evseg.app.workspace.editing import NO_MASK, Editing
from napari_evseg.app.workspace.on_screen import OnScreen, Question
from napari_evseg.result.records.frames import Point
from napari_evseg.result.result import Result
from napari_evseg.teaching import steps
from napari_evseg.teaching.aids import Similar, find_similar, where_next
from napari_evseg.teaching.files import read_lesson, save_lesson
from src_models.errors import EvsegError
from src_models.evseg.bundle import STARTER

_ASK = "What is the tissue in the yellow ring? Dab it, or press N for another spot."


class Teaching:
    """Teaches the result on screen. Each change of its lesson is an edit, so Undo takes it back."""

    aided = Signal()
    """There is another `spot` or `similar` tissue, or none."""
    compared = Signal()
    """`shows_before` or `shows_changes` has changed."""

    def __init__(self, screen: OnScreen, editing: Editing, segment: Callable[[], None]) -> None:
        self._screen, self._editing, self._segment = screen, editing, segment
        self.shows_before, self.shows_changes = False, True
        self.spot: Point | None = None
        self.similar: Similar | None = None
        self._shown: list[Point] = []
        self._is_warm = False
        screen.switched.connect(self._reset)
        screen.marks_changed.connect(self.put_aids_away)
        screen.changed.connect(self._warm_up)

    def set_on(self, is_on: bool) -> None:
        """Switch Teach. While it is off, the lesson stays, and a mark changes only its own area."""
        if self._teachable():
            text = "Teach is on." if is_on else "Teach is off. What was taught stays."
            self._submit(partial(steps.set_learning, learns=is_on), text)

    def forget(self) -> None:
        self._submit(steps.forget, "Forgot the lesson. Your marks stay, and Undo brings it back.")

    def open_lesson(self, path: Path) -> None:
        def apply(result: Result) -> None:
            steps.apply_lesson(result, read_lesson(path), learns=_learns(result))

        if self._teachable():
            self._submit(apply, f"Applied {path.name}.")

    def save_lesson(self, path: Path) -> None:
        kept = " What other slides have taught there is kept." if path.exists() else ""

        def save(result: Result) -> None:
            if not (lesson := result.learner.lesson()):
                raise EvsegError("Nothing has been taught yet. Tick Teach, and mark some tissue.")
            saved = save_lesson(lesson, path, [result.learner.slide_key])
            if saved.fingerprint == lesson.fingerprint:  # So that it goes by the file's name.
                steps.apply_lesson(result, saved, learns=_learns(result))

        self._submit(save, f"Saved the lesson as {path.name}." + kept)

    def compare(self, *, before: bool | None = None, changes: bool | None = None) -> None:
        """Choose whether to show the mask from before the lesson, and what the lesson changed."""
        wanted = (
            self.shows_before if before is None else before,
            self.shows_changes if changes is None else changes,
        )
        if wanted != (self.shows_before, self.shows_changes):
            self.shows_before, self.shows_changes = wanted
            self.compared.emit()
            self._screen.changed.emit()

    def go_to_next(self) -> None:
        """Find the spot whose answer would help most, once the marks so far are saved."""
        if self._teachable():
            self._screen.tasks.after(("edit",), self._find_next)

    def find_similar(self, point: Point) -> None:
        if result := self._teachable():
            work = partial(find_similar, result, point)
            self._screen.tasks.run("aid", work, self._show_similar)

    def put_aids_away(self) -> None:
        """Hide the suggested spot, the similar tissue and the mask from before the lesson."""
        self.compare(before=False)
        if self.spot or self.similar:
            self.spot = self.similar = None
            self.aided.emit()

    def _submit(self, apply: Callable[[Result], object], text: str) -> None:
        self._editing.submit(lambda result: apply(result) or None, text)

    def _teachable(self) -> Result | None:
        """Return the result on screen if it can be taught. If not, say how it could be."""
        screen = self._screen
        if not (result := screen.result):
            screen.alert(NO_MASK)
        elif result.features:
            return result
        elif not (model := result.provenance.model).has_evidence:
            screen.alert(
                f"Teaching needs features, and {model.name} gives none: choose an encoder under "
                "Features in the Segment step, and segment again, which keeps your marks."
            )
        else:
            text = (
                f"This result has no feature map, which teaching needs, since "
                f"{model.name} gives none. Segment the slide again with "
                f"{STARTER} to add one? Your marks are taken over, and this result is kept."
            )
            screen.ask(Question(text, "Add a feature map", self._add_features))
        return None

    def _add_features(self) -> None:
        self._screen.choose(model=STARTER)
        self._segment()

    def _find_next(self) -> None:
        if result := self._screen.result:
            shown = tuple(self._shown)
            self._screen.tasks.run("aid", lambda: where_next(result, shown), self._go)

    def _go(self, spot: Point | None) -> None:
        self.spot, self.similar = spot, None
        self._shown = [*self._shown, spot] if spot else []
        self.aided.emit()
        self._screen.say(_ASK if spot else "You have been shown all segmented tissue with no mark.")

    def _show_similar(self, similar: Similar) -> None:
        self.spot, self.similar = None, similar
        self.aided.emit()
        self._screen.say(
            f"Yellow looks like that spot: {similar.area_mm2:.3f} mm², "
            f"or {similar.percent:.1f}% of the tissue."
        )

    def _warm_up(self) -> None:
        """Read the feature map and the marks before the first dab needs them."""
        screen, result = self._screen, self._screen.result
        learns = screen.summary and screen.summary.learns
        if result and learns and not self._is_warm and not screen.is_filling_in:
            self._is_warm = True
            screen.tasks.run("cells", partial(_read_ahead, result), lambda _: None)

    def _reset(self) -> None:
        self._screen.tasks.drop("aid", "cells")
        self._shown, self._is_warm = [], False
        self.put_aids_away()


def _learns(result: Result) -> bool:
    return bool((teaching := result.learner.teaching()) and teaching.learns)


def _read_ahead(result: Result) -> None:
    result.learner.cell_table()
    result.learner.lesson()
