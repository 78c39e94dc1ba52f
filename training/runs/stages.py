"""Taking a network through the stages of its recipe, from wherever an equal run stopped."""

import hashlib
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, partial

import torch
from accelerate import Accelerator
from torch import Tensor
from torch.utils.tensorboard import SummaryWriter

from src_models.errors import writing
from src_models.evseg.inference.model import Model
from src_models.evseg.network.dense import joined_tokens
from src_models.support.progress import Progress, Report
from training.data.cache import PatchCache
from training.data.crops import Crops
from training.data.patch import Patch
from training.recipe import Stage
from training.runs.assembly import Assembly
from training.runs.checkpoint import Destination, RunState, read_state, restore, save_checkpoint
from training.runs.replay import (
    Encode,
    ReplayPool,
    feature_maps,
    steps_and_pool_size,
    tokens_and_query_logits,
)
from training.runs.trainer import Budget, Trainer, make_accelerator

_MOST_TIME_FOR_ENCODING = 0.5  # of a stage's minutes
_CROPS_TO_STANDARDISE = 32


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
    scale = config.mpp / sizes.encoder_zoom
    digest = hashlib.sha256(repr((inputs, encoder, scale, config.window, recipe.seed)).encode())
    marks = {name: true.tolist() for name, true in assembly.marks.truth.items()}
    plan = []
    for number, stage in enumerate(stages):
        share = stage.schedule.steps / total
        is_limited = budget.steps or budget.minutes
        own = budget.part(share) if is_limited else Budget(stage.schedule.steps, None)
        digest.update(repr((stage.model_dump(exclude_defaults=True), own)).encode())
        if stage.trains != "dense" or stage.data.replay:  # Its loss depends on the queries.
            digest.update(repr((sizes, config.encoder.text, assembly.bank, marks)).encode())
        plan.append(PlannedStage(stage, number, own, share, digest.hexdigest()))
    return plan


@dataclass
class StageRunner:
    """Trains the planned stages in turn, and skips those that an equal run has finished.

    `watch` gets the state of the whole run after each step. Setting `stop` does what Ctrl-C does.
    `parent` is needed by a stage that trains only the dense head.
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

    def run(self, started: float) -> RunState:
        """Train what is left. `started` is when the command began, on the monotonic clock."""
        resumed = self.destination.state([planned.identity for planned in self.plan])
        whole, kept = RunState(self.plan[-1].identity), dict[str, Tensor]()
        for planned in self.plan:
            kept |= self.assembly.trained_in(planned.stage)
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
        crops, budget = self._crops(planned, accelerator)
        accelerator.wait_for_everyone()
        checkpoint = self.destination.checkpoint
        trainer = Trainer(
            self.assembly,
            crops,
            self.scored_on,
            budget,
            accelerator,
            checkpoint,
            state,
            self.parent,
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
            if planned.stage.trains_only_dense_head:
                stack.enter_context(_one_thread())
            for figures in trainer.run(self.stop.is_set):
                whole = before.followed_by(state, planned.share)
                self.watch(whole)
                if log:
                    for name, value in figures.items():
                        log.add_scalar(name, value, whole.step)
                    status = _status(planned.stage, whole, figures["loss"])
                    self.report(_progress(status, whole.progress, whole.seconds))
        if state.progress < 1:
            raise KeyboardInterrupt
        return accelerator

    def _crops(
        self, planned: PlannedStage, accelerator: Accelerator
    ) -> tuple[Crops | ReplayPool, Budget]:
        """Prepare the source of a stage's batches, and settle its budget."""
        assembly, stage, budget = self.assembly, planned.stage, planned.budget
        network, config = assembly.network, assembly.config
        marks = assembly.marks.without_any() if stage.trains == "dense" else assembly.marks
        seed = assembly.recipe.seed + 1000 * planned.number
        crops = Crops(self._fields, assembly.recipe, stage, config.mpp, marks, seed)
        if planned.number == 0 and not config.parent and network.head.dense is not None:
            images = crops.batch(0, _CROPS_TO_STANDARDISE).images.to(accelerator.device)
            with torch.no_grad():
                network.head.dense.standardise_for(joined_tokens(network.encoder(images)))
        if not stage.data.replay:
            return crops, budget
        steps, size = steps_and_pool_size(crops, budget.steps, assembly)
        pool = ReplayPool(crops, size)
        with accelerator.autocast():
            self._fill(pool, budget)
        # More passes over one pool gain nothing, so fine-tuning leaves spare minutes unused.
        return pool, Budget(steps, budget.minutes) if assembly.keeps_adapters else budget

    def _fill(self, pool: ReplayPool, budget: Budget) -> None:
        """Encode a pool's crops, and leave it unfinished if time is short."""
        encode: Encode = partial(feature_maps, self.assembly.network.encoder)
        if pool.stage.trains_only_dense_head:
            assert self.parent is not None
            encode = partial(tokens_and_query_logits, self.parent)
        began = time.monotonic()
        for share in pool.fill(encode):
            seconds = time.monotonic() - began
            self.report(_progress("Encoding crops", share, seconds))
            if self.stop.is_set():
                raise KeyboardInterrupt
            if budget.minutes and seconds > _MOST_TIME_FOR_ENCODING * 60 * budget.minutes:
                return


def _progress(text: str, share: float, seconds: float) -> Progress:
    """Describe work of which `share` has taken `seconds`. The rest is taken to go as fast."""
    share = min(1, share)
    return Progress(text, share, seconds * (1 / share - 1) if share else None)


def _status(stage: Stage, state: RunState, loss: float) -> str:
    score = f", score {state.validations[-1][1]:.1f}" if state.validations else ""
    named = f" ({stage.name})" if stage.name else ""
    return f"Step {state.step}{named}, loss {loss:.2f}{score}"


@contextmanager
def _one_thread() -> Iterator[None]:
    """Keep torch to one thread. On steps as small as the dense head's, more mostly wait."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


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
