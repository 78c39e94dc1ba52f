"""How the slides of a run are segmented, and loading the models that this takes."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

from src_models.errors import EvsegError
from src_models.interface import LoadedModel, ModelRequest, ModelSource
from src_models.support.progress import Progress, Steps
from src_models.support.trust import NeedsTrust

if TYPE_CHECKING:
    from napari_evseg.engine.cluster import Cluster

_MODELS_KEPT = 2


@dataclass(frozen=True)
class RunSettings:
    """The options of `evseg segment`, which `Cohort.run` describes."""

    model: ModelRequest = field(default_factory=lambda: ModelRequest(ModelSource()))
    """If it names no model, `choosing.model_for` completes it for each slide."""
    mpp: float | None = None
    series: str | None = None
    threshold: float | None = None
    region: Path | None = None
    detect_tissue: bool = True
    corrections: Path | None = None
    overwrite: bool = False
    scheduler: str | None = None
    fallback_mpp: float | None = None
    """The resolution of the slides that get none in any other way."""


class CannotRun(EvsegError):
    """A fault of the model, the device or the cluster, which would fail every slide."""


def cost_note(request: ModelRequest) -> str:
    """Say what a request's encoder will cost in time and download. Return "" if it adds none."""
    is_loaded = request.given is not None and request.given.spec.source.features
    return "" if is_loaded else str(request.cost() or "")


class ModelPool(ExitStack):
    """Loads each model when a slide first needs it, and connects to the cluster."""

    def __init__(self, scheduler: str | Cluster | None) -> None:
        super().__init__()
        self._address = scheduler if isinstance(scheduler, str) else None
        self.cluster = None if isinstance(scheduler, str) else scheduler
        self._loaded: dict[ModelSource, LoadedModel] = {}

    def get(self, request: ModelRequest) -> Steps[LoadedModel]:
        """Return a request's model. A note on its cost comes before any large download."""
        model = self._loaded.pop(request.source, None)
        if model is None or request.fingerprint not in ("", model.spec.fingerprint):
            model = yield from self._load(request)
        self._loaded = dict([*self._loaded.items(), (request.source, model)][-_MODELS_KEPT:])
        return model

    def _load(self, request: ModelRequest) -> Steps[LoadedModel]:
        # If a result's own model has gone or changed, the slides of other models can go on.
        with nullcontext() if request.fingerprint else _ending_the_run():
            yield Progress("Loading the model", note=cost_note(request))
            if request.fingerprint:
                request.describe()
        with _ending_the_run():
            if self._address and not self.cluster:
                from napari_evseg.engine.cluster import Cluster

                self.cluster = self.enter_context(Cluster(self._address, request))
            if self.cluster:  # This copy is only checked and described.
                request = replace(request, device="cpu", precision="fp32", compile=False)
            return request.load()


@contextmanager
def _ending_the_run() -> Iterator[None]:
    """Turn an error into `CannotRun`. `NeedsTrust` keeps its type, so that the panel can ask."""
    try:
        yield
    except NeedsTrust:
        raise
    except EvsegError as error:
        raise CannotRun(str(error)) from error
