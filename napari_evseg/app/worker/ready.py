"""The model and the slide that the worker holds ready, so that Segment starts at once."""

import threading
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from importlib import import_module

import numpy as np

from napari_evseg.app.worker.messages import Forecast
from napari_evseg.cohort.settings import cost_note
from napari_evseg.slides.opening import open_slide
from napari_evseg.slides.slide import Slide
from napari_evseg.slides.tissue import detect_tissue
from src_models.adapters.checked import CheckedModel
from src_models.errors import EvsegError
from src_models.interface import LoadedModel, ModelRequest, ModelSpec, SegmentationModel
from src_models.support.downloads import NotDownloaded, no_downloads
from src_models.support.progress import Progress, Steps, staged, with_downloads

Place = tuple[str, int | None]
"""A slide's path, and its scene."""
_HEARTBEAT_SECONDS = 0.2
_LOADING = "Loading the model"


class ReadyModel:
    """The one model that the worker holds. It is loaded before the click where that is free."""

    def __init__(self) -> None:
        self.loading = threading.RLock()
        """Held while torch's libraries are imported, or a model is built."""
        self._model: LoadedModel | None = None
        self._device: str | None = None
        self._runs = 0

    def prepare(self, request: ModelRequest) -> Forecast:
        """Load and warm a model with no download. An encoder for features is only estimated."""
        with self.loading, no_downloads():
            import_module("src_models.evseg.inference.model")  # Most of the wait, for any model.
            try:
                if cost := cost_note(request):
                    return Forecast(cost=cost)
                if not self._runs and not self._holds(request.describe(), request.device):
                    model = self.load(request)
                    # A lane's first batch is slow: it allocates memory and chooses its kernels.
                    count, side = model.lanes * model.batch_size, model.spec.window
                    model.infer(np.zeros((count, side, side, 3), np.uint8))
            except NotDownloaded as missing:
                return Forecast(download=missing.name)
        return Forecast()

    def for_run(self, request: ModelRequest) -> Steps[LoadedModel]:
        """Return a run's model. A note on its cost comes before any large download."""

        def estimate() -> str:
            with self.loading:
                return cost_note(request)

        if request.source.features:
            yield Progress(_LOADING, note=(yield from with_downloads(_LOADING, estimate)))
        return (yield from with_downloads(_LOADING, lambda: self.load(request)))

    def load(self, request: ModelRequest) -> LoadedModel:
        """Return the model that is held if it is the request's, or load that in its place."""
        with self.loading:
            if not self._holds(request.describe(), request.device):
                self._model = None  # Frees the old one first.
                self._model, self._device = request.load(), request.device
            assert self._model
            return self._model

    def for_queries(self, request: ModelRequest) -> SegmentationModel:
        """Return the segmenter of a request with no features, and leave a run its model."""
        with self.loading:
            held, spec = self._model, request.describe()
            segmenter = held.model if isinstance(held, CheckedModel) else held
            if segmenter and segmenter.spec == spec:
                return segmenter
            if self._runs:  # Two models on one Apple GPU would kill the process.
                return replace(request, device="cpu").load()
            return self.load(replace(request, device=self._device))

    @contextmanager
    def running(self) -> Iterator[None]:
        """Mark a run as going. Meanwhile, nothing but another run replaces its model."""
        self._runs += 1
        try:
            yield
        finally:
            self._runs -= 1

    def _holds(self, spec: ModelSpec, device: str | None) -> bool:
        return self._model is not None and (self._model.spec, self._device) == (spec, device)


class ReadySlide:
    """The slide on screen, open and with its tissue found. A run takes it, and gives it back."""

    def __init__(self) -> None:
        self._kept: tuple[Place, Slide] | None = None
        self._lock = threading.Lock()
        self._progress = Progress("Opening the slide")

    def prepare(self, place: Place, pixel_size: tuple[float, float]) -> Steps[None]:
        """Open a slide and find its tissue, which the slide then remembers for the run."""
        with self._lock:
            slide = self._open(place)
            slide.pixel_size, self._kept = pixel_size, (place, slide)
            with closing(_survey(slide)) as events:
                for self._progress in events:
                    yield self._progress

    def take(self, place: Place) -> Steps[Slide]:
        """Return the open slide. If it is being prepared, wait, and pass that progress on."""
        while not self._lock.acquire(timeout=_HEARTBEAT_SECONDS):
            yield self._progress
        try:
            return self._open(place)
        finally:
            self._lock.release()

    def keep(self, place: Place, slide: Slide) -> None:
        with self._lock:
            self._close()
            self._kept = place, slide

    def release(self) -> None:
        with self._lock:
            self._close()

    def _open(self, place: Place) -> Slide:
        if self._kept and self._kept[0] == place and _is_unchanged(self._kept[1]):
            (_, slide), self._kept = self._kept, None
            return slide
        self._close()
        return open_slide(place[0], series=place[1])

    def _close(self) -> None:
        if self._kept:
            self._kept[1].close()
        self._kept = None


def _survey(slide: Slide) -> Generator[Progress, None, None]:
    yield from staged("Building a pyramid", slide.tiles.prepare())
    yield from staged("Finding tissue", detect_tissue(slide))


def _is_unchanged(slide: Slide) -> bool:
    try:
        slide.check_unchanged()
    except EvsegError:
        return False
    return True
