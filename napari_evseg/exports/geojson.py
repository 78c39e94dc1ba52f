"""GeoJSON for QuPath. A region is written as soon as its last chunk has been traced."""

import json
from collections import defaultdict
from collections.abc import Collection, Iterator
from functools import partial
from itertools import chain, repeat
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from numpy.typing import NDArray

from napari_evseg.evidence.wording import only_shown, warning_text
from napari_evseg.exports.contents import STAMP_KEY, TOP_STATEMENTS, ExportContents, evidence_remark
from napari_evseg.exports.extra_shapes import DRAWN_BY, ExtraShape, Marks, extra_shapes
from napari_evseg.measures.bed import Bed, area_mm2, in_microns, in_pixels
from napari_evseg.shapes.outlines import Corners, corners_of, rings_of
from napari_evseg.store.provenance import SlideIdentity
from src_models.support.progress import Fractions

Rings = list[NDArray[np.float64]]
"""A polygon's shell and holes, as x and y in level-0 pixels."""
_compact = partial(json.dumps, separators=(",", ":"), allow_nan=False)


def write_geojson(
    contents: ExportContents,
    path: Path,
    bed: Bed | None = None,
    include: Collection[str] = (),
    simplify_um: float = 0,
) -> Fractions[None]:
    """Write the tumor, any taught classes, and the `EXTRAS` in `include`. Some need `bed`."""
    slide = contents.result.provenance.slide
    shared = {"Status": contents.status, STAMP_KEY: contents.stamp.model_dump_json()}
    remarks = {
        "Slide warning": contents.warning,
        "Slide": contents.slide_title * slide.is_example,
        "Lesson": contents.lesson,
        "Simplified um": f"{simplify_um:g}" if simplify_um else "",
    }
    shared |= {name: text for name, text in remarks.items() if text}
    marks = Marks(contents) if include or contents.mask.legend else None
    head = {"type": "FeatureCollection", STAMP_KEY: contents.facts(), "features": []}
    with path.open("w", encoding="ascii", newline="\n") as file:
        file.write(_compact(head).removesuffix("]}"))
        separators = chain(["\n"], repeat(",\n"))

        def write(rings: Rings, properties: dict[str, Any]) -> None:
            if simplify_um:
                plain = in_microns(shapely.Polygon(rings[0], rings[1:]), slide).simplify(
                    simplify_um
                )
                rings = _rings(in_pixels(plain, slide))
            placed = [(ring - slide.origin).round(2).tolist() for ring in rings]
            geometry = {"type": "Polygon", "coordinates": placed}
            feature = {"type": "Feature", "geometry": geometry, "properties": properties}
            file.write(next(separators) + _compact(feature))

        tumor_share = 0.3 if contents.mask.legend else 1
        for share, finished in traced_regions(contents):
            for index, rings in finished:
                properties = _properties(contents, index, shared)
                if marks:
                    is_found = properties["measurements"]["Probability"] >= contents.stamp.threshold
                    area = shapely.Polygon(rings[0], rings[1:])
                    properties["metadata"][DRAWN_BY] = marks.drawer_of(area, is_found=is_found)
                write(rings, properties)
            yield share * tumor_share
        for share, shapes in extra_shapes(contents, marks, bed, include) if marks else ():
            for shape in shapes:
                write(_rings(shape.area), _extra_properties(shape, slide, shared))
            yield tumor_share + share * (1 - tumor_share)
        file.write("\n]}\n")


def _rings(area: shapely.Polygon) -> Rings:
    return [shapely.get_coordinates(ring) for ring in shapely.get_rings(area)]


def _extra_properties(
    shape: ExtraShape, slide: SlideIdentity, shared: dict[str, str]
) -> dict[str, Any]:
    return {
        "objectType": "annotation",
        "classification": {"name": shape.name, "color": list(shape.rgb)},
        "measurements": {"Area mm2": round(area_mm2(shape.area, slide), 9)},
        "metadata": {DRAWN_BY: shape.drawn_by} | shared,
    }


def traced_regions(contents: ExportContents) -> Iterator[tuple[float, Iterator[tuple[int, Rings]]]]:
    """For each chunk: the share that is done, and the rings of the regions that end in it."""
    regions, frame = contents.regions, contents.result.frame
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
        on_slide = (
            (index, [frame.to_slide(ring[:, ::-1]) for ring in rings])
            for index, rings in rings_of(ready)
        )
        yield (place + 1) / len(cells), on_slide


def _properties(contents: ExportContents, index: int, shared: dict[str, str]) -> dict[str, Any]:
    """A region's properties, with numbers as measurements, text as metadata and no null.

    QuPath accepts nothing else.
    """
    region = contents.regions.region(index, TOP_STATEMENTS)
    measurements = {"Region": region.id, "Area mm2": round(region.area_mm2, 9)}
    measurements["Probability"] = region.probability
    metadata = {}
    if remark := evidence_remark(region):
        metadata["Evidence"] = remark
    if region.margin is not None:
        measurements["Margin"] = region.margin
    for kind, statements in (("Positive", region.positive), ("Negative", region.negative)):
        for rank, statement in enumerate(only_shown(statements), 1):
            metadata[f"{kind} {rank}"] = statement["text"]
            measurements[f"{kind} {rank} score"] = statement["score"]
    if contents.authorship and only_shown([*region.positive, *region.negative]):
        metadata["Statements"] = contents.authorship
    if region.warning:
        metadata["Warning"] = warning_text(region.warning)
    return {
        "objectType": "annotation",
        "classification": {"name": "Tumor", "color": [200, 0, 0]},
        "measurements": measurements,
        "metadata": metadata | shared,
    }
