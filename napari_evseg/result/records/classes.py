"""The classes that an area can have, with their names, codes and colours.

A mark has one of three labels. `labels/classes` has a tissue class for each pixel.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import count, cycle
from typing import Literal

from pydantic import Field

from napari_evseg.annotations.contents import class_key, plain_name
from src_models.errors import EvsegError
from src_models.spec import is_background
from src_models.support.stored import Record

Label = Literal["tumor", "background", "ignore"]
"""A class as the corrections log names it."""
Erased = Literal["erased"]
"""What the log has in place of a class where marks were taken away."""


@dataclass(frozen=True)
class LabelClass:
    """How one class is written as pixels and as words."""

    code: int
    """Its value in drawn corrections, such as `Result.corrections`."""
    mask_value: int
    """Its value in `labels/tumor`."""
    wording: str
    """What a message calls an area of this class."""


CLASSES: dict[Label, LabelClass] = {
    "tumor": LabelClass(code=1, mask_value=1, wording="tumor"),
    "background": LabelClass(code=2, mask_value=0, wording="not tumor"),
    "ignore": LabelClass(code=3, mask_value=0, wording="unlabelled"),
}
UNLABELLED = 0
"""The code of a pixel that nobody has corrected."""
TUMOR, BACKGROUND, IGNORE = (CLASSES[name].code for name in ("tumor", "background", "ignore"))
FIRST_TISSUE = 4
"""Where marks are drawn by tissue, a named class has this code or a later one."""


Colour = tuple[int, int, int]
MAX_CLASSES = 32
"""The most classes of the user's own that a result or a lesson can have."""
MAX_SPELLINGS = 200
"""Marks keep a name as it was spelt, and each spelling needs a code in a byte."""


class TissueClass(Record):
    """One value of `labels/classes`. The value 0 is no class: glass, not segmented, or ignored."""

    code: int = Field(ge=1, le=255)
    name: str
    rgb: Colour


Legend = tuple[TissueClass, ...]
TUMOR_CLASS = TissueClass(code=1, name="Tumor", rgb=(0, 255, 0))
OTHER_CLASS = TissueClass(code=2, name="Other", rgb=(150, 150, 150))
USUAL_CLASSES = (
    TissueClass(code=3, name="Stroma", rgb=(255, 90, 0)),
    TissueClass(code=4, name="Lymphocytes", rgb=(190, 0, 50)),
    TissueClass(code=5, name="Necrosis", rgb=(120, 80, 0)),
    TissueClass(code=6, name="Normal epithelium", rgb=(0, 220, 255)),
    TissueClass(code=7, name="Fat", rgb=(170, 170, 40)),
)
"""These have the same code and colour in every result."""
_FIXED = {class_key(kind.name): kind for kind in (TUMOR_CLASS, OTHER_CLASS, *USUAL_CLASSES)}
_COLOURS = (
    *((0, 255, 200), (255, 40, 255), (255, 255, 230), (0, 120, 0), (255, 200, 160), (120, 0, 0)),
    *((200, 120, 120), (210, 0, 140), (160, 120, 80), (220, 255, 150), (200, 140, 0), (60, 80, 0)),
)
"""None is blue, violet or black, which on a slide would pass for nuclei."""


def class_name(typed: str) -> str:
    """Return a name as it is stored: one printable line, with a usual class's own spelling."""
    name = plain_name(typed).rstrip("* ")
    return _FIXED[class_key(name)].name if class_key(name) in _FIXED else name


def name_of_model_class(name: str) -> str:
    """Return what a legend calls a class of a model that does not count as tumor."""
    shown = class_name(name)
    if not shown or is_background(name):
        return OTHER_CLASS.name
    return f"{shown} (not counted)" if shown == TUMOR_CLASS.name else shown


def legend_of(names: Iterable[str]) -> Legend:
    """Return Tumor, Other and the named classes by their codes, or no class if there is no name.

    Names that differ only in letter case are one class, which keeps its first spelling.
    """
    found: dict[str, TissueClass] = {}
    codes, colours = count(len(_FIXED) + 1), cycle(_COLOURS)
    for name in dict.fromkeys(names):
        if (key := class_key(name)) in _FIXED:
            found[key] = _FIXED[key]
        elif key not in found and (code := next(codes)) <= 255:
            found[key] = TissueClass(code=code, name=name, rgb=next(colours))
    classes = {TUMOR_CLASS, OTHER_CLASS, *found.values()} if found else set()
    return tuple(sorted(classes, key=lambda kind: kind.code))


def code_in(legend: Legend, name: str) -> int:
    """Return the code of a named class, or that of Other if the legend lacks it."""
    key = class_key(name)
    return next((kind.code for kind in legend if class_key(kind.name) == key), OTHER_CLASS.code)


def check_class_count(names: Iterable[str], source: object) -> None:
    """Refuse more classes than a result can hold. The error begins with `source`."""
    spellings = set(names)
    own = {class_key(name) for name in spellings} - {"tumor", "other"}
    own = spellings if len(spellings) > MAX_SPELLINGS else own
    if len(own) > MAX_CLASSES:
        raise EvsegError(
            f"{source}: that would make {len(own):,} classes, and {MAX_CLASSES} is the most. "
            "Give tissue of one kind the same name."
        )
