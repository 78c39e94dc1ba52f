"""The separate pieces of tissue on a slide, and the cores of a tissue microarray."""

from collections import defaultdict
from collections.abc import Callable
from string import ascii_uppercase
from typing import NamedTuple

import numpy as np
import shapely
from numpy.typing import NDArray
from scipy.spatial import KDTree

from napari_evseg.annotations.contents import counted
from napari_evseg.annotations.geometry import area_of
from napari_evseg.measurements.bed import in_pixels
from napari_evseg.measurements.within import Outline
from napari_evseg.result.result import Result
from napari_evseg.result.tissue import SMALLEST_PIECE_MM2
from src_models.errors import EvsegError

Values = NDArray[np.float64]
Flags = NDArray[np.bool_]
Place = tuple[int, int]
"""A row and a column."""
Found = tuple[list[Outline], list[str]]
"""Outlines, and what the user should know of them."""
_WIDEST_CORE_UM = 5000
_ON_GRID_SHARE = 0.7
_SLACK = 0.3  # Of a core's width, or of a step of the grid
_TOO_WIDE = 1.5  # Times a core's width


class Microarray(NamedTuple):
    """The cores of a tissue microarray by name, and the tissue that is none. All is in microns."""

    cores: dict[str, shapely.Geometry]
    off_grid: list[shapely.Geometry]
    """Control tissue and markers, which would shift every name if they counted as cores."""
    crumbs: list[shapely.Geometry]
    doubts: list[str]
    """Where the array's map may count rows or columns otherwise, as sentences."""


def microarray_of(parts: NDArray[np.object_]) -> Microarray | None:
    """Sort pieces of tissue, in microns, into rows and columns. Return None if they lie in none.

    Cores that touch are parted, the fragments of one core are joined, and a lost core keeps its
    place.
    """
    width = _core_width(parts)
    if not 0 < width <= _WIDEST_CORE_UM:
        return None
    parts = np.array([piece for part in parts for piece in _parted(part, width)], object)
    off_grid = list(parts[_widths(parts) > _TOO_WIDE * width])
    parts = parts[_widths(parts) <= _TOO_WIDE * width]
    is_whole = np.abs(_widths(parts) / width - 1) < _SLACK
    if is_whole.sum() < 2:
        return None

    upright, pitch = _upright(_centres(parts), is_whole)
    lined_up = _lined_up(upright[is_whole], width)
    columns, rows = (_Lines(axis, width, pitch) for axis in lined_up.T)
    places = np.column_stack([rows.numbers_at(upright[:, 1]), columns.numbers_at(upright[:, 0])])
    nearest = np.rint(places).astype(int)
    is_on_grid = np.abs(places - nearest).max(1) < _SLACK
    if is_on_grid[is_whole].mean() < _ON_GRID_SHARE:
        return None
    # A row or a column outside the lined-up ones belongs to the array if it goes on from them.
    is_large = shapely.area(parts) >= (least := max(SMALLEST_PIECE_MM2 * 1e6, 0.1 * width**2))
    is_inside = rows.reach(nearest[:, 0], is_on_grid & is_large)
    is_inside &= columns.reach(nearest[:, 1], is_on_grid & is_large)
    members: dict[Place, list[shapely.Geometry]] = defaultdict(list)
    for part, (row, column) in zip(parts[is_inside], nearest[is_inside].tolist(), strict=True):
        members[row, column].append(part)
    cores = {place: shapely.union_all(members[place]) for place in sorted(members)}
    crumbs = [cores.pop(place) for place in list(cores) if cores[place].area < least]
    crumbs += list(parts[~is_inside & ~is_large])
    off_grid += list(parts[~is_inside & is_large])
    if len(cores) <= max(1, len(off_grid) // 2):
        return None

    top, left = np.min(list(cores), 0).tolist()
    taken = np.subtract(list(cores), (top, left))
    doubts = [
        *_doubts("row", _letters, taken[:, 0], rows.lanes - top),
        *_doubts("column", lambda column: str(column + 1), taken[:, 1], columns.lanes - left),
    ]
    names = (f"{_letters(row)}{column + 1}" for row, column in taken.tolist())
    return Microarray(dict(zip(names, cores.values(), strict=True)), off_grid, crumbs, doubts)


class _Lines:
    """The rows, or the columns, that cores at these places along one axis lie in."""

    def __init__(self, places: Values, width: float, pitch: float) -> None:
        ordered = np.sort(places)
        lines = np.split(ordered, np.flatnonzero(np.diff(ordered) > width / 2) + 1)
        self._middles = np.array([line.mean() for line in lines])
        gaps = np.diff(self._middles)
        self._pitch = float(np.quantile(gaps, 0.25, method="lower")) if len(gaps) else pitch
        steps = gaps / self._pitch
        is_lane = (steps > 1) & (np.abs(steps - np.rint(steps)) > _SLACK)
        self._numbers = np.r_[0, np.where(is_lane, 1, np.rint(steps).clip(1)).cumsum()].astype(int)
        self.lanes = self._numbers[:-1][is_lane]
        """The lines that are followed by a gap of no whole number of steps, which holds no line."""

    def numbers_at(self, places: Values) -> Values:
        beyond = places - places.clip(self._middles[0], self._middles[-1])
        return np.interp(places, self._middles, self._numbers) + beyond / self._pitch

    def reach(self, numbers: NDArray[np.int_], is_core: Flags) -> Flags:
        """Flag the numbers that lie among these lines, or among adjoining lines of cores."""
        first, last = 0, self._numbers[-1]
        while first - 1 in numbers[is_core]:
            first -= 1
        while last + 1 in numbers[is_core]:
            last += 1
        return np.asarray((first <= numbers) & (numbers <= last))


def _core_width(parts: NDArray[np.object_]) -> float:
    """Return the width that most pieces share, however large a lone piece of control tissue is."""
    widths = np.sort(_widths(parts[shapely.area(parts) >= SMALLEST_PIECE_MM2 * 1e6]))
    starts, stops = (np.searchsorted(widths, widths * (1 + side * _SLACK / 2)) for side in (-1, 1))
    return float(widths[np.argmax((stops - starts - 0.99) * widths**2)]) if len(widths) else 0


def _widths(parts: NDArray[np.object_]) -> Values:
    return np.asarray(2 * shapely.minimum_bounding_radius(parts))


def _centres(parts: NDArray[np.object_]) -> Values:
    return shapely.get_coordinates(shapely.centroid(shapely.minimum_bounding_circle(parts)))


def _parted(part: shapely.Polygon, width: float) -> list[shapely.Geometry]:
    """Cut cores that touch apart, halfway between their middles."""
    if 2 * shapely.minimum_bounding_radius(part) < _TOO_WIDE * width:
        return [part]
    middles = shapely.centroid(shapely.get_parts(part.buffer(-0.3 * width)))
    if len(middles) < 2:
        return [part]
    shares = shapely.voronoi_polygons(shapely.multipoints(middles), extend_to=part)
    return [area_of(part & share) for share in shares.geoms]


def _upright(centres: Values, is_whole: Flags) -> tuple[Values, float]:
    """Return the centres without the array's tilt, and the usual distance between two cores."""
    whole = centres[is_whole]
    x, y = (whole[KDTree(whole).query(whole, 2)[1][:, 1]] - whole).T
    turns = np.exp(4j * np.arctan2(y, x))
    tilt = np.angle(np.median(turns.real) + 1j * np.median(turns.imag)) / 4
    upright = centres @ np.array([[np.cos(tilt), -np.sin(tilt)], [np.sin(tilt), np.cos(tilt)]])
    return upright, float(np.median(np.hypot(x, y)))


def _lined_up(centres: Values, width: float) -> Values:
    """Keep the centres within the box of those that share both their row and their column."""
    gaps = [KDTree(axis[:, None]).query(axis[:, None], 2)[0][:, 1] for axis in centres.T]
    paired = centres[np.max(gaps, 0) < _SLACK * width]
    if len(paired) < max(3, len(centres) / 2):
        return centres
    outside = np.abs(centres - centres.clip(paired.min(0), paired.max(0)))
    return centres[outside.max(1) < _SLACK * width]


def _doubts(
    kind: str, name: Callable[[int], str], taken: NDArray[np.int_], lanes: NDArray[np.int_]
) -> list[str]:
    counts = np.bincount(taken)
    doubts = [
        f"The wide gap after {kind} {name(line)} is taken for a lane, which has no name."
        for line in lanes.tolist()
    ]
    doubts += [
        f"No core lies in {kind} {name(line)}, which is taken to be lost and keeps its name."
        for line in np.flatnonzero(counts == 0).tolist()
    ]
    if counts[0] == 1 < np.median(counts):
        doubts.append(f"The only core of {kind} {name(0)} may be a marker, and is counted.")
    return doubts


def _letters(row: int) -> str:
    before, last = divmod(row, len(ascii_uppercase))
    return (_letters(before - 1) if before else "") + ascii_uppercase[last]


def find_pieces(result: Result) -> Found:
    """Number the pieces of tissue as one reads a page."""
    parts = result.tissue.piece_outlines()
    is_piece = shapely.area(parts) >= SMALLEST_PIECE_MM2 * 1e6
    rows: list[list[shapely.Polygon]] = []
    for piece in sorted(parts[is_piece], key=lambda piece: piece.bounds[1]):
        if not rows or piece.centroid.y > rows[-1][0].bounds[3]:
            rows.append([])
        rows[-1].append(piece)
    ordered = (piece for row in rows for piece in sorted(row, key=lambda piece: piece.centroid.x))
    named = {f"Piece {number}": piece for number, piece in enumerate(ordered, 1)}
    return _found(result, named, parts[~is_piece], f"under {SMALLEST_PIECE_MM2} mm²")


def find_cores(result: Result) -> Found:
    """Name the cores by row and column, from A1 at the top left. Other tissue is numbered."""
    if not (array := microarray_of(result.tissue.piece_outlines())):
        raise EvsegError(
            f"{result.path}: its tissue does not lie in rows and columns of cores. "
            "Measure it by pieces, or outline the cores yourself."
        )
    others = {f"Off grid {number}": piece for number, piece in enumerate(array.off_grid, 1)}
    crumbs = np.array(array.crumbs, object)
    outlines, notes = _found(result, array.cores | others, crumbs, "too small to be cores")
    if others:
        pieces = counted(len(others), "piece{s}")
        notes.append(f"Outside the rows and columns: {pieces} of tissue, named Off grid.")
    if array.doubts:
        notes += [*array.doubts, "Compare the cores' names with the array's map."]
    return outlines, [" ".join(notes)] if notes else []


def _found(
    result: Result, named_um: dict[str, shapely.Geometry], crumbs: NDArray[np.object_], why: str
) -> Found:
    slide = result.provenance.slide
    whole = shapely.box(0, 0, slide.width, slide.height)
    outlines = [
        Outline(name, area_of(area_of(in_pixels(area, slide)) & whole))
        for name, area in named_um.items()
    ]
    left_out = f"Left out as {why}: {counted(len(crumbs), 'crumb{s}')} of tissue."
    notes = [left_out] if len(crumbs) else []
    return outlines, notes if outlines else [*notes, "No piece of tissue was found."]
