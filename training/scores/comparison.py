"""A new model against its parent, in figures and in pictures."""

import base64
import io
from dataclasses import dataclass

import numpy as np
from PIL import Image
from scipy import ndimage

from src_models.config import TUMOR
from src_models.evseg.inference.predictor import Predictor
from training.data.labels import IGNORED
from training.data.patch import Patch, resized_labels
from training.scores.evaluation import ScoredPatch, headline_score, predict_mask

# A patch with its labels and a model's mask, as a small picture.

THUMBNAIL_SIDE = 256
_LABELLED, _PREDICTED = (255, 220, 0), (0, 255, 0)  # Green, as in the viewer.


def overlay(patch: Patch, model: Predictor) -> str:
    """A thumbnail with the labelled tumor outlined and the predicted filled, as a base64 JPEG."""
    image, labels = patch.read()
    predicted = predict_mask(model, image, patch.mpp)
    image.thumbnail((THUMBNAIL_SIDE, THUMBNAIL_SIDE))
    labels, predicted = (resized_labels(mask, image.size) for mask in (labels, predicted))
    pixels = np.array(image)
    pixels[predicted] = 0.6 * pixels[predicted] + 0.4 * np.array(_PREDICTED)
    pixels[labels == IGNORED] //= 2
    pixels[(labels == TUMOR) & ~ndimage.binary_erosion(labels == TUMOR, iterations=2)] = _LABELLED
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "JPEG", quality=85)
    return base64.b64encode(buffer.getvalue()).decode()


# A new model against its parent, on patches that were kept out of training.

LEAST_GAIN = 1.0
"""A model counts as better from this gain on, in points of `headline_score`."""
_PICTURES, _FEW_UNITS = 4, 5


@dataclass(frozen=True)
class Comparison:
    """Whether a new model beats its parent, with a verdict for the user and pictures."""

    is_better: bool
    verdict: str
    pictures: list[dict[str, str]]
    """The `name` of each patch where the models differ most, and its `old` and `new` overlay."""


def compare(
    old: list[ScoredPatch], new: list[ScoredPatch], parent: Predictor, model: Predictor
) -> Comparison:
    changes = [abs(a.wrong_share - b.wrong_share) for a, b in zip(old, new, strict=True)]
    patches = [new[place].patch for place in np.argsort(changes)[::-1][:_PICTURES]]
    pictures = [
        {"name": p.name, "old": overlay(p, parent), "new": overlay(p, model)} for p in patches
    ]
    return Comparison(*judge(old, new), pictures)


def judge(old: list[ScoredPatch], new: list[ScoredPatch]) -> tuple[bool, str]:
    """Whether the new scores are better than the old, and a verdict that says so in words."""
    counts = np.array([sum(one.counts for one in scored) for scored in (old, new)])
    before, after = headline_score(old), headline_score(new)
    if counts.any():
        measure, things, has_both = "mIoU", "labelled pixels", counts[0].sum(1).all()
        wrong = 100 * (1 - np.trace(counts, axis1=1, axis2=2) / counts[0].sum())
    else:
        measure, things = "balanced accuracy", "fields"
        has_both = len({one.patch.holds_tumor for one in new}) > 1
        wrong = 100 - 100 * np.mean([[x.is_called_rightly for x in one] for one in (old, new)], 1)
    is_better = bool(after >= before + LEAST_GAIN and wrong[1] < wrong[0])
    verdict = (
        f"The new model is {'better' if is_better else 'no better'} on what was kept out of "
        f"training: {measure} {before:.1f} before and {after:.1f} now, with {wrong[0]:.1f}% and "
        f"{wrong[1]:.1f}% of the {things} wrong."
    )
    if not has_both:
        verdict += " Only one class is labelled there, so the other is untested."
    if (units := len({one.patch.unit for one in new})) < _FEW_UNITS:
        kind = "area" if new[0].patch.area else "case"
        verdict += f" That is only {units} {kind}{'s' * (units > 1)}, so it may be chance."
    if not all(one.patch.case for one in new):
        verdict += " The patients are unknown, so it may have trained on these ones too."
    return is_better, verdict
