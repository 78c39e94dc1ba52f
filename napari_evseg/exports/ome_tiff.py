"""The mask as a pyramidal OME-TIFF. The coverage and the classes are further images in it."""

import json
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
import zarr

from napari_evseg.example.mark import titled
from napari_evseg.exports.contents import STAMP_KEY, ExportContents
from napari_evseg.exports.ome_zarr import levels_in, write_ome_zarr
from napari_evseg.store import ngff
from src_models.support.progress import Fractions, converted
from src_models.windows import Box, Pixels

_TILE = 512


def write_ome_tiff(contents: ExportContents, path: Path) -> Fractions[None]:
    """A TIFF takes its levels one after another, so they are first made as a passing OME-Zarr."""
    names = [ngff.TUMOR]
    names += [ngff.COVERAGE] * (not contents.is_complete)
    names += [ngff.TISSUE_CLASSES] * bool(contents.mask.legend)
    mpp, is_example = contents.result.mpp, contents.result.provenance.slide.is_example
    with (
        tempfile.TemporaryDirectory(dir=path.parent, prefix=".") as scratch,
        tifffile.TiffWriter(path, bigtiff=True, ome=True) as tiff,
    ):
        work = write_ome_zarr(contents, Path(scratch), None, "0.4", only=names)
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
                    tile=(_TILE, _TILE),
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
    for strip in Box(0, 0, height, width).cut(_TILE, width):
        pixels = np.asarray(level[strip.slices])
        yield from (pixels[:, left : left + _TILE] for left in range(0, width, _TILE))
