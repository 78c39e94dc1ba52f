"""Units of length, as files spell them."""

import re
import unicodedata

_SPELLINGS = {
    1e-6: "pm picometer",
    1e-4: "å angstrom",
    1e-3: "nm nanometer",
    # ImageJ escapes the sign, and some tools write its UTF-8 bytes as Latin-1.
    1.0: r"μm um micron micrometer \u00b5m âμm",
    1e3: "mm millimeter",
    1e4: "cm centimeter",
    25400.0: "in inch inche",
    1e6: "m meter",
}
_MICRONS = {word: microns for microns, words in _SPELLINGS.items() for word in words.split()}


def microns_in(unit: object) -> float:
    """The microns in one of a unit. 0 for a unit that is no length, such as a pixel."""
    word = unicodedata.normalize("NFKC", str(unit)).casefold().strip().removesuffix("s")
    return _MICRONS.get(re.sub("metre$", "meter", word), 0)
