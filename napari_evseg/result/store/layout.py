"""The groups and arrays of a result."""

import math
from enum import IntEnum
from typing import Any

import numpy as np
import zarr
from numpy.typing import NDArray
from zarr.abc.buffer import Buffer
from zarr.abc.store import Store as Files
from zarr.storage import MemoryStore

from napari_evseg.result import ngff
from napari_evseg.result.provenance import KEY, Derivation, Provenance
from src_models.config import MASK_STRIDE
from src_models.outputs import FEATURE_WIDTH, output_type
from src_models.windows import Pixels

# What `evseg/windows` holds of each window. The layout is part of the result format.

WindowRecords = NDArray[Any]
BLOCK = 4
"""Windows along a side of a block: the unit of work, and one chunk of `evseg/windows`."""


class State(IntEnum):
    """How far one window has come."""

    PENDING = 0
    GLASS = 1
    RUN = 2
    UNREADABLE = 3
    """Some or all of its pixels could not be decoded. The rest has been run."""


def record_type(provenance: Provenance) -> np.dtype[np.void]:
    """The fields of a window's record. Its features are kept apart, in the feature map."""
    window, model = provenance.settings.window, provenance.model
    flag_bytes = -(-((window // MASK_STRIDE) ** 2) // 8)
    outputs = output_type(window, model.text_width, familiarity=model.knows_familiarity)
    return np.dtype([("state", "u1"), ("unreadable", "u1", (flag_bytes,)), ("outputs", outputs)])


def has_outputs(states: Pixels) -> NDArray[np.bool_]:
    return states >= State.RUN


def pack_unreadable(unreadable: NDArray[np.bool_], window: int) -> Pixels:
    """A window's unreadable pixels as bits, one for each cell of the model's coarse output."""
    padded = np.pad(unreadable, [(0, window - size) for size in unreadable.shape])
    side = window // MASK_STRIDE
    return np.packbits(padded.reshape(side, MASK_STRIDE, side, MASK_STRIDE).any((1, 3)))


def unpack_unreadable(packed: Pixels, window: int) -> NDArray[np.bool_]:
    side = window // MASK_STRIDE
    flags = np.unpackbits(packed, count=side**2).reshape(side, side).view(bool)
    return flags.repeat(MASK_STRIDE, 0).repeat(MASK_STRIDE, 1)


# The groups and arrays of a result, apart from what they hold.

WINDOWS, STATES, TISSUE, CELLS, FEATURES, FAMILIARITY, BANK = (
    f"{KEY}/{name}"
    for name in ("windows", "states", "tissue", "cells", "features", "familiarity", "bank")
)
POSITIVE, NEGATIVE = f"{BANK}/positive", f"{BANK}/negative"
PYRAMIDS = ngff.PROBABILITY, ngff.COVERAGE, ngff.TUMOR
SURVEYED = CELLS, POSITIVE, NEGATIVE
"""The arrays whose shapes do not follow from the provenance."""
FEATURE_CHUNK = 128
"""Cells along a side: 1 MB, which is quick to write again for each block, and makes few files."""


def create_layout(files: Files, provenance: Provenance, derivation: Derivation) -> zarr.Group:
    """Create the groups and empty arrays whose shapes follow from the provenance."""
    root = zarr.create_group(files, zarr_format=2, attributes={KEY: provenance.model_dump()})
    grid, model = provenance.grid, provenance.model
    image = grid.image.shape, (provenance.settings.mpp,) * 2, ngff.CHUNK
    ngff.create_image(root, "probability", *image)
    ngff.create_labels(root, *image, derivation.legend)
    root[ngff.TUMOR].update_attributes(derivation.as_attribute())
    root.create_group(KEY, attributes={"runs": []})
    root.create_group(BANK)
    shape, record_bytes = grid.windows.shape, record_type(provenance).itemsize
    ngff.create_array(root, WINDOWS, (*shape, record_bytes), (BLOCK, BLOCK, record_bytes))
    ngff.create_array(root, STATES, shape, shape)
    ngff.create_array(root, TISSUE, shape, shape)
    if model.knows_familiarity:
        ngff.create_array(root, FAMILIARITY, (*shape, 2), (*shape, 2), "<f2")
    if model.feature_side:
        cells = feature_shape(provenance)
        chunk = (min(FEATURE_CHUNK, size) for size in cells)
        ngff.create_array(root, FEATURES, (*cells, FEATURE_WIDTH), (*chunk, FEATURE_WIDTH), "i1")
    return root


def metadata_files(provenance: Provenance, derivation: Derivation) -> dict[str, bytes]:
    """The content of each file that `create_layout` writes, by its path in the result."""
    files: dict[str, Buffer] = {}
    create_layout(MemoryStore(files), provenance, derivation)
    return {name: content.to_bytes() for name, content in files.items()}


def feature_shape(provenance: Provenance) -> tuple[int, int]:
    """The rows and columns of cells in the feature map."""
    side, window = provenance.model.feature_side, provenance.settings.window
    return math.ceil(provenance.height * side / window), math.ceil(provenance.width * side / window)


def level_name(pyramid: str, level: int) -> str:
    return f"{pyramid}/{level}".lstrip("/")


def pyramid_names(has_classes: bool) -> list[str]:
    return [*PYRAMIDS, *[ngff.TISSUE_CLASSES] * has_classes]


def array_names(provenance: Provenance, has_classes: bool = False) -> list[str]:
    levels = range(len(ngff.level_shapes(provenance.height, provenance.width)))
    return [
        *(level_name(pyramid, level) for pyramid in pyramid_names(has_classes) for level in levels),
        *(WINDOWS, STATES, TISSUE, *SURVEYED),
        *[FAMILIARITY] * provenance.model.knows_familiarity,
        *[FEATURES] * bool(provenance.model.feature_side),
    ]


def metadata_names(provenance: Provenance, has_classes: bool = False) -> list[str]:
    """The files that describe the groups and arrays. An array's empty `.zattrs` is not needed."""
    groups = "labels", ngff.TUMOR, ngff.COVERAGE, KEY, BANK, *[ngff.TISSUE_CLASSES] * has_classes
    return [
        ".zgroup",
        *(f"{group}/{file}" for group in groups for file in (".zgroup", ".zattrs")),
        *(f"{array}/.zarray" for array in array_names(provenance, has_classes)),
    ]
