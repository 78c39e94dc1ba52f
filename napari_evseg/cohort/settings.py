"""How the slides of a cohort are segmented, and the models that this takes."""

from __future__ import annotations

from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from src_models.errors import EvsegError
from src_models.evseg.bundle import open_bundle
from src_models.interface import request_model

if TYPE_CHECKING:
    from napari_evseg.engine.cluster import Cluster
    from src_models.evseg.inference.model import Model

_MODELS_KEPT = 2


@dataclass(frozen=True)
class RunSettings:
    """The options of `evseg segment`, which `Cohort.run` describes."""

    model: Model | str | None = None
    mpp: float | None = None
    series: str | None = None
    threshold: float | None = None
    region: Path | None = None
    detect_tissue: bool = True
    corrections: Path | None = None
    overwrite: bool = False
    device: str | None = None
    precision: str = "auto"
    compile: bool = False
    scheduler: str | None = None
    fallback_mpp: float | None = None
    """The resolution of the slides that get none in any other way."""

    @property
    def model_source(self) -> str | None:
        """The name or folder of the model that was asked for, if one was."""
        model = self.model
        return model if model is None or isinstance(model, str) else model.bundle.source


class CannotRun(EvsegError):
    """A fault of the model, the device or the cluster, which would fail every slide."""


class ModelPool(ExitStack):
    """Loads each model when a slide first needs it, and connects to the cluster."""

    def __init__(self, settings: RunSettings) -> None:
        super().__init__()
        self._scheduler = settings.scheduler
        self._options = settings.device, settings.precision, settings.compile
        self._loaded: dict[str, Model] = {}
        self.cluster: Cluster | None = None
        if (given := settings.model) is not None and not isinstance(given, str):
            self._loaded[given.bundle.source] = given
            self._options = settings.device, given.asked_precision, settings.compile

    def get(self, source: str) -> Model:
        try:
            if self._scheduler and not self.cluster:
                from napari_evseg.engine.cluster import Cluster

                device, precision, compile = self._options
                request = request_model(device=device, precision=precision, compile=compile)
                self.cluster = self.enter_context(Cluster(self._scheduler, request))
            model = self._loaded.pop(source, None) or self._load(source)
        except EvsegError as error:
            raise CannotRun(str(error)) from error
        self._loaded = dict([*self._loaded.items(), (source, model)][-_MODELS_KEPT:])
        return model

    def _load(self, source: str) -> Model:
        bundle = open_bundle(source)  # A wrong name fails before torch is imported.
        from src_models.evseg.inference.model import Model

        # With a cluster, this copy only describes the model.
        return Model(bundle, "cpu", "fp32") if self.cluster else Model(bundle, *self._options)
