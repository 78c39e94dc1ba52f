"""One self-contained HTML page."""

import base64
import io
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from PIL import Image
from scipy import ndimage

from napari_evseg.evidence import wording
from napari_evseg.exports.contents import TOP_STATEMENTS, ExportContents
from napari_evseg.maps.hatching import HATCH_RGB, hatched
from napari_evseg.maps.tissue_map import kinds_in
from napari_evseg.slides.resampling import ResampledSlide
from napari_evseg.slides.slide import Slide
from napari_evseg.slides.tissue import TISSUE
from napari_evseg.store import ngff
from src_models.support.progress import Fractions
from src_models.windows import Box, Pixels

GALLERY_SIZE = 24
_OVERVIEW_SIDE, _REGION_SIDE, _LEAST_REGION_SIDE = 2000, 640, 256
_TISSUE_GREY = 205


def write_page(contents: ExportContents, path: Path, slide: Slide | None) -> Fractions[None]:
    store, frame = contents.store, contents.result.frame
    scanned = store.grid.image
    if slide:
        scanned &= frame.box_around(slide.reader.bounds)
    count = min(GALLERY_SIZE, contents.count)
    overview = _picture(contents, slide, scanned, _OVERVIEW_SIDE)
    gallery = []
    for index in range(count):
        yield (index + 1) / (count + 1)
        region = contents.regions.region(index, TOP_STATEMENTS)
        x0, y0, x1, y1 = region.bbox
        box = frame.box_around(Box(y0, x0, y1, x1))
        picture = _picture(contents, slide, _around(box) & store.grid.image, _REGION_SIDE, index)
        corner = np.subtract((box.top, box.left), (scanned.top, scanned.left))
        gallery.append({"region": region, "place": 100 * corner / scanned.shape} | picture)

    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    page = templates.get_template("page.html").render(
        contents=contents,
        provenance=contents.result.provenance,
        tissue_mm2=contents.result.tissue_area_mm2,
        edits=len(contents.regions.mask.corrections.active),
        overview=overview,
        gallery=gallery,
        has_slide=slide is not None,
        wording=wording,
    )
    path.write_text(page, encoding="utf-8")


def _around(box: Box) -> Box:
    """A square that holds a box with some room around it."""
    half = max(_LEAST_REGION_SIDE, round(1.15 * max(box.shape))) // 2
    return Box.cell((box.top + box.bottom) // 2, (box.left + box.right) // 2).grown(half)


def _picture(
    contents: ExportContents, slide: Slide | None, box: Box, side: int, only: int | None = None
) -> dict[str, Any]:
    """A box of the slide as a JPEG, with all tumor tinted or the region `only` outlined."""
    store = contents.store
    level = min(max(0, (max(box.shape) - 1) // side).bit_length(), len(store.shapes) - 1)
    box = box.coarsened(2**level) & Box(0, 0, *store.shapes[level])
    mpp = contents.result.frame.at_level(level).mpp
    if slide:
        pixels = _tissue(ResampledSlide(slide, mpp), box)
    else:
        grey = np.where(kinds_in(store, box, level) == TISSUE, _TISSUE_GREY, 255)
        pixels = np.dstack([grey.astype(np.uint8)] * 3)
    coverage = store.read(store.pyramids[ngff.COVERAGE][level], box)
    pixels[coverage == ngff.NOT_LOOKED_AT] //= 2
    pixels[coverage == ngff.UNREADABLE] = ngff.UNREADABLE_RGB
    mask = contents.sampled(box, level, only)
    if only is None or not slide:
        tint = ngff.TUMOR_OPACITY * np.array(ngff.TUMOR_RGB)
        pixels[mask] = (1 - ngff.TUMOR_OPACITY) * pixels[mask] + tint
    if only is not None:  # An outline leaves the morphology in view.
        pixels[ndimage.binary_dilation(mask, iterations=2) & ~mask] = ngff.TUMOR_RGB
    if only is None and (scores := contents.result.unfamiliarity):
        pixels[hatched(scores.unfamiliar, box, mpp)] = HATCH_RGB
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "JPEG", quality=85, subsampling=0)
    encoded = base64.b64encode(buffer.getvalue()).decode()
    return {"jpeg": encoded, "width_mm": box.shape[1] * mpp / 1000}


def _tissue(image: ResampledSlide, box: Box) -> Pixels:
    """The slide's pixels in a box, and white where the box overhangs the slide."""
    pixels = np.full((*box.shape, 3), 255, np.uint8)
    if all((inside := box & Box(0, 0, image.height, image.width)).shape):
        pixels[inside.within(box)] = image.read(inside)[0]
    return pixels
