"""Short runs that differ in one setting, scored on validation cases and on a left-out organ.

    python benchmarks/ablation.py PATCHES --leave-out lung --out runs [VARIANT ...]

Each finished variant is kept in --out, so the command goes on after a stop.
"""

import argparse
import json
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from src_models.bundles.bundle import EVIDENCE, FIRST_STARTER_FOLDER
from src_models.inference.predictor import Predictor
from training.data.cache import PatchCache
from training.data.crops import Crops
from training.data.patch import Patch
from training.data.patches import load_patches
from training.data.split import split_by_case
from training.recipe import Recipe, load_recipe
from training.runs.accelerator import make_accelerator
from training.runs.assembly import assemble
from training.runs.budget import Budget
from training.runs.checkpoint import RunState
from training.runs.job import write_bundle
from training.runs.trainer import Trainer
from training.scores.evaluation import score_patches
from training.scores.metrics import scores
from training.starter import MARKS

Settings = dict[str, Any]
SHORT: Settings = {
    "stride": 184,
    "schedule": {"steps": 220, "warmup_steps": 20, "batch_size": 6, "validations": 0},
    "data": {"crop": 140},
}


def table_5_row(number: int) -> Settings:
    row = load_recipe(f"ablation-{number}")
    return {
        "architecture": row.architecture.model_dump(include={"booster", "recalibration"}),
        "loss": row.loss.model_dump(include={"positive_evidence", "negative_evidence"}),
    }


VARIANTS: dict[str, Settings] = {
    **{f"row-{number}": table_5_row(number) for number in range(1, 6)},
    "seed-1": {"seed": 1},
    "seed-2": {"seed": 2},
    "style": {"loss": {"style": 1}},
    "grounding": {"loss": {"grounding": True}},
    "nests": {"augmentation": {"mosaic": 0.6, "nests": 0.6}},
    "solid": {"augmentation": {"solid": 0.25}},
    "stronger": {
        "augmentation": {"scale": 1.7, "stain": 1, "photometric": 0.5, "compression": 0.4}
    },
    "hard-negatives": {"data": {"tissue_balance": 1}},
    "rank-4": {"architecture": {"lora_rank": 4, "lora_alpha": 4}},
    "rank-64": {"architecture": {"lora_rank": 64, "lora_alpha": 64}},
}


def recipe_of(variant: str) -> Recipe:
    settings = load_recipe("starter").model_dump()
    for changes in (SHORT, VARIANTS[variant]):
        for key, value in changes.items():
            settings[key] = settings[key] | value if isinstance(value, dict) else value
    return Recipe.model_validate(settings)


def run(variant: str, patches: list[Patch], organ: str, out: Path) -> dict[str, float]:
    recipe = recipe_of(variant)
    left_out = [patch for patch in patches if patch.organ == organ]
    kept = [patch for patch in patches if patch.organ != organ]
    training, validation = split_by_case(kept, recipe.data.validation)
    marks = MARKS if recipe.loss.grounding else None
    bank = FIRST_STARTER_FOLDER / EVIDENCE
    assembly = assemble(recipe, training, validation + left_out, None, bank, marks)
    (stage,), mpp = recipe.all_stages(), assembly.config.mpp
    fields = PatchCache(training, mpp / stage.augmentation.scale)
    crops = Crops(fields, recipe, stage, mpp, assembly.marks, recipe.seed)
    accelerator = make_accelerator(recipe.schedule, None)
    budget, state = Budget(recipe.schedule.steps, None), RunState(variant)
    with tempfile.TemporaryDirectory() as scratch:
        checkpoint = Path(scratch, "checkpoint")
        trainer = Trainer(assembly, crops, validation, budget, accelerator, checkpoint, state)
        for _ in trainer.run(lambda: False):
            pass
    out.mkdir(parents=True, exist_ok=True)
    write_bundle(assembly, None, out)
    precision = accelerator.mixed_precision.replace("no", "fp32")
    predictor = Predictor(assembly.network, assembly.config, precision)
    return {"validation": miou(predictor, validation), "left_out": miou(predictor, left_out)}


def miou(predictor: Predictor, patches: list[Patch]) -> float:
    counts = np.sum([one.counts for one in score_patches(predictor, patches)], axis=0)
    return float(scores(counts)["miou"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patches", type=Path)
    parser.add_argument("variants", nargs="*", help=f"By default all: {', '.join(VARIANTS)}")
    parser.add_argument("--leave-out", required=True, metavar="ORGAN")
    parser.add_argument("--out", type=Path, required=True)
    arguments = parser.parse_intermixed_args()
    patches = load_patches(arguments.patches)
    print(f"| Variant | Validation | {arguments.leave_out} |\n|---|---|---|")
    for variant in arguments.variants or VARIANTS:
        kept = arguments.out / variant / "scores.json"
        if not kept.exists():
            kept.write_text(json.dumps(run(variant, patches, arguments.leave_out, kept.parent)))
        found = json.loads(kept.read_text())
        print(f"| {variant} | {found['validation']:.1f} | {found['left_out']:.1f} |", flush=True)


if __name__ == "__main__":
    main()
