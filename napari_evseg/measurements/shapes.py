"""Counting what the pixels of the mask are, within shapes. A pixel counts where its centre lies."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from enum import IntEnum
from functools import partial

import numpy as np
import shapely
from numpy.typing import NDArray

from napari_evseg.annotations.geometry import scanline_crossings
from napari_evseg.measurements.counting import (
    Integers,
    PackedChunk,
    SpanCounter,
    Spans,
    Words,
    on_threads,
    packed,
    places_in_runs,
)
from napari_evseg.result import pyramids
from napari_evseg.result.mask import Mask
from napari_evseg.result.records.classes import OTHER_CLASS, TUMOR_CLASS, Legend
from src_models.support.progress import Fractions
from src_models.windows import Box

SpansIn = Callable[[Box], Iterable[Spans]]
"""Gives the shapes' spans in one chunk, counted from its corner, in batches."""
_SPANS_A_BATCH = 2**17


class Count(IntEnum):
    """The first columns of a table of counts. One follows for each of `other_classes`."""

    ON_SLIDE = 0
    TUMOR = 1
    TISSUE = 2
    UNSEGMENTED = 3
    IGNORED = 4


def other_classes(mask: Mask) -> Legend:
    """Return the mask's tissue classes besides Tumor."""
    return tuple(kind for kind in mask.legend if kind.code != TUMOR_CLASS.code)


def count_in_outlines(mask: Mask, outlines: Sequence[shapely.Geometry]) -> Fractions[Integers]:
    """Return a row of counts for each valid area, given as x and y in level-0 pixels."""
    parts, outline_of_part = shapely.get_parts(outlines, return_index=True)
    rings, part_of_ring = shapely.get_rings(parts, return_index=True)
    points, ring = shapely.get_coordinates(rings, return_index=True)
    y, x = (mask.frame.to_mask(points) - 0.5).T
    owners = outline_of_part[part_of_ring[ring]]

    def in_strip(strip: Box) -> SpansIn:
        edge, row, column = scanline_crossings(x, y, ring, strip)
        owner = owners[edge]
        # Along a row, an outline's crossings lead in and out in turn.
        order = np.argsort((owner * pyramids.CHUNK + row - strip.top) * (strip.right + 1) + column)
        inwards, outwards = order[::2], order[1::2]
        spans = Spans(owner[inwards], row[inwards] - strip.top, column[inwards], column[outwards])
        return lambda box: [spans.between(box.left, box.right)]

    return _count(mask, len(outlines), in_strip)


def count_in_discs(
    mask: Mask, centres_level0: NDArray[np.float64], diameter_um: float
) -> Fractions[Integers]:
    """Return a row of counts for each disc. One too small to hold a pixel gets that under it."""
    y, x = mask.frame.to_mask(centres_level0).T
    radius = diameter_um / 2 / mask.frame.mpp
    reach = radius + 1
    batch = max(1, int(_SPANS_A_BATCH / min(2 * reach, pyramids.CHUNK)))

    def spans_of(discs: Integers, box: Box) -> Spans:
        tops = np.floor(y[discs] - radius).astype(int).clip(box.top, box.bottom)
        bottoms = np.floor(y[discs] + reach).astype(int).clip(box.top, box.bottom)
        run, down = places_in_runs(bottoms - tops)
        disc, row = discs[run], tops[run] + down
        middle, squared = x[disc], radius**2 - (row + 0.5 - y[disc]) ** 2
        half = np.sqrt(squared.clip(0))
        start, stop = np.ceil(middle - half - 0.5), np.ceil(middle + half - 0.5)
        own = np.flatnonzero(row == np.floor(y[disc]))
        start[own] = np.minimum(start[own], np.floor(middle[own]))
        stop[own] = np.maximum(stop[own], np.floor(middle[own]) + 1)
        spans = Spans(disc, row - box.top, start.astype(int), stop.astype(int))
        return spans.between(box.left, box.right)

    def in_chunk(near: Integers, box: Box) -> Iterator[Spans]:
        discs = near[(x[near] > box.left - reach) & (x[near] < box.right + reach)]
        return (spans_of(discs[at : at + batch], box) for at in range(0, len(discs), batch))

    def in_strip(strip: Box) -> SpansIn:
        return partial(
            in_chunk, np.flatnonzero((y > strip.top - reach) & (y < strip.bottom + reach))
        )

    return _count(mask, len(centres_level0), in_strip)


def _count(mask: Mask, shapes: int, in_strip: Callable[[Box], SpansIn]) -> Fractions[Integers]:
    image, planes = mask.grid.image, _Planes(mask)
    counts = np.zeros((shapes, len(Count) + len(planes.classes)), np.int64)

    def in_chunk(spans_in: SpansIn, box: Box) -> list[tuple[Integers, int, Integers]]:
        found, read = [], None
        for spans in spans_in(box):
            if len(spans.row):
                read = planes.read(box) if read is None else read
                counter = SpanCounter(spans, box.shape[1])
                found.append((counter.shapes, int(Count.ON_SLIDE), counter.pixels))
                found += [(counter.shapes, at, counter.count(words)) for at, words in read.items()]
        return found

    for strip in image.cut(pyramids.CHUNK, image.right):
        chunks = strip.cut(pyramids.CHUNK, pyramids.CHUNK)
        for found in on_threads(partial(in_chunk, in_strip(strip)), chunks):
            for rows, column, pixels in found:
                counts[rows, column] += pixels
        yield strip.bottom / image.bottom
    return counts


class _Planes:
    """Reads a chunk as one plane of flags for each column of the counts that is not empty there."""

    def __init__(self, mask: Mask) -> None:
        self._mask, self.classes = mask, other_classes(mask)
        self._with_tumor = set(mask.cells())

    def read(self, box: Box) -> dict[int, Words]:
        mask = self._mask
        ground = mask.tissue.ground(mask.corrections, box)
        tissue = packed(ground.tissue)
        tumor, planes = np.zeros_like(tissue), dict[int, Words]()
        cell = box.top // pyramids.CHUNK, box.left // pyramids.CHUNK
        if self.classes or cell in self._with_tumor:
            chunk = PackedChunk(mask, cell)
            tumor = chunk.tumor
            # As `classes_on` does, since earlier releases stored classes on glass too.
            for at, kind in enumerate(self.classes, len(Count)):
                planes[at] = chunk.where(kind.code) & tissue
                if kind == OTHER_CLASS:
                    planes[at] |= chunk.where(0) & tissue
        planes |= {Count.TUMOR: tumor, Count.TISSUE: tissue | tumor}
        if ground.unsegmented is not None:
            planes[Count.UNSEGMENTED] = packed(ground.unsegmented) & ~tumor
        if ground.ignored is not None:
            planes[Count.IGNORED] = packed(ground.ignored)
        return {column: words for column, words in planes.items() if words.any()}
