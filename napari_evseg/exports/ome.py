"""The mask as OME-Zarr and as OME-TIFF.

Each pyramid is written depth first, so only a few chunks of each level are in memory.
"""

import json
import tempfile
from collections.abc import Callable, Collection, Generator, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Literal

import numpy as np
import tifffile
import zarr

from napari_evseg.exports.contents import ExportContents
from napari_evseg.exports.export import ExportJob
from napari_evseg.exports.overview import picture_in
from napari_evseg.result import ngff, pyramids
from napari_evseg.result.pyramids import REDUCTIONS, Reduction, cells_under, halve, mean, pick
from napari_evseg.result.targets import STAMP_KEY
from napari_evseg.slides.example.mark import titled
from napari_evseg.slides.slide import ResampledSlide, Slide
from napari_evseg.slides.tiles import TileCache, TiledArray
from src_models.support.progress import Fractions, converted
from src_models.windows import Box, Pixels

CHUNK = 1024
_CACHE_BYTES = 64 * 2**20
_TIFF_TILE = 512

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


def write_ome_zarr(job: ExportJob) -> Fractions[None]:
    return write_maps(job.contents, job.path, job.slide, job.options.ngff)


def write_maps(
    contents: ExportContents,
    path: Path,
    slide: Slide | None = None,
    version: str = "0.4",
    only: Collection[str] | None = None,
) -> Fractions[None]:
    """Write the probability and the labels as OME-Zarr, with the picture of any `slide`.

    Labels share their image's grid: the slide's if it is included, else the model's. With
    `only`, the labels at those paths are filled and all else stays empty.
    """
    attributes = {STAMP_KEY: contents.facts()}
    zarr_format: Literal[2, 3] = 2 if version == "0.4" else 3
    root = zarr.create_group(
        ngff.PatientStore(path), zarr_format=zarr_format, attributes=attributes
    )
    sources = {
        name: _cached(contents, partial(_stored, contents, name))
        for name in (pyramids.PROBABILITY, pyramids.COVERAGE)
    }
    sources[pyramids.TUMOR] = _cached(contents, lambda *cell: contents.chunk(*cell).view(np.uint8))
    sources[pyramids.TISSUE_CLASSES] = _cached(contents, contents.class_chunk)
    layout = contents.result.shapes[0], (contents.result.mpp,) * 2, CHUNK
    identity = contents.result.provenance.slide
    is_example = identity.is_example
    group = root.create_group("probability") if slide else root
    levels = ngff.create_image(group, "probability", *layout, titled("probability", is_example))
    probability = _Pyramid(levels, sources.pop(pyramids.PROBABILITY), mean)
    to_write = [probability] if only is None else []
    if slide:
        layout = slide.shapes[0], identity.pixel_size, CHUNK
        levels = ngff.create_image(root, "slide", *layout, titled("slide", is_example))
        to_write.append(_Pyramid(levels, partial(_colours, slide), mean))
        sources = {name: partial(_on_slide, contents, source) for name, source in sources.items()}
    for name, levels in ngff.create_labels(root, *layout, contents.mask.legend).items():
        if only is None or name in only:
            to_write.append(_Pyramid(levels, sources[name], REDUCTIONS[name]))
    yield from _write_all(to_write)


def write_picture(
    contents: ExportContents, path: Path, slide: Slide, *, at_level0: bool
) -> Fractions[None]:
    """Write the slide's picture alone: on its own grid, or on the model's."""
    shape, size = slide.shapes[0], contents.result.provenance.slide.pixel_size
    source: ReadBox = partial(_colours, slide)
    if not at_level0:
        shape, size = contents.result.shapes[0], (contents.result.mpp,) * 2
        image = ResampledSlide(slide, contents.result.mpp)
        source = partial(_resampled_colours, image)
    root = zarr.create_group(ngff.PatientStore(path), zarr_format=2)
    return _write_all(
        [_Pyramid(ngff.create_image(root, "slide", shape, size, CHUNK), source, mean)]
    )


def levels_in(path: Path, name: str = "") -> list[zarr.Array[Any]]:
    """Open the levels of one pyramid of an OME-Zarr 0.4 folder, finest first."""
    group = zarr.open_group(path, path=name, mode="r")
    return [level for _, level in sorted(group.arrays(), key=lambda named: int(named[0]))]


def _write_all(to_write: list[_Pyramid]) -> Fractions[None]:
    # Progress goes by bytes, since colour takes most of the time.
    sizes = [pyramid.levels[0].size / np.prod(pyramid.chunks(0).shape) for pyramid in to_write]
    done, total = 0.0, sum(pyramid.levels[0].size for pyramid in to_write)
    for pyramid, size in zip(to_write, sizes, strict=True):
        top = len(pyramid.levels) - 1
        for cell in pyramid.chunks(top).cells():
            for _ in pyramid.write(top, *cell):
                done += size
                yield min(1, done / total)


def _cached(contents: ExportContents, chunk: Callable[[int, int], Pixels]) -> ReadBox:
    cache = TileCache(_CACHE_BYTES)

    def tile(row: int, column: int) -> Pixels:
        return cache.get((row, column), lambda: chunk(row, column))

    return TiledArray(contents.result.shapes[0], pyramids.CHUNK, tile, contents).read


def _stored(contents: ExportContents, name: str, row: int, column: int) -> Pixels:
    return contents.result.read(name, contents.mask.extent((row, column)))


def _on_slide(contents: ExportContents, source: ReadBox, box: Box) -> Pixels:
    """Read labels on the slide's grid. Each pixel takes the mask's pixel under its centre."""
    result = contents.result
    return pick(source, *cells_under(box, 1, result.frame.downsample, result.shapes[0]))


def _resampled_colours(image: ResampledSlide, box: Box) -> Pixels:
    return np.moveaxis(picture_in(image, box), -1, 0)


def _colours(slide: Slide, box: Box) -> Pixels:
    planes = np.full((3, *box.shape), 255, np.uint8)
    if all((scanned := box & slide.reader.bounds).shape):
        planes[(..., *scanned.within(box))] = np.moveaxis(slide.tiles.read(0, scanned), -1, 0)
    return planes


def write_ome_tiff(job: ExportJob) -> Fractions[None]:
    """Write the mask as a pyramid, with any gaps in the coverage and any classes as more images.

    A TIFF takes its levels one after another, so they are first made in a temporary OME-Zarr.
    """
    contents, path, names = job.contents, job.path, [pyramids.TUMOR]
    if not contents.is_complete:
        names.append(pyramids.COVERAGE)
    if contents.mask.legend:
        names.append(pyramids.TISSUE_CLASSES)
    mpp, is_example = contents.result.mpp, contents.result.provenance.slide.is_example
    with (
        tempfile.TemporaryDirectory(dir=path.parent, prefix=".") as scratch,
        tifffile.TiffWriter(path, bigtiff=True, ome=True) as tiff,
    ):
        work = write_maps(contents, Path(scratch), only=names)
        yield from converted(work, lambda share: share / 2)
        for done, name in enumerate(names):
            levels = levels_in(Path(scratch), name)
            described = {
                "axes": "YX",
                "Name": titled(name.removeprefix("labels/"), is_example),
                "Description": json.dumps({STAMP_KEY: contents.facts()}),
                **{f"PhysicalSize{axis}": mpp for axis in "XY"},
            }
            for number, level in enumerate(levels):
                place: dict[str, Any] = {"subfiletype": 1, "metadata": None}
                if number == 0:
                    place = {"subifds": len(levels) - 1, "metadata": described}
                tiff.write(
                    _tiles(level),
                    shape=level.shape,
                    dtype=np.uint8,
                    tile=(_TIFF_TILE, _TIFF_TILE),
                    photometric="minisblack",
                    compression="zlib",
                    compressionargs={"level": 1},
                    resolution=(1e4 / (mpp * 2**number),) * 2,
                    resolutionunit="CENTIMETER",
                    **place,
                )
                yield 0.5 + (done + 1 - 0.25 ** (number + 1)) / len(names) / 2


def _tiles(level: zarr.Array[Any]) -> Iterator[Pixels]:
    height, width = level.shape
    for strip in Box(0, 0, height, width).cut(_TIFF_TILE, width):
        pixels = np.asarray(level[strip.slices])
        yield from (pixels[:, left : left + _TIFF_TILE] for left in range(0, width, _TIFF_TILE))
