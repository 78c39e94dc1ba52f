"""Teaching any number of results at once: `evseg teach`, `evseg.teach` and Teach all."""

import uuid
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from napari_evseg.annotations.class_names import ClassChoice
from napari_evseg.annotations.contents import counted, listed
from napari_evseg.result.lessons.learner import FILE_TOOL
from napari_evseg.result.library import SUFFIX
from napari_evseg.result.records.corrections import Corrections, Entry
from napari_evseg.result.records.lesson import Lesson, SlideExamples
from napari_evseg.result.result import Result, open_result
from napari_evseg.teaching import status, steps
from napari_evseg.teaching.files import lesson_at, read_lesson, read_marks, save_lesson
from src_models.errors import EvsegError, option

_SPARED = "has passed review, so it is left as it is. To teach it all the same, give it alone."
_HOW_TO_MARK = (
    f"Mark some tissue in the panel, or give an annotation file with {option('marks')}, "
    f"or a saved lesson with {option('lesson')}."
)


@dataclass(frozen=True)
class TeachingOutcome:
    """What a job did to one result, or the error that it met there."""

    path: Path
    result: Result | None = None
    text: str = ""
    warnings: list[str] = field(default_factory=list)
    error: str = ""


class TeachingJob:
    """One request to teach some results. Its files are checked when it is made.

    A result learns from its own marks, unless it is only given a lesson. Those in
    `passed` are left as they are. `undo` takes a request back: the one of that batch, or with True
    the last one that changed any of the results.
    """

    def __init__(
        self,
        paths: list[Path],
        marks: Path | None = None,
        lesson: Path | None = None,
        save: Path | None = None,
        *,
        forget: bool = False,
        undo: bool | str = False,
        classes: ClassChoice | None = None,
        passed: Collection[Path] = (),
    ) -> None:
        if not paths:
            raise EvsegError("No result was given. Give a result, or a folder of results.")
        if problem := misuse(len(paths), marks, lesson or save, forget, bool(undo)):
            raise EvsegError(problem)
        marks, lesson, save = (path and path.expanduser() for path in (marks, lesson, save))
        self.paths, self._marks, self._save, self._forget = paths, marks, save, forget
        self._given = read_lesson(lesson) if lesson else None
        if save:
            lesson_at(save)
        self._undo, self._classes = undo, classes
        self._passed = {path.absolute() for path in passed}
        batch = steps.last_batch(_logs_of(paths)) if undo is True else undo or uuid.uuid4().hex
        if not batch:
            raise EvsegError(f"{paths[0]}: has no teaching by this command to take back.")
        self._batch = batch
        self._slides: set[str] = set()
        self._learns = bool(marks or save or not lesson)
        self._lessons: dict[Path, Lesson] = {}
        self._own: list[SlideExamples] = []

    def undoing(self) -> "TeachingJob":
        """Return the job that takes this one back."""
        return TeachingJob(self.paths, undo=self._batch)

    def forecast(self, left_out: int = 0) -> str:
        """Say what the job will replace. `left_out` counts passed slides that were not given."""
        changed, losing = [path for path in self.paths if path.absolute() not in self._passed], []
        for path in changed if self._given or self._forget else ():
            with suppress(EvsegError):  # Its turn will tell what is wrong.
                own = Result(path).lesson
                if own and not (self._given and self._given.fingerprint == own.fingerprint):
                    losing.append(path.name.removesuffix(SUFFIX))
        sentences = [f"This changes the teaching of {counted(len(changed), 'slide{s}')}."]
        if losing:
            sentences.append(f"It replaces the lesson of {len(losing):,}: {listed(losing)}.")
        if spared := left_out + len(self.paths) - len(changed):
            sentences.append(f"It spares {counted(spared, 'slide{s}')} that passed review.")
        return " ".join(sentences)

    def outcomes(self) -> Iterator[TeachingOutcome]:
        """Teach each result in turn. One that fails does not stop the others."""
        for path in self.paths:
            try:
                yield self._teach(open_result(path))
            except EvsegError as error:
                yield TeachingOutcome(path, error=str(error))

    def finish(self) -> str:
        """Save the lesson of all results, if that was asked for, and say so."""
        if not (self._lessons or self._forget or self._undo or (self._passed and not self._save)):
            raise EvsegError(
                f"{self.paths[0].parent}: none of these results has a mark to learn from. "
                f"{_HOW_TO_MARK}"
            )
        if not self._save:
            return ""
        first, *others = self._lessons.values()
        if other := next((lesson for lesson in others if lesson.model != first.model), None):
            raise EvsegError(
                f"{self._save}: was not saved, since the results are of different models "
                f"({first.taught_to} and {other.taught_to}). Give results of one model."
            )
        pooled = first.grown(*(slide for lesson in others for slide in lesson.slides), *self._own)
        saved = save_lesson(pooled, self._save, self._slides)
        for path, lesson in self._lessons.items():
            # Where it is the same lesson, it now goes by the file's name.
            if lesson.fingerprint == saved.fingerprint and path not in self._passed:
                result = Result(path)
                steps.apply_lesson(result, saved, learns=True, batch=self._batch)
                result.refresh()
        return f"{self._save}: saved the lesson {saved.note}."

    def _teach(self, result: Result) -> TeachingOutcome:
        before, said = result.tumor_area_mm2, []
        warnings: list[str] = []
        if self._undo:
            is_undone = steps.take_back(result, self._batch)
            said.append("Is taught as before." if is_undone else "Has nothing to take back.")
        elif result.path in self._passed:
            warnings.append(f"{result.path}: {_SPARED}")
            self._note_lesson(result, None)
        elif self._forget:
            has_forgotten = steps.forget(result, self._batch)
            said.append("Forgot its lesson." if has_forgotten else "Has no lesson to forget.")
        else:
            steps.check_teachable(result, self._given)
            if self._marks:
                account, warnings = _add_marks(result, self._marks, self._classes)
                said.append(account)
            corrections = result.read_log()
            own = result.learner.own_examples(corrections) if self._learns else None
            if self._given:
                steps.apply_lesson(result, self._given, learns=self._learns, batch=self._batch)
            elif own:
                steps.set_learning(result, True, self._batch)
            elif not result.learner.lesson(corrections):
                lack = status.OFF_TISSUE if corrections.changes else "It has no marks."
                if len(self.paths) == 1:
                    raise EvsegError(f"{result.path}: was not taught. {lack} {_HOW_TO_MARK}")
                said.append(f"Was not taught. {lack}")
            self._note_lesson(result, own)
        result.refresh()
        derivation = result.derivation
        if derivation.corrections_revision < result.read_log().revision:
            said.append("Another program is writing it, and draws the mask when it ends.")
        else:
            said.append(status.lesson_text(derivation, result.frame.pixel_area_mm2))
            said.append(status.change_text(before, result.tumor_area_mm2))
            said.append(status.classes_text(result.classes.areas_mm2) if result.classes else "")
        if result.status != "complete":
            warnings.append(
                f"{result.path}: is {result.status}, so tumor may lie where it shows none."
            )
        result.release()
        return TeachingOutcome(result.path, result, " ".join(filter(None, said)), warnings)

    def _note_lesson(self, result: Result, own: SlideExamples | None) -> None:
        """Keep what a result was taught, for the lesson that is saved."""
        if lesson := result.learner.lesson():
            self._lessons[result.path] = lesson
            self._slides.add(result.learner.slide_key)
            self._own += [own] if own else []


def misuse(results: int, marks: object, others: object, forget: bool, undo: bool) -> str:
    """Say which options of a request do not go together. Return "" if all do."""
    if forget + undo + bool(marks or others) > 1:
        return f"{option('forget' if forget else 'undo', True)} goes with no other option."
    if marks and results > 1:
        return f"{marks}: can lie on only one slide. Give one result with {option('marks')}."
    return ""


def _logs_of(paths: Sequence[Path]) -> Iterator[Corrections]:
    for path in paths:
        with suppress(EvsegError):  # Its turn will tell what is wrong.
            yield Result(path).read_log()


def _add_marks(result: Result, path: Path, classes: ClassChoice | None) -> tuple[str, list[str]]:
    """Add a file's marks as one edit, and return what was read and the warnings."""
    marks = read_marks(result, path, classes)
    teaching = sum(change.label != "ignore" for change in marks.changes)
    alone = Corrections([Entry(action="edit", tool=FILE_TOOL, changes=marks.changes)])
    taught = examples.marks if (examples := result.learner.own_examples(alone)) else 0
    if not taught and not result.learner.own_examples():
        raise EvsegError(
            f"{path}: has no mark of tumor or other tissue on the segmented tissue of "
            f"{result.provenance.slide.name}, so nothing was changed. Check that it belongs to "
            "that slide, and counts in its level-0 pixels."
        )
    warnings = list(marks.warnings)
    if taught < teaching:
        warnings.append(
            f"Nothing is learnt from {counted(teaching - taught, 'mark{s}')} on glass, on tissue "
            "that was not segmented, or under other marks."
        )
    active = result.read_log().active
    if not active or active[-1].changes != marks.changes:
        result.editor.save(FILE_TOOL, marks.changes)
    return marks.account, [f"{path}: {warning}" for warning in warnings]
