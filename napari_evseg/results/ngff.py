"""The OME-Zarr 0.4 layout of a result."""

from typing import Any

import zarr
from numcodecs import Blosc

CHUNK = 2048
COARSEST_SIDE = 1024
PROBABILITY, TUMOR, COVERAGE = "", "labels/tumor", "labels/coverage"
NOT_LOOKED_AT, SEGMENTED, UNREADABLE = 0, 1, 2

TUMOR_RGB = (0, 230, 118)
_COLOURS = {
    TUMOR: {1: (*TUMOR_RGB, 255)},
    COVERAGE: {SEGMENTED: (255, 255, 255, 0), UNREADABLE: (255, 140, 0, 255)},
}


def level_shapes(height: int, width: int) -> list[tuple[int, int]]:
    shapes = [(height, width)]
    while len(shapes) < 2 or max(shapes[-1]) > COARSEST_SIDE:
        shapes.append((-(-shapes[-1][0] // 2), -(-shapes[-1][1] // 2)))
    return shapes


def create_array(
    group: zarr.Group, name: str, shape: tuple[int, ...], chunks: tuple[int, ...], dtype: str = "u1"
) -> zarr.Array[Any]:
    return group.create_array(
        name,
        shape=shape,
        chunks=chunks,
        dtype=dtype,
        fill_value=0,
        compressors=Blosc("zstd", clevel=1, shuffle=Blosc.NOSHUFFLE),
        chunk_key_encoding={"name": "v2", "separator": "/"},
    )


def create_pyramids(root: zarr.Group, height: int, width: int, mpp: float) -> None:
    shapes = level_shapes(height, width)
    root.create_group("labels", attributes={"labels": ["tumor", "coverage"]})
    for path in (PROBABILITY, TUMOR, COVERAGE):
        group = root.create_group(path) if path else root
        for level, shape in enumerate(shapes):
            create_array(group, str(level), shape, (min(CHUNK, shape[0]), min(CHUNK, shape[1])))
        name = path.removeprefix("labels/") or "probability"
        rendering = _label_metadata(_COLOURS[path]) if path else _channel_metadata()
        group.update_attributes({"multiscales": [_multiscale(name, len(shapes), mpp)], **rendering})


def _multiscale(name: str, levels: int, mpp: float) -> dict[str, Any]:
    return {
        "version": "0.4",
        "name": name,
        "axes": [{"name": axis, "type": "space", "unit": "micrometer"} for axis in "yx"],
        "datasets": [
            {
                "path": str(level),
                "coordinateTransformations": [{"type": "scale", "scale": [mpp * 2**level] * 2}],
            }
            for level in range(levels)
        ],
    }


def _label_metadata(colours: dict[int, tuple[int, int, int, int]]) -> dict[str, Any]:
    listed = [{"label-value": value, "rgba": list(rgba)} for value, rgba in colours.items()]
    return {"image-label": {"version": "0.4", "colors": listed, "source": {"image": "../../"}}}


def _channel_metadata() -> dict[str, Any]:
    window = {"min": 0, "max": 255, "start": 0, "end": 255}
    channel = {"label": "probability", "color": "FFFFFF", "active": True, "window": window}
    return {"omero": {"version": "0.4", "channels": [channel]}}
