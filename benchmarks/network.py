"""The time that a model takes for one window on the CPU, at each precision.

python benchmarks/network.py [MODEL]
"""

import statistics
import sys
import time
from collections.abc import Callable

import numpy as np
import torch

import napari_evseg as evseg

ROUNDS, WINDOWS = 7, 8


def milliseconds(run: Callable[[], object]) -> float:
    times = []
    for _ in range(ROUNDS):
        started = time.perf_counter()
        run()
        times.append(time.perf_counter() - started)
    return 1000 * statistics.median(times) / WINDOWS


@torch.no_grad()
def report(name: str, precision: str) -> None:
    model = evseg.load_model(name, device="cpu", precision=precision)
    windows = np.random.default_rng(0).integers(256, size=(WINDOWS, *[model.window] * 2, 3))
    images = torch.tensor(windows, dtype=torch.uint8)
    print(f"{precision}: predict {milliseconds(lambda: model.predict(images.numpy())):.0f} ms")
    if precision == "fp32":
        encoder = milliseconds(lambda: [model.encoder(one) for one in images.split(1)])
        head = (
            milliseconds(lambda: [model.replica.forward(one) for one in images.split(1)]) - encoder
        )
        print(f"  on one lane: encoder {encoder:.0f} ms, head {head:.0f} ms ({head / encoder:.0%})")


if __name__ == "__main__":
    for precision in ("fp32", "bf16", "int8"):
        report(sys.argv[1] if sys.argv[1:] else "starter", precision)
