"""What the XML formats share."""

import re
from collections.abc import Iterable
from xml.etree.ElementTree import Element

from napari_evseg.shapes.mending import Points, as_points


def number(text: str) -> float:
    """Parse a number that may have a decimal comma, as these programs write on some computers."""
    return float(text.replace(",", "."))


def points_of(vertices: Iterable[Element]) -> Points:
    return as_points([(number(one.attrib["X"]), number(one.attrib["Y"])) for one in vertices])


def unnumbered(text: str) -> tuple[str, ...]:
    """A title without the number that it ends in, if it has one: `Tumor 2` is Tumor too."""
    stem = text.rstrip("0123456789").rstrip(" _-#.")
    return (stem,) if stem != text and re.search(r"\w", stem) else ()
