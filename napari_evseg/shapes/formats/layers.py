"""The XML of Aperio ImageScope and of HALO: layers of regions, with a negative pen for holes."""

import re
from dataclasses import dataclass, field
from xml.etree.ElementTree import Element

import numpy as np
import shapely

from napari_evseg.shapes.account import Omission, ShapeNames, class_key, united
from napari_evseg.shapes.formats.vertices import number, points_of, unnumbered
from napari_evseg.shapes.ledger import ShapeLedger
from napari_evseg.shapes.mending import Points, check_overlaps, ellipse_in, polygon_of
from napari_evseg.shapes.raster import area_of
from napari_evseg.shapes.strokes import Stroke

_ANALYSIS_LAYER = "3"
# ImageScope numbers its kinds of region, and HALO names them.
_KINDS = {"": "pen", "0": "pen", "1": "rectangle", "2": "ellipse", "3": "arrow", "4": "ruler"}
_KINDS |= {"5": "pin"}
_NOT_AREAS = {"arrow": Omission.MEASURE, "ruler": Omission.MEASURE}
_AREAS = ("pen", "polygon", "rectangle", "ellipse")
_HALO_TILE = 256
_TRUE = ("1", "true")


@dataclass
class _Pen:
    """What was drawn in one layer with the positive pen, or with the negative one."""

    areas: list[tuple[shapely.Geometry, ShapeNames]] = field(default_factory=list)
    strokes: list[Stroke] = field(default_factory=list)


def read_layers(root: Element, ledger: ShapeLedger) -> None:
    is_halo = next(root.iter("V"), None) is not None
    # HALO counts from the tile in which the scanned area starts.
    origin = np.array(ledger.frame.origin) // _HALO_TILE * _HALO_TILE * is_halo
    layers = root.findall("Annotation")
    taken = {class_key(layer.get("Name", "")) for layer in layers}
    unread = sum(1 for _ in root.iter("Region"))
    for place, layer in enumerate(layers, 1):
        names = _layer_names(layer, layer.get("Id") or str(place), taken)
        regions = list(layer.iter("Region"))
        unread -= len(regions)
        if layer.get("Type") == _ANALYSIS_LAYER and not ledger.with_machine_made:
            ledger.leave_out(Omission.ANALYSIS, names, len(regions))
            continue
        positive, negative = _Pen(), _Pen()
        for region in regions:
            pen = negative if region.get("NegativeROA", "").lower() in _TRUE else positive
            points = points_of(region.iter("V" if is_halo else "Vertex")) + origin
            _draw(region, points, _region_names(region, names), pen, ledger)
        for pen in (positive, negative):
            pen.areas = [*ledger.enclosed_by(pen.strokes), *pen.areas]
        _cut_holes(positive.areas, negative.areas, ledger)
    ledger.leave_out(Omission.UNKNOWN, ShapeNames(), unread)
    _check_resolution(root, ledger)


def _draw(
    region: Element, points: Points, names: ShapeNames, pen: _Pen, ledger: ShapeLedger
) -> None:
    kind = region.get("Type", "").lower()
    kind = _KINDS.get(kind, kind)
    if kind == "pin":
        ledger.add_points(lambda: points, names)
    elif kind not in _AREAS:
        ledger.leave_out(_NOT_AREAS.get(kind, Omission.UNKNOWN), names)
    elif kind in ("pen", "polygon"):  # HALO stores each stroke of its pen as a polygon.
        has_ends = kind == "polygon" and region.get("HasEndcaps", "").lower() in _TRUE
        pen.strokes.append(Stroke(points, names, is_line=has_ends))
    else:
        if kind == "ellipse" and 2 <= len(points) <= 5:
            points = ellipse_in(*points.min(0), *points.max(0))
        elif kind == "rectangle" and len(points) == 2:
            points = shapely.get_coordinates(shapely.box(*points.ravel()))
        pen.areas.append((ledger.mended(polygon_of(points)), names))


def _cut_holes(
    areas: list[tuple[shapely.Geometry, ShapeNames]],
    holes: list[tuple[shapely.Geometry, ShapeNames]],
    ledger: ShapeLedger,
) -> None:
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
        ledger.add(area, names)
    for n, (_, names) in enumerate(holes):
        ledger.leave_out(Omission.LONE_HOLE, names, n not in used)


def _layer_names(layer: Element, layer_id: str, taken: set[str]) -> ShapeNames:
    """What a layer may be called. A name in `taken` is a layer's own, and so no number's."""
    name = layer.get("Name", "").strip()
    default = re.fullmatch(r"(?i)layer ?(\d+)", name)
    given = [name] * (not default)
    for attribute in layer.findall("Attributes/Attribute"):
        given += [attribute.get("Value", ""), attribute.get("Name", "")]
    given = [text for text in map(str.strip, given) if text not in ("", "Description")]
    if default:
        by_number = [name, default[1]]
    else:
        by_number = [text for text in (f"layer {layer_id}", layer_id) if text not in taken]
    if given:
        return ShapeNames(
            given[0], (*given[1:], *filter(lambda text: not text.isdigit(), by_number))
        )
    return ShapeNames(aliases=tuple(by_number))


def _region_names(region: Element, layer: ShapeNames) -> ShapeNames:
    values = (one.get("Value", "") for one in region.findall("Attributes/Attribute"))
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


def _check_resolution(root: Element, ledger: ShapeLedger) -> None:
    text, size = root.get("MicronsPerPixel", "").strip(), ledger.frame.pixel_size
    stated = number(text) if re.fullmatch(r"\d+([.,]\d*)?", text) else 0
    if size and stated and not 0.9 < stated / size[1] < 1.1:
        ledger.notes.append(
            f"The shapes were drawn at {stated:g} microns per pixel, but the slide has "
            f"{size[1]:.4g}. Check that they belong to this slide."
        )
