"""Setting up accelerate, which gives training its device, its precision and its processes."""

import torch
from accelerate import Accelerator, DistributedDataParallelKwargs
from accelerate.state import AcceleratorState

from src_models.inference.devices import choose_device, cuda_half_precision, has_fast_bfloat16
from training.recipe import Schedule


def make_accelerator(schedule: Schedule, device_name: str | None) -> Accelerator:
    """An accelerator for the named device, or the best one, at the schedule's precision."""
    device = choose_device(device_name)
    if device.type == "cuda" and device_name and ":" in device_name:
        torch.cuda.set_device(device)
    precision: str = schedule.precision
    if precision == "auto" and device.type == "cuda":
        precision = cuda_half_precision()
    elif precision == "auto" and device.type == "cpu" and has_fast_bfloat16():
        precision = "bf16"
    _forget_earlier_accelerators()
    # The ablations leave some parameters out of the loss.
    handlers = [DistributedDataParallelKwargs(find_unused_parameters=True)]
    return Accelerator(
        cpu=device.type == "cpu",
        mixed_precision="no" if precision in ("auto", "fp32") else precision,
        kwargs_handlers=handlers,
    )


def _forget_earlier_accelerators() -> None:
    """accelerate keeps its first device and precision for the whole process.

    It has no public way to let go of them, so this uses a private one.
    """
    AcceleratorState._reset_state(reset_partial_state=True)
