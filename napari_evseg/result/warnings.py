"""What a user must know before trusting a result, in the words that every surface shows."""

from collections.abc import Iterable

from napari_evseg.result import pyramids, tissue
from napari_evseg.result.mask import Mask
from napari_evseg.result.store import layout

_ALLOWED_PERCENT, _ALLOWED_SHARE_OF_TUMOR = 1, 0.25  # `benchmarks/choosing.py` measures the rule.
UNFAMILIAR_PERCENT = 25
"""The share of unfamiliar tissue from which a result has a warning."""
UNFINISHED = (
    "The result is unfinished: tumor may lie where it shows none. Segment the slide again to go on."
)
_PARTS = {
    layout.WINDOWS: "the model's outputs",
    layout.FEATURES: "the feature map",
    layout.FAMILIARITY: "the familiarity scores",
    layout.STATES: "the record of what is done",
    layout.TISSUE: "the tissue map",
    layout.CELLS: "the tissue map",
    layout.BANK: "the statements",
    pyramids.TUMOR: "the mask",
    pyramids.TISSUE_CLASSES: "the tissue classes",
    pyramids.MODEL_CLASSES: "the tissue classes",
    pyramids.COVERAGE: "the coverage",
    "labels": "the layout",
    "evseg": "the layout",
    ".": "the layout",
    "": "the probability",
}


def is_unsure(doubtful_percent: float, tumor_percent: float) -> bool:
    """Whether so much tissue is doubtful that the tumor's area may be far off.

    A right mask has doubt along its borders too, so more is allowed where there is more tumor.
    """
    return doubtful_percent > _ALLOWED_PERCENT + _ALLOWED_SHARE_OF_TUMOR * tumor_percent


def doubtful_percent(mask: Mask, tissue_mm2: float) -> float | None:
    """Return the share of the tissue that is near the threshold and that nobody has marked.

    It is None with no tissue, and once a taught slide has marks of its own, since the model then no
    longer decides the mask. A lesson from other slides may have changed nothing here.
    """
    if (mask.lesson and mask.corrections.changes) or not tissue_mm2:
        return None
    return min(100, round(100 * mask.doubtful_pixels() * mask.frame.pixel_area_mm2 / tissue_mm2, 1))


def unsure_warnings(mask: Mask, tumor_mm2: float, tissue_mm2: float) -> list[str]:
    """Return the warning that the model is unsure of much of a slide, or no warning."""
    doubtful, tumor = doubtful_percent(mask, tissue_mm2), tissue.percent(tumor_mm2, tissue_mm2) or 0
    if not doubtful or not is_unsure(doubtful, tumor):
        return []
    return [
        f"The model is unsure of {doubtful:.1f}% of the tissue, beside the {tumor:.1f}% "
        "that it calls tumor, so the mask may be far off. Look at the probability, and teach the "
        "model with a few marks."
    ]


def parts_of(files: Iterable[str]) -> list[str]:
    """Name each part that some of a result's files belong to, with the first of those files."""
    groups: dict[str, list[str]] = {}
    for file in sorted(files):
        part = next(name for start, name in _PARTS.items() if file.startswith(start))
        groups.setdefault(part, []).append(file)
    return [
        f"{part} ({first} and {len(others)} more)" if others else f"{part} ({first})"
        for part, (first, *others) in groups.items()
    ]


def damage_warning(parts: list[str]) -> str:
    return (
        f"The result is damaged: files are missing or cut in {', '.join(parts)}. "
        "Restore it from a copy, or segment the slide again, which keeps your corrections."
    )


def unreadable_warning(area_mm2: float) -> str:
    return (
        f"The result is partly unreadable: tumor may lie in the {area_mm2:.3f} mm² of the slide "
        "that could not be read. Copy or scan the slide again."
    )


def resolution_warning(stated_mpp: float, likely_mpp: float) -> str:
    size = "large" if likely_mpp < stated_mpp else "small"
    return (
        f"The nuclei look too {size} for {stated_mpp:.3g} microns per pixel: the resolution is "
        f"more likely about {likely_mpp:.2g}. Check it, and segment again with the right one, "
        "since the mask and every area depend on it."
    )


def blur_warning(percent: float) -> str:
    return (
        f"The scan is blurred: about {percent:.0f}% of the tissue is out of focus, so the mask may "
        "be wrong there. Scan the slide again."
    )


def unfamiliar_warning(percent: float) -> str:
    return (
        f"{percent:.0f}% of the tissue is unfamiliar to the model, so the mask may be wrong "
        "there. Check the resolution, check that the stain is H&E, or teach the model with "
        "a few marks."
    )


def guess_warning(classes: Iterable[str]) -> str:
    return (
        f"These classes are only the model's guess: {', '.join(classes)}. Their areas may be far "
        "off. Look at them, and teach each with a few marks."
    )
