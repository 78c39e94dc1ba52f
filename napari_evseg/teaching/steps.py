"""Changing how a result is taught. Each step is one line of its log, so Undo takes it back."""

from collections.abc import Iterable

from napari_evseg.result.records.classes import check_class_count
from napari_evseg.result.records.corrections import Corrections
from napari_evseg.result.records.lesson import Lesson, Teaching
from napari_evseg.result.result import Result
from src_models.errors import EvsegError
from src_models.evseg.bundle import STARTER


def check_teachable(result: Result, lesson: Lesson | None = None) -> None:
    """Refuse a result that has no feature map, and a lesson that was taught to another model."""
    model = result.provenance.model
    if not model.feature_side:
        raise EvsegError(
            f"{result.path}: has no feature map, which teaching needs, since {model.name} gives "
            f"none. To add one, segment the slide again, which keeps your marks: evseg segment "
            f"SLIDE --model {STARTER} --out NEW.ome.zarr --corrections RESULT"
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


def last_batch(corrections: Iterable[Corrections]) -> str | None:
    """The newest request that has changed how any of these logs' results is taught."""
    edits = [edit for one in corrections for edit in one.done if edit.batch]
    return max(edits, key=lambda edit: edit.time).batch if edits else None


def take_back(result: Result, batch: str) -> bool:
    """Teach the result as it was before a request, unless it has been taught otherwise since.

    Marks stay, so this is a step of its own and no undo. Returns whether anything changed.
    """
    taught = [edit for edit in result.read_log().done if edit.teaching]
    if not taught or taught[-1].batch != batch:
        return False
    before = next((edit.teaching for edit in reversed(taught) if edit.batch != batch), None)
    return _log(result, before or Teaching(lesson=Lesson.empty(result.provenance.model)), None)


def _log(result: Result, teaching: Teaching, batch: str | None) -> bool:
    """Returns whether that changed anything. A step that changes nothing writes nothing."""
    if result.learner.teaching() == (None if teaching.is_void else teaching):
        return False
    result.editor.set_teaching(teaching, batch)
    return True
