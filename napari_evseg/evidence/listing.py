"""Regions as `evseg evidence` prints them. Both forms stream."""

import json
from collections.abc import Iterable, Iterator

from napari_evseg.evidence import wording
from napari_evseg.evidence.regions import Region
from napari_evseg.evidence.spots import Spot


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
        if wording.is_unfamiliar(region.unfamiliar_percent):
            yield f"  {wording.UNFAMILIAR}\n"
        if region.margin is None:
            yield f"  {wording.NO_EVIDENCE}\n"
        else:
            yield from _statements(region, top)


def spot_as_text(spot: Spot, top: int | None) -> Iterator[str]:
    kind = "tumor" if spot.is_tumor else "not tumor"
    yield f"Spot {spot.x:g},{spot.y:g}: {kind}, probability {spot.probability:.2f}\n"
    if spot.is_unfamiliar:
        yield f"  {wording.UNFAMILIAR}\n"
    yield from _statements(spot, top)


def _statements(area: Region | Spot, top: int | None) -> Iterator[str]:
    """Those that are shown or, with `top`, so many of each kind whether they are shown or not."""
    if area.warning:
        yield f"  {wording.warning_text(area.warning)}\n"
    if not wording.only_shown(area.positive + area.negative):
        yield f"  {wording.NOTHING_FITS}\n"
    for kind, statements in (("positive", area.positive), ("negative", area.negative)):
        for one in statements[:top] if top else wording.only_shown(statements):
            notes = [] if one["confidence"] is None else [f"confidence {one['confidence']:.2f}"]
            if notes and not one["shown"]:
                notes.append("too unsure to show")
            elif notes and isinstance(area, Region):
                notes.append(f"fits {one['share']:.0%} of it")
            aside = f" ({', '.join(notes)})" if notes else ""
            yield f"  {kind} {one['score']:+.3f}  {one['text']}{aside}\n"
