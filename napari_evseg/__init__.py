"""Tumor segmentation of whole-slide H&E images. `__all__` is the public interface."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from napari_evseg.api import evaluate, export, load_model, segment, train
    from napari_evseg.evidence.regions import Region
    from napari_evseg.results.result import Result, open_result
    from napari_evseg.slides.opening import open_slide
    from napari_evseg.slides.slide import Slide
    from src_models.errors import EvsegError

__all__ = [
    "EvsegError",
    "Region",
    "Result",
    "Slide",
    "evaluate",
    "export",
    "load_model",
    "open_result",
    "open_slide",
    "segment",
    "train",
]

# Imported on first use, so that plugin discovery and `evseg --help` stay quick.
_HOMES = {
    "EvsegError": "src_models.errors",
    "Region": "napari_evseg.evidence.regions",
    "Result": "napari_evseg.results.result",
    "open_result": "napari_evseg.results.result",
    "Slide": "napari_evseg.slides.slide",
    "open_slide": "napari_evseg.slides.opening",
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_HOMES.get(name, "napari_evseg.api")), name)


def __dir__() -> list[str]:
    return __all__
