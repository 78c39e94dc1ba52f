"""Patterns in arguments, which Windows shells leave to us."""

import glob
import os
from collections.abc import Iterable


def expand(arguments: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(path for argument in arguments for path in _matches(argument)))


def _matches(argument: str) -> list[str]:
    """Brackets are common in slide names, and stay literal."""
    if "*" not in argument or os.path.exists(argument):
        return [argument]
    pattern = "*".join(glob.escape(part) for part in argument.split("*"))
    return sorted(glob.glob(pattern)) or [argument]
