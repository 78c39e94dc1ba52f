"""What a user must know before trusting a result, in the words that every surface shows."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import TYPE_CHECKING

from napari_evseg.store import layout, ngff
from napari_evseg.store.faults import Damaged

if TYPE_CHECKING:
    from napari_evseg.results.result import Result

UNFAMILIAR_PERCENT = 25
_PARTS = {
    layout.WINDOWS: "the model's outputs",
    layout.FEATURES: "the feature map",
    layout.FAMILIARITY: "the familiarity scores",
    layout.STATES: "the record of what is done",
    layout.TISSUE: "the tissue map",
    layout.CELLS: "the tissue map",
    layout.BANK: "the statements",
    ngff.TUMOR: "the mask",
    ngff.COVERAGE: "the coverage",
    "labels": "the layout",
    "evseg": "the layout",
    ".": "the layout",
    "": "the probability",
}


def parts_of(files: Iterable[str]) -> list[str]:
    """Each part that some of a result's files belong to, with the first of those files."""
    groups: dict[str, list[str]] = {}
    for file in sorted(files):
        part = next(name for start, name in _PARTS.items() if file.startswith(start))
        groups.setdefault(part, []).append(file)
    return [
        f"{part} ({first} and {len(others)} more)" if others else f"{part} ({first})"
        for part, (first, *others) in groups.items()
    ]


def warnings_of(result: Result) -> list[str]:
    """The most serious come first."""
    found: list[str] = []
    for check in (_damage, _gaps, _resolution, _unfamiliar):
        with suppress(Damaged):  # The first warning says so.
            found += check(result)
    return [*found, *result.store.provenance.slide.notes]


def _damage(result: Result) -> Iterator[str]:
    if damage := result.damage:
        yield (
            f"The result is damaged: files are missing or cut in {', '.join(damage)}. "
            "Restore it from a copy, or segment the slide again, which redoes only what is lost."
        )


def _gaps(result: Result) -> Iterator[str]:
    if not result.finished:
        yield (
            "The result is unfinished: tumor may lie where it shows none. "
            "Segment the slide again to go on."
        )
    if result.unreadable_windows:
        yield (
            "The result is partly unreadable: tumor may lie in the "
            f"{result.unreadable_area_mm2:.3f} mm² of the slide that could not be read. "
            "Copy or scan the slide again."
        )


def _resolution(result: Result) -> Iterator[str]:
    if (likely := result.likely_mpp) is not None:
        stated = sum(result.store.provenance.slide.pixel_size) / 2
        yield (
            f"The nuclei look too {'large' if likely < stated else 'small'} for {stated:.3g} "
            f"microns per pixel: the resolution is more likely about {likely:.2g}. Check it, and "
            "segment again with the right one, since the mask and every area depend on it."
        )


def _unfamiliar(result: Result) -> Iterator[str]:
    if (percent := result.unfamiliar_percent or 0) >= UNFAMILIAR_PERCENT:
        yield (
            f"{percent:.0f}% of the tissue is unfamiliar to the model, so the mask may be wrong "
            "there. Check the resolution, check that the stain is H&E, or teach the model by "
            "correcting the mask and retraining."
        )
