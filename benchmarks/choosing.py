"""The figures by which a starter and its threshold are chosen, at several thresholds.

python benchmarks/choosing.py ATLAS_TILES MASKS OTHER_LABS [--model starter] [--half choose]

All three are patch folders of cases that no model trains on. ATLAS_TILES has tiles of whole slides,
MASKS has fields with masks, and OTHER_LABS has fields with one label each and a `half` column.
"""

import argparse
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from napari_evseg.result.mask import is_doubtful
from napari_evseg.result.warnings import is_unsure
from src_models.config import TUMOR
from src_models.evseg.inference.model import Model, load_model
from src_models.windows import Pixels, is_tumor
from training.data.labels import IGNORED
from training.data.patch import Patch, resampled
from training.data.patches import load_patches
from training.scores.evaluation import CALLED_SHARE, confusion, scores

THRESHOLDS = 0.3, 0.4, 0.45, 0.5, 0.6, 0.7
FOUND_SHARE = {"much tumor": 0.2, "some tumor": 0.02}
"""A tile of a tumor slide counts as found if more than this share of it is called tumor."""
BAD_DICE, GOOD_DICE, BAD_FALSE_SHARE, GOOD_FALSE_SHARE = 0.6, 0.8, 0.05, 0.01
"""A case with tumor is judged by its Dice, and a benign one by the share that is called tumor."""


class Seen(NamedTuple):
    """A patch with its labels, and the model's probability from 0 to 255 at the same size."""

    patch: Patch
    labels: Pixels
    probability: Pixels

    def called(self, threshold: float) -> float:
        return float(is_tumor(self.probability, threshold).mean())


def run(model: Model, patches: list[Patch]) -> list[Seen]:
    seen = []
    for patch in patches:
        picture, labels = patch.read()
        segmented = model.segment_image(np.asarray(resampled(picture, patch.mpp / model.mpp)))
        probability = Image.fromarray(segmented.probability).resize(picture.size, Image.BILINEAR)
        seen.append(Seen(patch, labels, np.asarray(probability)))
    return seen


def grouped(seen: list[Seen], column: str) -> dict[str, list[Seen]]:
    groups = defaultdict(list)
    for entry in seen:
        groups[getattr(entry.patch, column)].append(entry)
    return groups


def tile_figures(tiles: list[Seen], threshold: float) -> dict[str, float]:
    benign = {
        case: np.mean([tile.called(threshold) for tile in own])
        for case, own in grouped(tiles, "case").items()
        if not any(tile.patch.holds_tumor for tile in own)
    }
    tumor = [tile for tile in tiles if tile.patch.holds_tumor]
    found = [tile.called(threshold) > FOUND_SHARE[tile.patch.tissue] for tile in tumor]
    shares = list(benign.values())
    figures = {
        "benign slides called tumor: mean": np.mean(shares),
        "  median": np.median(shares),
        **{f"  {case}": share for case, share in benign.items()},
        "tumor tiles found": np.mean(found),
    }
    return {name: 100 * float(value) for name, value in figures.items()}


def mask_figures(fields: list[Seen], threshold: float) -> dict[str, float]:
    figures = {}
    for organ, own in grouped(fields, "organ").items():
        counts = [confusion(entry.labels, is_tumor(entry.probability, threshold)) for entry in own]
        figures[f"mIoU, {organ}"] = float(scores(np.sum(counts, 0))["miou"])
    return figures


def field_figures(fields: list[Seen], threshold: float) -> dict[str, float]:
    figures, balanced = {}, []
    for organ, own in grouped(fields, "organ").items():
        rates = []
        for holds_tumor, outcome in ((True, "found"), (False, "clean")):
            side = [entry for entry in own if entry.patch.holds_tumor == holds_tumor]
            if right := [(entry.called(threshold) > CALLED_SHARE) == holds_tumor for entry in side]:
                rates.append(100 * float(np.mean(right)))
                figures[f"{organ}, {outcome}"] = rates[-1]
        balanced += [np.mean(rates)] if len(rates) == 2 else []
    return figures | {"mean balanced accuracy": float(np.mean(balanced))}


class Case(NamedTuple):
    is_bad: bool
    doubtful_percent: float
    tumor_percent: float


def clear_cases(seen: list[Seen], threshold: float) -> list[Case]:
    """List the benign or outlined cases whose mask is plainly bad or plainly good."""
    cases = []
    for own in grouped(seen, "unit").values():
        labels = np.concatenate([entry.labels[entry.labels != IGNORED] for entry in own])
        probability = np.concatenate([entry.probability[entry.labels != IGNORED] for entry in own])
        true, called = labels == TUMOR, is_tumor(probability, threshold)
        if true.any():
            dice = 2 * (true & called).sum() / (true.sum() + called.sum())
            is_bad, is_good = dice < BAD_DICE, dice > GOOD_DICE
        else:
            is_bad, is_good = called.mean() > BAD_FALSE_SHARE, called.mean() < GOOD_FALSE_SHARE
        if (is_bad or is_good) and labels.max() <= TUMOR:
            doubtful = is_doubtful(probability, threshold).mean()
            cases.append(Case(is_bad, 100 * doubtful, 100 * called.mean()))
    return cases


def warning_figures(seen: list[Seen], threshold: float) -> dict[str, float]:
    cases, figures = clear_cases(seen, threshold), {}
    for name, is_bad in (("bad", True), ("good", False)):
        warned = [is_unsure(*case[1:]) for case in cases if case.is_bad == is_bad]
        figures |= {f"{name} cases": len(warned), f"  {name} that warn": 100 * np.mean(warned)}
    return figures


def print_figures(tiles: list[Seen], masks: list[Seen], fields: list[Seen]) -> None:
    columns = [
        tile_figures(tiles, at)
        | mask_figures(masks, at)
        | field_figures(fields, at)
        | warning_figures(tiles + masks, at)
        for at in THRESHOLDS
    ]
    print(f"{'threshold':34}", *(f"{at:6}" for at in THRESHOLDS))
    for name in columns[0]:
        print(f"{name:34}", *(f"{column[name]:6.1f}" for column in columns))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", type=Path, nargs=3)
    parser.add_argument("--model", default="starter")
    parser.add_argument("--half", default="choose")
    arguments = parser.parse_args()
    tiles, masks, fields = (load_patches(folder) for folder in arguments.folders)
    fields = [field for field in fields if field.half == arguments.half]
    model = load_model(arguments.model)
    print_figures(run(model, tiles), run(model, masks), run(model, fields))


if __name__ == "__main__":
    main()
