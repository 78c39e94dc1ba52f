"""What records of marks say about a patch, a class of tissue or a class of cells."""

import hashlib
from collections import Counter
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, NonNegativeInt

from src_models.errors import EvsegError, cause_of
from src_models.evseg.evidence.bank import Bank
from training.data.labels import name_key
from training.data.patch import Marks, Patch
from training.evidence.records import read_answers

TRUE, FALSE, UNSURE = 1, 0, -1
Truth = NDArray[np.int8]
"""`TRUE`, `FALSE` or `UNSURE` for each of a bank's statements."""


class Subject(BaseModel):
    """What a record of marks is about: one patch, or all those of a tissue or a source."""

    model_config = ConfigDict(frozen=True, str_strip_whitespace=True, coerce_numbers_to_str=True)

    patch: str = ""
    box: tuple[NonNegativeInt, NonNegativeInt, NonNegativeInt, NonNegativeInt] | None = None
    """The part of the patch that was looked at, as x0, y0, x1, y1."""
    tissue: str = ""
    source: str = ""
    map: str = ""
    """A folder beside the images, with a map of classes for each."""
    value: int = 1
    """The class in that map that the record is about."""
    only_for_testing: bool = False
    author: str = "unknown"

    def covers(self, patch: Patch) -> bool:
        """Whether a patch is of this tissue and source."""
        wanted = (self.tissue, patch.tissue), (self.source, patch.source)
        return all(name_key(own) == name_key(its) for own, its in wanted if own)


class _Record(Subject):
    true_statements: list[str] | None = None
    unsure_statements: list[str] = []
    false_statements: list[str] | None = None


@dataclass(frozen=True, eq=False)
class Claim:
    """One record of marks, with its statements looked up in a bank."""

    subject: Subject
    truth: Truth
    where: str


def read_claims(path: Path, bank: Bank) -> list[Claim]:
    """Read marks, which give statements by text or name. Those outside the bank are skipped.

    A statement that a record does not name is false, unless the record lists `false_statements`.
    """
    places = {
        _text_key(words): place
        for place, statement in enumerate(bank.statements)
        for words in (statement.label, statement.text)
    }
    claims = []
    for answer in read_answers([path]):
        where = str(path.parent / answer.where)
        try:
            record = _Record.model_validate(answer.content)
            is_about_something = record.patch or record.tissue or record.map
            cause = "" if is_about_something else "it needs a patch and a list of true_statements"
        except ValueError as error:
            cause = f"it needs a patch and a list of true_statements ({cause_of(error)})"
        if cause := answer.fault or cause:
            raise EvsegError(f"{where}: {cause}. Correct the record.")
        if record.true_statements is None:
            continue
        truth = np.full(len(bank.statements), FALSE, np.int8)
        if record.false_statements is not None:
            truth[:] = UNSURE
        for texts, value in (
            (record.false_statements or [], FALSE),
            (record.unsure_statements, UNSURE),
            (record.true_statements, TRUE),
        ):
            truth[[places[key] for key in map(_text_key, texts) if key in places]] = value
        claims.append(Claim(Subject.model_validate(record.model_dump()), truth, where))
    return claims


def patch_key(name: str) -> str:
    """Normalise a patch's name, for matching records with patch folders."""
    return name_key("/".join(PureWindowsPath(name.strip()).parts))


def _text_key(text: str) -> str:
    return name_key(" ".join(text.split()).rstrip("."))


def read_marks(path: Path, bank: Bank, patches: list[Patch]) -> Marks:
    """Read which positive statements are true of each patch, or of any marked part of it."""
    names = {patch_key(patch.name): patch.name for patch in patches}
    truth: dict[str, NDArray[np.bool_]] = {}
    known = np.zeros(len(bank.positive), bool)
    authors = set()
    for claim in read_claims(path, bank):
        if not (subject := claim.subject).patch:
            continue
        true = claim.truth[: len(known)] == TRUE
        known |= true
        authors.add(subject.author)
        if name := names.get(patch_key(subject.patch)):
            if not subject.box and (truth.get(name, true) != true).any():
                raise EvsegError(f"{claim.where}: marks {name} a second time. Keep one.")
            truth[name] = truth.get(name, true) | true
    if not known.any():
        raise EvsegError(
            f"{path}: marks none of the bank's positive statements as true. "
            "Give records whose true_statements quote this bank."
        )
    held_out = _held_out_third([patch for patch in patches if patch.name in truth])
    return Marks(truth, known, frozenset(authors), held_out)


def _held_out_third(marked: list[Patch]) -> frozenset[str]:
    """Name about a third of each source's patches, taken by whole cases.

    The choice depends on the cases' names alone, so training and evaluation agree on it.
    """
    held: set[str] = set()
    for source in sorted({patch.source for patch in marked}):
        sizes = Counter(patch.unit for patch in marked if patch.source == source)
        room = -(-sizes.total() // 3) - sum(sizes[unit] for unit in held)
        for unit in sorted(
            sizes, key=lambda name: hashlib.sha256(f"marks {name}".encode()).digest()
        ):
            if unit not in held and sizes[unit] <= room:
                held.add(unit)
                room -= sizes[unit]
    return frozenset(patch.name for patch in marked if patch.unit in held)
