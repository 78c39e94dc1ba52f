"""The OME-Zarr layout of results and exports."""

from typing import Any

import zarr
from numcodecs import Blosc
from zarr.codecs import BloscCodec

from napari_evseg.result.classes import CLASSES, TUMOR_CLASS, Legend

CHUNK = 2048
COARSEST_SIDE = 1024
COMPRESSOR = Blosc("zstd", clevel=1, shuffle=Blosc.NOSHUFFLE)
VERSIONS = ("0.4", "0.5")
PROBABILITY, TUMOR, COVERAGE = "", "labels/tumor", "labels/coverage"
TISSUE_CLASSES = "labels/classes"
NOT_LOOKED_AT, SEGMENTED, UNREADABLE = 0, 1, 2

# With any blue in it, the tint would look like bare H&E to red-green colour-blind eyes.
TUMOR_RGB = TUMOR_CLASS.rgb
TUMOR_OPACITY = 0.45
UNREADABLE_RGB = (255, 140, 0)
_COLOURS = {
    TUMOR: {CLASSES["tumor"].mask_value: (*TUMOR_RGB, 255)},
    COVERAGE: {SEGMENTED: (255, 255, 255, 0), UNREADABLE: (*UNREADABLE_RGB, 255)},
}
_CHANNELS = {
    "probability": {"probability": "FFFFFF"},
    "slide": {"red": "FF0000", "green": "00FF00", "blue": "0000FF"},
}


def level_shapes(height: int, width: int) -> list[tuple[int, int]]:
    """The height and width of each level of a pyramid, finest first. There are at least two."""
    shapes = [(height, width)]
    while len(shapes) < 2 or max(shapes[-1]) > COARSEST_SIDE:
        shapes.append((-(-shapes[-1][0] // 2), -(-shapes[-1][1] // 2)))
    return shapes


def create_array(
    group: zarr.Group,
    name: str,
    shape: tuple[int, ...],
    chunks: tuple[int, ...],
    dtype: str = "u1",
    fill_value: int = 0,
) -> zarr.Array[Any]:
    options: dict[str, Any] = {
        "compressors": COMPRESSOR,
        "chunk_key_encoding": {"name": "v2", "separator": "/"},
    }
    if group.metadata.zarr_format == 3:
        codec = BloscCodec(cname="zstd", clevel=1, shuffle="noshuffle")
        options = {"compressors": codec, "dimension_names": list("cyx"[-len(shape) :])}
    options |= {"fill_value": fill_value, "overwrite": True}
    return group.create_array(name, shape=shape, chunks=chunks, dtype=dtype, **options)


def create_image(
    group: zarr.Group,
    name: str,
    shape: tuple[int, int],
    size: tuple[float, float],
    chunk: int,
    title: str | None = None,
) -> list[zarr.Array[Any]]:
    """Create the empty levels of an image, with its OME metadata.

    `name` is `probability` or `slide`, and `size` is microns per pixel along y and x.
    """
    window = {"min": 0, "max": 255, "start": 0, "end": 255}
    channels = [
        {"label": label, "color": colour, "active": True, "window": window}
        for label, colour in _CHANNELS[name].items()
    ]
    rendering = {"channels": channels, "rdefs": {"model": "color"}}
    is_rgb = name == "slide"
    return _create_pyramid(group, title or name, shape, size, chunk, {"omero": rendering}, is_rgb)


def create_labels(
    image: zarr.Group,
    shape: tuple[int, int],
    size: tuple[float, float],
    chunk: int,
    legend: Legend = (),
) -> dict[str, list[zarr.Array[Any]]]:
    """Create the empty label pyramids of an image, and return them by path.

    They are the tumor, the coverage and, if there is a `legend`, the tissue classes.
    """
    colours = _COLOURS | {TISSUE_CLASSES: {one.code: (*one.rgb, 255) for one in legend}}
    names = {path: path.removeprefix("labels/") for path in colours if colours[path]}
    _describe(image.create_group("labels"), {"labels": list(names.values())})
    pyramids = {}
    for path, name in names.items():
        listed = [{"label-value": v, "rgba": list(rgba)} for v, rgba in colours[path].items()]
        label: dict[str, Any] = {"colors": listed, "source": {"image": "../../"}}
        if path == TISSUE_CLASSES:
            label["properties"] = [{"label-value": one.code, "name": one.name} for one in legend]
        group = image.create_group(path)
        pyramids[path] = _create_pyramid(group, name, shape, size, chunk, {"image-label": label})
    return pyramids


def _create_pyramid(
    group: zarr.Group,
    name: str,
    shape: tuple[int, int],
    size: tuple[float, float],
    chunk: int,
    rendering: dict[str, dict[str, Any]],
    is_rgb: bool = False,
) -> list[zarr.Array[Any]]:
    shapes, colour = level_shapes(*shape), (3,) * is_rgb
    axes = [{"name": "c", "type": "channel"}] * is_rgb
    axes += [{"name": axis, "type": "space", "unit": "micrometer"} for axis in "yx"]
    scales = [[1.0] * is_rgb + [side * 2**level for side in size] for level in range(len(shapes))]
    datasets = [
        {"path": str(level), "coordinateTransformations": [{"type": "scale", "scale": scale}]}
        for level, scale in enumerate(scales)
    ]
    version = {"version": "0.4"} if group.metadata.zarr_format == 2 else {}
    multiscale = version | {"name": name, "axes": axes, "datasets": datasets}
    _describe(group, {"multiscales": [multiscale]} | {k: version | v for k, v in rendering.items()})
    return [
        create_array(
            group,
            str(level),
            (*colour, height, width),
            (*colour, min(chunk, height), min(chunk, width)),
            fill_value=255 * is_rgb,
        )
        for level, (height, width) in enumerate(shapes)
    ]


def _describe(group: zarr.Group, metadata: dict[str, Any]) -> None:
    is_newer = group.metadata.zarr_format == 3
    group.update_attributes({"ome": {"version": "0.5", **metadata}} if is_newer else metadata)
