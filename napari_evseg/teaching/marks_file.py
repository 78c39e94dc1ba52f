"""An annotation file's polygons, points and lines as marks."""

from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from napari_evseg.exports.contents import STAMP_KEY
from napari_evseg.results.result import Result
from napari_evseg.shapes.account import Annotation, ShapeNames, class_key, counted, plain_name
from napari_evseg.shapes.annotations import read_annotation_file
from napari_evseg.shapes.classes import ClassChoice, Role, is_known_tissue, may_be_tumor
from napari_evseg.shapes.formats.vertices import unnumbered
from napari_evseg.store.classes import CLASSES, Label
from napari_evseg.store.legend import check_class_count, class_name
from napari_evseg.store.log import Change
from src_models.errors import EvsegError

DAB_MICRONS = 60
"""The width of the mark that a point or a line makes."""
MAX_MARKS = 100_000
_NAMELESS = "not tumor", "non-tumor", "non tumor", "nontumor", "no tumor", "background"
_BOTTOM_TO_TOP: tuple[Label, ...] = "background", "tumor", "ignore"
_LEFT_OUT = {"unclassed": "with no class", "starred": "of a class with a *, which QuPath ignores"}


class FileMarks(NamedTuple):
    changes: tuple[Change, ...]
    account: str
    """What was read, as a sentence."""
    warnings: list[str]


def meaning_of(name: str) -> tuple[Label, str | None]:
    """The label and the class for a name that was typed as a kind of tissue that is not tumor."""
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
    roles = {names: classes.role_of(names) for names in {one.names for one in file.annotations}}
    shapes = [one for one in file.annotations if not _why_not(one, roles[one.names])]
    reasons = Counter(_why_not(one, roles[one.names]) for one in file.annotations)
    left_out = [f"Left out {counted(n, 'shape{s}')} {why}." for why, n in reasons.items() if why]
    if not shapes:
        raise EvsegError(" ".join([f"{path}: holds no mark.", *left_out, remedy]))
    if len(shapes) > MAX_MARKS:
        raise EvsegError(f"{path}: has over {MAX_MARKS:,} shapes. Export fewer of them.")
    meanings = {one.names: _meaning(one.names, roles[one.names]) for one in shapes}
    check_class_count((tissue for _, tissue in meanings.values() if tissue), path)
    classes.check(meanings, path)
    account = replace(file, annotations=shapes).what_was_read(
        lambda one: f"as {CLASSES[meanings[one.names][0]].wording}"
    )
    # A shape that is drawn inside another lies on top.
    shapes.sort(
        key=lambda one: (-round(one.area.area), _BOTTOM_TO_TOP.index(meanings[one.names][0]))
    )
    changes = (
        Change.of(meanings[one.names][0], one.area, meanings[one.names][1]) for one in shapes
    )
    return FileMarks(tuple(changes), account, [*file.warnings, *left_out])


def _meaning(names: ShapeNames, role: Role) -> tuple[Label, str | None]:
    if role == "tumor" or role == "ignore":
        return role, None
    return "background", _tissue(names.group)


def _tissue(name: str) -> str | None:
    """The class that a name gives. "Stroma 2" is Stroma, and "Not tumor" gives none."""
    name = next(filter(is_known_tissue, unnumbered(name)), name)
    return None if class_key(name) in _NAMELESS else class_name(name) or None


def _why_not(shape: Annotation, role: Role) -> str:
    """An export's outlines are the model's or a lesson's work, so they never become marks."""
    if STAMP_KEY in shape.metadata:
        return "exported from a result, whose edits `evseg correct` takes"
    if "reviewed" in shape.names.keys:
        return "classed Reviewed, which `evseg correct` takes"
    return _LEFT_OUT.get(role, "")
