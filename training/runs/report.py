"""The model card and the one-page report that a run leaves."""

import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from src_models.evseg.bundle import CARD
from src_models.evseg.inference.eight_bits import Int8Trial
from src_models.evseg.inference.model import Model
from training.data.patch import Patch
from training.recipe import Recipe
from training.runs.checkpoint import RunState
from training.scores.comparison import Comparison, overlay
from training.scores.evaluation import ScoredPatch, Summary
from training.scores.tables import score_tables

GALLERY_SIZE = 4
_PLOT_WIDTH, _PLOT_HEIGHT = 400, 150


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
    ranked = sorted(outcome.scored, key=lambda one: one.wrong_share)
    # An empty mask on an empty patch is right, but shows nothing.
    best = [one for one in ranked if one.patch.holds_tumor] or ranked
    galleries = {"Best": best[:GALLERY_SIZE], "Worst": ranked[::-1][:GALLERY_SIZE]}
    curves = {"Training loss": outcome.state.losses, "Score on a sample": outcome.state.validations}
    shown = {one.patch.name: one for chosen in galleries.values() for one in chosen}
    overlays = {name: _overlay(one, model) for name, one in shown.items()}
    context = {
        "run": outcome,
        "config": model.config,
        "bank": model.bank,
        "authors": sorted({one.author for one in model.bank.positive + model.bank.negative}),
        "sources": sorted(Counter((p.organ, p.source) for p in outcome.training).items()),
        "cases": {
            "Learnt from": sorted(Counter(p.case for p in outcome.training).items()),
            "Kept out to check it": sorted(Counter(p.case for p in outcome.validation).items()),
        },
        "tables": score_tables(outcome.summary),
        "plots": {title: _plot(points) for title, points in curves.items() if points},
        "galleries": {
            title: [overlays[one.patch.name] for one in chosen]
            for title, chosen in galleries.items()
        },
    }
    for template, path in (("card.md", folder / CARD), ("report.html", report)):
        path.write_text(templates.get_template(template).render(context), "utf-8")


def _markdown_text(text: object) -> str:
    return re.sub(r"([\\`*_\[\]<>|&])", r"\\\1", " ".join(str(text).split()))


def _plot(points: list[tuple[int, float]]) -> dict[str, Any]:
    """A curve's points in the pixels of its plot, and the limits of its axes."""
    steps, values = np.array(points).T
    low, high = min(0, values.min()), values.max()
    x = _PLOT_WIDTH * steps / steps.max()
    y = _PLOT_HEIGHT * (high - values) / max(high - low, 1e-9)
    return {"points": np.c_[x, y].round(1).tolist(), "low": low, "high": high, "end": steps.max()}


def _overlay(one: ScoredPatch, model: Model) -> dict[str, Any]:
    jpeg = overlay(one.patch, model)
    return {"name": one.patch.name, "wrong": 100 * one.wrong_share, "jpeg": jpeg}
