"""Any text as a paragraph of a PDF: never read as markup, and in a font that has its letters."""

import io
import unicodedata
from functools import cache
from itertools import groupby
from xml.sax.saxutils import escape

import pymupdf_fonts
from reportlab.lib.styles import ParagraphStyle
from reportlab.pdfbase.cidfonts import UnicodeCIDFont
from reportlab.pdfbase.pdfmetrics import registerFont
from reportlab.pdfbase.ttfonts import TTFont
from reportlab.platypus import Paragraph

FONT = "FiraGO"
"""It is embedded, and has Latin, Greek, Cyrillic and several more scripts."""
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
    runs = []
    for font, letters in groupby(" ".join(unicodedata.normalize("NFC", text).split()), _font_of):
        shown = "".join(one if font else f"[U+{ord(one):04X}]" for one in letters)
        runs.append(f'<font name="{font or FONT}">{escape(shown)}</font>')
    style = ParagraphStyle("", fontName=FONT, fontSize=size, leading=1.3 * size, textColor=colour)
    return Paragraph("".join(runs), style)


def _font_of(letter: str) -> str | None:
    if ord(letter) in load_fonts():
        return FONT
    script = unicodedata.name(letter, "").replace("-", " ").partition(" ")[0]
    return _EAST_ASIAN.get(script) if ord(letter) < 2**16 else None
