"""Reading the cells that QuPath, InstanSeg and StarDist save, as points with class names."""

import gzip
import json
import struct
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tifffile
import zarr

from napari_evseg.annotations.contents import counted
from napari_evseg.annotations.geojson import class_names_of
from napari_evseg.cells.estimates import Numbers
from napari_evseg.result.records.provenance import SlideIdentity
from src_models.errors import EvsegError, cause_of

SUFFIXES = ".geojson", ".json", ".gz", ".zip", ".tif", ".tiff", ".zarr", ".npy"
MAX_BYTES, MAX_LABEL = 2**30, 20_000_000
_WIDEST_CELL_UM, _STRIP_PIXELS = 100, 2**24
_MALFORMED = (
    *(OSError, EOFError, zlib.error, zipfile.BadZipFile, struct.error),
    *(ValueError, TypeError, LookupError, AttributeError, RecursionError),
)


class GivenCells(NamedTuple):
    """A user's cells."""

    places: Numbers
    """(n, 2): x and y in level-0 pixels."""
    names: list[str]
    """Each one's class, or nothing at all if none has one."""
    notes: tuple[str, ...] = ()


class _Object(NamedTuple):
    """What is kept of one GeoJSON feature."""

    places: list[tuple[float, float]]
    width: float
    name: str
    is_detection: bool


def read_cells(path: Path, slide: SlideIdentity) -> GivenCells:
    """Read GeoJSON, ImageJ's zipped outlines, or an image of labels that spans the slide."""
    try:
        if path.suffix.lower() in (".tif", ".tiff", ".zarr", ".npy"):
            return GivenCells(_label_centres(path, slide), [])
        if path.suffix.lower() != ".zip":
            with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rb") as file:
                return _from_geojson(file.read(MAX_BYTES + 1), slide)
        with zipfile.ZipFile(path) as archive:
            names = [name for name in archive.namelist() if not name.startswith("__MACOSX")]
            if outlines := [name for name in names if name.endswith(".roi")]:
                boxes = [struct.unpack(">8x4H", archive.open(name).read(16)) for name in outlines]
                return GivenCells(np.reshape(boxes, (-1, 2, 2)).mean(1)[:, ::-1], [])
            if len(names) != 1:
                raise ValueError("it must hold one GeoJSON file, or ImageJ's outlines")
            return _from_geojson(archive.open(names[0]).read(MAX_BYTES + 1), slide)
    except _MALFORMED as error:
        raise EvsegError(
            f"{path}: cannot be read as cells ({cause_of(error)[:120]}). Give GeoJSON, a table "
            "with x and y, or an image of labels."
        ) from error


def _from_geojson(text: bytes, slide: SlideIdentity) -> GivenCells:
    if len(text) > MAX_BYTES:
        raise ValueError(f"it is over {MAX_BYTES >> 30} GB; export the measurements as a table")
    objects: list[_Object] = []

    def keep(content: dict[str, Any]) -> dict[str, Any] | None:
        """Boil a feature down as soon as it is parsed, since a slide has millions of corners."""
        if content.get("type") != "Feature":
            return content
        properties = content.get("properties") or {}
        kind = properties.get("objectType") or properties.get("object_type") or content.get("id")
        geometry = content.get("nucleusGeometry") or content.get("geometry")
        if geometry and "tile" not in str(kind).lower():
            is_detection = any(word in str(kind).lower() for word in ("detection", "cell"))
            objects.append(
                _Object(*_centres(geometry), class_names_of(properties).label, is_detection)
            )
        return None

    json.loads(text, object_hook=keep)
    cells = [one for one in objects if one.is_detection] or objects
    cells = [one for one in cells if one.width * slide.mpp < _WIDEST_CELL_UM]
    if {"Nuclei", "Cells"} <= {one.name for one in cells}:  # InstanSeg outlines each cell twice.
        cells = [one for one in cells if one.name != "Cells"]
    others = len(objects) - len(cells)
    return GivenCells(
        np.reshape([place for one in cells for place in one.places], (-1, 2)) + slide.origin,
        [one.name for one in cells for _ in one.places],
        (f"Left out, as no nuclei: {counted(others, 'shape{s}')}.",) if others else (),
    )


def _centres(geometry: dict[str, Any]) -> tuple[list[tuple[float, float]], float]:
    """Return each point of a geometry, or else the middle of its outline, with its width."""
    kind, rings = geometry["type"], geometry.get("coordinates")
    if not rings or kind not in ("Point", "MultiPoint", "Polygon", "MultiPolygon"):
        return [], np.inf
    if kind.endswith("Point"):
        return [(float(x), float(y)) for x, y, *_ in ([rings] if kind == "Point" else rings)], 0
    shell = rings[0] if kind == "Polygon" else max((part[0] for part in rings), key=len)
    x, y, *_ = zip(*shell, strict=False)
    width = max(max(x) - min(x), max(y) - min(y))
    return [((min(x) + max(x)) / 2, (min(y) + max(y)) / 2)], width


def _label_centres(path: Path, slide: SlideIdentity) -> Numbers:
    sums = np.zeros((3, 1))
    for top, labels, scale in _strips(path, slide):
        rows, columns = labels.nonzero()
        numbers = labels[rows, columns].astype(np.int64)
        if numbers.max(initial=0) > MAX_LABEL or (numbers != labels[rows, columns]).any():
            raise ValueError(f"its labels must be whole numbers up to {MAX_LABEL:,}")
        sums = np.pad(sums, ((0, 0), (0, max(0, numbers.max(initial=0) + 1 - sums.shape[1]))))
        terms = np.full(len(rows), scale.prod()), columns + 0.5, rows + top + 0.5
        sums += [np.bincount(numbers, term, sums.shape[1]) for term in terms]
    areas, x, y = sums[:, sums[0] > 0]
    if len(areas) and np.median(areas) * slide.mpp**2 > _WIDEST_CELL_UM**2 / 4:
        raise ValueError("each nucleus must have a number of its own")
    return np.column_stack([x, y]) / areas[:, None] * scale.prod() * scale


def _strips(path: Path, slide: SlideIdentity) -> Iterator[tuple[int, Any, Numbers]]:
    """Yield bands of a label image: the first row, the labels, and a pixel's x and y at level 0."""
    path.stat()
    with ExitStack() as stack:
        image: Any
        if path.suffix.lower() == ".npy":
            image = np.load(path, mmap_mode="r")
        elif path.suffix.lower() == ".zarr":
            image = zarr.open_array(path, mode="r")
        else:
            tiff = stack.enter_context(tifffile.TiffFile(path))
            image = zarr.open_array(tiff.aszarr(level=0), mode="r")
        height, width = image.shape[-2:]
        scale = np.array([slide.width / width, slide.height / height])
        if abs(scale[0] / scale[1] - 1) > 0.01:
            raise ValueError(
                f"its shape {image.shape} does not span a slide of {slide.height} x {slide.width}"
            )
        rows = max(_STRIP_PIXELS // width, getattr(image, "chunks", (1, 1))[-2])
        for top in range(0, height, rows):  # Of InstanSeg's two planes, the nuclei come first.
            yield top, image[(*[0] * (image.ndim - 2), slice(top, top + rows))], scale
