"""A slide's report: one HTML page that needs no other file."""

from pathlib import Path
from typing import Any

import numpy as np
import shapely

from napari_evseg.evidence import wording
from napari_evseg.exports.contents import TOP_STATEMENTS, ExportContents
from napari_evseg.exports.page_methods import MethodFacts, methods_of
from napari_evseg.exports.page_pictures import overview, region_picture
from napari_evseg.exports.page_rendering import render
from napari_evseg.measures.bed import BAND_RGB, BED_RGB
from napari_evseg.slides.slide import Slide
from napari_evseg.store import ngff
from napari_evseg.store.frames import MaskFrame
from src_models.support.progress import Fractions, converted
from src_models.windows import Box

GALLERY_SIZE = 24


def write_page(contents: ExportContents, path: Path, slide: Slide | None) -> Fractions[None]:
    result = contents.result
    measured = yield from converted(contents.measure(), lambda _: 0.0)
    bed = measured.bed
    picture = overview(contents, slide)
    frame, box = result.frame.at_level(picture.level), picture.box

    count, gallery = min(GALLERY_SIZE, contents.count), []
    for index in range(count):
        yield (index + 1) / (count + 1)
        region = contents.regions.region(index, TOP_STATEMENTS)
        shown = region_picture(contents, slide, region)
        x, y = _in_picture(shown["point"], frame, box)
        corners = _in_picture(np.reshape(region.bbox, (2, 2)), frame, box)
        place = {"x": x, "y": y, "corners": corners.ravel().round(1).tolist()}
        gallery.append({"region": region} | place | shown)

    outlines = {"bed": bed.outline, "margin": shapely.GeometryCollection([bed.centre, bed.grown])}
    page = render(
        "page",
        contents=contents,
        provenance=result.provenance,
        facts=(facts := MethodFacts.of(contents, measured)),
        methods=methods_of([facts]),
        measured=measured,
        numbers=measured.record(),
        picture=picture,
        mpp=frame.mpp,
        paths={name: _svg_path(area, frame, box) for name, area in outlines.items() if bed.parts},
        colours={"tumor": ngff.TUMOR_RGB, "bed": BED_RGB, "margin": BAND_RGB},
        opacity=ngff.TUMOR_OPACITY,
        gallery=gallery,
        has_slide=slide is not None,
        wording=wording,
    )
    path.write_text(page, encoding="utf-8", errors="replace")


def _in_picture(points_level0: Any, frame: MaskFrame, box: Box) -> np.ndarray:
    """x and y on the slide, as x and y in the picture of a box."""
    return (frame.to_mask(points_level0) - (box.top, box.left))[..., ::-1]


def _svg_path(area: shapely.Geometry, frame: MaskFrame, box: Box) -> str:
    placed = shapely.transform(area, lambda points: _in_picture(points, frame, box))
    polygons = shapely.get_parts(shapely.get_parts(shapely.simplify(placed, 0.3)))
    return "".join(
        "M" + " ".join(f"{x:.1f},{y:.1f}" for x, y in ring.coords) + "Z"
        for ring in shapely.get_rings(polygons)
        if not ring.is_empty
    )
