"""Running blocks on dask.distributed. Workers read the slide and run the model, and never write."""

from __future__ import annotations

import os
import threading
import uuid
from concurrent.futures import CancelledError, Future
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Self

import distributed

from napari_evseg.engine.blocks import Block, TaskOutput, bound_caches, run_block
from napari_evseg.slides.location import locate
from napari_evseg.slides.opening import find_slide, open_slide
from napari_evseg.slides.slide import ResampledSlide
from src_models.errors import EvsegError, cause_of
from src_models.evseg.bundle import Bundle, open_bundle

if TYPE_CHECKING:
    from src_models.evseg.inference.model import Model

CONNECT_SECONDS = 15
_TASKS_A_THREAD = 2
_loading = threading.Lock()


@dataclass(frozen=True)
class _ModelRequest:
    """All that a worker needs to load the model."""

    source: str
    fingerprint: str
    device: str | None
    precision: str
    compile: bool


@dataclass(frozen=True)
class _SlideRequest:
    """All that a worker needs to open the slide."""

    path: str
    fingerprint: str
    pixel_size: tuple[float, float]
    run: str
    """New for each run, so that the worker opens the slide anew and tries bad tiles again."""


class Cluster:
    """A connection to a dask scheduler.

    `device`, `precision` and `compile` are those of the model that each worker loads.
    """

    def __init__(
        self,
        address: str,
        device: str | None = None,
        precision: str = "auto",
        compile: bool = False,
    ) -> None:
        self.address, self._options = address, (device, precision, compile)
        try:
            self.client = distributed.Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError) as error:
            raise EvsegError(
                f"{address}: no dask scheduler answers there ({cause_of(error)[:100]}). "
                "Give the address that `dask scheduler` prints."
            ) from error

    def runner(self, image: ResampledSlide, bundle: Bundle) -> _ClusterRunner:
        """Return the `Runner` that sends this slide's blocks to the workers."""
        slide = image.slide
        return _ClusterRunner(
            self,
            _ModelRequest(bundle.source, bundle.fingerprint, *self._options),
            _SlideRequest(
                os.fspath(slide.path), slide.fingerprint, slide.known_pixel_size(), uuid.uuid4().hex
            ),
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.client.close()


class _ClusterRunner:
    """The `Runner` that sends one slide's blocks to a cluster."""

    def __init__(self, cluster: Cluster, model: _ModelRequest, slide: _SlideRequest) -> None:
        self._cluster, self._requests = cluster, (model, slide)
        self._tasks: dict[distributed.Future[TaskOutput], Future[TaskOutput]] = {}
        self._lock = threading.Lock()
        self.batch_size = 1
        """The batch size of the last worker to answer, since only a worker knows its device."""

    @property
    def capacity(self) -> int:
        """How many tasks keep the cluster busy now. Workers may come and go."""
        client = self._cluster.client
        if client.status == "running":
            with suppress(OSError, CancelledError):
                return _TASKS_A_THREAD * sum(client.nthreads().values())
        raise self._lost("the scheduler has gone")

    def submit(self, blocks: list[Block]) -> Future[TaskOutput]:
        answer: Future[TaskOutput] = Future()
        if self._cluster.client.status != "running":
            raise self._lost("the scheduler has gone")
        task = self._cluster.client.submit(_segment_blocks, *self._requests, blocks, pure=False)
        with self._lock:
            self._tasks[task] = answer
        task.add_done_callback(partial(self._pass_on, answer))
        return answer

    def stop(self) -> None:
        with self._lock:
            tasks, self._tasks = self._tasks, {}
            for task, answer in tasks.items():
                answer.cancel()
                task.release()

    def _pass_on(self, answer: Future[TaskOutput], task: distributed.Future[TaskOutput]) -> None:
        try:
            output = task.result()
            self.batch_size = int(output.details["batch_size"])
            settle = partial(answer.set_result, output)
        except EvsegError as error:
            settle = partial(answer.set_exception, EvsegError(f"{error} (On a worker.)"))
        except BaseException as error:  # A worker can fail in any way, and we must hear of it.
            settle = partial(answer.set_exception, self._lost(cause_of(error)[:200]))
        with self._lock:
            if self._tasks.pop(task, None):
                settle()

    def _lost(self, cause: str) -> EvsegError:
        return EvsegError(
            f"{self._cluster.address}: failed on {locate(self._requests[1].path)} ({cause}). "
            "See the cluster's logs, then run again; finished work is kept."
        )


def worker_threads() -> int:
    """Count the threads of the dask worker that runs this task. dask has no public name for it."""
    return distributed.get_worker().state.nthreads


def _segment_blocks(model: _ModelRequest, slide: _SlideRequest, blocks: list[Block]) -> TaskOutput:
    with _loading:
        loaded = _model(model)
        image = _image(slide, loaded.mpp)
    return run_block(image, loaded, blocks)


@lru_cache(maxsize=1)
def _model(request: _ModelRequest) -> Model:
    import torch

    from src_models.evseg.inference.model import Model

    bundle = open_bundle(request.source)
    if bundle.fingerprint != request.fingerprint:
        raise EvsegError(f"{request.source}: is another model. Give every machine the same one.")
    # dask holds each worker to one thread of torch, however many cores it has.
    torch.set_num_threads(worker_threads())
    return Model(bundle, request.device, request.precision, request.compile)


@lru_cache(maxsize=2)
def _image(request: _SlideRequest, mpp: float) -> ResampledSlide:
    slide = find_slide(request.path, request.fingerprint)
    if slide is None:
        with open_slide(request.path) as other:  # It says why, if the file does not open at all.
            raise EvsegError(f"{other.path}: is another slide. Give every machine the same paths.")
    bound_caches(slide, worker_threads())
    slide.pixel_size = request.pixel_size
    return ResampledSlide(slide, mpp)
