"""Reading marks from a file of records."""

import hashlib
from collections import Counter
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from src_models.errors import EvsegError
from src_models.evidence.bank import Bank
from training.data.marks import Marks
from training.data.patch import Patch
from training.evidence.claims import TRUE, patch_key, read_claims


def read_marks(path: Path, bank: Bank, patches: list[Patch]) -> Marks:
    """The positive statements that are true of each of `patches`, or of any marked part of it."""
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
    """The names of about a third of each source's patches, taken by whole cases.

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
