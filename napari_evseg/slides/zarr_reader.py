"""OME-Zarr 0.4 and 0.5."""

import hashlib
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import zarr

from napari_evseg.slides.location import Location
from napari_evseg.slides.reader import PixelSize, as_rgb, check_levels, check_size
from src_models.windows import Box, Pixels

_MICRONS = {"nanometer": 1e-3, "micrometer": 1, "millimeter": 1e3, "centimeter": 1e4, "meter": 1e6}
_SAMPLES, _SAMPLE_SIDE = 4, 512


class ZarrReader:
    name = "zarr"

    def __init__(self, path: Location) -> None:
        group = zarr.open_group(path if isinstance(path, Path) else os.fspath(path), mode="r")
        if "bioformats2raw.layout" in _ome(group):
            group = group["0"]  # type: ignore[assignment]  # The others are label and macro.
        if not _ome(group).get("multiscales"):
            raise ValueError("it is a Zarr group, but not an OME-Zarr image")
        image = _ome(group)["multiscales"][0]
        if not all(isinstance(axis, dict) for axis in image.get("axes", [None])):
            raise ValueError("it is older than OME-Zarr 0.4")
        check_levels(len(image["datasets"]))
        self._axes = [
            "c" if axis.get("type") == "channel" else axis["name"].lower() for axis in image["axes"]
        ]
        self._levels: list[Any] = [group[dataset["path"]] for dataset in image["datasets"]]
        self._check_layout()
        y, x = self._axes.index("y"), self._axes.index("x")
        # A file's scales can disagree with its shapes, so only level 0's is read.
        self.shapes = [(level.shape[y], level.shape[x]) for level in self._levels]
        self.tile_shapes = [(level.chunks[y], level.chunks[x]) for level in self._levels]
        check_size(self.shapes, self.tile_shapes)
        self.bounds = Box(0, 0, *self.shapes[0])
        self.stated_sizes: list[PixelSize] = [(_microns(image, y), _microns(image, x))]
        colours = [one.get("color") for one in _ome(group).get("omero", {}).get("channels", [])]
        self._is_bgr = [str(colour).upper() for colour in colours] == ["0000FF", "00FF00", "FF0000"]

    def _check_layout(self) -> None:
        level = self._levels[0]
        if level.dtype.name not in ("uint8", "uint16"):
            raise ValueError(f"it holds {level.dtype} values, not a picture")
        for axis, size in zip(self._axes, level.shape, strict=True):
            if axis == "c" and size > 4:
                raise ValueError(f"it has {size} channels, so it is not H&E")
            if axis not in ("c", "y", "x") and size > 1:
                raise ValueError(f"it has {size} planes along {axis}, and we read one picture")

    def digest(self) -> bytes:
        """Of pixels from all over the coarsest level."""
        digest, (height, width), is_black = hashlib.sha256(), self.shapes[-1], True
        for row, column in np.ndindex(_SAMPLES, _SAMPLES):
            top, left = row * height // _SAMPLES, column * width // _SAMPLES
            box = Box(top, left, top + _SAMPLE_SIDE, left + _SAMPLE_SIDE) & Box(0, 0, height, width)
            with suppress(Exception):  # A bad chunk is reported where it is needed.
                values = self._values(-1, box)
                is_black &= not values.any()
                digest.update(values.tobytes())
        if is_black and len(self.shapes) > 1:
            raise ValueError("it is cut off: its smallest level is empty")
        return digest.digest()

    def read(self, level: int, box: Box) -> Pixels:
        values = self._values(level, box)
        for part in box.cut(*self.tile_shapes[level]):
            if not values[part.within(box)].any((0, 1)).all():
                self._settle_absent(level, part, values[part.within(box)])
        return as_rgb(values[..., ::-1] if self._is_bgr else values, 8 * values.itemsize)

    def _settle_absent(self, level: int, part: Box, values: Any) -> None:
        """An absent chunk reads as 0. The coarsest level tells unscanned from lost."""
        y, x = np.divide(self.shapes[-1], self.shapes[level])
        row, column = int((part.top + part.bottom) / 2 * y), int((part.left + part.right) / 2 * x)
        overview = self._values(-1, Box.cell(row, column))[0, 0]
        if (overview[~values.any((0, 1))] > np.iinfo(values.dtype).max // 2).any():
            raise ValueError("a chunk is missing")
        if not values.any():
            values[:] = np.iinfo(values.dtype).max

    def _values(self, level: int, box: Box) -> Any:
        spans = {"y": box.slices[0], "x": box.slices[1], "c": slice(None)}
        values = self._levels[level][tuple(spans.get(axis, 0) for axis in self._axes)]
        kept = [axis for axis in self._axes if axis in spans]
        return np.atleast_3d(values.transpose([kept.index(axis) for axis in "yxc" if axis in kept]))

    def close(self) -> None:
        """Zarr keeps no file open."""


def _ome(group: Any) -> dict[str, Any]:
    return group.attrs.get("ome") or group.attrs.asdict()


def _microns(image: dict[str, Any], axis: int) -> float:
    steps = image["datasets"][0]["coordinateTransformations"]
    steps = steps + image.get("coordinateTransformations", [])
    scale = np.prod([step["scale"][axis] for step in steps if "scale" in step])
    return float(scale * _MICRONS.get(image["axes"][axis].get("unit"), 0))
