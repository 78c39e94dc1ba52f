"""Choosing a bank from the screened statements: the best, without duplicates, and varied."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from src_models.errors import EvsegError
from src_models.evidence.artifacts import artifact_named
from src_models.evidence.bank import Bank, Statement, templates_for
from training.evidence.answers import read_answers
from training.evidence.screening import Candidate, Rejection, screen

POSITIVE, NEGATIVE = 96, 24
_SHARED_WORDS = 0.6
_FILLERS = {"a", "an", "the", "and", "or", "of", "in", "is", "are", "has", "have", "with"}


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
    for candidate in sorted(candidates, key=lambda one: one.quality, reverse=True):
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
        chosen[kind] = _round_robin([one for one in distinct.values() if one.kind == kind], count)
        if not chosen[kind]:
            example = f" For example, {dropped[0].where}: {dropped[0].reason}." if dropped else ""
            raise EvsegError(f"{sources[0]}: gives no usable {kind} statement. Add some.{example}")
    chosen["negative"] += _round_robin([c for c in distinct.values() if c.kind == "mimic"], mimics)
    organs = sorted({one.organ for one in candidates} - {""})
    bank = Bank(
        positive=chosen["positive"], negative=chosen["negative"], templates=templates_for(organs)
    )
    return BuiltBank(bank, len(answers), dropped, len(distinct) - sum(map(len, chosen.values())))


def _round_robin(candidates: list[Candidate], count: int) -> tuple[Statement, ...]:
    """Pick `count` statements, each from the organ, topic and patch that are least used so far.

    `candidates` come best first, and that order breaks ties.
    """
    waiting = [(_groups(one), one.statement) for one in candidates]
    used: Counter[tuple[str, str | None]] = Counter()
    chosen: list[Statement] = []
    while waiting and len(chosen) < count:
        place = min(range(len(waiting)), key=lambda at: [used[g] for g in waiting[at][0]])
        groups, statement = waiting.pop(place)
        used.update(groups)
        chosen.append(statement)
        # A rewording would take a place and add nothing.
        waiting = [one for one in waiting if not _is_rewording(one[1].text, statement.text)]
    return tuple(chosen)


def _groups(candidate: Candidate) -> list[tuple[str, str | None]]:
    """The groups of a statement among which `_round_robin` takes turns, the weightiest first."""
    statement = candidate.statement
    if candidate.kind != "negative":
        return [("organ", candidate.organ), ("field", statement.field), ("patch", statement.patch)]
    # Artifacts take turns first, so that each has a statement to name it.
    artifact = artifact_named(statement.text)
    if artifact:
        return [("artifact", artifact), ("patch", statement.patch)]
    return [("artifact", None), ("organ", candidate.organ), ("field", statement.field)]


def _is_rewording(text: str, other: str) -> bool:
    words, others = _content_words(text), _content_words(other)
    return len(words & others) > _SHARED_WORDS * len(words | others)


@lru_cache(maxsize=2**16)
def _content_words(text: str) -> frozenset[str]:
    return frozenset(re.findall(r"\w+", text.casefold())) - _FILLERS
