"""Stroma: the tissue in the bed that is not tumor, less the classes that the user leaves out."""

from collections.abc import Sequence

from napari_evseg.measures.areas import Areas
from napari_evseg.shapes.account import class_key

_ALL_ELSE = "all other tissue in the bed"
_SAME_TISSUE = {
    "necrosis": ("necrotic", "necrotic tissue", "tumor necrosis"),
    "fat": ("adipose", "adipose tissue", "adipocytes", "fatty tissue"),
    "mucus": ("mucin", "mucous"),
    "muscle": ("smooth muscle", "skeletal muscle", "muscularis", "muscularis propria"),
    "normal epithelium": ("benign epithelium", "normal glands", "benign glands", "normal mucosa"),
}
_USUAL_NAME = {other: name for name, others in _SAME_TISSUE.items() for other in others}


def stroma_mm2(areas: Areas, not_stroma: Sequence[str]) -> float | None:
    if areas.tissue_mm2 is None or areas.tumor_mm2 is None:
        return None
    if not areas.classes_mm2:
        return areas.tissue_mm2 - areas.tumor_mm2
    return sum(areas.classes_mm2[name] or 0 for name in stroma_classes(areas, not_stroma))


def stroma_classes(areas: Areas, not_stroma: Sequence[str]) -> list[str]:
    """The classes that count as stroma. Leaving out Fat leaves out Adipose too, and so on."""
    left_out = set(map(class_key, not_stroma))
    return [
        name
        for name in areas.classes_mm2
        if not left_out & {class_key(name), _USUAL_NAME.get(class_key(name))}
    ]


def stroma_definition(not_stroma: Sequence[str]) -> str:
    """In words that are the same for every slide, whichever classes it has."""
    if not not_stroma:
        return _ALL_ELSE
    *first, last = not_stroma
    names = f"{', '.join(first)} or {last}" if first else last
    return f"{_ALL_ELSE}, less any classed as {names}"
