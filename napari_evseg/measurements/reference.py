"""A person's outlines of tumor and other tissue, to score a mask against or to train on."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import shapely

from napari_evseg.annotations.class_names import ClassChoice, Role
from napari_evseg.annotations.contents import (
    Annotation,
    AnnotationFile,
    ShapeNames,
    class_key,
    counted,
    listed,
    stacked,
)
from napari_evseg.annotations.files import OffTheSlide, read_annotation_file
from napari_evseg.measurements.within import units_hint
from napari_evseg.result.records.classes import CLASSES, Label
from napari_evseg.result.records.corrections import Change, Corrections, Entry
from napari_evseg.result.records.provenance import SlideIdentity
from napari_evseg.result.result import Result
from src_models.errors import EvsegError, option

Reference = tuple[Change, ...]
"""Outlines from the bottom one to the top one. It is empty if there are none."""
_FRAMES = "region", "roi"
"""The classes of a frame within which all tumor is outlined."""


def read_outline_files(
    paths: Sequence[Path], slide: SlideIdentity, result: Path
) -> list[AnnotationFile]:
    """Read the files of one slide, whose result lies at `result`."""
    files = []
    for path in paths:
        try:
            files.append(read_annotation_file(path, slide.frame_for(result), as_labels=True))
        except OffTheSlide:
            raise EvsegError(f"{path}: its shapes lie off the slide. {units_hint(slide)}") from None
    return files


def class_names_in(files: Sequence[AnnotationFile]) -> set[ShapeNames]:
    """Return the names whose role the user may have to give."""
    names = {shape.names for file in files for shape in file.annotations}
    return {own for own in names if class_key(own.group) not in _FRAMES}


def reference_from(
    files: list[AnnotationFile], classes: ClassChoice, rest_is_background: bool
) -> tuple[Reference, list[str]]:
    """Return what one slide's files say of it, and what the user should know of that."""
    frames = [name for name in _FRAMES if name not in map(class_key, classes.ignored)]
    classes = replace(classes, other=(*classes.other, *frames))
    labels, _, warnings = labels_of(files, classes, rest_is_background)
    if all(change.label == "ignore" for change in labels.changes):
        found = listed(map(str, class_names_in(files)))
        raise EvsegError(
            f"{files[0].path}: outlines neither tumor nor other tissue. Class its shapes, or name "
            f"those that are tumor with {option('tumor_class')}. The classes are: {found}."
        )
    if unclassed := sum(
        classes.role_of(shape.names) == "unclassed" for file in files for shape in file.annotations
    ):
        shapes = counted(unclassed, "shape{s}")
        warnings.append(f"{files[0].path}: has {shapes} with no class, where nothing is scored.")
    width, height = files[0].frame.size or (0, 0)
    rest = [Change.of("background", shapely.box(0, 0, width, height))] if rest_is_background else []
    return (*rest, *labels.changes), warnings


def stored_reference(result: Result) -> Reference:
    return result.read_log().outlines


def save_reference(result: Result, reference: Reference) -> None:
    """Store outlines in a result, so that its score follows later corrections."""
    # Dumped, since a change that has been drawn also holds its parsed area.
    old, new = ([one.model_dump() for one in own] for own in (stored_reference(result), reference))
    if old != new:
        result.editor.set_outlines(reference)


def _label(role: Role) -> Label:
    """Return a role's label. A shape with no class is ignored, and never taken for not tumor."""
    return role if role in ("tumor", "background") else "ignore"


def labels_of(
    files: list[AnnotationFile], classes: ClassChoice, rest_is_background: bool
) -> tuple[Corrections, list[str], list[str]]:
    """Return a slide's labels, a line on what each of its files held, and warnings."""
    shapes = [shape for file in files for shape in file.annotations]
    role = {names: classes.role_of(names) for names in {shape.names for shape in shapes}}
    label = {names: _label(role[names]) for names in role}
    shapes = [shape for shape in shapes if role[shape.names] != "starred"]
    shapes = stacked(shapes, lambda shape: label[shape.names])
    changes = [Change.of(label[shape.names], shape.area) for shape in shapes]
    roles = {names: f"as {CLASSES[name].wording}" for names, name in label.items()}
    roles |= {names: "left out" for names in role if role[names] == "starred"}
    read = [
        f"{file.path}: {file.what_was_read(lambda shape: roles[shape.names], shapes)}"
        for file in files
    ]
    warnings = [f"{file.path}: {warning}" for file in files for warning in file.warnings]
    if covering := _lying_on_tumor(shapes, label):
        warnings.append(
            f"{files[0].path}: tumor is cut out under {counted(len(covering), 'smaller shape{s}')} "
            f"({listed(str(shape.names) for shape in covering)}). Add a class to --tumor-class "
            "if it is tumor too."
        )
    for file in files:
        lines = [line for line, names in file.open_lines if classes.role_of(names) == "tumor"]
        doubtful = shapely.GeometryCollection(lines).convex_hull
        if rest_is_background and doubtful.area:
            changes.insert(0, Change.of("ignore", doubtful))
            warnings.append(
                f"{file.path}: {counted(len(lines), 'open tumor outline{s}')} may enclose up to "
                f"{file.area_text([doubtful])}, so what is not annotated there is left unlabelled."
            )
    return Corrections([Entry(action="edit", changes=tuple(changes))]), read, warnings


def _lying_on_tumor(shapes: list[Annotation], label: dict[ShapeNames, Label]) -> list[Annotation]:
    """Return the shapes that cut a hole into a tumor shape, unless their class is to ignore.

    `shapes` come from the bottom up.
    """
    tumors = [n for n, shape in enumerate(shapes) if label[shape.names] == "tumor"]
    others = [
        n
        for n, shape in enumerate(shapes)
        if label[shape.names] == "background"
        or (label[shape.names] == "ignore" and not shape.label)
    ]
    if not tumors or not others:
        return []
    inside = shapely.STRtree(shapely.point_on_surface([shapes[n].area for n in others]))
    pairs = inside.query([shapes[n].area for n in tumors], predicate="contains").T.tolist()
    return [shapes[n] for n in {others[top] for low, top in pairs if others[top] > tumors[low]}]
