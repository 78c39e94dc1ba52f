"""Choosing where the network runs, and the threads that feed it there."""

import threading
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Generic, TypeVar

import torch

from src_models.errors import EvsegError, cause_of, option

ALL_GPUS = "cuda:all"
HALF_TYPES = {"bf16": torch.bfloat16, "fp16": torch.float16}

Replica = TypeVar("Replica")
Item = TypeVar("Item")
Answer = TypeVar("Answer")

_starting = threading.Lock()


def choose_devices(names: str | None = None) -> list[torch.device]:
    """The devices that `names` stands for: one name, several with commas, or `cuda:all`."""
    if names == ALL_GPUS:
        names = ",".join(f"cuda:{index}" for index in range(max(1, torch.cuda.device_count())))
    devices = [choose_device(name.strip()) for name in (names or "auto").split(",")]
    if len({device.type for device in devices}) > 1:
        raise EvsegError(f"{names}: mixes kinds of device. Name one kind, as in cuda:0,cuda:1.")
    return list(dict.fromkeys(devices))


def choose_device(name: str | None = None) -> torch.device:
    """The named device, or else the first that works of CUDA, MPS and the CPU."""
    if name in (None, "auto"):
        name = "cpu" if why_not_the_gpu() else _gpu_name() or "cpu"
    if cause := _fault_of(str(name)):
        raise EvsegError(
            f"{name}: this device cannot be used ({cause}). Use {option('device', 'cpu')}, "
            "or install a build of torch that supports it."
        )
    return torch.empty(0, device=name).device


def why_not_the_gpu() -> str:
    """A note for the user if there is a GPU that does not work, or else an empty string."""
    if (name := _gpu_name()) and (cause := _fault_of(name)):
        return (
            f"The GPU cannot be used ({cause}), so the CPU does the work. An older card needs a "
            "build of torch that still supports it."
        )
    return ""


def note_on(asked: str | None) -> str:
    """What to tell a user who has `asked` for this device, or for none. It is mostly empty."""
    return why_not_the_gpu() if asked in (None, "auto") else ""


def _gpu_name() -> str | None:
    if torch.cuda.is_available():
        return "cuda"
    return "mps" if torch.backends.mps.is_available() else None


def _fault_of(name: str) -> str:
    """Why a device cannot be used, or an empty string if it can.

    A card that is too old for this torch can hold a tensor, and fails only when it computes.
    """
    try:
        probe = torch.ones(2, 2, device=name)
        (probe @ probe).sum().item()
    except (AssertionError, ImportError, RuntimeError) as error:
        return cause_of(error)[:120]
    return ""


def is_out_of_memory(error: RuntimeError) -> bool:
    """Whether a device ran out of memory. MPS says so only in the message."""
    return isinstance(error, torch.OutOfMemoryError) or "out of memory" in str(error)


def cuda_half_precision() -> str:
    return "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp16"


def has_fast_bfloat16() -> bool:
    """Whether this CPU multiplies bfloat16 in hardware. Others emulate it, slowly.

    The function of torch is private, but the oldest torch that we support has no public one.
    """
    return torch.cpu._is_avx512_bf16_supported()


class Lanes(Generic[Replica]):
    """A thread for each of `replicas`, which runs batches on a GPU or on its share of the CPU.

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
