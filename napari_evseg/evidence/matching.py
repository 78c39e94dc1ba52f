"""Finding the statement that a typed phrase means, by the thesaurus beside this file.

A phrase and a statement match if they name the same findings. Sentence encoders are of no use here:
they know little histology, and find a phrase much like its denial, or like any that shares a word.
"""

import difflib
import re
import tomllib
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from functools import cache, lru_cache
from itertools import product
from pathlib import Path
from typing import NamedTuple

from src_models.errors import EvsegError

MAX_PHRASE, NEAREST = 1000, 3
DENIAL = "It finds what is there, and not what is absent: search for the thing itself."
THE_MASK = "Tumor as such is what the mask shows."
_NO, _TUMOR, _NORMAL, _EPITHELIUM, _STROMA = "no", "tumor", "normal", "epithelium", "stroma"
_SIDES = _TUMOR, _NORMAL
_DENIED = "!"  # Stands before a word that the text denies.
_SPELLINGS = (r"ae|oe", "e"), (r"our(?=s?$|ed|al|ous)", "or"), (r"is(?=ed|ing|ation|e$)", "iz")
_ENDINGS = (
    (r"(?<=...)ies$", "y"),
    (r"(?<=..[^siu])s$", ""),
    (r"(?<=[bt])re$", "er"),
    (r"(?<=^...)(ing|ed)$", "e"),
    (r"(?<=....)(ing|ed|ly)$", ""),
    (r"(?<=....)(ous|ary|ism|us|um|ar|al|ic|is|a|e|i)$", ""),
)
_CLAUSES = re.compile(r"[,;.()]|\b(?:but|with|and)\b|(?<=-free)\b")
_CLINICAL = re.compile(
    "cyt|plas[mit]|morph|theli|necro|strom|chrom[ai]|mucos|mucin|gland|kerat|granulom|granulat|"
    "alveol|acin|squam|papill|cribri|fibr|carcin|glomer|tubul|tumor|nucle|crypt$|pancre|adrenal"
)
_ADJECTIVE = re.compile(r"(ous|oid|ic|al|ar|ary|ory|ive|ed|ing|ent|ant|form|ly)$")
_LEAST_TYPO_LETTERS, _TYPO_LIKENESS, _MOST_WORDS_BETWEEN = 5, 0.82, 2
_UNDERSTOOD_FOR_EACH_UNKNOWN = 3
_NARROWER, _BROADER, _ASIDE = 0.7, 0.6, 0.65
"""How well a statement fits if it names a kind of the finding, its family, or it in passing."""


class Candidate(NamedTuple):
    """What the search needs to know of a statement."""

    text: str
    names: tuple[str, ...]
    is_positive: bool
    is_reliable: bool


class Match(NamedTuple):
    """The statement that a phrase means, if any, and the nearest others. Both are indices."""

    statement: int | None
    nearest: tuple[int, ...]
    hint: str
    """A sentence on why there is none, if more can be said than that."""


class _Sense(NamedTuple):
    words: list[str]
    findings: list[str]
    """In the order in which they are named, and none that is the family of another."""
    denied: set[str]
    side: str | None
    in_terms: set[str]
    """The words that name those findings."""
    subjects: int = 1
    """How many of the findings a statement is about. It names the others in passing."""


class _Thesaurus:
    def __init__(self) -> None:
        content = tomllib.loads(Path(__file__).with_name("thesaurus.toml").read_text("utf-8"))
        self.fillers = set(map(_stem, content["fillers"].split()))
        self.same = {
            _stem(word): _stem(usual)
            for usual, others in content["words"].items()
            for word in others.split()
        }
        self.organs = set(content["organs"])
        self.terms: dict[frozenset[str], list[str]] = defaultdict(list)
        self.parents: dict[str, list[str]] = {}
        rows = content["sides"] | content["organs"] | content["findings"]
        for heading, terms in rows.items():
            finding, *self.parents[finding] = re.split(" < |, ", heading)
            for term in terms.split(","):
                self.terms[frozenset(self.words_of(term))].append(finding)
        texts = content["descriptors"], *content["words"], *content["words"].values()
        self.spellings = set(_tokens(" ".join((*texts, *rows.values()))))
        self.known = set(map(self.usual, self.spellings)) | self.fillers
        self.alone = set(map(self.usual, _tokens(" ".join(texts)))) | self.fillers
        self.alone |= set(filter(_CLINICAL.search, self.known))
        """The words that are understood outside the terms that they are part of."""

    def usual(self, token: str) -> str:
        return self.same.get(stem := _stem(token), stem)

    def family(self, findings: Iterable[str]) -> set[str]:
        """Return all that these findings are a kind or a part of."""
        parents = {parent for finding in findings for parent in self.parents[finding]}
        return parents | self.family(parents) if parents else parents

    def organs_of(self, findings: Collection[str]) -> set[str]:
        return {*findings, *self.family(findings)} & self.organs

    def rows_between(self, ours: Iterable[str], theirs: Iterable[str]) -> int:
        """Say how far apart some findings are in the thesaurus, which is sorted by topic."""
        rows, pairs = list(self.parents), product(ours, theirs)
        return min((abs(rows.index(a) - rows.index(b)) for a, b in pairs), default=len(rows))

    def words_of(self, text: str) -> list[str]:
        """Return a text's words in their usual form, with the denied ones marked."""
        words = []
        for clause in _CLAUSES.split(text.casefold().replace(" or without", "")):
            tokens = [token for token in _tokens(clause) if _stem(token) not in self.fillers]
            usual = list(map(self.usual, tokens))
            is_denied = usual[-1:] == [_NO]  # As in "necrosis is absent".
            for before, word in zip(["", *tokens], usual, strict=False):
                if word != _NO:
                    words.append(_DENIED * is_denied + word)
                is_denied = word == _NO or (is_denied and before != "non")
        return words

    def sense_of(self, text: str) -> _Sense:
        words = self.words_of(text)
        named = self._named(words)
        used = {word for term, _ in named for word in term}
        rest = [word[1:] for word in words if word[0] == _DENIED and word not in used]
        found = list(dict.fromkeys(finding for _, finding in named))
        family = self.family(found)
        side = next((side for pool in (found, family) for side in _SIDES if side in pool), None)
        findings = [one for one in found if one not in {*family, *_SIDES}]
        denied = self._named(rest)
        in_terms = {word for term, _ in named + denied for word in term}
        return _Sense(words, findings, {finding for _, finding in denied}, side, in_terms)

    def _named(self, words: list[str]) -> list[tuple[frozenset[str], str]]:
        """List the terms whose words stand close together, but none that is part of another."""
        possible = list(filter(set(words).issuperset, self.terms))
        found = [
            term
            for at, word in enumerate(words)
            for term in possible
            if word in term and term <= set(words[at : at + len(term) + _MOST_WORDS_BETWEEN])
        ]
        named = [(term, one) for term in dict.fromkeys(found) for one in self.terms[term]]
        wider = {term for term, finding in named if finding not in _SIDES}
        return [
            (term, finding)
            for term, finding in named
            if finding in _SIDES or not any(term < other for other in wider)
        ]


_thesaurus = cache(_Thesaurus)


def check_phrase(phrase: str) -> None:
    """Refuse a phrase that is empty, or longer than a statement can be."""
    if not phrase.strip():
        raise EvsegError("The phrase is empty: type what to find, such as necrosis.")
    if len(phrase) > MAX_PHRASE:
        raise EvsegError(f"The phrase is too long: give at most {MAX_PHRASE:,} characters.")


@lru_cache(64)  # A cohort's results share a few banks.
def match(phrase: str, candidates: tuple[Candidate, ...]) -> Match:
    """Find the statement that means what a phrase does."""
    check_phrase(phrase)
    thesaurus, senses = _thesaurus(), _senses(candidates)
    texts = [text for one in candidates for text in (one.text, *one.names)]
    spellings = thesaurus.spellings.union(*map(_tokens, texts))
    known = thesaurus.known | set(map(thesaurus.usual, spellings))

    def mended(found: re.Match[str]) -> str:
        token = found[0]
        if thesaurus.usual(token) in known or len(token) < _LEAST_TYPO_LETTERS:
            return token
        alike = [one for one in spellings if one[0] == token[0] and len(one) >= _LEAST_TYPO_LETTERS]
        return next(iter(difflib.get_close_matches(token, alike, 1, _TYPO_LIKENESS)), token)

    text = re.sub(r"[^\W\d_]+", mended, _folded(phrase).replace("n't", " not"))
    asked, typed = thesaurus.sense_of(text), _stems(text)
    # "Bed" is known only as in "ulcer bed", so it makes no "bed sheets" histology.
    known = thesaurus.alone | asked.in_terms | {word for sense in senses for word in sense.words}
    known = {word.lstrip(_DENIED) for word in known}
    unknown = [token for token in _tokens(text) if thesaurus.usual(token) not in known]
    fits = [_fit(asked, sense, one, senses) for sense, one in zip(senses, candidates, strict=True)]
    if not _is_histology([word.lstrip(_DENIED) for word in asked.words], unknown, known):
        fits = [0] * len(fits)

    def rank(at: int) -> tuple[float, ...]:
        one, sense = candidates[at], senses[at]
        is_quoted = bool(typed) and typed in map(_stems, (one.text, *one.names))
        is_on_side = one.is_positive == (asked.side == _TUMOR)
        return is_quoted, fits[at], is_on_side, _likeness(asked, sense), one.is_reliable

    best = max(range(len(candidates)), key=rank)
    index = best if any(rank(best)[:2]) else None
    others = [at for at, one in enumerate(candidates) if one.is_reliable and at != index]
    others.sort(key=lambda at: thesaurus.rows_between(asked.findings, senses[at].findings))
    others.sort(key=lambda at: -fits[at] - _likeness(asked, senses[at]))
    hint = DENIAL if asked.denied else THE_MASK if asked.side == _TUMOR else ""
    return Match(index, tuple(others[:NEAREST]), "" if asked.findings or unknown else hint)


@lru_cache(8)
def _senses(candidates: tuple[Candidate, ...]) -> list[_Sense]:
    thesaurus, senses = _thesaurus(), []
    for statement in candidates:
        *names, text = map(thesaurus.sense_of, (*statement.names, statement.text))
        subjects = dict.fromkeys(finding for name in names for finding in name.findings)
        words = [word for part in (*names, text) for word in part.words]
        # The cords of the adrenal cortex are not what a search for cords is after.
        organs = thesaurus.organs_of(subjects)
        asides = [one for one in text.findings if organs <= thesaurus.organs_of([one])]
        findings = list(subjects | dict.fromkeys(asides))
        senses.append(text._replace(words=words, findings=findings, subjects=len(subjects) or 1))
    return senses


def _is_histology(words: list[str], unknown: list[str], known: set[str]) -> bool:
    """Whether a phrase can be understood. Clinical words make up for more unknown ones."""
    understood = [word for word in words if word in known]
    nouns = [token for token in unknown if not _ADJECTIVE.search(token)]
    is_clinical = any(map(_CLINICAL.search, understood)) and len(nouns) < len(understood)
    return is_clinical or _UNDERSTOOD_FOR_EACH_UNKNOWN * len(unknown) <= len(understood)


def _fit(asked: _Sense, said: _Sense, statement: Candidate, bank: Sequence[_Sense]) -> float:
    """Say how well a statement answers a phrase. With 0 it does not."""
    thesaurus = _thesaurus()
    if _contradicts(asked, said, statement):
        return 0
    if not asked.findings:  # A user's bank may speak of what the thesaurus lacks.
        words = set(asked.words) - set(_stems("tumor normal cell"))
        is_telling = words - thesaurus.known or 2 * len(words) > len(set(said.words))
        return float(bool(is_telling) and words <= set(said.words))
    backdrops = thesaurus.organs | {_STROMA, _EPITHELIUM}
    sought = [one for one in asked.findings if one not in backdrops] or asked.findings
    missing = [one for one in sought if not _naming(one, said)]
    is_beyond = any(not any(_naming(one, other) for other in bank) for one in missing)
    if 2 * len(missing) + is_beyond > len(sought):
        return 0
    return sum(_naming(one, said) * (1 if one in sought else 0.3) for one in asked.findings)


def _contradicts(asked: _Sense, said: _Sense, statement: Candidate) -> bool:
    thesaurus = _thesaurus()
    named = {*said.findings, *thesaurus.family(said.findings)}
    organs, wanted = thesaurus.organs_of(said.findings), thesaurus.organs_of(asked.findings)
    if asked.denied & named or (organs and wanted and not organs & wanted):
        return True
    if statement.is_positive:
        return asked.side == _NORMAL
    # Tumor may have necrosis or stroma, but it is no normal epithelium.
    return asked.side == _TUMOR and bool(organs or _EPITHELIUM in named)


def _naming(finding: str, said: _Sense) -> float:
    """Say how directly a statement names a finding, from 0 to 1."""
    thesaurus, best = _thesaurus(), 0.0
    broader = thesaurus.family([finding]) - thesaurus.organs - {_EPITHELIUM}
    for place, own in enumerate(said.findings):
        steps = 1 if own in thesaurus.parents[finding] else 2
        is_narrower = finding in thesaurus.family([own])
        closeness = max(own == finding, _NARROWER * is_narrower, _BROADER**steps * (own in broader))
        best = max(best, closeness * (1 if place < said.subjects else _ASIDE))
    return best


def _likeness(asked: _Sense, said: _Sense) -> float:
    """Say roughly how much two texts have in common, whatever they deny."""

    def traits(sense: _Sense, findings: set[str]) -> set[str]:
        return {*sense.words, *findings, *_thesaurus().family(findings)}

    ours, theirs = traits(asked, {*asked.findings, *asked.denied}), traits(said, {*said.findings})
    ours.discard("cell")
    return len(ours & theirs) / (len(ours | theirs) or 1)


def _folded(text: str) -> str:
    letters = unicodedata.normalize("NFKD", text.casefold().replace("’", "'").replace("œ", "oe"))
    return "".join(letter for letter in letters if not unicodedata.combining(letter))


def _tokens(text: str) -> list[str]:
    return re.findall(r"[^\W\d_]+", _folded(text).replace("h&e", "he"))


def _stems(text: str) -> list[str]:
    return list(map(_stem, _tokens(text)))


@lru_cache(2**14)
def _stem(token: str) -> str:
    """Reduce a word to what its spellings, its plural and its adjective share."""
    for pattern, replacement in _SPELLINGS + _ENDINGS:
        token = re.sub(pattern, replacement, token)
    return token
