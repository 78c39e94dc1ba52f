"""Finding regions chunk by chunk, and joining the parts that meet at chunk borders."""

from collections.abc import Iterator
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage, sparse

from napari_evseg.evidence.regions import Regions
from napari_evseg.results import ngff
from napari_evseg.results.store import Store
from src_models.errors import EvsegError
from src_models.pooling import means, pool_evidence
from src_models.windows import Box

MAX_PARTS = 2_000_000

Cell = tuple[int, int]
Parts = NDArray[np.int32]


def find_regions(store: Store) -> Regions:
    """Pixels that share a side belong to one region."""
    derivation, scorer, grid = store.derivation, store.scorer(), store.grid
    first_part: dict[Cell, int] = {}
    count = 0
    sums = [np.zeros((0, 2 + len(scorer.statements)), np.float32)]
    facts = [np.zeros((0, 6))]  # pixels, summed probability, top, left, bottom, right
    joins = [np.zeros((2, 0), int)]
    bottoms: dict[Cell, Parts] = {}
    rights: dict[Cell, Parts] = {}
    for cell, box, parts in _labelled_chunks(store):
        first_part[cell] = count
        row, column = cell
        for theirs, ours in (
            (bottoms.pop((row - 1, column), None), parts[0]),
            (rights.pop((row, column - 1), None), parts[:, 0]),
        ):
            if theirs is not None:
                pairs = np.stack([theirs, _numbered(ours, count)])
                joins.append(np.unique(pairs[:, (pairs >= 0).all(0)], axis=1))
        bottoms[cell], rights[cell] = _numbered(parts[-1], count), _numbered(parts[:, -1], count)
        count += int(parts.max())
        if count > MAX_PARTS:
            raise EvsegError(
                f"{store.path}: its mask falls into more than {MAX_PARTS:,} parts. "
                "Choose another threshold."
            )
        facts.append(_measure(store, box, parts))
        sums.append(pool_evidence(grid, box, parts, store.outputs(grid.touching(box)), scorer))

    pairs = np.concatenate(joins, axis=1)
    links = sparse.coo_array((np.ones(pairs.shape[1]), tuple(pairs)), (count, count))
    total, region_of = sparse.csgraph.connected_components(links, directed=False)
    measured = np.concatenate(facts)
    pixels, probability = (np.bincount(region_of, measured[:, at], total) for at in (0, 1))
    is_settled = derivation.whole and store.derivation == derivation
    if is_settled and pixels.sum() != derivation.tumor_pixels:
        raise EvsegError(
            f"{store.path}: is damaged (a part of its mask is missing). Copy it again."
        )
    starts, stops = np.full((total, 2), np.inf), np.zeros((total, 2))
    np.minimum.at(starts, region_of, measured[:, 2:4])
    np.maximum.at(stops, region_of, measured[:, 4:6])
    order = np.lexsort((starts[:, 1], starts[:, 0], -pixels))
    index_of = np.argsort(order)[region_of]
    members = sparse.csr_array(
        (np.ones(count, np.float32), (index_of, range(count))), (total, count)
    )

    downsample = np.array(store.provenance.downsample)
    corners = np.floor(starts * downsample + 1e-6), np.ceil(stops * downsample - 1e-6)

    @lru_cache(maxsize=2)
    def parts_of(cell: Cell) -> Parts:
        if store.derivation != derivation:
            raise EvsegError(f"{store.path}: its mask has changed. Find its regions again.")
        return _label(store, cell)[1]

    def index_at(x: float, y: float) -> int | None:
        row, column = (int(value) for value in np.array([y, x]) // downsample)
        cell = row // ngff.CHUNK, column // ngff.CHUNK
        if cell not in first_part or row >= grid.height or column >= grid.width:
            return None
        part = parts_of(cell)[row % ngff.CHUNK, column % ngff.CHUNK]
        return int(index_of[first_part[cell] + part - 1]) if part else None

    return Regions(
        scorer,
        pixels[order] * (store.provenance.settings.mpp / 1000) ** 2,
        np.hstack([corner[order, ::-1] for corner in corners]).astype(np.int64),
        probability[order] / pixels[order] / 255,
        *means(members @ np.concatenate(sums)),
        index_at,
    )


def _labelled_chunks(store: Store) -> Iterator[tuple[Cell, Box, Parts]]:
    for cell in store.grid.image.coarsened(ngff.CHUNK).cells():
        if store.chunk_file(ngff.TUMOR, 0, *cell).exists():
            yield cell, *_label(store, cell)


def _label(store: Store, cell: Cell) -> tuple[Box, Parts]:
    box = Box.cell(*cell).scaled(ngff.CHUNK) & store.grid.image
    return box, ndimage.label(store.read(store.pyramids[ngff.TUMOR][0], box))[0]


def _numbered(edge: Parts, first: int) -> Parts:
    """Across the whole mask, from 0. Not tumor is -1."""
    return np.where(edge > 0, edge + (first - 1), -1)


def _measure(store: Store, box: Box, parts: Parts) -> NDArray[np.float64]:
    is_tumor = parts > 0
    places = parts[is_tumor] - 1
    probability = store.read(store.pyramids[ngff.PROBABILITY][0], box)[is_tumor]
    bounds = [(y.start, x.start, y.stop, x.stop) for y, x in ndimage.find_objects(parts)]
    placed = np.reshape(bounds, (-1, 4)) + np.tile((box.top, box.left), 2)
    return np.column_stack([np.bincount(places), np.bincount(places, probability), placed])
