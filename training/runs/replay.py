"""Stages whose encoder is frozen: each crop is encoded once, and then drawn again and again.

A head takes many passes to learn, and a pass through it costs a small share of one through the
encoder.
"""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from torch import Tensor

from src_models.config import ModelConfig
from src_models.evseg.encoders.vision import VisionEncoder
from src_models.evseg.inference.model import Model
from src_models.evseg.inference.predictor import Predictor, Replica
from src_models.evseg.network.pixel_decoder import STRIDES
from src_models.evseg.network.segmenter import NetworkOutput, Segmenter, tumor_logit
from training.data.crops import Batch, Crops, weak_areas
from training.data.patch import Patch
from training.runs.assembly import Assembly

Encode = Callable[[Tensor], Sequence[Tensor]]
"""Turns a batch's images into the tensors that stand in for them, as `Batch.features`."""

_AT_ONCE = 8
_LEAST_REPLAYS = 2
_CROPS_A_WINDOW = 4
_MOST_GROWN_BYTES = 1.5e9


class ReplayPool:
    """Stands in for `Crops`, with batches that are drawn from `size` encoded crops."""

    def __init__(self, crops: Crops, size: int) -> None:
        self.stage, self.seed = crops.stage, crops.seed
        self._crops, self._size, self._filled = crops, size, 0
        self._pool: list[Tensor] = []

    @torch.no_grad()
    def fill(self, encode: Encode) -> Iterator[float]:
        """Encode the crops, and yield the share that is done. A pool left unfinished is smaller."""
        for start in range(0, self._size, _AT_ONCE):
            count = min(_AT_ONCE, self._size - start)
            batch = self._crops.batch(start // _AT_ONCE, count)
            parts = [batch.labels, batch.organs, batch.marks, batch.artifacts]
            parts += [feature.half().cpu() for feature in encode(batch.images)]
            self._pool = self._pool or [p.new_empty(self._size, *p.shape[1:]) for p in parts]
            for kept, part in zip(self._pool, parts, strict=True):
                kept[start : start + count] = part
            self._filled = start + count
            yield self._filled / self._size

    def batch(self, number: int) -> Batch:
        rng = np.random.default_rng([self.seed, number])
        chosen = torch.from_numpy(rng.integers(self._filled, size=self.stage.schedule.batch_size))
        labels, organs, marks, artifacts, *features = (kept[chosen] for kept in self._pool)
        areas = weak_areas(labels)
        return Batch(torch.empty(0), labels, organs, marks, artifacts, areas, tuple(features))


def steps_and_pool_size(crops: Crops, steps: int | None, assembly: Assembly) -> tuple[int, int]:
    """Return the steps that a stage makes if it has the time, and the crops that it encodes.

    `steps` is the user's choice, if there is one. Where the dense head learns alone, both numbers
    grow with the data, once the recipe's pool no longer covers the data several times.
    """
    schedule, size, growth = crops.stage.schedule, crops.stage.data.replay, 1.0
    if crops.stage.trains_only_dense_head:
        growth = max(1, _CROPS_A_WINDOW * window_count(crops.patches, assembly.config) / size)
        encoder = assembly.network.encoder
        tokens = (crops.side * encoder.zoom // encoder.patch) ** 2
        crop_bytes = 2 * tokens * len(STRIDES) * encoder.width
        size = min(round(growth * size), int(_MOST_GROWN_BYTES / crop_bytes))
    steps = steps or round(growth * schedule.steps)
    drawn = steps * schedule.batch_size * schedule.accumulation
    return steps, min(size, max(schedule.batch_size, drawn // _LEAST_REPLAYS))


def window_count(patches: list[Patch], config: ModelConfig) -> float:
    """Estimate how many windows it takes to segment the patches' labelled parts."""
    window_mm2 = (config.stride * config.mpp / 1000) ** 2
    return sum(max(1, patch.area_mm2 / window_mm2) for patch in patches)


def feature_maps(encoder: VisionEncoder, images: Tensor) -> list[Tensor]:
    """Encode images for the queries. Channels come last, as they lie in the encoder's memory."""
    return [maps.permute(0, 2, 3, 1) for maps in encoder(images.to(encoder.mean.device))]


def tokens_and_query_logits(parent: Model, images: Tensor) -> tuple[Tensor, Tensor]:
    """Encode images for the dense head, with the fast form of the parent that slides get."""

    def encode(windows: Tensor) -> tuple[Tensor, Tensor]:
        output = _output_of(parent, windows)
        assert output.tokens is not None
        return output.tokens.cpu(), tumor_logit(output.prediction).cpu()

    def on_a_lane(windows: Tensor) -> tuple[Tensor, Tensor]:
        return parent.on_a_lane(lambda: encode(windows))

    with ThreadPoolExecutor(parent.lanes) as threads:
        tokens, logits = zip(*threads.map(on_a_lane, images.split(parent.batch_size)), strict=True)
    return torch.cat(tokens), torch.cat(logits)


def with_learning_head(parent: Model, network: Segmenter, config: ModelConfig) -> Predictor:
    """Return a predictor that runs the fast form of the parent, with `network`'s dense head."""

    def forward(windows: Tensor) -> NetworkOutput:
        output = parent.on_a_lane(lambda: _output_of(parent, windows))
        assert network.head.dense is not None
        return output._replace(dense=network.head.dense(output.tokens, windows.shape[1:3]))

    predictor = Predictor(network, config)
    predictor.replica = Replica(forward, predictor.device)
    return predictor


@torch.no_grad()
def _output_of(model: Model, windows: Tensor) -> NetworkOutput:
    with model.at_precision():
        return model.replica.forward(windows.to(model.device))
