"""Choosing where the network runs."""

import torch

from src_models.errors import EvsegError, cause_of

ALL_GPUS = "cuda:all"


def choose_devices(names: str | None = None) -> list[torch.device]:
    """One device, several with commas between them, or `cuda:all`."""
    if names == ALL_GPUS:
        names = ",".join(f"cuda:{index}" for index in range(max(1, torch.cuda.device_count())))
    devices = [choose_device(name.strip()) for name in (names or "auto").split(",")]
    if len({device.type for device in devices}) > 1:
        raise EvsegError(f"{names}: mixes kinds of device. Name one kind, as in cuda:0,cuda:1.")
    return list(dict.fromkeys(devices))


def choose_device(name: str | None = None) -> torch.device:
    """The named device, or else CUDA, then MPS, then the CPU."""
    if name in (None, "auto"):
        if torch.cuda.is_available():
            return torch.device("cuda", torch.cuda.current_device())
        return torch.device("mps" if torch.backends.mps.is_available() else "cpu")
    try:
        probe = torch.zeros(1, device=name)
        probe.item()
    except (AssertionError, ImportError, RuntimeError) as error:
        raise EvsegError(
            f"{name}: this device cannot be used ({cause_of(error)[:120]}). Use --device cpu, "
            "or install a build of torch that supports it."
        ) from error
    return probe.device


def cuda_half_precision() -> str:
    return "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp16"


def has_fast_bfloat16() -> bool:
    """Whether this CPU multiplies bfloat16 in hardware. Others emulate it, slowly."""
    return torch.cpu._is_avx512_bf16_supported()
