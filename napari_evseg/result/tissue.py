"""Which pixels of a result are tissue, how much of it counts, and its separate pieces.

Counted tissue is the tissue map where it was segmented and is not marked Ignore, and all tumor,
since the lumen of a gland is glass to the tissue map and tumor to the mask. Each of its pixels has
one class, so the classes add up to it.
"""

import zlib
from typing import NamedTuple

import numpy as np
import shapely
from numpy.typing import NDArray
from scipy import ndimage

from napari_evseg.annotations.geometry import outline
from napari_evseg.result import pyramids
from napari_evseg.result.pyramids import cells_under, chunks_of, spread, strips
from napari_evseg.result.records.classes import IGNORE, OTHER_CLASS, TUMOR_CLASS
from napari_evseg.result.records.corrections import Corrections
from napari_evseg.result.records.provenance import Derivation
from napari_evseg.result.records.windows import State
from napari_evseg.result.store.store import Store, chunk_name
from napari_evseg.slides.survey import CELL_MICRONS
from napari_evseg.slides.tissue import TISSUE, UNSEEN
from src_models.windows import Box, Pixels

Flags = NDArray[np.bool_]
ALL_IGNORED = "All tissue is marked Ignore, so there is nothing to measure."
SMALLEST_PIECE_MM2 = 0.05
_SIGMA, _REACH = 0.9, 3  # In cells. Any more smoothing would cut the corner off a square.
_THIN = 0.3  # So far from the edge's level, a strand one cell wide keeps its width.


class Ground(NamedTuple):
    """What lies in a box, whatever the mask says there. No pixel has two of these flags."""

    tissue: Flags
    unsegmented: Flags | None
    ignored: Flags | None
    """These two are None where it is plain that there is none."""


class Tissue:
    """A result's tissue map, on the grid of its pyramids. Get it from `Result.tissue`."""

    def __init__(self, store: Store) -> None:
        self._store = store

    @property
    def cells(self) -> Pixels:
        """GLASS, TISSUE, INK or UNSEEN for each cell of 32 microns."""
        return self._store.cells

    def kinds(self, box: Box, level: int = 0) -> Pixels:
        """Return the value of the cell under each pixel of a box of one level."""
        return sample_cells(self.cells, box, self._store.frame.at_level(level).mpp)

    def flags(self, box: Box, level: int = 0) -> Flags:
        """Flag the pixels of a box of one level that lie on tissue. The outline is smooth."""
        return self._outlined(box, level, TISSUE)

    def open_to_tumor(self, box: Box, level: int = 0) -> Flags:
        """Flag the pixels that a model or a lesson may call tumor."""
        if not self._store.provenance.keeps_to_tissue:
            return np.ones(box.shape, bool)
        return self._outlined(box, level, TISSUE, UNSEEN)

    def is_near(self, box: Box, margin_cells: int = 1) -> bool:
        """Whether any cell under a box of level 0, or within a margin around it, is tissue."""
        return bool((self.cells[self._cells_around(box, 0, margin_cells).slices] == TISSUE).any())

    def ground(self, corrections: Corrections, box: Box) -> Ground:
        """Sort a box of level 0 into tissue that counts, what is not segmented, and the ignored."""
        store, tissue, unsegmented, ignored = self._store, self.flags(box), None, None
        if np.isin(store.read_states(), (State.PENDING, State.UNREADABLE)).any():
            unsegmented = store.read_pixels(pyramids.COVERAGE, box) != pyramids.SEGMENTED
            tissue &= ~unsegmented
        if corrections.has_ignored and corrections.touches(box, store.frame.downsample):
            ignored = corrections.draw(box, store.frame.downsample) == IGNORE
            tissue &= ~ignored
            unsegmented = None if unsegmented is None else unsegmented & ~ignored
        return Ground(tissue, unsegmented, ignored)

    def counted_cells(self, corrections: Corrections) -> Flags:
        """Flag the cells of the tissue map that `ground` would count."""
        store, cells = self._store, self.cells == TISSUE
        box, side = Box(0, 0, *cells.shape), CELL_MICRONS / store.frame.mpp
        if np.isin(store.read_states(), (State.PENDING, State.UNREADABLE)).any():
            level = min(max(0, int(np.log2(side))), len(store.shapes) - 1)
            seen = store.read_pixels(pyramids.COVERAGE, None, level) == pyramids.SEGMENTED
            cells &= seen[np.ix_(*cells_under(box, side, 2**level, seen.shape))]
        if corrections.has_ignored:
            y, x = store.frame.downsample
            cells &= corrections.draw(box, (y * side, x * side)) != IGNORE
        return np.asarray(cells)

    def area_mm2(self) -> float:
        """Return the area of the counted tissue under the stored mask."""
        pixels = sum(self.pixels_by_class(self._store.derivation).values())
        return pixels * self._store.frame.pixel_area_mm2

    def pixels_by_class(self, shown: Derivation) -> dict[int, int]:
        """Count the tissue of the stored mask by class code. With no classes, non-tumor is Other.

        Only the chunks that have changed since the last call are read.
        """
        store = self._store
        corrections = store.log.read().at_revision(shown.corrections_revision)
        labels = pyramids.TISSUE_CLASSES if shown.legend else pyramids.TUMOR
        codes = [kind.code for kind in shown.legend or (TUMOR_CLASS, OTHER_CLASS)]
        # A tissue map that was lost may have been restored since.
        key = shown.threshold, shown.lesson, shown.legend, zlib.crc32(self.cells.tobytes())
        known: dict[Box, tuple[object, list[int]]] = store.memo.get("pixels by chunk", key, dict)
        totals = np.zeros(len(codes), int)
        for box in chunks_of(store.grid.image):
            files = [store.version_of(chunk_name(n, box)) for n in (labels, pyramids.COVERAGE)]
            is_marked = corrections.touches(box, store.frame.downsample)
            version = files, is_marked and corrections.revision
            if not (kept := known.get(box)) or kept[0] != version:
                pixels = [0] * len(codes)
                if files[0] or self.is_near(box):
                    stored = store.read_pixels(labels, box)
                    pixels = _count_classes(self.ground(corrections, box).tissue, stored, codes)
                kept = known[box] = version, pixels
            totals += kept[1]
        return dict(zip(codes, totals.tolist(), strict=True))

    def is_all_ignored(self) -> bool:
        """Whether the slide has tissue, and marks leave none of it to count."""
        store, corrections = self._store, self._store.log.read()
        if not corrections.has_ignored or self.area_mm2():
            return False
        boxes = list(filter(self.is_near, chunks_of(store.grid.image)))
        marks = (corrections.draw(box, store.frame.downsample)[self.flags(box)] for box in boxes)
        return bool(boxes) and all((codes == IGNORE).all() for codes in marks)

    def piece_cells(self) -> Flags:
        """Flag the cells of the separate pieces of tissue, which have no holes.

        They are grown by one cell, so that they hold all their tumor, and so that a crack of 64
        microns parts no piece.
        """
        grown = ndimage.maximum_filter(self.cells == TISSUE, 3)
        glass = ndimage.label(np.pad(~grown, 1, constant_values=True))[0]
        return np.asarray(glass[1:-1, 1:-1] != glass[0, 0])

    def piece_outlines(self) -> NDArray[np.object_]:
        """Return a polygon in microns for each piece, however small."""
        cells, scale = self.piece_cells(), (CELL_MICRONS, CELL_MICRONS)
        return shapely.get_parts(outline(cells, Box(0, 0, *cells.shape), scale))

    def _cells_around(self, box: Box, level: int, margin_cells: int) -> Box:
        side = CELL_MICRONS / self._store.frame.at_level(level).mpp
        return box.divided(side, side).grown(margin_cells) & Box(0, 0, *self.cells.shape)

    def _outlined(self, box: Box, level: int, *kinds: int) -> Flags:
        """Smooth the cells of these kinds, such that each cell's centre stays on its own side."""
        around = self._cells_around(box, level, _REACH + 2)
        is_inside = np.isin(self.cells[around.slices], kinds)
        if is_inside.all() or not is_inside.any():
            return np.full(box.shape, is_inside.any())
        heights = ndimage.gaussian_filter(is_inside - np.float32(0.5), _SIGMA, radius=_REACH)
        is_lost = (heights > 0) != is_inside
        heights[is_lost] = np.where(is_inside[is_lost], _THIN, -_THIN)
        side = CELL_MICRONS / self._store.frame.at_level(level).mpp
        flags = np.empty(box.shape, bool)
        for strip in strips(box):
            values = spread(
                lambda part: heights[part.within(around)], self.cells.shape, side, strip
            )
            np.greater(values, 0, out=flags[strip.within(box)])
        return flags


def percent(part: float | None, whole: float | None) -> float | None:
    """Return one area's share of another, such as the tumor percent. None if it is not known."""
    return round(100 * part / whole, 3) if whole and part is not None else None


def sample_cells(cells: Pixels, box: Box, mpp: float) -> Pixels:
    """Enlarge a map of the tissue map's cells to a box of pixels of `mpp` microns."""
    rows, columns = cells_under(box, mpp, CELL_MICRONS, cells.shape)
    return cells[rows][:, columns]


def classes_on(tissue: Flags, codes: Pixels) -> Pixels:
    """Return class codes with none but Tumor off the tissue, and Other where it had none."""
    unnamed = (codes == 0) * np.uint8(OTHER_CLASS.code)
    return (codes + unnamed) * (tissue | (codes == TUMOR_CLASS.code))


def _count_classes(tissue: Flags, stored: Pixels, codes: list[int]) -> list[int]:
    """Count the pixels that `classes_on` gives each code, without making its array."""
    tumor = stored == TUMOR_CLASS.code
    named = (code for code in codes if code > OTHER_CLASS.code)
    pixels = {code: np.count_nonzero((stored == code) & tissue) for code in named}
    pixels[TUMOR_CLASS.code] = np.count_nonzero(tumor)
    pixels[OTHER_CLASS.code] = np.count_nonzero(tissue | tumor) - sum(pixels.values())
    return [int(pixels[code]) for code in codes]
