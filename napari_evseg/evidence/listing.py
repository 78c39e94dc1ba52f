"""Regions as `evseg evidence` prints them. Both forms stream."""

import json
from collections.abc import Iterable, Iterator

from napari_evseg.evidence.regions import Region
from napari_evseg.evidence.wording import NO_EVIDENCE, warning_text


def as_json(regions: Iterable[Region], top: int | None, facts: dict[str, object]) -> Iterator[str]:
    yield json.dumps(facts | {"regions": []}).removesuffix("]}")
    for place, region in enumerate(regions):
        best = {"positive": region.positive[:top], "negative": region.negative[:top]}
        yield ("," if place else "") + "\n" + json.dumps(vars(region) | best)
    yield "\n]}\n"


def as_text(regions: Iterable[Region], top: int) -> Iterator[str]:
    for region in regions:
        x0, y0, x1, y1 = region.bbox
        margin = "" if region.margin is None else f", margin {region.margin:.2f}"
        yield (
            f"Region {region.id}: {region.area_mm2:.4f} mm2, x {x0} to {x1}, y {y0} to {y1}, "
            f"probability {region.probability:.2f}{margin}\n"
        )
        if region.margin is None:
            yield f"  {NO_EVIDENCE}\n"
        if region.warning:
            yield f"  {warning_text(region.warning)}\n"
        for kind, statements in (("positive", region.positive), ("negative", region.negative)):
            for one in statements[:top]:
                yield f"  {kind} {one['score']:+.3f}  {one['text']}\n"
