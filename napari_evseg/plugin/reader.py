"""napari's reader and sample contributions."""

import os
from collections.abc import Callable
from pathlib import Path

from napari_evseg import sample
from napari_evseg.plugin.annotation_layers import annotation_layers, place_for_annotations
from napari_evseg.plugin.layers import LayerData, prepare_for_layers, result_layers, slide_layer
from napari_evseg.plugin.waiting import with_progress
from napari_evseg.results.library import slide_of
from napari_evseg.results.result import open_result
from napari_evseg.shapes.annotations import SUFFIXES
from napari_evseg.slides.location import locate
from napari_evseg.slides.opening import is_slide_folder, open_slide
from napari_evseg.slides.slide import Slide
from napari_evseg.store.store import is_result
from src_models.support.progress import Steps, staged, with_downloads

Paths = str | list[str]


def get_reader(path: Paths) -> Callable[[Paths], list[LayerData]] | None:
    # napari offers us every folder.
    folders = filter(Path.is_dir, map(Path, _listed(path)))
    if not all(is_result(folder) or is_slide_folder(folder) for folder in folders):
        return None
    return lambda paths: [layer for one in _listed(paths) for layer in _read(one)]


def read_sample() -> list[LayerData]:
    return with_progress(sample.NAME, read_path(None))


def read_path(
    path: str | os.PathLike[str] | None, series: int | None = None
) -> Steps[list[LayerData]]:
    """A slide, a result over its slide, or the sample."""
    prepare_for_layers()
    if path is None:
        opened = yield from with_downloads("Opening the sample", sample.open_sample)
        return [(yield from ready_layer(opened))]
    if not is_result(Path(path)):
        return [(yield from ready_layer(open_slide(path, series=series)))]
    result = open_result(path)
    slide = slide_of(result.path)
    return ([(yield from ready_layer(slide))] if slide else []) + result_layers(result)


def _read(path: str) -> list[LayerData]:
    if path.lower().endswith(SUFFIXES):
        return with_progress(
            Path(path).name, annotation_layers(Path(path), *place_for_annotations())
        )
    return with_progress(locate(path).name, read_path(path))


def ready_layer(slide: Slide) -> Steps[LayerData]:
    """napari reads the coarsest level on the GUI thread, so it is cached here."""
    yield from staged("Building a pyramid", slide.tiles.prepare())
    slide.display_levels[-1].compute(scheduler="synchronous")
    _ = slide.fingerprint, slide.notes  # Their first use reads from the file.
    return slide_layer(slide)


def _listed(paths: Paths) -> list[str]:
    return [os.fspath(path) for path in (paths if isinstance(paths, list) else [paths])]
