"""A pool of crops that have been through the frozen encoder, and are drawn from again.

The queries take many passes to learn the mask and the evidence, and a pass through the head alone
costs a small share of one through the encoder.
"""

from collections.abc import Iterator

import numpy as np
import torch

from src_models.encoders.vision import VisionEncoder
from training.data.crops import Batch, Crops

_AT_ONCE = 8


class ReplayPool:
    """Stands in for `Crops`, with batches drawn from `size` crops that were encoded once."""

    def __init__(self, crops: Crops, size: int) -> None:
        self.stage, self.side, self.seed = crops.stage, crops.side, crops.seed
        self.patches = crops.patches
        self._crops, self._size, self._filled = crops, size, 0
        self._pool: list[torch.Tensor] = []

    @torch.no_grad()
    def fill(self, encoder: VisionEncoder) -> Iterator[float]:
        """Encode the crops, and yield the share that is done. A pool left unfinished is smaller."""
        for start in range(0, self._size, _AT_ONCE):
            count = min(_AT_ONCE, self._size - start)
            batch = self._crops.batch(start // _AT_ONCE, count)
            features = encoder(batch.images.to(encoder.mean.device))
            parts = [batch.labels, batch.organs, batch.marks, batch.artifacts]
            # Channels stay last in memory, as the encoder gives them, so no copy transposes.
            parts += [feature.permute(0, 2, 3, 1).half().cpu() for feature in features]
            self._pool = self._pool or [p.new_empty(self._size, *p.shape[1:]) for p in parts]
            for kept, part in zip(self._pool, parts, strict=True):
                kept[start : start + count] = part
            self._filled = start + count
            yield self._filled / self._size

    def batch(self, number: int) -> Batch:
        rng = np.random.default_rng([self.seed, number])
        chosen = torch.from_numpy(rng.integers(self._filled, size=self.stage.schedule.batch_size))
        labels, organs, marks, artifacts, *tokens = (kept[chosen] for kept in self._pool)
        features = tuple(one.float().permute(0, 3, 1, 2) for one in tokens)
        return Batch(torch.empty(0), labels, organs, marks, artifacts, features)
