import json
import shutil
from dataclasses import replace

import numpy as np
import pytest

from training.data.patches import load_patches
from training.evidence.fitting import auroc
from training.scores.evaluation import confusion, intervals, score_patches, scores, summarise


def test_eqs_26_and_27():
    labels = np.array([0] * 7 + [1] * 5 + [255] * 3, np.uint8)
    predicted = np.array([0] * 6 + [1] + [0] * 2 + [1] * 6, bool)
    counts = confusion(labels, predicted)
    assert counts.tolist() == [[6, 1], [2, 3]]
    mean = (6 / 9 + 3 / 6) / 2
    expected = {"miou": mean, "tumor_iou": 0.5, "dice": 6 / 9, "paper_dice": 2 * mean / (1 + mean)}
    assert {name: value / 100 for name, value in scores(counts).items()} == pytest.approx(expected)


def test_intervals_resample_cases():
    right, wrong = [[5, 0], [0, 5]], [[0, 5], [5, 0]]
    assert intervals(np.array([right] * 5))["miou"] == [100, 100]
    low, high = intervals(np.array([right, wrong] * 200))["dice"]
    assert (low, high) == pytest.approx((50 - 1.96 * 2.5, 50 + 1.96 * 2.5), abs=0.7)
    assert intervals(np.array([right, wrong] * 2))["miou"] is None


def test_auroc_counts_ties_as_half():
    assert auroc([1, 2, 2, 3], [False, False, True, True]) == 3.5 / 4
    assert auroc([1, 2], [True, True]) is None


def test_the_command_pools_seen_and_unseen_organs(cli, tmp_path, patches, model):
    root = shutil.copytree(patches, tmp_path / "data")
    (root / "lung").rename(root / "[red]breast")
    rows = [f"{n}.png,case{n // 2},2" for n in range(10)]
    (root / "patches.csv").write_text("\n".join(["image,case,mpp", *rows]))
    arguments = "evaluate", root, "--model", model.bundle.folder
    summary = json.loads(cli(*arguments, "--json").stdout)
    seen, unseen = summary["organs"]["colon"], summary["organs"]["[red]breast"]
    assert (summary["seen"]["miou"], summary["unseen"]["miou"]) == (seen["miou"], unseen["miou"])
    assert (
        summary["overall"]["confusion"] == np.add(seen["confusion"], unseen["confusion"]).tolist()
    )
    assert (seen["patches"], seen["cases"]) == (10, 5)
    low, high = seen["intervals"]["miou"]
    assert 90 < low <= seen["miou"] <= high
    printed = cli(*arguments).stdout
    assert ("[red]breast (unseen)" in printed, "patients unknown" in printed) == (True, False)
    assert "colon (patients unknown)" in cli("evaluate", patches, *arguments[2:], "--mpp", 2).stdout


def test_an_organ_is_seen_however_its_words_are_joined(patches, model):
    patch = replace(load_patches(patches, mpp=2)[0], organ="Lymph-node")
    summary = summarise(score_patches(model, [patch]), ["lymph node"])
    assert summary["organs"]["Lymph-node"]["seen"]
