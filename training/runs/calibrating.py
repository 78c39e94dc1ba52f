"""Calibrating a finished model's 8-bit path, and trying it against fp32."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from src_models.evseg.bundle import open_bundle
from src_models.evseg.inference.eight_bits import (
    Calibration,
    Int8Trial,
    has_eight_bits,
    measure_ranges,
    write_calibration,
)
from src_models.evseg.inference.model import Model, load_model
from src_models.windows import Pixels, pad_to_window
from training.data.patch import Patch, resampled
from training.scores.evaluation import ScoredPatch, headline_score, predict_mask, score_patches

MOST_WINDOWS = 32


@dataclass(frozen=True)
class CalibratedModel:
    """A finished model, its scores, and its 8-bit trial if this machine could run one."""

    model: Model
    """The model at the precision that the bundle now loads with by default."""
    scored: list[ScoredPatch]
    trial: Int8Trial | None


def calibrate(
    folder: Path, training: list[Patch], scored_on: list[Patch], device: str
) -> CalibratedModel:
    """Calibrate the bundle in `folder` on `training`, and score it on `scored_on`."""
    exact = load_model(folder, device=device, precision="fp32")
    chosen = training[:: -(-len(training) // MOST_WINDOWS)]
    windows = (torch.tensor(_middle_window(patch, exact), device=exact.device) for patch in chosen)
    ranges = measure_ranges(exact.encoder, windows)
    write_calibration(exact.bundle, ranges)
    if not has_eight_bits():
        return CalibratedModel(exact, score_patches(exact, scored_on), None)

    quick = load_model(folder, device="cpu", precision="int8")
    before, after, agreeing, pixels = [], [], 0, 0
    for patch in scored_on:
        image, labels = patch.read()
        first, second = (predict_mask(model, image, patch.mpp) for model in (exact, quick))
        before.append(ScoredPatch.of(patch, labels, first))
        after.append(ScoredPatch.of(patch, labels, second))
        agreeing, pixels = agreeing + int((first == second).sum()), pixels + first.size
    loss = float(np.nan_to_num(headline_score(before) - headline_score(after)))
    trial = write_calibration(exact.bundle, ranges, 100 * agreeing / pixels, loss)
    if trial.passed and exact.device.type == "cpu":
        return CalibratedModel(quick, after, trial)
    return CalibratedModel(exact, before, trial)


def calibrate_as(
    parents: Calibration, folder: Path, scored_on: list[Patch], device: str
) -> CalibratedModel:
    """Give a bundle the calibration of a parent with the same encoder, and score it.

    Only the encoder runs in 8 bits, so the parent's trial decides the precision too, and the
    feature map stays the parent's to the last bit.
    """
    trial = parents.trial
    write_calibration(open_bundle(folder), parents.ranges, trial.agreement, trial.miou_loss)
    model = load_model(folder, device=device)
    return CalibratedModel(model, score_patches(model, scored_on), None)


def _middle_window(patch: Patch, model: Model) -> Pixels:
    image = np.asarray(resampled(patch.read()[0], patch.mpp / model.mpp))
    top, left = (max(0, size - model.window) // 2 for size in image.shape[:2])
    return pad_to_window(image[top:, left:][: model.window, : model.window], model.window)
