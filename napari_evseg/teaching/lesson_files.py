"""Lessons as files."""

from pathlib import Path

from napari_evseg.store.legend import check_class_count
from napari_evseg.store.lesson import Lesson
from src_models.errors import EvsegError, writing

SUFFIX = ".lesson.json"
MAX_BYTES = 4 * 2**20
"""The largest lesson takes a tenth of this."""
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


def check_replaceable(path: Path) -> Lesson | None:
    """The lesson that saving at this path would replace. Any other file is refused."""
    if not path.parent.is_dir():
        raise EvsegError(f"{path}: its folder does not exist. Check the path.")
    try:
        return read_lesson(path) if path.exists() else None
    except EvsegError as error:
        raise EvsegError(
            f"{path}: exists and is not a lesson, so it is never replaced. Choose another name."
        ) from error


def write_lesson(lesson: Lesson, path: Path) -> Lesson:
    """Save a lesson, and return it with the name that it takes from its file."""
    check_class_count(lesson.classes, path)
    named = lesson.named(path.stem.removesuffix(".lesson"))
    with writing(path):
        named.write(path)
    return named
