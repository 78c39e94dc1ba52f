"""After an edit that may change the whole slide: the view first, and the rest in the background."""

from collections.abc import Callable
from functools import partial

from psygnal import Signal

from napari_evseg.maps.derive import is_stale
from napari_evseg.maps.examples import teaching_in
from napari_evseg.maps.mask import Mask
from napari_evseg.results.result import Result
from napari_evseg.teaching.preview import Preview, View, preview
from napari_evseg.teaching.settling import recent_change_percent
from napari_evseg.teaching.wording import change_text, settling_text
from napari_evseg.workspace.on_screen import OnScreen
from napari_evseg.workspace.summary import Version, version_of

TOPICS = "preview", "redraw"


def takes_long(result: Result) -> bool:
    """Whether the stored mask may have to be drawn again as a whole, for a lesson or a class."""
    derivation, corrections = result.store.derivation, result.store.log.read()
    is_taught = teaching_in(result.store, corrections) or derivation.lesson
    return bool(is_taught or corrections.tissues or derivation.legend)


class Redrawing:
    previewed = Signal()

    def __init__(self, screen: OnScreen) -> None:
        self._screen = screen
        self.view: Callable[[], View | None] = lambda: None
        """Gives the part of the mask that is on screen."""
        self.preview: Preview | None = None
        """What the view will show once the stored mask has caught up."""
        self._before_mm2: float | None = None
        """The tumor's area before the edits that the stored mask does not show yet."""
        self._said = ""
        self._asked: View | None = None
        screen.switched.connect(self._reset)

    @property
    def is_behind(self) -> bool:
        return self._screen.tasks.is_running(*TOPICS)

    def begin(self, before_mm2: float, said: str) -> None:
        """An edit of the result on screen has been saved, and `said` tells the user so."""
        if self._before_mm2 is None:
            self._before_mm2 = before_mm2
        self._said = said
        self._screen.say(f"{said} Drawing the rest of the slide…".strip())
        self._show(self.view())

    def follow_view(self) -> None:
        """Call this when the camera has moved."""
        if self._screen.tasks.is_running("redraw") and self.view() != self._asked:
            self._screen.tasks.after(("preview",), self._show_latest)

    def _show_latest(self) -> None:
        if self._screen.tasks.is_running("redraw"):
            self._show(self.view())

    def _show(self, view: View | None) -> None:
        self._asked = view
        if result := self._screen.result:
            work = partial(preview, result.store, view) if view else lambda: None
            # What fails here fails again for the whole slide, and is told then.
            self._screen.tasks.run("preview", work, self._adopt, lambda _: self._adopt(None))

    def _adopt(self, made: Preview | None) -> None:
        self.preview = made
        self.previewed.emit()
        self._screen.tasks.after(("redraw",), self._redraw)

    def _redraw(self) -> None:
        def work(result: Result) -> tuple[Version, bool, str]:
            result.refresh()
            version, is_stale_still = version_of(result), is_stale(result.store)
            changed = None if is_stale_still else recent_change_percent(Mask(result.store))
            return version, is_stale_still, settling_text(changed)

        if result := self._screen.result:
            self._screen.tasks.run("redraw", partial(work, result), self._finish, self._fail)

    def _finish(self, answer: tuple[Version, bool, str]) -> None:
        (version, is_stale_still, settling), screen = answer, self._screen
        if screen.tasks.is_running("edit", "preview") or not screen.result:
            screen.tasks.after(("edit", *TOPICS), self._redraw)
            return
        before, self._before_mm2, self.preview = self._before_mm2, None, None
        screen.redraw(version)
        if before is not None and screen.message.text.startswith(self._said):
            after = version[0].tumor_pixels * screen.result.frame.pixel_area_mm2
            waiting = "The mask follows once nothing else is writing the result."
            change = waiting if is_stale_still else change_text(before, after)
            screen.say(f"{self._said} {change} {settling}".strip())

    def _fail(self, error: str) -> None:
        self._reset()
        self.previewed.emit()
        self._screen.alert(f"Your marks are saved, but the mask could not be drawn. {error}")

    def _reset(self) -> None:
        self._screen.tasks.drop(*TOPICS)
        self.preview = self._before_mm2 = None
