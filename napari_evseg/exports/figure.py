"""A figure as PNG: the tissue with its mask and tumor bed, over a scale bar and a legend."""

import io
import json
import textwrap
from itertools import chain

import pymupdf_fonts
from PIL import Image, ImageDraw, ImageFont
from PIL.PngImagePlugin import PngInfo

from napari_evseg.exports.contents import ExportContents
from napari_evseg.exports.export import ExportJob, as_first_step
from napari_evseg.exports.formats import extras_in
from napari_evseg.exports.overview import Overview, around_tissue, scale_bar
from napari_evseg.measurements.bed import find_bed
from napari_evseg.measurements.front import find_front
from napari_evseg.result.records.classes import OTHER_CLASS, TUMOR_CLASS, Colour
from napari_evseg.result.targets import STAMP_KEY
from napari_evseg.slides.example.mark import TITLE
from src_models.support.progress import Fractions

SIDE, DPI = 2100, 300
"""The picture's longer side is 178 mm, the width of a journal's page."""
_LEAST_WIDTH, _MARGIN_UM = 1000, 200
_TEXT, _LINE, _STROKE, _BAR = 38, 56, 6, 14


def write_figure(job: ExportJob) -> Fractions[None]:
    """Write the figure. The slide's name is only in the file's metadata."""
    contents, include = job.contents, extras_in(job.options.include)
    bed = yield from as_first_step(find_bed(contents.result, contents.mask))
    shown = {"bed": True, "front": include & {"front", "bands"}, "margin": "bands" in include}
    lines = [line for key, line in find_front(contents.mask, bed).lines().items() if shown[key]]
    yield 0.1
    part = around_tissue(contents.result, bed.outline, _MARGIN_UM)
    overview = Overview.of(contents, round(1.5 * SIDE), part)
    picture = Image.fromarray(overview.picture(job.slide))
    yield 0.5

    legend = {TUMOR_CLASS.name: TUMOR_CLASS.rgb}
    colours = overview.class_colours(line.rgb for line in lines)
    classes = (layer for layer in overview.classes(colours) if layer.name != OTHER_CLASS.name)
    for layer in chain(overview.gaps(), [overview.tumor()], classes, overview.unfamiliar()):
        if layer.where.any():
            layer.draw_on(picture)
            legend[layer.name] = layer.rgb
    zoom = SIDE / max(overview.box.shape)
    height, width = (max(1, round(side * zoom)) for side in overview.box.shape)
    picture = picture.resize((width, height), Image.Resampling.LANCZOS)

    pen = ImageDraw.Draw(picture)
    for name, rgb, shape in lines:
        legend[name] = rgb
        for ring in overview.rings(shape):
            pen.line((ring * zoom).ravel().tolist(), rgb, _STROKE, joint="curve")

    mpp = overview.mpp / zoom
    footer = _footer(max(width, _LEAST_WIDTH), mpp, legend, _remarks(contents))
    figure = Image.new("RGB", (footer.width, height + footer.height), "white")
    figure.paste(picture)
    figure.paste(footer, (0, height))
    notes = PngInfo()
    notes.add_text(STAMP_KEY, json.dumps(contents.facts() | {"microns_per_pixel": mpp}))
    figure.save(job.path, "PNG", pnginfo=notes, dpi=(DPI, DPI), compress_level=3)


def _remarks(contents: ExportContents) -> list[str]:
    remarks = [f"{TITLE.capitalize()}."] if contents.result.provenance.slide.is_example else []
    if contents.lesson:
        remarks.append(f"Lesson: {contents.lesson}")
    return [*remarks, *contents.warnings]


def _footer(width: int, mpp: float, legend: dict[str, Colour], remarks: list[str]) -> Image.Image:
    """Draw the scale bar, the legend and the remarks on a strip that hides no tissue."""
    font = ImageFont.truetype(io.BytesIO(pymupdf_fonts.myfont("figo")), _TEXT)
    small = font.font_variant(size=round(0.75 * _TEXT))
    lines = [line for text in remarks for line in textwrap.wrap(text, round(2.2 * width / _TEXT))]
    footer = Image.new("RGB", (width, _LINE * (3 + len(legend) + len(lines))), "white")
    pen, x, y = ImageDraw.Draw(footer), _TEXT, _LINE
    length_um, length = scale_bar(width * mpp / 4)
    bar = round(length_um / mpp)
    pen.rectangle((x, y - _BAR // 2, x + bar - 1, y + _BAR // 2), "black")
    pen.text((x + bar + _TEXT / 2, y), length, "black", font, "lm")
    y += _LINE
    for name, rgb in legend.items():
        room = round(2.5 * _TEXT + font.getlength(name))
        if x > _TEXT and x + room > width:
            x, y = _TEXT, y + _LINE
        pen.rectangle((x, y - _TEXT // 2, x + _TEXT, y + _TEXT // 2), rgb, "grey")
        pen.text((x + 1.4 * _TEXT, y), name, "black", font, "lm")
        x += room
    for number, line in enumerate(lines):
        y += _TEXT if number else _LINE
        pen.text((_TEXT, y), line, "black", small, "lm")
    return footer.crop((0, 0, width, y + _LINE))
