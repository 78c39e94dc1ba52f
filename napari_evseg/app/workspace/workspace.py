"""The object that says what a window is working on. The panel shows its state and calls it."""

import os
from collections.abc import Callable
from functools import partial

import shapely

from napari_evseg.app.worker.messages import PrepareModel, PrepareSlide, Segment, SlideFile
from napari_evseg.app.workspace.editing import Editing
from napari_evseg.app.workspace.on_screen import LOADING, Choices, OnScreen
from napari_evseg.app.workspace.review import Review
from napari_evseg.app.workspace.runs import Run, Runs, WarmUp
from napari_evseg.app.workspace.tasks import Post
from napari_evseg.app.workspace.teaching import Teaching
from napari_evseg.evidence.review import Finding
from src_models.errors import EvsegError

ASK_RESOLUTION = "Type its microns per pixel: about 0.25 for a 40x scan, and 0.5 for 20x."
Scope = Callable[[], shapely.Geometry | None]
"""Gives the part of the slide to segment, as x and y in level-0 pixels, or None for all of it."""


class Workspace(OnScreen):
    """What is on screen, with the runs, the edits and the review that act on it."""

    def __init__(self, post: Post, choices: Choices) -> None:
        super().__init__(post, choices)
        self.runs, self.editing = Runs(self), Editing(self)
        self.review, self.warm_up = Review(self, self.editing), WarmUp(self)
        self.teaching = Teaching(self, self.editing, self.segment)

    @property
    def run(self) -> Run | None:
        """The run that is going or waiting on the slide on screen, if there is one."""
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

    def segment(self, scope: Scope = lambda: None) -> None:
        """Segment the slide on screen with the chosen model, once the slide is open."""
        self.tasks.after((*LOADING, "summary"), partial(self._segment, scope))

    def poll(self) -> None:
        """Notice other programs' edits, and let the worker prepare the chosen slide and model."""
        if not self.editing.redrawing.is_behind:
            super().poll()
        model = PrepareModel(self.choices.request)
        file = self._slide_file()
        if not self.tasks.is_running(*LOADING):
            self.warm_up.wish(
                PrepareSlide(file if self.slide else None), model if self.listed else None
            )

    def close(self) -> None:
        """Stop the window's runs and close its slide, once the window has gone."""
        taught = self.teaching.aided, self.teaching.compared, self.editing.redrawing.previewed
        reviewed = self.review.listed, self.review.selected
        for signal in (self.switched, self.changed, *reviewed, *taught):
            signal.disconnect()
        for run in list(self.runs.all):
            self.runs.stop(run)
        self.close_slide()

    def _segment(self, scope: Scope) -> None:
        listed, choices = self.listed, self.choices
        if not listed:
            raise EvsegError("No slide is open. Open one first.")
        if not (self.slide or listed.is_borrowed):
            raise EvsegError(f"{listed.name}: the slide of this result is not open. Open it first.")
        if not (file := self._slide_file()):
            raise EvsegError(f"{listed.name}: its resolution is unknown. {ASK_RESOLUTION}")
        if self.run:
            return
        detect_tissue = choices.detect_tissue
        if self.result and not (self.summary and self.summary.is_finished):
            begun = self.result.provenance
            if choices.has_chosen(begun.model.as_source):  # It is finished as it was begun.
                detect_tissue = begun.settings.detect_tissue
        job = Segment(
            file,
            choices.request,
            choices.folder,
            self.result.path if self.result else None,
            shapely.to_wkb(scope(), hex=True),
            detect_tissue,
        )
        self.runs.add(Run(listed, job))

    def _slide_file(self) -> SlideFile | None:
        if not self.listed or not (size := self.listed.pixel_size):
            return None
        if not (slide := self.slide):
            return SlideFile("", None, size)
        return SlideFile(os.fspath(slide.path), slide.series, size, slide.fingerprint)
