"""A training run from the patch folders to the finished bundle."""

import threading
import time
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, replace
from operator import attrgetter
from pathlib import Path

from src_models.evseg.bundle import CONFIG, EVIDENCE, SPLIT, WEIGHTS, Bundle
from src_models.evseg.inference.eight_bits import read_calibration
from src_models.evseg.inference.model import Model
from src_models.evseg.weights import read_weights, trained_tensors, write_weights
from src_models.support.outputs import Outputs
from src_models.support.progress import Progress, Report
from training.data.labels import name_key
from training.data.patch import Patch
from training.data.patches import Folders, Values, load_patches
from training.data.split import Split, read_split, split_by_case
from training.evidence.fitting import learn_readings
from training.recipe import as_toml, load_recipe
from training.runs.assembly import Assembly, assemble, open_parent
from training.runs.atlas_fitting import add_atlas
from training.runs.budget import Budget, Closing
from training.runs.calibrating import calibrate, calibrate_as
from training.runs.checkpoint import RECIPE, Destination, RunState
from training.runs.report import Outcome, write_documents
from training.runs.stages import StageRunner, plan_stages
from training.runs.trainer import make_accelerator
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
    organ: str | None = None

    @property
    def default_recipe(self) -> str:
        if not self.parent:
            return "staged"
        # Statements are the queries' matter, which the dense head cannot change.
        return "finetune" if self.bank or self.records else "finetune-head"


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
    recipe = load_recipe(job.recipe or job.default_recipe)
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
    if organ := " ".join((job.organ or "").split()):
        known = parent.config.source_organs if parent else ()
        organ = next((one for one in known if name_key(one) == name_key(organ)), organ)
        patches = [replace(patch, organ=organ) for patch in patches]
    parents_split = read_split(parent) if parent else None
    training, validation = split_by_case(patches, recipe.data.validation, parents_split)
    scored_on = validation or training[:: -(-len(training) // MAX_SCORED_TRAINING_PATCHES)]
    report(Progress("Loading the encoders"))
    assembly = assemble(recipe, training, validation, parent, job.bank, job.records)
    plan = plan_stages(assembly, budget, (_identity_of(training), parent and parent.fingerprint))

    with destination.claimed() if is_main else nullcontext():
        accelerator.wait_for_everyone()
        tunes_head = plan[0].stage.trains == "dense"
        is_needed = tunes_head or (is_main and validation)
        older = Model(parent, device) if parent and is_needed else None
        stop = stop or threading.Event()
        runner = StageRunner(
            assembly, plan, training, scored_on, destination, job.device, report, watch, stop, older
        )
        state = runner.run(started)
        if not is_main:
            return None

        with destination.finishing([planned.identity for planned in plan]) as draft:
            closing = Closing(report, runner.closing_seconds)
            closing.reach(0, "Noting which tissue is familiar")
            write_bundle(assembly, parent, draft)
            Split.of(training, validation, parents_split).write(draft / SPLIT)
            same = older if assembly.keeps_encoder else None
            forebear = None if recipe.new_features else parent
            add_atlas(draft, training, validation, forebear, device, same.encoder if same else None)
            closing.reach(0.2, "Scoring the model")
            if same and (calibration := read_calibration(same.bundle)):
                calibrated = calibrate_as(calibration, draft, scored_on, device)
            else:
                calibrated = calibrate(draft, training, scored_on, device)
            model, scored, comparison = calibrated.model, calibrated.scored, None
            readings = forebear.bank.readings if forebear else {}
            if job.records:
                readings = learn_readings(model, training, job.records, report)
            assembly.bank.with_readings(readings).write(draft / EVIDENCE)
            shortfall = runner.forecast.shortfall(state.step) if runner.forecast else ""
            if older and validation:
                closing.reach(0.5, "Comparing it with its parent")
                comparison = compare(score_patches(older, validation), scored, older, model)
                if shortfall and not comparison.is_better:
                    comparison = replace(comparison, verdict=shortfall)
            closing.reach(0.9, "Writing the report")
            outcome = Outcome(
                job.out.resolve().name,
                assembly.recipe,
                state,
                training,
                validation,
                scored,
                summarise(scored, model.config.source_organs),
                comparison,
                calibrated.trial,
                shortfall,
            )
            # Its place was checked before the run, which must not fail at its very end.
            with Outputs(overwrite=True).writing(destination.report) as page:
                write_documents(outcome, model, draft, page)
        return outcome


def _identity_of(patches: list[Patch]) -> list[tuple[object, ...]]:
    """All that training depends on in the patches, which leaves out where their files lie."""
    counted = "name digest organ mpp source tissue label case weight labelled_pixels tumor_pixels"
    return list(map(attrgetter(*counted.split()), patches))


def write_bundle(assembly: Assembly, parent: Bundle | None, folder: Path) -> None:
    """Write the trained network's weights, bank, settings and recipe into `folder`."""
    if parent and (share := assembly.recipe.schedule.keep_parent):
        # Part of the way back keeps most of what was learnt, and most of what the parent knew.
        inherited = read_weights(parent)
        for name, parameter in trained_tensors(assembly.network).items():
            parameter.data.lerp_(inherited.get(name, parameter).to(parameter).detach(), share)
    half = assembly.recipe.half_weights
    write_weights(assembly.network, assembly.bank, folder / WEIGHTS, half=half)
    assembly.bank.write(folder / EVIDENCE)
    assembly.config.write(folder / CONFIG)
    (folder / RECIPE).write_text(as_toml(assembly.recipe), encoding="utf-8")
