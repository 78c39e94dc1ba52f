"""Which slides to look at first, and why. The limits of what is odd are rules of thumb."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from napari_evseg.cohort.rows import CohortRow
from napari_evseg.result.records.status import Status
from napari_evseg.result.warnings import UNFAMILIAR_PERCENT, is_unsure

KINDS = (
    *("failed", "unreadable", "no tissue", "unfinished", "resolution"),
    *("unfamiliar", "doubtful", "odd"),
)
"""The most serious first."""
LEAST_SLIDES = 8
"""With fewer, nothing is usual enough for a number to be odd."""
_OUTLYING = 3.5  # Robust standard deviations from the median.
_SD_IN_MADS = 1.4826
# In a very even cohort, a slide must still differ by 15 points, or by a factor of 3, to be odd.
_LEAST_PERCENT_GAP, _LEAST_AREA_GAP = 15, np.log(3)
_USUAL_SHARE = 0.8
_SETTINGS: dict[str, Callable[[CohortRow], str]] = {
    "model": lambda row: row.model,
    "threshold": lambda row: f"{row.threshold:g}",
    "lesson": lambda row: row.lesson or "none",
}

Odd = Iterator[tuple[int, str]]
"""The place of each odd row, with a sentence that says what is odd."""


def with_suspicions(rows: Sequence[CohortRow]) -> list[CohortRow]:
    """Return the rows, each with its reasons to be looked at first."""
    measured = {at: row for at, row in enumerate(rows) if row.tissue_area_mm2}
    odd: dict[int, list[str]] = defaultdict(list)
    for find in (_odd_numbers, _odd_resolutions, _odd_settings, _twins):
        for at, sentence in find(measured):
            odd[at].append(sentence)
    return [
        replace(row, suspect=_own_reasons(row) | ({"odd": " ".join(odd[at])} if at in odd else {}))
        for at, row in enumerate(rows)
    ]


def urgency(row: CohortRow) -> tuple[int, int]:
    """Return a key that sorts the most suspect slide first, and those that are not begun last."""
    worst = min(map(KINDS.index, row.suspect), default=len(KINDS) + (row.status is Status.PENDING))
    return worst, -len(row.suspect)


def _own_reasons(row: CohortRow) -> dict[str, str]:
    if row.has_failed:
        return {"failed": row.message}
    found = {}
    if row.status.is_partly_unreadable:
        found["unreadable"] = f"{row.unreadable_area_mm2:.3f} mm² could not be read."
    if row.status is Status.NO_TISSUE:
        found["no tissue"] = "No tissue was found."
    if row.status.is_unfinished:
        found["unfinished"] = "Only a part has been segmented."
    if row.numbers and (likely := row.numbers.likely_mpp):
        found["resolution"] = f"The nuclei suggest {likely:.2g} µm per pixel, not {row.mpp:.3g}."
    if (percent := row.unfamiliar_percent or 0) >= UNFAMILIAR_PERCENT:
        found["unfamiliar"] = f"{percent:.0f}% of the tissue is unfamiliar to the model."
    if is_unsure(percent := row.doubtful_percent or 0, row.tumor_percent or 0):
        found["doubtful"] = f"{percent:.0f}% of the tissue is near the threshold."
    return found


def _odd_numbers(rows: dict[int, CohortRow]) -> Odd:
    whole = {at: row for at, row in rows.items() if not row.status.is_unfinished}
    if len(whole) < LEAST_SLIDES:
        return
    areas = np.array([row.tissue_area_mm2 for row in whole.values()], float)
    percents = np.array([row.tumor_percent for row in whole.values()], float)
    is_odd_area = _is_outlying(np.log(areas), _LEAST_AREA_GAP)
    is_odd_percent = _is_outlying(percents, _LEAST_PERCENT_GAP)
    usual_area, usual_percent = np.median(areas), np.median(percents)
    is_tumor_usual = (percents > 0).mean() >= _USUAL_SHARE
    for place, at in enumerate(whole):
        if is_odd_area[place]:
            yield at, f"It has {areas[place]:.3g} mm² of tissue; the median is {usual_area:.3g}."
        if is_tumor_usual and not percents[place]:
            yield at, "No tumor was found, unlike on most slides."
        elif is_odd_percent[place]:
            yield at, f"It is {percents[place]:.0f}% tumor; the median is {usual_percent:.0f}%."


def _is_outlying(values: np.ndarray, least_gap: float) -> np.ndarray:
    gaps = np.abs(values - np.median(values))
    return gaps > max(_OUTLYING * _SD_IN_MADS * np.median(gaps), least_gap)


def _odd_resolutions(rows: dict[int, CohortRow]) -> Odd:
    if len(rows) < LEAST_SLIDES:
        return
    sizes = np.array([row.mpp for row in rows.values()], float)
    usual = np.median(sizes)
    differs = np.abs(np.log2(sizes / usual)) > 0.5  # Halfway to the next objective.
    if 1 - differs.mean() >= _USUAL_SHARE:
        for at, size in zip(np.array(list(rows))[differs].tolist(), sizes[differs], strict=True):
            yield at, f"It has {size:.3g} µm per pixel, and most slides have {usual:.3g}."


def _odd_settings(rows: dict[int, CohortRow]) -> Odd:
    for name, setting in _SETTINGS.items():
        for usual, count in Counter(map(setting, rows.values())).most_common(1):
            if count >= _USUAL_SHARE * len(rows):
                for at, row in rows.items():
                    if setting(row) != usual:
                        yield at, f"Its {name} is {setting(row)}, and most slides have {usual}."


def _twins(rows: dict[int, CohortRow]) -> Odd:
    """Find one scan under two names, which would count a patient twice."""
    by_picture: dict[str, list[int]] = defaultdict(list)
    for at, row in rows.items():
        if row.provenance:
            by_picture[row.provenance.slide.best_fingerprint].append(at)
    for first, *others in by_picture.values():
        for at in others:
            yield at, f"It is the same picture as {rows[first].slide}."
        if others:
            yield first, f"It is the same picture as {rows[others[0]].slide}."
