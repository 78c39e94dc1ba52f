"""The gallery's pictures. Only those that are looked at are drawn, and the latest wish first."""

from functools import partial
from pathlib import Path

from psygnal import Signal

from napari_evseg.cohorts.rows import CohortRow
from napari_evseg.cohorts.thumbnail import thumbnail_jpeg
from napari_evseg.workspace.tasks import Tasks

_TOPIC = "thumbnail"
_MOST_WAITING = 100


class Thumbnails:
    drawn = Signal()

    def __init__(self, tasks: Tasks) -> None:
        self._tasks = tasks
        self._drawn: dict[Path, tuple[str, bytes]] = {}
        self._waiting: dict[Path, str] = {}

    def of(self, row: CohortRow) -> bytes:
        """The content of a JPEG file. It is empty until then, and if the slide has no mask."""
        if not (row.result and row.mask_state):
            return b""
        state, picture = self._drawn.get(row.result, ("", b""))
        if state == row.mask_state:
            return picture
        self._waiting.pop(row.result, None)
        self._waiting = dict(
            [*self._waiting.items(), (row.result, row.mask_state)][-_MOST_WAITING:]
        )
        self._tasks.after((_TOPIC,), self._draw_next)
        return b""

    def clear(self) -> None:
        self._drawn, self._waiting = {}, {}

    def _draw_next(self) -> None:
        if self._waiting and not self._tasks.is_running(_TOPIC):
            result, state = self._waiting.popitem()
            keep = partial(self._keep, result, state)
            # The slide's row tells what is wrong with a result that cannot be drawn.
            work = partial(thumbnail_jpeg, result, state)
            self._tasks.run(_TOPIC, work, keep, lambda _: keep(b""))

    def _keep(self, result: Path, state: str, picture: bytes) -> None:
        self._drawn[result] = state, picture
        if self._waiting.get(result) == state:
            del self._waiting[result]
        self._draw_next()
        self.drawn.emit()
