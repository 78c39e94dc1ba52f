"""What a user must know before trusting a result."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from napari_evseg.result import ngff
from napari_evseg.result.classes import UNLABELLED
from napari_evseg.result.mask import Mask
from napari_evseg.result.store import layout
from napari_evseg.result.tissue import file_version, tissue_in
from src_models.windows import Box, Pixels, is_tumor

# How much of a slide's tissue the model left near the threshold, and when that is too much.
#
# `benchmarks/choosing.py` measures the rule.

REACH = 0.15
"""A pixel is doubtful if moving the threshold by this much would change its side."""
_ALLOWED_PERCENT, _ALLOWED_SHARE_OF_TUMOR = 1, 0.25


def is_doubtful(probability: Pixels, threshold: float) -> NDArray[np.bool_]:
    lower = max(threshold - REACH, threshold / 2)
    upper = min(threshold + REACH, (1 + threshold) / 2)
    return is_tumor(probability, lower) & ~is_tumor(probability, upper)


def is_unsure(doubtful_percent: float, tumor_percent: float) -> bool:
    """Whether so much tissue is doubtful that the tumor's area may be far off.

    A right mask has doubt along its borders too, so more is allowed where there is more tumor.
    """
    return doubtful_percent > _ALLOWED_PERCENT + _ALLOWED_SHARE_OF_TUMOR * tumor_percent


def doubtful_percent(mask: Mask, tissue_mm2: float) -> float | None:
    """The share of the tissue that is near the threshold and that nobody has marked.

    It is None with no tissue, and once a taught slide has marks of its own, since the model then no
    longer decides the mask. A lesson from other slides may have changed nothing here.
    """
    if (mask.lesson and mask.corrections.changes) or not tissue_mm2:
        return None
    store, corrections, scale = mask.store, mask.corrections, mask.store.frame.downsample
    known: dict[Box, tuple[object, int]] = store.memo.get("doubt by chunk", mask.threshold, dict)
    pixels = 0
    for box in store.grid.image.cut(ngff.CHUNK, ngff.CHUNK):
        if not (file := file_version(store, ngff.PROBABILITY, box)):
            continue
        is_marked = corrections.touches(box, scale)
        version = file, is_marked and corrections.revision
        if box not in known or known[box][0] != version:
            probability = store.read(store.pyramids[ngff.PROBABILITY][0], box)
            is_near = is_doubtful(probability, mask.threshold) & tissue_in(store, box)
            if is_marked:
                is_near &= corrections.draw(box, scale) == UNLABELLED
            known[box] = version, int(np.count_nonzero(is_near))
        pixels += known[box][1]
    return min(100, round(100 * pixels * store.frame.pixel_area_mm2 / tissue_mm2, 1))


def unsure_warnings(mask: Mask, tumor_mm2: float, tissue_mm2: float) -> list[str]:
    """The warning that the model is unsure of much of a slide, or none."""
    percent = doubtful_percent(mask, tissue_mm2)
    if not percent or not is_unsure(percent, tumor_percent := 100 * tumor_mm2 / tissue_mm2):
        return []
    return [
        f"The model is unsure of {percent:.1f}% of the tissue, beside the {tumor_percent:.1f}% "
        "that it calls tumor, so the mask may be far off. Look at the probability, and teach the "
        "model with a few marks."
    ]


# What a user must know before trusting a result, in the words that every surface shows.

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
    ngff.TUMOR: "the mask",
    ngff.TISSUE_CLASSES: "the tissue classes",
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


def damage_warning(parts: list[str]) -> str:
    return (
        f"The result is damaged: files are missing or cut in {', '.join(parts)}. "
        "Restore it from a copy, or segment the slide again, which redoes only what is lost."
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
