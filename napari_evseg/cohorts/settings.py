"""How the slides of a cohort are segmented, and the models that this takes."""

from __future__ import annotations

from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from src_models.bundles.bundle import open_bundle
from src_models.errors import EvsegError

if TYPE_CHECKING:
    from napari_evseg.engine.cluster import Cluster
    from src_models.inference.model import Model

_MODELS_KEPT = 2


@dataclass(frozen=True)
class Settings:
    """The options of `evseg segment`. With no `model`, each result goes on with its own."""

    model: str | None = None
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


class CannotRun(EvsegError):
    """A fault of the model, the device or the cluster, which would fail every slide."""


class Models(ExitStack):
    """Loads each model when a slide first needs it, and connects to the cluster."""

    def __init__(self, settings: Settings) -> None:
        super().__init__()
        self._settings = settings
        self._loaded: dict[str, Model] = {}
        self.cluster: Cluster | None = None

    def get(self, source: str) -> Model:
        try:
            model = self._loaded.pop(source, None) or self._load(source)
        except EvsegError as error:
            raise CannotRun(str(error)) from error
        self._loaded = dict([*self._loaded.items(), (source, model)][-_MODELS_KEPT:])
        return model

    def _load(self, source: str) -> Model:
        settings = self._settings
        options = settings.device, settings.precision, settings.compile
        if settings.scheduler and not self.cluster:
            from napari_evseg.engine.cluster import Cluster

            self.cluster = self.enter_context(Cluster(settings.scheduler, *options))
        bundle = open_bundle(source)
        from src_models.inference.model import Model

        # With a cluster, this copy only describes the model.
        return Model(bundle, "cpu", "fp32") if self.cluster else Model(bundle, *options)
