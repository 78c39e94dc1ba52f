"""Whether the engine can feed a GPU: its CPU time by thread, with a model that costs nothing.

python benchmarks/feeding.py SLIDE [--mpp 0.5]

The model has the starter's windows and outputs, and takes batches as it would on a GPU. It only
repeats what the starter gave for a few windows of the slide. CPU time does not show how long
threads wait for each other, so the count of cores is the least that could do.
"""

import tempfile
import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import numpy as np
import typer

import napari_evseg as evseg
from napari_evseg.engine.run import run_engine
from napari_evseg.slides.slide import ResampledSlide, Slide
from napari_evseg.slides.survey import CELL_MICRONS
from napari_evseg.slides.tissue import TISSUE, detect_tissue
from src_models.interface import load_model
from src_models.support.progress import outcome
from src_models.windows import Box, pad_to_window

WANTED_MM2_A_SECOND, REAL_WINDOWS = 20, 16
JOBS = {
    "evseg-read": "reading windows",
    "evseg-store": "storing blocks",
    "evseg-paint": "painting and deriving",
    "evseg-pass": "leading the passes (one thread)",
}


class FreeModel:
    """Stands in for the starter on a GPU that takes no time."""

    batch_size, lanes, device_type, precision = 64, 2, "cuda", "none"

    def __init__(self, slide: Slide) -> None:
        starter = load_model(device="cpu")
        self.spec, self.scorer = spec, _ = starter.spec, starter.scorer
        image = ResampledSlide(slide, spec.mpp)
        cells = np.argwhere(outcome(detect_tissue(slide)).kinds == TISSUE)
        corners = np.random.default_rng(0).choice(cells, REAL_WINDOWS) * CELL_MICRONS / spec.mpp
        boxes = [
            Box(y, x, y + spec.window, x + spec.window) for y, x in corners.astype(int).tolist()
        ]
        reads = [image.read(box & Box(0, 0, image.height, image.width))[0] for box in boxes]
        self._outputs = starter.infer(
            np.stack([pad_to_window(read, spec.window) for read in reads])
        )

    def infer(self, windows: np.ndarray) -> np.ndarray:
        return self._outputs[np.arange(len(windows)) % REAL_WINDOWS]


@contextmanager
def seconds_by_pool() -> Iterator[Counter[str]]:
    """Add up the CPU time of the threads that end meanwhile, by the name of their pool."""
    seconds, lock, run = Counter(), threading.Lock(), threading.Thread.run

    def timed(thread: threading.Thread) -> None:
        run(thread)
        with lock:
            seconds[thread.name.partition("_")[0]] += time.thread_time()

    with mock.patch.object(threading.Thread, "run", timed):
        yield seconds


def main(slide: Path, mpp: float | None = None) -> None:
    with evseg.open_slide(slide, mpp=mpp) as opened:
        model = FreeModel(opened)
    with tempfile.TemporaryDirectory() as scratch, evseg.open_slide(slide, mpp=mpp) as opened:
        out, prepared = Path(scratch) / "result.zarr", None
        with seconds_by_pool() as pools:
            total, own = -time.process_time(), -time.thread_time()
            for event in run_engine(opened, out, model):
                if event.mask_changed and prepared is None:
                    prepared = own + time.thread_time()
            total, own = total + time.process_time(), own + time.thread_time()
        area = evseg.open_result(out).tissue_area_mm2
    rows = {
        "the thread that hands out work": own,
        "  before the first block (tissue, blur, an empty result)": prepared,
        "  from then on": own - prepared,
        **{job: pools[name] for name, job in JOBS.items()},
        "all others (the tissue survey, zarr)": total - own - sum(pools[name] for name in JOBS),
    }
    print(f"{area:.1f} mm2 of tissue took {total:.2f} CPU-seconds")
    for job, seconds in rows.items():
        print(f"{seconds / total:6.1%} {seconds:6.2f} s  {job}")
    print(f"{WANTED_MM2_A_SECOND} mm2 a second take {WANTED_MM2_A_SECOND * total / area:.1f} cores")


if __name__ == "__main__":
    typer.run(main)
