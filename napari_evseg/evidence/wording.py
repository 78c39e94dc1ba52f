"""Evidence in words, for the panel and the command line."""

import json
from collections.abc import Iterable, Iterator
from typing import Any

from napari_evseg.evidence.spots import Spot
from napari_evseg.result.regions import Region
from src_models.evseg.evidence.bank import Bank

# What the panel and the command line both say about evidence.

SIMILARITIES = "Scores are similarities, not findings."
CALIBRATED = "Evidence is an estimate, not a finding."
UNCALIBRATED = (
    "This model's statements are not calibrated, so the best ones show even if none fits."
)
MODEL_WRITTEN = "The statements are model-written, and not reviewed by a pathologist."
NOTHING_FITS = "No statement fits well."
UNFAMILIAR = "Unfamiliar tissue: its mask and evidence may be wrong."
MOSTLY_UNFAMILIAR_PERCENT = 100 / 3
UNGROUNDED = "This model was trained without grounding: single statements are not to be trusted."
NO_EVIDENCE = "No query of the model drew this region, so it has no evidence."
_ARTIFACTS = {
    "pen": "pen ink",
    "fold": "a fold",
    "bubble": "an air bubble",
    "cast": "a colour cast",
    "fading": "faded stain",
}


def caveat(bank: Bank, *, grounded: bool) -> str:
    """How far a model's evidence can be trusted, and who wrote it."""
    trust = f"{SIMILARITIES} {UNCALIBRATED if grounded else UNGROUNDED}"
    return " ".join(filter(None, (CALIBRATED if bank.readings else trust, authorship(bank))))


def authorship(bank: Bank) -> str:
    """That a model wrote the statements, if it did."""
    by_model = ["model-written" in statement.author for statement in bank.statements]
    if all(by_model):
        return MODEL_WRITTEN
    return "Some of the statements are model-written." if any(by_model) else ""


def only_shown(statements: Iterable[dict[str, Any]]) -> list[dict[str, Any]]:
    """Those of a region's statements that are meant for people to read."""
    return [statement for statement in statements if statement["shown"]]


def is_unfamiliar(percent: float | None) -> bool:
    """Whether enough of a region is unfamiliar to say so before its evidence."""
    return (percent or 0) >= MOSTLY_UNFAMILIAR_PERCENT


def warning_text(artifact: str) -> str:
    return f"Warning: {_ARTIFACTS.get(artifact, artifact)} may have misled the model here."


# Regions as `evseg evidence` prints them. Both forms stream.


def as_json(regions: Iterable[Region], top: int | None, facts: dict[str, object]) -> Iterator[str]:
    yield json.dumps(facts | {"regions": []}).removesuffix("]}")
    for place, region in enumerate(regions):
        yield ("," if place else "") + "\n" + json.dumps(with_top(region, top))
    yield "\n]}\n"


def with_top(area: Region | Spot, top: int | None) -> dict[str, object]:
    """As plain data, with only the first statements of each kind."""
    return vars(area) | {"positive": area.positive[:top], "negative": area.negative[:top]}


def as_text(regions: Iterable[Region], top: int | None) -> Iterator[str]:
    for region in regions:
        x0, y0, x1, y1 = region.bbox
        margin = "" if region.margin is None else f", margin {region.margin:.2f}"
        yield (
            f"Region {region.id}: {region.area_mm2:.4f} mm2, x {x0} to {x1}, y {y0} to {y1}, "
            f"probability {region.probability:.2f}{margin}\n"
        )
        if is_unfamiliar(region.unfamiliar_percent):
            yield f"  {UNFAMILIAR}\n"
        if region.margin is None:
            yield f"  {NO_EVIDENCE}\n"
        else:
            yield from _statements(region, top)


def spot_as_text(spot: Spot, top: int | None) -> Iterator[str]:
    kind = "tumor" if spot.is_tumor else "not tumor"
    yield f"Spot {spot.x:g},{spot.y:g}: {kind}, probability {spot.probability:.2f}\n"
    if spot.is_unfamiliar:
        yield f"  {UNFAMILIAR}\n"
    yield from _statements(spot, top)


def _statements(area: Region | Spot, top: int | None) -> Iterator[str]:
    """Those that are shown or, with `top`, so many of each kind whether they are shown or not."""
    if area.warning:
        yield f"  {warning_text(area.warning)}\n"
    if not only_shown(area.positive + area.negative):
        yield f"  {NOTHING_FITS}\n"
    for kind, statements in (("positive", area.positive), ("negative", area.negative)):
        for one in statements[:top] if top else only_shown(statements):
            notes = [] if one["confidence"] is None else [f"confidence {one['confidence']:.2f}"]
            if notes and not one["shown"]:
                notes.append("too unsure to show")
            elif notes and isinstance(area, Region):
                notes.append(f"fits {one['share']:.0%} of it")
            aside = f" ({', '.join(notes)})" if notes else ""
            yield f"  {kind} {one['score']:+.3f}  {one['text']}{aside}\n"
