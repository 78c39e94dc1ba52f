"""Segmenting slides one after another, as a stream of events."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Collection, Generator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path

from napari_evseg.annotations.files import read_region
from napari_evseg.cohort.entries import entries_in
from napari_evseg.cohort.folder import CohortFolder
from napari_evseg.cohort.listing import ListedSlide, with_namesakes
from napari_evseg.cohort.numbers import kept_numbers, measure
from napari_evseg.cohort.records import Key, SlideRecord, address_of, digest, explain
from napari_evseg.cohort.settings import CannotRun, ModelPool, RunSettings
from napari_evseg.cohort.thumbnails import keep_overview
from napari_evseg.engine.choosing import (
    Beside,
    choose_result,
    default_scene,
    keep_resolution,
    model_for,
)
from napari_evseg.engine.preparation import check_output
from napari_evseg.engine.run import run_engine
from napari_evseg.result.library import is_result, path_by_name, read_provenance, results_named_like
from napari_evseg.result.result import Result, open_result
from napari_evseg.slides.location import Location
from napari_evseg.slides.opening import list_scenes, open_slide
from napari_evseg.slides.readers.scenes import Scene
from napari_evseg.slides.slide import Slide
from src_models.errors import EvsegError
from src_models.support.progress import Progress, Steps, converted
from src_models.support.trust import NeedsTrust


def results_by_age(by_name: Path, slide: Slide, record: SlideRecord) -> list[Path]:
    """Return the slide's results that are named after it, with its current one first."""

    def age(path: Path) -> tuple[str, int]:
        return record.age_of(path, read_provenance(path).created), path.stat().st_mtime_ns

    return sorted(results_named_like(by_name, slide), key=age, reverse=True)


@dataclass(frozen=True)
class SlideProgress:
    """An event of `Cohort.run`: a slide is being worked on.

    Attributes
    ----------
    slide : str
        The name of its file, with its scene if the file has several.
    progress : Progress
        Its `text` says what is going on. `fraction` (of that stage) and `seconds_left` are None
        where they are not known. `note`, if it is not empty, is a sentence for the user.
    """

    slide: str
    progress: Progress


@dataclass(frozen=True)
class SlideFinished:
    """An event of `Cohort.run`: a slide has its result.

    Attributes
    ----------
    slide : str
        The name of its file, with its scene if the file has several.
    result : Path
        What `open_result` takes.
    summary : str
        A sentence or two on what was found.
    warnings : tuple of str
        What to know before trusting the result.
    is_faulty : bool
        Whether parts of the slide could not be read, or the result is damaged.
    """

    slide: str
    result: Path
    summary: str
    warnings: tuple[str, ...]
    is_faulty: bool


@dataclass(frozen=True)
class SlideFailed:
    """An event of `Cohort.run`: a slide could not be segmented.

    Attributes
    ----------
    slide : str
        The name of its file, with its scene if the file has several.
    message : str
        The file, the cause and the remedy.
    """

    slide: str
    message: str


Events = Generator[SlideProgress | SlideFinished | SlideFailed, None, None]


def names_one_result(out: Path) -> bool:
    """Whether `out` is meant as a result, and not as a folder of results."""
    return out.suffix.lower() == ".zarr"


def share_of(slides: list[ListedSlide], shard: tuple[int, int] | None) -> list[ListedSlide]:
    """Return shard i of n. Shards n and 0 are the same, so jobs may count from 1 or from 0."""
    index, count = shard or (1, 1)
    if count < 1 or not 0 <= index <= count:
        raise EvsegError(f"{shard}: is not a shard. Give (i, n) with i up to n, as in (3, 8).")
    return slides[(index - 1) % count :: count]


def segment_slides(
    slides: Sequence[ListedSlide], out: Path, settings: RunSettings, *, as_cohort: bool = False
) -> Events:
    """Segment into `out`, which is a folder of results or a single slide's result.

    Without `as_cohort`, only a failure is recorded. Closing the events stops, and keeps the work.
    """
    folder = out.parent if names_one_result(out) else out
    places = [address_of(listed.place) for listed in slides]
    command, stored = digest((places, settings.detect_tissue)), CohortFolder(folder)
    with ModelPool(settings.scheduler) as models:
        run = _Run(out, folder, settings, models, stored, as_cohort, command)
        for listed in slides:
            yield from run.segment_file(listed)
    for place, scene in run.overwritten:
        stored.note_overwritten(place, scene, "")


def segment_some(folder: Path, keys: Collection[Key], settings: RunSettings) -> Events:
    """Segment a cohort's slides with these addresses and scenes. It needs no stored list."""
    entries, wanted = [entry for entry in entries_in(folder) if entry.address], set(keys)
    listed = [ListedSlide.of(entry.listed or entry.as_unlisted()) for entry in entries]
    # The scenes of a file that is listed as a whole are one item of the list.
    chosen = {
        (slide.place, slide.series): slide
        for slide, entry in zip(with_namesakes(listed), entries, strict=True)
        if entry.key in wanted
    }
    return segment_slides(list(chosen.values()), folder, settings, as_cohort=True)


@dataclass(frozen=True)
class _Run:
    """What the slides of one run share. A scene is given as text, and is "" for a whole file."""

    out: Path
    folder: Path
    settings: RunSettings
    models: ModelPool
    stored: CohortFolder
    as_cohort: bool
    command: str
    overwritten: list[tuple[Location, str]] = field(default_factory=list)

    def segment_file(self, listed: ListedSlide) -> Events:
        """Segment each wanted scene of a file as a slide of its own."""
        found = list_scenes(listed.place)
        scenes = self._wanted_scenes(listed, found)
        if self.settings.overwrite:
            self.overwritten.extend((listed.place, scene) for scene in scenes)
        # A mistyped --series must not get a row, since no later run would clear it.
        with_rows = {"", listed.series, *(str(scene.number) for scene in found)}
        for scene in scenes:
            name = f"{listed.place.name} (scene {scene})" if scene else listed.place.name
            try:
                if self.as_cohort and scene == scenes[0] and scene in with_rows:
                    self.stored.note_scenes(listed.as_stored(), scenes)
                work = self._segment_scene(listed, scene)
                result = yield from converted(work, partial(SlideProgress, name))
                is_faulty = bool(result.unreadable_windows or result.damage)
                path = self.folder / result.path.name
                yield SlideFinished(name, path, result.summary(), tuple(result.warnings), is_faulty)
            except (CannotRun, NeedsTrust):
                raise
            except Exception as error:  # Whatever is wrong with one slide, the others go on.
                message = _failure_message(listed, scene, error)
                if self._keeps_failures and scene in with_rows:
                    self.stored.note_failure(listed.place, scene, message, error)
                yield SlideFailed(name, message)

    @property
    def _keeps_failures(self) -> bool:
        """Whether failures are recorded. A slip with one slide leaves none behind."""
        return self.as_cohort or not (names_one_result(self.out) or self.out == Path())

    def _precedent(self, out: Path) -> Path:
        """Return the result whose model is used for `out`, if the user has named none."""
        request = self.settings.model
        if not self.as_cohort or is_result(out) or request.source.location or request.given:
            return out
        return self._by_usual_model or out

    @cached_property
    def _by_usual_model(self) -> Path | None:
        """A current result of the model that has made most of the cohort's."""
        made = {
            entry.results[0]: entry.provenance.model.fingerprint
            for entry in entries_in(self.folder)
            if entry.provenance
        }
        counts = Counter(made.values())
        return max(made, key=lambda path: counts[made[path]], default=None)

    def _wanted_scenes(self, listed: ListedSlide, scenes: Sequence[Scene]) -> list[str]:
        """Return their numbers, or what the user typed if that is none of the file's scenes."""
        wanted = self.settings.series or (listed.series if scenes else None)
        if wanted is None:
            return [""] if names_one_result(self.out) else [str(s.number) for s in scenes] or [""]
        if not scenes and wanted == "1":
            return [""]
        return [next((str(s.number) for s in scenes if s.name == wanted), wanted)]

    def _segment_scene(self, listed: ListedSlide, scene: str) -> Steps[Result]:
        out, mpp = self.out, self.settings.mpp
        if listed.fault and mpp is None:
            raise EvsegError(listed.fault)
        series = scene or (default_scene(listed.place, out) if names_one_result(out) else None)
        mpp = listed.mpp if mpp is None else mpp
        with open_slide(listed.place, mpp=mpp, series=series) as slide:
            if not names_one_result(out):
                out = path_by_name(out, slide, listed.has_namesake)
            known = (
                results_by_age(out, slide, self.stored.record_of(listed.place, scene))
                if self.as_cohort
                else []
            )
            if mpp is None and (note := keep_resolution(slide, known[0] if known else out)):
                yield Progress("Starting", note=note)
            if not slide.pixel_size and (fallback := self.settings.fallback_mpp):
                slide.pixel_size = fallback, fallback
            slide.known_pixel_size()
            out = yield from self._run_engine(slide, out, known, listed, scene)
            result = open_result(out)
            self.stored.clear_failure(listed.place, scene)
            if self.as_cohort and not result.damage:
                with suppress(EvsegError):  # The table measures it again, and tells what is wrong.
                    yield from keep_overview(result, slide)
                    if not kept_numbers(result.path):
                        yield from measure(result)
        return result

    def _run_engine(
        self, slide: Slide, out: Path, known: list[Path], listed: ListedSlide, scene: str
    ) -> Steps[Path]:
        """Fill a result, and return it. It is `out` unless the slide has `known` ones."""
        settings, out = self.settings, known[0] if known else out
        check_output(out)
        notes: list[str] = []
        area = read_region(settings.region, slide, notes.append) if settings.region else None
        request, note = model_for(
            settings.model, self._precedent(out), overwrite=settings.overwrite
        )
        notes.append(note)
        model = yield from self.models.get(request)
        choice = choose_result(
            slide,
            model,
            out.parent,
            known or [out],
            beside=Beside.FOR_ANOTHER_MODEL if known else Beside.NEVER,
            detect_tissue=settings.detect_tissue,
            overwrite=settings.overwrite,
            corrections=settings.corrections and settings.corrections.expanduser(),
        )
        if choice.kept:
            notes.append(
                f"The results by {choice.kept.model.name} are kept. Those by {model.spec.name} "
                "take their marks over, and are the ones in the table from now on."
            )
        out = choice.out
        for note in filter(None, (*notes, model.device_note)):
            yield Progress("Starting", note=note)

        made_from = slide.fingerprint, slide.known_pixel_size(), model.spec.fingerprint
        token, overwrite = digest((self.command, out.name, made_from)), settings.overwrite
        if overwrite and self.stored.record_of(listed.place, scene).overwritten == token:
            overwrite = False  # The same command did that before it was stopped.
        events = run_engine(
            slide,
            out.absolute(),
            model,
            region=area,
            threshold=settings.threshold,
            overwrite=overwrite,
            detect_tissue=choice.provenance.settings.detect_tissue,
            corrections=choice.corrections and choice.corrections.absolute(),
            cluster=self.models.cluster,
        )
        exists = False
        with closing(events):
            for event in events:
                if event.mask_changed and not exists:
                    exists = True
                    if self.as_cohort:
                        self.stored.note_result(listed.as_stored(), scene, out)
                    if overwrite:
                        self.stored.note_overwritten(listed.place, scene, token)
                yield event
        return out


def _failure_message(listed: ListedSlide, scene: str, error: Exception) -> str:
    message = explain(listed.place, error)
    is_missing = isinstance(listed.place, Path) and not os.path.exists(listed.place)
    if is_missing and listed.origin and not listed.fault:
        message += f" It is named on {listed.origin}."
    return f"{message} (Scene {scene}.)" if scene else message
