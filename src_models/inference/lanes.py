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
    """A thread for each of `replicas`, which gets an equal share of torch's CPU threads.

    Small matrix products run faster side by side than each split over all cores.
    """

    def __init__(self, replicas: Sequence[Replica]) -> None:
        self.count = len(replicas)
        self._pool = ThreadPoolExecutor(self.count, "evseg-lane")
        self._own = own = threading.local()
        # No thread can take two replicas, since each waits for all the others.
        everyone = threading.Barrier(self.count)

        def adopt(replica: Replica) -> None:
            own.replica = replica
            torch.get_num_threads()  # Without this, its first operation would reset its share.
            torch.set_num_threads(max(1, threads // len(replicas)))
            everyone.wait()

        with _starting:
            threads = torch.get_num_threads()
            list(self._pool.map(adopt, replicas))
            torch.set_num_threads(threads)  # The last value is the default of new threads.

    def map(self, work: Callable[[Replica, Item], Answer], items: Iterable[Item]) -> list[Answer]:
        """Call `work` on each item with the replica of a free lane. Answers keep their order."""
        return list(self._pool.map(lambda item: work(self._own.replica, item), items))
