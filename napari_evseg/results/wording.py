"""What a user must know before trusting a result, in the words that every surface shows."""

from collections.abc import Iterable

from napari_evseg.store import layout, ngff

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
