"""A figure as PNG: the tissue with its mask and tumor bed, over a scale bar and a legend."""

import io
import json
import textwrap
from pathlib import Path

import pymupdf_fonts
from PIL import Image, ImageDraw, ImageFont
from PIL.PngImagePlugin import PngInfo

from napari_evseg.example.mark import TITLE
from napari_evseg.exports.contents import STAMP_KEY, ExportContents
from napari_evseg.exports.overview import Overview, around_tissue, scale_bar
from napari_evseg.measures.bed import BAND_RGB, BED_RGB, Bed
from napari_evseg.slides.slide import Slide
from napari_evseg.store import ngff
from napari_evseg.store.legend import Colour
from src_models.support.progress import Fractions

SIDE, DPI = 2100, 300
"""The picture's longer side is 178 mm, the width of a journal's page."""
_LEAST_WIDTH, _MARGIN_UM = 1000, 200
_TEXT, _LINE, _STROKE, _BAR = 38, 56, 6, 14


def write_figure(
    contents: ExportContents, path: Path, slide: Slide | None, bed: Bed, with_bands: bool
) -> Fractions[None]:
    yield 0.1
    part = around_tissue(contents, bed.grown if with_bands else bed.outline, _MARGIN_UM)
    overview = Overview.of(contents, slide, part, round(1.5 * SIDE))
    yield 0.5
    pixels, legend = overview.tinted(ngff.TUMOR_OPACITY)
    zoom = SIDE / max(overview.box.shape)
    height, width = (max(1, round(side * zoom)) for side in overview.box.shape)
    picture = Image.fromarray(pixels).resize((width, height), Image.Resampling.LANCZOS)

    outlines = [("Tumor bed", BED_RGB, [bed.outline])]
    margin = f"Margin, {bed.choices.band_um:g} µm each side"
    outlines += [(margin, BAND_RGB, [bed.centre, bed.grown])] if with_bands else []
    pen = ImageDraw.Draw(picture)
    for name, rgb, areas in outlines if bed.parts else ():
        legend[name] = rgb
        for ring in (ring for area in areas for ring in overview.rings(area)):
            pen.line((ring * zoom).ravel().tolist(), rgb, _STROKE, joint="curve")

    mpp = overview.mpp / zoom
    footer = _footer(max(width, _LEAST_WIDTH), mpp, legend, _remarks(contents))
    figure = Image.new("RGB", (footer.width, height + footer.height), "white")
    figure.paste(picture)
    figure.paste(footer, (0, height))
    notes = PngInfo()
    notes.add_text(STAMP_KEY, json.dumps(contents.facts() | {"microns_per_pixel": mpp}))
    figure.save(path, "PNG", pnginfo=notes, dpi=(DPI, DPI), compress_level=3)


def _remarks(contents: ExportContents) -> list[str]:
    is_example = contents.result.provenance.slide.is_example
    lesson = [f"Lesson: {contents.lesson}"] * bool(contents.lesson)
    return [*[f"{TITLE.capitalize()}."] * is_example, *lesson, *contents.warnings]


def _footer(width: int, mpp: float, legend: dict[str, Colour], remarks: list[str]) -> Image.Image:
    """It lies under the picture, so that it hides no tissue and can be cropped off."""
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
    for line in lines:
        y += _LINE if line is lines[0] else _TEXT
        pen.text((_TEXT, y), line, "black", small, "lm")
    return footer.crop((0, 0, width, y + _LINE))
