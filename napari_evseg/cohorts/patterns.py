"""Patterns in arguments, which Windows shells leave to us."""

import glob
import os
from collections.abc import Iterable


def expand_patterns(arguments: Iterable[str]) -> list[str]:
    """Replace each pattern with the paths that it matches, and drop repeats."""
    return list(dict.fromkeys(path for argument in arguments for path in _matches(argument)))


def _matches(argument: str) -> list[str]:
    """Match only `*`, since brackets are common in the names of slides."""
    if "*" not in argument or os.path.exists(argument):
        return [argument]
    pattern = "*".join(glob.escape(part) for part in argument.split("*"))
    return sorted(glob.glob(pattern)) or [argument]
