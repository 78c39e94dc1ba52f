"""Pictures of a slide with its mask, and the figure that is made of one."""

import io
import json
import textwrap
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pymupdf_fonts
import shapely
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont
from PIL.PngImagePlugin import PngInfo

from napari_evseg.exports.contents import STAMP_KEY, ExportContents
from napari_evseg.measurements.bed import BAND_RGB, BED_RGB, Bed
from napari_evseg.result import pyramids
from napari_evseg.result.records.classes import OTHER_CLASS, TUMOR_CLASS, Colour
from napari_evseg.result.views import HATCH_RGB, hatched
from napari_evseg.slides.example.mark import TITLE
from napari_evseg.slides.slide import ResampledSlide, Slide
from napari_evseg.slides.survey import CELL_MICRONS
from napari_evseg.slides.tissue import TISSUE
from src_models.support.progress import Fractions
from src_models.windows import Box, Pixels

# A picture of part of a slide with its mask, for figures and sheets.

_TISSUE_GREY, _PENDING_RGB = 205, (110, 110, 110)


@dataclass(frozen=True)
class Overview:
    """A box of one level of the result's grid. Its pixels are square, whatever the slide's are."""

    contents: ExportContents
    box: Box
    level: int
    pixels: Pixels
    """The slide alone, or its tissue in grey if it is not at hand."""

    @classmethod
    def of(cls, contents: ExportContents, slide: Slide | None, part: Box, side: int) -> "Overview":
        """`part` is in the mask's finest pixels. The picture is at most `side` pixels long."""
        result = contents.result
        level = min(max(0, (max(part.shape) - 1) // side).bit_length(), len(result.shapes) - 1)
        box = part.coarsened(2**level) & Box(0, 0, *result.shapes[level])
        if slide:
            pixels = picture_in(ResampledSlide(slide, result.frame.at_level(level).mpp), box)
        else:
            grey = np.where(result.tissue.kinds(box, level) == TISSUE, _TISSUE_GREY, 255)
            pixels = np.dstack([grey.astype(np.uint8)] * 3)
        return cls(contents, box, level, pixels)

    @property
    def mpp(self) -> float:
        return self.contents.result.frame.at_level(self.level).mpp

    def rings(self, area: shapely.Geometry) -> list[NDArray[np.float64]]:
        """An area in level-0 pixels, as rings of x and y in this picture's pixels."""
        frame, corner = (
            self.contents.result.frame.at_level(self.level),
            (self.box.left, self.box.top),
        )
        rings = map(shapely.get_coordinates, shapely.get_rings(shapely.get_parts(area)))
        return [frame.to_mask(ring)[:, ::-1] - corner for ring in rings]

    def tinted(self, opacity: float) -> tuple[Pixels, dict[str, Colour]]:
        """The picture with the tumor, the classes and what is in doubt, and each colour's name."""
        contents, pixels, legend = self.contents, self.pixels.copy(), dict[str, Colour]()

        def tint(name: str, where: NDArray[np.bool_], rgb: Colour, share: float) -> None:
            if where.any() or name == TUMOR_CLASS.name:
                pixels[where] = (1 - share) * pixels[where] + share * np.array(rgb)
                legend[name] = rgb

        tumor = contents.sampled(self.box, self.level)
        tint(TUMOR_CLASS.name, tumor, TUMOR_CLASS.rgb, opacity)
        if classes := [
            one for one in contents.mask.legend if one not in (TUMOR_CLASS, OTHER_CLASS)
        ]:
            codes = self._classes()
            for one in classes:
                tint(one.name, codes == one.code, one.rgb, opacity)
        result = contents.result
        coverage = result.read(pyramids.COVERAGE, self.box, self.level)
        tint("Not segmented", (coverage == pyramids.NOT_LOOKED_AT) & ~tumor, _PENDING_RGB, 0.7)
        tint("Unreadable", coverage == pyramids.UNREADABLE, pyramids.UNREADABLE_RGB, 1)
        if scores := contents.result.unfamiliarity:
            where = hatched(scores.unfamiliar, self.box, self.mpp)
            tint("Unfamiliar to the model (hatched)", where, HATCH_RGB, 1)
        return pixels, legend

    def _classes(self) -> Pixels:
        step, codes = 2**self.level, np.zeros(self.box.shape, np.uint8)
        side = pyramids.CHUNK // step
        for part in self.box.cut(side, side):
            cell = part.top // side, part.left // side
            coarse = self.contents.class_chunk(*cell)[::step, ::step]
            codes[part.within(self.box)] = coarse[part.within(Box.cell(*cell).scaled(side))]
        return codes


def around_tissue(contents: ExportContents, shape: shapely.Geometry, margin_um: float) -> Box:
    """The box of mask pixels that holds all tissue and a shape in level-0 pixels."""
    result, frame = contents.result, contents.result.frame
    rows, columns = (np.flatnonzero((result.tissue.cells == TISSUE).any(axis)) for axis in (1, 0))
    if not len(rows):
        return result.grid.image
    cells = Box(int(rows[0]), int(columns[0]), int(rows[-1]) + 1, int(columns[-1]) + 1)
    box = cells.divided(frame.mpp / CELL_MICRONS, frame.mpp / CELL_MICRONS)
    box |= box if shape.is_empty else frame.box_of(shape.bounds)
    return box.grown(round(margin_um / frame.mpp)) & result.grid.image


def picture_in(image: ResampledSlide, box: Box) -> Pixels:
    """The slide's pixels in a box, and white where the box overhangs the slide."""
    pixels = np.full((*box.shape, 3), 255, np.uint8)
    for part in (box & Box(0, 0, image.height, image.width)).cut(1024, 1024):
        if all(part.shape) and not image.is_blank(part):
            pixels[part.within(box)] = image.read(part)[0]
    return pixels


def scale_bar(longest_um: float) -> tuple[float, str]:
    """The longest round length that fits, in microns and in words."""
    decade = 10.0 ** np.floor(np.log10(longest_um))
    length = float(max(step for step in (1, 2, 5) if step * decade <= longest_um) * decade)
    return length, f"{length / 1000:g} mm" if length >= 1000 else f"{length:g} µm"


# A figure as PNG: the tissue with its mask and tumor bed, over a scale bar and a legend.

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
    pixels, legend = overview.tinted(pyramids.TUMOR_OPACITY)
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
