"""Fitting the nucleus detector to people's dots."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from src_models.nuclei.network import NucleusNet
from src_models.support.devices import has_fast_bfloat16
from src_models.support.progress import Fractions
from training.data.labels import IGNORED
from training.nuclei.fields import Field, crop

BATCH = 12
_KIND_WEIGHTS = 1.25, 0.85, 1.1  # Over half of the training dots are epithelial.


def fit(fields: Sequence[Field], steps: int, seed: int) -> Fractions[NucleusNet]:
    """Train a network from nothing, on the CPU."""
    torch.manual_seed(seed)
    rng = np.random.default_rng(seed)
    network = NucleusNet().to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    torch.nn.init.constant_(network.head.bias[:1], -3)
    optimizer = torch.optim.AdamW(network.parameters(), weight_decay=0.05, fused=True)
    for step in range(steps):
        crops = [crop(fields[index], rng) for index in rng.integers(len(fields), size=BATCH)]
        pixels, centres, kinds = (torch.from_numpy(np.stack(x)) for x in zip(*crops, strict=True))
        with torch.autocast("cpu", enabled=has_fast_bfloat16()):
            logits = network(pixels)
        optimizer.param_groups[0]["lr"] = _rate(step, steps)
        optimizer.zero_grad()
        _loss(logits, centres, kinds).backward()
        optimizer.step()
        yield (step + 1) / steps
    return network.eval()


def _rate(step: int, steps: int) -> float:
    """Return a learning rate that warms up, holds, and falls to nothing over the last 40%."""
    return 3e-3 * min((step + 1) / 100, 1, (steps - step) / (0.4 * steps))


def _loss(logits: Tensor, centres: Tensor, kinds: Tensor) -> Tensor:
    finding = functional.binary_cross_entropy_with_logits(logits[:, 0], centres)
    classing = functional.cross_entropy(
        logits[:, 1:], kinds.long(), torch.tensor(_KIND_WEIGHTS), ignore_index=IGNORED
    )
    return 8 * finding + classing
