"""The time that a model takes for one window on the CPU, at each precision.

python benchmarks/network.py [MODEL]
"""

import sys
from collections.abc import Callable
from timeit import timeit

import numpy as np
import torch

import napari_evseg as evseg

ROUNDS, WINDOWS = 11, 8


def milliseconds(*runs: Callable[[], object]) -> np.ndarray:
    """They take turns, so that a slow spell of the machine falls on all alike."""
    times = [[timeit(run, number=1) for run in runs] for _ in range(ROUNDS)]
    return 1000 * np.median(times, axis=0) / WINDOWS


@torch.no_grad()
def report(name: str, precision: str) -> None:
    model = evseg.load_model(name, device="cpu", precision=precision)
    windows = np.random.default_rng(0).integers(256, size=(WINDOWS, *[model.window] * 2, 3))
    images = torch.tensor(windows, dtype=torch.uint8)
    (predict,) = milliseconds(lambda: model.predict(images.numpy()))
    print(f"{precision}: predict {predict:.0f} ms")
    if precision == "fp32":
        encoder, whole = milliseconds(
            lambda: [model.encoder(image) for image in images.split(1)],
            lambda: [model.replica.forward(image) for image in images.split(1)],
        )
        head = whole - encoder
        print(f"  on one lane: encoder {encoder:.0f} ms, head {head:.0f} ms ({head / encoder:.0%})")


if __name__ == "__main__":
    for precision in ("fp32", "bf16", "int8"):
        report(sys.argv[1] if sys.argv[1:] else "starter", precision)
