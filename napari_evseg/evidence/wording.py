"""Evidence in words, for the panel, the exports and `evseg evidence`."""

import json
from collections.abc import Iterable, Iterator
from typing import Any

from napari_evseg.evidence.places import Spot
from napari_evseg.result.regions import Region, Regions
from src_models.evseg.evidence.bank import Bank, Statement

Listed = dict[str, Any]
"""A statement as a `Region` lists it: its `text`, `confidence`, `share`, `score` and `shown`."""

CALIBRATED = "Evidence is an estimate, not a finding."
UNCALIBRATED = "This model's statements are not calibrated, so none is shown."
OTHER_FEATURES = "No statement is shown, since the result holds another encoder's features."
MODEL_WRITTEN = "The statements are model-written, and not reviewed by a pathologist."
NOTHING_FITS = "No statement fits well."
NO_EVIDENCE = "No query of the model drew this region, so it has no evidence."
UNFAMILIAR = "Unfamiliar tissue: its mask and evidence may be wrong."
MOSTLY_UNFAMILIAR_PERCENT = 100 / 3
_ARTIFACTS = {
    "pen": "pen ink",
    "fold": "a fold",
    "bubble": "an air bubble",
    "cast": "a colour cast",
    "fading": "faded stain",
}


def is_calibrated(regions: Regions) -> bool:
    """Whether the regions' result has statements that can be shown."""
    return regions.has_evidence and regions.scorer.reader is not None


def caveat_of(regions: Regions) -> str:
    """Say how far a result's statements can be trusted and who wrote them, or why it shows none."""
    model = regions.mask.provenance.model
    if not regions.has_evidence:
        return f"{model.name} gives a mask, but no evidence and no queries."
    if not is_calibrated(regions):
        return OTHER_FEATURES if model.encoder else UNCALIBRATED
    return f"{CALIBRATED} {authorship(regions.scorer.bank)}".strip()


def authorship(bank: Bank) -> str:
    """Say that a model wrote the statements, if their authors say so."""
    by_model = ["model-written" in statement.author for statement in bank.statements]
    if all(by_model):
        return MODEL_WRITTEN
    return "Some of the statements are model-written." if any(by_model) else ""


def only_shown(statements: Iterable[Listed]) -> list[Listed]:
    """Keep the statements that are meant for people: calibrated, reliable, and fitting the area."""
    return [listed for listed in statements if listed["shown"] and listed["confidence"] is not None]


def _silence_of(area: Region | Spot) -> str:
    """Say why a calibrated model shows no statement for an area. It is empty if one is shown."""
    if not (statements := area.positive + area.negative):
        return NO_EVIDENCE
    return "" if only_shown(statements) else NOTHING_FITS


def is_unfamiliar(percent: float | None) -> bool:
    """Whether enough of a region is unfamiliar to say so before its evidence."""
    return (percent or 0) >= MOSTLY_UNFAMILIAR_PERCENT


def warning_text(artifact: str) -> str:
    return f"Warning: {_ARTIFACTS.get(artifact, artifact)} may have misled the model here."


def likeness_text(name: str) -> str:
    return f"Most like: {name.removesuffix('.')}."


def short_name(statement: Statement) -> str:
    """Name a statement in a word or two, where its bank allows that."""
    return statement.name or statement.tissue or statement.artifact or statement.text


def as_json(regions: Iterable[Region], top: int | None, facts: dict[str, object]) -> Iterator[str]:
    """Yield the pieces of one JSON object, which has the `facts` and then the regions."""
    yield json.dumps(facts | {"regions": []}).removesuffix("]}")
    for place, region in enumerate(regions):
        yield ("," if place else "") + "\n" + json.dumps(with_top(region, top))
    yield "\n]}\n"


def with_top(area: Region | Spot, top: int | None) -> dict[str, object]:
    """Return an area as plain data, with only the first `top` statements of each kind."""
    return vars(area) | {"positive": area.positive[:top], "negative": area.negative[:top]}


def as_text(regions: Iterable[Region], top: int | None, *, with_statements: bool) -> Iterator[str]:
    """Yield a line for each region, and under it its warnings and any calibrated statements."""
    for region in regions:
        x0, y0, x1, y1 = region.bbox
        yield (
            f"Region {region.id}: {region.area_mm2:.4f} mm2, x {x0} to {x1}, y {y0} to {y1}, "
            f"probability {region.probability:.2f}\n"
        )
        yield from _warnings(region, is_unfamiliar(region.unfamiliar_percent))
        if region.resembles:
            yield f"  {likeness_text(region.resembles)}\n"
        if with_statements:
            yield from _statements(region, top)


def spot_as_text(spot: Spot, top: int | None) -> Iterator[str]:
    """Yield the lines of a spot, in the form of a region's."""
    kind = "tumor" if spot.is_tumor else "not tumor"
    yield f"Spot {spot.x:g},{spot.y:g}: {kind}, probability {spot.probability:.2f}\n"
    yield from _warnings(spot, bool(spot.is_unfamiliar))
    yield from _statements(spot, top)


def _warnings(area: Region | Spot, is_unfamiliar: bool) -> Iterator[str]:
    if is_unfamiliar:
        yield f"  {UNFAMILIAR}\n"
    if area.warning:
        yield f"  {warning_text(area.warning)}\n"


def _statements(area: Region | Spot, top: int | None) -> Iterator[str]:
    """Yield the shown statements, or with `top` the most confident of each kind, shown or not."""
    if silence := _silence_of(area):
        yield f"  {silence}\n"
    for kind, statements in (("positive", area.positive), ("negative", area.negative)):
        judged = [listed for listed in statements if listed["confidence"] is not None]
        judged.sort(key=lambda listed: (not listed["shown"], -listed["confidence"]))
        for listed in judged[:top] if top else only_shown(statements):
            figures = f"confidence {listed['confidence']:.2f}"
            if not listed["shown"]:
                figures += ", too unsure to show"
            elif isinstance(area, Region):
                figures += f", fits {listed['share']:.0%} of it"
            yield f"  {kind}  {listed['text']} ({figures})\n"
