"""GeoJSON for QuPath. A region is written as soon as its last chunk has been traced."""

import json
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from napari_evseg.evidence.wording import NO_EVIDENCE, warning_text
from napari_evseg.exports.contents import STAMP_KEY, TOP_STATEMENTS, ExportContents
from napari_evseg.shapes.outlines import Corners, Ring, corners_of, rings_of
from src_models.support.progress import Fractions

_compact = partial(json.dumps, separators=(",", ":"), allow_nan=False)


def write_geojson(contents: ExportContents, path: Path) -> Fractions[None]:
    frame, slide = contents.result.frame, contents.result.provenance.slide
    shared = {"Status": contents.status, STAMP_KEY: contents.stamp.model_dump_json()}
    if contents.warning:
        shared["Slide warning"] = contents.warning
    if slide.is_example:
        shared["Slide"] = contents.slide_title
    head = {"type": "FeatureCollection", STAMP_KEY: contents.facts(), "features": []}
    with path.open("w", encoding="ascii", newline="\n") as file:
        file.write(_compact(head).removesuffix("]}"))
        separator = "\n"
        for share, finished in _traced(contents):
            for index, rings in finished:
                on_slide = (frame.to_slide(ring[:, ::-1]) for ring in rings)
                placed = [(ring - slide.origin).round(2).tolist() for ring in on_slide]
                feature = {
                    "type": "Feature",
                    "geometry": {"type": "Polygon", "coordinates": placed},
                    "properties": _properties(contents, index, shared),
                }
                file.write(separator + _compact(feature))
                separator = ",\n"
            yield share
        file.write("\n]}\n")


def _traced(contents: ExportContents) -> Iterator[tuple[float, Iterator[tuple[int, list[Ring]]]]]:
    """For each chunk: the share that is done, and the rings of the regions that end in it."""
    regions = contents.regions
    cells = [cell for cell in regions.indices_in if (contents.indices(cell) >= 0).any()]
    last_chunk = np.zeros(len(regions), int)
    for place, cell in enumerate(cells):
        last_chunk[regions.indices_in[cell]] = place
    waiting: dict[int, list[Corners]] = defaultdict(list)
    for place, cell in enumerate(cells):
        box = regions.mask.extent(cell)
        corners = corners_of(regions.parts_in(cell), box, contents.indices(cell))
        due = last_chunk[corners[0]]
        for later in np.unique(due).tolist():
            waiting[later].append(corners[:, due == later])
        ready = np.hstack(waiting.pop(place, [corners[:, :0]]))
        yield (place + 1) / len(cells), rings_of(ready)


def _properties(contents: ExportContents, index: int, shared: dict[str, str]) -> dict[str, Any]:
    """A region's properties, with numbers as measurements, text as metadata and no null.

    QuPath accepts nothing else.
    """
    region = contents.regions.region(index, TOP_STATEMENTS)
    measurements = {"Region": region.id, "Area mm2": round(region.area_mm2, 9)}
    measurements["Probability"] = region.probability
    metadata = {}
    if region.margin is None:
        metadata["Evidence"] = NO_EVIDENCE
    else:
        measurements["Margin"] = region.margin
    for kind, statements in (("Positive", region.positive), ("Negative", region.negative)):
        for rank, statement in enumerate(statements, 1):
            metadata[f"{kind} {rank}"] = statement["text"]
            measurements[f"{kind} {rank} score"] = statement["score"]
    if region.warning:
        metadata["Warning"] = warning_text(region.warning)
    return {
        "objectType": "annotation",
        "classification": {"name": "Tumor", "color": [200, 0, 0]},
        "measurements": measurements,
        "metadata": metadata | shared,
    }
