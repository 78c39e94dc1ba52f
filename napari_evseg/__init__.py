"""Tumor segmentation of whole-slide H&E images. `__all__` is the public interface."""

from importlib import import_module
from typing import TYPE_CHECKING

import src_models  # noqa: F401 (turns the telemetry of other libraries off)

if TYPE_CHECKING:
    from napari_evseg.api.cells import count_cells
    from napari_evseg.api.models import evaluate, load_model, train
    from napari_evseg.api.results import export, find, measure, measure_spots
    from napari_evseg.api.segmenting import segment
    from napari_evseg.api.teaching import teach
    from napari_evseg.cohort.cohort import Cohort
    from napari_evseg.cohort.rows import CohortRow
    from napari_evseg.cohort.running import SlideFailed, SlideFinished, SlideProgress
    from napari_evseg.result.regions import Region
    from napari_evseg.result.result import Result, open_result
    from napari_evseg.slides.opening import open_slide
    from napari_evseg.slides.slide import Slide
    from src_models.errors import EvsegError
    from src_models.spec import ModelSpec, Prediction, SegmentationModel

__all__ = [
    "Cohort",
    "CohortRow",
    "EvsegError",
    "ModelSpec",
    "Prediction",
    "Region",
    "Result",
    "SegmentationModel",
    "Slide",
    "SlideFailed",
    "SlideFinished",
    "SlideProgress",
    "count_cells",
    "evaluate",
    "export",
    "find",
    "load_model",
    "measure",
    "measure_spots",
    "open_result",
    "open_slide",
    "segment",
    "teach",
    "train",
]

# Imported on first use, so that plugin discovery and `evseg --help` stay quick.
_MODULES = {
    "Cohort": "napari_evseg.cohort.cohort",
    "CohortRow": "napari_evseg.cohort.rows",
    "EvsegError": "src_models.errors",
    "ModelSpec": "src_models.spec",
    "Prediction": "src_models.spec",
    "Region": "napari_evseg.result.regions",
    "Result": "napari_evseg.result.result",
    "SegmentationModel": "src_models.spec",
    "Slide": "napari_evseg.slides.slide",
    "SlideFailed": "napari_evseg.cohort.running",
    "SlideFinished": "napari_evseg.cohort.running",
    "SlideProgress": "napari_evseg.cohort.running",
    "count_cells": "napari_evseg.api.cells",
    "evaluate": "napari_evseg.api.models",
    "export": "napari_evseg.api.results",
    "find": "napari_evseg.api.results",
    "load_model": "napari_evseg.api.models",
    "measure": "napari_evseg.api.results",
    "measure_spots": "napari_evseg.api.results",
    "open_result": "napari_evseg.result.result",
    "open_slide": "napari_evseg.slides.opening",
    "segment": "napari_evseg.api.segmenting",
    "teach": "napari_evseg.api.teaching",
    "train": "napari_evseg.api.models",
}

if not TYPE_CHECKING:  # A type checker that saw this would accept any misspelt name.

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(_MODULES[name]), name)


def __dir__() -> list[str]:
    return __all__
