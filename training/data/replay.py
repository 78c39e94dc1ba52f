"""A pool of crops that have been through the frozen part of a network, and are drawn from again.

Evidence is learnt by the queries, and takes many passes. A pass through the queries alone costs
a small share of one through the encoder.
"""

from collections.abc import Iterator

import numpy as np
import torch
import torch.nn.functional as F

from src_models.network.segmenter import Segmenter
from training.data.crops import Batch, Crops

_AT_ONCE = 8


class Replay:
    def __init__(self, crops: Crops, frozen: Segmenter) -> None:
        self.recipe, self.patches = crops.recipe, crops.patches
        self._crops, self._frozen = crops, frozen
        self._size = self.recipe.data.replay
        self._pool: list[torch.Tensor] = []

    @torch.no_grad()
    def fill(self) -> Iterator[float]:
        """Yields the share that is done."""
        for start in range(0, self._size, _AT_ONCE):
            count = min(_AT_ONCE, self._size - start)
            batch = self._crops.batch(start // _AT_ONCE, count)
            seen = self._frozen.see(batch.images.to(self._frozen.positive.device))
            # Halving the mask features saves half the memory, and the masks change little here.
            features = seen.last, F.avg_pool2d(seen.mask_features, 2), *seen.maps
            parts = [batch.labels, batch.organs, batch.marks, batch.artifacts]
            parts += [feature.half().cpu() for feature in features]
            self._pool = self._pool or [p.new_empty(self._size, *p.shape[1:]) for p in parts]
            for kept, part in zip(self._pool, parts, strict=True):
                kept[start : start + count] = part
            yield (start + count) / self._size

    def batch(self, number: int) -> Batch:
        rng = np.random.default_rng([self.recipe.seed, number])
        chosen = torch.from_numpy(rng.integers(self._size, size=self.recipe.schedule.batch_size))
        labels, organs, marks, artifacts, *features = (kept[chosen] for kept in self._pool)
        widened = tuple(feature.float() for feature in features)
        return Batch(torch.empty(0), labels, organs, marks, artifacts, widened)
