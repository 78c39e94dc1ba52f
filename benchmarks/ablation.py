"""The paper's Table 5, on cached features of the frozen encoder, with whole organs left out.

    python benchmarks/ablation.py DATA... --leave-out lung --leave-out pancreas --out runs.json

The queries alone draw the mask. Each finished run is kept in --out, so the command goes on after a
stop.
"""

import argparse
import json
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import torch

from src_models.evseg.network.segmenter import Segmenter, tumor_logit
from training.data.cache import PatchCache
from training.data.crops import Crops
from training.data.labels import Label
from training.data.patch import Patch
from training.data.patches import load_patches
from training.recipe import Augmentation, Recipe, load_recipe
from training.runs.assembly import Assembly, assemble
from training.runs.checkpoint import RunState
from training.runs.replay import ReplayPool, feature_maps
from training.runs.trainer import Budget, Trainer, make_accelerator
from training.scores.evaluation import confusion, scores

PARTS = "booster", "recalibration", "positive_evidence", "negative_evidence"
ROWS = {
    1: (False, False, False, False),
    2: (True, False, False, False),
    3: (True, True, False, True),
    4: (True, True, True, False),
    5: (True, True, True, True),
}
"""Which of the `PARTS` each row of the table has."""
SEEDS = range(3)
TRAINING_CROPS, SCORED_CROPS, SCORED_BATCHES = 3600, 192, 48


def recipe_of(row: int, seed: int, steps: int) -> Recipe:
    """Return a recipe for the starter's query head, with the parts that a row of the table has."""
    settings, parts = load_recipe("starter").model_dump(), list(zip(PARTS, ROWS[row], strict=True))
    changes = {
        "architecture": {"lora_rank": 0, "dense_share": 0} | dict(parts[:2]),
        "loss": dict(parts[2:]),
        "schedule": {"steps": steps, "warmup_steps": 20, "batch_size": 8, "validations": 0}
        | {"learning_rate": 1e-3},
        "data": {"case_balance": 0.7},
    }
    settings |= {table: settings[table] | own for table, own in changes.items()}
    return Recipe.model_validate(settings | {"stages": (), "seed": seed, "bank": "paper"})


def encoded(assembly: Assembly, patches: list[Patch], *, is_scored: bool) -> ReplayPool:
    recipe, (stage,) = assembly.recipe, assembly.recipe.all_stages()
    if is_scored:
        stage = stage.model_copy(update={"augmentation": Augmentation(photometric=0)})
    # Most of the area is benign, so each source's two sides are drawn equally often instead.
    equal = stage.data.model_copy(update={"shares": {patch.source: (1, 1) for patch in patches}})
    stage, mpp = stage.model_copy(update={"data": equal}), assembly.config.mpp
    crops = Crops(PatchCache(patches, mpp), recipe, stage, mpp, assembly.marks, 0)
    pool = ReplayPool(crops, SCORED_CROPS if is_scored else TRAINING_CROPS)
    list(pool.fill(partial(feature_maps, assembly.network.encoder)))
    return pool


def train(assembly: Assembly, pool: ReplayPool, patches: list[Patch]) -> None:
    recipe = assembly.recipe
    (pool.stage,), pool.seed = recipe.all_stages(), recipe.seed
    accelerator = make_accelerator(recipe.schedule, "cpu")
    budget, state = Budget(recipe.schedule.steps, None), RunState("")
    with tempfile.TemporaryDirectory() as scratch:
        checkpoint = Path(scratch, "checkpoint")
        trainer = Trainer(assembly, pool, patches[:1], budget, accelerator, checkpoint, state)
        list(trainer.run(lambda: False))


@torch.no_grad()
def miou(network: Segmenter, pool: ReplayPool) -> float:
    counts = []
    for batch in map(pool.batch, range(SCORED_BATCHES)):
        size = batch.labels.shape[1], batch.labels.shape[2]
        features = [maps.float().permute(0, 3, 1, 2) for maps in batch.features]
        logits = tumor_logit(network.eval().decode(features, size).prediction)
        tumor = torch.nn.functional.interpolate(logits[:, None], size, mode="bilinear")[:, 0] > 0
        counts.append(confusion(batch.labels.numpy(), tumor.numpy()))
    return float(scores(np.sum(counts, 0))["miou"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, nargs="+")
    parser.add_argument("--leave-out", action="append", required=True, metavar="ORGAN")
    parser.add_argument("--steps", type=int, default=250)
    parser.add_argument("--out", type=Path, required=True)
    arguments = parser.parse_args()
    patches, organs = load_patches(arguments.data), arguments.leave_out
    training = [patch for patch in patches if patch.organ not in organs]

    def assembled(row: int, seed: int) -> Assembly:
        return assemble(recipe_of(row, seed, arguments.steps), training, [], None, None)

    first = assembled(1, 0)
    pool, left_out = encoded(first, training, is_scored=False), {}
    for organ in organs:
        own = [p for p in patches if p.organ == organ and p.label == Label.MASK and p.holds_tumor]
        left_out[organ] = encoded(first, own, is_scored=True)
    found = json.loads(arguments.out.read_text()) if arguments.out.exists() else {}
    for seed in SEEDS:
        for row in ROWS:
            if (run := f"{row}/{seed}") not in found:
                train(assembly := assembled(row, seed), pool, training)
                found[run] = {organ: miou(assembly.network, left_out[organ]) for organ in organs}
                arguments.out.write_text(json.dumps(found))
    print("| Row |", " | ".join(organs), "| Mean, by seed |")
    for row in ROWS:
        table = np.array([[found[f"{row}/{seed}"][organ] for organ in organs] for seed in SEEDS])
        by_organ, by_seed = ([f"{value:.1f}" for value in table.mean(axis)] for axis in (0, 1))
        print(f"| {row} |", " | ".join(by_organ), "|", ", ".join(by_seed), "|")


if __name__ == "__main__":
    main()
