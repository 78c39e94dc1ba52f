"""A slide's report: one HTML page that holds its own pictures, style and script."""

import base64
import hashlib
import io
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
import shapely
from PIL import Image
from scipy import ndimage

from napari_evseg.evidence import wording
from napari_evseg.exports.contents import ExportContents
from napari_evseg.exports.export import ExportJob, as_first_step
from napari_evseg.exports.methods import MethodFacts, methods_of
from napari_evseg.exports.overview import Layer, Overview, painted
from napari_evseg.measurements.plots import as_svg
from napari_evseg.measurements.profiles import profile_plots
from napari_evseg.measurements.wording import front_lines
from napari_evseg.result import pyramids
from napari_evseg.slides.slide import Slide
from src_models.support.progress import Fractions
from src_models.windows import Box

GALLERY_SIZE = 24
_OVERVIEW_SIDE, _REGION_SIDE, _LEAST_REGION_SIDE = 4096, 640, 256
_HATCHED_SIDE = 1024  # About the width on screen, at which the stripes can be told apart.
_TEMPLATES = Path(__file__).with_name("templates")


def write_page(job: ExportJob) -> Fractions[None]:
    """Write the overview, the areas, the largest regions with their evidence, and the methods."""
    contents, slide, result = job.contents, job.slide, job.contents.result
    measured = yield from as_first_step(contents.measure())
    scanned = result.grid.image
    if slide:
        scanned &= result.frame.box_around(slide.reader.bounds)
    overview = Overview.of(contents, _OVERVIEW_SIDE, scanned)
    # Gaps are painted into the picture, so that they show whichever layers are on.
    picture = Image.fromarray(painted(overview.picture(slide), overview.gaps()))
    lines, plots = measured.front.lines(), profile_plots(measured)
    colours = overview.class_colours(line.rgb for line in lines.values())
    layers = {
        "classes": _png(overview.classes(colours)),
        "tumor": _png([overview.tumor()]),
        "unfamiliar": _png(Overview.of(contents, _HATCHED_SIDE, scanned).unfamiliar()),
    }

    count, gallery = min(GALLERY_SIZE, contents.count), []
    for index in range(count):
        yield (index + 1) / (count + 1)
        gallery.append(_card(contents, slide, index, overview))

    facts = MethodFacts.of(contents, measured)
    page = render(
        "page",
        contents=contents,
        provenance=result.provenance,
        facts=facts,
        methods=methods_of([facts], measured.agreement.method_sentences()),
        measured=measured,
        numbers=measured.cells(),
        overview=overview,
        jpeg=_encoded(picture, "JPEG", quality=75),
        layers={name: png for name, png in layers.items() if png},
        lines=lines,
        paths={key: _svg_path(line.shape, overview) for key, line in lines.items()},
        tumor_rgb=pyramids.TUMOR_RGB,
        class_colours=colours,
        front=front_lines(measured),
        profiles=plots and as_svg(plots),
        opacity=pyramids.TUMOR_OPACITY,
        gallery=gallery,
        has_slide=slide is not None,
        wording=wording,
    )
    job.path.write_text(page, encoding="utf-8", errors="replace")


def render(page: str, /, **values: Any) -> str:
    """Fill the template `<page>.html`. It can load nothing, and run only `<page>.js`."""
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


def _card(
    contents: ExportContents, slide: Slide | None, index: int, whole: Overview
) -> dict[str, Any]:
    """Return what the gallery shows of a region: a close-up, and its place in the `whole`."""
    region, result = contents.region(index), contents.result
    x0, y0, x1, y1 = region.bbox
    tight = result.frame.box_around(Box(y0, x0, y1, x1))
    half = max(_LEAST_REGION_SIDE, round(1.15 * max(tight.shape))) // 2
    middle = Box.cell((tight.top + tight.bottom) // 2, (tight.left + tight.right) // 2)
    close = Overview.of(contents, _REGION_SIDE, middle.grown(half) & result.grid.image)

    # An outline leaves the morphology in view. Without the slide there is none to hide.
    fill = close.tumor(only=index)
    rim = ndimage.binary_dilation(fill.where, iterations=2) & ~fill.where
    layers = [*close.gaps(), *([] if slide else [fill]), fill._replace(opacity=1, where=rim)]
    picture = Image.fromarray(painted(close.picture(slide), layers))

    pin = contents.regions.point_in(index)
    if fill.where.any():  # A thin region may fall between the pixels of a coarse level.
        depths = ndimage.distance_transform_cdt(np.pad(fill.where, 1))[1:-1, 1:-1]
        deepest = np.unravel_index(depths.argmax(), depths.shape)
        corner = close.box.top, close.box.left
        pin = result.frame.centre_of(*(np.add(deepest, corner) << close.level))
    return {
        "region": region,
        "jpeg": _encoded(picture, "JPEG", quality=85, subsampling=0),
        "width_mm": close.box.shape[1] * close.mpp / 1000,
        "pin": whole.place(pin),
        "corners": whole.place([(x0, y0), (x1, y1)]).ravel().round(1).tolist(),
    }


def _png(layers: Iterable[Layer]) -> str:
    """Encode layers as one PNG that is clear between them. No layer gives an empty text."""
    codes, palette = None, [0, 0, 0]
    for code, layer in enumerate(layers, 1):
        codes = np.zeros(layer.where.shape, np.uint8) if codes is None else codes
        codes[layer.where] = code
        palette += layer.rgb
    if codes is None:
        return ""
    image = Image.fromarray(codes)
    image.putpalette(palette)
    return _encoded(image, "PNG", transparency=0)


def _encoded(image: Image.Image, kind: str, **options: Any) -> str:
    buffer = io.BytesIO()
    image.save(buffer, kind, **options)
    return base64.b64encode(buffer.getvalue()).decode()


def _svg_path(shape: shapely.Geometry, overview: Overview) -> str:
    lines = (shapely.LineString(ring).simplify(0.3) for ring in overview.rings(shape))
    return "".join("M" + " ".join(f"{x:.1f},{y:.1f}" for x, y in line.coords) for line in lines)
