"""Preparing a stage that trains the dense head alone, on a parent model's cached tokens."""

import hashlib
import math
import time
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import torch
from accelerate import Accelerator
from torch import Tensor

from src_models.evseg.inference.model import Model
from src_models.evseg.inference.predictor import Predictor, Replica
from src_models.evseg.network.dense import DenseHead
from src_models.evseg.network.segmenter import NetworkOutput, tumor_logit
from src_models.support.progress import Progress
from training.data.crops import Batch, Crops
from training.data.patch import Patch
from training.runs.assembly import Assembly
from training.runs.atlas_fitting import atlas_window_count
from training.runs.budget import Budget, Forecast, Pace, window_count

# Running a parent model once on each window, for a stage that trains the dense head alone.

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


# Preparing a stage that trains the dense head alone: its pace, its size and its cached tokens.

LEAST_TRAINING_SHARE = 0.15
"""Of the minutes. The steps get it even if loading and scoring leave them nothing."""
CURVE_WINDOWS = 12
"""About so many are scored on the way. Each costs as much as several steps."""
_TRIAL_WINDOWS, _TRIAL_STEPS = 16, 4
_STEP_OVERHEAD = 1.3  # for the optimiser, the logs and the scores on the way
_LEAST_REPLAYS = 2
_CROPS_A_WINDOW = 4  # More data than the recipe's pool covers so often gets a longer run.
_PICTURED_PATCHES = 12  # in the comparison and the report
_LOADING_WINDOWS = 60  # Loading the new model takes about as long as so many on one lane.


@dataclass
class HeadTuning:
    """Measures the pace, shares the time out between encoding and steps, and encodes the crops.

    After `prepare`, the attributes hold what the trainer needs.
    """

    assembly: Assembly
    parent: Model
    crops: Crops
    scored_on: list[Patch]
    accelerator: Accelerator

    def prepare(self, budget: Budget, started: float) -> Iterator[Progress]:
        """`started` is when the command began, on the monotonic clock."""
        self.pool = pool = TokenPool(self.crops, self.parent)
        window_seconds, step_seconds = yield from self._measure()
        steps, windows = self._size(budget)
        self.budget = Budget(steps, budget.minutes)
        closing = self._closing_windows() * window_seconds
        self.closing_steps = closing / step_seconds

        now, allowed = time.monotonic(), 60 * (budget.minutes or math.inf)
        encoding, stepping = max(0, windows - len(pool)) * window_seconds, steps * step_seconds
        free = max(allowed - (now - started) - closing, 0)
        share = min(1, free / (encoding + stepping))
        for_steps = max(free - share * encoding, LEAST_TRAINING_SHARE * allowed)
        deadline = now + free * encoding / (encoding + stepping) if budget.minutes else math.inf
        self.forecast = Forecast(
            budget.minutes,
            max(1, round(min(steps, for_steps / step_seconds))),
            self.crops.stage.schedule.steps,
            (encoding + stepping) / steps,
            now - started + closing,
        )
        left = share * encoding + min(stepping, for_steps) + closing
        yield Progress("Encoding crops", 0, left, note=self.forecast.note(left))

        pace = Pace()
        for added in pool.fill(windows if free else 0):
            recent, time_for_it = pace.count(added), deadline - time.monotonic()
            if time_for_it <= 0:
                return
            slowdown, missing = recent / window_seconds, max(0, windows - len(pool))
            left = min(missing * recent, time_for_it) + min(slowdown * stepping, for_steps)
            yield Progress("Encoding crops", 1 - missing / windows, left + slowdown * closing)

    def predictor(self) -> Predictor:
        """Scores the head as it learns. The parent runs only once on each window."""
        network = self.assembly.network
        assert network.head.dense is not None
        predictor = Predictor(network, self.assembly.config)
        predictor.replica = Replica(with_head(self.parent, network.head.dense), predictor.device)
        return predictor

    def _measure(self) -> Generator[Progress, None, tuple[float, float]]:
        """The seconds for encoding a window and for a step. The first of each is not counted."""
        yield Progress("Measuring the pace")
        next(self.pool.fill(1))
        pace, window_seconds = Pace(), 0.0
        for added in self.pool.fill(max(_TRIAL_WINDOWS, len(self.pool) + 1)):
            window_seconds = pace.count(added)
            yield Progress("Measuring the pace")
        head, device = self.assembly.network.head.dense, self.accelerator.device
        assert head is not None
        if not self.parent.config.architecture.dense_share:
            head.standardise_for(self.pool.first_tokens(_TRIAL_WINDOWS).to(device))
        objective = self.assembly.objective(self.crops.stage).to(device)
        with one_thread():
            for number in range(1 + _TRIAL_STEPS):
                if number == 1:
                    pace = Pace()
                batch = self.pool.batch(number).to(device)
                with self.accelerator.autocast():
                    terms = objective(batch)
                loss = torch.stack(list(terms.values()))
                loss.sum().backward()
                loss.tolist()  # Waits for a GPU.
                step_seconds = pace.count()
        objective.zero_grad()
        return (
            window_seconds,
            _STEP_OVERHEAD * step_seconds * self.crops.stage.schedule.accumulation,
        )

    def _size(self, budget: Budget) -> tuple[int, int]:
        """The steps and the windows of a run that has time enough. More of them gain nothing."""
        schedule, replay = self.crops.stage.schedule, self.crops.stage.data.replay
        labelled = window_count(self.crops.patches, self.assembly.config)
        growth = max(1, _CROPS_A_WINDOW * labelled / replay)
        steps = budget.steps or round(growth * schedule.steps)
        drawn = steps * schedule.batch_size * schedule.accumulation
        return steps, max(
            1, min(round(growth * replay), drawn // _LEAST_REPLAYS, self.pool.capacity)
        )

    def _closing_windows(self) -> float:
        """The work after the last step, as a number of windows that take as long."""
        scored = window_count(self.scored_on, self.assembly.config)
        pictured = _PICTURED_PATCHES * scored / len(self.scored_on)
        familiar = self.parent.config.knows_familiarity * atlas_window_count(
            self.crops.patches, True
        )
        # Outside the pool, a patch of few windows keeps only some of the lanes busy.
        return 2 * scored + (pictured + familiar / 2 + _LOADING_WINDOWS) * self.parent.lanes


@contextmanager
def one_thread() -> Iterator[None]:
    """The head's steps are small. On a busy machine, several threads mostly wait for each other."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)
