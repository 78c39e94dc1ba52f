"""The XML of ASAP, Aperio ImageScope, HALO and NDP.view."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import partial
from xml.etree.ElementTree import Element

import numpy as np
import shapely

from napari_evseg.annotations.collector import ShapeCollector
from napari_evseg.annotations.contents import Omission, ShapeNames, class_key, united
from napari_evseg.annotations.geometry import area_of
from napari_evseg.annotations.outlines import (
    Points,
    Stroke,
    as_points,
    check_overlaps,
    ellipse_in,
    polygon_of,
)
from napari_evseg.slides.identity import place_on_glass
from napari_evseg.slides.location import locate
from src_models.errors import EvsegError

_ASAP_POINTS, _ASAP_NOT_AREAS = ("dot", "pointset"), {"measurement": Omission.MEASURE}
_ASAP_AREAS = ("polygon", "rectangle", "spline", "none", "")
_SPLINE_STEPS, _MOST_SPLINE_POINTS, _MOST_PARENTS = 12, 20_000, 8

_ANALYSIS_LAYER = "3"
# ImageScope numbers its kinds of region, and HALO names them.
_KINDS = {"": "pen", "0": "pen", "1": "rectangle", "2": "ellipse", "3": "arrow", "4": "ruler"}
_KINDS |= {"5": "pin"}
_LAYER_NOT_AREAS = {"arrow": Omission.MEASURE, "ruler": Omission.MEASURE}
_LAYER_AREAS = ("pen", "polygon", "rectangle", "ellipse")
_HALO_TILE = 256
_TRUE = ("1", "true")

_NDPA_NOT_AREAS = {
    "pin": Omission.POINT,
    "pointer": Omission.MEASURE,
    "linearmeasure": Omission.MEASURE,
}


def number(text: str) -> float:
    """Parse a number that may have a decimal comma, as these programs write on some computers."""
    return float(text.replace(",", "."))


def points_of(vertices: Iterable[Element]) -> Points:
    return as_points([[number(vertex.attrib[axis]) for axis in "XY"] for vertex in vertices])


def unnumbered(text: str) -> tuple[str, ...]:
    """Return a title without its final number, so that `Tumor 2` is Tumor. Empty if it has none."""
    stem = text.rstrip("0123456789").rstrip(" _-#.")
    return (stem,) if stem != text and re.search(r"\w", stem) else ()


def read_asap(root: Element, shapes: ShapeCollector) -> None:
    """Collect the shapes of an ASAP file."""
    parents = {group.get("Name", "").strip(): _group_of(group) for group in root.iter("Group")}
    for shape in root.iter("Annotation"):
        names, kind = _asap_names(shape, parents), shape.get("Type", "").lower()
        if kind in _ASAP_POINTS:
            shapes.add_points(partial(points_of, shape.iter("Coordinate")), names)
            continue
        if kind not in _ASAP_AREAS:
            shapes.leave_out(_ASAP_NOT_AREAS.get(kind, Omission.UNKNOWN), names)
            continue
        points = points_of(sorted(shape.iter("Coordinate"), key=lambda p: int(p.get("Order", 0))))
        outline = closed_spline(points) if kind == "spline" else points
        title = {"name": name} if (name := shape.get("Name", "").strip()) else {}
        shapes.add(shapes.mended(polygon_of(outline)), names, title)


def closed_spline(knots: Points) -> Points:
    """Compute the centripetal Catmull-Rom curve through the knots, which is what ASAP draws."""
    knots = knots[(knots != np.roll(knots, 1, 0)).any(1)]
    if len(knots) < 3:
        return knots
    ahead = np.roll(knots, -1, 0) - knots
    behind = np.roll(ahead, 1, 0)
    span = np.sqrt(np.hypot(*ahead.T))[:, None]
    span_behind = np.roll(span, 1, 0)
    velocity = ahead / span + behind / span_behind - (ahead + behind) / (span + span_behind)
    leaving, arriving = velocity * span, np.roll(velocity, -1, 0) * span
    steps = int(np.clip(_MOST_SPLINE_POINTS // len(knots), 1, _SPLINE_STEPS))
    t = np.arange(steps)[:, None, None] / steps
    bend = t * (1 - t) * ((1 - t) * (leaving - ahead) - t * (arriving - ahead))
    return (knots + t * ahead + bend).swapaxes(0, 1).reshape(-1, 2)


def _group_of(element: Element) -> str:
    group = element.get("PartOfGroup", "").strip()
    return "" if group == "None" else group


def _asap_names(shape: Element, parents: dict[str, str]) -> ShapeNames:
    """Name a shape by its group and the groups above it, or else by its own name."""
    groups = [_group_of(shape)]
    while groups[-1] and parents.get(groups[-1]) and len(groups) < _MOST_PARENTS:
        groups.append(parents[groups[-1]])
    name = shape.get("Name", "").strip()
    if groups[0] or re.fullmatch(r"(Annotation|_)? ?\d*", name):
        return ShapeNames(groups[0], tuple(groups[1:]))
    return ShapeNames(aliases=(name,))


@dataclass
class _Pen:
    """What was drawn in one layer with the positive pen, or with the negative one."""

    areas: list[tuple[shapely.Geometry, ShapeNames]] = field(default_factory=list)
    strokes: list[Stroke] = field(default_factory=list)


def read_layers(root: Element, shapes: ShapeCollector) -> None:
    """Collect the shapes of ImageScope or HALO: layers of regions, with holes in a negative pen."""
    is_halo = next(root.iter("V"), None) is not None
    # HALO counts from the tile in which the scanned area starts.
    origin = np.array(shapes.frame.origin) // _HALO_TILE * _HALO_TILE if is_halo else 0
    layers = root.findall("Annotation")
    taken = {class_key(layer.get("Name", "")) for layer in layers}
    unread = sum(1 for _ in root.iter("Region"))
    for place, layer in enumerate(layers, 1):
        names = _layer_names(layer, layer.get("Id") or str(place), taken)
        regions = list(layer.iter("Region"))
        unread -= len(regions)
        if layer.get("Type") == _ANALYSIS_LAYER and not shapes.with_machine_made:
            shapes.leave_out(Omission.ANALYSIS, names, len(regions))
            continue
        positive, negative = _Pen(), _Pen()
        for region in regions:
            pen = negative if region.get("NegativeROA", "").lower() in _TRUE else positive
            points = points_of(region.iter("V" if is_halo else "Vertex")) + origin
            _add_region(region, points, _region_names(region, names), pen, shapes)
        for pen in (positive, negative):
            pen.areas = [*shapes.enclosed_by(pen.strokes), *pen.areas]
        _cut_holes(positive.areas, negative.areas, shapes)
    shapes.leave_out(Omission.UNKNOWN, ShapeNames(), unread)
    _check_resolution(root, shapes)


def _add_region(
    region: Element, points: Points, names: ShapeNames, pen: _Pen, shapes: ShapeCollector
) -> None:
    kind = region.get("Type", "").lower()
    kind = _KINDS.get(kind, kind)
    if kind == "pin":
        shapes.add_points(lambda: points, names)
    elif kind not in _LAYER_AREAS:
        shapes.leave_out(_LAYER_NOT_AREAS.get(kind, Omission.UNKNOWN), names)
    elif kind in ("pen", "polygon"):  # HALO stores each stroke of its pen as a polygon.
        has_ends = kind == "polygon" and region.get("HasEndcaps", "").lower() in _TRUE
        pen.strokes.append(Stroke(points, names, is_line=has_ends))
    else:
        if kind == "ellipse" and 2 <= len(points) <= 5:
            points = ellipse_in(*points.min(0), *points.max(0))
        elif kind == "rectangle" and len(points) == 2:
            points = shapely.get_coordinates(shapely.box(*points.ravel()))
        pen.areas.append((shapes.mended(polygon_of(points)), names))


def _cut_holes(
    areas: list[tuple[shapely.Geometry, ShapeNames]],
    holes: list[tuple[shapely.Geometry, ShapeNames]],
    shapes: ShapeCollector,
) -> None:
    """Add a layer's areas, each without the holes that touch it."""
    if holes:
        check_overlaps([area for area, _ in areas + holes])
    nearby, used = shapely.STRtree([hole for hole, _ in holes]), set()
    for area, names in areas:
        # An island that is drawn inside a hole stays.
        touching = nearby.query(area, predicate="intersects").tolist()
        cutting = [n for n in touching if not holes[n][0].contains(area)]
        used.update(cutting)
        if cutting:
            area = area_of(area - united([holes[n][0] for n in cutting]))
        shapes.add(area, names)
    for n, (_, names) in enumerate(holes):
        if n not in used:
            shapes.leave_out(Omission.LONE_HOLE, names)


def _layer_names(layer: Element, layer_id: str, taken: set[str]) -> ShapeNames:
    """Name a layer by its name and attributes, and by its number unless that is `taken`."""
    name = layer.get("Name", "").strip()
    default = re.fullmatch(r"(?i)layer ?(\d+)", name)
    given = [] if default else [name]
    for attribute in layer.findall("Attributes/Attribute"):
        given += [attribute.get("Value", ""), attribute.get("Name", "")]
    given = [text for text in map(str.strip, given) if text not in ("", "Description")]
    if default:
        by_number = [name, default[1]]
    else:
        by_number = [text for text in (f"layer {layer_id}", layer_id) if text not in taken]
    if given:
        worded = [text for text in by_number if not text.isdigit()]
        return ShapeNames(given[0], (*given[1:], *worded))
    return ShapeNames(aliases=tuple(by_number))


def _region_names(region: Element, layer: ShapeNames) -> ShapeNames:
    """Name a region by its layer, and by its own text and attributes."""
    values = (attribute.get("Value", "") for attribute in region.findall("Attributes/Attribute"))
    own = [text for text in map(str.strip, [region.get("Text", ""), *values]) if text]
    if not own:
        return layer
    words = [text for text in own if re.search(r"[^\W\d_]", text)]
    stems = tuple(stem for text in words for stem in unnumbered(text))
    if not layer.label:
        by_layer = [alias for alias in layer.aliases if not alias.isdigit()]
        return ShapeNames((words or own)[0], (*own, *stems, *by_layer))
    differs = words and class_key(layer.label) not in map(class_key, (*words, *stems))
    return ShapeNames(layer.label, (*layer.aliases, *words, *stems), words[0] if differs else "")


def _check_resolution(root: Element, shapes: ShapeCollector) -> None:
    text, size = root.get("MicronsPerPixel", "").strip(), shapes.frame.pixel_size
    stated = number(text) if re.fullmatch(r"\d+([.,]\d*)?", text) else 0
    if size and stated and not 0.9 < stated / size[1] < 1.1:
        shapes.notes.append(
            f"The shapes were drawn at {stated:g} microns per pixel, but the slide has "
            f"{size[1]:.4g}. Check that they belong to this slide."
        )


def read_ndpa(root: Element, shapes: ShapeCollector) -> None:
    """Collect the shapes of NDP.view, which counts nanometres from the centre of the glass."""
    outlines = []
    for view in root.iter("ndpviewstate"):
        if (unit := view.findtext("coordformat", "nanometers").strip()) != "nanometers":
            raise ValueError(f"its coordinates are in {unit}, not nanometers")
        for shape in view.findall("annotation"):
            names, kind = _ndpa_names(view, shape), shape.get("type", "freehand")
            if kind == "circle":
                x, y, radius = _numbers(shape, "x", "y", "radius")
                nanometres = ellipse_in(x - radius, y - radius, x + radius, y + radius)
            elif kind == "pin" and shapes.dab_microns:
                x, y = _numbers(shape, "x", "y")
                radius = 500 * shapes.dab_microns
                nanometres = ellipse_in(x - radius, y - radius, x + radius, y + radius)
            elif kind == "freehand":
                nanometres = np.array([_numbers(point, "x", "y") for point in shape.iter("point")])
            else:
                shapes.leave_out(_NDPA_NOT_AREAS.get(kind, Omission.UNKNOWN), names)
                continue
            is_open = kind != "pin" and shape.findtext("closed", "1").strip() == "0"
            outlines.append((nanometres.reshape(-1, 2), names, is_open))
    if not outlines:
        return
    corner, pixel = _placement(np.vstack([points for points, *_ in outlines]), shapes)
    strokes = []
    for nanometres, names, is_open in outlines:
        points = as_points((nanometres - corner) / pixel)
        if is_open:
            strokes.append(Stroke(points, names))
        else:
            shapes.add(shapes.mended(polygon_of(points)), names)
    for area, names in shapes.enclosed_by(strokes):
        shapes.add(area, names)


def _numbers(element: Element, *tags: str) -> list[float]:
    return [number(element.findtext(tag, "")) for tag in tags]


def _ndpa_names(view: Element, shape: Element) -> ShapeNames:
    """Name a shape by its title and its colour, since NDP.view has no classes."""
    title, colour = view.findtext("title", "").strip(), shape.get("color", "").strip()
    return ShapeNames(title, (*unnumbered(title), colour) if colour else unnumbered(title))


def _placement(drawn: Points, shapes: ShapeCollector) -> tuple[Points, Points]:
    """Find the scan's corner on the glass, and a pixel's size: both as x and y in nanometres."""
    frame = shapes.frame
    if frame.size is None or frame.slide is None:
        raise EvsegError(
            f"{shapes.path}: only its slide says where NDP.view's shapes lie. Open the slide first."
        )
    if stated := frame.on_glass_nm or place_on_glass(locate(frame.slide)):
        centre, pixel = np.reshape(stated, (2, 2))
        return centre - pixel * frame.size / 2, pixel
    if frame.pixel_size and not frame.is_slide_lost:
        # A converted slide has lost its offset. Its shapes are placed only if one way fits.
        pixel = np.array(frame.pixel_size[::-1]) * 1000
        extent = pixel * frame.size
        fitting = [
            (name, corner)
            for name, corner in (("centre", -extent / 2), ("corner", extent * 0))
            if ((drawn >= corner - pixel) & (drawn <= corner + extent + pixel)).all()
        ]
        if len(fitting) == 1:
            shapes.notes.append(
                "The slide does not say where it lay on the glass, so the shapes are counted "
                f"from its {fitting[0][0]}. Check their place in the viewer."
            )
            return fitting[0][1], pixel
    raise EvsegError(
        f"{shapes.path}: its shapes cannot be placed, because the slide is not there or does not "
        "say where it lay on the glass. Use the Hamamatsu file that they were drawn on."
    )
