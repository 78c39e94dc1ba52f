"""The evidence bank: its statements, and the class-domain templates of Eq. 6.

A statement's fields say which artifact or benign tissue it describes. One that comes without them,
as in banks before format 3, gets them from its words when it is read.
"""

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
    PositiveFloat,
    StringConstraints,
    field_validator,
    model_validator,
)

from src_models.outputs import FEATURE_WIDTH
from src_models.support.stored import Document, Record, Share

MAX_STATEMENTS, MAX_TEXT = 2000, 1000
Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=MAX_TEXT)]
Name = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=60)]
MIMIC_FIELD = "mimic_tissue"
"""The record field of the negative statements that describe benign tissue."""
LEAST_CASES = 6
"""A statement that is true of fewer cases has none to spare, and is tested on parts of them."""
READING_SIDES = 1, 3, 7
"""A reading averages the feature map over squares of so many cells around each cell."""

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
ARTIFACTS = tuple(_ARTIFACT_WORDS)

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
    """A linear probe on one model's features for whether a statement fits, and its reliability."""

    packed_weights: str
    """The `weights` as half-precision numbers in Base64."""
    cut: Share | None
    """The confidence from which it is shown on open tissue. None if it is too unreliable there."""
    reliability: Share | None
    """How often it was true where it would have been shown, on held-out cases."""
    tumor_cut: Share | None = None
    tumor_reliability: Share | None = None
    """The same two for what the model calls tumor, where it is harder to be right."""
    tumor_odds: PositiveFloat = 1
    """The factor on the confidence's odds there, where the statement is more or less usual."""
    auroc: Share | None
    cases: NonNegativeInt
    """How many cases it was true of. Below `LEAST_CASES`, parts of them were held out instead."""
    meaning: NonNegativeInt
    """Statements with the same number say the same thing, so only one of them is shown."""

    @model_validator(mode="before")
    @classmethod
    def _with_both_settings(cls, content: Any) -> Any:
        """Before format 3, one cut served everywhere."""
        if not isinstance(content, dict):
            return content
        return {f"tumor_{key}": content.get(key) for key in ("cut", "reliability")} | content

    def trial(self, *, is_tumor: bool) -> tuple[float | None, float | None]:
        """Return the cut and the reliability within predicted tumor, or else on open tissue."""
        if is_tumor:
            return self.tumor_cut, self.tumor_reliability
        return self.cut, self.reliability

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
        """The weights that turn `surroundings` into the confidence's logit, with the bias last."""
        return np.frombuffer(base64.b64decode(self.packed_weights), "<f2").astype(np.float32)


class Statement(Record):
    """A sentence about tissue, with its author, and the patch and record field that it is from."""

    text: Text
    name: Name | None = None
    """What it describes, in a word or two."""
    other_names: tuple[Name, ...] = ()
    """More words by which a search finds it."""
    author: str = "unknown"
    patch: str | None = None
    field: str | None = None
    artifact: str | None = None
    """Which of `ARTIFACTS` a negative statement describes. A mimic describes none."""
    tissue: Name | None = None
    """The class of benign tissue that a mimic describes."""
    reading: Reading | None = None

    @model_validator(mode="before")
    @classmethod
    def _with_its_kind(cls, content: Any) -> Any:
        if not isinstance(content, dict) or not isinstance(text := content.get("text"), str):
            return content
        is_mimic = content.get("field") == MIMIC_FIELD
        key, named = ("tissue", tissue_named) if is_mimic else ("artifact", _artifact_named)
        return content if key in content else content | {key: named(text)}

    @field_validator("artifact")
    @classmethod
    def _is_known(cls, artifact: str | None) -> str | None:
        if artifact not in (None, *ARTIFACTS):
            raise ValueError(f"must be one of {', '.join(ARTIFACTS)}")
        return artifact

    @property
    def label(self) -> str:
        """Its name, or its text if it has none."""
        return self.name or self.text

    @property
    def is_mimic(self) -> bool:
        return self.field == MIMIC_FIELD

    @property
    def origin(self) -> str:
        """Where the statement came from, in words."""
        return "; ".join(filter(None, (self.patch, self.field, self.author)))


class Template(Record):
    """A short phrase that names one class in one organ."""

    text: Text
    organ: str
    label: Literal["background", "tumor"]


class Bank(Document):
    """A model's texts. Positive statements describe tumor, and negative ones what may mislead."""

    format_version: int = 3  # Version 2 added the readings, and 3 names, kinds and tumor cuts.
    positive: tuple[Statement, ...] = Field(min_length=1, max_length=MAX_STATEMENTS)
    negative: tuple[Statement, ...] = Field(min_length=1, max_length=MAX_STATEMENTS)
    templates: tuple[Template, ...] = ()

    @classmethod
    def migrated(cls, content: dict[str, Any], version: int) -> dict[str, Any]:
        return content | {"format_version": version + 1}

    @field_validator("positive")
    @classmethod
    def _describe_only_tumor(cls, statements: tuple[Statement, ...]) -> tuple[Statement, ...]:
        """Words such as "focus" or "folded" name no artifact in a description of tumor."""
        kinds = {"artifact": None, "tissue": None}
        return tuple(statement.model_copy(update=kinds) for statement in statements)

    @property
    def statements(self) -> tuple[Statement, ...]:
        """The positive statements, then the negative ones."""
        return self.positive + self.negative

    @property
    def readings(self) -> dict[str, Reading]:
        """The readings that there are, by the text of their statements."""
        return {entry.text: entry.reading for entry in self.statements if entry.reading}

    def with_readings(self, readings: Mapping[str, Reading]) -> Self:
        """Return a copy that has the given readings, by their statements' texts, and no others."""
        sides = {
            side: tuple(
                statement.model_copy(update={"reading": readings.get(statement.text)})
                for statement in getattr(self, side)
            )
            for side in ("positive", "negative")
        }
        return self.model_copy(update=sides)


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


def _artifact_named(text: str) -> str | None:
    """Which of `ARTIFACTS` a text speaks of, or None."""
    return _first_named(_ARTIFACT_WORDS, text)


def tissue_named(text: str) -> str | None:
    """Which class of benign tissue a text speaks of, or None."""
    return _first_named(_MIMIC_WORDS, text)


def _first_named(words_by_kind: dict[str, str], text: str) -> str | None:
    """The first kind whose words, a regular expression, stand whole in a text."""
    kinds = words_by_kind.items()
    found = (kind for kind, words in kinds if re.search(rf"\b({words})\b", text, re.I))
    return next(found, None)
