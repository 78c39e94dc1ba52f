"""One engine on one slide, from opening the file to the result on disk. peers.py calls this."""

import json
import sys
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image

# TIAToolbox's environment has no napari-evseg installed.
sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from src_models.evseg.inference.model import Model, load_model

Network = Callable[[np.ndarray], np.ndarray]
LEVEL, LEVEL_MPP, CELL_MICRONS, CHUNK = 1, 1.0, 32, 2048
_WINDOWS_ALONE = 96


@dataclass(frozen=True)
class Task:
    engine: str
    network: str
    slide: str
    tissue: str
    out: str
    batch: int = 8
    workers: int = 0


class Stopwatch:
    """How long at least one call of a network was under way."""

    def __init__(self, network: Network) -> None:
        self.network, self.windows, self.busy, self.first_call = network, 0, 0.0, 0.0
        self._calls, self._since, self._lock = 0, 0.0, threading.Lock()

    def __call__(self, windows: np.ndarray) -> np.ndarray:
        self._count(+1, len(windows))
        try:
            return self.network(windows)
        finally:
            self._count(-1, 0)

    def _count(self, change: int, windows: int) -> None:
        with self._lock:
            now = time.perf_counter()
            self.first_call = self.first_call or now
            self.busy += (now - self._since) * (self._calls > 0)
            self._calls, self._since = self._calls + change, now
            self.windows += windows


def ours(task: Task, model: Model, network: Network) -> Callable[[], float | None]:
    from napari_evseg.engine.run import run_engine
    from napari_evseg.slides.opening import open_slide

    model.infer = network

    def run() -> float | None:
        events = run_engine(open_slide(task.slide), Path(task.out), model)
        shown = [time.perf_counter() for e in events if e.mask_changed and e.fraction]
        return shown[0]

    return run


def monai(task: Task, model: Model, network: Network) -> Callable[[], None]:
    import zarr
    from monai.inferers import AvgMerger, PatchInferer, WSISlidingWindowSplitter, ZarrAvgMerger

    tissue = np.asarray(Image.open(task.tissue))[..., 0]
    size, step = (round(side * model.mpp / LEVEL_MPP) for side in (model.window, model.stride))

    def has_tissue(_: Any, location: tuple[int, int]) -> bool:
        scale = LEVEL_MPP / CELL_MICRONS
        cells = (slice(int(at * scale), int(np.ceil((at + size) * scale))) for at in location)
        return bool(tissue[tuple(cells)].any())

    def predict(patches: torch.Tensor) -> torch.Tensor:
        small = F.interpolate(patches, model.window, mode="bilinear", antialias=True)
        return torch.from_numpy(network(small.permute(0, 2, 3, 1).numpy()))[:, None]

    def run() -> None:
        merging: dict[str, Any] = {"merger_cls": AvgMerger}
        if task.engine == "monai-zarr":
            merging = {"merger_cls": ZarrAvgMerger, "store": task.out, "chunks": (1, 1, 512, 512)}
        splitter = WSISlidingWindowSplitter(
            size, overlap=size - step, filter_fn=has_tissue, reader="OpenSlide", level=LEVEL
        )
        inferer = PatchInferer(splitter, batch_size=task.batch, buffer_size=task.workers, **merging)
        merged = inferer(task.slide, predict)
        if task.engine == "monai":
            canvas = merged[0, 0].nan_to_num_().mul_(255).numpy()
            stored = zarr.create_array(
                task.out, shape=canvas.shape, chunks=(CHUNK,) * 2, dtype="u1"
            )
            for top in range(0, len(canvas), CHUNK):
                stored[top : top + CHUNK] = canvas[top : top + CHUNK].astype(np.uint8)

    return run


def tiatoolbox(task: Task, model: Model, network: Network) -> Callable[[], None]:
    from tiatoolbox import rcParam
    from tiatoolbox.models import IOSegmentorConfig, SemanticSegmentor
    from tiatoolbox.models.models_abc import ModelABC

    rcParam["torch_compile_mode"] = "disable"

    class Wrapped(ModelABC):
        def forward(self, windows: np.ndarray) -> np.ndarray:
            return network(windows)

        @staticmethod
        def infer_batch(model: ModelABC, batch_data: torch.Tensor, *, device: str) -> np.ndarray:
            return model(np.asarray(batch_data))[..., None]

        @staticmethod
        def postproc(image: np.ndarray) -> np.ndarray:
            return (image[..., 0] > 0.5).astype(np.uint8)

    def run() -> None:
        resolution = {"units": "mpp", "resolution": model.mpp}
        shapes = {f"patch_{side}_shape": (model.window,) * 2 for side in ("input", "output")}
        config = IOSegmentorConfig(
            input_resolutions=[resolution],
            output_resolutions=[resolution],
            save_resolution=resolution,
            stride_shape=(model.stride,) * 2,
            **shapes,
        )
        SemanticSegmentor(Wrapped(), task.batch, task.workers, verbose=False).run(
            [Path(task.slide)],
            masks=[Path(task.tissue)],
            patch_mode=False,
            ioconfig=config,
            save_dir=Path(task.out),
            output_type="zarr",
        )

    return run


def main(task: Task) -> dict[str, float]:
    model = load_model(device="cpu")
    network = {"predict": model.predict, "own": model.infer}
    watch = Stopwatch(network[task.network])
    engine = {"ours": ours, "tiatoolbox": tiatoolbox}.get(task.engine, monai)
    run = engine(task, model, watch)
    noise = np.random.default_rng(0).integers(256, size=(task.batch, *[model.window] * 2, 3))
    watch.network(noise.astype(np.uint8))

    started = time.perf_counter()
    first_mask = run()
    ended = time.perf_counter()
    for _ in range(_WINDOWS_ALONE // task.batch):
        watch.network(noise.astype(np.uint8))
    alone = (time.perf_counter() - ended) / _WINDOWS_ALONE
    return {
        "seconds": ended - started,
        "windows": watch.windows,
        "first_mask_seconds": (first_mask or ended) - started,
        "network_busy": watch.busy / (ended - watch.first_call),
        "network_share": alone * watch.windows / (ended - watch.first_call),
    }


if __name__ == "__main__":
    print(json.dumps(main(Task(**json.loads(sys.argv[1])))))
