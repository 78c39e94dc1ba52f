"""Threads that each run one batch at a time, on a share of the CPU or on a GPU."""

import threading
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Generic, TypeVar

import torch

Replica = TypeVar("Replica")
Item = TypeVar("Item")
Answer = TypeVar("Answer")

_starting = threading.Lock()


class Lanes(Generic[Replica]):
    """One for each of `replicas`. Small products run faster side by side than split over cores."""

    def __init__(self, replicas: Sequence[Replica]) -> None:
        self.count = len(replicas)
        self._pool = ThreadPoolExecutor(self.count, "evseg-lane")
        self._own = own = threading.local()
        # No thread can take two replicas, since each waits for all the others.
        everyone = threading.Barrier(self.count)

        def adopt(replica: Replica) -> None:
            own.replica = replica
            torch.get_num_threads()  # Or a thread's first operation would reset its share.
            torch.set_num_threads(max(1, threads // len(replicas)))
            everyone.wait()

        with _starting:
            threads = torch.get_num_threads()
            list(self._pool.map(adopt, replicas))
            torch.set_num_threads(threads)  # The last value is the default of new threads.

    def map(self, work: Callable[[Replica, Item], Answer], items: Iterable[Item]) -> list[Answer]:
        return list(self._pool.map(lambda item: work(self._own.replica, item), items))
