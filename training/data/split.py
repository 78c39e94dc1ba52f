"""Keeping whole cases out of training."""

import hashlib
from collections import Counter, defaultdict

from training.data.patches import Patch


def split_by_case(patches: list[Patch], share: float) -> tuple[list[Patch], list[Patch]]:
    """Training and validation patches, with about `share` of each organ and source held out.

    The split depends on the cases' names alone, so runs with other seeds can be compared.
    Every organ and source, and tumor, always stay in training.
    """
    with_tumor = {patch.unit for patch in patches if patch.tumor_pixels}
    strata: dict[tuple[str, str, bool], Counter[str]] = defaultdict(Counter)
    for patch in patches:
        # Many areas hold one class alone, and validation needs both.
        is_tumor_area = bool(patch.area) and patch.unit in with_tumor
        strata[patch.organ, patch.source, is_tumor_area][patch.unit] += 1
    # Each of these sets must keep a case in training.
    needed = [set(sizes) for sizes in strata.values()]
    needed.append(with_tumor)

    held: set[str] = set()
    for _, sizes in sorted(strata.items()):
        wanted = share * sizes.total()
        taken = sum(sizes[unit] for unit in held)
        roomy = max(2 * wanted, min(sizes.values()))
        for unit in sorted(sizes, key=lambda name: hashlib.sha256(name.encode()).digest()):
            if taken >= wanted:
                break
            is_last = any(unit in units and len(units - held) == 1 for units in needed)
            if unit not in held and not is_last and taken + sizes[unit] <= roomy:
                held.add(unit)
                taken += sizes[unit]
    return [p for p in patches if p.unit not in held], [p for p in patches if p.unit in held]
