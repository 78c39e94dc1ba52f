"""Exports, from the Export step and from napari's File > Save."""

import os
from pathlib import Path
from typing import Any

import napari
from napari.utils.notifications import show_warning

from napari_evseg.exports.export import Exported, Options, export_result
from napari_evseg.plugin.layers.sources import MIN_AREA, LayerData, source_of
from napari_evseg.plugin.widgets.waiting import with_progress
from napari_evseg.results.result import Result
from napari_evseg.slides.slide import Slide
from napari_evseg.tiles import owner_of
from src_models.errors import EvsegError
from src_models.support.outputs import InTheWay


def write_layers(path: str, layers: list[LayerData], ngff: str = "0.4") -> list[str]:
    """If the slide's layer is among them, OME-Zarr holds the slide too."""
    owners = [owner_of(data[0] if look.get("multiscale") else data) for data, look, _ in layers]
    ours = [(o, one[1]) for o, one in zip(owners, layers, strict=True) if isinstance(o, Result)]
    if len({result.path for result, _ in ours}) != 1:
        raise EvsegError(f"{path}: EvSeg saves one result. Select its tumor layer, and save that.")
    with_image = any(
        look.get("rgb") or isinstance(owner, Slide)
        for owner, (_, look, _) in zip(owners, layers, strict=True)
    )
    min_area_mm2 = max(look["metadata"].get(MIN_AREA, 0) for _, look in ours)
    options = Options(None, min_area_mm2, with_image, ngff, _open_slides())
    exported = _export(ours[0][0], Path(path), options)
    for warning in exported.warnings:
        show_warning(warning)
    return [path]


def write_layers_05(path: str, layers: list[LayerData]) -> list[str]:
    return write_layers(path, layers, "0.5")


def _export(result: Result, path: Path, options: Options) -> Exported:
    try:
        return with_progress(path.name, export_result(result, path.absolute(), options))
    except InTheWay as refusal:  # napari does not tell whether anyone has agreed to replace it.
        remedy = "Choose another name, or replace it from the Export step."
        raise EvsegError(f"{refusal.finding} {remedy}") from None


def _open_slides() -> list[str]:
    """Where the viewer's slides are now, which may not be where a result remembers them."""
    viewer: Any = napari.current_viewer()
    found = [
        source.path if isinstance(source := source_of(layer), Slide) else layer.source.path
        for layer in (viewer.layers if viewer else ())
    ]
    return [os.fspath(path) for path in found if path]
