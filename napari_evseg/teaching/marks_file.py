"""An annotation file's polygons, points and lines as marks."""

import re
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from napari_evseg.corrections.importing import frame_of
from napari_evseg.exports.contents import STAMP_KEY
from napari_evseg.results.result import Result
from napari_evseg.shapes.account import Annotation, class_key, counted
from napari_evseg.shapes.annotations import read_annotation_file
from napari_evseg.store.classes import CLASSES, Label
from napari_evseg.store.legend import check_class_count, class_name
from napari_evseg.store.log import Change
from src_models.errors import EvsegError

DAB_MICRONS = 60
"""The width of the mark that a point or a line makes."""
MAX_MARKS = 100_000
_NAMELESS = "not tumor", "non-tumor", "non tumor", "nontumor", "no tumor", "background"
_BOTTOM_TO_TOP: tuple[Label, ...] = "background", "tumor", "ignore"
_EXPORTED = "exported from a result, whose edits `evseg correct` takes"
_REVIEWED = "classed Reviewed, which `evseg correct` takes"
_UNCLASSED = "with no class"


class FileMarks(NamedTuple):
    changes: tuple[Change, ...]
    account: str
    """What was read, as a sentence."""
    warnings: list[str]


def meaning_of(name: str) -> tuple[Label, str | None]:
    """What a class's name means: any but Tumor and Ignore is a kind of tissue that is not tumor."""
    key = class_key(name)
    if key in ("tumor", "ignore"):
        return ("tumor" if key == "tumor" else "ignore"), None
    return "background", None if key in _NAMELESS else class_name(name) or None


def read_marks(result: Result, path: Path) -> FileMarks:
    """Read a file's marks for a result. Nothing is written."""
    remedy = "Draw polygons or points, give each a class, and export them again."
    frame = frame_of(result)
    file = read_annotation_file(path, frame, as_labels=True, remedy=remedy, dab_microns=DAB_MICRONS)
    shapes = [one for one in file.annotations if not _why_not(one)]
    reasons = [reason for one in file.annotations if (reason := _why_not(one))]
    left_out = [
        f"Left out {counted(reasons.count(reason), 'shape{s}')} {reason}."
        for reason in dict.fromkeys(reasons)
    ]
    if not shapes:
        raise EvsegError(" ".join([f"{path}: holds no mark.", *left_out, remedy]))
    if len(shapes) > MAX_MARKS:
        raise EvsegError(f"{path}: has over {MAX_MARKS:,} shapes. Export fewer of them.")
    meanings = {one.names: _meaning(one) for one in shapes}
    check_class_count((tissue for _, tissue in meanings.values() if tissue), path)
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


def _meaning(shape: Annotation) -> tuple[Label, str | None]:
    keys = shape.names.keys
    return meaning_of(next((key for key in ("ignore", "tumor") if key in keys), shape.names.group))


def _why_not(shape: Annotation) -> str:
    """An export's outlines are the model's or a lesson's work, so they never become marks."""
    if STAMP_KEY in shape.metadata:
        return _EXPORTED
    if "reviewed" in shape.names.keys:
        return _REVIEWED
    is_number = re.fullmatch(r"(?i)unclassified|(layer|annotation)? ?\d*|#\w+", shape.names.group)
    return _UNCLASSED if is_number and not shape.names.label else ""
