"""The one object that says what a window is working on. Panels show it, and call it."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path

import shapely

from napari_evseg.app.worker.messages import PrepareModel, PrepareSlide, Segment, SlideFile
from napari_evseg.app.workspace.editing import Editing
from napari_evseg.app.workspace.on_screen import LOADING, Choices, OnScreen
from napari_evseg.app.workspace.review import Review
from napari_evseg.app.workspace.runs import Run, Runs, WarmUp
from napari_evseg.app.workspace.tasks import Post
from napari_evseg.app.workspace.teaching import Teaching
from napari_evseg.evidence.review import Finding
from napari_evseg.result.provenance import Provenance
from src_models.errors import EvsegError
from src_models.evseg.bundle import STARTER

ASK_RESOLUTION = "Type its microns per pixel: about 0.25 for a 40x scan, and 0.5 for 20x."
Scope = Callable[[], shapely.Geometry | None]
"""Gives the part of the slide to segment, as x and y in level-0 pixels, or None for all of it."""


class Workspace(OnScreen):
    """What is on screen, with the runs, the edits and the review that act on it."""

    def __init__(self, post: Post, choices: Choices) -> None:
        super().__init__(post, choices)
        self.runs, self.editing = Runs(self), Editing(self)
        self.review, self.warm_up = Review(self, self.editing), WarmUp(self)
        self.teaching = Teaching(self, self.editing, partial(self.segment, anew=True))

    @property
    def run(self) -> Run | None:
        return self.runs.current

    @property
    def selection(self) -> Finding | None:
        return self.review.selection

    @property
    def is_filling_in(self) -> bool:
        return bool(self.run and self.result and self.run.result == self.result.path)

    @property
    def slide_paths(self) -> list[str]:
        """Where the slides are now, which may not be where their results remember them."""
        return [listed.path for listed in (self.listed, *self.slides) if listed and listed.path]

    @property
    def to_go_on_with(self) -> Provenance | None:
        """The result on screen, if Segment will finish it with the model that began it.

        `starter` is what stands in the Model field when the user has chosen nothing, so it gives
        way. Any other model makes a result of its own.
        """
        if not self.result or (self.summary and self.summary.status == "complete"):
            return None
        source = self.result.provenance.model.source
        is_gone = os.path.isabs(source) and not Path(source).is_dir()
        is_wanted = self.choices.model in (STARTER, source)
        return self.result.provenance if is_wanted and not is_gone else None

    def segment(self, scope: Scope = lambda: None, *, anew: bool = False) -> None:
        """Segment the slide on screen, once it is open. `anew` insists on the chosen model."""
        self.tasks.after((*LOADING, "summary"), partial(self._segment, scope, anew))

    def poll(self) -> None:
        if not self.editing.redrawing.is_behind:
            super().poll()
        own = self.to_go_on_with
        model = PrepareModel(own.model.source if own else self.choices.model, self.choices.device)
        file = self._slide_file()
        if not self.tasks.is_running(*LOADING):
            self.warm_up.wish(
                PrepareSlide(file if self.slide else None), model if self.listed else None
            )

    def close(self) -> None:
        """The window has gone, so stop its runs and let go of its slide."""
        taught = self.teaching.aided, self.teaching.compared, self.editing.redrawing.previewed
        reviewed = self.review.listed, self.review.selected
        for signal in (self.switched, self.changed, *reviewed, *taught):
            signal.disconnect()
        for run in list(self.runs.all):
            self.runs.stop(run)
        self.close_slide()

    def _segment(self, scope: Scope, anew: bool) -> None:
        listed, choices = self.listed, self.choices
        if not listed:
            raise EvsegError("No slide is open. Open one first.")
        if not (self.slide or listed.is_borrowed):
            raise EvsegError(f"{listed.name}: the slide of this result is not open. Open it first.")
        if not (file := self._slide_file()):
            raise EvsegError(f"{listed.name}: its resolution is unknown. {ASK_RESOLUTION}")
        if self.run:
            return
        own = None if anew else self.to_go_on_with
        job = Segment(
            file,
            own.model.source if own else choices.model,
            choices.folder,
            choices.device,
            self.result.path if self.result else None,
            shapely.to_wkb(scope(), hex=True),
            own.settings.detect_tissue if own else choices.detect_tissue,
        )
        self.runs.add(Run(listed, job))

    def _slide_file(self) -> SlideFile | None:
        if not self.listed or not (size := self.listed.pixel_size):
            return None
        if not (slide := self.slide):
            return SlideFile("", None, size)
        return SlideFile(os.fspath(slide.path), slide.series, size, slide.fingerprint)
