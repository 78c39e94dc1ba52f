"""Reading and saving lessons, and reading an annotation file's shapes as marks."""

from collections import Counter
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from pydantic import ValidationError

from napari_evseg.annotations.class_names import ClassChoice, Role, is_known_tissue, may_be_tumor
from napari_evseg.annotations.contents import (
    Annotation,
    ShapeNames,
    class_key,
    counted,
    plain_name,
    stacked,
)
from napari_evseg.annotations.files import read_annotation_file
from napari_evseg.annotations.xml_formats import unnumbered
from napari_evseg.result.records.classes import CLASSES, Label, check_class_count, class_name
from napari_evseg.result.records.corrections import Change
from napari_evseg.result.records.lesson import Lesson
from napari_evseg.result.result import Result
from napari_evseg.result.targets import STAMP_KEY
from src_models.errors import EvsegError, writing
from src_models.support.stored import Locked, lock_beside, passing_lock

SUFFIX = ".lesson.json"
MAX_BYTES = 4 * 2**20
"""The largest lesson takes a tenth of this."""
_PATIENCE_SECONDS = 30
_REMEDY = "Give a lesson that the panel or `evseg teach --save` wrote."
DAB_MICRONS = 60
"""The width of the mark that a point or a line makes."""
MAX_MARKS = 100_000
_NAMELESS = "not tumor", "non-tumor", "non tumor", "nontumor", "no tumor", "background"
_LEFT_OUT = {"unclassed": "with no class", "starred": "of a class with a *, which QuPath ignores"}


def read_lesson(path: Path) -> Lesson:
    """Read a saved lesson, and refuse any other file and a lesson with no example."""
    if path.is_file() and path.stat().st_size > MAX_BYTES:
        raise EvsegError(f"{path}: is over {MAX_BYTES >> 20} MB, so it is no lesson. {_REMEDY}")
    try:
        lesson = Lesson.read(path, _REMEDY)
    except RecursionError as error:
        raise EvsegError(f"{path}: is no lesson. {_REMEDY}") from error
    except EvsegError as error:
        faults = cause.errors() if isinstance(cause := error.__cause__, ValidationError) else []
        if any(fault["loc"] == ("model",) for fault in faults):  # As in an annotation file
            raise EvsegError(f"{path}: is no lesson. {_REMEDY}") from error
        raise
    if not lesson.slides:
        raise EvsegError(f"{path}: holds no example, so it teaches nothing. {_REMEDY}")
    check_class_count(lesson.classes, path)
    return lesson


def lesson_at(path: Path) -> Lesson | None:
    """Return the lesson that saving at this path would add to. Any other file is refused."""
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

    For `own_slides` the examples of `lesson` count, and for all other slides those of the file.
    """
    lesson_at(path)  # The lock would make a missing folder.
    try:
        with writing(path), passing_lock(lock_beside(path), _PATIENCE_SECONDS):
            if stored := lesson_at(path):
                _check_same_model(lesson, stored, path)
                own = [part for part in lesson.slides if part.slide in own_slides]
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


class FileMarks(NamedTuple):
    """The marks that an annotation file gives."""

    changes: tuple[Change, ...]
    account: str
    """What was read, as a sentence."""
    warnings: list[str]


def meaning_of(name: str) -> tuple[Label, str | None]:
    """Return the label and the class of a name that was typed as a kind of tissue."""
    role = ClassChoice().role_of(ShapeNames(name.rstrip("* ")))
    if role == "tumor" or role == "ignore":
        return role, None
    if may_be_tumor(name):
        raise EvsegError(
            f"Nothing was marked: {plain_name(name)} may be tumor, and a class never counts as "
            'tumor. Mark it as Tumor, or end its name in "(not tumor)".'
        )
    return "background", _tissue(name)


def read_marks(result: Result, path: Path, classes: ClassChoice | None = None) -> FileMarks:
    """Read a file's marks for a result. Nothing is written."""
    remedy = "Draw polygons or points, give each a class, and export them again."
    frame, classes = result.provenance.slide.frame_for(result.path), classes or ClassChoice()
    file = read_annotation_file(path, frame, as_labels=True, remedy=remedy, dab_microns=DAB_MICRONS)
    roles = {names: classes.role_of(names) for names in {shape.names for shape in file.annotations}}
    shapes = [shape for shape in file.annotations if not _why_left_out(shape, roles[shape.names])]
    reasons = Counter(_why_left_out(shape, roles[shape.names]) for shape in file.annotations)
    left_out = [f"Left out {counted(n, 'shape{s}')} {why}." for why, n in reasons.items() if why]
    if not shapes:
        raise EvsegError(" ".join([f"{path}: holds no mark.", *left_out, remedy]))
    if len(shapes) > MAX_MARKS:
        raise EvsegError(f"{path}: has over {MAX_MARKS:,} shapes. Export fewer of them.")
    meanings = {shape.names: _meaning(shape.names, roles[shape.names]) for shape in shapes}
    check_class_count((tissue for _, tissue in meanings.values() if tissue), path)
    classes.check(meanings, path)
    shapes = stacked(shapes, lambda shape: meanings[shape.names][0])
    account = replace(file, annotations=shapes).what_was_read(
        lambda shape: f"as {CLASSES[meanings[shape.names][0]].wording}", shapes
    )
    changes = (
        Change.of(meanings[shape.names][0], shape.area, meanings[shape.names][1])
        for shape in shapes
    )
    return FileMarks(tuple(changes), account, [*file.warnings, *left_out])


def _meaning(names: ShapeNames, role: Role) -> tuple[Label, str | None]:
    if role == "tumor" or role == "ignore":
        return role, None
    return "background", _tissue(names.group)


def _tissue(name: str) -> str | None:
    """Return the class that a name gives. "Stroma 2" is Stroma, and "Not tumor" gives none."""
    name = next(filter(is_known_tissue, unnumbered(name)), name)
    return None if class_key(name) in _NAMELESS else class_name(name) or None


def _why_left_out(shape: Annotation, role: Role) -> str:
    """Say why a shape gives no mark, or return "". An export's outlines are not a person's work."""
    if STAMP_KEY in shape.metadata:
        return "exported from a result, whose edits `evseg correct` takes"
    if "reviewed" in shape.names.keys:
        return "classed Reviewed, which `evseg correct` takes"
    return _LEFT_OUT.get(role, "")
