"""Annotation files: QuPath's GeoJSON, and the XML of ASAP and ImageScope."""

import gzip
import json
import os
import unicodedata
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from xml.etree import ElementTree
from zlib import error as ZlibError

import numpy as np
import shapely
from shapely.affinity import scale, translate
from shapely.geometry import shape

from napari_evseg.shapes.raster import area_of
from src_models.errors import EvsegError, cause_of

MAX_BYTES, MAX_VERTICES, MAX_COORDINATE = 256 * 2**20, 10_000_000, 1e7
SUFFIXES = (".geojson", ".json", ".xml", ".geojson.gz", ".json.gz")
_ELLIPSE, _LINES = "2", ("3", "4")  # ImageScope's region types; the lines are arrows and rulers
_MALFORMED = (
    *(OSError, EOFError, ZlibError, ElementTree.ParseError, shapely.errors.ShapelyError),
    *(ValueError, TypeError, LookupError, AttributeError, RecursionError),
)


@dataclass(frozen=True)
class Annotation:
    area: shapely.Geometry
    """Valid, as x and y in level-0 pixels."""
    label: str
    """Its class. Empty if it has none."""
    metadata: Mapping[str, Any] = field(default_factory=dict)


def read_annotations(path: str | os.PathLike[str], origin: tuple[int, int]) -> list[Annotation]:
    """The shapes that have an area. QuPath counts from `origin`, the scanned area's corner."""
    path = Path(path).expanduser()
    try:
        with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rb") as file:
            data = file.read(MAX_BYTES + 1)
        marks = (b"[", b"<Vertex", b"<Coordinate")
        if len(data) > MAX_BYTES or sum(map(data.count, marks)) > MAX_VERTICES:
            raise EvsegError(
                f"{path}: has more than {MAX_BYTES >> 20} MB or {MAX_VERTICES:,} vertices. "
                "Export the annotations alone, without detected cells."
            )
        if path.suffix.lower() == ".xml":
            found = list(_from_xml(ElementTree.fromstring(data)))
        else:
            found = list(_from_geojson(json.loads(data), origin))
    except _MALFORMED as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else cause_of(error)[:120]
        raise EvsegError(
            f"{path}: cannot be read as annotations ({cause}). "
            "Export them again as QuPath GeoJSON, ASAP XML or ImageScope XML."
        ) from error
    return [one for one in found if not one.area.is_empty]


def read_region(path: str | os.PathLike[str], origin: tuple[int, int]) -> shapely.Geometry:
    """All of a file's areas together."""
    if not (annotations := read_annotations(path, origin)):
        raise EvsegError(f"{path}: holds no closed shape. Outline the area, and export it again.")
    return shapely.union_all([one.area for one in annotations])


def class_key(name: str) -> str:
    """Classes are equal whatever their letter case. QuPath ends some in a star."""
    return unicodedata.normalize("NFKC", name).strip().rstrip("*").casefold()


def _checked(geometry: shapely.Geometry) -> shapely.Geometry:
    if not (np.abs(shapely.get_coordinates(geometry)) < MAX_COORDINATE).all():
        raise ValueError("a coordinate lies outside any slide")
    return area_of(shapely.force_2d(geometry))


def _from_geojson(content: Any, origin: tuple[int, int]) -> Iterator[Annotation]:
    if isinstance(content, list) or content["type"] == "FeatureCollection":
        for member in content if isinstance(content, list) else content["features"]:
            yield from _from_geojson(member, origin)
    elif geometry := content["geometry"] if content["type"] == "Feature" else content:
        properties = content.get("properties") or {}
        named = properties.get("classification") or ""
        if isinstance(named, dict):
            named = named.get("name") or ": ".join(named.get("names", ()))
        with np.errstate(invalid="ignore"):
            area = translate(_checked(shape(geometry)), *origin)
        yield Annotation(area, str(named).strip(), dict(properties.get("metadata") or {}))


def _from_xml(root: ElementTree.Element) -> Iterator[Annotation]:
    if root.tag == "ASAP_Annotations":
        for one in root.iter("Annotation"):
            if one.get("Type") not in ("Dot", "PointSet", "Measurement"):
                points = sorted(one.iter("Coordinate"), key=lambda p: int(p.get("Order", 0)))
                group = one.get("PartOfGroup", "").strip()
                yield Annotation(_outline(points), "" if group == "None" else group)
    elif root.tag == "Annotations":
        for layer in root.iter("Annotation"):
            yield from _from_imagescope(layer)
    else:
        raise ValueError(f"it starts with <{root.tag}>")


def _from_imagescope(layer: ElementTree.Element) -> Iterator[Annotation]:
    """Regions of the negative pen are holes in the others of their layer."""
    attributes = (one.get("Name", "") for one in layer.findall("Attributes/Attribute"))
    names = [layer.get("Name", ""), *(name for name in attributes if name != "Description")]
    drawn, holes = [], []
    for region in layer.iter("Region"):
        if region.get("Type") not in _LINES:
            area = _outline(list(region.iter("Vertex")), region.get("Type"))
            if region.get("NegativeROA") == "1":
                holes.append(area)
            else:
                label = next(filter(None, map(str.strip, [*names, region.get("Text", "")])), "")
                drawn.append((area, label))
    nearby = shapely.STRtree(holes)
    for area, label in drawn:
        # An island that is drawn inside a hole stays.
        cutting = [holes[n] for n in nearby.query(area) if not holes[n].contains(area)]
        yield Annotation(area_of(area - shapely.union_all(cutting)), label)


def _outline(vertices: list[ElementTree.Element], kind: str | None = None) -> shapely.Geometry:
    # Both programs write the decimal comma of the computer that they ran on.
    points = [[float(one.attrib[axis].replace(",", ".")) for axis in "XY"] for one in vertices]
    if kind and len(points) == 2 and kind != "0":
        (left, top), (right, bottom) = np.min(points, axis=0), np.max(points, axis=0)
        frame = _checked(shapely.box(left, top, right, bottom))
        if kind != _ELLIPSE or frame.is_empty:
            return frame
        return scale(frame.centroid.buffer(0.5, quad_segs=32), right - left, bottom - top)
    return _checked(shapely.Polygon(points if len(points) > 2 else None))
