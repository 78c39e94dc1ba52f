"""What can be known of a field without a mask, and how that is written into a label map."""

import re
from enum import StrEnum

import numpy as np

from src_models.config import BACKGROUND
from src_models.support.spreadsheet import keyword
from src_models.windows import Pixels

IGNORED = 255
SOMEWHERE = 2
"""Some pixels with this label are tumor, but it is not known which.

A crop that is joined from several fields numbers such areas from here on.
"""


class Label(StrEnum):
    """What is known of a patch: its whole mask, or only whether and where it holds tumor."""

    MASK = "mask"
    NO_TUMOR = "no tumor"
    SOMEWHERE = "tumor somewhere"
    CENTRE = "tumor in the centre"

    @property
    def holds_tumor(self) -> bool:
        return self in (Label.SOMEWHERE, Label.CENTRE)


KNOWN_LABELS = ", ".join(f'"{label}"' for label in Label)
_SPELLINGS = {
    Label.MASK: ("mask",),
    Label.NO_TUMOR: ("notumor", "nottumor", "nontumor", "benign", "normal", "negative"),
    Label.SOMEWHERE: ("tumorsomewhere", "tumor", "malignant", "cancer", "positive"),
    Label.CENTRE: ("tumorinthecentre", "tumorinthecenter"),
}


def label_named(text: str) -> Label | None:
    """The label that a table's cell or a folder's name stands for, if any."""
    word = re.sub(r"[\s_-]", "", keyword(text)).replace("tumour", "tumor").removesuffix("s")
    return next((label for label, words in _SPELLINGS.items() if word in words), None)


def label_map(label: Label, height: int, width: int) -> Pixels:
    """The labels of each pixel of a field that has no mask."""
    if label != Label.CENTRE:
        return np.full((height, width), SOMEWHERE if label.holds_tumor else BACKGROUND, np.uint8)
    labels = np.full((height, width), IGNORED, np.uint8)
    labels[height // 3 : height - height // 3, width // 3 : width - width // 3] = SOMEWHERE
    return labels
