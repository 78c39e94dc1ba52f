"""Choosing where the network runs."""

import torch

from src_models.errors import EvsegError, cause_of, option

ALL_GPUS = "cuda:all"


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
