"""The groups and arrays of a result: their names, their shapes and their metadata."""

import json
import math
from pathlib import Path
from typing import Any

import zarr
from zarr.abc.buffer import Buffer
from zarr.abc.store import Store as Files
from zarr.storage import MemoryStore

from napari_evseg.result import ngff, pyramids
from napari_evseg.result.errors import RESTORE, reading
from napari_evseg.result.records.provenance import Derivation, Provenance
from napari_evseg.result.records.windows import BLOCK, record_type
from src_models.outputs import FEATURE_WIDTH
from src_models.support.stored import patiently

KEY = "evseg"
"""The name of our own group in a result, and of our own attribute in the others."""
WINDOWS, STATES, TISSUE, CELLS, FEATURES, FAMILIARITY, BANK = (
    f"{KEY}/{name}"
    for name in ("windows", "states", "tissue", "cells", "features", "familiarity", "bank")
)
POSITIVE, NEGATIVE = f"{BANK}/positive", f"{BANK}/negative"
STATES_CHUNK, DERIVATION = f"{STATES}/0/0", f"{pyramids.TUMOR}/.zattrs"
SURVEYED = CELLS, POSITIVE, NEGATIVE
"""The arrays whose shapes do not follow from the provenance."""
KEEPING_ZEROS = WINDOWS, STATES, FEATURES, FAMILIARITY
"""The arrays in which a chunk gets a file even if only zeros are written to it."""
FEATURE_CHUNK = 128
"""Cells along a side: 1 MB, which is quick to write again for each block, and makes few files."""


def create_layout(files: Files, provenance: Provenance, derivation: Derivation) -> zarr.Group:
    """Create the groups and empty arrays whose shapes follow from the provenance."""
    root = zarr.create_group(files, zarr_format=2, attributes={KEY: provenance.model_dump()})
    grid, model = provenance.grid, provenance.model
    image = grid.image.shape, (provenance.settings.mpp,) * 2, pyramids.CHUNK
    ngff.create_image(root, "probability", *image)
    ngff.create_labels(root, *image, derivation.legend)
    root[pyramids.TUMOR].update_attributes({KEY: derivation.model_dump(mode="json")})
    root.create_group(KEY, attributes={"runs": []})
    if model.has_evidence:
        root.create_group(BANK)
    if model.tissue_classes:
        group = root.create_group(pyramids.MODEL_CLASSES)
        ngff.create_levels(group, grid.image.shape, pyramids.CHUNK)
    shape, record_bytes = grid.windows.shape, record_type(model, grid.window).itemsize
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
    """Return the content of each file that `create_layout` writes, by its path in the result."""
    files: dict[str, Buffer] = {}
    create_layout(MemoryStore(files), provenance, derivation)
    return {name: content.to_bytes() for name, content in files.items()}


def feature_shape(provenance: Provenance) -> tuple[int, int]:
    """Return the rows and columns of cells in the feature map."""
    side, window = provenance.model.feature_side, provenance.settings.window
    return math.ceil(provenance.height * side / window), math.ceil(provenance.width * side / window)


def level_name(pyramid: str, level: int) -> str:
    return f"{pyramid}/{level}".lstrip("/")


def label_names(has_classes: bool) -> list[str]:
    """List the pyramids that follow from the threshold and the log."""
    return [pyramids.TUMOR, pyramids.TISSUE_CLASSES] if has_classes else [pyramids.TUMOR]


def painted_names(provenance: Provenance) -> list[str]:
    """List the pyramids that follow from the window records alone."""
    names = [pyramids.PROBABILITY, pyramids.COVERAGE]
    return [*names, pyramids.MODEL_CLASSES] if provenance.model.tissue_classes else names


def pyramid_names(provenance: Provenance, has_classes: bool) -> list[str]:
    return [*painted_names(provenance), *label_names(has_classes)]


def array_names(provenance: Provenance, has_classes: bool) -> list[str]:
    levels = range(len(pyramids.level_shapes(provenance.height, provenance.width)))
    stored = pyramid_names(provenance, has_classes)
    names = [level_name(name, level) for name in stored for level in levels]
    names += WINDOWS, STATES, TISSUE, CELLS
    if provenance.model.has_evidence:
        names += POSITIVE, NEGATIVE
    if provenance.model.knows_familiarity:
        names.append(FAMILIARITY)
    if provenance.model.feature_side:
        names.append(FEATURES)
    return names


def metadata_names(provenance: Provenance, has_classes: bool) -> list[str]:
    """List the files that describe the groups and arrays, less the arrays' empty `.zattrs`."""
    groups = ["labels", *filter(None, pyramid_names(provenance, has_classes)), KEY]
    if provenance.model.has_evidence:
        groups.append(BANK)
    return [
        ".zgroup",
        *(f"{group}/{file}" for group in groups for file in (".zgroup", ".zattrs")),
        *(f"{array}/.zarray" for array in array_names(provenance, has_classes)),
    ]


def own_attributes(group: Path) -> Any:
    """Read this program's entry in the attributes of a zarr group."""
    return json.loads(patiently((group / ".zattrs").read_bytes))[KEY]


def read_derivation(result: Path) -> Derivation:
    """Read what a result's stored mask shows."""
    with reading(result, RESTORE, DERIVATION):
        return Derivation.model_validate(own_attributes(result / pyramids.TUMOR))
