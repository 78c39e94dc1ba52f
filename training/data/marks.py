"""Marks: which of a bank's positive statements are true of which patches."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from training.data.patch import Patch


@dataclass(frozen=True)
class Marks:
    truth: dict[str, NDArray[np.bool_]]
    """By patch name, in the order of the positive bank."""
    known: NDArray[np.bool_]
    """A statement that is marked nowhere may never have been asked about."""
    authors: frozenset[str] = frozenset()
    held_out: frozenset[str] = frozenset()
    """A third of each source's marked patches never grounds a model, so that it can test one."""

    def of(self, patches: list[Patch], *, held_out: bool) -> "Marks":
        names = [p.name for p in patches if (p.name in self.held_out) == held_out]
        return replace(self, truth={name: self.truth[name] for name in names if name in self.truth})

    def without_any(self) -> "Marks":
        return replace(self, truth={})
