"""Reading marks from a file of records."""

import hashlib
from collections import Counter
from pathlib import Path, PureWindowsPath

import numpy as np
from numpy.typing import NDArray

from src_models.errors import EvsegError
from src_models.evidence.bank import Bank
from training.data.layout import name_key
from training.data.marks import Marks
from training.data.patch import Patch
from training.evidence.answers import read_answers

KEY = "true_statements"


def read_marks(path: Path, bank: Bank, patches: list[Patch]) -> Marks:
    """Read the marks of `patches`. Other patches, and statements not in the bank, are skipped."""
    places = {_text_key(one.text): place for place, one in enumerate(bank.positive)}
    names = {_patch_key(patch.name): patch.name for patch in patches}
    truth: dict[str, NDArray[np.bool_]] = {}
    known = np.zeros(len(bank.positive), bool)
    authors = set()
    for answer in read_answers([path]):
        texts = answer.content.get(KEY)
        if answer.fault or not isinstance(texts, list | None) or "patch" not in answer.content:
            cause = answer.fault or f"it needs a patch and a list of {KEY}"
            raise EvsegError(f"{path.parent / answer.where}: {cause}. Correct the record.")
        if texts is None:
            continue
        true = np.zeros_like(known)
        true[[places[key] for key in map(_text_key, texts) if key in places]] = True
        known |= true
        authors.add(str(answer.content.get("author", "unknown")))
        name = names.get(_patch_key(str(answer.content["patch"])))
        if name and (truth.setdefault(name, true) != true).any():
            raise EvsegError(f"{path.parent / answer.where}: marks {name} a second time. Keep one.")
    if not known.any():
        raise EvsegError(
            f"{path}: marks none of the bank's positive statements as true. "
            f"Give records whose {KEY} quote this bank."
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


def _text_key(text: object) -> str:
    return name_key(" ".join(str(text).split()).rstrip("."))


def _patch_key(name: str) -> str:
    return name_key("/".join(PureWindowsPath(name.strip()).parts))
