"""Scoring a model on patches, with the predictor and blending that slides get."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from src_models.pixels import RESAMPLING
from src_models.predictor import Predictor, Segmented
from src_models.windows import is_tumor
from training.data.layout import name_key
from training.data.patches import Patch, resampled
from training.metrics import Counts, confusion, intervals, scores

Summary = dict[str, Any]


@dataclass(frozen=True)
class Scored:
    patch: Patch
    counts: Counts


def mask_of(segmented: Segmented, size: tuple[int, int], threshold: float) -> NDArray[np.bool_]:
    """The tumor mask at the picture's own size, where its labels are."""
    probability = Image.fromarray(segmented.probability).resize(size, RESAMPLING)
    return is_tumor(np.asarray(probability), threshold)


def predict_mask(predictor: Predictor, image: Image.Image, mpp: float) -> NDArray[np.bool_]:
    segmented = predictor.segment_image(np.asarray(resampled(image, mpp / predictor.mpp)))
    return mask_of(segmented, image.size, predictor.config.threshold)


def score_patches(predictor: Predictor, patches: Iterable[Patch]) -> list[Scored]:
    scored = []
    for patch in patches:
        image, labels = patch.read()
        scored.append(Scored(patch, confusion(labels, predict_mask(predictor, image, patch.mpp))))
    return scored


def summarise(scored: list[Scored], source_organs: Sequence[str]) -> Summary:
    """Tables 1 to 3 of the paper. A group with no patches is None."""
    sources = {name_key(organ) for organ in source_organs}
    organs = {
        organ: _group([one for one in scored if one.patch.organ == organ])
        | {"seen": name_key(organ) in sources}
        for organ in sorted({one.patch.organ for one in scored})
    }
    summary: Summary = {"organs": organs}
    for name, kinds in (("seen", [True]), ("unseen", [False]), ("overall", [True, False])):
        members = [organ for organ in organs if organs[organ]["seen"] in kinds]
        summary[name] = None
        if members:
            summary[name] = _group([one for one in scored if one.patch.organ in members])
            summary[name]["organ_mean_miou"] = float(np.mean([organs[o]["miou"] for o in members]))
    return summary


def _group(scored: list[Scored]) -> Summary:
    by_case: dict[str, Counts] = defaultdict(lambda: np.zeros((2, 2), np.int64))
    for one in scored:
        by_case[one.patch.unit] += one.counts
    counts = np.stack(list(by_case.values()))
    pooled = {name: None if np.isnan(v) else float(v) for name, v in scores(counts.sum(0)).items()}
    return pooled | {
        "intervals": intervals(counts),
        "patches": len(scored),
        "cases": len(by_case),
        "confusion": counts.sum(0).tolist(),
    }
