"""The weighted mean of models that were trained from one another, as a parent for more training.

python benchmarks/average.py OUT MODEL:WEIGHT... [--rank N] [--zoom Z]

Only the adapters and the dense head are averaged. The rest is the first model's, so the queries
and the feature map must be trained again. With one model and a higher `--rank`, the new model gives
the same masks and has more room to learn. `--zoom` sets the new model's `encoder_zoom`.
"""

import argparse
import shutil
from pathlib import Path

import torch
from torch import Tensor

from src_models.evseg.bundle import CONFIG, WEIGHTS, Bundle, open_bundle
from src_models.evseg.weights import read_tensors, write_tensors

DOWN_ROW_NORM = 3**-0.5  # As in a new adapter, so that the recipes' learning rates still suit.


def averaged_parts(bundle: Bundle) -> dict[str, Tensor]:
    """Return the dense head's tensors, and each adapter as the whole change to its layer."""
    tensors, sizes = read_tensors(bundle.folder / WEIGHTS)[0], bundle.config.architecture
    parts = {name: value.float() for name, value in tensors.items() if "head.dense." in name}
    for layer in (name.removesuffix(".up") for name in tensors if name.endswith(".up")):
        change = tensors[f"{layer}.up"].float() @ tensors[f"{layer}.down"].float()
        parts[layer] = change * sizes.lora_alpha / sizes.lora_rank
    return parts


def as_adapter(layer: str, change: Tensor, rank: int) -> dict[str, Tensor]:
    """Return the adapter of that rank whose product is nearest to `change`."""
    left, strengths, right = torch.linalg.svd(change, full_matrices=False)
    return {
        f"{layer}.up": left[:, :rank] * strengths[:rank] / DOWN_ROW_NORM,
        f"{layer}.down": right[:rank] * DOWN_ROW_NORM,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("models", nargs="+")
    parser.add_argument("--rank", type=int)
    parser.add_argument("--zoom", type=float)
    arguments = parser.parse_args()
    names, shares = zip(*(model.rsplit(":", 1) for model in arguments.models), strict=True)
    bundles, weights = [open_bundle(name) for name in names], torch.tensor([*map(float, shares)])
    config = bundles[0].config
    rank = arguments.rank or config.architecture.lora_rank
    shutil.copytree(bundles[0].folder, arguments.out)
    tensors, notes = read_tensors(arguments.out / WEIGHTS)
    parts = [averaged_parts(bundle) for bundle in bundles]
    for name in parts[0]:
        mean = torch.stack([part[name] for part in parts], -1) @ (weights / weights.sum())
        averaged = {name: mean} if name in tensors else as_adapter(name, mean, rank)
        tensors |= {key: value.to(tensors[key]).contiguous() for key, value in averaged.items()}
    write_tensors(tensors, arguments.out / WEIGHTS, notes)
    zoom = arguments.zoom or config.architecture.encoder_zoom
    changes = {"lora_rank": rank, "lora_alpha": float(rank), "encoder_zoom": zoom}
    sizes = config.architecture.model_copy(update=changes)
    config.model_copy(update={"architecture": sizes}).write(arguments.out / CONFIG)


if __name__ == "__main__":
    main()
