"""The evidence bank: statements with their origin, and the class-domain templates of Eq. 6."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, StringConstraints

from src_models.support.stored import Document, Record

MAX_STATEMENTS, MAX_TEXT = 2000, 1000
Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=MAX_TEXT)]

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


class Statement(Record):
    """A sentence about tissue, with its author, and the patch and record field that it is from."""

    text: Text
    author: str = "unknown"
    patch: str | None = None
    field: str | None = None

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

    positive: tuple[Statement, ...] = Field(min_length=1, max_length=MAX_STATEMENTS)
    negative: tuple[Statement, ...] = Field(min_length=1, max_length=MAX_STATEMENTS)
    templates: tuple[Template, ...] = ()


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
