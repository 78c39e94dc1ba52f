"""What an encoder's features will cost in download and time, known before either begins."""

import time
from dataclasses import dataclass

import torch
import torch.nn.functional as F

from src_models.features.encoders import Encoder
from src_models.features.network import choose_precision, tiles_at_once
from src_models.spec import ModelSpec
from src_models.support.devices import HALF_TYPES, choose_devices

_TRIALS, _HEAD_WIDTH = 3, 64


@dataclass(frozen=True)
class FeatureCost:
    """An estimate of what an encoder adds to a run. `str` of it is a sentence for the user."""

    encoder: str
    download_bytes: int
    """It is 0 if the encoder is on this machine."""
    seconds_per_mm2: float
    """For each mm² of tissue, on top of the segmenter's own time."""
    device_type: str

    def __str__(self) -> str:
        seconds, size = self.seconds_per_mm2, self.download_bytes
        wait = f"{seconds:.2g} s" if seconds < 90 else f"{seconds / 60:.0f} min"
        device = "CPU" if self.device_type == "cpu" else "GPU"
        amount = f"{size / 1e9:.1f} GB" if size >= 1e9 else f"{size / 1e6:.0f} MB"
        first = f", after a download of about {amount}" if size else ""
        return (
            f"The features of {self.encoder} take about {wait} for each mm² of tissue on this "
            f"{device}{first}."
        )


def estimate_cost(
    encoder: Encoder, spec: ModelSpec, device: str | None, precision: str
) -> FeatureCost:
    """Time one transformer block of the encoder's size on the device, and scale that up."""
    place, (across, side) = choose_devices(device)[0], encoder.tiling(spec)
    kind = HALF_TYPES.get(choose_precision(precision, place), torch.float32)
    batch = tiles_at_once(side, place)
    block = _block_seconds(batch, (side // encoder.patch) ** 2, encoder.width, place, kind)
    tiles_per_mm2 = (1000 / (spec.stride * spec.mpp) * across) ** 2
    seconds = tiles_per_mm2 * encoder.depth * block / batch
    return FeatureCost(encoder.name, encoder.download_bytes, seconds, place.type)


def _block_seconds(
    batch: int, count: int, width: int, device: torch.device, kind: torch.dtype
) -> float:
    tokens = torch.linspace(-1, 1, width, device=device).repeat(batch, count, 1)
    qkv, output, expand, contract = (
        torch.full((rows * width, columns * width), 1 / width, device=device, dtype=kind)
        for rows, columns in ((3, 1), (1, 1), (4, 1), (1, 4))
    )
    heads = width // _HEAD_WIDTH if width % _HEAD_WIDTH == 0 else 1

    def seconds() -> float:
        started = time.perf_counter()
        parts = F.linear(F.layer_norm(tokens, (width,)).to(kind), qkv).unflatten(2, (3, heads, -1))
        attended = F.scaled_dot_product_attention(*parts.permute(2, 0, 3, 1, 4))
        mixed = tokens + F.linear(attended.transpose(1, 2).flatten(2), output)
        hidden = F.gelu(F.linear(F.layer_norm(mixed, (width,)).to(kind), expand))
        (mixed + F.linear(hidden, contract)).sum().item()  # This waits for a GPU.
        return time.perf_counter() - started

    return sorted(seconds() for _ in range(_TRIALS))[_TRIALS // 2]
