"""Turning the classes of annotation files into labels, and saying what became of each."""

import shapely

from napari_evseg.shapes.account import (
    Annotation,
    AnnotationFile,
    ShapeNames,
    counted,
    listed,
)
from napari_evseg.shapes.classes import ClassChoice, Role
from napari_evseg.store.classes import CLASSES, Label
from napari_evseg.store.log import Change, Corrections, Entry

_BOTTOM_TO_TOP: tuple[Label, ...] = "background", "tumor", "ignore"
"""How shapes that are equally large lie on each other."""


def _label(role: Role) -> Label:
    """A shape with no class teaches nothing, so it is never taken for not tumor."""
    return role if role in ("tumor", "background") else "ignore"


def labels_of(
    files: list[AnnotationFile], classes: ClassChoice, rest_is_background: bool
) -> tuple[Corrections, list[str], list[str]]:
    """One slide's labels, a line on what each of its files held, and warnings."""
    shapes = [one for file in files for one in file.annotations]
    role = {names: classes.role_of(names) for names in {one.names for one in shapes}}
    label = {names: _label(role[names]) for names in role}
    shapes = [one for one in shapes if role[one.names] != "starred"]
    # A shape that is drawn inside another lies on top.
    shapes.sort(key=lambda one: (-round(one.area.area), _BOTTOM_TO_TOP.index(label[one.names])))
    changes = [Change.of(label[one.names], one.area) for one in shapes]
    roles = {names: f"as {CLASSES[name].wording}" for names, name in label.items()}
    roles |= {names: "left out" for names in role if role[names] == "starred"}
    read = [f"{file.path}: {file.what_was_read(lambda one: roles[one.names])}" for file in files]
    warnings = [f"{file.path}: {warning}" for file in files for warning in file.warnings]
    if covering := _lying_on_tumor(shapes, label):
        warnings.append(
            f"{files[0].path}: tumor is cut out under {counted(len(covering), 'smaller shape{s}')} "
            f"({listed(str(one.names) for one in covering)}). Add a class to --tumor-class if it "
            "is tumor too."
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
    """The shapes that cut a hole into a tumor shape, unless their class is one to ignore.

    `shapes` come from the bottom up.
    """
    tumors = [n for n, one in enumerate(shapes) if label[one.names] == "tumor"]
    others = [
        n
        for n, one in enumerate(shapes)
        if label[one.names] == "background" or (label[one.names] == "ignore" and not one.label)
    ]
    if not tumors or not others:
        return []
    inside = shapely.STRtree(shapely.point_on_surface([shapes[n].area for n in others]))
    pairs = inside.query([shapes[n].area for n in tumors], predicate="contains").T.tolist()
    return [shapes[n] for n in {others[top] for low, top in pairs if others[top] > tumors[low]}]
