"""Running a parent model once on each window, for a stage that trains the dense head alone."""

import hashlib
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from torch import Tensor

from src_models.inference.model import Model
from src_models.network.dense import DenseHead
from src_models.network.segmenter import NetworkOutput, tumor_logit
from training.data.crops import Batch, Crops

MOST_BYTES = 1.5e9


class TokenPool:
    """Stands in for `Crops`. A batch's `features` are the tokens and the queries' tumor logits.

    They come from the fast form of the parent, so they are those that slides will give.
    """

    def __init__(self, crops: Crops, parent: Model) -> None:
        self.stage, self.side, self.seed = crops.stage, crops.side, crops.seed
        self.patches = crops.patches
        self._crops, self._parent = crops, parent
        self._windows: list[tuple[Tensor, ...]] = []

    def __len__(self) -> int:
        return len(self._windows)

    @property
    def capacity(self) -> int:
        """How many windows fit into the memory that a pool may take. It needs one to tell."""
        return int(MOST_BYTES / sum(part.nbytes for part in self._windows[0]))

    def fill(self, size: int) -> Iterator[int]:
        """Encode crops until there are `size` or a few more, and yield how many each round adds."""
        at_once, lanes = self._parent.batch_size, self._parent.lanes
        with ThreadPoolExecutor(lanes) as threads:
            while len(self) < size:
                first = len(self) // at_once
                for windows in threads.map(self._encoded, range(first, first + lanes)):
                    self._windows += windows
                yield lanes * at_once

    def batch(self, number: int, size: int | None = None) -> Batch:
        rng = np.random.default_rng([self.seed, number])
        chosen = rng.integers(len(self), size=size or self.stage.schedule.batch_size)
        parts = zip(*(self._windows[place] for place in chosen), strict=True)
        labels, *features = map(torch.stack, parts)
        unused = torch.empty(0)
        return Batch(unused, labels, unused, unused, unused, tuple(features))

    def first_tokens(self, windows: int) -> Tensor:
        return torch.stack([tokens for _, tokens, _ in self._windows[:windows]])

    def _encoded(self, number: int) -> list[tuple[Tensor, ...]]:
        batch = self._crops.batch(number, self._parent.batch_size)

        def run() -> tuple[Tensor, Tensor]:
            output = _output_of(self._parent, batch.images)
            assert output.tokens is not None
            return output.tokens.half().cpu(), tumor_logit(output.prediction).half().cpu()

        return list(zip(batch.labels, *self._parent.on_a_lane(run), strict=True))


def with_head(parent: Model, head: DenseHead) -> Callable[[Tensor], NetworkOutput]:
    """The forward pass of `parent` with another dense head, for windows that come again."""
    known: dict[bytes, NetworkOutput] = {}

    def forward(windows: Tensor) -> NetworkOutput:
        key = hashlib.sha256(windows.cpu().numpy().tobytes()).digest()
        if (output := known.get(key)) is None:
            whole = parent.on_a_lane(lambda: _output_of(parent, windows))
            output = whole._replace(predictions=[whole.prediction], mask_features=torch.empty(0))
            assert output.tokens is not None
            if len(known) * output.tokens.nbytes < MOST_BYTES / 4:
                known[key] = output
        return output._replace(dense=head(output.tokens, windows.shape[1:3]))

    return forward


@torch.no_grad()
def _output_of(model: Model, windows: Tensor) -> NetworkOutput:
    with model.at_precision():
        return model.replica.forward(windows.to(model.device))
