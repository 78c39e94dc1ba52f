"""ASAP's XML."""

import re
from functools import partial
from xml.etree.ElementTree import Element

import numpy as np

from napari_evseg.shapes.account import Omission, ShapeNames
from napari_evseg.shapes.formats.vertices import points_of
from napari_evseg.shapes.ledger import ShapeLedger
from napari_evseg.shapes.mending import Points, polygon_of

_POINTS, _NOT_AREAS = ("dot", "pointset"), {"measurement": Omission.MEASURE}
_AREAS = ("polygon", "rectangle", "spline", "none", "")
_STEPS, _MOST_PARENTS = 12, 8
_MOST_CURVE_POINTS = 20_000


def read_asap(root: Element, ledger: ShapeLedger) -> None:
    parents = {group.get("Name", "").strip(): _group_of(group) for group in root.iter("Group")}
    for shape in root.iter("Annotation"):
        names, kind = _names(shape, parents), shape.get("Type", "").lower()
        if kind in _POINTS:
            ledger.add_points(partial(points_of, shape.iter("Coordinate")), names)
            continue
        if kind not in _AREAS:
            ledger.leave_out(_NOT_AREAS.get(kind, Omission.UNKNOWN), names)
            continue
        points = points_of(sorted(shape.iter("Coordinate"), key=lambda p: int(p.get("Order", 0))))
        outline = closed_spline(points) if kind == "spline" else points
        title = {"name": name} if (name := shape.get("Name", "").strip()) else {}
        ledger.add(ledger.mended(polygon_of(outline)), names, title)


def closed_spline(knots: Points) -> Points:
    """The centripetal Catmull-Rom curve through the knots, which is what ASAP draws."""
    knots = knots[(knots != np.roll(knots, 1, 0)).any(1)]
    if len(knots) < 3:
        return knots
    ahead = np.roll(knots, -1, 0) - knots
    behind = np.roll(ahead, 1, 0)
    span = np.sqrt(np.hypot(*ahead.T))[:, None]
    span_behind = np.roll(span, 1, 0)
    velocity = ahead / span + behind / span_behind - (ahead + behind) / (span + span_behind)
    leaving, arriving = velocity * span, np.roll(velocity, -1, 0) * span
    steps = int(np.clip(_MOST_CURVE_POINTS // len(knots), 1, _STEPS))
    t = np.arange(steps)[:, None, None] / steps
    bend = t * (1 - t) * ((1 - t) * (leaving - ahead) - t * (arriving - ahead))
    return (knots + t * ahead + bend).swapaxes(0, 1).reshape(-1, 2)


def _group_of(element: Element) -> str:
    group = element.get("PartOfGroup", "").strip()
    return "" if group == "None" else group


def _names(shape: Element, parents: dict[str, str]) -> ShapeNames:
    """A shape belongs to the groups above its own too. One with no group may have a name."""
    groups = [_group_of(shape)]
    while groups[-1] and parents.get(groups[-1]) and len(groups) < _MOST_PARENTS:
        groups.append(parents[groups[-1]])
    name = shape.get("Name", "").strip()
    if groups[0] or re.fullmatch(r"(Annotation|_)? ?\d*", name):
        return ShapeNames(groups[0], tuple(groups[1:]))
    return ShapeNames(aliases=(name,))
