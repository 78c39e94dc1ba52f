"""A training run from the patch folders to the finished bundle."""

import threading
import time
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path

from src_models.bundles.bundle import CONFIG, EVIDENCE, SPLIT, WEIGHTS, Bundle
from src_models.bundles.weights import read_weights, trained_tensors, write_weights
from src_models.inference.model import Model
from src_models.support.progress import Progress, Report
from training.data.patch import Patch
from training.data.patches import Folders, Values, load_patches
from training.data.split import Split, read_split, split_by_case
from training.recipe import as_toml, load_recipe
from training.runs.accelerator import make_accelerator
from training.runs.assembly import Assembly, assemble, open_parent
from training.runs.atlas_fitting import add_atlas
from training.runs.budget import Budget
from training.runs.calibrating import calibrate
from training.runs.checkpoint import RunState
from training.runs.destination import RECIPE, Destination
from training.runs.report import Outcome, write_documents
from training.runs.stages import StageRunner, plan_stages
from training.scores.comparison import compare
from training.scores.evaluation import score_patches, summarise

MAX_SCORED_TRAINING_PATCHES = 24


@dataclass(frozen=True)
class Job:
    """What to train, and where to. The fields are the options of `evseg train`."""

    data: Folders
    out: Path
    recipe: str | Path | None = None
    parent: str | Path | None = None
    bank: Path | None = None
    steps: int | None = None
    minutes: float | None = None
    mpp: float | None = None
    tumor_values: Values = None
    encoder: str | None = None
    seed: int | None = None
    device: str | None = None
    overwrite: bool = False
    records: Path | None = None
    ignore_values: Values = None


def run_job(
    job: Job,
    report: Report = lambda *_: None,
    watch: Callable[[RunState], None] = lambda _: None,
    stop: threading.Event | None = None,
) -> Outcome | None:
    """Train, or go on training. Of several processes, only the first gets the outcome.

    `watch` is called after each step. Setting `stop` does what Ctrl-C does.
    """
    started = time.monotonic()
    recipe = load_recipe(job.recipe or ("finetune" if job.parent else "starter"))
    chosen = {"encoder": job.encoder, "seed": job.seed}
    recipe = recipe.model_copy(update={k: v for k, v in chosen.items() if v is not None})
    all_steps = sum(stage.schedule.steps for stage in recipe.all_stages())
    is_unlimited = job.steps is None and job.minutes is None
    budget = Budget(all_steps if is_unlimited else job.steps, job.minutes)
    destination = Destination(job.out, overwrite=job.overwrite)
    destination.check()
    parent = open_parent(job.parent, recipe) if job.parent else None
    accelerator = make_accelerator(recipe.schedule, job.device)
    is_main, device = accelerator.is_main_process, str(accelerator.device)

    report(Progress("Checking the patches"))
    patches = load_patches(
        job.data, mpp=job.mpp, tumor_values=job.tumor_values, ignore_values=job.ignore_values
    )
    parents_split = read_split(parent) if parent else None
    training, validation = split_by_case(patches, recipe.data.validation, parents_split)
    scored_on = validation or training[:: -(-len(training) // MAX_SCORED_TRAINING_PATCHES)]
    report(Progress("Loading the encoders"))
    assembly = assemble(recipe, training, validation, parent, job.bank, job.records)
    plan = plan_stages(assembly, budget, (_identity_of(training), parent and parent.fingerprint))

    with destination.claimed() if is_main else nullcontext():
        accelerator.wait_for_everyone()
        older, before = None, []
        if parent and validation and is_main:
            report(Progress("Scoring the parent model"))
            older = Model(parent, device)
            before = score_patches(older, validation)
        stop = stop or threading.Event()
        runner = StageRunner(
            assembly, plan, training, scored_on, destination, job.device, report, watch, stop
        )
        state = runner.run(started)
        if not is_main:
            return None

        with destination.finishing([planned.identity for planned in plan]) as draft:
            write_bundle(assembly, parent, draft)
            Split.of(training, validation, parents_split).write(draft / SPLIT)
            report(Progress("Noting which tissue is familiar"))
            add_atlas(draft, training, validation, parent, device)
            report(Progress("Scoring the model"))
            calibrated = calibrate(draft, training, scored_on, device)
            model, scored = calibrated.model, calibrated.scored
            outcome = Outcome(
                job.out.resolve().name,
                assembly.recipe,
                state,
                training,
                validation,
                scored,
                summarise(scored, model.config.source_organs),
                compare(before, scored, older, model) if older else None,
                calibrated.trial,
            )
            write_documents(outcome, model, draft)
        return outcome


def _identity_of(patches: list[Patch]) -> list[tuple[object, ...]]:
    """All that training depends on in the patches, which leaves out where their files lie."""
    return [
        (p.name, p.digest, p.organ, p.mpp, p.source, p.tissue, p.labelled_pixels, p.tumor_pixels)
        + ((str(p.label),) if p.files.mask is None else ())
        for p in patches
    ]


def write_bundle(assembly: Assembly, parent: Bundle | None, folder: Path) -> None:
    """Write the trained network's weights, bank, settings and recipe into `folder`."""
    if parent and (share := assembly.recipe.schedule.keep_parent):
        # Part of the way back keeps most of what was learnt, and most of what the parent knew.
        inherited = read_weights(parent)
        for name, parameter in trained_tensors(assembly.network).items():
            parameter.data.lerp_(inherited[name].to(parameter), share)
    half = assembly.recipe.half_weights
    write_weights(assembly.network, assembly.bank, folder / WEIGHTS, half=half)
    assembly.bank.write(folder / EVIDENCE)
    assembly.config.write(folder / CONFIG)
    (folder / RECIPE).write_text(as_toml(assembly.recipe), encoding="utf-8")
