"""napari's reader and sample contributions."""

from collections.abc import Callable
from pathlib import Path

from napari_evseg import sample
from napari_evseg.plugin.layers import LayerData, result_layers, slide_layer
from napari_evseg.plugin.tasks import without_freezing
from napari_evseg.results.library import slide_of
from napari_evseg.results.result import open_result
from napari_evseg.results.store import is_result
from napari_evseg.slides.opening import open_slide
from napari_evseg.slides.slide import Slide

Paths = str | list[str]


def get_reader(path: Paths) -> Callable[[Paths], list[LayerData]] | None:
    # napari offers us every folder.
    if any(one.is_dir() and not is_result(one) for one in _listed(path)):
        return None
    return lambda paths: without_freezing(
        lambda: [layer for one in _listed(paths) for layer in read_path(one)]
    )


def read_sample() -> list[LayerData]:
    return without_freezing(lambda: read_path(None))


def read_path(path: Path | None) -> list[LayerData]:
    """A slide, a result over its slide, or the sample. It may take seconds."""
    if path is None:
        return [_ready(open_slide(sample.fetch_sample(), mpp=sample.MPP))]
    if not path.is_dir():
        return [_ready(open_slide(path))]
    result = open_result(path)
    slide = slide_of(result.path)
    return ([_ready(slide)] if slide else []) + result_layers(result)


def _ready(slide: Slide) -> LayerData:
    """napari reads the coarsest level on the GUI thread, so it is cached here."""
    slide.display_levels[-1].compute(scheduler="synchronous")
    return slide_layer(slide)


def _listed(paths: Paths) -> list[Path]:
    return [Path(path) for path in (paths if isinstance(paths, list) else [paths])]
