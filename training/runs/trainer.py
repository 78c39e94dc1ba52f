"""The training loop, on one process or several."""

import math
import time
from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, nullcontext
from dataclasses import dataclass
from itertools import count, islice
from pathlib import Path

import numpy as np
import torch
from accelerate import Accelerator, DistributedDataParallelKwargs
from accelerate.state import AcceleratorState
from torch import Tensor

from src_models.errors import EvsegError, option
from src_models.evseg.inference.model import Model
from src_models.evseg.inference.predictor import Predictor
from src_models.support.devices import (
    choose_device,
    cuda_half_precision,
    has_fast_bfloat16,
    is_out_of_memory,
)
from training.data.crops import Batch, Crops
from training.data.patch import Patch
from training.recipe import Schedule, Stage
from training.runs.assembly import Assembly
from training.runs.checkpoint import RunState, restore, save_checkpoint
from training.runs.replay import ReplayPool, window_count, with_learning_head
from training.scores.evaluation import headline_score, score_patches

CURVE_POINTS = 400
_CURVE_WINDOWS, _CURVE_WINDOWS_IN_REPLAY = 100, 12
"""About so many are scored on the way. In a replay, each costs as much as several steps."""
_BATCHES_AHEAD = 4
_LEAST_TRAINING_SHARE = 0.5
"""The steps get this share of the minutes, however long it took to get to the first."""


@dataclass(frozen=True)
class Budget:
    """How long to train, in steps or minutes. With both, it ends at whichever comes first."""

    steps: int | None
    minutes: float | None

    def __post_init__(self) -> None:
        for name, value in (("steps", self.steps), ("minutes", self.minutes)):
            if value is not None and not 0 < value < math.inf:
                raise EvsegError(
                    f"{option(name)}: {value} leaves no time to train. Give a number above 0."
                )

    def part(self, share: float) -> "Budget":
        steps = self.steps and max(1, round(share * self.steps))
        return Budget(steps, self.minutes and share * self.minutes)

    def spent(self, state: RunState) -> float:
        """Return the share of the budget that is spent."""
        seconds = 60 * (self.minutes or math.inf)
        for_steps = max(seconds - state.setup_seconds, _LEAST_TRAINING_SHARE * seconds)
        return min(1, max(state.step / (self.steps or math.inf), state.seconds / for_steps))


def learning_rate(schedule: Schedule, progress: float) -> float:
    """Return the rate at a share of the schedule: a linear warm-up, then cosine decay to 0."""
    warmup = schedule.warmup_steps / schedule.steps
    if progress <= warmup:
        return schedule.learning_rate * progress / warmup if warmup else schedule.learning_rate
    return schedule.learning_rate * (1 + math.cos(math.pi * (progress - warmup) / (1 - warmup))) / 2


@contextmanager
def _within_memory(device: torch.device) -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        if not is_out_of_memory(error):
            raise
        raise EvsegError(
            f"{device}: has too little memory for a training step. In the recipe, lower "
            "schedule.batch_size and raise schedule.accumulation to match; "
            f"or use {option('device', 'cpu')}."
        ) from error


class Trainer:
    """Trains the one stage that `crops` belongs to, and keeps `state` and the checkpoint current.

    `parent` is needed by a stage that trains only the dense head.
    """

    def __init__(
        self,
        assembly: Assembly,
        crops: Crops | ReplayPool,
        scored_on: list[Patch],
        budget: Budget,
        accelerator: Accelerator,
        checkpoint: Path,
        state: RunState,
        parent: Model | None = None,
    ) -> None:
        self.crops, self.budget, self.accelerator = crops, budget, accelerator
        self.checkpoint, self.state = checkpoint, state
        self.schedule = crops.stage.schedule
        torch.manual_seed(crops.seed)
        objective = assembly.objective(crops.stage).to(accelerator.device)
        if accelerator.device.type == "cpu" and accelerator.mixed_precision == "bf16":
            # The fused kernel's backward pass is several times slower there.
            objective.network.encoder.vit.set_attn_implementation("eager")
        self.predictor = _curve_predictor(assembly, crops.stage, parent)
        self.parameters = objective.trained()
        self.adamw = torch.optim.AdamW(
            self.parameters.values(), weight_decay=self.schedule.weight_decay, foreach=True
        )
        if state.step:
            restore(checkpoint, self.parameters, self.adamw)
        if state.scaler and accelerator.scaler:
            accelerator.scaler.load_state_dict(state.scaler)
        self.objective, self.optimizer = accelerator.prepare(objective, self.adamw)
        # Processes share a step's mini-batches, so their number does not change the method.
        self.rounds = math.ceil(self.schedule.accumulation / accelerator.num_processes)
        most = _CURVE_WINDOWS_IN_REPLAY if crops.stage.data.replay else _CURVE_WINDOWS
        self.curve_patches = scored_on[
            :: math.ceil(window_count(scored_on, assembly.config) / most)
        ]

    def run(self, should_stop: Callable[[], bool]) -> Iterator[dict[str, float]]:
        """Train until the budget is spent or `should_stop`, and yield each step's figures."""
        state = self.state
        origin = saved = time.monotonic()
        origin -= state.seconds
        with closing(self._batches()) as batches:
            while state.progress < 1:
                with _within_memory(self.accelerator.device):
                    figures = self._step(batches)
                state.step += 1
                if self._validation_is_due():
                    figures["validation_miou"] = self._validate()
                state.seconds = time.monotonic() - origin
                progress, stop = self._agree(self.budget.spent(state), should_stop())
                self._record(figures["loss"], progress)
                overdue = time.monotonic() - saved >= self.schedule.checkpoint_seconds
                if stop or overdue or state.progress >= 1:
                    self._save()
                    saved = time.monotonic()
                yield figures
                if stop:
                    return

    def _step(self, batches: Iterator[tuple[int, Batch]]) -> dict[str, float]:
        state, accelerator = self.state, self.accelerator
        stride = 1 / self.budget.steps if self.budget.steps else 1e-3
        rate = learning_rate(self.schedule, min(1, state.progress + stride / 2))
        for group in self.adamw.param_groups:
            group["lr"] = rate
        totals: dict[str, Tensor] = {}
        for round_ in range(self.rounds):
            number, batch = next(batches)
            seeds = np.random.SeedSequence([self.crops.seed, number])
            torch.manual_seed(int(seeds.generate_state(1)[0]))
            is_last = round_ == self.rounds - 1
            with nullcontext() if is_last else accelerator.no_sync(self.objective):
                terms = self.objective(batch.to(accelerator.device))
                terms["loss"] = sum(terms.values())
                accelerator.backward(terms["loss"] / self.rounds)
            totals = {
                n: totals.get(n, 0) + term.detach() / self.rounds for n, term in terms.items()
            }
        norm = accelerator.clip_grad_norm_(
            self.parameters.values(), self.schedule.clip_norm or torch.finfo().max
        )
        means = accelerator.reduce(torch.stack(list(totals.values())), "mean")
        figures = dict(zip(totals, means.tolist(), strict=True))  # Waits for the device.
        # With fp16, the scaler expects overflowing gradients and skips those steps.
        if not math.isfinite(figures["loss"] + (0 if accelerator.scaler else float(norm))):
            kept = "The last good checkpoint is kept. " if self.checkpoint.exists() else ""
            raise EvsegError(
                f"{self.checkpoint.parent}: the loss is not finite at step {state.step + 1}. "
                f"{kept}Lower learning_rate in the recipe, or set precision to fp32."
            )
        self.optimizer.step()
        self.optimizer.zero_grad()
        return figures | {"learning_rate": rate}

    def _batches(self) -> Generator[tuple[int, Batch], None, None]:
        """Yield this process's batches with their numbers, from where the stage stopped.

        Threads read ahead. A DataLoader's processes would fork, or run the user's script again.
        """
        processes = self.accelerator.num_processes
        first = self.state.step * self.rounds * processes + self.accelerator.process_index
        numbers = count(first, processes)
        with ThreadPoolExecutor(1 if self.accelerator.device.type == "cpu" else 4) as pool:
            ahead = deque(
                (n, pool.submit(self.crops.batch, n)) for n in islice(numbers, _BATCHES_AHEAD)
            )
            for upcoming in numbers:
                number, future = ahead.popleft()
                ahead.append((upcoming, pool.submit(self.crops.batch, upcoming)))
                yield number, future.result()

    def _agree(self, progress: float, stop: bool) -> tuple[float, bool]:
        """Agree with the other processes on the progress and on stopping, since clocks differ."""
        if self.accelerator.num_processes == 1:
            return progress, stop
        own = torch.tensor([[progress, stop]], dtype=torch.float64, device=self.accelerator.device)
        progress, stopping = self.accelerator.gather(own).amax(0).tolist()
        return progress, bool(stopping)

    def _record(self, loss: float, progress: float) -> None:
        state = self.state
        if not state.losses or int(progress * CURVE_POINTS) > int(state.progress * CURVE_POINTS):
            state.losses.append((state.step, loss))
        state.progress = max(state.progress, progress)

    def _validation_is_due(self) -> bool:
        passed = int(self.state.progress * (self.schedule.validations + 1))
        return self.accelerator.is_main_process and passed > len(self.state.validations)

    def _validate(self) -> float:
        with self.accelerator.autocast():
            score = headline_score(score_patches(self.predictor, self.curve_patches))
        self.state.validations.append((self.state.step, score))
        return score

    def _save(self) -> None:
        finite = all(parameter.isfinite().all() for parameter in self.parameters.values())
        if self.accelerator.is_main_process and finite:
            if self.accelerator.scaler:
                self.state.scaler = self.accelerator.scaler.state_dict()
            save_checkpoint(self.checkpoint, self.state, self.parameters, self.adamw)


def _curve_predictor(assembly: Assembly, stage: Stage, parent: Model | None) -> Predictor:
    """Return the predictor that scores the network while a stage trains it."""
    config = assembly.config
    if parent and stage.trains_only_dense_head:
        return with_learning_head(parent, assembly.network, config)
    if (
        stage.trains == "dense"
    ):  # The queries are not trained with the adapters, so they get no say.
        sizes = config.architecture.model_copy(update={"dense_share": 1})
        config = config.model_copy(update={"architecture": sizes})
    return Predictor(assembly.network, config)


def make_accelerator(schedule: Schedule, device_name: str | None) -> Accelerator:
    """Set accelerate up for the named device, or the best one, at the schedule's precision."""
    device = choose_device(device_name)
    if device.type == "cuda" and device_name and ":" in device_name:
        torch.cuda.set_device(device)
    precision: str = schedule.precision
    if precision == "auto" and device.type == "cuda":
        precision = cuda_half_precision()
    elif precision == "auto" and device.type == "cpu" and has_fast_bfloat16():
        precision = "bf16"
    # accelerate keeps its first device and precision for good, and has no public way to let go.
    AcceleratorState._reset_state(reset_partial_state=True)
    # The ablations leave some parameters out of the loss.
    handlers = [DistributedDataParallelKwargs(find_unused_parameters=True)]
    return Accelerator(
        cpu=device.type == "cpu",
        mixed_precision="no" if precision in ("auto", "fp32") else precision,
        kwargs_handlers=handlers,
    )
