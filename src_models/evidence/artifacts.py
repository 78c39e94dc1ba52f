"""The artifacts that a negative statement can name, known by the words that it uses."""

import re

# The first match wins, since ink or a fold is often described by its colour or its blur.
_WORDS = {
    "pen": r"pen|ink(s|ed)?|marker",
    "fold": r"fold\w*|creas\w+|wrinkl\w+",
    "bubble": r"bubbles?",
    "compression": r"compress\w*|jpeg|blocky|pixelat\w+|posteri[sz]\w+",
    "blur": r"blur\w*|(de|un)?focus\w*",
    "fading": r"fad(ed|es|ing)|washed.out|understain\w*|(weak|faint|pale)\w* stain\w*",
    "cast": r"cast|tint\w*|white.balance",
}
ARTIFACTS = tuple(_WORDS)


def artifact_named(text: str) -> str | None:
    """The one of `ARTIFACTS` that a statement speaks of, or None."""
    return first_named(_WORDS, text)


def first_named(words_by_kind: dict[str, str], text: str) -> str | None:
    """The first kind whose words, a regular expression, stand whole in a text."""
    kinds = words_by_kind.items()
    found = (kind for kind, words in kinds if re.search(rf"\b({words})\b", text, re.I))
    return next(found, None)
