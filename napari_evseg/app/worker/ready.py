"""The model and the slide that the worker holds ready, so that Segment starts at once."""

from __future__ import annotations

import threading
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from napari_evseg.slides.opening import open_slide
from napari_evseg.slides.slide import Slide
from napari_evseg.slides.tissue import detect_tissue
from src_models.errors import EvsegError
from src_models.evseg.bundle import CONFIG, EVIDENCE, WEIGHTS, Bundle, open_bundle
from src_models.support.progress import Progress, Steps, staged

if TYPE_CHECKING:
    from src_models.evseg.inference.model import Model

# The one model that the worker holds, loaded before Segment is clicked where that is free.

_ENCODER_WEIGHTS = ("model.safetensors", "model.safetensors.index.json", "pytorch_model.bin")


class ReadyModel:
    def __init__(self) -> None:
        self.loading = threading.RLock()
        """Held while torch's libraries are imported, or a model is built."""
        self._model: Model | None = None
        self._device: str | None = None
        self._runs = 0

    def prepare(self, source: str, device: str | None) -> str | None:
        """Load and warm a model, with no download. Returns what a run would have to download."""
        with self.loading:
            import_module("src_models.evseg.inference.model")  # Most of the wait, for any model.
            if not all(_is_at_hand(source, name) for name in (CONFIG, EVIDENCE, WEIGHTS)):
                return source
            bundle = open_bundle(source)
            encoder = bundle.config.encoder
            if not any(_is_at_hand(encoder.vision, n, encoder.revision) for n in _ENCODER_WEIGHTS):
                return encoder.vision
            if not self._runs and not self._holds(bundle, device):
                model = self.load(source, device)
                # A lane's first batch is slow: it allocates memory and chooses its kernels.
                count = model.lanes * model.batch_size
                model.infer(np.zeros((count, model.window, model.window, 3), np.uint8))
        return None

    def load(self, source: str, device: str | None) -> Model:
        bundle = open_bundle(source)
        with self.loading:
            from src_models.evseg.inference.model import Model

            if not self._holds(bundle, device):
                self._model = None  # Frees the old one first.
                self._model, self._device = Model(bundle, device), device
            assert self._model
            return self._model

    def for_queries(self, bundle: Bundle) -> Model:
        """Two models on one Apple GPU would kill the process, so a second one gets the CPU."""
        with self.loading:
            if self._runs and not self._holds(bundle, self._device):
                from src_models.evseg.inference.model import Model

                return Model(bundle, "cpu")
            return self.load(bundle.source, self._device)

    @contextmanager
    def running(self) -> Iterator[None]:
        """While a run is going, nothing but another run replaces its model."""
        self._runs += 1
        try:
            yield
        finally:
            self._runs -= 1

    def _holds(self, bundle: Bundle, device: str | None) -> bool:
        return self._model is not None and (self._model.bundle, self._device) == (bundle, device)


def _is_at_hand(source: str, file: str, revision: str | None = None) -> bool:
    """Only a hub id, which has a slash and is no folder, can lead to a download."""
    from huggingface_hub import try_to_load_from_cache
    from huggingface_hub.utils import validate_repo_id  # type: ignore[attr-defined]

    if "/" not in source or Path(source).is_dir():
        return True
    validate_repo_id(source)
    return isinstance(try_to_load_from_cache(source, file, revision=revision), str)


# The slide that the user looks at, kept open with its tissue found before Segment is clicked.

Place = tuple[str, int | None]
"""A slide's path, and its scene."""
_HEARTBEAT_SECONDS = 0.2


class ReadySlide:
    """Holds one slide at most. A run takes it out, and gives it back when it ends."""

    def __init__(self) -> None:
        self._kept: tuple[Place, Slide] | None = None
        self._lock = threading.Lock()
        self._progress = Progress("Opening the slide")

    def prepare(self, place: Place, pixel_size: tuple[float, float]) -> Steps[None]:
        """The slide remembers its tissue, so the run finds that done."""
        with self._lock:
            slide = self._open(place)
            slide.pixel_size, self._kept = pixel_size, (place, slide)
            with closing(_survey(slide)) as events:
                for self._progress in events:
                    yield self._progress

    def take(self, place: Place) -> Steps[Slide]:
        """A click that comes early waits for the preparation, and shows its progress."""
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
