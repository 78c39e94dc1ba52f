"""A bundle's `calibration.safetensors`: the input ranges for 8 bits, and how well they did.

The ranges fix the scales of the encoder's products, so no window affects another. `onnx_blocks`
runs those products.
"""

import json
import platform
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec

import torch
from torch import Tensor, nn

from src_models.errors import EvsegError, cause_of
from src_models.evseg.bundle import CALIBRATION, REMEDY, Bundle
from src_models.evseg.inference.lean import FusedEncoder
from src_models.evseg.weights import checksum, read_unchecked, write_tensors
from src_models.support.stored import Document

Ranges = Mapping[str, Tensor]
"""For each linear layer, (3, inputs): the least, the greatest and the mean of each input."""

LEAST_AGREEMENT, MOST_MIOU_LOSS = 99.0, 0.3


def has_eight_bits() -> bool:
    """Whether this machine can run 8 bits: an x86 CPU, and a Python that ONNX Runtime supports."""
    is_x86 = platform.machine().lower() in ("x86_64", "amd64")
    return is_x86 and all(map(find_spec, ("onnx", "onnxruntime")))


@torch.no_grad()
def measure_ranges(encoder: FusedEncoder, windows: Iterable[Tensor]) -> dict[str, Tensor]:
    """Run the encoder on `windows`, and return the `Ranges` of its linear layers' inputs."""
    linears = {name: m for name, m in encoder.named_modules() if isinstance(m, nn.Linear)}
    seen: dict[str, list[Tensor]] = {name: [] for name in linears}

    def note(name: str, _: nn.Module, inputs: tuple[Tensor]) -> None:
        values = inputs[0].flatten(0, 1)
        seen[name].append(torch.stack([values.amin(0), values.amax(0), values.mean(0)]))

    hooks = [m.register_forward_pre_hook(partial(note, n)) for n, m in linears.items()]
    for window in windows:
        encoder(window[None])
    for hook in hooks:
        hook.remove()
    ranges = {}
    for name, found in seen.items():
        low, high, mean = torch.stack(found, 1).cpu()
        ranges[name] = torch.stack([low.amin(0), high.amax(0), mean.mean(0)])
    return ranges


class Int8Trial(Document):
    """How the 8-bit form of a model compared with fp32.

    `agreement` is the percentage of equal pixels, and `miou_loss` is in points. Both are None if no
    comparison was made. `model` is the bundle's fingerprint, and `sha256` the ranges' checksum.
    """

    model: str
    sha256: str
    agreement: float | None = None
    miou_loss: float | None = None

    @property
    def passed(self) -> bool:
        """Whether 8 bits did well enough to be the default."""
        if self.agreement is None or self.miou_loss is None:
            return False
        return self.agreement >= LEAST_AGREEMENT and self.miou_loss <= MOST_MIOU_LOSS


@dataclass(frozen=True)
class Calibration:
    """The ranges from which the encoder is quantised, and the trial of the result."""

    ranges: Ranges
    trial: Int8Trial


def write_calibration(
    bundle: Bundle, ranges: Ranges, agreement: float | None = None, miou_loss: float | None = None
) -> Int8Trial:
    """Store `ranges` in a bundle, with the outcome of their trial if there was one."""
    trial = Int8Trial(
        model=bundle.fingerprint, sha256=checksum(ranges), agreement=agreement, miou_loss=miou_loss
    )
    write_tensors(ranges, bundle.folder / CALIBRATION, {"trial": trial.model_dump_json()})
    return trial


def read_calibration(bundle: Bundle) -> Calibration | None:
    """The bundle's calibration, or None if it has none that was made for its present weights."""
    path = bundle.folder / CALIBRATION
    if not path.exists():
        return None
    ranges, notes = read_unchecked(path)
    try:
        trial = Int8Trial.parse(json.loads(notes["trial"]), path, REMEDY)
    except (KeyError, ValueError) as error:
        raise EvsegError(f"{path}: is damaged ({cause_of(error)}). {REMEDY}") from error
    if trial.sha256 != checksum(ranges):
        raise EvsegError(f"{path}: is damaged (its checksum does not match). {REMEDY}")
    return Calibration(ranges, trial) if trial.model == bundle.fingerprint else None
