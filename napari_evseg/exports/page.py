"""A slide's report: one HTML page that needs no other file."""

import base64
import hashlib
import io
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
import shapely
from PIL import Image
from scipy import ndimage

from napari_evseg.evidence import wording
from napari_evseg.exports.contents import TOP_STATEMENTS, ExportContents
from napari_evseg.exports.methods import MethodFacts, methods_of
from napari_evseg.measurements.bed import BAND_RGB, BED_RGB
from napari_evseg.result import pyramids
from napari_evseg.result.records.classes import TUMOR_CLASS, Colour
from napari_evseg.result.records.frames import MaskFrame
from napari_evseg.result.regions import Region
from napari_evseg.result.views import HATCH_RGB, hatched
from napari_evseg.slides.slide import ResampledSlide, Slide
from napari_evseg.slides.tissue import TISSUE
from src_models.support.progress import Fractions, converted
from src_models.windows import Box, Pixels

# The pictures of a slide's page, as base64: the overview with its layers, and single regions.

_OVERVIEW_SIDE, _REGION_SIDE, _LEAST_REGION_SIDE = 4096, 640, 256
_HATCHED_SIDE = 1024  # About the width on screen, at which the stripes can be told apart.
_TISSUE_GREY = 205


@dataclass(frozen=True)
class Overview:
    """A box of one level of the mask's pyramid. Layers are PNGs that are clear where empty."""

    box: Box
    level: int
    jpeg: str
    layers: dict[str, str]


def overview(contents: ExportContents, slide: Slide | None) -> Overview:
    result, mask = contents.result, contents.regions.mask
    scanned = contents.result.grid.image
    if slide:
        scanned &= result.frame.box_around(slide.reader.bounds)
    level, box = _fitted(contents, scanned, _OVERVIEW_SIDE)
    layers = {}
    if others := {one.code: one.rgb for one in mask.legend if one.code != TUMOR_CLASS.code}:
        layers["classes"] = _png(_classes(contents, box, level), others)
    layers["tumor"] = _png(contents.sampled(box, level).view(np.uint8), {1: pyramids.TUMOR_RGB})
    if (scores := result.unfamiliarity) and scores.unfamiliar.any():
        coarse_level, coarse = _fitted(contents, scanned, _HATCHED_SIDE)
        stripes = hatched(scores.unfamiliar, coarse, result.frame.at_level(coarse_level).mpp)
        layers["unfamiliar"] = _png(stripes.view(np.uint8), {1: HATCH_RGB})
    jpeg = _encoded(Image.fromarray(_veiled(contents, slide, box, level)), "JPEG", quality=75)
    return Overview(box, level, jpeg, layers)


def region_picture(contents: ExportContents, slide: Slide | None, region: Region) -> dict[str, Any]:
    """The region with some room around it, and a `point` deep inside it in level-0 pixels.

    An outline leaves the morphology in view.
    """
    (x0, y0, x1, y1), frame = region.bbox, contents.result.frame
    tight = frame.box_around(Box(y0, x0, y1, x1))
    half = max(_LEAST_REGION_SIDE, round(1.15 * max(tight.shape))) // 2
    middle = Box.cell((tight.top + tight.bottom) // 2, (tight.left + tight.right) // 2)
    level, box = _fitted(contents, middle.grown(half) & contents.result.grid.image, _REGION_SIDE)
    pixels, mask = _veiled(contents, slide, box, level), contents.sampled(box, level, region.id - 1)
    if not slide:
        tint = pyramids.TUMOR_OPACITY * np.array(pyramids.TUMOR_RGB)
        pixels[mask] = (1 - pyramids.TUMOR_OPACITY) * pixels[mask] + tint
    pixels[ndimage.binary_dilation(mask, iterations=2) & ~mask] = pyramids.TUMOR_RGB
    jpeg = _encoded(Image.fromarray(pixels), "JPEG", quality=85, subsampling=0)
    point = contents.regions.point_in(region.id - 1)
    if mask.any():  # A thin region may fall between the pixels of a coarse level.
        depths = ndimage.distance_transform_cdt(np.pad(mask, 1))[1:-1, 1:-1]
        deepest = np.add(np.unravel_index(depths.argmax(), mask.shape), (box.top, box.left))
        point = frame.centre_of(*(deepest << level))
    width_mm = box.shape[1] * frame.at_level(level).mpp / 1000
    return {"jpeg": jpeg, "width_mm": width_mm, "point": point}


def _fitted(contents: ExportContents, box: Box, side: int) -> tuple[int, Box]:
    """The finest level at which a box of the mask fits into `side` pixels, and the box there."""
    shapes = contents.result.shapes
    level = min(max(0, (max(box.shape) - 1) // side).bit_length(), len(shapes) - 1)
    return level, box.coarsened(2**level) & Box(0, 0, *shapes[level])


def _veiled(contents: ExportContents, slide: Slide | None, box: Box, level: int) -> Pixels:
    """The slide, or its tissue in grey. What is not segmented is dark, whichever layers show."""
    result = contents.result
    if slide:
        image = ResampledSlide(slide, result.frame.at_level(level).mpp)
        pixels = np.full((*box.shape, 3), 255, np.uint8)
        for part in (box & Box(0, 0, image.height, image.width)).cut(1024, 1024):
            pixels[part.within(box)] = image.read(part)[0]
    else:
        grey = np.where(result.tissue.kinds(box, level) == TISSUE, np.uint8(_TISSUE_GREY), 255)
        pixels = np.dstack([grey] * 3)
    coverage = result.read(pyramids.COVERAGE, box, level)
    pixels[coverage == pyramids.NOT_LOOKED_AT] //= 2
    pixels[coverage == pyramids.UNREADABLE] = pyramids.UNREADABLE_RGB
    return pixels


def _classes(contents: ExportContents, box: Box, level: int) -> Pixels:
    """They are read through the mask, which follows an export's own threshold."""
    mask, step = contents.regions.mask, 2**level
    codes, side = np.zeros(box.shape, np.uint8), pyramids.CHUNK // step
    for part in box.cut(side, side):
        fine = part.scaled(step) & contents.result.grid.image
        codes[part.within(box)] = mask.read_classes(fine)[::step, ::step]
    return codes


def _png(codes: Pixels, colours: Mapping[int, Colour]) -> str:
    image, listed = Image.fromarray(codes), range(max(*colours, TUMOR_CLASS.code) + 1)
    image.putpalette([value for code in listed for value in colours.get(code, (0, 0, 0))])
    return _encoded(image, "PNG", transparency=bytes(255 * (code in colours) for code in listed))


def _encoded(image: Image.Image, kind: str, **options: Any) -> str:
    buffer = io.BytesIO()
    image.save(buffer, kind, **options)
    return base64.b64encode(buffer.getvalue()).decode()


# Filling a page's template. A page holds its own style and script, and can load nothing else.

_TEMPLATES = Path(__file__).with_name("templates")


def render(page: str, /, **values: Any) -> str:
    """Fill `<page>.html`. Of all scripts, only `<page>.js` may run in it."""
    script = (_TEMPLATES / f"{page}.js").read_text("utf-8")
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    template = _environment().get_template(f"{page}.html")
    return template.render(values, script=script, script_digest=digest)


@cache
def _environment() -> jinja2.Environment:
    return jinja2.Environment(
        loader=jinja2.FileSystemLoader(_TEMPLATES),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )


# A slide's report: one HTML page that needs no other file.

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
        colours={"tumor": pyramids.TUMOR_RGB, "bed": BED_RGB, "margin": BAND_RGB},
        opacity=pyramids.TUMOR_OPACITY,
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
