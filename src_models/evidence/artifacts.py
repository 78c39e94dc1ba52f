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
    found = (kind for kind, words in _WORDS.items() if re.search(rf"\b({words})\b", text, re.I))
    return next(found, None)
