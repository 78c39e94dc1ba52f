"""Changing how a result is taught. Each step is one line of its log, so Undo takes it back."""

from napari_evseg.maps.examples import lesson_in, teaching_in
from napari_evseg.store.legend import check_class_count
from napari_evseg.store.lesson import Lesson, Teaching
from napari_evseg.store.log import Entry
from napari_evseg.store.store import Store
from src_models.bundles.bundle import STARTER
from src_models.errors import EvsegError

TOOL = "teach"


def check_teachable(store: Store, lesson: Lesson | None = None) -> None:
    """Refuse a result that has no feature map, and a lesson that was taught to another model."""
    model = store.provenance.model
    if not model.feature_side:
        raise EvsegError(
            f"{store.path}: has no feature map, which teaching needs, since {model.name} gives "
            f"none. To add one, segment the slide again, which keeps your marks: evseg segment "
            f"SLIDE --model {STARTER} --out NEW.ome.zarr --corrections RESULT"
        )
    if lesson and lesson.model != model.fingerprint:
        theirs, ours = lesson.model_name, model.name
        if theirs == ours:
            theirs = f"another version of {ours}"
        raise EvsegError(
            f"{store.path}: was made by {ours}, but the lesson {lesson.note.name} was taught to "
            f"{theirs}, and fits no other model. Segment the slide with that model, or teach this "
            "one from marks."
        )


def set_learning(store: Store, learns: bool) -> bool:
    """Let the marks teach from now on, or keep what they have taught as it is."""
    check_teachable(store)
    corrections = store.log.read()
    now = teaching_in(store, corrections)
    kept = (now and now.lesson) if learns else lesson_in(store, corrections)
    return _log(store, Teaching(lesson=kept or Lesson.empty(store.provenance.model), learns=learns))


def apply_lesson(store: Store, lesson: Lesson, *, learns: bool = False) -> bool:
    """Replace what the result was taught. With `learns`, its own marks add to the lesson."""
    check_teachable(store, lesson)
    check_class_count([*lesson.classes, *store.log.read().tissues], store.path)
    return _log(store, Teaching(lesson=lesson, learns=learns))


def forget(store: Store) -> bool:
    """Go back to the model's own mask. The marks stay on top of it."""
    return _log(store, Teaching(lesson=Lesson.empty(store.provenance.model)))


def _log(store: Store, teaching: Teaching) -> bool:
    """Returns whether that changed anything. A step that changes nothing writes nothing."""
    if teaching_in(store, store.log.read()) == (None if teaching.is_void else teaching):
        return False
    with store.log.held():
        store.log.append([Entry(action="edit", tool=TOOL, teaching=teaching)])
    return True
