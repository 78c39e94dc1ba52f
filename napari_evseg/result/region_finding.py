"""Finding regions chunk by chunk, and joining the parts that meet at chunk borders."""

import zlib
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage, sparse

from napari_evseg.result.mask import Mask
from napari_evseg.result.pyramids import Cell
from napari_evseg.result.regions import Parts, Regions
from src_models.errors import EvsegError
from src_models.support.progress import Fractions
from src_models.windows import Box

MAX_PARTS = 2_000_000


def find_regions(mask: Mask) -> Fractions[Regions]:
    """Find a mask's regions, with their evidence. Pixels that share a side belong together."""
    tally, cells = mask.evidence.tally(), mask.cells()
    numbers: dict[Cell, slice] = {}
    checksums: dict[Cell, int] = {}
    count = 0
    facts = [np.zeros((0, 7))]
    joins = [np.zeros((2, 0), int)]
    bottoms: dict[Cell, Parts] = {}
    rights: dict[Cell, Parts] = {}
    for done, cell in enumerate(cells, 1):
        box, (row, column) = mask.extent(cell), cell
        flags = mask.read(box)
        parts, found = ndimage.label(flags)
        checksums[cell] = _checksum(flags)
        for theirs, ours in (
            (bottoms.pop((row - 1, column), None), parts[0]),
            (rights.pop((row, column - 1), None), parts[:, 0]),
        ):
            if theirs is not None:
                pairs = np.stack([theirs, _numbered(ours, count)])
                joins.append(np.unique(pairs[:, (pairs >= 0).all(0)], axis=1))
        bottoms[cell], rights[cell] = _numbered(parts[-1], count), _numbered(parts[:, -1], count)
        numbers[cell] = slice(count, count := count + found)
        if count > MAX_PARTS:
            raise EvsegError(
                f"{mask.path}: its mask falls into more than {MAX_PARTS:,} parts. "
                "Choose another threshold."
            )
        if found:
            facts.append(_measure(mask, box, parts, found))
            tally.add(box, parts)
        yield done / len(cells)

    pairs = np.concatenate(joins, axis=1)
    links = sparse.coo_array((np.ones(pairs.shape[1]), tuple(pairs)), (count, count))
    total, region_of = sparse.csgraph.connected_components(links, directed=False)
    measured = np.concatenate(facts)
    pixels, summed = (np.bincount(region_of, measured[:, at], total) for at in (0, 1))
    mask.check_complete(int(pixels.sum()))
    starts, stops = np.full((total, 2), np.inf), np.zeros((total, 2))
    np.minimum.at(starts, region_of, measured[:, 2:4])
    np.maximum.at(stops, region_of, measured[:, 4:6])
    order = np.lexsort((starts[:, 1], starts[:, 0], -pixels))
    index_of = np.argsort(order)[region_of]
    members = sparse.csr_array(
        (np.ones(count, np.float32), (index_of, range(count))), (total, count)
    )
    pixels, probability = pixels[order], summed[order] / pixels[order] / 255
    evidence = tally.of_regions(members, pixels, probability < mask.threshold)

    frame = mask.frame
    first_pixels = measured[np.unique(index_of, return_index=True)[1]][:, (2, 6)]
    downsample = np.array(frame.downsample)
    corners = np.floor(starts * downsample + 1e-6), np.ceil(stops * downsample - 1e-6)

    @lru_cache(maxsize=2)
    def parts_in(cell: Cell) -> Parts:
        flags = mask.read(mask.extent(cell))
        if _checksum(flags) != checksums[cell]:
            raise EvsegError(f"{mask.path}: its mask changed meanwhile. Try again.")
        return ndimage.label(flags)[0]

    return Regions(
        pixels * frame.pixel_area_mm2,
        np.hstack([corner[order, ::-1] for corner in corners]).astype(np.int64),
        frame.to_slide(first_pixels + 0.5),
        probability,
        *evidence,
        mask,
        {cell: index_of[span] for cell, span in numbers.items()},
        parts_in,
    )


def _checksum(flags: NDArray[np.bool_]) -> int:
    """Hash a chunk, so that its parts can be trusted while the mask changes elsewhere."""
    return zlib.crc32(np.packbits(flags).tobytes())


def _numbered(edge: Parts, first: int) -> Parts:
    """Number the parts on a chunk's edge across the whole mask, from 0. Not tumor is -1."""
    return np.where(edge > 0, edge + (first - 1), -1)


def _measure(mask: Mask, box: Box, parts: Parts, count: int) -> NDArray[np.float64]:
    """Return a row for each part of a chunk.

    It holds the part's pixels, their summed probability, its top, left, bottom and right, and the
    column of its first pixel.
    """
    is_tumor = parts > 0
    places = parts[is_tumor] - 1
    probability = mask.read_probability(box)[is_tumor]
    bounds = [
        (y.start, x.start, y.stop, x.stop, x.start + (parts[y.start, x] == number).argmax())
        for number, (y, x) in enumerate(ndimage.find_objects(parts, count), 1)
    ]
    placed = np.add(bounds, (box.top, box.left, box.top, box.left, box.left))
    return np.column_stack([np.bincount(places), np.bincount(places, probability), placed])
