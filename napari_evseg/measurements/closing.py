"""The automatic tumor bed: the mask closed with a disc, and with its holes filled.

Each piece of tissue is closed on its own, so the bed never bridges the glass between two.

Gaps are closed on a grid of cells of a few pixels. The outline is then drawn in to the outermost
tumor pixel of each cell, so it is as fine as the mask wherever it runs along tumor.
"""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np
import shapely
from numpy.typing import NDArray
from scipy import ndimage

from napari_evseg.annotations.geometry import Ring, corners_of, rings_of
from napari_evseg.measurements.counting import (
    WORD,
    Integers,
    PackedChunk,
    Words,
    dilated,
    on_threads,
    packed,
    places_in_runs,
    unpacked,
)
from napari_evseg.result import pyramids
from napari_evseg.result.mask import Mask
from napari_evseg.result.pyramids import Cell
from napari_evseg.slides.survey import CELL_MICRONS
from src_models.support.progress import Fractions
from src_models.windows import Box

_FINEST_CELL, _LARGEST_RADIUS = 8, 64
"""In pixels, and in cells. A wider gap takes larger cells, and so no more time."""
_LARGEST_CELL = pyramids.CHUNK // 8
_TRACED_SIDE = 512
_SMOOTHINGS = 8
_TOLERANCE_PIXELS = 0.75  # Just enough to take the stairs out of a slanted edge.


def closed_outline(mask: Mask, gap_um: float, speck_mm2: float) -> Fractions[shapely.MultiPolygon]:
    """Return the bed as x and y in level-0 pixels, without its parts of under `speck_mm2`."""
    frame, side = mask.frame, _FINEST_CELL
    while gap_um / 2 > _LARGEST_RADIUS * side * frame.mpp and side < _LARGEST_CELL:
        side *= 2
    radius, least_pixels = (
        int(gap_um / 2 / frame.mpp / side + 0.5),
        speck_mm2 / frame.pixel_area_mm2,
    )
    if not (chunks := mask.cells()):
        return shapely.MultiPolygon()

    first, last = np.min(chunks, 0).tolist(), np.max(chunks, 0).tolist()
    across, padding = pyramids.CHUNK // side, WORD * math.ceil((radius + 1) / WORD)
    extent = (Box.cell(*first) | Box.cell(*last)).scaled(across)
    words = np.zeros((extent.shape[0], math.ceil(extent.shape[1] / WORD)), "<u8")
    pieces = _Pieces(mask, side)
    occupied = on_threads(partial(_cells_with_tumor, mask, side), chunks)
    for done, (chunk, cells) in enumerate(zip(chunks, occupied, strict=True), 1):
        box = Box.cell(*chunk).scaled(across)
        rows, columns = box.within(extent)
        octets = np.packbits(cells, axis=1, bitorder="little")
        words.view(np.uint8)[rows, columns.start // 8 : columns.stop // 8] = octets
        pieces.add_tumor(box, cells)
        yield 0.6 * done / len(chunks)

    shells = []
    for box, own in pieces.divide(words, extent, least_pixels / side**2):
        own = np.pad(own, ((padding,), (padding // WORD,)))
        closed = ~dilated(~dilated(own, radius), radius)
        shells += _shells(closed, box.grown(padding), least_pixels / side**2)
        yield 0.7
    if not shells:
        return shapely.MultiPolygon()
    yield 0.8
    parts = filled(_drawn_in(mask, shells, side))
    bed = shapely.MultiPolygon(list(parts[shapely.area(parts) >= least_pixels]))
    return shapely.transform(bed, lambda points: points * frame.downsample[::-1])


class _Pieces:
    """Tells on which piece of tissue each of the closing's cells lies.

    Tumor that the tissue map lacks, as a person may draw it, is a piece or a part of one.
    """

    def __init__(self, mask: Mask, side: int) -> None:
        self._map = mask.tissue.piece_cells()
        self._has_tumor = np.zeros_like(self._map)
        self._step = side * mask.frame.mpp / CELL_MICRONS  # The map's cells in one of ours.

    def add_tumor(self, box: Box, cells: NDArray[np.bool_]) -> None:
        rows, columns = np.nonzero(cells)
        fine = math.ceil(self._step) | 1  # Odd, so that a cell's centre is among its points.
        for offset in np.ndindex(fine, fine):
            down, right = np.add(offset, 0.5) / fine
            at = self._on_map(rows + box.top + down, columns + box.left + right)
            self._has_tumor[at] = True

    def divide(self, words: Words, extent: Box, least_area: float) -> Iterator[tuple[Box, Words]]:
        """Yield the flags of `extent` a piece at a time, skipping pieces with too little tumor."""
        numbers = ndimage.label(self._map | self._has_tumor)[0] * self._has_tumor
        for number, found in enumerate(ndimage.find_objects(numbers), 1):
            if not found:
                continue
            box = Box(found[0].start, found[1].start, found[0].stop, found[1].stop)
            box = box.divided(self._step, self._step).grown(1)
            if math.prod(box.shape) < least_area:
                continue
            box &= extent
            box = Box(box.top, box.left - (box.left - extent.left) % WORD, box.bottom, box.right)
            rows, columns = self._on_map(*(np.arange(s.start, s.stop) + 0.5 for s in box.slices))
            own = packed((numbers[rows[0] : rows[-1] + 1] == number).take(columns, 1))
            down, right = box.within(extent)
            first = right.start // WORD
            yield box, words[down, first : first + own.shape[1]] & own[rows - rows[0]]

    def _on_map(
        self, rows: NDArray[np.floating], columns: NDArray[np.floating]
    ) -> tuple[Integers, Integers]:
        height, width = self._map.shape
        return (
            (rows * self._step).astype(int).clip(0, height - 1),
            (columns * self._step).astype(int).clip(0, width - 1),
        )


def filled(polygons: NDArray[np.object_]) -> NDArray[np.object_]:
    """Unite polygons, which need not be valid, and return the parts with their holes filled."""
    parts = shapely.make_valid(polygons, method="structure", keep_collapsed=False)
    while True:
        parts = shapely.get_parts(shapely.disjoint_subset_union_all(parts))
        parts = parts[~shapely.is_empty(parts)]
        if not shapely.get_num_interior_rings(parts).any():
            return parts
        parts = shapely.polygons(shapely.get_exterior_ring(parts))


def _cells_with_tumor(mask: Mask, side: int, chunk: Cell) -> NDArray[np.bool_]:
    across = pyramids.CHUNK // side
    octets = PackedChunk(mask, chunk).whole_tumor().view(np.uint8)
    rows = np.bitwise_or.reduce(octets.reshape(across, side, -1), axis=1)
    return rows.reshape(across, across, -1).any(2)


def _shells(words: Words, extent: Box, least_area: float) -> list[Ring]:
    """Trace the outer rings of the flagged cells clockwise, and drop those that are too small."""
    corners = [np.zeros((4, 0), np.int32)]
    for block in Box(0, 0, len(words), WORD * words.shape[1]).cut(_TRACED_SIDE, _TRACED_SIDE):
        if (part := words[block.slices[0], block.left // WORD : block.right // WORD]).any():
            corners.append(corners_of(unpacked(part).view(np.uint8), block, np.zeros(1, int)))
    rings = [ring for _, rings in rings_of(np.hstack(corners)) for ring in rings]
    # A hole's ring runs the other way, so its area is negative.
    areas = (np.dot(ring[:-1, 0].astype(float), np.diff(ring[:, 1])) for ring in rings)
    kept = (ring for ring, area in zip(rings, areas, strict=True) if area >= max(least_area, 1))
    return [ring + np.array([extent.left, extent.top]) for ring in kept]


def _drawn_in(mask: Mask, shells: list[Ring], side: int) -> NDArray[np.object_]:
    """Move each cell's side along the shells in to its tumor. Return polygons in mask pixels."""
    corners = np.concatenate([shell[:-1] for shell in shells])
    moves = np.concatenate([np.diff(shell, axis=0) for shell in shells])
    run, steps = places_in_runs(np.abs(moves).sum(1))
    shell = np.repeat(np.arange(len(shells)), [len(ring) - 1 for ring in shells])[run]
    ahead = np.sign(moves)[run]
    start, inward = corners[run] + steps[:, None] * ahead, ahead[:, ::-1] * (-1, 1)
    cells = start + np.minimum(ahead + inward, 0)
    quarter_turns = np.where(ahead[:, 0], 1 - ahead[:, 0], 2 - ahead[:, 1])

    depth, begins, ends = _outermost_tumor(mask, cells, quarter_turns, side).T
    level = start * side + depth[:, None] * inward
    points = np.stack([level + begins[:, None] * ahead, level + ends[:, None] * ahead], 1)
    is_bridge = begins == ends
    kept = np.c_[np.ones(len(cells), bool), ~is_bridge]
    points, shell, is_bridge = (
        points[kept],
        *(values.repeat(kept.sum(1)) for values in (shell, is_bridge)),
    )

    # Where the outline crosses a gap, it has only the grid's stairs to go by.
    bridges, sizes = np.flatnonzero(is_bridge), np.bincount(shell)
    first, size = (sizes.cumsum() - sizes)[shell[bridges]], sizes[shell[bridges]]
    before, after = (first + (bridges - first + step) % size for step in (-1, 1))
    for _ in range(_SMOOTHINGS):
        points[bridges] = (points[before] + points[bridges] + points[after]) / 3
    polygons = shapely.polygons(shapely.linearrings(points, indices=shell))
    return shapely.simplify(polygons, _TOLERANCE_PIXELS)


def _outermost_tumor(
    mask: Mask, cells: Integers, quarter_turns: Integers, side: int
) -> NDArray[np.float64]:
    """Turn each cell's open side up, and return its top row of tumor and that row's two ends.

    A cell with no tumor gives its centre.
    """
    across, found = pyramids.CHUNK // side, np.full((len(cells), 3), side / 2)
    x, y = cells.T
    keys = y // across * 2**20 + x // across
    order = np.argsort(keys)

    def look(members: Integers) -> None:
        chunk = divmod(int(keys[members[0]]), 2**20)
        blocks = unpacked(PackedChunk(mask, chunk).whole_tumor()).reshape(
            across, side, across, side
        )
        for turns in range(4):
            own = members[quarter_turns[members] == turns]
            turned = np.rot90(blocks[y[own] % across, :, x[own] % across], turns, (1, 2))
            depth = turned.any(2).argmax(1)
            line = turned[np.arange(len(own)), depth]
            places = np.c_[depth, line.argmax(1), side - line[:, ::-1].argmax(1)]
            found[own[line.any(1)]] = places[line.any(1)]

    list(on_threads(look, np.split(order, np.flatnonzero(np.diff(keys[order])) + 1)))
    return found
