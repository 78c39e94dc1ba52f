"""Writing OME-Zarr, for results and for exports."""

import asyncio
import uuid
from functools import partial
from pathlib import Path
from typing import Any

import zarr
from numcodecs import Blosc
from zarr.abc.buffer import Buffer
from zarr.codecs import BloscCodec
from zarr.storage import LocalStore

from napari_evseg.result import pyramids
from napari_evseg.result.pyramids import COVERAGE, SEGMENTED, TISSUE_CLASSES, TUMOR, UNREADABLE
from napari_evseg.result.records.classes import CLASSES, Legend
from src_models.support.stored import patiently

COMPRESSOR = Blosc("zstd", clevel=1, shuffle=Blosc.NOSHUFFLE)
VERSIONS = ("0.4", "0.5")
_COLOURS = {
    TUMOR: {CLASSES["tumor"].mask_value: (*pyramids.TUMOR_RGB, 255)},
    COVERAGE: {SEGMENTED: (255, 255, 255, 0), UNREADABLE: (*pyramids.UNREADABLE_RGB, 255)},
}
_CHANNELS = {
    "probability": {"probability": "FFFFFF"},
    "slide": {"red": "FF0000", "green": "00FF00", "blue": "0000FF"},
}


class PatientStore(LocalStore):
    """A folder store that tries again when Windows refuses to replace a file that is in use."""

    async def set(self, key: str, value: Buffer) -> None:
        await asyncio.to_thread(self.set_sync, key, value)

    async def set_if_not_exists(self, key: str, value: Buffer) -> None:
        if not await self.exists(key):  # zarr's own needs hard links, which exFAT lacks.
            await self.set(key, value)

    def set_sync(self, key: str, value: Buffer) -> None:
        self.put(key, value.to_bytes())

    def put(self, name: str, data: bytes) -> None:
        self._refuse_if_read_only()
        write_file(self.root / name, data)

    def _refuse_if_read_only(self) -> None:
        if self.read_only:
            raise ValueError(f"{self.root} was opened only for reading")


def write_file(path: Path, data: bytes) -> None:
    """Write a file whole or not at all. It has only one writer, so its draft needs no lock."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f"{path.name}.{uuid.uuid4().hex[:8]}.partial")
    try:
        draft.write_bytes(data)
        patiently(partial(draft.replace, path))
    finally:
        draft.unlink(missing_ok=True)


def create_array(
    group: zarr.Group,
    name: str,
    shape: tuple[int, ...],
    chunks: tuple[int, ...],
    dtype: str = "u1",
    fill_value: int = 0,
) -> zarr.Array[Any]:
    """Create an empty, compressed array in a group of either zarr format."""
    options: dict[str, Any] = {
        "compressors": COMPRESSOR,
        "chunk_key_encoding": {"name": "v2", "separator": "/"},
    }
    if group.metadata.zarr_format == 3:
        codec = BloscCodec(cname="zstd", clevel=1, shuffle="noshuffle")
        options = {"compressors": codec, "dimension_names": list("cyx"[-len(shape) :])}
    options |= {"fill_value": fill_value, "overwrite": True}
    return group.create_array(name, shape=shape, chunks=chunks, dtype=dtype, **options)


def create_levels(
    group: zarr.Group, shape: tuple[int, int], chunk: int, is_rgb: bool = False
) -> list[zarr.Array[Any]]:
    """Create the empty levels of a pyramid, with no OME metadata."""
    colour = (3,) if is_rgb else ()
    return [
        create_array(
            group,
            str(level),
            (*colour, height, width),
            (*colour, min(chunk, height), min(chunk, width)),
            fill_value=255 if is_rgb else 0,
        )
        for level, (height, width) in enumerate(pyramids.level_shapes(*shape))
    ]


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
    colours = _COLOURS | {TISSUE_CLASSES: {kind.code: (*kind.rgb, 255) for kind in legend}}
    names = {path: path.removeprefix("labels/") for path in colours if colours[path]}
    _describe(image.create_group("labels"), {"labels": list(names.values())})
    created = {}
    for path, name in names.items():
        listed = [{"label-value": v, "rgba": list(rgba)} for v, rgba in colours[path].items()]
        label: dict[str, Any] = {"colors": listed, "source": {"image": "../../"}}
        if path == TISSUE_CLASSES:
            label["properties"] = [{"label-value": kind.code, "name": kind.name} for kind in legend]
        group = image.create_group(path)
        created[path] = _create_pyramid(group, name, shape, size, chunk, {"image-label": label})
    return created


def _create_pyramid(
    group: zarr.Group,
    name: str,
    shape: tuple[int, int],
    size: tuple[float, float],
    chunk: int,
    rendering: dict[str, dict[str, Any]],
    is_rgb: bool = False,
) -> list[zarr.Array[Any]]:
    shapes, colour = pyramids.level_shapes(*shape), (3,) if is_rgb else ()
    axes = [{"name": "c", "type": "channel"}] if is_rgb else []
    axes += [{"name": axis, "type": "space", "unit": "micrometer"} for axis in "yx"]
    scales = [
        [1.0] * len(colour) + [side * 2**level for side in size] for level in range(len(shapes))
    ]
    datasets = [
        {"path": str(level), "coordinateTransformations": [{"type": "scale", "scale": scale}]}
        for level, scale in enumerate(scales)
    ]
    version = {"version": "0.4"} if group.metadata.zarr_format == 2 else {}
    multiscale = version | {"name": name, "axes": axes, "datasets": datasets}
    _describe(group, {"multiscales": [multiscale]} | {k: version | v for k, v in rendering.items()})
    return create_levels(group, shape, chunk, is_rgb)


def _describe(group: zarr.Group, metadata: dict[str, Any]) -> None:
    is_newer = group.metadata.zarr_format == 3
    group.update_attributes({"ome": {"version": "0.5", **metadata}} if is_newer else metadata)
