"""Lessons as files."""

from collections.abc import Collection
from pathlib import Path

from napari_evseg.store.legend import check_class_count
from napari_evseg.store.lesson import Lesson
from src_models.errors import EvsegError, writing
from src_models.support.locks import Locked, passing_lock
from src_models.support.stored import lock_beside

SUFFIX = ".lesson.json"
MAX_BYTES = 4 * 2**20
"""The largest lesson takes a tenth of this."""
_PATIENCE_SECONDS = 30
_REMEDY = "Give a lesson that the panel or `evseg teach --save` wrote."


def read_lesson(path: Path) -> Lesson:
    if path.is_file() and path.stat().st_size > MAX_BYTES:
        raise EvsegError(f"{path}: is over {MAX_BYTES >> 20} MB, so it is no lesson. {_REMEDY}")
    try:
        lesson = Lesson.read(path, _REMEDY)
    except RecursionError as error:
        raise EvsegError(f"{path}: is no lesson. {_REMEDY}") from error
    except EvsegError as error:
        if "model: Field required" in str(error):  # Such as an annotation file.
            raise EvsegError(f"{path}: is no lesson. {_REMEDY}") from error
        raise
    if not lesson.slides:
        raise EvsegError(f"{path}: holds no example, so it teaches nothing. {_REMEDY}")
    check_class_count(lesson.classes, path)
    return lesson


def lesson_at(path: Path) -> Lesson | None:
    """The lesson that saving at this path would add to. Any other file is refused."""
    if not path.parent.is_dir():
        raise EvsegError(f"{path}: its folder does not exist. Check the path.")
    try:
        return read_lesson(path) if path.exists() else None
    except EvsegError as error:
        raise EvsegError(
            f"{path}: exists and is not a lesson, so it is never replaced. Choose another name."
        ) from error


def save_lesson(lesson: Lesson, path: Path, own_slides: Collection[str]) -> Lesson:
    """Add a lesson to the one at `path`, if there is one, and return what the file then holds.

    Of `own_slides`, the lesson has the latest examples. Of the others, the file has.
    """
    lesson_at(path)  # The lock would make a missing folder.
    try:
        with writing(path), passing_lock(lock_beside(path), _PATIENCE_SECONDS):
            if stored := lesson_at(path):
                _check_same_model(lesson, stored, path)
                own = [one for one in lesson.slides if one.slide in own_slides]
                lesson = lesson.grown(*stored.slides, *own)
            check_class_count(lesson.classes, path)
            named = lesson.named(path.stem.removesuffix(".lesson"))
            named.write(path)
    except Locked as remedy:
        raise EvsegError(f"{path}: another program is saving it. {remedy}") from None
    return named


def _check_same_model(lesson: Lesson, stored: Lesson, path: Path) -> None:
    if stored.model != lesson.model:
        raise EvsegError(
            f"{path}: holds a lesson for another model ({stored.taught_to}), so nothing can be "
            "added to it. Choose another name."
        )
