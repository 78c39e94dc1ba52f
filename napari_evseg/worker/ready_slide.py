"""The slide that the user looks at, kept open with its tissue found before Segment is clicked."""

import threading
from collections.abc import Generator
from contextlib import closing

from napari_evseg.slides.opening import open_slide
from napari_evseg.slides.slide import Slide
from napari_evseg.slides.tissue import detect_tissue
from src_models.errors import EvsegError
from src_models.support.progress import Progress, Steps, staged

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
