"""The classes that a person can give an area, and every way in which they are written down."""

from dataclasses import dataclass
from typing import Literal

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
