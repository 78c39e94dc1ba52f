"""The macrodissection sheet: a PDF with the section at true size, to lay the glass on."""

import io
import unicodedata
from functools import cache
from itertools import groupby
from pathlib import Path
from xml.sax.saxutils import escape

import pymupdf_fonts
import shapely
from PIL import Image
from reportlab.lib.pagesizes import A4
from reportlab.lib.styles import ParagraphStyle
from reportlab.lib.units import mm
from reportlab.lib.utils import ImageReader
from reportlab.pdfbase.cidfonts import UnicodeCIDFont
from reportlab.pdfbase.pdfmetrics import registerFont
from reportlab.pdfbase.ttfonts import TTFont
from reportlab.pdfgen.canvas import Canvas
from reportlab.platypus import Paragraph

from napari_evseg.cells.census import Census
from napari_evseg.exports.contents import ExportContents
from napari_evseg.exports.export import ExportJob, as_first_step
from napari_evseg.exports.overview import Overview, around_tissue, painted, scale_bar
from napari_evseg.measurements.areas import Areas
from napari_evseg.measurements.bed import area_mm2, find_bed
from napari_evseg.measurements.cells import census_of, with_cells
from napari_evseg.measurements.measuring import NARROWEST_BAY_UM, NARROWEST_SPUR_UM, Cut, plan_cut
from napari_evseg.measurements.wording import number
from src_models.errors import EvsegError
from src_models.support.progress import Fractions
from src_models.windows import Pixels

# In millimetres from the page's top left corner. It all fits on US Letter paper too.
LEFT, TOP, WIDTH, BOTTOM = 16, 20, 178, 275
RULER_MM, UPRIGHT_RULER_MM = 100, 30
_RULER_ROOM, _LARGEST_SECTION = 14, (164, 190)
_LEAST_ENLARGED, _LISTED_PARTS, _PICTURE_SIDE = 85, 6, 2400
_MARGIN_UM, _TUMOR_OPACITY = 500, 0.3
_WARNING_COLOUR, _GREY = "#9a2400", "#555555"

FONT = "FiraGO"
"""This font is embedded, and has Latin, Greek, Cyrillic and several more scripts."""
# Every PDF reader supplies these three itself.
_EAST_ASIAN = {
    "HANGUL": "HYGothic-Medium",
    **dict.fromkeys(("HIRAGANA", "KATAKANA", "HALFWIDTH"), "HeiseiKakuGo-W5"),
    **dict.fromkeys(("CJK", "IDEOGRAPHIC", "FULLWIDTH"), "STSong-Light"),
}


@cache
def load_fonts() -> frozenset[int]:
    """Make the fonts known to ReportLab, and return the characters that `FONT` has."""
    registerFont(font := TTFont(FONT, io.BytesIO(pymupdf_fonts.myfont("figo"))))
    for name in set(_EAST_ASIAN.values()):
        registerFont(UnicodeCIDFont(name))
    return frozenset(font.face.charToGlyph)


def paragraph(text: str, size: float, colour: str = "#000000") -> Paragraph:
    """Set any text so that it is never read as markup, in fonts that have its letters."""
    runs = []
    for font, letters in groupby(" ".join(unicodedata.normalize("NFC", text).split()), _font_of):
        shown = "".join(letter if font else f"[U+{ord(letter):04X}]" for letter in letters)
        runs.append(f'<font name="{font or FONT}">{escape(shown)}</font>')
    style = ParagraphStyle("", fontName=FONT, fontSize=size, leading=1.3 * size, textColor=colour)
    return Paragraph("".join(runs), style)


def _font_of(letter: str) -> str | None:
    if ord(letter) in load_fonts():
        return FONT
    script = unicodedata.name(letter, "").replace("-", " ").partition(" ")[0]
    return _EAST_ASIAN.get(script) if ord(letter) < 2**16 else None


def write_sheet(job: ExportJob) -> Fractions[None]:
    """Write the numbers, the section at true size between two rulers, and an enlarged view."""
    contents = job.contents
    bed = yield from as_first_step(find_bed(contents.result, contents.mask))
    cut = yield from as_first_step(plan_cut(contents.mask, bed))
    census, of_cells = yield from as_first_step(census_of(contents.result, contents.mask))
    job.warnings.extend(of_cells)
    yield 0.5
    part = around_tissue(contents.result, cut.outline, _MARGIN_UM)
    overview = Overview.of(contents, _PICTURE_SIDE, part)
    height, width = (side * overview.mpp / 1000 for side in overview.box.shape)
    if width > _LARGEST_SECTION[0] or height > _LARGEST_SECTION[1]:
        raise EvsegError(
            f"{contents.result.path}: its tissue is {width:.0f} x {height:.0f} mm, which does not "
            "fit a page at true size. Check the slide's resolution, or export a PNG figure."
        )
    if not cut.parts:
        narrow = f"The tumor bed is nowhere {NARROWEST_SPUR_UM / 1000:g} mm wide"
        cause = narrow if bed.parts else "There is no tumor bed"
        job.warnings.append(f"{cause}, so nothing is outlined.")

    sheet = _Sheet(job.path, contents.slide_title)
    sheet.write("Macrodissection sheet. For research, not for diagnosis.", 9, _GREY)
    sheet.write(contents.slide_title, 15)
    for warning in (*contents.warnings, *job.warnings):
        sheet.write(warning, 9, _WARNING_COLOUR)
    for line in _numbers(contents, cut, census):
        sheet.write(line, 10)
    sheet.make_room(max(height, UPRIGHT_RULER_MM) + 30)
    sheet.write("True size", 11, above=3)
    sheet.write(
        f"Print at 100%, not fit to page, and check that the rulers measure {RULER_MM} mm and "
        f"{UPRIGHT_RULER_MM} mm. Lay the glass on the picture so that the tissue matches.",
        8,
    )
    sheet.rulers()
    picture = overview.picture(job.slide)
    sheet.picture(overview, picture, cut, LEFT + _RULER_ROOM, 1)
    sheet.y += max(height, UPRIGHT_RULER_MM)

    hatching = overview.unfamiliar()
    pixels = painted(picture, [*overview.gaps(), overview.tumor(_TUMOR_OPACITY), *hatching])
    footer = paragraph(_origin(contents, bed.source), 7, _GREY)
    kept_back = footer.wrap(WIDTH * mm, 0)[1] / mm + 24
    sheet.make_room(_LEAST_ENLARGED + kept_back)
    zoom = min(WIDTH / width, (BOTTOM - sheet.y - kept_back) / height)
    caption = f"Enlarged {zoom:.1f} times. Tumor is green."
    if hatching:
        caption += " Hatched tissue is unfamiliar to the model."
    sheet.write(caption, 11, above=3)
    sheet.picture(overview, pixels, cut, LEFT, zoom)
    sheet.y += height * zoom
    sheet.scale_bar(zoom)
    sheet.write(_origin(contents, bed.source), 7, _GREY)
    sheet.canvas.save()


def _numbers(contents: ExportContents, cut: Cut, census: Census | None) -> list[str]:
    """Say how large the cut and its parts are, and how much tumor they hold."""

    def described(name: str, area: shapely.Geometry, held: Areas) -> str:
        cells = with_cells(census, held, area).cells
        purity = ""
        if cells and (share := cells.tumor_percent) and (count := cells.counts["all"]):
            purity = f" Tumor cells: {share.text(1, '%')} of its {count.text()} cells."
        return (
            f"{name}: {area_mm2(area, contents.result.provenance.slide):.2f} mm², with "
            f"{number(held.tissue_mm2, 2)} mm² of tissue, of which "
            f"{number(held.tumor_percent, 1)}% is tumor.{purity}"
        )

    if not cut.parts:
        return []
    lines = [described("Area to cut", cut.outline, cut.held)]
    if contents.tumor_area_mm2 and cut.held.tumor_mm2 is not None:
        share = 100 * cut.held.tumor_mm2 / contents.tumor_area_mm2
        lines.append(f"It holds {share:.0f}% of the tumor that was found on the slide.")
    if len(cut.parts) > 1:
        listed = enumerate(cut.parts[:_LISTED_PARTS], 1)
        lines += [described(f"Part {place}", *part) for place, part in listed]
    if (more := len(cut.parts) - _LISTED_PARTS) > 0:
        lines.append(f"Smaller parts, with no number: {more}.")
    if census:
        return [*lines, census.origin(), "Have a pathologist confirm the share of tumor cells."]
    return [*lines, "Area percent is not the share of tumor cells (purity)."]


def _origin(contents: ExportContents, bed_source: str) -> str:
    """Say how the outline and the mask were made."""
    provenance, lesson = contents.result.provenance, contents.lesson or "none"
    return (
        f"The outline is the {bed_source} tumor bed, without bays under "
        f"{NARROWEST_BAY_UM / 1000:g} mm and spurs under {NARROWEST_SPUR_UM / 1000:g} mm wide. "
        f"True size rests on the slide's resolution, {provenance.slide.mpp:.4g} µm per pixel. "
        f"Model: {provenance.model.name}. Threshold: {contents.stamp.threshold:g}. "
        f"Lesson: {lesson}. Edits: {len(contents.mask.corrections.active)}. "
        f"Status: {contents.status}."
    )


class _Sheet:
    """Pages that are filled from the top down. `y` is how many millimetres are used."""

    def __init__(self, path: Path, title: str) -> None:
        load_fonts()
        self.canvas = Canvas(str(path), A4, initialFontName=FONT)
        self.canvas.setTitle(title)
        self.canvas.setViewerPreference("PrintScaling", "None")
        self.y, self._title = float(TOP), title

    def make_room(self, height: float) -> None:
        if self.y + height > BOTTOM:
            self.canvas.showPage()
            self.y = TOP
            self.write(self._title, 9, _GREY)

    def write(self, text: str, size: float, colour: str = "#000000", above: float = 0) -> None:
        block = paragraph(text, size, colour)
        self.y += above + block.wrap(WIDTH * mm, 0)[1] / mm
        block.drawOn(self.canvas, *_at(LEFT, self.y))
        self.y += 0.8

    def rulers(self) -> None:
        """Draw a ruler along each axis, since a printer may scale the two differently."""
        self.y += 7
        left, base = LEFT + _RULER_ROOM, self.y
        self.y += 3
        self._line(left, base, left + RULER_MM, base)
        self._line(left - 3, self.y, left - 3, self.y + UPRIGHT_RULER_MM)
        self.canvas.setFont(FONT, 6)
        for step in range(RULER_MM + 1):
            tick = 3 if step % 10 == 0 else 2 if step % 5 == 0 else 1.2
            self._line(left + step, base, left + step, base - tick)
            if step <= UPRIGHT_RULER_MM:
                self._line(left - 3, self.y + step, left - 3 - tick, self.y + step)
            if step % 10 == 0:
                self.canvas.drawCentredString(*_at(left + step, base - 3.8), str(step))
            if step % 10 == 0 and step <= UPRIGHT_RULER_MM:
                self.canvas.drawRightString(*_at(left - 6.8, self.y + step + 0.7), str(step))
        self.canvas.drawString(*_at(left + RULER_MM + 3, base - 3.8), "mm")

    def scale_bar(self, zoom: float) -> None:
        length_um, length = scale_bar(30_000 / zoom)
        right, self.y = LEFT + length_um / 1000 * zoom, self.y + 3
        self._line(LEFT, self.y, right, self.y, 0.8)
        self.canvas.setFont(FONT, 8)
        self.canvas.drawString(*_at(right + 2, self.y + 1), length)
        self.y += 3

    def picture(
        self, overview: Overview, pixels: Pixels, cut: Cut, left: float, zoom: float
    ) -> None:
        """Draw at `y`, `zoom` times the true size, with the outline to cut along."""
        canvas, scale = self.canvas, zoom * overview.mpp / 1000
        height, width = (side * scale for side in overview.box.shape)
        Image.fromarray(pixels).save(jpeg := io.BytesIO(), "JPEG", quality=88)
        jpeg.seek(0)
        canvas.drawImage(ImageReader(jpeg), *_at(left, self.y + height), width * mm, height * mm)
        path = canvas.beginPath()
        for ring in overview.rings(cut.outline):
            first, *others = (_at(x, y) for x, y in ring * scale + (left, self.y))
            path.moveTo(*first)
            for point in others:
                path.lineTo(*point)
            path.close()
        canvas.setLineWidth((0.2 if zoom == 1 else 0.5) * mm)
        if cut.parts:
            canvas.drawPath(path)
        canvas.setFont(FONT, 16)
        numbered = cut.parts[:_LISTED_PARTS] if zoom != 1 and len(cut.parts) > 1 else []
        for place, (part, _) in enumerate(numbered, 1):
            x, y = overview.place(part.point_on_surface().coords[0]) * scale
            canvas.drawCentredString(*_at(left + x, self.y + y + 2), str(place))

    def _line(self, x0: float, y0: float, x1: float, y1: float, width: float = 0.15) -> None:
        self.canvas.setLineWidth(width * mm)
        self.canvas.line(*_at(x0, y0), *_at(x1, y1))


def _at(x: float, y: float) -> tuple[float, float]:
    """Convert millimetres from the top left corner to a PDF's points from the bottom left."""
    return float(x * mm), float(A4[1] - y * mm)
