"""OME-Zarr. Each pyramid is written depth first, so only a few chunks a level are in memory."""

from collections.abc import Callable, Generator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Literal

import numpy as np
import zarr

from napari_evseg.example.mark import titled
from napari_evseg.exports.contents import STAMP_KEY, ExportContents
from napari_evseg.maps.halving import REDUCTIONS, Reduction, halve, mean
from napari_evseg.slides.slide import Slide
from napari_evseg.store import ngff
from napari_evseg.store.files import PatientStore
from napari_evseg.tiles import TileCache, TiledArray
from src_models.support.progress import Fractions
from src_models.windows import Box, Pixels

CHUNK = 1024
_CACHE_BYTES = 64 * 2**20

ReadBox = Callable[[Box], Pixels]


@dataclass(frozen=True)
class _Pyramid:
    """The levels to write, where level 0 comes from, and how a level is halved."""

    levels: list[zarr.Array[Any]]
    source: ReadBox
    reduce: Reduction

    def chunks(self, level: int) -> Box:
        return Box(0, 0, *self.levels[level].shape[-2:]).coarsened(CHUNK)

    def write(self, level: int, row: int, column: int) -> Generator[None, None, Pixels]:
        """Write a chunk and all finer ones under it. Yields once for each chunk of level 0."""
        array = self.levels[level]
        box = Box.cell(row, column).scaled(CHUNK) & Box(0, 0, *array.shape[-2:])
        if level == 0:
            values = self.source(box)
            yield
        else:
            values = np.empty((*array.shape[:-2], *box.shape), np.uint8)
            for cell in (Box.cell(row, column).scaled(2) & self.chunks(level - 1)).cells():
                finer = yield from self.write(level - 1, *cell)
                quarter = Box.cell(*cell).scaled(CHUNK // 2) & box
                values[(..., *quarter.within(box))] = halve(finer, self.reduce)
        if (values != array.fill_value).any():
            array[(..., *box.slices)] = values
        return values


def is_export(path: Path) -> bool:
    """Whether a folder is an OME-Zarr export of ours, which a new export may replace."""
    try:
        return STAMP_KEY in zarr.open_group(path, mode="r").attrs
    except (OSError, ValueError):
        return False


def write_ome_zarr(
    contents: ExportContents, path: Path, slide: Slide | None, version: str
) -> Fractions[None]:
    """Write the probability and the labels, and the slide's picture if `slide` is given.

    Labels share their image's grid: the slide's if it is included, else the model's.
    """
    store, attributes = contents.store, {STAMP_KEY: contents.facts()}
    zarr_format: Literal[2, 3] = 2 if version == "0.4" else 3
    root = zarr.create_group(PatientStore(path), zarr_format=zarr_format, attributes=attributes)
    sources = {
        name: _cached(contents, partial(_stored, contents, name))
        for name in (ngff.PROBABILITY, ngff.COVERAGE)
    }
    sources[ngff.TUMOR] = _cached(contents, lambda *cell: contents.chunk(*cell).view(np.uint8))
    layout = store.shapes[0], (contents.result.mpp,) * 2, CHUNK
    identity = contents.result.provenance.slide
    is_example = identity.is_example
    group = root.create_group("probability") if slide else root
    levels = ngff.create_image(group, "probability", *layout, titled("probability", is_example))
    pyramids = [_Pyramid(levels, sources.pop(ngff.PROBABILITY), mean)]
    if slide:
        layout = slide.shapes[0], identity.pixel_size, CHUNK
        levels = ngff.create_image(root, "slide", *layout, titled("slide", is_example))
        pyramids.append(_Pyramid(levels, partial(_colours, slide), mean))
        sources = {name: partial(_on_slide, contents, source) for name, source in sources.items()}
    for name, levels in ngff.create_labels(root, *layout).items():
        pyramids.append(_Pyramid(levels, sources[name], REDUCTIONS[name]))

    # By bytes, since colour takes most of the time.
    sizes = [one.levels[0].size / np.prod(one.chunks(0).shape) for one in pyramids]
    done, total = 0.0, sum(one.levels[0].size for one in pyramids)
    for pyramid, size in zip(pyramids, sizes, strict=True):
        top = len(pyramid.levels) - 1
        for cell in pyramid.chunks(top).cells():
            for _ in pyramid.write(top, *cell):
                done += size
                yield min(1, done / total)


def _cached(contents: ExportContents, chunk: Callable[[int, int], Pixels]) -> ReadBox:
    cache = TileCache(_CACHE_BYTES)

    def tile(row: int, column: int) -> Pixels:
        return cache.get((row, column), lambda: chunk(row, column))

    return TiledArray(contents.store.shapes[0], ngff.CHUNK, tile, contents).read


def _stored(contents: ExportContents, name: str, row: int, column: int) -> Pixels:
    box = contents.regions.mask.extent((row, column))
    return contents.store.read(contents.store.pyramids[name][0], box)


def _on_slide(contents: ExportContents, source: ReadBox, box: Box) -> Pixels:
    """A box of labels on the slide's grid. A pixel takes the mask's pixel under its centre."""
    axes = box.slices, contents.result.frame.downsample, contents.store.shapes[0]
    rows, columns = (
        np.minimum(((np.arange(span.start, span.stop) + 0.5) / step).astype(int), limit - 1)
        for span, step, limit in zip(*axes, strict=True)
    )
    top, left = int(rows[0]), int(columns[0])
    values = source(Box(top, left, int(rows[-1]) + 1, int(columns[-1]) + 1))
    return values.take(columns - left, axis=1).take(rows - top, axis=0)


def _colours(slide: Slide, box: Box) -> Pixels:
    planes = np.full((3, *box.shape), 255, np.uint8)
    if all((scanned := box & slide.reader.bounds).shape):
        planes[(..., *scanned.within(box))] = np.moveaxis(slide.tiles.read(0, scanned), -1, 0)
    return planes
