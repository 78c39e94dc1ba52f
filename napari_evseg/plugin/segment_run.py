"""One click of Segment: a request to the worker, which the GUI thread can steer at any time."""

import os
from collections.abc import Callable
from typing import Any

from napari_evseg.plugin.layers import prepare_for_layers
from napari_evseg.slides.slide import Slide
from napari_evseg.worker.client import WORKER, Message, Request


class SegmentRun:
    def __init__(self, layer: Any, **arguments: Any) -> None:
        self.layer = layer
        self.notes: list[str] = []
        self._arguments = arguments
        self._controls: Message = {}
        self._request: Request | None = None

    @property
    def is_cancelled(self) -> bool:
        return bool(self._controls.get("cancel"))

    def steer(self, **controls: Any) -> None:
        if self._controls | controls != self._controls:
            self._controls = self._controls | controls
            if self._request:
                self._request.steer(**controls)

    def follow(self, slide: Slide, report: Callable[[Message], None]) -> None:
        """Blocks until the run ends."""
        place = {"slide": os.fspath(slide.path), "series": slide.series, "frame": slide.fingerprint}
        self._request = WORKER.request("segment", self._controls, **place, **self._arguments)
        self._request.steer(**self._controls)  # They may have changed while the worker started.
        prepare_for_layers()
        for event in self._request:
            report(event)
