"""Marks: which of a bank's positive statements are true of which patches."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from training.data.patch import Patch


@dataclass(frozen=True)
class Marks:
    """The marks of a set of patches."""

    truth: dict[str, NDArray[np.bool_]]
    """For each patch's name, whether each positive statement is true of it."""
    known: NDArray[np.bool_]
    """Whether each statement is true of any patch. The others may never have been asked about."""
    authors: frozenset[str] = frozenset()
    held_out: frozenset[str] = frozenset()
    """The marked patches that are kept out of grounding to test it: a third of each source's."""

    def of(self, patches: list[Patch], *, held_out: bool) -> "Marks":
        """Keep only the marks of those `patches` that are held out, or of those that are not."""
        names = [p.name for p in patches if (p.name in self.held_out) == held_out]
        return replace(self, truth={name: self.truth[name] for name in names if name in self.truth})

    def without_any(self) -> "Marks":
        return replace(self, truth={})
