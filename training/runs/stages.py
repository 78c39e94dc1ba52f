"""Taking a network through the stages of its recipe, from wherever an equal run stopped."""

import hashlib
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property

import torch
from accelerate import Accelerator
from torch import Tensor
from torch.utils.tensorboard import SummaryWriter

from src_models.errors import writing
from src_models.evseg.inference.model import Model
from src_models.evseg.network.dense import joined_tokens
from src_models.evseg.weights import trained_tensors
from src_models.support.progress import Progress, Report
from training.data.cache import PatchCache
from training.data.crops import Crops, ReplayPool
from training.data.patch import Patch
from training.recipe import Stage
from training.runs.assembly import Assembly, part_of
from training.runs.budget import Budget, Forecast
from training.runs.checkpoint import Destination, RunState, read_state, restore, save_checkpoint
from training.runs.head_tuning import HeadTuning, one_thread
from training.runs.model_labels import label_fields
from training.runs.trainer import Trainer, make_accelerator

_MOST_TIME_FOR_CACHING = 0.4  # of a stage's minutes
_LEAST_REPLAYS = 2
_CROPS_TO_STANDARDISE = 32
_TRIAL_STEPS, _TRIAL_SECONDS = 4, 5  # Whichever is reached first tells the pace.


@dataclass(frozen=True)
class PlannedStage:
    """A stage of the recipe, with its place and its budget in one run."""

    stage: Stage
    number: int
    budget: Budget
    share: float
    """Its share of the whole run's steps."""
    identity: str
    """A digest of all that decides the weights at its end, the earlier stages included."""


def plan_stages(assembly: Assembly, budget: Budget, inputs: object) -> list[PlannedStage]:
    """Divide the budget among the stages. `inputs` describes the data and the parent model.

    An identity digests the `repr` of the settings. So renaming one of their classes or fields stops
    unfinished runs from being resumed.
    """
    recipe, config = assembly.recipe, assembly.config
    stages = recipe.all_stages()
    total = sum(stage.schedule.steps for stage in stages)
    sizes = config.architecture
    encoder = config.encoder.sha256, sizes.lora_rank, sizes.lora_alpha, sizes.encoder_blocks
    digest = hashlib.sha256(
        repr((inputs, encoder, config.mpp, config.window, recipe.seed)).encode()
    )
    marks = {name: true.tolist() for name, true in assembly.marks.truth.items()}
    plan = []
    for number, stage in enumerate(stages):
        share = stage.schedule.steps / total
        own = budget.part(share)
        digest.update(repr((stage.model_dump(exclude_defaults=True), own)).encode())
        if stage.trains != "encoder":  # These do not affect a stage that trains the encoder.
            digest.update(repr((sizes, config.encoder.text, assembly.bank, marks)).encode())
        plan.append(PlannedStage(stage, number, own, share, digest.hexdigest()))
    return plan


@dataclass
class StageRunner:
    """Trains the planned stages in turn, and skips those that an equal run has finished.

    `watch` gets the state of the whole run after each step. Setting `stop` does what Ctrl-C does.
    `parent` is needed by a stage that trains the dense head alone.
    """

    assembly: Assembly
    plan: list[PlannedStage]
    training: list[Patch]
    scored_on: list[Patch]
    destination: Destination
    device: str | None
    report: Report
    watch: Callable[[RunState], None]
    stop: threading.Event
    parent: Model | None = None
    forecast: Forecast | None = field(default=None, init=False)
    closing_seconds: float = field(default=0, init=False)
    """How long the work after the last step is expected to take."""

    def run(self, started: float) -> RunState:
        """Train what is left. `started` is when the command began, on the monotonic clock."""
        resumed = self.destination.state([planned.identity for planned in self.plan])
        whole, kept = RunState(self.plan[-1].identity), dict[str, Tensor]()
        for planned in self.plan:
            kept |= {
                name: tensor
                for name, tensor in trained_tensors(self.assembly.network).items()
                if planned.stage.trains in ("all", part_of(name))
            }
            finished = self.destination.finished_stage(planned.identity)
            if finished.exists():
                state = read_state(finished, [planned.identity])
                restore(finished, kept)
            else:
                is_resumed = resumed is not None and resumed.identity == planned.identity
                state = resumed if resumed and is_resumed else RunState(planned.identity)
                accelerator = self._train(planned, state, whole, started)
                if planned is not self.plan[-1] and accelerator.is_main_process:
                    with writing(finished):
                        finished.parent.mkdir(exist_ok=True)
                    save_checkpoint(finished, state, kept)
            whole, started = whole.followed_by(state, planned.share), time.monotonic()
        return replace(whole, progress=1)

    @cached_property
    def _fields(self) -> PatchCache:
        self.report(Progress("Caching the patches"))
        zoom = max(planned.stage.augmentation.scale for planned in self.plan)
        return PatchCache(self.training, self.assembly.config.mpp / zoom, self.destination.folder)

    def _train(
        self, planned: PlannedStage, state: RunState, before: RunState, started: float
    ) -> Accelerator:
        """Train one stage on from `state`. `before` is the state of all the earlier stages."""
        accelerator = make_accelerator(planned.stage.schedule, self.device)
        self.assembly.network.to(accelerator.device)
        crops = self._crops(planned, accelerator)
        tuning = None
        if isinstance(crops, Crops) and planned.stage.trains == "dense":
            tuning = self._tuning(crops, planned, accelerator, started)
        accelerator.wait_for_everyone()
        trainer = Trainer(
            self.assembly,
            tuning.pool if tuning else crops,
            self.scored_on,
            tuning.budget if tuning else planned.budget,
            accelerator,
            self.destination.checkpoint,
            state,
            is_last=planned is self.plan[-1],
            tuning=tuning,
        )
        state.setup_seconds = state.setup_seconds or time.monotonic() - started
        with ExitStack() as stack:
            log = None
            if accelerator.is_main_process:
                with writing(self.destination.logs):
                    first_step = before.step + state.step + 1
                    log = SummaryWriter(self.destination.logs, purge_step=first_step)
                stack.enter_context(log)
            stack.enter_context(_deferred_interrupt(self.stop))
            if tuning:
                stack.enter_context(one_thread())
            for made, figures in enumerate(trainer.run(self.stop.is_set), 1):
                whole = before.followed_by(state, planned.share)
                self.watch(whole)
                self.closing_seconds = trainer.closing_seconds
                if log:
                    for name, value in figures.items():
                        log.add_scalar(name, value, whole.step)
                    # Later stages are taken to go at the pace of this one.
                    later = max(0, 1 - before.progress - planned.share) / planned.share
                    left = trainer.seconds_left + later * (state.seconds + trainer.seconds_left)
                    is_measured = (
                        made >= _TRIAL_STEPS or made * trainer.step_seconds > _TRIAL_SECONDS
                    )
                    note = ""
                    if not self.forecast and (is_measured or whole.progress >= 1):
                        self.forecast = self._forecast(trainer, whole, left)
                        note = self.forecast.note(left + self.closing_seconds)
                    status = _status(planned.stage, whole, figures["loss"])
                    left += self.closing_seconds
                    self.report(Progress(status, min(1, whole.progress), left, note=note))
        if state.progress < 1:
            raise KeyboardInterrupt
        return accelerator

    def _forecast(self, trainer: Trainer, whole: RunState, training_left: float) -> Forecast:
        budgets = [planned.budget for planned in self.plan]
        by_time = whole.step + round(training_left / trainer.step_seconds)
        minutes = sum(budget.minutes or 0 for budget in budgets)
        return Forecast(
            minutes or None,
            by_time if minutes else sum(budget.steps or 0 for budget in budgets),
            sum(planned.stage.schedule.steps for planned in self.plan),
            trainer.step_seconds,
            whole.setup_seconds + trainer.closing_seconds,
        )

    def _tuning(
        self, crops: Crops, planned: PlannedStage, accelerator: Accelerator, started: float
    ) -> HeadTuning:
        assert self.parent
        tuning = HeadTuning(self.assembly, self.parent, crops, self.scored_on, accelerator)
        for event in tuning.prepare(planned.budget, started):
            if accelerator.is_main_process:
                self.report(event)
            if self.stop.is_set():
                raise KeyboardInterrupt
        self.forecast = tuning.forecast
        return tuning

    def _crops(self, planned: PlannedStage, accelerator: Accelerator) -> Crops | ReplayPool:
        """Prepare the source of a stage's batches."""
        assembly, stage, fields = self.assembly, planned.stage, self._fields
        network, config, seed = assembly.network, assembly.config, assembly.recipe.seed
        fields.restore_labels()
        if stage.data.model_labels:
            with accelerator.autocast():
                self._follow("Labelling the fields", label_fields(fields, network, config), planned)
        marks = assembly.marks.without_any() if stage.trains == "encoder" else assembly.marks
        crops = Crops(
            fields, assembly.recipe, stage, config.mpp, marks, seed + 1000 * planned.number
        )
        if planned.number == 0 and not config.parent and network.head.dense is not None:
            images = crops.batch(0, _CROPS_TO_STANDARDISE).images.to(accelerator.device)
            with torch.no_grad():
                network.head.dense.standardise_for(joined_tokens(network.encoder(images)))
        if not stage.data.replay or stage.trains == "dense":
            return crops
        drawn = (planned.budget.steps or stage.schedule.steps) * stage.schedule.batch_size
        most = max(stage.schedule.batch_size, drawn * stage.schedule.accumulation // _LEAST_REPLAYS)
        replay = ReplayPool(crops, min(stage.data.replay, most))
        with accelerator.autocast():
            self._follow("Encoding crops", replay.fill(network.encoder), planned)
        return replay

    def _follow(self, text: str, shares: Iterator[float], planned: PlannedStage) -> None:
        """Report on a stage's preparation, and leave it unfinished if time is short."""
        began, minutes = time.monotonic(), planned.budget.minutes
        for share in shares:
            spent = time.monotonic() - began
            self.report(Progress(text, share, spent * (1 / share - 1)))
            if self.stop.is_set():
                raise KeyboardInterrupt
            if minutes and spent > _MOST_TIME_FOR_CACHING * 60 * minutes:
                return


def _status(stage: Stage, state: RunState, loss: float) -> str:
    score = f", score {state.validations[-1][1]:.1f}" if state.validations else ""
    named = f" ({stage.name})" if stage.name else ""
    return f"Step {state.step}{named}, loss {loss:.2f}{score}"


@contextmanager
def _deferred_interrupt(interrupted: threading.Event) -> Iterator[None]:
    """Make Ctrl-C set `interrupted`, so that the step can be saved. A second one stops at once."""

    def defer(*_: object) -> None:
        interrupted.set()
        signal.signal(signal.SIGINT, signal.default_int_handler)

    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            stack.callback(signal.signal, signal.SIGINT, signal.signal(signal.SIGINT, defer))
        yield
