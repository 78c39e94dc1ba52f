"""The training loop, on one process or several."""

import math
import time
from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, nullcontext
from itertools import count, islice
from pathlib import Path

import numpy as np
import torch
from accelerate import Accelerator, DistributedDataParallelKwargs
from accelerate.state import AcceleratorState
from torch import Tensor

from src_models.errors import EvsegError, option
from src_models.evseg.inference.devices import (
    choose_device,
    cuda_half_precision,
    has_fast_bfloat16,
    is_out_of_memory,
)
from src_models.evseg.inference.predictor import Predictor
from training.data.crops import Batch, Crops, ReplayPool
from training.data.patch import Patch
from training.recipe import Schedule
from training.runs.assembly import Assembly
from training.runs.atlas_fitting import atlas_window_count
from training.runs.budget import Budget, Pace, learning_rate, window_count
from training.runs.calibrating import MOST_WINDOWS
from training.runs.checkpoint import RunState, restore, save_checkpoint
from training.runs.head_tuning import CURVE_WINDOWS, LEAST_TRAINING_SHARE, HeadTuning, TokenPool
from training.scores.evaluation import headline_score, score_patches

# The training loop, on one process or several.

QUICK_VALIDATION_WINDOWS = 100
CURVE_POINTS = 400
_BATCHES_AHEAD = 4
_INFERENCE_COST = 0.8  # Scoring a pixel in fp32 and in 8 bits costs this much of training on it.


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

    The last stage of a run keeps some of its time free for the atlas and the final scores.
    `tuning` is the preparation of a stage that trains the dense head alone.
    """

    def __init__(
        self,
        assembly: Assembly,
        crops: Crops | ReplayPool | TokenPool,
        scored_on: list[Patch],
        budget: Budget,
        accelerator: Accelerator,
        checkpoint: Path,
        state: RunState,
        *,
        is_last: bool = True,
        tuning: HeadTuning | None = None,
    ) -> None:
        self.crops, self.budget, self.accelerator = crops, budget, accelerator
        self.checkpoint, self.state = checkpoint, state
        self.schedule = crops.stage.schedule
        torch.manual_seed(crops.seed)
        objective = assembly.objective(crops.stage).to(accelerator.device)
        if accelerator.device.type == "cpu" and accelerator.mixed_precision == "bf16":
            # The fused kernel's backward pass is several times slower there.
            objective.network.encoder.vit.set_attn_implementation("eager")
        config = assembly.config
        if crops.stage.trains == "encoder":  # The queries are untrained, so the dense head decides.
            sizes = config.architecture.model_copy(update={"dense_share": 1})
            config = config.model_copy(update={"architecture": sizes})
        self.predictor = tuning.predictor() if tuning else Predictor(objective.network, config)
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

        windows = window_count(scored_on, config)
        most = CURVE_WINDOWS if tuning else QUICK_VALIDATION_WINDOWS
        self.quick_validation = scored_on[:: math.ceil(windows / most)]
        step_pixels = self.rounds * self.schedule.batch_size * crops.side**2
        windows *= 1.5 if config.parent else 1  # The parent is scored too.
        windows += min(MOST_WINDOWS, len(crops.patches))
        windows += atlas_window_count(crops.patches, config.parent is not None)
        closing_pixels = is_last * _INFERENCE_COST * windows * config.window**2
        self.closing_steps = tuning.closing_steps if tuning else closing_pixels / step_pixels
        self._least_share = LEAST_TRAINING_SHARE if tuning else 0.5
        self.step_seconds = self.seconds_left = 0.0
        """The time that a step has taken lately, and that the stage's other steps will take."""

    @property
    def closing_seconds(self) -> float:
        return self.closing_steps * self.step_seconds

    def run(self, should_stop: Callable[[], bool]) -> Iterator[dict[str, float]]:
        """Train until the budget is spent or `should_stop`, and yield each step's figures."""
        state = self.state
        origin = saved = time.monotonic()
        origin -= state.seconds
        pace = Pace()
        with closing(self._batches()) as batches:
            while state.progress < 1:
                with _within_memory(self.accelerator.device):
                    figures = self._step(batches)
                state.step += 1
                self.step_seconds = pace.count()
                if self._validation_is_due():
                    figures["validation_miou"] = self._validate()
                    pace.skip()
                state.seconds = time.monotonic() - origin
                # The mean alone would count the scores on the way, and a passing load would
                # mislead the recent pace alone. Either would end the run too soon.
                usual = min(self.step_seconds, state.seconds / state.step)
                reserve = state.setup_seconds + self.closing_steps * usual
                allowed = self.budget.training_seconds(reserve, self._least_share)
                progress = self.budget.progress(state.step, state.seconds, allowed)
                by_steps = ((self.budget.steps or math.inf) - state.step) * self.step_seconds
                self.seconds_left = max(0, min(by_steps, allowed - state.seconds))
                progress, stop = self._agree(progress, should_stop())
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
        means = accelerator.reduce(torch.stack(list(totals.values())), "mean").tolist()
        figures = dict(zip(totals, means, strict=True))
        norm = accelerator.clip_grad_norm_(
            self.parameters.values(), self.schedule.clip_norm or torch.finfo().max
        )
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
        """This process's batches with their numbers, from where the stage stopped.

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
            score = headline_score(score_patches(self.predictor, self.quick_validation))
        self.state.validations.append((self.state.step, score))
        return score

    def _save(self) -> None:
        finite = all(parameter.isfinite().all() for parameter in self.parameters.values())
        if self.accelerator.is_main_process and finite:
            if self.accelerator.scaler:
                self.state.scaler = self.accelerator.scaler.state_dict()
            save_checkpoint(self.checkpoint, self.state, self.parameters, self.adamw)


# Setting up accelerate, which gives training its device, its precision and its processes.


def make_accelerator(schedule: Schedule, device_name: str | None) -> Accelerator:
    """An accelerator for the named device, or the best one, at the schedule's precision."""
    device = choose_device(device_name)
    if device.type == "cuda" and device_name and ":" in device_name:
        torch.cuda.set_device(device)
    precision: str = schedule.precision
    if precision == "auto" and device.type == "cuda":
        precision = cuda_half_precision()
    elif precision == "auto" and device.type == "cpu" and has_fast_bfloat16():
        precision = "bf16"
    _forget_earlier_accelerators()
    # The ablations leave some parameters out of the loss.
    handlers = [DistributedDataParallelKwargs(find_unused_parameters=True)]
    return Accelerator(
        cpu=device.type == "cpu",
        mixed_precision="no" if precision in ("auto", "fp32") else precision,
        kwargs_handlers=handlers,
    )


def _forget_earlier_accelerators() -> None:
    """accelerate keeps its first device and precision for the whole process.

    It has no public way to let go of them, so this uses a private one.
    """
    AcceleratorState._reset_state(reset_partial_state=True)
