"""What teaching has changed in a result, in the words of both the panel and the command."""

import numpy as np

from napari_evseg.result.lessons.cells import ABSENT
from napari_evseg.result.lessons.kernel import SHIFT, KernelFit
from napari_evseg.result.records.corrections import Corrections
from napari_evseg.result.records.provenance import Derivation
from napari_evseg.result.result import Result

RECENT_MARKS, SETTLED_PERCENT = 3, 5
_SAMPLED_CELLS = 10_000
OFF_TISSUE = "No mark lies on segmented tissue, so there is nothing to learn from."


def recent_change_percent(result: Result) -> float | None:
    """Estimate the percentage of the tumor that the last marks' teaching added or removed.

    It is None unless Teach is on, and other marks came before those. A sample of cells is judged.
    """
    mask = result.mask_at()
    composer = mask.composer
    edits = [edit for edit in mask.corrections.active if edit.changes]
    if len(edits) <= RECENT_MARKS or not (composer.teaching and composer.teaching.learns):
        return None
    recent = {edit.id for edit in edits[-RECENT_MARKS:]}
    earlier = Corrections([edit for edit in mask.corrections.done if edit.id not in recent])
    if not (taught := composer.taught) or not (before := result.learner.lesson(earlier)):
        return None
    if composer.lesson and before.fingerprint == composer.lesson.fingerprint:
        return None  # Marks that teach nothing do not show that there is nothing left to learn.
    table, places = taught.table, np.argwhere(taught.table.index != ABSENT)
    places = places[:: max(1, len(places) // _SAMPLED_CELLS)]
    rows = table.index[*places.T]
    margins = table.margins(rows, mask.threshold)
    then, now = (
        margins + fit.scores(table.features[rows], places)[:, SHIFT] > 0
        for fit in (KernelFit(before, result.learner.slide_key, table.centre), taught.fit)
    )
    return 100 * int((then != now).sum()) / max(1, int((then | now).sum()))


def lesson_text(derivation: Derivation, pixel_mm2: float) -> str:
    """Say which lesson shapes a mask, and what it changes. Return "" if none does."""
    if derivation.awaits_lesson:
        return "The lesson is applied when segmenting ends."
    if not derivation.lesson:
        return ""
    added, removed = (pixels * pixel_mm2 for pixels in derivation.taught_pixels)
    return (
        f"Lesson: {derivation.lesson}. It adds {added:.3f} mm² to the model's tumor, "
        f"and removes {removed:.3f} mm²."
    )


def change_text(before_mm2: float, after_mm2: float) -> str:
    if f"{before_mm2:.3f}" == f"{after_mm2:.3f}":
        return f"Tumor stays at {after_mm2:.3f} mm²."
    return f"Tumor went from {before_mm2:.3f} to {after_mm2:.3f} mm²."


def settling_text(percent: float | None) -> str:
    """Put `recent_change_percent` into words. Return "" if it is not known."""
    if percent is None:
        return ""
    verdict = "has settled" if percent < SETTLED_PERCENT else "has not settled yet"
    return f"The last {RECENT_MARKS} marks changed {int(percent)}% of it, so teaching {verdict}."


def classes_text(areas_mm2: dict[str, float]) -> str:
    return f"Classes: {', '.join(f'{name} {area:.3f} mm²' for name, area in areas_mm2.items())}."
