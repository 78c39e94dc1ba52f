"""The groups and arrays of a result, apart from what they hold."""

import math

import zarr
from zarr.abc.buffer import Buffer
from zarr.abc.store import Store as Files
from zarr.storage import MemoryStore

from napari_evseg.store import ngff
from napari_evseg.store.provenance import KEY, Derivation, Provenance
from napari_evseg.store.window_records import BLOCK, record_type
from src_models.outputs import FEATURE_WIDTH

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
