"""Teaching results with no window: `evseg teach` and `evseg.teach`."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from napari_evseg.corrections.editing import save
from napari_evseg.maps.examples import FILE_TOOL, lesson_in, own_examples
from napari_evseg.results.result import Result, open_result
from napari_evseg.shapes.account import counted
from napari_evseg.store.lesson import Lesson, SlideExamples
from napari_evseg.store.log import Corrections, Entry
from napari_evseg.teaching import steps, wording
from napari_evseg.teaching.guessing import guess_classes
from napari_evseg.teaching.lesson_files import check_replaceable, read_lesson, write_lesson
from napari_evseg.teaching.marks_file import read_marks
from src_models.errors import EvsegError, option


@dataclass(frozen=True)
class Outcome:
    """What became of one result."""

    path: Path
    result: Result | None = None
    text: str = ""
    warnings: list[str] = field(default_factory=list)
    error: str = ""


class Job:
    """One request, for any number of results. Making it checks all that it can beforehand.

    A result learns from its own marks, unless it is only given a lesson or a guess.
    """

    def __init__(
        self,
        paths: list[Path],
        marks: Path | None = None,
        lesson: Path | None = None,
        save: Path | None = None,
        *,
        guess: bool = False,
        forget: bool = False,
    ) -> None:
        if not paths:
            raise EvsegError("No result was given. Give a result, or a folder of results.")
        if problem := misuse(len(paths), marks, lesson or save or guess, forget):
            raise EvsegError(problem)
        marks, lesson, save = (one and one.expanduser() for one in (marks, lesson, save))
        self._paths, self._marks, self._save, self._forget = paths, marks, save, forget
        self._given = read_lesson(lesson) if lesson else None
        self._replaced = check_replaceable(save) if save else None
        self._guess, self._learns = guess, bool(marks or save or not (lesson or guess))
        self._lessons: dict[Path, Lesson] = {}
        self._own: list[SlideExamples] = []

    def outcomes(self) -> Iterator[Outcome]:
        """Teach each result in turn. One that fails does not stop the others."""
        for path in self._paths:
            try:
                yield self._teach(open_result(path))
            except EvsegError as error:
                yield Outcome(path, error=str(error))

    def finish(self) -> str:
        """Save the lesson of all results, if that was asked for, and say so."""
        if not self._lessons and not self._forget:
            raise EvsegError(
                f"{self._paths[0].parent}: none of these results has a mark to learn from. "
                f"{_HOW_TO_MARK}"
            )
        if not self._save:
            return ""
        first, *others = self._lessons.values()
        if other := next((one for one in others if one.model != first.model), None):
            raise EvsegError(
                f"{self._save}: was not saved, since the results are of different models "
                f"({first.model_name} and {other.model_name}). Give results of one model."
            )
        pooled = first.grown(*(slide for one in others for slide in one.slides), *self._own)
        self._check_nothing_is_lost(pooled)
        saved = write_lesson(pooled, self._save)
        for path, lesson in self._lessons.items():
            if lesson.fingerprint == saved.fingerprint:  # So that it goes by the file's name.
                steps.apply_lesson((result := Result(path)).store, saved, learns=True)
                result.refresh()
        return f"{self._save}: saved the lesson {saved.note}."

    def _teach(self, result: Result) -> Outcome:
        store, before, said = result.store, result.tumor_area_mm2, []
        warnings: list[str] = []
        if self._forget:
            said.append("Forgot its lesson." if steps.forget(store) else "Has no lesson to forget.")
        else:
            steps.check_teachable(store, self._given)
            if self._marks:
                account, warnings = _add_marks(result, self._marks)
                said.append(account)
            corrections = store.log.read()
            own = own_examples(store, corrections) if self._learns else None
            if self._given:
                steps.apply_lesson(store, self._given, learns=self._learns)
            elif own:
                steps.set_learning(store, True)
            elif not self._guess and not lesson_in(store, corrections):
                lack = wording.OFF_TISSUE if corrections.changes else "It has no marks."
                if len(self._paths) == 1:
                    raise EvsegError(f"{result.path}: was not taught. {lack} {_HOW_TO_MARK}")
                said.append(f"Was not taught. {lack}")
            if self._guess:
                guess_classes(store)
            if lesson := lesson_in(store, store.log.read()):
                self._lessons[result.path] = lesson
                self._own += [own] if own else []
        result.refresh()
        derivation = store.derivation
        if derivation.corrections_revision < store.log.read().revision:
            said.append("Another program is writing it, and draws the mask when it ends.")
        else:
            said.append(wording.lesson_text(derivation, result.frame.pixel_area_mm2))
            said.append(wording.change_text(before, result.tumor_area_mm2))
            said.append(wording.classes_text(result.classes.areas_mm2) if result.classes else "")
        if (status := result.status) != "complete":
            warnings.append(f"{result.path}: is {status}, so tumor may lie where it shows none.")
        result.release()
        return Outcome(result.path, result, " ".join(filter(None, said)), warnings)

    def _check_nothing_is_lost(self, pooled: Lesson) -> None:
        kept = {one.slide for one in pooled.slides}
        if self._replaced and (lost := {one.slide for one in self._replaced.slides} - kept):
            raise EvsegError(
                f"{self._save}: was not replaced, since it holds what "
                f"{counted(len(lost), 'other slide{s}')} taught. To add to it, also give it as "
                f"{option('lesson')}. Or choose another name."
            )


_HOW_TO_MARK = (
    f"Mark some tissue in the panel, or give an annotation file with {option('marks')}, "
    f"or a saved lesson with {option('lesson')}."
)


def misuse(results: int, marks: object, others: object, forget: bool) -> str:
    """What is wrong with a request, whatever its files hold. Empty if nothing is."""
    if forget and (marks or others):
        return f"{option('forget', True)} goes with no other option."
    if marks and results > 1:
        return f"{marks}: can lie on only one slide. Give one result with {option('marks')}."
    return ""


def _add_marks(result: Result, path: Path) -> tuple[str, list[str]]:
    """Add a file's marks as one edit, and return what was read and the warnings."""
    store, marks = result.store, read_marks(result, path)
    teaching = sum(change.label != "ignore" for change in marks.changes)
    alone = Corrections([Entry(action="edit", tool=FILE_TOOL, changes=marks.changes)])
    taught = examples.marks if (examples := own_examples(store, alone)) else 0
    if not taught and not own_examples(store, store.log.read()):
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
    active = store.log.read().active
    if not active or active[-1].changes != marks.changes:
        save(store, FILE_TOOL, marks.changes)
    return marks.account, [f"{path}: {warning}" for warning in warnings]
