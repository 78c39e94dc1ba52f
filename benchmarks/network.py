"""The time that a model's encoder and head take for one window.

python benchmarks/network.py [MODEL]
"""

import statistics
import sys
import time

import torch

import napari_evseg as evseg

ROUNDS = 15


@torch.no_grad()
def main(name: str = "starter") -> None:
    model = evseg.load_model(name, device="cpu")
    windows = torch.randint(256, (model.batch_size, model.window, model.window, 3)).byte()
    encoded: list[float] = []
    model.network.encoder.register_forward_hook(lambda *_: encoded.append(time.perf_counter()))
    encoder, head = [], []
    for _ in range(ROUNDS):
        started = time.perf_counter()
        model.infer(windows.numpy())
        encoder.append(encoded[-1] - started)
        head.append(time.perf_counter() - encoded[-1])
    encoder_ms, head_ms = (
        1000 * statistics.median(part) / len(windows) for part in (encoder, head)
    )
    print(f"encoder {encoder_ms:.0f} ms, head {head_ms:.0f} ms ({head_ms / encoder_ms:.0%})")


if __name__ == "__main__":
    main(*sys.argv[1:])
