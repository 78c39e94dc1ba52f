"""GeoJSON, as QuPath and other programs write it."""

from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from typing import Any

import shapely

from napari_evseg.annotations.collector import ShapeCollector
from napari_evseg.annotations.contents import Omission, ShapeNames, united
from napari_evseg.annotations.outlines import Points, Stroke, as_points, check_overlaps, polygon_of

# Today's object types, and the ids that QuPath wrote before version 0.3.
_NOT_ANNOTATIONS = {
    **dict.fromkeys(("detection", "cell", "tile"), Omission.DETECTION),
    **dict.fromkeys(
        ("pathdetectionobject", "pathcellobject", "pathtileobject"), Omission.DETECTION
    ),
    **dict.fromkeys(("tmacore", "tma_core", "tmacoreobject"), Omission.CORE),
}
_NAME_KEYS = ("name", "label", "class")


def read_qupath(content: Any, shapes: ShapeCollector) -> None:
    """Collect the shapes of parsed GeoJSON, which count from the corner of the scanned area."""
    lines: dict[ShapeNames, list[Stroke]] = defaultdict(list)
    for feature in _features(content):
        properties = feature.get("properties") or {}
        names = class_names_of(properties)
        kind = properties.get("objectType") or properties.get("object_type") or feature.get("id")
        if kind == "root":
            continue
        reason = _NOT_ANNOTATIONS.get(str(kind).lower())
        if reason and not shapes.with_machine_made:
            shapes.leave_out(reason, ShapeNames(names.label))
            continue
        polygons, parts = [], list(_parts(feature["geometry"]))
        for part, coordinates in parts:
            if part == "Polygon":
                shell, *holes = [_placed(ring, shapes) for ring in coordinates or [[]]]
                polygons.append(shapes.mended(polygon_of(shell, holes)))
            elif part == "LineString" and len(coordinates) < 3 and not shapes.keeps_lines:
                shapes.leave_out(Omission.MEASURE, names)
            elif part == "LineString":
                lines[names].append(Stroke(_placed(coordinates, shapes), names))
            elif part == "Point":
                shapes.add_points(partial(_placed, [coordinates], shapes), names)
            else:
                shapes.leave_out(Omission.UNKNOWN, names)
        if polygons or not parts:
            areas = [polygon for polygon in polygons if not polygon.is_empty]
            check_overlaps(areas)
            area = united(areas) if areas else shapely.Polygon()
            title = {"name": str(name)} if (name := properties.get("name")) else {}
            shapes.add(area, names, dict(properties.get("metadata") or {}) | title)
    for strokes in lines.values():
        for area, names in shapes.enclosed_by(strokes):
            shapes.add(area, names)


def _features(content: Any) -> Iterator[dict[str, Any]]:
    """Yield every feature, also those that QuPath's hierarchy holds in their parents."""
    if isinstance(content, list) or content["type"] == "FeatureCollection":
        for member in content if isinstance(content, list) else content["features"]:
            yield from _features(member)
    elif content["type"] == "Feature":
        yield {"geometry": None} | content
        yield from _features((content.get("properties") or {}).get("childObjects") or [])
    elif "coordinates" in content or "geometries" in content:
        yield {"geometry": content, "properties": content.get("properties")}
    else:
        raise ValueError(f"it holds an object of the type {content['type']!r}")


def _parts(geometry: dict[str, Any] | None) -> Iterator[tuple[str, Any]]:
    """Yield the type and the coordinates of each single part of a geometry."""
    if not geometry:
        return
    kind = geometry["type"]
    if kind == "GeometryCollection":
        for member in geometry["geometries"]:
            yield from _parts(member)
    elif kind.startswith("Multi"):
        yield from ((kind.removeprefix("Multi"), part) for part in geometry["coordinates"])
    else:
        yield kind, geometry.get("coordinates")


def class_names_of(properties: dict[str, Any]) -> ShapeNames:
    named = properties.get("classification") or ""
    if isinstance(named, dict):
        named = named.get("name") or named.get("names") or ""
    label = (": ".join(named) if isinstance(named, list) else str(named)).strip()
    if label:
        return ShapeNames(label)
    given = (properties[key] for key in _NAME_KEYS if properties.get(key) is not None)
    return ShapeNames(aliases=tuple(filter(None, (str(name).strip() for name in given))))


def _placed(coordinates: Any, shapes: ShapeCollector) -> Points:
    return as_points(coordinates) + shapes.frame.origin
