"""napari's reader and sample contributions."""

import os
from collections.abc import Callable
from pathlib import Path

from napari_evseg import sample
from napari_evseg.plugin.io.annotations import annotation_layers, place_for_annotations
from napari_evseg.plugin.layers.looks import result_layers, slide_layer
from napari_evseg.plugin.layers.sources import LayerData, prepare_for_layers
from napari_evseg.plugin.widgets.waiting import with_progress
from napari_evseg.shapes.annotations import SUFFIXES
from napari_evseg.slides.location import locate
from napari_evseg.slides.opening import is_slide_folder
from napari_evseg.store.store import is_result
from napari_evseg.workspace.opening import open_path
from src_models.support.progress import Steps

Paths = str | list[str]


def get_reader(path: Paths) -> Callable[[Paths], list[LayerData]] | None:
    # napari offers us every folder.
    folders = filter(Path.is_dir, map(Path, _listed(path)))
    if not all(is_result(folder) or is_slide_folder(folder) for folder in folders):
        return None
    return lambda paths: [layer for one in _listed(paths) for layer in _read(one)]


def read_sample() -> list[LayerData]:
    return with_progress(sample.NAME, _layers(None))


def _read(path: str) -> list[LayerData]:
    if path.lower().endswith(SUFFIXES):
        reading = annotation_layers(Path(path), *place_for_annotations())
        return with_progress(Path(path).name, reading)
    return with_progress(locate(path).name, _layers(path))


def _layers(path: str | None) -> Steps[list[LayerData]]:
    prepare_for_layers()
    slide, result = yield from open_path(path)
    return [*([slide_layer(slide)] if slide else []), *(result_layers(result) if result else [])]


def _listed(paths: Paths) -> list[str]:
    return [os.fspath(path) for path in (paths if isinstance(paths, list) else [paths])]
