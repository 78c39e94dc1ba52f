"""Telling layers apart: ours from the user's, and what each of ours shows."""

from functools import cache
from typing import Any

import dask.array as da
import numpy as np
from napari.layers import Image, Labels

from napari_evseg.tiles import owner_of

LayerData = tuple[Any, dict[str, Any], str]
"""A layer as napari's readers give it: its data, its attributes and its type."""
ROLE = "evseg"
"""The metadata key that says which of our layers one is, such as "slide" or "mask"."""
MIN_AREA = "evseg_min_area_mm2"
"""The metadata key of the smallest region to export. File > Save sees only the layers."""
MICRONS = ("um", "um")


@cache
def prepare_for_layers() -> None:
    """A first layer costs napari a second of imports. This pays it on the caller's thread."""
    Labels(da.zeros((2, 2), dtype=np.uint8), cache=False)


def role_of(layer: Any) -> str | None:
    """None for a layer of the user's, which a duplicate of ours is too."""
    return layer.metadata.get(ROLE) if layer.source.parent is None else None


def source_of(layer: Any) -> object:
    """The slide or result that a layer shows, if its data is ours."""
    if not isinstance(layer, Image | Labels):
        return None
    return owner_of(finest_level(layer))


def finest_level(layer: Any) -> Any:
    return layer.data[0] if layer.multiscale else layer.data


def is_slide(layer: Any) -> bool:
    is_picture = isinstance(layer, Image) and layer.rgb and layer.ndim == 2
    return is_picture and layer.metadata.get(ROLE) in (None, "slide")
