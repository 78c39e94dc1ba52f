"""Which pixels of a result are tissue, and its separate pieces."""

import zlib
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import shapely
from numpy.typing import NDArray
from scipy import ndimage

from napari_evseg.annotations.geometry import outline
from napari_evseg.result import ngff
from napari_evseg.result.classes import IGNORE, OTHER_CLASS, TUMOR_CLASS
from napari_evseg.result.log import Corrections
from napari_evseg.result.provenance import Derivation
from napari_evseg.result.scaling import spread, strips
from napari_evseg.result.store.layout import State
from napari_evseg.result.store.store import Store, chunk_name
from napari_evseg.slides.survey import CELL_MICRONS
from napari_evseg.slides.tissue import TISSUE, UNSEEN
from src_models.windows import Box, Pixels

# Which pixels are tissue: the tissue map's cells, with a smooth outline.

Flags = NDArray[np.bool_]
_SIGMA, _REACH = 0.9, 3  # In cells. Any more smoothing would cut the corner off a square.
_THIN = 0.3  # So far from the edge's level, a strand one cell wide keeps its width.


def tissue_in(store: Store, box: Box, level: int = 0) -> Flags:
    """The pixels of a box of one level that lie on the tissue that was found on the slide."""
    return _outlined(store, box, level, TISSUE)


def open_to_tumor(store: Store, box: Box, level: int = 0) -> Flags:
    """The pixels that a model or a lesson may call tumor."""
    if not store.provenance.keeps_to_tissue:
        return np.ones(box.shape, bool)
    return _outlined(store, box, level, TISSUE, UNSEEN)


def _outlined(store: Store, box: Box, level: int, *kinds: int) -> Flags:
    """Each cell's centre stays on its own side of the outline."""
    cell_pixels = CELL_MICRONS / store.frame.at_level(level).mpp
    around = box.divided(cell_pixels, cell_pixels).grown(_REACH + 2) & Box(0, 0, *store.cells.shape)
    is_inside = np.isin(store.cells[around.slices], kinds)
    if is_inside.all() or not is_inside.any():
        return np.full(box.shape, is_inside.any())
    heights = ndimage.gaussian_filter(is_inside - np.float32(0.5), _SIGMA, radius=_REACH)
    is_lost = (heights > 0) != is_inside
    heights[is_lost] = np.where(is_inside[is_lost], _THIN, -_THIN)
    flags = np.empty(box.shape, bool)
    for strip in strips(box):
        values = spread(
            lambda cells: heights[cells.within(around)], store.cells.shape, cell_pixels, strip
        )
        np.greater(values, 0, out=flags[strip.within(box)])
    return flags


# The stored tissue map on the grid of a result's levels, and which pixels count as tissue.
#
# Counted tissue is the tissue map where it was segmented and is not marked Ignore, and all tumor,
# since the lumen of a gland is glass to the tissue map and tumor to the mask. Each of its pixels
# has one class, so the classes add up to it.

ALL_IGNORED = "All tissue is marked Ignore, so there is nothing to measure."


class Ground(NamedTuple):
    """What lies in a box, whatever the mask says there. No pixel has two of these flags."""

    tissue: Flags
    unsegmented: Flags | None
    ignored: Flags | None
    """These two are None where it is plain that there is none."""


def kinds_in(store: Store, box: Box, level: int = 0) -> Pixels:
    """Whether each pixel of a box of one level is GLASS, TISSUE or INK."""
    return sample_cells(store.cells, box, store.frame.at_level(level).mpp)


def sample_cells(cells: Pixels, box: Box, mpp: float) -> Pixels:
    """Enlarge a map of the tissue map's cells to a box of pixels of `mpp` microns."""
    step = mpp / CELL_MICRONS
    rows, columns = (
        np.minimum(((np.arange(span.start, span.stop) + 0.5) * step).astype(int), limit - 1)
        for span, limit in zip(box.slices, cells.shape, strict=True)
    )
    return cells[rows][:, columns]


def ground_in(store: Store, corrections: Corrections, box: Box) -> Ground:
    tissue, unsegmented, ignored = tissue_in(store, box), None, None
    if np.isin(store.read(store.states), (State.PENDING, State.UNREADABLE)).any():
        unsegmented = store.read(store.pyramids[ngff.COVERAGE][0], box) != ngff.SEGMENTED
        tissue &= ~unsegmented
    if corrections.has_ignored and corrections.touches(box, store.frame.downsample):
        ignored = corrections.draw(box, store.frame.downsample) == IGNORE
        tissue &= ~ignored
        unsegmented = None if unsegmented is None else unsegmented & ~ignored
    return Ground(tissue, unsegmented, ignored)


def classes_on(tissue: Flags, codes: Pixels) -> Pixels:
    """Class codes with none but Tumor off the tissue, and Other where the tissue had none."""
    unnamed = (codes == 0) * np.uint8(OTHER_CLASS.code)
    return (codes + unnamed) * (tissue | (codes == TUMOR_CLASS.code))


def tissue_area_mm2(store: Store) -> float:
    """The area of the counted tissue under the stored mask."""
    return sum(stored_pixels(store, store.derivation).values()) * store.frame.pixel_area_mm2


def stored_pixels(store: Store, shown: Derivation) -> dict[int, int]:
    """The pixels of counted tissue by their class's code. With no classes, all but tumor is Other.

    Only the chunks that have changed since the last call are read.
    """
    corrections = store.log.read()
    if corrections.revision != shown.corrections_revision:
        corrections = Corrections(corrections.entries[: shown.corrections_revision])
    labels = ngff.TISSUE_CLASSES if shown.legend else ngff.TUMOR
    codes = [one.code for one in shown.legend or (TUMOR_CLASS, OTHER_CLASS)]
    # A tissue map that was lost may have been restored since.
    key = shown.threshold, shown.lesson, shown.legend, zlib.crc32(store.cells.tobytes())
    known: dict[Box, tuple[object, list[int]]] = store.memo.get("pixels by chunk", key, dict)
    totals = np.zeros(len(codes), int)
    for box in store.grid.image.cut(ngff.CHUNK, ngff.CHUNK):
        files = [file_version(store, name, box) for name in (labels, ngff.COVERAGE)]
        is_marked = corrections.touches(box, store.frame.downsample)
        version = files, is_marked and corrections.revision
        if not (kept := known.get(box)) or kept[0] != version:
            pixels = [0] * len(codes)
            if files[0] or _has_tissue(store, box):
                stored = store.read(store.pyramids[labels][0], box)
                pixels = _count_classes(ground_in(store, corrections, box).tissue, stored, codes)
            kept = known[box] = version, pixels
        totals += kept[1]
    return dict(zip(codes, totals.tolist(), strict=True))


def is_all_ignored(store: Store) -> bool:
    """Whether the slide has tissue, and marks leave none of it to count."""
    corrections = store.log.read()
    if not corrections.has_ignored or tissue_area_mm2(store):
        return False
    boxes = [box for box in store.grid.image.cut(ngff.CHUNK, ngff.CHUNK) if _has_tissue(store, box)]
    marks = (corrections.draw(box, store.frame.downsample)[tissue_in(store, box)] for box in boxes)
    return bool(boxes) and all((codes == IGNORE).all() for codes in marks)


def _count_classes(tissue: Flags, stored: Pixels, codes: list[int]) -> list[int]:
    """The pixels that `classes_on` gives each code, without making its array."""
    tumor = stored == TUMOR_CLASS.code
    named = (code for code in codes if code > OTHER_CLASS.code)
    pixels = {code: np.count_nonzero((stored == code) & tissue) for code in named}
    pixels[TUMOR_CLASS.code] = np.count_nonzero(tumor)
    pixels[OTHER_CLASS.code] = np.count_nonzero(tissue | tumor) - sum(pixels.values())
    return [int(pixels[code]) for code in codes]


def _has_tissue(store: Store, box: Box) -> bool:
    cell_pixels = CELL_MICRONS / store.frame.mpp
    around = box.divided(cell_pixels, cell_pixels).grown(1) & Box(0, 0, *store.cells.shape)
    return bool((store.cells[around.slices] == TISSUE).any())


def file_version(store: Store, name: str, box: Box) -> tuple[int, int, int] | None:
    """What changes when a chunk is written again. None if it has no file, and so is all 0."""
    chunk = chunk_name(name, 0, box.top // ngff.CHUNK, box.left // ngff.CHUNK)
    with suppress(FileNotFoundError):
        facts = (store.path / chunk).stat()
        return facts.st_ino, facts.st_mtime_ns, facts.st_size
    store.files.checked(chunk)
    return None


# Unfamiliar tissue as stripes, which no stain has and which leave the cells in view.

HATCH_RGB = (255, 225, 0)
_PERIOD, _WIDTH = 32, 2


def hatched(unfamiliar: NDArray[np.bool_], box: Box, mpp: float) -> NDArray[np.bool_]:
    """The stripes in a box of pixels of `mpp` microns. `unfamiliar` has the tissue map's cells."""
    rows, columns = (np.arange(span.start, span.stop) % _PERIOD for span in box.slices)
    stripes = (rows[:, None].astype(np.uint8) + columns.astype(np.uint8)) % _PERIOD < _WIDTH
    return stripes & sample_cells(unfamiliar.view(np.uint8), box, mpp).view(bool)


# The separate pieces of tissue on a slide. A crack of 64 microns parts no piece.

SMALLEST_PIECE_MM2 = 0.05


def piece_cells(store: Store) -> NDArray[np.bool_]:
    """The tissue map's cells, grown by one so that they hold all their tumor, and with no holes."""
    grown = ndimage.maximum_filter(store.cells == TISSUE, 3)
    glass = ndimage.label(np.pad(~grown, 1, constant_values=True))[0]
    return np.asarray(glass[1:-1, 1:-1] != glass[0, 0])


def piece_outlines(store: Store) -> NDArray[np.object_]:
    """A polygon in microns for each piece, however small."""
    cells = piece_cells(store)
    return shapely.get_parts(outline(cells, Box(0, 0, *cells.shape), (CELL_MICRONS, CELL_MICRONS)))
