"""Finding the separate pieces of tissue on a slide, and the cores of a tissue microarray."""

from collections import defaultdict
from string import ascii_uppercase

import numpy as np
import shapely
from numpy.typing import NDArray
from scipy.spatial import KDTree

from napari_evseg.measures.bed import in_pixels
from napari_evseg.measures.record import Outline
from napari_evseg.measures.tissue_pieces import SMALLEST_PIECE_MM2, piece_outlines
from napari_evseg.results.result import Result
from napari_evseg.shapes.account import counted
from napari_evseg.shapes.raster import area_of
from src_models.errors import EvsegError

_WIDEST_CORE_UM = 5000
_ON_GRID_SHARE = 0.8
Found = tuple[list[Outline], list[str]]
"""Outlines, and what the user should know of them."""


def find_pieces(result: Result) -> Found:
    """Number the pieces of tissue as one reads a page."""
    parts = piece_outlines(result.store)
    is_piece = shapely.area(parts) >= SMALLEST_PIECE_MM2 * 1e6
    rows: list[list[shapely.Polygon]] = []
    for piece in sorted(parts[is_piece], key=lambda one: one.bounds[1]):
        if not rows or piece.centroid.y > rows[-1][0].bounds[3]:
            rows.append([])
        rows[-1].append(piece)
    ordered = (piece for row in rows for piece in sorted(row, key=lambda one: one.centroid.x))
    named = {f"Piece {number}": piece for number, piece in enumerate(ordered, 1)}
    return _found(result, named, parts[~is_piece], f"under {SMALLEST_PIECE_MM2} mm²")


def find_cores(result: Result) -> Found:
    """Name the cores by row and column, from A1 at the top left. A lost core keeps its place.

    Cores that touch are parted, and the fragments of one core are joined.
    """
    parts = piece_outlines(result.store)
    large = parts[shapely.area(parts) >= SMALLEST_PIECE_MM2 * 1e6]
    if not len(large):
        raise _no_array(result)
    widths = 2 * shapely.minimum_bounding_radius(large)
    width = float(np.quantile(widths, 0.5, weights=shapely.area(large), method="inverted_cdf"))
    parts = np.array([piece for part in parts for piece in _parted(part, width)], object)
    circles = shapely.minimum_bounding_circle(parts)
    centres = shapely.get_coordinates(shapely.centroid(circles))
    is_whole = np.abs(2 * shapely.minimum_bounding_radius(parts) / width - 1) < 0.3
    if width > _WIDEST_CORE_UM or is_whole.sum() < 2:
        raise _no_array(result)

    places = _on_grid(centres, is_whole, width)
    nearest = np.rint(places).astype(int)
    if (np.abs(places - nearest)[is_whole].max(1) < 0.3).mean() < _ON_GRID_SHARE:
        raise _no_array(result)
    members: dict[tuple[int, int], list[shapely.Geometry]] = defaultdict(list)
    for part, (column, row) in zip(parts, nearest.tolist(), strict=True):
        members[row, column].append(part)
    cores = {place: shapely.union_all(members[place]) for place in sorted(members)}
    # A crumb alone is no core, and outside the array it would shift every name.
    least = max(SMALLEST_PIECE_MM2 * 1e6, 0.1 * width**2)
    crumbs = [cores.pop(place) for place in list(cores) if cores[place].area < least]
    if len(cores) < 2:
        raise _no_array(result)
    top, left = np.min(list(cores), 0).tolist()
    named = {
        f"{_letters(row - top)}{column - left + 1}": core for (row, column), core in cores.items()
    }
    return _found(result, named, np.array(crumbs, object), "too small to be cores")


def _parted(part: shapely.Polygon, width: float) -> list[shapely.Geometry]:
    """Cut cores that touch apart, halfway between their middles."""
    if 2 * shapely.minimum_bounding_radius(part) < 1.5 * width:
        return [part]
    middles = shapely.centroid(shapely.get_parts(part.buffer(-0.3 * width)))
    if len(middles) < 2:
        return [part]
    shares = shapely.voronoi_polygons(shapely.multipoints(middles), extend_to=part)
    return [area_of(part & share) for share in shares.geoms]


def _on_grid(
    centres: NDArray[np.float64], is_whole: NDArray[np.bool_], width: float
) -> NDArray[np.float64]:
    """Each centre's column and row on the grid that the whole cores lie on, which may be tilted."""
    whole = centres[is_whole]
    x, y = (whole[KDTree(whole).query(whole, 2)[1][:, 1]] - whole).T
    tilt = np.angle(np.exp(4j * np.arctan2(y, x)).sum()) / 4
    upright = centres @ np.array([[np.cos(tilt), -np.sin(tilt)], [np.sin(tilt), np.cos(tilt)]])
    pitch = float(np.median(np.hypot(x, y)))
    return np.column_stack([_along(axis, axis[is_whole], width, pitch) for axis in upright.T])


def _along(
    places: NDArray[np.float64], whole: NDArray[np.float64], width: float, pitch: float
) -> NDArray[np.float64]:
    """Places along one axis, as numbers of the rows or columns that the whole cores line up in."""
    ordered = np.sort(whole)
    lines = np.array(
        [
            line.mean()
            for line in np.split(ordered, np.flatnonzero(np.diff(ordered) > width / 2) + 1)
        ]
    )
    gaps = np.diff(lines)
    pitch = float(np.quantile(gaps, 0.25, method="lower")) if len(gaps) else pitch
    numbers = np.r_[0, np.rint(gaps / pitch).clip(1).cumsum()]
    beyond = (places - places.clip(lines[0], lines[-1])) / pitch
    return np.interp(places, lines, numbers) + beyond


def _letters(row: int) -> str:
    before, last = divmod(row, len(ascii_uppercase))
    return (_letters(before - 1) if before else "") + ascii_uppercase[last]


def _found(
    result: Result, named_um: dict[str, shapely.Geometry], crumbs: NDArray[np.object_], why: str
) -> Found:
    slide = result.provenance.slide
    whole = shapely.box(0, 0, slide.width, slide.height)
    outlines = [
        Outline(name, area_of(area_of(in_pixels(area, slide)) & whole))
        for name, area in named_um.items()
    ]
    notes = [f"Left out as {why}: {counted(len(crumbs), 'crumb{s}')} of tissue."] * bool(
        len(crumbs)
    )
    return outlines, notes if outlines else [*notes, "No piece of tissue was found."]


def _no_array(result: Result) -> EvsegError:
    return EvsegError(
        f"{result.path}: its tissue does not lie in rows and columns of cores. "
        "Measure it by pieces, or outline the cores yourself."
    )
