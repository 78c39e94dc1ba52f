"""Changing how a result is taught. Each step is one line of its log, so Undo takes it back."""

from collections.abc import Iterable

from napari_evseg.result.records.classes import check_class_count
from napari_evseg.result.records.corrections import Corrections
from napari_evseg.result.records.lesson import Lesson, Teaching
from napari_evseg.result.result import Result
from src_models.errors import EvsegError


def check_teachable(result: Result, lesson: Lesson | None = None) -> None:
    """Refuse a result that has no feature map, and a lesson that was taught to another model."""
    model = result.provenance.model
    if not model.feature_side:
        raise EvsegError(
            f"{result.path}: has no feature map to teach with, since {model.name} gives none, so "
            "segment the slide again with --features ENCODER --overwrite (features= and "
            "overwrite=True in Python), which keeps the model and your marks."
        )
    if lesson and lesson.model != model.fingerprint:
        theirs, ours = lesson.taught_to, model.name
        if theirs == ours:
            theirs = f"another version of {ours}"
        raise EvsegError(
            f"{result.path}: was made by {ours}, but the lesson {lesson.note.name} was taught to "
            f"{theirs}, and fits no other model. Segment the slide with that model, or teach this "
            "one from marks."
        )


def set_learning(result: Result, learns: bool, batch: str | None = None) -> bool:
    """Let the marks teach from now on, or keep what they have taught as it is."""
    check_teachable(result)
    corrections = result.read_log()
    now = result.learner.teaching(corrections)
    kept = (now and now.lesson) if learns else result.learner.lesson(corrections)
    kept = kept or Lesson.empty(result.provenance.model)
    return _log(result, Teaching(lesson=kept, learns=learns), batch)


def apply_lesson(
    result: Result, lesson: Lesson, *, learns: bool = False, batch: str | None = None
) -> bool:
    """Replace what the result was taught. With `learns`, its own marks add to the lesson."""
    check_teachable(result, lesson)
    check_class_count([*lesson.classes, *result.read_log().tissues], result.path)
    return _log(result, Teaching(lesson=lesson, learns=learns), batch)


def forget(result: Result, batch: str | None = None) -> bool:
    """Go back to the model's own mask. The marks stay on top of it."""
    return _log(result, Teaching(lesson=Lesson.empty(result.provenance.model)), batch)


def last_batch(logs: Iterable[Corrections]) -> str | None:
    """Return the id of the newest job that changed the teaching in any of these logs."""
    edits = [edit for log in logs for edit in log.done if edit.batch]
    return max(edits, key=lambda edit: edit.time).batch if edits else None


def take_back(result: Result, batch: str) -> bool:
    """Teach the result as it was before the job `batch`, unless it was taught since.

    Marks stay, so this is a step of its own and no undo. Returns whether anything changed.
    """
    taught = [edit for edit in result.read_log().done if edit.teaching]
    if not taught or taught[-1].batch != batch:
        return False
    before = next((edit.teaching for edit in reversed(taught) if edit.batch != batch), None)
    return _log(result, before or Teaching(lesson=Lesson.empty(result.provenance.model)), None)


def _log(result: Result, teaching: Teaching, batch: str | None) -> bool:
    """Append the teaching to the log unless it is the current one, and return whether it was."""
    if result.learner.teaching() == (None if teaching.is_void else teaching):
        return False
    result.editor.set_teaching(teaching, batch)
    return True
