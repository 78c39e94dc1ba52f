"""Getting the worker ready while the user looks at the slide, so that Segment starts at once."""

import os
from collections.abc import Callable
from typing import Any

from qtpy.QtCore import QTimer

from napari_evseg.plugin.segment_form import SegmentForm
from napari_evseg.plugin.slide_choice import SlideChoice
from napari_evseg.plugin.tasks import Tasks
from napari_evseg.worker.client import WORKER, Message, Request
from src_models.errors import EvsegError

_SETTLE_MILLISECONDS = 1000
"""The slide is drawn first, and a name that is being typed is not tried at every letter."""


class WarmUp:
    """It downloads nothing and shows no failure: a click would meet the same one, and say it."""

    def __init__(self, form: SegmentForm, tasks: Tasks, choice: SlideChoice) -> None:
        self._form, self._tasks, self._choice = form, tasks, choice
        self._asked: dict[str, Message] = {}
        self._requests: dict[str, Request] = {}
        self._settling = QTimer(tasks, singleShot=True, interval=_SETTLE_MILLISECONDS)
        self._settling.timeout.connect(self._prepare)
        for field in (form.model, form.resolution):
            field.native.textChanged.connect(self.soon)
        for control in (form.slide, form.device):
            control.changed.connect(self.soon)

    @property
    def is_busy(self) -> bool:
        return self._settling.isActive() or any(map(self._tasks.is_running, self._requests))

    def soon(self, *_: object) -> None:
        self._settling.start()

    def _prepare(self) -> None:
        form, slide, size = self._form, self._choice.slide, self._choice.typed_size()
        if self._tasks.is_running("segment"):
            self._asked.pop("release_slide", None)
            return
        if slide and size:
            place = {"slide": os.fspath(slide.path), "series": slide.series}
            self._ask("prepare_slide", place | {"pixel_size": size})
            self._asked.pop("release_slide", None)
        elif WORKER.pid:  # It may hold a slide that is no longer in view.
            if self._asked.pop("prepare_slide", None):
                self._requests["prepare_slide"].steer(cancel=True)
            self._ask("release_slide", {})
        if self._choice.layer is not None:
            model = {"model": form.model_source, "device": form.device.value}
            self._ask("prepare_model", model, self._announce)

    def _ask(
        self, name: str, arguments: Message, done: Callable[[Any], None] = lambda _: None
    ) -> None:
        if self._asked.get(name) == arguments:
            return
        if name in self._requests:
            self._requests[name].steer(cancel=True)
        try:
            request = self._requests[name] = WORKER.request(name, **arguments)
        except EvsegError:
            return
        self._asked[name] = arguments
        self._tasks.run(name, lambda: list(request), done, lambda _: done([]))

    def _announce(self, events: list[Message]) -> None:
        source = events[-1]["download"] if events else None
        if not self._tasks.is_running("segment"):
            text = f"Segment first downloads {source}, which this model needs. It does so once."
            self._form.download.say(text if source else "")
