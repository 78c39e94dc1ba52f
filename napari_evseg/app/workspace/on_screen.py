"""The one slide and the one result that are on screen, and what the user is told about them."""

import operator
import os
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from psygnal import Signal

from napari_evseg.app.workspace import opening
from napari_evseg.app.workspace.opening import (
    ListedSlide,
    Opened,
    StoredResult,
    Summary,
    Version,
    summarise,
    version_of,
)
from napari_evseg.app.workspace.tasks import Post, Tasks
from napari_evseg.cohort.listing import means_many_slides
from napari_evseg.result.result import Result, open_result
from napari_evseg.slides.location import locate
from napari_evseg.slides.readers.reader import PixelSize
from napari_evseg.slides.slide import Slide
from src_models.errors import EvsegError
from src_models.evseg.bundle import STARTER
from src_models.features.encoders import preset_named
from src_models.interface import ModelRequest, ModelSource
from src_models.support.progress import Progress, Steps, outcome

LOADING = "open", "result"
"""The topics of the tasks that may still change what is on screen."""
_PAUSE_SECONDS = 0.5


@dataclass(frozen=True)
class Choices:
    """What the user has chosen. Nothing but the user changes it."""

    folder: Path
    model: str = STARTER
    tumor_class: str = ""
    """The model's classes that count as tumor, with commas between them."""
    features: str = ""
    device: str = "auto"
    detect_tissue: bool = True
    min_area_mm2: float = 0.0

    @property
    def source(self) -> ModelSource:
        """The chosen model, with its tumor classes and the encoder for its features."""
        tumor = tuple(filter(None, map(str.strip, self.tumor_class.split(","))))
        return ModelSource(location=self.model, tumor_classes=tumor, features=self.features)

    @property
    def request(self) -> ModelRequest:
        """What the worker needs to load the chosen model."""
        return ModelRequest(self.source, self.device)

    def has_chosen(self, stored: ModelSource) -> bool:
        """Whether a result's model is the chosen one, however its names were typed."""
        source = self.source
        tumor = ({name.casefold() for name in named.tumor_classes} for named in (source, stored))
        pairs = (source.location, stored.location), (source.features, stored.features)
        has_same_names = all(_spelt_out(ours) == _spelt_out(theirs) for ours, theirs in pairs)
        return has_same_names and (not source.tumor_classes or operator.eq(*tumor))

    @property
    def models_folder(self) -> Path:
        return self.folder / "models"


def _spelt_out(name: str) -> str:
    """Return one spelling for the name or path of a model or an encoder."""
    if name and os.path.exists(name):
        return os.path.realpath(name)
    return preset.source if (preset := preset_named(name)) else name


class Message(NamedTuple):
    """The text of the header's status line."""

    text: str = ""
    is_alert: bool = False


class Question(NamedTuple):
    """A question in the header. `action` is done only if the user clicks the button `yes`."""

    text: str
    yes: str
    action: Callable[[], None]


class OnScreen:
    """Holds the slide and the result on screen, and signals when they change.

    Use its attributes and methods only on the window's thread.
    """

    switched = Signal()
    """Another slide or result is on screen, or none, or the slide has another resolution."""
    marks_changed = Signal()
    mask_changed = Signal()
    changed = Signal()
    """Anything else that a panel shows. It also follows `switched`."""
    cohort_asked = Signal(Path)
    """What was to be opened is a list, or a folder of slides or results."""

    def __init__(self, post: Post, choices: Choices) -> None:
        self.tasks, self.choices = Tasks(post, self.alert), choices
        self.slides: list[ListedSlide] = []
        self.listed: ListedSlide | None = None
        """The entry of `slides` that is on screen."""
        self.slide: Slide | None = None
        """Its open file. None for a picture with no file, and for a result whose slide has gone."""
        self.results: list[StoredResult] = []
        self.result: Result | None = None
        self.summary: Summary | None = None
        self.message, self.opening = Message(), Progress("")
        self.question: Question | None = None
        self._cancelled = threading.Event()
        self._drawn: Version | None = None

    @property
    def is_filling_in(self) -> bool:
        """Whether a run is writing the result on screen."""
        return False

    def say(self, text: str, *, is_alert: bool = False) -> None:
        self.message, self.question = Message(text, is_alert), None
        self.changed.emit()

    def alert(self, text: str) -> None:
        self.say(text, is_alert=True)

    def ask(self, question: Question) -> None:
        self.message, self.question = Message(), question
        self.changed.emit()

    def answer(self, *, agrees: bool) -> None:
        question = self.question
        self.say("")
        if question and agrees:
            question.action()

    def choose(self, **choices: object) -> None:
        """Replace fields of `choices`. Another model does not keep the last one's tumor class."""
        if choices.get("model", self.choices.model) != self.choices.model:
            choices.setdefault("tumor_class", "")
        before, self.choices = self.choices, replace(self.choices, **choices)  # type: ignore[arg-type]
        if self.choices.folder != before.folder:
            self.find_results()
        self.changed.emit()

    def open(self, path: str | os.PathLike[str] | None, series: int | None = None) -> None:
        """Open a slide, a result or a cohort, or with None the sample."""
        if path and means_many_slides(path):
            self.cohort_asked.emit(Path(path))
        else:
            name = locate(path).name if path else "the sample"
            self.open_with(name, opening.open_path(path, series), self.adopt)

    def open_with(
        self,
        name: str,
        steps: Steps[Opened],
        done: Callable[[Opened], None],
        failed: Callable[[str], None] | None = None,
    ) -> None:
        """Open in the background, with progress. The last slide stays until `done` adopts it."""
        self.stop_opening()
        cancelled = self._cancelled = threading.Event()

        def show(event: Progress) -> None:
            if not cancelled.is_set() and self.tasks.is_running("open"):
                self.opening = event
                self.changed.emit()

        def report(event: Progress) -> None:
            if cancelled.is_set():
                raise EvsegError("Opening was cancelled.")
            self.tasks.post(partial(show, event))

        self.opening = Progress(f"Opening {name}")
        self.tasks.run("open", partial(outcome, steps, report), done, failed, Opened.close)
        self.say("")

    def stop_opening(self) -> None:
        self._cancelled.set()
        self.tasks.drop("open")
        self.changed.emit()

    def adopt(self, opened: Opened) -> None:
        """Show a slide or a result that has been opened. It is closed when it leaves the screen."""
        slide, result = opened
        if result and not slide and self.slide and opening.lies_on(result, self.slide):
            self.show(Result(result.path))
            return
        if slide and self.result and not self.slide and opening.lies_on(self.result, slide):
            result = result or Result(self.result.path)
        self._switch(self._entry_for(slide, result), slide, result)
        self.find_results()
        if not slide:
            self.alert("The result's slide is not where it was. Open it to see it under the mask.")

    def switch_to(self, listed: ListedSlide) -> None:
        """Show a slide from the list, or add a borrowed picture to it."""
        if listed is self.listed:
            self.stop_opening()
        elif not listed.is_borrowed:
            self.open(listed.path or listed.last_result, listed.series)
        else:
            self._switch(listed, None, None)
            self.opening = Progress(f"Opening {listed.name}")
            work = partial(_open_borrowed, listed)
            self.tasks.run("open", work, partial(self._attach, listed), unwanted=Opened.close)
            self.changed.emit()

    def close_slide(self) -> None:
        self._switch(None, None, None)

    def forget(self, listed: ListedSlide) -> None:
        """Take a slide off the list, and off the screen if it is there."""
        if listed is self.listed:
            self.close_slide()
        self.slides = [other for other in self.slides if other is not listed]
        self.changed.emit()

    def set_resolution(self, size: PixelSize) -> None:
        """Set the slide's microns per pixel. A result that was made at others leaves the screen."""
        if self.listed and size != self.listed.pixel_size:
            self.listed.pixel_size, self.listed.last_result = size, None
            self.show(None)

    def find_results(self) -> None:
        """List the slide's results. Show the one that it showed last, or its only one."""
        if not (listed := self.listed):
            return

        def found(results: list[StoredResult]) -> None:
            self.results = results
            last = [stored for stored in results if stored.path == listed.last_result]
            if not self.result and len(candidates := last or results) == 1:
                self.open_result(candidates[0].path)
            self.changed.emit()

        work = partial(opening.stored_results, self.slide, self.choices.folder, listed)
        self.tasks.run("result", work, found)

    def open_result(self, path: Path) -> None:
        """Show one of `results`."""
        slide = self.slide

        def work() -> Result:
            result = open_result(path)
            if slide and (turned := result.align(slide)) is not slide:
                outcome(opening.prepare_display(turned))
            return result

        self.tasks.run("result", work, self.show)

    def show(self, result: Result | None) -> None:
        """Put a result of the current slide on screen, or none."""
        assert self.listed
        if result and self.slide and not opening.lies_on(result, self.slide):
            if self.listed.is_borrowed or not result.provenance.slide.matches(self.slide):
                raise EvsegError(
                    f"{result.path}: does not lie on this picture. Open the slide with Open."
                )
            self.slide = result.align(self.slide)
        self._set_result(result)

    def poll(self) -> None:
        """Notice what another program has done to the result. Call it now and then."""
        if (result := self.result) and not self.tasks.is_running("poll", "edit", "summary"):
            self.tasks.run("poll", partial(_settled_version, result), self._follow, self._lose)

    def redraw(self, version: Version | None = None) -> None:
        """Tell the listeners that the stored mask has changed, and read its numbers again."""
        self._drawn = version
        self.mask_changed.emit()
        self.tasks.after(("summary",), self._summarise)

    def _follow(self, version: Version) -> None:
        if version != self._drawn and not self.is_filling_in and not self.tasks.is_running("edit"):
            if version.revision:
                self.marks_changed.emit()
            self.redraw(version)

    def _lose(self, error: str) -> None:
        if self.message.text != error:
            self.summary = None  # Its numbers can no longer be vouched for.
            self.alert(error)

    def _summarise(self) -> None:
        if not (result := self.result):
            return
        pause = _PAUSE_SECONDS if self.is_filling_in and self.summary else 0

        def work() -> Summary:
            time.sleep(pause)  # The run needs the processor more.
            return summarise(result)

        def done(summary: Summary) -> None:
            self.summary, self._drawn = summary, self._drawn or summary.version
            self.changed.emit()

        self.tasks.run("summary", work, done, self._lose)

    def _entry_for(self, slide: Slide | None, result: Result | None) -> ListedSlide:
        """Return the entry of `slides` for what has been opened, or a new one."""
        if not slide:
            assert result
            same = (listed for listed in self.slides if _holds_only(listed, result))
            return next(same, ListedSlide(Path(result.provenance.slide.name).stem, None))
        new = ListedSlide.of(slide)
        for listed in self.slides:
            if (listed.path, listed.series) == (new.path, new.series) and not listed.is_borrowed:
                if slide.matches(listed.fingerprint):
                    return listed
                self.slides.remove(listed)  # The file holds another slide now.
                break
        return new

    def _attach(self, listed: ListedSlide, opened: Opened) -> None:
        """Adopt the file that a borrowed picture turned out to have, if any."""
        self.slide = slide = opened.slide
        if slide and slide.pixel_size and _is_near(listed.pixel_size, slide.pixel_size):
            listed.pixel_size = slide.pixel_size
        self._set_result(None)
        self.find_results()

    def _switch(
        self, listed: ListedSlide | None, slide: Slide | None, result: Result | None
    ) -> None:
        self._cancelled.set()
        self.tasks.drop("open")
        if listed and listed not in self.slides:
            self.slides.append(listed)
        last, self.listed, self.slide, self.results = self.slide, listed, slide, []
        self._set_result(result)
        if last and last is not slide:  # Only now has its layer gone.
            last.close()

    def _set_result(self, result: Result | None) -> None:
        self.tasks.drop("result", "summary", "poll")
        last, self.result = self.result, result
        self.summary, self._drawn, self.message, self.question = None, None, Message(), None
        if result and self.listed:
            self.listed.last_result = result.path
            self.listed.pixel_size = result.provenance.slide.pixel_size
            if result.path not in [stored.path for stored in self.results]:
                self.results = [StoredResult(result.path, result.provenance), *self.results]
        self._summarise()
        self.switched.emit()
        self.changed.emit()
        if last:
            last.release()


def _open_borrowed(listed: ListedSlide) -> Opened:
    if slide := listed.open_file():
        _ = slide.fingerprint, slide.notes  # Their first use reads from the file.
    return Opened(slide)


def _holds_only(listed: ListedSlide, result: Result) -> bool:
    """Whether an entry is that of a result whose slide has gone."""
    return not listed.path and not listed.is_borrowed and listed.last_result == result.path


def _is_near(stated: PixelSize | None, own: PixelSize) -> bool:
    """Whether a layer says nothing against its file's resolution, which has more digits."""
    return not stated or all(abs(a - b) < 1e-5 * b for a, b in zip(stated, own, strict=True))


def _settled_version(result: Result) -> Version:
    """Return a result's version, after drawing the edits that its mask does not show yet."""
    derivation, revision = version_of(result)
    if revision != derivation.corrections_revision:
        result.refresh()
    return version_of(result)
