"""The evidence bank: its statements, and the class-domain templates of Eq. 6."""

import base64
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import (
    Field,
    NonNegativeInt,
    SerializerFunctionWrapHandler,
    StringConstraints,
    field_validator,
    model_serializer,
)

from src_models.outputs import FEATURE_WIDTH
from src_models.support.stored import Document, Record, Share

# The artifacts that a negative statement can name, known by the words that it uses.

# The first match wins, since ink or a fold is often described by its colour or its blur.
_ARTIFACT_WORDS = {
    "pen": r"pen|ink(s|ed)?|marker",
    "fold": r"fold\w*|creas\w+|wrinkl\w+",
    "bubble": r"bubbles?",
    "compression": r"compress\w*|jpeg|blocky|pixelat\w+|posteri[sz]\w+",
    "blur": r"blur\w*|(de|un)?focus\w*",
    "fading": r"fad(ed|es|ing)|washed.out|understain\w*|(weak|faint|pale)\w* stain\w*",
    "cast": r"cast|tint\w*|white.balance",
}
ARTIFACTS = tuple(_ARTIFACT_WORDS)


def artifact_named(text: str) -> str | None:
    """The one of `ARTIFACTS` that a statement speaks of, or None."""
    return first_named(_ARTIFACT_WORDS, text)


def first_named(words_by_kind: dict[str, str], text: str) -> str | None:
    """The first kind whose words, a regular expression, stand whole in a text."""
    kinds = words_by_kind.items()
    found = (kind for kind, words in kinds if re.search(rf"\b({words})\b", text, re.I))
    return next(found, None)


# The evidence bank: statements with their origin, and the class-domain templates of Eq. 6.

MAX_STATEMENTS, MAX_TEXT = 2000, 1000
Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=MAX_TEXT)]
MIMIC_FIELD = "mimic_tissue"
"""The record field of the negative statements that describe benign tissue."""
READING_SIDES = 1, 3, 7
"""A reading averages the feature map over squares of so many cells around each cell."""

_SUBJECTS = {"background": "non-neoplastic tissue", "tumor": "adenocarcinoma"}
_PHRASINGS = (
    "{subject} of the {organ}",
    "an H&E image of {subject} in the {organ}",
    "a histology section of the {organ} showing {subject}",
    "{organ} tissue containing {subject}",
    "a microscope field with {subject}, taken from the {organ}",
    "a stained {organ} specimen with {subject}",
    "a region of {subject} on a {organ} slide",
    "the morphology of {subject} in a {organ} sample",
)


class Reading(Record):
    """How one model's feature map tells whether a statement fits, and how far to trust that."""

    packed_weights: str
    """The `weights` as half-precision numbers in Base64."""
    cut: Share | None
    """The confidence from which the statement is shown. None if it is too unreliable to show."""
    reliability: Share | None
    """How often it was true where it would have been shown, on held-out cases."""
    auroc: Share | None
    cases: NonNegativeInt
    """How many held-out cases it was true of."""
    meaning: NonNegativeInt
    """Statements with the same number say the same thing, so only one of them is shown."""

    @field_validator("packed_weights")
    @classmethod
    def _is_whole(cls, packed: str) -> str:
        weights = np.frombuffer(base64.b64decode(packed, validate=True), "<f2")
        if len(weights) != len(READING_SIDES) * FEATURE_WIDTH + 1 or not np.isfinite(weights).all():
            raise ValueError("the weights are damaged")
        return packed

    @staticmethod
    def pack(weights: NDArray[np.floating]) -> str:
        return base64.b64encode(weights.astype("<f2").tobytes()).decode()

    @property
    def weights(self) -> NDArray[np.float32]:
        """They turn `surroundings` into the logit of the confidence. The bias comes last."""
        return np.frombuffer(base64.b64decode(self.packed_weights), "<f2").astype(np.float32)


class Statement(Record):
    """A sentence about tissue, with its author, and the patch and record field that it is from."""

    text: Text
    author: str = "unknown"
    patch: str | None = None
    field: str | None = None
    reading: Reading | None = None

    @model_serializer(mode="wrap")
    def _without_an_empty_reading(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        """A bank with no readings is stored just as version 1 stored it."""
        return {key: value for key, value in dump(self).items() if key != "reading" or value}

    @property
    def is_mimic(self) -> bool:
        return self.field == MIMIC_FIELD

    @property
    def artifact(self) -> str | None:
        """The artifact that it names, if it is a negative statement. A mimic names none."""
        return None if self.is_mimic else artifact_named(self.text)

    @property
    def origin(self) -> str:
        return "; ".join(filter(None, (self.patch, self.field, self.author)))


class Template(Record):
    """A short phrase that names one class in one organ."""

    text: Text
    organ: str
    label: Literal["background", "tumor"]


class Bank(Document):
    """A model's texts. Positive statements describe tumor, and negative ones what may mislead."""

    format_version: int = 2
    positive: tuple[Statement, ...] = Field(min_length=1, max_length=MAX_STATEMENTS)
    negative: tuple[Statement, ...] = Field(min_length=1, max_length=MAX_STATEMENTS)
    templates: tuple[Template, ...] = ()

    @property
    def statements(self) -> tuple[Statement, ...]:
        return self.positive + self.negative

    @property
    def readings(self) -> dict[str, Reading]:
        """The readings that there are, by the text of their statements."""
        return {one.text: one.reading for one in self.statements if one.reading}

    def with_readings(self, readings: Mapping[str, Reading]) -> Self:
        """The same statements with these readings and no others."""
        sides = {
            side: tuple(
                one.model_copy(update={"reading": readings.get(one.text)})
                for one in getattr(self, side)
            )
            for side in ("positive", "negative")
        }
        version = 2 if readings else self.format_version  # Version 2 only added the readings.
        return self.model_copy(update={**sides, "format_version": version})


def read_bank(path: Path) -> Bank:
    return Bank.read(path, "Give a bank in the form of a model's evidence.json.")


def templates_for(organs: Iterable[str]) -> tuple[Template, ...]:
    """Eight phrasings for each organ and class, sorted by organ, then class, then phrasing."""
    return tuple(
        Template.model_validate(
            {"text": phrasing.format(subject=subject, organ=organ), "organ": organ, "label": label}
        )
        for organ in organs
        for label, subject in _SUBJECTS.items()
        for phrasing in _PHRASINGS
    )


# The benign tissues that a mimic statement can name, known by the words that it uses.

# The first match wins, since glands and lymphocytes are often placed within a stroma.
_MIMIC_WORDS = {
    "Lymphocytes": r"lympho\w+",
    "Necrosis": r"necro\w+|dead",
    "Normal epithelium": r"glands?|epitheli\w+|crypts?",
    "Alveoli": r"alveol\w+",
    "Fat": r"fat|adipo\w+",
    "Mucus": r"muc(us|in)",
    "Muscle": r"muscle",
    "Stroma": r"stroma\w*|collagen\w*",
}


def tissue_named(text: str) -> str | None:
    """The class of tissue that a statement speaks of, or None."""
    return first_named(_MIMIC_WORDS, text)
