"""8-bit matrix products for x86 CPUs, and the stored ranges that they need."""

import json
import platform
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, nn

from src_models.errors import EvsegError, cause_of
from src_models.evseg.bundle import CALIBRATION, REMEDY, Bundle
from src_models.evseg.inference.lean import FusedEncoder
from src_models.evseg.weights import checksum, read_unchecked, write_tensors
from src_models.support.stored import Document

# 8-bit matrix products for x86 CPUs. Their scales are fixed, so no window affects another.

Ranges = Mapping[str, Tensor]
"""For each linear layer, (3, inputs): the least, the greatest and the mean of each input."""

# Without VNNI instructions, sums of two products of full bytes would saturate.
_WEIGHT_STEPS = 63
# How much of the inputs' spread in size moves into the weights (SmoothQuant's alpha).
_SMOOTHING = 0.75


def has_eight_bits() -> bool:
    return (
        platform.machine().lower() in ("x86_64", "amd64") and torch.backends.mkldnn.is_available()
    )


class QuantisedLinear(NamedTuple):
    """A linear layer in 8 bits: `scales * (codes @ round(gain * inputs + offset)) + bias`."""

    gain: Tensor
    offset: Tensor
    codes: Tensor
    scales: Tensor
    bias: Tensor


def quantise_linear(linear: nn.Linear, low: Tensor, high: Tensor, mean: Tensor) -> QuantisedLinear:
    """Quantise a layer, given the least, the greatest and the mean value of each input."""
    spread = (high - low).clamp(min=1e-4)
    step = spread**_SMOOTHING / linear.weight.abs().amax(0).clamp(min=1e-6) ** (1 - _SMOOTHING)
    step *= (spread / step).max() / 255
    # The mean falls on a whole code, since GELU gives many values that are close to it.
    mean_code = ((mean - (low + high) / 2) / step).round() + 128
    weight = linear.weight * step
    scales = weight.abs().amax(1).clamp(min=1e-12) / _WEIGHT_STEPS
    codes = (weight / scales[:, None]).round()
    # The mean input gives the exact output, whatever the rounding of the weights.
    bias = linear(mean) - scales * (codes @ mean_code)
    return QuantisedLinear(1 / step, mean_code - mean / step, codes.to(torch.int8), scales, bias)


class Int8Linear(nn.Module):
    """Runs a quantised layer. It is the only user of torch's undocumented oneDNN operators."""

    def __init__(self, linear: nn.Linear, low: Tensor, high: Tensor, mean: Tensor) -> None:
        super().__init__()
        self.gain, offset, codes, self.scales, self.bias = quantise_linear(linear, low, high, mean)
        self.offset = offset + 0.5  # The cast to bytes rounds down.
        self.packed = torch.ops.onednn.qlinear_prepack(codes, None)
        self.zero_points = torch.zeros(len(codes), dtype=torch.long)

    def forward(self, values: Tensor) -> Tensor:
        codes = torch.addcmul(self.offset, values, self.gain).clamp_(0, 255).to(torch.uint8)
        return torch.ops.onednn.qlinear_pointwise(
            codes, 1.0, 0, self.packed, self.scales, self.zero_points, self.bias,
            1.0, 0, torch.float32, "none", [], "",
        )  # fmt: skip


@torch.no_grad()
def measure_ranges(encoder: FusedEncoder, windows: Iterable[Tensor]) -> dict[str, Tensor]:
    """Run the encoder on `windows`, and return the `Ranges` of its linear layers' inputs."""
    seen: dict[str, list[Tensor]] = {name: [] for name in _linears(encoder)}

    def note(name: str, _: nn.Module, inputs: tuple[Tensor]) -> None:
        values = inputs[0].flatten(0, 1)
        seen[name].append(torch.stack([values.amin(0), values.amax(0), values.mean(0)]))

    hooks = [m.register_forward_pre_hook(partial(note, n)) for n, m in _linears(encoder).items()]
    for window in windows:
        encoder(window[None])
    for hook in hooks:
        hook.remove()
    ranges = {}
    for name, found in seen.items():
        low, high, mean = torch.stack(found, 1).cpu()
        ranges[name] = torch.stack([low.amin(0), high.amax(0), mean.mean(0)])
    return ranges


@torch.no_grad()
def quantise_encoder(encoder: FusedEncoder, ranges: Ranges) -> None:
    """Replace each of the encoder's linear layers with an `Int8Linear`."""
    for name, linear in _linears(encoder).items():
        block, _, role = name.rpartition(".")
        setattr(encoder.get_submodule(block), role, Int8Linear(linear, *ranges[name]))


def _linears(encoder: FusedEncoder) -> dict[str, nn.Linear]:
    return {name: m for name, m in encoder.named_modules() if isinstance(m, nn.Linear)}


# A bundle's `calibration.safetensors`: the input ranges for 8 bits, and how well they did.

LEAST_AGREEMENT, MOST_MIOU_LOSS = 99.0, 0.3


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
