"""Batched inference on CUDA, MPS or the CPU."""

from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from src_models.bundle import STARTER, Bundle, open_bundle
from src_models.config import BACKGROUND, MASK_STRIDE, TUMOR, ModelConfig
from src_models.errors import EvsegError, cause_of
from src_models.network.segmenter import Segmenter, tumor_logit
from src_models.outputs import (
    QUERY_MASK_STRIDE,
    TUMOR_QUERIES,
    Outputs,
    coarse_probability,
    output_type,
)
from src_models.scoring import Scorer
from src_models.weights import load_network
from src_models.windows import Box, Floats, Pixels, WindowGrid, blend, pad_to_window, upsample

_BATCH_PIXELS = {"cpu": 4 * 224**2}
_ACCELERATOR_BATCH_PIXELS = 8 * 448**2


class Segmented(NamedTuple):
    grid: WindowGrid
    outputs: Outputs  # in the order of the grid's cells
    probability: Pixels


class Predictor:
    """Runs a network on square windows at the model's resolution."""

    def __init__(self, network: Segmenter, config: ModelConfig) -> None:
        self.network = network
        self.config = config
        self.window, self.stride, self.mpp = config.window, config.stride, config.mpp
        self.device = network.positive.device
        self.output_type = output_type(self.window, network.positive.shape[1])
        pixels = _BATCH_PIXELS.get(self.device.type, _ACCELERATOR_BATCH_PIXELS)
        self.batch_size = max(1, pixels // self.window**2)

    def predict(self, windows: Pixels) -> Floats:
        """uint8 (n, window, window, 3) -> tumor probability (n, window, window)."""
        return upsample(coarse_probability(self.infer(windows)), self.window)

    def infer(self, windows: Pixels) -> Outputs:
        """Each window's coarse probability and top queries, as records of `output_type`."""
        windows = np.asarray(windows)
        if windows.dtype != np.uint8 or windows.shape[1:] != (self.window, self.window, 3):
            raise ValueError(
                f"windows must be uint8 (n, {self.window}, {self.window}, 3), "
                f"not {windows.dtype} {windows.shape}"
            )
        outputs = np.zeros(len(windows), self.output_type)
        for start in range(0, len(windows), self.batch_size):
            batch = slice(start, start + self.batch_size)
            for name, values in self._run(torch.from_numpy(windows[batch].copy())).items():
                outputs[name][batch] = values.cpu().numpy()
        return outputs

    def segment_image(self, image: Pixels) -> Segmented:
        """A whole image at the model's resolution, with the windows and blending of a slide."""
        grid = WindowGrid(image.shape[0], image.shape[1], self.window, self.stride)
        cells = grid.windows.cells()
        windows = (
            pad_to_window(image[grid.extent(Box.cell(*cell)).slices], self.window) for cell in cells
        )
        batches = iter(lambda: list(islice(windows, self.batch_size)), [])
        outputs = np.concatenate([self.infer(np.stack(batch)) for batch in batches])
        placed = zip(cells, coarse_probability(outputs), strict=True)
        return Segmented(grid, outputs, blend(grid, grid.image, placed, self.config.blending))

    @torch.no_grad()
    def _run(self, windows: Tensor) -> dict[str, Tensor]:
        try:
            output = self.network(windows.to(self.device))
        except torch.OutOfMemoryError as error:
            raise EvsegError(
                f"{self.device}: ran out of memory. Close other programs that use it, "
                "or use --device cpu."
            ) from error
        final = output.predictions[-1]
        probability = tumor_logit(final).sigmoid()
        if not (probability.isfinite().all() and output.vectors.isfinite().all()):
            raise EvsegError(
                f"{self.device}: the model gave values that are not numbers. "
                "Try --device cpu, or another model."
            )
        classes = final.classes.float().softmax(-1)
        masks = F.avg_pool2d(final.masks.float().sigmoid(), QUERY_MASK_STRIDE // MASK_STRIDE)
        top = _top_queries(classes, masks)
        rows = torch.arange(len(top), device=top.device)[:, None]
        return {
            "probability": (probability * 255).round(),
            "query": top,
            "classes": classes[rows, top],
            "masks": (masks[rows, top] * 255).round(),
            "vectors": output.vectors[rows, top],
        }


class Model(Predictor):
    """A trained model: `window` and `stride` in pixels, `mpp`, `bank` and `predict`."""

    def __init__(self, bundle: Bundle, device: str | None = None) -> None:
        chosen = choose_device(device)
        super().__init__(load_network(bundle).to(chosen), bundle.config)
        self.bundle = bundle
        self.bank = bundle.bank
        positive, negative = (
            self.network.positive.cpu().numpy(),
            self.network.negative.cpu().numpy(),
        )
        self.scorer = Scorer(self.bank, positive, negative, self.network.sizes.bank_temperature)


def load_model(model: str | Path = STARTER, *, device: str | None = None) -> Model:
    return Model(open_bundle(model), device)


def choose_device(name: str | None = None) -> torch.device:
    """The named device, or else CUDA, then MPS, then the CPU."""
    if name in (None, "auto"):
        if torch.cuda.is_available():
            return torch.device("cuda")
        return torch.device("mps" if torch.backends.mps.is_available() else "cpu")
    try:
        probe = torch.zeros(1, device=name)
        probe.item()
    except (AssertionError, ImportError, RuntimeError) as error:
        raise EvsegError(
            f"{name}: this device cannot be used ({cause_of(error)[:120]}). Use --device cpu, "
            "or install a build of torch that supports it."
        ) from error
    return probe.device


def _top_queries(classes: Tensor, masks: Tensor) -> Tensor:
    """The queries that draw the most tumor, then the one that draws the most background."""
    drawn = classes * masks.mean((2, 3))[..., None]
    tumor = drawn[..., TUMOR].topk(TUMOR_QUERIES).indices
    background = drawn[..., BACKGROUND].scatter(1, tumor, -1).argmax(1, keepdim=True)
    return torch.cat([tumor, background], dim=1)
