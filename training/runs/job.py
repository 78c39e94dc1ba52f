"""A training run from the patch folders to the finished bundle."""

import threading
import time
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, replace
from operator import attrgetter
from pathlib import Path

from src_models.evseg.bundle import CONFIG, EVIDENCE, SPLIT, WEIGHTS
from src_models.evseg.inference.eight_bits import read_calibration
from src_models.evseg.inference.model import Model
from src_models.evseg.weights import write_weights
from src_models.interface import open_parent
from src_models.support.outputs import Outputs
from src_models.support.progress import Progress, Report
from training.data.labels import name_key
from training.data.patch import Patch
from training.data.patches import Folders, Values, load_patches
from training.data.split import Split, read_split, split_by_case
from training.evidence.claims import read_claims
from training.evidence.fitting import learn_probes
from training.recipe import as_toml, load_recipe
from training.runs.assembly import Assembly, assemble
from training.runs.atlas_fitting import add_atlas
from training.runs.calibrating import calibrate, calibrate_as
from training.runs.checkpoint import RECIPE, Destination, RunState
from training.runs.report import Outcome, compare, shortfall_of, write_documents
from training.runs.stages import StageRunner, plan_stages
from training.runs.trainer import Budget, make_accelerator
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
    budget = Budget(job.steps, job.minutes)
    destination = Destination(job.out, overwrite=job.overwrite)
    destination.check()
    parent = open_parent(job.parent) if job.parent else None
    accelerator = make_accelerator(recipe.schedule, job.device)
    is_main, device = accelerator.is_main_process, str(accelerator.device)

    report(Progress("Checking the patches"))
    patches = _load(job, parent.config.source_organs if parent else ())
    parents_split = read_split(parent) if parent else None
    training, validation = split_by_case(patches, recipe.data.validation, parents_split)
    scored_on = validation or training[:: -(-len(training) // MAX_SCORED_TRAINING_PATCHES)]
    report(Progress("Loading the encoders"))
    assembly = assemble(recipe, training, validation, parent, job.bank, job.records)
    plan = plan_stages(assembly, budget, (_identity_of(training), parent and parent.fingerprint))

    with destination.claimed() if is_main else nullcontext():
        accelerator.wait_for_everyone()
        is_needed_later = is_main and (assembly.keeps_encoder or validation)
        is_needed = plan[0].stage.trains_only_dense_head or is_needed_later
        older = Model(parent, device) if parent and is_needed else None
        stop = stop or threading.Event()
        runner = StageRunner(
            assembly, plan, training, scored_on, destination, job.device, report, watch, stop, older
        )
        state = runner.run(started)
        if not is_main:
            return None

        with destination.finishing([planned.identity for planned in plan]) as draft:
            Split.of(training, validation, parents_split).write(draft / SPLIT)
            report(Progress("Noting which tissue is familiar"))
            _write_bundle(assembly, draft)
            # With new features, nothing that was fitted to the parent's feature map carries over.
            donor = None if recipe.new_features else parent
            same = older if assembly.keeps_encoder else None
            add_atlas(draft, training, validation, donor, device, same.encoder if same else None)
            report(Progress("Scoring the model"))
            if same and (calibration := read_calibration(same.bundle)):
                calibrated = calibrate_as(calibration, draft, scored_on, device)
            else:
                calibrated = calibrate(draft, training, scored_on, device)
            model, scored, comparison = calibrated.model, calibrated.scored, None
            probes = donor.bank.readings if donor else {}
            if job.records:
                claims = read_claims(job.records, model.bank)
                probes = learn_probes(model, claims, training, validation, report)
            assembly.bank.with_readings(probes).write(draft / EVIDENCE)
            shortfall = shortfall_of(assembly.recipe, state.step)
            if older and validation:
                report(Progress("Comparing it with its parent"))
                comparison = compare(score_patches(older, validation), scored, older, model)
                if shortfall and not comparison.is_better:
                    comparison = replace(comparison, verdict=shortfall)
            report(Progress("Writing the report"))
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


def _load(job: Job, known_organs: tuple[str, ...]) -> list[Patch]:
    """Load a job's patches. The organ that it names is spelt as the parent spells it."""
    patches = load_patches(
        job.data, mpp=job.mpp, tumor_values=job.tumor_values, ignore_values=job.ignore_values
    )
    if not (organ := " ".join((job.organ or "").split())):
        return patches
    organ = next((known for known in known_organs if name_key(known) == name_key(organ)), organ)
    return [replace(patch, organ=organ) for patch in patches]


def _identity_of(patches: list[Patch]) -> list[tuple[object, ...]]:
    """List all that training depends on in the patches, which leaves out where their files lie."""
    counted = "name digest organ mpp source tissue label case weight labelled_pixels tumor_pixels"
    return list(map(attrgetter(*counted.split()), patches))


def _write_bundle(assembly: Assembly, folder: Path) -> None:
    """Write the trained network's weights, bank, settings and recipe into `folder`."""
    assembly.move_back_to_parent()
    half = assembly.recipe.half_weights
    write_weights(assembly.network, assembly.bank, folder / WEIGHTS, half=half)
    assembly.bank.write(folder / EVIDENCE)
    assembly.config.write(folder / CONFIG)
    (folder / RECIPE).write_text(as_toml(assembly.recipe), encoding="utf-8")
