"""The worker's end of the pipe. It reads jobs, and does each on a thread of its own."""

from __future__ import annotations

import os
import sys
import threading
import traceback
from collections.abc import Callable, Generator
from concurrent.futures import CancelledError
from contextlib import ExitStack
from importlib import import_module
from pathlib import Path
from typing import Any, TypeVar

import shapely

from napari_evseg.app.worker import messages
from napari_evseg.app.worker.messages import Controls, Job, decode, encode
from napari_evseg.app.worker.ready import ReadyModel, ReadySlide
from napari_evseg.cells.detecting import detect_cells
from napari_evseg.cohort.folder import CohortFolder
from napari_evseg.cohort.running import segment_some
from napari_evseg.engine.choosing import Beside, choose_result
from napari_evseg.engine.preparation import check_output
from napari_evseg.engine.run import run_engine
from napari_evseg.result.library import (
    SUFFIX,
    is_result_of,
    read_provenance,
    results_of,
    slide_of,
)
from napari_evseg.result.records.provenance import Provenance, SlideIdentity
from napari_evseg.result.result import open_result
from napari_evseg.retraining.running import run_plan
from napari_evseg.slides.slide import ResampledSlide, Slide
from src_models.errors import EvsegError, cause_of
from src_models.interface import ModelRequest, ModelSource
from src_models.spec import NoSuchClass
from src_models.support.progress import Progress, outcome
from src_models.support.trust import NeedsTrust
from src_models.windows import Box, pad_to_window

T = TypeVar("T")
Events = Generator[messages.Event, None, T]
View = Callable[[], Box | None]
_NICENESS = 5


class Services:
    """Does the jobs, and holds the model and the slides between them."""

    def __init__(self) -> None:
        self._model, self._ready = ReadyModel(), ReadySlide()
        self._slide: Slide | None = None
        self._queried: SlideIdentity | None = None

    def do(self, job: Job[Any], view: View = lambda: None) -> Events[object]:
        """Yield a job's events, and return its answer. `view` tells what is on screen."""
        match job:
            case messages.PrepareModel(request):
                return self._model.prepare(request)
            case messages.PrepareSlide(slide) if slide:
                yield from self._ready.prepare((slide.path, slide.series), slide.pixel_size)
            case messages.PrepareSlide():
                self._ready.release()
            case messages.Segment():
                yield from self._segment(job, view)
            case messages.SegmentCohort(folder, slides, settings):
                yield from segment_some(folder, slides, settings)
            case messages.CountCells(result, wanted):
                with self._model.loading:  # Two threads must not import torch at once.
                    import_module("torch")
                yield from detect_cells(open_result(result), wanted)
            case messages.InspectWindow():
                return self._inspect(job)
            case messages.Train(plan):
                return (yield from run_plan(plan))
        return None

    def _segment(self, job: messages.Segment, view: View) -> Events[None]:
        place = job.slide.path, job.slide.series
        slide = yield from self._ready.take(place)
        with ExitStack() as stack:
            stack.callback(self._ready.keep, place, slide)
            stack.enter_context(self._model.running())
            slide = slide.in_frame_of(job.slide.frame) if job.slide.frame else slide
            slide.pixel_size = job.slide.pixel_size
            check_output(job.folder / f"{slide.fingerprint[:8]}{SUFFIX}")
            model = yield from self._model.for_run(job.model)
            yield Progress("Starting", note=model.device_note)
            shown = [job.shown] if job.shown and is_result_of(job.shown, slide) else []
            choice = choose_result(
                slide,
                model,
                job.folder,
                [*shown, *results_of(job.folder, slide)],
                beside=Beside.ALWAYS,
                detect_tissue=job.detect_tissue,
            )
            yield messages.Started(choice.out, model.device_type)
            yield from run_engine(
                choice.slide,
                choice.out,
                model,
                region=shapely.from_wkb(job.region_wkb),
                detect_tissue=job.detect_tissue,
                corrections=choice.corrections,
                view=view,
            )
            CohortFolder(choice.out.parent).clear_failure(slide.path, str(slide.series or ""))

    def _inspect(self, job: messages.InspectWindow) -> messages.WindowQueries:
        provenance = read_provenance(job.result)
        made = provenance.model
        request = ModelRequest(ModelSource(location=made.source))
        if not made.has_evidence:
            raise EvsegError(f"{job.result}: has no queries, since {made.name} gives none.")
        if request.describe().fingerprint != made.mask_fingerprint:
            raise EvsegError(
                f"{made.source}: is no longer the model that made this result. Segment again."
            )
        slide, grid = self._slide_of(job.result, provenance, job.slides), provenance.grid
        extent = grid.extent(Box.cell(*grid.nearest(job.row + 0.5, job.column + 0.5)))
        pixels = ResampledSlide(slide, provenance.settings.mpp).read(extent)[0]
        model = self._model.for_queries(request)
        from src_models.evseg.inference.model import Model, describe_queries

        assert isinstance(model, Model)
        keys = "query", "class", "confidence", "mask", "vector", "attention"
        described = describe_queries(model, pad_to_window(pixels, grid.window))
        queries = [messages.Query(*(query[key] for key in keys)) for query in described]
        return messages.WindowQueries(extent, queries)

    def _slide_of(self, result: Path, provenance: Provenance, elsewhere: list[str]) -> Slide:
        """Open a result's slide. The last one stays open, since a flat image is slow to decode."""
        slide, wanted = self._slide, provenance.slide
        if not slide or self._queried != wanted:
            if slide:
                slide.close()
            slide = self._slide = slide_of(result, elsewhere)
            self._queried = wanted
        if slide is None:
            raise EvsegError(f"{wanted.path}: is not there any more. Open the slide.")
        return slide


def serve() -> None:
    """Do jobs until the client closes the pipe, which it also does by crashing."""
    if hasattr(os, "nice"):
        os.nice(_NICENESS)  # The window comes first. On Windows the client sets the priority.
    # Whatever libraries print must not get into the replies.
    replies = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    # Not sys.stdin: on Windows, loading a library can hang while that is being read.
    requests = os.fdopen(os.dup(sys.stdin.fileno()), "rb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), sys.stdin.fileno())

    services, replying = Services(), threading.Lock()
    controls: dict[int, Controls] = {}
    cancelled: set[int] = set()

    def reply(number: int, message: object) -> None:
        with replying:
            replies.write(encode(number, message))
            replies.flush()

    def answer(number: int, job: Job[object]) -> None:
        def report(event: object) -> None:
            if number in cancelled:
                raise CancelledError
            reply(number, event)

        ending: object = None
        try:
            ending = outcome(services.do(job, lambda: controls[number].view), report)
        except CancelledError:
            pass
        except NeedsTrust as refusal:
            ending = refusal
        except NoSuchClass as refusal:
            ending = EvsegError(f"{refusal.finding} Type which are tumor under Tumor class.")
        except EvsegError as failure:
            ending = EvsegError(str(failure))  # Not every subclass can be pickled.
        except Exception as failure:
            traceback.print_exc()
            ending = EvsegError(f"The model's process failed ({cause_of(failure)}). Try again.")
        reply(number, ending)

    threads: list[threading.Thread] = []
    for number, message in map(decode, requests):
        controls[number] = message if isinstance(message, Controls) else Controls()
        if controls[number].cancel:
            cancelled.add(number)
        if isinstance(message, Job):
            threads = [*filter(threading.Thread.is_alive, threads)]
            threads.append(threading.Thread(target=answer, args=(number, message)))
            threads[-1].start()
    cancelled.update(controls)
    # Libraries refuse new work once the main thread has ended, and a checkpoint is new work.
    for thread in threads:
        thread.join()
