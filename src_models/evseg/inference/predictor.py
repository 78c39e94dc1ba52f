"""Batched inference on CUDA, MPS or the CPU."""

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext
from itertools import islice
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from src_models.config import BACKGROUND, MASK_STRIDE, TUMOR, ModelConfig
from src_models.errors import EvsegError, option
from src_models.evseg.network.segmenter import NetworkOutput, Segmenter, mixed_logit
from src_models.outputs import (
    QUERY_MASK_STRIDE,
    TUMOR_QUERIES,
    Outputs,
    coarse_probability,
    output_type,
)
from src_models.spec import check_windows
from src_models.support.devices import HALF_TYPES, is_out_of_memory
from src_models.windows import Box, Floats, Pixels, WindowGrid, blend, pad_to_window, upsample

_BATCH_PIXELS = {"cpu": 4 * 224**2}
_ACCELERATOR_BATCH_PIXELS = 8 * 448**2
_ROUNDS_AT_ONCE = 4


class SegmentedImage(NamedTuple):
    """A whole image's windows, their outputs, and the blended probability from 0 to 255."""

    grid: WindowGrid
    outputs: Outputs  # in the order of the grid's cells
    probability: Pixels


class Replica(NamedTuple):
    """One copy of the network, and the device that it is on."""

    forward: Callable[[Tensor], NetworkOutput]
    device: torch.device


class Predictor:
    """Runs a network on square windows at the model's resolution.

    Training uses it on the network that it is changing. `Model` adds what makes it fast.
    """

    def __init__(self, network: Segmenter, config: ModelConfig, precision: str = "fp32") -> None:
        self.network, self.config, self.precision = network, config, precision
        self.window, self.stride, self.mpp = config.window, config.stride, config.mpp
        self.device = network.positive.device
        self.output_type = output_type(self.window, network.positive.shape[1])
        pixels = _BATCH_PIXELS.get(self.device.type, _ACCELERATOR_BATCH_PIXELS)
        self.batch_size, self.lanes = max(1, pixels // self.window**2), 1
        self.replica = Replica(network, self.device)

    def predict(self, windows: Pixels) -> Floats:
        """Give the probability of tumor at each pixel of some windows.

        Parameters
        ----------
        windows : numpy.ndarray
            RGB pixels at the model's `mpp`, as uint8 of shape (n, window, window, 3).

        Returns
        -------
        numpy.ndarray
            Probabilities from 0 to 1, as float32 of shape (n, window, window).

        Raises
        ------
        ValueError
            If `windows` has another type or shape.
        EvsegError
            If the device has too little memory, or the model gives values that are not numbers.
        """
        return upsample(coarse_probability(self.infer(windows)), self.window)

    def infer(self, windows: Pixels, detail: Pixels | None = None) -> Outputs:
        """Each window's coarse probability and top queries, as records of `output_type`.

        `detail` is part of the interface of all models, and this one does not use it.
        """
        windows = check_windows(windows, self.window)
        if not len(windows):
            return np.zeros(0, self.output_type)
        # The caller's thread fills pinned memory, while the device is busy with earlier batches.
        is_pinned = self.device.type == "cuda"
        staged = torch.empty(windows.shape, dtype=torch.uint8, pin_memory=is_pinned)
        staged.numpy()[:] = windows
        return np.concatenate(self._run_all(staged.split(self.batch_size)))

    def segment_image(self, image: Pixels) -> SegmentedImage:
        """Segment an image at the model's resolution, with the windows and blending of a slide."""
        grid = WindowGrid(image.shape[0], image.shape[1], self.window, self.stride)
        cells = grid.windows.cells()
        windows = (
            pad_to_window(image[grid.extent(Box.cell(*cell)).slices], self.window) for cell in cells
        )
        if len(cells) == 1:  # On this thread it gets every core, and not one lane's share.
            outputs = self._run_halving(self.replica, torch.from_numpy(np.stack(list(windows))))
        else:
            at_once = _ROUNDS_AT_ONCE * self.lanes * self.batch_size
            groups = iter(lambda: list(islice(windows, at_once)), [])
            outputs = np.concatenate([self.infer(np.stack(group)) for group in groups])
        placed = zip(cells, coarse_probability(outputs), strict=True)
        return SegmentedImage(grid, outputs, blend(grid, grid.image, placed, self.config.blending))

    def at_precision(self) -> AbstractContextManager[object]:
        """A context in which the network computes at this predictor's precision."""
        half = HALF_TYPES.get(self.precision)
        return torch.autocast(self.device.type, half) if half else nullcontext()

    def _run_all(self, batches: Iterable[Tensor]) -> list[Outputs]:
        return [self._run_halving(self.replica, batch) for batch in batches]

    def _run_halving(self, replica: Replica, windows: Tensor) -> Outputs:
        """Run a batch, and halve the batch size for good whenever the device runs out of memory."""
        if len(windows) <= self.batch_size:
            try:
                return self._run(replica, windows)
            except RuntimeError as error:
                if not is_out_of_memory(error):
                    raise
                if len(windows) == 1:
                    raise EvsegError(
                        f"{replica.device}: has too little memory for one window. "
                        f"Close other programs that use it, or use {option('device', 'cpu')}."
                    ) from error
            # Only here has the error let go of the failed batch's tensors.
            self.batch_size = min(self.batch_size, len(windows) // 2)
        parts = windows.split(self.batch_size)
        return np.concatenate([self._run_halving(replica, part) for part in parts])

    @torch.no_grad()
    def _run(self, replica: Replica, windows: Tensor) -> Outputs:
        is_cuda = replica.device.type == "cuda"
        with self.at_precision():
            windows = windows.to(replica.device, non_blocking=is_cuda)
            output = replica.forward(windows)
        fields = self._output_fields(output, windows)
        kept = {name: values.to("cpu", non_blocking=is_cuda) for name, values in fields.items()}
        if is_cuda:  # Waits for this batch alone, and not for one that was queued behind it.
            torch.cuda.current_stream(replica.device).record_event().synchronize()
        if not kept.pop("is_finite"):
            raise EvsegError(
                f"{replica.device}: the model gave values that are not numbers. "
                f"Try {option('precision', 'fp32')}, the CPU, or another model."
            )
        outputs = np.zeros(len(windows), self.output_type)
        for name, values in kept.items():
            outputs[name] = values.numpy()
        return outputs

    def _output_fields(self, output: NetworkOutput, windows: Tensor) -> dict[str, Tensor]:
        """The fields of `output_type`, and `is_finite`."""
        return _mask_and_queries(output, self.config.architecture.dense_share)


def _mask_and_queries(output: NetworkOutput, dense_share: float) -> dict[str, Tensor]:
    probability = mixed_logit(output.prediction, output.dense, dense_share).sigmoid()
    classes = output.prediction.classes.float().softmax(-1)
    masks = F.avg_pool2d(
        output.prediction.masks.float().sigmoid(), QUERY_MASK_STRIDE // MASK_STRIDE
    )
    top = _top_queries(classes, masks)
    rows = torch.arange(len(top), device=top.device)[:, None]
    return {
        "is_finite": probability.isfinite().all() & output.vectors.isfinite().all(),
        "probability": (probability * 255).round().byte(),
        "query": top,
        "classes": classes[rows, top],
        "masks": (masks[rows, top] * 255).round().byte(),
        "vectors": output.vectors[rows, top],
    }


def _top_queries(classes: Tensor, masks: Tensor) -> Tensor:
    """The queries that draw the most tumor, then the one that draws the most background."""
    drawn = classes * masks.mean((2, 3))[..., None]
    tumor = drawn[..., TUMOR].topk(TUMOR_QUERIES).indices
    background = drawn[..., BACKGROUND].scatter(1, tumor, -1).argmax(1, keepdim=True)
    return torch.cat([tumor, background], dim=1)
