"""Scoring a model on patches, with the predictor and blending that slides get.

Scores are in percent, and come from confusion matrices of shape (..., truth, prediction).
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from src_models.config import TUMOR
from src_models.evseg.inference.predictor import Predictor, SegmentedImage
from src_models.windows import RESAMPLING, Pixels, is_tumor
from training.data.labels import Label, name_key
from training.data.patch import Patch, resampled

Counts = NDArray[np.int64]
Summary = dict[str, Any]
"""Scores as plain data, in the form that `evseg evaluate --json` prints."""

CALLED_SHARE = 0.1
"""A field is called tumor if more than this share of it is."""
RESAMPLES, LEAST_CASES = 2000, 5


def confusion(labels: Pixels, predicted: NDArray[np.bool_]) -> Counts:
    """Count pixels by label and prediction. Only those labelled background or tumor count."""
    valid = labels <= TUMOR
    return np.bincount(2 * labels[valid] + predicted[valid], minlength=4).reshape(2, 2)


def scores(counts: Counts) -> dict[str, NDArray[np.float64]]:
    """Compute mIoU, tumor IoU and both kinds of Dice.

    A class that is neither present nor predicted has no IoU, and is left out of the mean.
    """
    hits = np.diagonal(counts, axis1=-2, axis2=-1)
    unions = counts.sum(-1) + counts.sum(-2) - hits
    with np.errstate(invalid="ignore"):
        iou = hits / unions
        mean = np.nansum(iou, axis=-1) / (unions > 0).sum(-1)  # Eq. 26
    tumor = iou[..., TUMOR]
    return {
        "miou": 100 * mean,
        "tumor_iou": 100 * tumor,
        "dice": 200 * tumor / (1 + tumor),
        "paper_dice": 200 * mean / (1 + mean),  # Eq. 27
    }


def intervals(counts_by_case: Counts) -> dict[str, list[float] | None]:
    """Compute 95% percentile intervals by resampling whole cases. A few cases give none."""
    cases = len(counts_by_case)
    if cases < LEAST_CASES:
        return dict.fromkeys(scores(np.ones((2, 2), np.int64)))
    rng = np.random.default_rng(0)
    draws = [counts_by_case[rng.integers(cases, size=cases)].sum(0) for _ in range(RESAMPLES)]
    return {
        name: None if np.isnan(values).all() else np.nanpercentile(values, [2.5, 97.5]).tolist()
        for name, values in scores(np.stack(draws)).items()
    }


@dataclass(frozen=True)
class ScoredPatch:
    """How a model did on one patch."""

    patch: Patch
    counts: Counts
    """The confusion matrix of its pixels. It is all 0 for a field with a label and no mask."""
    tumor_share: float = 0
    """How much of it the model calls tumor."""

    @classmethod
    def of(cls, patch: Patch, labels: Pixels, mask: NDArray[np.bool_]) -> "ScoredPatch":
        counts = confusion(labels, mask) * (patch.label == Label.MASK)
        return cls(patch, counts, float(mask.mean()))

    @property
    def is_called_rightly(self) -> bool:
        return (self.tumor_share > CALLED_SHARE) == self.patch.holds_tumor

    @property
    def wrong_share(self) -> float:
        """The share of its pixels that the model got wrong, as far as its label tells."""
        if self.counts.any():
            return float(1 - np.trace(self.counts) / self.counts.sum())
        return float(not self.is_called_rightly) if self.patch.holds_tumor else self.tumor_share


def mask_of(
    segmented: SegmentedImage, size: tuple[int, int], threshold: float
) -> NDArray[np.bool_]:
    """Return the tumor mask at the picture's own size, where its labels are."""
    probability = Image.fromarray(segmented.probability).resize(size, RESAMPLING)
    return is_tumor(np.asarray(probability), threshold)


def predict_mask(predictor: Predictor, image: Image.Image, mpp: float) -> NDArray[np.bool_]:
    segmented = predictor.segment_image(np.asarray(resampled(image, mpp / predictor.mpp)))
    return mask_of(segmented, image.size, predictor.config.threshold)


def score_patches(predictor: Predictor, patches: Iterable[Patch]) -> list[ScoredPatch]:
    scored = []
    for patch in patches:
        image, labels = patch.read()
        scored.append(ScoredPatch.of(patch, labels, predict_mask(predictor, image, patch.mpp)))
    return scored


def headline_score(scored: list[ScoredPatch]) -> float:
    """Return one figure for a set of patches: mIoU, or balanced accuracy if none has a mask."""
    if (counts := np.sum([entry.counts for entry in scored], axis=0)).any():
        return float(scores(counts)["miou"])
    calls = _field_scores(scored) or {}
    return _mean([calls.get("found"), calls.get("clean")]) or 0


def summarise(scored: list[ScoredPatch], source_organs: Sequence[str]) -> Summary:
    """Score each organ, and the seen, the unseen and all organs together.

    These are Tables 1 to 3 of the paper. A group with no patches is None.
    """
    sources = set(map(_organ_key, source_organs))
    organs = {
        organ: _group_scores([entry for entry in scored if entry.patch.organ == organ])
        | {"seen": _organ_key(organ) in sources}
        for organ in sorted({entry.patch.organ for entry in scored})
    }
    summary: Summary = {"organs": organs}
    for name, kinds in (("seen", [True]), ("unseen", [False]), ("overall", [True, False])):
        members = [organ for organ in organs if organs[organ]["seen"] in kinds]
        summary[name] = None
        if members:
            summary[name] = _group_scores(
                [entry for entry in scored if entry.patch.organ in members]
            )
            summary[name]["organ_mean_miou"] = _mean(organs[o]["miou"] for o in members)
            calls: Summary | None = summary[name]["fields"]
            if calls:
                own: list[Any] = [organs[organ]["fields"] for organ in members]
                calls["organ_mean_balanced"] = _mean(part["balanced"] for part in own if part)
    return summary


def _mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return float(np.mean(known)) if known else None


def _field_scores(scored: list[ScoredPatch]) -> Summary | None:
    """Count the tumor fields that were found, and the benign ones that were left clean."""
    fields = [entry for entry in scored if entry.patch.label != Label.MASK]
    tumor, benign = (
        [100.0 * entry.is_called_rightly for entry in fields if entry.patch.holds_tumor == kind]
        for kind in (True, False)
    )
    found, clean = _mean(tumor), _mean(benign)
    balanced = _mean([found, clean]) if tumor and benign else None
    counts = {"tumor": len(tumor), "benign": len(benign)}
    return counts | {"found": found, "clean": clean, "balanced": balanced} if fields else None


def _group_scores(scored: list[ScoredPatch]) -> Summary:
    by_case: dict[str, Counts] = defaultdict(lambda: np.zeros((2, 2), np.int64))
    masked = [entry for entry in scored if entry.patch.label == Label.MASK]
    for entry in masked:
        by_case[entry.patch.case or entry.patch.unit] += entry.counts
    counts = np.array(list(by_case.values()), np.int64).reshape(-1, 2, 2)
    pooled = {name: None if np.isnan(v) else float(v) for name, v in scores(counts.sum(0)).items()}
    return pooled | {
        "intervals": intervals(counts),
        "fields": _field_scores(scored),
        "patches": len(masked),
        "cases": len(by_case),
        "patches_without_case": sum(not entry.patch.case for entry in scored),
        "confusion": counts.sum(0).tolist(),
    }


def _organ_key(organ: str) -> str:
    """Normalise an organ's name. A folder's often has a hyphen where a table's has a space."""
    return name_key(organ).replace("-", " ").replace("_", " ")
