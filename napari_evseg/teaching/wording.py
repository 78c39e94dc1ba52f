"""What a result was taught, in the words of both the panel and the command."""

from napari_evseg.store.provenance import Derivation
from napari_evseg.teaching.settling import RECENT_MARKS, SETTLED_PERCENT

OFF_TISSUE = "No mark lies on segmented tissue, so there is nothing to learn from."


def lesson_text(derivation: Derivation, pixel_mm2: float) -> str:
    """Which lesson shapes a mask, and what it changes. Empty if none does."""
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
    """What the last marks changed. Empty if that is not known."""
    if percent is None:
        return ""
    verdict = "has settled" if percent < SETTLED_PERCENT else "has not settled yet"
    return f"The last {RECENT_MARKS} marks changed {int(percent)}% of it, so teaching {verdict}."


def classes_text(areas_mm2: dict[str, float]) -> str:
    return f"Classes: {', '.join(f'{name} {area:.3f} mm²' for name, area in areas_mm2.items())}."
