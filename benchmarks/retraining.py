"""What retraining on 30 patches of a new source gains on other cases of it, and what it forgets.

python benchmarks/retraining.py DATA [--parent starter] [--minutes 5 | --steps 600] [--keep DIR]

DATA holds patches/test and fields/train. Each run is the `evseg train` command with its defaults.
The starter has trained on BRCA-M2C, so that source tells what is gained only with another parent.
"""

import argparse
import csv
import hashlib
import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import psutil
from PIL import Image
from timing import measure

from src_models.evseg.inference.model import Model, load_model
from training.data.labels import IGNORED
from training.data.patch import Patch
from training.data.patches import load_patches
from training.scores.evaluation import ScoredPatch, headline_score, score_patches

PATCHES = 30
TILES = 3, 5  # of each of two large regions
OWN_ORGANS = "colorectum", "lung", "prostate"
Trial = tuple[list[Patch], list[Patch]]
"""The patches to learn from, and those of other cases to score."""


def brca_m2c(data: Path) -> Iterator[Trial]:
    """Learn from a patch or two of each patient. The next 30 were used to choose the settings."""
    patches = load_patches(data / "fields/train/brca-m2c")
    patches.sort(key=lambda patch: (hashlib.sha256(patch.case.encode()).digest(), patch.name))
    used = {patch.case for patch in patches[: 2 * PATCHES]}
    yield patches[:PATCHES], [patch for patch in patches if patch.case not in used]


def bcss(data: Path) -> Iterator[Trial]:
    """Score each of three patients with a model that learnt from tiles of the other two."""
    regions = load_patches(data / "patches/test/breast")
    for scored in regions:
        yield [region for region in regions if region is not scored], [scored]


def camelyon(data: Path) -> Iterator[Trial]:
    """Swap two runs of file numbers, which stand in for the case ids that CAMELYON lacks here."""
    patches = sorted(load_patches(data / "patches/test/lymph-node"), key=lambda patch: patch.name)
    first, second = patches[:16], patches[16:]
    yield from ((first, second), (second, first))


SOURCES = {"brca-m2c": brca_m2c, "bcss": bcss, "camelyon": camelyon}


def write_folder(patches: list[Patch], folder: Path) -> None:
    """Write a patch folder. Patches that are too few are cut into tiles, so that there are 30."""
    shutil.rmtree(folder, ignore_errors=True)
    for kind in ("image", "mask", "ignore"):
        (folder / kind).mkdir(parents=True)
    rows: list[tuple[object, ...]] = [("image", "organ", "case", "area", "mpp")]
    down, across = TILES if len(patches) == 2 else (1, 1)
    for patch in patches:
        picture, labels = patch.read()
        planes = {"image": np.asarray(picture), "mask": labels == 1, "ignore": labels == IGNORED}
        height, width = picture.height // down, picture.width // across
        for row, column in np.ndindex(down, across):
            name = f"{patch.files.image.stem}-{row}-{column}.png"
            for kind, plane in planes.items():
                tile = plane[row * height :, column * width :][:height, :width]
                Image.fromarray(tile.astype(np.uint8)).save(folder / kind / name, compress_level=1)
            area = f"{row}-{column}" if down > 1 else ""
            rows.append((name, patch.organ, patch.case, area, patch.mpp))
    with (folder / "patches.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(rows)


def own_scores(model: Model, organs: dict[str, list[Patch]]) -> dict[str, float]:
    scored = {organ: score_patches(model, patches) for organ, patches in organs.items()}
    scored["pooled"] = [entry for group in scored.values() for entry in group]
    return {name: headline_score(group) for name, group in scored.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--parent", default="starter")
    parser.add_argument("--recipe")
    budget = parser.add_mutually_exclusive_group()
    budget.add_argument("--minutes", type=float, default=5)
    budget.add_argument("--steps", type=int)
    parser.add_argument("--sources", nargs="+", choices=SOURCES, default=list(SOURCES))
    parser.add_argument("--folds", type=int, help="Run only so many of each source's trials.")
    parser.add_argument("--every", type=int, default=1, help="Score every nth colorectal patch.")
    parser.add_argument("--keep", type=Path, help="A folder to keep the patches and models in.")
    arguments = parser.parse_args()
    options = ["--steps", arguments.steps] if arguments.steps else ["--minutes", arguments.minutes]
    options += ["--recipe", arguments.recipe] if arguments.recipe else []

    organs = {organ: load_patches(arguments.data / "patches/test" / organ) for organ in OWN_ORGANS}
    organs["colorectum"] = organs["colorectum"][:: arguments.every]
    parent = load_model(arguments.parent)
    own_before = own_scores(parent, organs)
    print("The parent's organs:", ", ".join(f"{name} {v:.1f}" for name, v in own_before.items()))
    print("Their columns below give the change in mIoU.\n")
    columns = "Source", "Scored", "Before", "After", *own_before, "Seconds", "CPU seconds", "GB"
    print(f"| {' | '.join(columns)} |\n|{'---|' * len(columns)}", flush=True)
    with tempfile.TemporaryDirectory() as scratch:
        for source in arguments.sources:
            before: list[ScoredPatch] = []
            after: list[ScoredPatch] = []
            trials = list(SOURCES[source](arguments.data))[: arguments.folds]
            for number, (training, scored) in enumerate(trials, 1):
                folder = (arguments.keep or Path(scratch)) / f"{source}-{number}"
                write_folder(training, folder / "patches")
                command = [sys.executable, "-m", "training", "train", folder / "patches", *options]
                command += ["--from", arguments.parent, "--out", folder / "model", "--overwrite"]
                cpu_before = _children_cpu_seconds()
                run = measure(command)
                cpu_seconds = _children_cpu_seconds() - cpu_before
                child = load_model(folder / "model")
                old, new = (score_patches(model, scored) for model in (parent, child))
                before, after = before + old, after + new
                changes = [v - own_before[name] for name, v in own_scores(child, organs).items()]
                print(
                    f"| {source} {number} | {len(scored)} | {headline_score(old):.1f} | "
                    f"{headline_score(new):.1f} | {' | '.join(f'{v:+.1f}' for v in changes)} | "
                    f"{run.seconds:.0f} | {cpu_seconds:.0f} | {run.peak_gb:.1f} |",
                    flush=True,
                )
            if len(trials) > 1:
                pooled = f"{headline_score(before):.1f} | {headline_score(after):.1f}"
                print(f"| {source}, pooled | {len(before)} | {pooled} |", flush=True)


def _children_cpu_seconds() -> float:
    times = psutil.Process().cpu_times()
    return times.children_user + times.children_system


if __name__ == "__main__":
    main()
