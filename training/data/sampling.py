"""How often each patch is drawn."""

from collections import defaultdict
from collections.abc import Container, Hashable, Sequence

import numpy as np
from numpy.typing import NDArray

from src_models.errors import EvsegError
from training.data.labels import Label, name_key
from training.data.patch import Patch
from training.recipe import Sampling

MARKED_BOOST = 6


def patch_chances(
    patches: list[Patch], sampling: Sampling, marked: Container[str] = ()
) -> NDArray[np.float64]:
    """Return the probability of drawing each patch. `marked` names the patches with marks.

    A balance of 1 draws the organs or tissues equally often (Eq. 3), and 0 draws them by area.
    """
    # The centre that carries such a label is a ninth of its field.
    areas = np.array([p.area_mm2 * (9 if p.label == Label.CENTRE else 1) for p in patches])
    weighted = areas * [patch.weight for patch in patches]
    areas = _with_cases_balanced(weighted, patches, sampling.case_balance)
    organs = [patch.organ for patch in patches]
    tissues = [(patch.organ, patch.source, patch.tissue, patch.label) for patch in patches]
    # Marked patches are drawn more often, at the cost of their own kind of tissue alone.
    boosted = areas * [MARKED_BOOST if patch.name in marked else 1 for patch in patches]
    within = boosted / _group_totals(boosted, tissues)
    within *= _group_totals(areas, tissues) ** (1 - sampling.tissue_balance)
    chances = within / _group_totals(within, organs)
    chances *= _group_totals(areas, organs) ** (1 - sampling.organ_balance)
    left_out = set(sampling.leave_out)
    chances *= _passed_on(chances, np.array([p.name not in left_out for p in patches]), tissues)
    for name, factor in sampling.emphasis.items():
        is_named = np.array([name_key(name) in map(name_key, names) for names in tissues])
        if not is_named.any():
            raise EvsegError(
                f"data.emphasis: no training patch has the organ, source or tissue {name!r}. "
                "Correct the recipe, or patches.csv."
            )
        chances[is_named] *= factor
    if sampling.shares:
        chances = _shared_out(chances, patches, sampling.shares)
    return np.asarray(chances / chances.sum())


def _with_cases_balanced(
    areas: NDArray[np.float64], patches: list[Patch], balance: float
) -> NDArray[np.float64]:
    """Scale the areas so that a large case counts no more than a small one.

    Each source keeps the total of its patches with tumor, and that of its patches without.
    """
    sides = [(patch.source, patch.holds_tumor) for patch in patches]
    cases = [(side, patch.case) for side, patch in zip(sides, patches, strict=True)]
    scaled = areas / _group_totals(areas, cases) ** balance
    return scaled * _group_totals(areas, sides) / _group_totals(scaled, sides)


def _shared_out(
    chances: NDArray[np.float64], patches: list[Patch], shares: dict[str, tuple[float, float]]
) -> NDArray[np.float64]:
    """Scale the chances to each source's shares, of patches without tumor and with it."""
    by_key = {name_key(source): pair for source, pair in shares.items()}
    sides = [(name_key(patch.source), patch.holds_tumor) for patch in patches]
    if unknown := {source for source, _ in sides} ^ by_key.keys():
        raise EvsegError(
            f"data.shares: must name exactly the sources of the training patches, but differs in "
            f"{min(unknown)!r}. Correct the recipe, or patches.csv."
        )
    wanted = np.array([by_key[source][holds_tumor] for source, holds_tumor in sides])
    return wanted * chances / _group_totals(chances, sides).clip(1e-30)


def _passed_on(
    chances: NDArray[np.float64], is_kept: NDArray[np.bool_], tissues: Sequence[Hashable]
) -> NDArray[np.float64]:
    """Return factors that pass the chances of left-out patches to the others of their tissue."""
    remaining = _group_totals(chances * is_kept, tissues)
    return is_kept * _group_totals(chances, tissues) / np.where(remaining > 0, remaining, 1)


def _group_totals(values: NDArray[np.float64], groups: Sequence[Hashable]) -> NDArray[np.float64]:
    """Replace each value by the sum of its group."""
    totals: dict[Hashable, float] = defaultdict(float)
    for group, value in zip(groups, values, strict=True):
        totals[group] += value
    return np.array([totals[group] for group in groups])
