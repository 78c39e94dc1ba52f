"""Polygons as pixels."""

import numpy as np
import shapely
from numpy.typing import NDArray

from src_models.windows import Box

Scale = tuple[float, float]
"""Units of a geometry in one pixel, along y and x."""


def extent_of(geometry: shapely.Geometry, scale: Scale) -> Box:
    """The box of pixels that holds a geometry."""
    if geometry.is_empty:
        return Box(0, 0, 0, 0)
    left, top, right, bottom = geometry.bounds
    starts, stops = (
        np.floor(np.divide((top, left), scale)),
        np.ceil(np.divide((bottom, right), scale)),
    )
    return Box(*np.r_[starts, stops].astype(int).tolist())


def rasterise(geometry: shapely.Geometry, box: Box, scale: Scale) -> NDArray[np.bool_]:
    """The pixels of `box` whose centres lie in a valid polygon or multipolygon."""
    height, width = box.shape
    rings = geometry  # Taking thousands of dabs apart would cost as much as drawing them.
    if not isinstance(geometry, shapely.Polygon) or shapely.get_num_interior_rings(geometry):
        rings = shapely.get_rings(shapely.get_parts(geometry))
    points, ring = shapely.get_coordinates(rings, return_index=True)
    x, y = (points / scale[::-1] - (box.left + 0.5, box.top + 0.5)).T
    rows = np.clip(np.ceil(y), 0, height).astype(int)
    counts = np.abs(np.diff(rows)) * (ring[:-1] == ring[1:])
    # One crossing for each edge and each row of centres that it spans.
    edge = np.repeat(np.arange(len(counts)), counts)
    within = np.arange(len(edge)) - np.repeat(counts.cumsum() - counts, counts)
    row = np.minimum(rows[edge], rows[edge + 1]) + within
    crossing = x[edge] + (row - y[edge]) * (x[edge + 1] - x[edge]) / (y[edge + 1] - y[edge])
    toggles = np.zeros((height, width + 1), bool)
    np.logical_xor.at(toggles, (row, np.clip(np.ceil(crossing), 0, width).astype(int)), True)
    return np.logical_xor.accumulate(toggles[:, :-1], axis=1)


def area_of(geometry: shapely.Geometry) -> shapely.Geometry:
    """A valid polygon or multipolygon: crossings are mended, and spikes, lines and points go."""
    parts = [geometry]
    while any(part.geom_type.startswith(("Multi", "Geometry")) for part in parts):
        parts = list(shapely.get_parts(parts))
    polygons = [part for part in parts if isinstance(part, shapely.Polygon) and not part.is_empty]
    if geometry.geom_type in ("Polygon", "MultiPolygon") and geometry.is_valid:
        return geometry
    if not polygons:
        return shapely.Polygon()
    mended = shapely.make_valid(polygons, method="structure", keep_collapsed=False)
    united = shapely.union_all(mended)
    return shapely.Polygon() if united.is_empty else united
