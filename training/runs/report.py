"""What a finished run tells: its scores, a comparison with its parent, a card and a report."""

import base64
import io
import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from PIL import Image
from scipy import ndimage

from src_models.config import TUMOR
from src_models.evseg.bundle import CARD
from src_models.evseg.inference.eight_bits import Int8Trial
from src_models.evseg.inference.model import Model
from training.data.labels import IGNORED
from training.data.patch import Patch, resized_labels
from training.recipe import Recipe
from training.runs.checkpoint import RunState
from training.scores.evaluation import ScoredPatch, Summary, headline_score, predict_mask
from training.scores.tables import score_tables

LEAST_GAIN = 1.0
"""A model counts as better from this gain on, in points of `headline_score`."""
_PICTURES, _FEW_UNITS = 4, 5
_ENOUGH_STEPS = 100
GALLERY_SIZE = 4
THUMBNAIL_SIDE = 256
_LABELLED, _PREDICTED = (255, 220, 0), (0, 255, 0)  # Green, as in the viewer.
_PLOT_WIDTH, _PLOT_HEIGHT = 400, 150


@dataclass(frozen=True)
class Comparison:
    """Whether a new model beats its parent, with a verdict for the user and pictures."""

    is_better: bool
    verdict: str
    pictures: list[dict[str, str]]
    """The `name` of each patch where the models differ most, and its `old` and `new` overlay."""


@dataclass(frozen=True)
class Outcome:
    """What a finished run trained on, and how its model scored."""

    name: str
    recipe: Recipe
    state: RunState
    training: list[Patch]
    validation: list[Patch]
    scored: list[ScoredPatch]
    summary: Summary
    comparison: Comparison | None
    trial: Int8Trial | None
    shortfall: str = ""
    """What to do about it, if the run made too few steps."""

    @property
    def verdict(self) -> str:
        """How the model compares with its parent, and whether it was trained long enough."""
        compared = self.comparison.verdict if self.comparison else ""
        return " ".join(filter(None, dict.fromkeys([compared, self.shortfall])))

    @property
    def scored_on(self) -> str:
        """The patches that the scores are from, in words that follow "on"."""
        if self.validation:
            units = "areas of the same slides" if self.validation[0].area else "cases"
            return f"{len(self.validation)} validation patches, from {units} kept out of training"
        return f"{len(self.scored)} training patches; none was kept out, so the scores flatter it"


def shortfall_of(recipe: Recipe, steps: int) -> str:
    """Say what to do if a run made too few steps to learn much. Otherwise return no text."""
    planned = sum(stage.schedule.steps for stage in recipe.all_stages())
    if steps >= min(_ENOUGH_STEPS, planned // 3):
        return ""
    made = "1 step" if steps == 1 else f"{steps} steps"
    return f"The run made only {made}, too few to learn much. Train again for longer."


def compare(
    old: list[ScoredPatch], new: list[ScoredPatch], parent: Model, model: Model
) -> Comparison:
    """Compare a model with its parent, given their scores on the same validation patches."""
    changes = [abs(a.wrong_share - b.wrong_share) for a, b in zip(old, new, strict=True)]
    patches = [new[place].patch for place in np.argsort(changes)[::-1][:_PICTURES]]
    pictures = [
        {"name": p.name, "old": overlay(p, parent), "new": overlay(p, model)} for p in patches
    ]
    return Comparison(*judge(old, new), pictures)


def judge(old: list[ScoredPatch], new: list[ScoredPatch]) -> tuple[bool, str]:
    """Return whether the new scores are better than the old, and a verdict in words."""
    counts = np.array([sum(entry.counts for entry in scored) for scored in (old, new)])
    before, after = headline_score(old), headline_score(new)
    if counts.any():
        measure, things, has_both = "mIoU", "labelled pixels", counts[0].sum(1).all()
        wrong = 100 * (1 - np.trace(counts, axis1=1, axis2=2) / counts[0].sum())
    else:
        measure, things = "balanced accuracy", "fields"
        has_both = len({entry.patch.holds_tumor for entry in new}) > 1
        wrong = 100 - 100 * np.mean([[s.is_called_rightly for s in own] for own in (old, new)], 1)
    is_better = bool(after >= before + LEAST_GAIN and wrong[1] < wrong[0])
    verdict = (
        f"The new model is {'better' if is_better else 'no better'} on what was kept out of "
        f"training: {measure} {before:.1f} before and {after:.1f} now, with {wrong[0]:.1f}% and "
        f"{wrong[1]:.1f}% of the {things} wrong."
    )
    if not has_both:
        verdict += " Only one class is labelled there, so the other is untested."
    if (units := len({entry.patch.unit for entry in new})) < _FEW_UNITS:
        kind = "area" if new[0].patch.area else "case"
        counted = f"1 {kind}" if units == 1 else f"{units} {kind}s"
        verdict += f" That is only {counted}, so it may be chance."
    if not all(entry.patch.case for entry in new):
        verdict += " The patients are unknown, so it may have trained on these ones too."
    return is_better, verdict


def write_documents(outcome: Outcome, model: Model, folder: Path, report: Path) -> None:
    """Write the model card into `folder`, and the report, which names slides, to `report`."""
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=jinja2.select_autoescape(["html"]),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    templates.filters["text"] = _markdown_text
    ranked = sorted(outcome.scored, key=lambda entry: entry.wrong_share)
    # An empty mask on an empty patch is right, but shows nothing.
    best = [entry for entry in ranked if entry.patch.holds_tumor] or ranked
    galleries = {"Best": best[:GALLERY_SIZE], "Worst": ranked[::-1][:GALLERY_SIZE]}
    curves = {"Training loss": outcome.state.losses, "Score on a sample": outcome.state.validations}
    shown = {entry.patch.name: entry for chosen in galleries.values() for entry in chosen}
    overlays = {
        name: {"name": name, "wrong": 100 * entry.wrong_share, "jpeg": overlay(entry.patch, model)}
        for name, entry in shown.items()
    }
    context = {
        "run": outcome,
        "config": model.config,
        "bank": model.bank,
        "authors": sorted(
            {statement.author for statement in model.bank.positive + model.bank.negative}
        ),
        "sources": sorted(Counter((p.organ, p.source) for p in outcome.training).items()),
        "cases": {
            "Learnt from": sorted(Counter(p.case for p in outcome.training).items()),
            "Kept out to check it": sorted(Counter(p.case for p in outcome.validation).items()),
        },
        "tables": score_tables(outcome.summary),
        "plots": {title: _plot(points) for title, points in curves.items() if points},
        "galleries": {
            title: [overlays[entry.patch.name] for entry in chosen]
            for title, chosen in galleries.items()
        },
    }
    for template, path in (("card.md", folder / CARD), ("report.html", report)):
        path.write_text(templates.get_template(template).render(context), "utf-8")


def _markdown_text(text: object) -> str:
    return re.sub(r"([\\`*_\[\]<>|&])", r"\\\1", " ".join(str(text).split()))


def _plot(points: list[tuple[int, float]]) -> dict[str, Any]:
    """Return a curve's points in the pixels of its plot, and the limits of its axes."""
    steps, values = np.array(points).T
    low, high = min(0, values.min()), values.max()
    x = _PLOT_WIDTH * steps / steps.max()
    y = _PLOT_HEIGHT * (high - values) / max(high - low, 1e-9)
    return {"points": np.c_[x, y].round(1).tolist(), "low": low, "high": high, "end": steps.max()}


def overlay(patch: Patch, model: Model) -> str:
    """Draw a thumbnail as a base64 JPEG: the labelled tumor outlined, and the predicted filled."""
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
