"""The slide behind an image layer, however the layer came to be."""

import os
from typing import Any

from napari_evseg.plugin.layers import source_of
from napari_evseg.slides.opening import open_slide
from napari_evseg.slides.slide import Slide
from napari_evseg.slides.snapshot import snapshot
from src_models.errors import EvsegError


def file_slide(layer: Any) -> Slide | None:
    """Ours, or the file that another reader opened if the layer is the whole of it."""
    if isinstance(source := source_of(layer), Slide):
        return source if tuple(layer.level_shapes[0][:2]) == source.shapes[0] else None
    if not layer.source.path:
        return None
    try:
        slide = open_slide(layer.source.path)
    except EvsegError:
        return None  # The layer's own pixels serve instead.
    if tuple(layer.level_shapes[0][:2]) == slide.shapes[0]:
        return slide
    slide.close()
    return None


def any_slide(layer: Any) -> Slide:
    """It may take seconds, since a layer with no file is copied to one."""
    return file_slide(layer) or snapshot(
        layer.data[0] if layer.multiscale else layer.data, layer.name
    )


def slide_paths(viewer: Any) -> list[str]:
    """Where the open slides are now, which may not be where a result remembers them."""
    found = [
        source.path if isinstance(source := source_of(layer), Slide) else layer.source.path
        for layer in viewer.layers
    ]
    return [os.fspath(path) for path in found if path]
