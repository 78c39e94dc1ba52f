"""Running blocks on dask.distributed. Workers read the slide and run the model, and never write."""

from __future__ import annotations

import os
import threading
import uuid
from concurrent.futures import CancelledError, Future
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from pickle import PicklingError
from typing import Self

import cloudpickle
import distributed

from napari_evseg.engine.blocks import TASKS_A_THREAD, Block, TaskOutput, bound_caches, run_block
from napari_evseg.slides.location import locate
from napari_evseg.slides.opening import find_slide, open_slide
from napari_evseg.slides.slide import ResampledSlide
from src_models.errors import EvsegError, cause_of
from src_models.interface import LoadedModel, ModelRequest, request_model

CONNECT_SECONDS = 15
_WRITERS = 4
_loading = threading.Lock()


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

    Of the user's `request`, the workers take the device, the precision and whether to compile.
    """

    def __init__(self, address: str, request: ModelRequest | None = None) -> None:
        self.address, self._request = address, request or request_model()
        self._sent: tuple[LoadedModel, distributed.Future[ModelRequest]] | None = None
        try:
            self.client = distributed.Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError) as error:
            raise EvsegError(
                f"{address}: no dask scheduler answers there ({cause_of(error)[:100]}). "
                "Give the address that `dask scheduler` prints."
            ) from error

    def runner(self, image: ResampledSlide, model: LoadedModel) -> _ClusterRunner:
        """Return the `Runner` that sends this slide's blocks to the workers.

        They load the very model that is loaded here, which the user has therefore trusted.
        """
        slide, asked = image.slide, self._request
        if self.client.status != "running":
            raise _lost(self.address, os.fspath(slide.path), "the scheduler has gone")
        if not self._sent or self._sent[0] is not model:
            request = replace(
                request_model(model).pinned(),
                device=asked.device,
                precision=asked.precision,
                compile=asked.compile,
            )
            try:
                pickled = cloudpickle.dumps(request)
            except (TypeError, AttributeError, ValueError, PicklingError) as error:
                raise EvsegError(
                    f"{model.spec.name}: cannot be sent to the workers ({cause_of(error)[:100]}). "
                    "Give a model that can be pickled, or one that has a path."
                ) from error
            # As a task, a large Python object is sent once, and not with every block.
            self._sent = model, self.client.submit(cloudpickle.loads, pickled, pure=False)
        return _ClusterRunner(
            self,
            self._sent[1],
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

    writers = _WRITERS

    def __init__(
        self, cluster: Cluster, model: distributed.Future[ModelRequest], slide: _SlideRequest
    ) -> None:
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
                return TASKS_A_THREAD * sum(client.nthreads().values())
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
        return _lost(self._cluster.address, self._requests[1].path, cause)


def _lost(address: str, slide: str, cause: str) -> EvsegError:
    return EvsegError(
        f"{address}: failed on {locate(slide)} ({cause}). "
        "See the cluster's logs, then run again; finished work is kept."
    )


def worker_threads() -> int:
    """Count the threads of the dask worker that runs this task. dask has no public name for it."""
    return distributed.get_worker().state.nthreads


def _segment_blocks(model: ModelRequest, slide: _SlideRequest, blocks: list[Block]) -> TaskOutput:
    with _loading:
        loaded = _model(model)
        image = _image(slide, loaded.spec.mpp)
    return run_block(image, loaded, blocks)


@lru_cache(maxsize=1)
def _model(request: ModelRequest) -> LoadedModel:
    import torch

    # dask holds each worker to one thread of torch, however many cores it has.
    torch.set_num_threads(worker_threads())
    return request.load()


@lru_cache(maxsize=2)
def _image(request: _SlideRequest, mpp: float) -> ResampledSlide:
    slide = find_slide(request.path, request.fingerprint)
    if slide is None:
        with open_slide(request.path) as other:  # It says why, if the file does not open at all.
            raise EvsegError(f"{other.path}: is another slide. Give every machine the same paths.")
    bound_caches(slide, worker_threads())
    slide.pixel_size = request.pixel_size
    return ResampledSlide(slide, mpp)
