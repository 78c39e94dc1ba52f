"""A list of slides, and the run that segments them into one folder."""

import os
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from napari_evseg.cohorts.failures import (
    address_of,
    clear_failure,
    note_failure,
    storable,
    unexpected,
)
from napari_evseg.cohorts.listing import Listed, Tell, list_slides
from napari_evseg.cohorts.replacing import Replaced
from napari_evseg.cohorts.roster import Begun, Member, Roster
from napari_evseg.cohorts.settings import CannotRun, Models, Settings
from napari_evseg.engine.preparation import check_output, timestamp
from napari_evseg.engine.run import run_engine
from napari_evseg.results.library import path_by_name
from napari_evseg.results.model_choice import choose_model
from napari_evseg.results.result import open_result
from napari_evseg.results.scene_choice import choose_scene
from napari_evseg.shapes.annotations import read_region
from napari_evseg.slides.opening import list_scenes, open_slide
from napari_evseg.slides.readers.scenes import Scene
from src_models.errors import EvsegError
from src_models.support.progress import Progress


@dataclass(frozen=True)
class Working:
    slide: str
    progress: Progress


@dataclass(frozen=True)
class Finished:
    path: Path
    summary: str
    warnings: Sequence[str]
    is_faulty: bool
    """Parts of the slide could not be read, or the result is damaged."""


@dataclass(frozen=True)
class Failed:
    message: str


Events = Generator[Working | Finished | Failed, None, None]


class Cohort:
    """The slides that `sources` mean: files, URLs, folders, patterns and lists.

    `out` is their folder of results, or the one slide's result if it ends in .zarr. `tell` hears of
    each file and row that is passed over.
    """

    def __init__(self, sources: Sequence[str], out: Path, tell: Tell = lambda _: None) -> None:
        self.sources, self.out = tuple(sources), out.expanduser()
        self.slides = list_slides(sources, tell)
        self.has_one_result = out.suffix.lower() == ".zarr"
        self.folder = self.out.parent if self.has_one_result else self.out
        self._roster = Roster(self.folder)

    def run(self, settings: Settings, shard: slice = slice(None)) -> Events:
        """Each slide ends in `Finished` or `Failed`. Closing the events stops, and keeps the work.

        The whole list is stored first, so that the table has a row for a slide that is never begun.
        """
        is_one_file = len(self.slides) == 1 and not self.slides[0].origin
        stores_list = not self.has_one_result and (self._roster.exists or not is_one_file)
        if stores_list:
            self._roster.store(self.sources, map(_member, self.slides))
        places = [address_of(one.place) for one in self.slides[shard]]
        replaced = Replaced(self.folder, (places, settings.detect_tissue))
        with Models(settings) as models:
            run = _Run(self, settings, models, replaced, self._roster if stores_list else None)
            for one in self.slides[shard]:
                yield from run.file(one)
        if settings.overwrite:
            replaced.finish()


@dataclass(frozen=True)
class _Run:
    cohort: Cohort
    settings: Settings
    models: Models
    replaced: Replaced
    roster: Roster | None

    def file(self, one: Listed) -> Events:
        """Each scene of a file is a slide of its own."""
        results: dict[str, str | None] = {}

        def record(scene: str, result: Path | None) -> None:
            results[scene] = storable(result.name) if result else None
            if self.roster:
                self.roster.record(_member(one), Begun(results=results, at=timestamp()))

        found = list_scenes(one.place)
        scenes = self._scenes(one, found)
        # A mistyped --series must not get a row, since no later run would clear it.
        with_rows = {"", one.series, *(str(scene.number) for scene in found)}
        results |= dict.fromkeys(scenes)
        for scene in scenes:
            try:
                if scene and scene in with_rows:
                    record(scene, None)
                yield from self._slide(one, scene, record)
            except CannotRun:
                raise
            except Exception as error:  # Whatever is wrong with one slide, the others go on.
                message = _explain(one, scene, error)
                if self._keeps_failures and scene in with_rows:
                    note_failure(self.cohort.folder, one.place, message, scene or None)
                yield Failed(message)

    @property
    def _keeps_failures(self) -> bool:
        """A slip with a single slide leaves no file in the current folder."""
        return self.roster is not None or not (
            self.cohort.has_one_result or self.cohort.out == Path()
        )

    def _scenes(self, one: Listed, scenes: Sequence[Scene]) -> list[str]:
        """As text: their numbers, what the user typed if that is none of them, or "" for a file."""
        wanted = self.settings.series or (one.series if scenes else None)
        if wanted is None:
            return [""] if self.cohort.has_one_result else [str(s.number) for s in scenes] or [""]
        if not scenes and wanted == "1":
            return [""]
        return [next((str(s.number) for s in scenes if s.name == wanted), wanted)]

    def _slide(self, one: Listed, scene: str, record: Callable[[str, Path], None]) -> Events:
        settings, out = self.settings, self.cohort.out
        if one.fault and settings.mpp is None:
            raise EvsegError(one.fault)
        mpp = one.mpp if settings.mpp is None else settings.mpp
        series = scene or (choose_scene(one.place, out) if self.cohort.has_one_result else None)
        with open_slide(one.place, mpp=mpp, series=series) as slide:
            size = slide.known_pixel_size()
            if not self.cohort.has_one_result:
                out = path_by_name(out, slide, one.has_namesake)
            check_output(out)
            notes: list[str] = []
            area = read_region(settings.region, slide, notes.append) if settings.region else None
            chosen = choose_model(out, settings.model, overwrite=settings.overwrite)
            model = self.models.get(chosen.source)
            name = f"{slide.path.name} (scene {scene})" if scene else slide.path.name
            for note in filter(None, (*notes, chosen.note, model.device_note)):
                yield Working(name, Progress("Starting", note=note))

            made_from = slide.fingerprint, size, model.bundle.fingerprint
            overwrite = settings.overwrite and not self.replaced.has(out, made_from)
            events = run_engine(
                slide,
                out.absolute(),
                model,
                region=area,
                threshold=settings.threshold,
                overwrite=overwrite,
                detect_tissue=settings.detect_tissue,
                corrections=settings.corrections and settings.corrections.expanduser().absolute(),
                cluster=self.models.cluster,
            )
            is_recorded = False
            with closing(events):
                for event in events:
                    if event.mask_changed and not is_recorded:
                        is_recorded = True
                        record(scene, out)
                        if overwrite:
                            self.replaced.add(out, made_from)
                    yield Working(name, event)
        result = open_result(out)
        clear_failure(self.cohort.folder, one.place, scene)
        is_faulty = bool(result.unreadable_windows or result.damage)
        yield Finished(out, result.summary(), result.warnings, is_faulty)


def _member(one: Listed) -> Member:
    return Member(slide=address_of(one.place), series=one.series, columns=dict(one.columns))


def _explain(one: Listed, scene: str, error: Exception) -> str:
    message = str(error) if isinstance(error, EvsegError) else unexpected(one.place, error)
    is_missing = isinstance(one.place, Path) and not os.path.exists(one.place)
    if is_missing and one.origin and not one.fault:
        message += f" It is named on {one.origin}."
    return f"{message} (Scene {scene}.)" if scene else message
