"""Section 3.3 of the paper: screening the records, and choosing a bank from their statements.

The bank gets the best statements, varied and without duplicates.
"""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path, PureWindowsPath
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, TypeAdapter

from src_models.errors import EvsegError, cause_of
from src_models.evseg.evidence.bank import (
    MAX_TEXT,
    MIMIC_FIELD,
    Bank,
    Statement,
    templates_for,
)
from src_models.support.spreadsheet import keyword
from training.evidence.records import FIELDS, POSITIVE_FIELDS, Answer, is_altered_copy, read_answers

Kind = Literal["positive", "negative", "mimic"]

POSITIVE, NEGATIVE = 96, 24
_SHARED_WORDS = 0.6
_FILLERS = {"a", "an", "the", "and", "or", "of", "in", "is", "are", "has", "have", "with"}
_ANNOTATION = r"mask\w*|overlay\w*|annotat\w+|label\w*|outlined|tinted (area|region|tissue)\w*"
_BARRED: dict[Kind, dict[str, str]] = {
    "positive": {
        "it speaks of the annotation": _ANNOTATION,
        "it speaks of stain or image quality": (
            r"\w*stain\w*|scann\w+|blur\w*|(de)?focus(ed)?|jpeg|compression|arti?[ef]?facts?|"
            r"bright\w*|colou?r\w*|purple|pink|blue|violet|magenta|red|green|resolution"
        ),
        "it names an organ": (
            r"colon\w*|colorect\w+|rect(um|al)|stomach|gastric|pancrea\w+|lungs?|pulmonary|"
            r"prostat\w+|breast|mammary|intestin\w+|liver|hepatic|kidney|renal|gallbladder|ampulla\w*"
        ),
        "it infers grade or prognosis": r"grade\w*|gleason|stage|prognos\w+|mutat\w+",
    },
    "negative": {
        "it speaks of the annotation": r"mask|overlay|annotat\w+|label\w*|outlined",
        "it speaks of tumor morphology": (
            r"tumou?r\w*|\w*carcinoma\w*|cancer\w*|malignan\w+|neoplas\w+|gland\w*|lum(en|ina)\w*|"
            r"nucle\w+|cell\w*|epitheli\w+|stroma\w*|atypi\w+|mito[st]\w+"
        ),
    },
    "mimic": {
        "it speaks of the annotation": _ANNOTATION,
        "it speaks of tumor": r"tumou?r\w*|\w*carcinoma\w*|cancer\w*|malignan\w+|neoplas\w+",
    },
}
_NOTHING = re.compile(r"(none|no|n/?a|nothing|not (seen|visible|applicable))\b.{0,25}$|\W*$", re.I)


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str) else value or []


_STATEMENTS = TypeAdapter(dict[str, Annotated[list[str], BeforeValidator(_listed)]])


class _Header(BaseModel):
    """The fields of a record other than its statements."""

    model_config = ConfigDict(str_strip_whitespace=True, coerce_numbers_to_str=True)

    patch: str = ""
    organ: str = ""
    author: str = ""
    status: Annotated[
        Literal["usable", "uncertain", "exclude", "excluded"],
        BeforeValidator(keyword),
    ] = "usable"
    usable_for_training: bool = True
    quality: float = Field(default=3, allow_inf_nan=False)


@dataclass(frozen=True)
class Candidate:
    """A statement that passed the screening, and may be chosen for the bank."""

    statement: Statement
    kind: Kind
    organ: str
    quality: tuple[bool, bool, float]
    """Sorts the best last: altered copies, then records marked usable, then the stated quality."""
    where: str


@dataclass(frozen=True)
class Rejection:
    """A statement or a record that was dropped, and why."""

    where: str
    reason: str
    text: str = ""
    """The statement. It is empty if the whole record was dropped."""


def screen(answers: list[Answer], author: str) -> tuple[list[Candidate], list[Rejection]]:
    """Sort the records' statements into kept and dropped. `author` is for records with none."""
    verdicts = [verdict for answer in answers for verdict in _screen(answer, author)]
    return (
        [verdict for verdict in verdicts if isinstance(verdict, Candidate)],
        [verdict for verdict in verdicts if isinstance(verdict, Rejection)],
    )


def _screen(answer: Answer, author: str) -> Iterator[Candidate | Rejection]:
    if answer.fault:
        yield Rejection(answer.where, answer.fault)
        return
    content = {key: value for key, value in answer.content.items() if value is not None}
    where = f"{answer.where} ({content['patch']})" if "patch" in content else answer.where
    try:
        header = _Header.model_validate(content)
        fields = _STATEMENTS.validate_python({name: content.get(name) for name in FIELDS})
    except ValueError as error:
        yield Rejection(where, f"it does not follow the schema ({cause_of(error)})")
        return
    if header.status.startswith("exclude") or not header.usable_for_training:
        yield Rejection(where, "it is marked as not to be used")
        return
    organ = header.organ or PureWindowsPath(header.patch).parent.name
    quality = is_altered_copy(header.patch), header.status == "usable", header.quality
    for field, texts in fields.items():
        kind: Kind = "positive" if field in POSITIVE_FIELDS else "negative"
        kind = "mimic" if field == MIMIC_FIELD else kind
        for text in (" ".join(text.split()) for text in texts):
            if reason := _objection(text, kind):
                yield Rejection(where, reason, text or "(empty)")
                continue
            statement = Statement(
                text=text, author=header.author or author, patch=header.patch or None, field=field
            )
            yield Candidate(statement, kind, organ, quality, where)


def _objection(text: str, kind: Kind) -> str | None:
    """Return why a statement may not go into the bank, or None if it may."""
    if len(text.split()) < 4 and _NOTHING.match(text):
        return "it says nothing"
    if len(text) > MAX_TEXT:
        return f"it is longer than {MAX_TEXT} characters"
    barred = (
        why for why, words in _BARRED[kind].items() if re.search(rf"\b({words})\b", text, re.I)
    )
    return next(barred, None)


@dataclass(frozen=True)
class BuiltBank:
    """A new bank, with how many records were read for it and what was left out."""

    bank: Bank
    records: int
    dropped: list[Rejection]
    spare: int
    """How many sound statements the bank had no room for."""


def build_bank(
    sources: Sequence[Path],
    *,
    positive: int = POSITIVE,
    negative: int = NEGATIVE,
    mimics: int = 0,
    author: str = "unknown",
) -> BuiltBank:
    """Build a bank of at most so many `positive` and `negative` statements from records.

    Up to so many `mimics` join the negative ones. The paper's rules allow none.
    """
    answers = read_answers(sources)
    candidates, dropped = screen(answers, author)
    distinct: dict[tuple[str, ...], Candidate] = {}
    for candidate in sorted(candidates, key=lambda candidate: candidate.quality, reverse=True):
        text = candidate.statement.text
        words = tuple(re.findall(r"\w+", text.casefold()))
        if candidate.kind == "mimic" and not mimics:
            dropped.append(
                Rejection(candidate.where, "it is a mimic; add --mimics to keep it", text)
            )
        elif distinct.setdefault(words, candidate) is not candidate:
            dropped.append(Rejection(candidate.where, "it is a duplicate", text))

    chosen = {}
    for kind, count in (("positive", positive), ("negative", negative)):
        chosen[kind] = _round_robin(
            [candidate for candidate in distinct.values() if candidate.kind == kind], count
        )
        if not chosen[kind]:
            example = f" For example, {dropped[0].where}: {dropped[0].reason}." if dropped else ""
            raise EvsegError(f"{sources[0]}: gives no usable {kind} statement. Add some.{example}")
    chosen["negative"] += _round_robin([c for c in distinct.values() if c.kind == "mimic"], mimics)
    organs = sorted({candidate.organ for candidate in candidates} - {""})
    bank = Bank(
        positive=chosen["positive"], negative=chosen["negative"], templates=templates_for(organs)
    )
    return BuiltBank(bank, len(answers), dropped, len(distinct) - sum(map(len, chosen.values())))


def _round_robin(candidates: list[Candidate], count: int) -> tuple[Statement, ...]:
    """Pick `count` statements, each from the organ, topic and patch that are least used so far.

    `candidates` come best first, and that order breaks ties.
    """
    waiting = [(_groups(candidate), candidate.statement) for candidate in candidates]
    used: Counter[tuple[str, str | None]] = Counter()
    chosen: list[Statement] = []
    while waiting and len(chosen) < count:
        place = min(range(len(waiting)), key=lambda at: [used[g] for g in waiting[at][0]])
        groups, statement = waiting.pop(place)
        used.update(groups)
        chosen.append(statement)
        # A rewording would take a place and add nothing.
        waiting = [entry for entry in waiting if not _is_rewording(entry[1].text, statement.text)]
    return tuple(chosen)


def _groups(candidate: Candidate) -> list[tuple[str, str | None]]:
    """List the groups by which `_round_robin` takes turns, the most important first."""
    statement = candidate.statement
    if candidate.kind != "negative":
        return [("organ", candidate.organ), ("field", statement.field), ("patch", statement.patch)]
    # Artifacts take turns first, so that each has a statement to name it.
    if statement.artifact:
        return [("artifact", statement.artifact), ("patch", statement.patch)]
    return [("artifact", None), ("organ", candidate.organ), ("field", statement.field)]


def _is_rewording(text: str, other: str) -> bool:
    words, others = _content_words(text), _content_words(other)
    return len(words & others) > _SHARED_WORDS * len(words | others)


@lru_cache(maxsize=2**16)
def _content_words(text: str) -> frozenset[str]:
    return frozenset(re.findall(r"\w+", text.casefold())) - _FILLERS
