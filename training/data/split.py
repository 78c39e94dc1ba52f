"""Keeping whole cases out of training, and the bundle's record of which they were."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import Any, Self

from src_models.evseg.bundle import REMEDY, SPLIT, Bundle
from src_models.support.stored import Document, Record
from training.data.labels import name_key
from training.data.patch import Patch


class CaseGroup(Record):
    """The patches of one case, or of one area of a case, that come from one source."""

    case: str = ""
    """A digest of the case's name, since a model is made to be shared."""
    area: str = ""
    organ: str
    source: str = ""
    patches: tuple[str, ...]
    """The digest of each patch's pixels."""


class Split(Document):
    """`split.json`: all the data that a model and its parents have seen."""

    format_version: int = 2
    training: tuple[CaseGroup, ...] = ()
    validation: tuple[CaseGroup, ...] = ()
    inherited: tuple[CaseGroup, ...] = ()
    """The patches that the parent models trained on."""

    @classmethod
    def migrated(cls, content: dict[str, Any], version: int) -> dict[str, Any]:
        """Replace the names of cases and patches, which version 1 held, by their digests."""

        def unnamed(group: dict[str, Any]) -> dict[str, Any]:
            digests = list(group["patches"].values())
            return group | {"case": _digest(group.get("case", "")), "patches": digests}

        parts = "training", "validation", "inherited"
        return {part: list(map(unnamed, content.get(part, ()))) for part in parts}

    @classmethod
    def of(cls, training: list[Patch], validation: list[Patch], parent: "Split | None") -> Self:
        inherited = (*parent.inherited, *parent.training) if parent else ()
        return cls(training=_groups(training), validation=_groups(validation), inherited=inherited)

    def trained_units(self, patches: list[Patch]) -> set[str]:
        """Return each `Patch.unit` of which the model or a parent trained on any part."""
        return _units_in((*self.training, *self.inherited), patches)

    def validation_units(self, patches: list[Patch]) -> set[str]:
        """Return each `Patch.unit` that was held out, and that no parent trained on."""
        return _units_in(self.validation, patches) - self.trained_units(patches)


def read_split(bundle: Bundle) -> Split | None:
    """Read a bundle's split. A model of format 1 did not record its data, and gives None."""
    path = bundle.folder / SPLIT
    return Split.read(path, REMEDY) if path.exists() else None


def split_by_case(
    patches: list[Patch], share: float, parent: Split | None = None
) -> tuple[list[Patch], list[Patch]]:
    """Split into training and validation, holding out about `share` of each organ and source.

    The split depends on the cases' names alone, so runs with other seeds can be compared.
    Every organ and source, and tumor, always stay in training. So does what the `parent` trained
    on, while its validation cases are the first to be held out again.
    """
    with_tumor = {patch.unit for patch in patches if patch.holds_tumor}
    strata: dict[tuple[str, str, bool, str], Counter[str]] = defaultdict(Counter)
    for patch in patches:
        # Many areas hold one class alone, and validation needs both.
        is_tumor_area = bool(patch.area) and patch.unit in with_tumor
        strata[patch.organ, patch.source, is_tumor_area, patch.label][patch.unit] += 1
    # Each of these sets must keep a case in training.
    needed = [set(sizes) for sizes in strata.values()]
    needed.append(with_tumor)
    trained = parent.trained_units(patches) if parent else set()
    preferred = parent.validation_units(patches) if parent else set()

    def order(unit: str) -> tuple[bool, bytes]:
        return unit not in preferred, hashlib.sha256(unit.encode()).digest()

    held: set[str] = set()
    for _, sizes in sorted(strata.items()):
        wanted = share * sizes.total()
        taken = sum(sizes[unit] for unit in held)
        free = sorted(sizes.keys() - trained, key=order)
        roomy = max(2 * wanted, min((sizes[unit] for unit in free), default=0))
        for unit in free:
            if taken >= wanted:
                break
            is_last = any(unit in units and len(units - held) == 1 for units in needed)
            if unit not in held and not is_last and taken + sizes[unit] <= roomy:
                held.add(unit)
                taken += sizes[unit]
    return [p for p in patches if p.unit not in held], [p for p in patches if p.unit in held]


def _digest(case: str) -> str:
    return case and hashlib.sha256(ascii(name_key(case)).encode()).hexdigest()[:12]


def _groups(patches: list[Patch]) -> tuple[CaseGroup, ...]:
    grouped: dict[tuple[str, str, str, str], list[str]] = defaultdict(list)
    for patch in patches:
        grouped[_digest(patch.case), patch.area, patch.organ, patch.source].append(patch.digest)
    return tuple(
        CaseGroup(case=case, area=area, organ=organ, source=source, patches=tuple(digests))
        for (case, area, organ, source), digests in grouped.items()
    )


def _units_in(groups: Iterable[CaseGroup], patches: list[Patch]) -> set[str]:
    """Return the units of `patches` that share a picture or a case with `groups`.

    Two different areas of one case do not count as sharing it.
    """
    digests: set[str] = set()
    areas: dict[str, set[str]] = defaultdict(set)
    for group in groups:
        digests.update(group.patches)
        if group.case:
            areas[group.case].add(group.area)

    def is_among(patch: Patch) -> bool:
        known = areas.get(_digest(patch.case), set())
        return patch.digest in digests or bool(known & {"", patch.area} if patch.area else known)

    return {patch.unit for patch in patches if is_among(patch)}
