"""The areas that an outline holds, and which of them count as stroma.

Stroma is the tissue in the bed that is not tumor, less the classes that the user leaves out.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import shapely

from napari_evseg.annotations.contents import class_key
from napari_evseg.cells.estimates import CellCounts
from napari_evseg.measurements.counting import Integers
from napari_evseg.measurements.shapes import Count, count_in_outlines, other_classes
from napari_evseg.result.mask import Mask
from napari_evseg.result.records.classes import OTHER_CLASS, TUMOR_CLASS
from napari_evseg.result.records.provenance import Derivation
from napari_evseg.result.result import Result
from napari_evseg.result.tissue import percent
from src_models.support.progress import Fractions

Cell = float | str | None
"""A value in a table. None is an empty cell."""
_ALL_ELSE = "all other tissue in the bed"
_SAME_TISSUE = {
    "necrosis": ("necrotic", "necrotic tissue", "tumor necrosis"),
    "fat": ("adipose", "adipose tissue", "adipocytes", "fatty tissue"),
    "mucus": ("mucin", "mucous"),
    "muscle": ("smooth muscle", "skeletal muscle", "muscularis", "muscularis propria"),
    "normal epithelium": ("benign epithelium", "normal glands", "benign glands", "normal mucosa"),
}
_USUAL_NAME = {other: name for name, others in _SAME_TISSUE.items() for other in others}


def rounded(area_mm2: float | None) -> float | None:
    return None if area_mm2 is None else round(area_mm2, 6)


def class_column(name: str, quantity: str) -> str:
    """Return the heading of a class's column. Its prefix keeps it apart from all others."""
    return f"class_{name.lower().replace(' ', '_')}_{quantity}"


@dataclass(frozen=True)
class Areas:
    """The areas of tissue, of tumor and of each other class. None where nothing is known."""

    tissue_mm2: float | None
    tumor_mm2: float | None
    classes_mm2: dict[str, float | None]
    unsegmented_mm2: float = 0
    ignored_mm2: float = 0
    cells: CellCounts | None = None

    @classmethod
    def counted(cls, counts: Integers, mask: Mask) -> Self:
        """Turn one row of pixel counts, as `count_in_outlines` gives them, into areas."""
        areas = (counts * mask.frame.pixel_area_mm2).tolist()
        left_out = areas[Count.UNSEGMENTED], areas[Count.IGNORED]
        names = [kind.name for kind in other_classes(mask)]
        # Zeros would read as tissue that is free of tumor.
        if any(left_out) and not areas[Count.TISSUE]:
            return cls(None, None, dict.fromkeys(names), *left_out)
        classes = dict(zip(names, areas[len(Count) :], strict=True))
        return cls(areas[Count.TISSUE], areas[Count.TUMOR], classes, *left_out)

    @classmethod
    def unknown(cls, mask: Mask) -> Self:
        return cls(None, None, dict.fromkeys(kind.name for kind in other_classes(mask)))

    @property
    def tumor_percent(self) -> float | None:
        """The tumor's share of the tissue's area."""
        return percent(self.tumor_mm2, self.tissue_mm2)

    def with_tumor(self, kept_mm2: float) -> Self:
        """Return a copy with less tumor. The rest of the tumor becomes Other."""
        classes = dict(self.classes_mm2)
        if (other := classes.get(OTHER_CLASS.name)) is not None:
            classes[OTHER_CLASS.name] = other + (self.tumor_mm2 or 0) - kept_mm2
        return replace(self, tumor_mm2=kept_mm2, classes_mm2=classes)

    def class_cells(self, prefix: str = "") -> dict[str, Cell]:
        """Return the area of each class by the heading of its column."""
        return {
            prefix + class_column(name, "area_mm2"): rounded(area)
            for name, area in self.classes_mm2.items()
        }

    def as_json(self) -> dict[str, Any]:
        return {
            "tissue_area_mm2": rounded(self.tissue_mm2),
            "tumor_area_mm2": rounded(self.tumor_mm2),
            "tumor_percent": self.tumor_percent,
            "class_areas_mm2": {name: rounded(area) for name, area in self.classes_mm2.items()},
            "unsegmented_area_mm2": rounded(self.unsegmented_mm2),
            "ignored_area_mm2": rounded(self.ignored_mm2),
        }


def stored_areas(source: Result | Mask, shown: Derivation) -> Areas:
    """Return the whole slide's areas under its stored mask."""
    pixels, pixel_mm2 = source.tissue.pixels_by_class(shown), source.frame.pixel_area_mm2
    others = [kind for kind in shown.legend if kind != TUMOR_CLASS]
    if not (tissue := sum(pixels.values())):
        return Areas(None, None, dict.fromkeys(kind.name for kind in others))
    classes: dict[str, float | None] = {kind.name: pixels[kind.code] * pixel_mm2 for kind in others}
    return Areas(tissue * pixel_mm2, pixels[TUMOR_CLASS.code] * pixel_mm2, classes)


def slide_areas(mask: Mask) -> Fractions[Areas]:
    """Return the whole slide's areas, at the mask's own threshold."""
    if mask.is_stored:
        return stored_areas(mask, mask.derivation)
    height, width = np.multiply(mask.grid.image.shape, mask.frame.downsample)
    (counts,) = yield from count_in_outlines(mask, [shapely.box(0, 0, width, height)])
    return Areas.counted(counts, mask) if counts[Count.TISSUE] else Areas.unknown(mask)


def stroma_mm2(areas: Areas, not_stroma: Sequence[str]) -> float | None:
    """Return the area of the stroma among these areas, or None if they are not known."""
    if areas.tissue_mm2 is None or areas.tumor_mm2 is None:
        return None
    if not areas.classes_mm2:
        return areas.tissue_mm2 - areas.tumor_mm2
    return sum(areas.classes_mm2[name] or 0 for name in stroma_classes(areas, not_stroma))


def stroma_classes(areas: Areas, not_stroma: Sequence[str]) -> list[str]:
    """Return the classes that count as stroma. Leaving out Fat leaves out Adipose too."""
    left_out = set(map(class_key, not_stroma))
    return [
        name
        for name in areas.classes_mm2
        if not left_out & {class_key(name), _USUAL_NAME.get(class_key(name))}
    ]


def stroma_definition(not_stroma: Sequence[str]) -> str:
    """Say what stroma is, in words that are the same whichever classes a slide has."""
    if not not_stroma:
        return _ALL_ELSE
    *first, last = not_stroma
    names = f"{', '.join(first)} or {last}" if first else last
    return f"{_ALL_ELSE}, less any classed as {names}"
