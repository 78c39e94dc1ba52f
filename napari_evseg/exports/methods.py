"""The methods paragraph of a slide or a cohort, written from what its results record."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Self

from napari_evseg.annotations.contents import counted
from napari_evseg.exports.contents import ExportContents
from napari_evseg.measurements.record import Measurements
from src_models.support.release import SOFTWARE
from src_models.support.stored import Record

PAPER = (
    "Improving Cross-Organ Generalization in Histopathology Segmentation via Evidence-Guided "
    "Vision–Language Query Decoding"
)
_MOST_NAMED = 4


class MethodFacts(Record):
    """How one result was made. It names no path, since a report is meant to be passed on."""

    status: str
    software: str
    model: str
    model_fingerprint: str
    slide_mpp: float
    model_mpp: float
    window: int
    stride: int
    skips_glass: bool
    precisions: tuple[str, ...]
    threshold: float
    min_area_mm2: float
    lesson: str
    """Empty if no mark taught it."""
    classes: tuple[str, ...]
    guessed_classes: tuple[str, ...]
    edits: int
    measuring: str
    """The sentences on the tumor bed and its margin."""

    @classmethod
    def of(cls, contents: ExportContents, measured: Measurements) -> Self:
        made, mask = contents.result.provenance, contents.regions.mask
        runs = contents.result.read_runs()
        return cls(
            status=contents.status,
            software=made.software,
            model=made.model.name,
            model_fingerprint=made.model.fingerprint[:8],
            slide_mpp=made.slide.mpp,
            model_mpp=made.settings.mpp,
            window=made.settings.window,
            stride=made.settings.stride,
            skips_glass=made.settings.detect_tissue,
            precisions=tuple(sorted({str(run["precision"]) for run in runs if "precision" in run})),
            threshold=contents.stamp.threshold,
            min_area_mm2=contents.stamp.min_area_mm2,
            lesson=str(mask.lesson) if mask.lesson and mask.lesson.marks else "",
            classes=tuple(one.name for one in mask.legend),
            guessed_classes=mask.lesson.guessed if mask.lesson else (),
            edits=len(mask.corrections.active),
            measuring=measured.methods(),
        )


def methods_of(slides: Sequence[MethodFacts], closing: Sequence[str] = ()) -> str:
    """Where slides differ in a setting, each value is given with its number of slides.

    The sentences of `closing` come last but for what to cite.
    """
    if not slides:
        return " ".join(closing) or "No slide has been segmented."

    def values(describe: Callable[[MethodFacts], object]) -> str:
        return _with_counts(Counter(str(describe(one)) for one in slides), len(slides))

    def on(chosen: Sequence[object]) -> str:
        return f" on {len(chosen):,} of the slides" * (len(chosen) < len(slides))

    what = "a whole-slide H&E image" if len(slides) == 1 else f"{len(slides):,} H&E images"
    sentences = [
        f"Tumor was segmented in {what} with {values(lambda one: one.software)}, using "
        f"{values(lambda one: f'the model {one.model} (fingerprint {one.model_fingerprint})')}.",
        f"{'The image' if len(slides) == 1 else 'The images'}, at {_resolutions(slides)} µm per "
        f"pixel, {'was' if len(slides) == 1 else 'were'} resampled to {values(_windows)}.",
    ]
    if skipping := [one for one in slides if one.skips_glass]:
        sentences.append(f"Glass and ink were detected and skipped{on(skipping)}.")
    if ran := Counter(" and ".join(one.precisions) for one in slides if one.precisions):
        sentences.append(f"The model ran at a precision of {_with_counts(ran, ran.total())}.")
    sentences.append(
        f"Pixels were called tumor above a probability of {values(lambda s: f'{s.threshold:g}')}."
    )
    if least := max(one.min_area_mm2 for one in slides):
        sentences.append(f"Regions under {least:g} mm² were left out of the tumor area.")
    if lessons := Counter(one.lesson for one in slides if one.lesson):
        sentences.append(
            "The mask was refined by a classifier on the model's features, taught with marks on "
            f"the tissue: the lesson {_with_counts(lessons, len(slides))}."
        )
    if classes := dict.fromkeys(name for one in slides for name in one.classes):
        having = [one for one in slides if one.classes]
        sentences.append(f"Tissue was classed as {_joined(classes)}{on(having)}.")
    if guessed := dict.fromkeys(name for one in slides for name in one.guessed_classes):
        guessing = [one for one in slides if one.guessed_classes]
        sentences.append(f"The model guessed {_joined(guessed)} with no marks{on(guessing)}.")
    if edited := [one.edits for one in slides if one.edits]:
        edits = counted(sum(edited), "manual edit{s}")
        sentences.append(f"The mask was corrected with {edits}{on(edited)}.")
    else:
        sentences.append("No manual edit was made to the mask.")
    return " ".join([*sentences, *_measuring(slides), *_gaps(slides), *closing, _citation(slides)])


def _windows(one: MethodFacts) -> str:
    return (
        f"{one.model_mpp:g} µm per pixel and analysed in windows of {one.window} pixels with a "
        f"stride of {one.stride}"
    )


def _resolutions(slides: Sequence[MethodFacts]) -> str:
    finest, coarsest = (f"{end(one.slide_mpp for one in slides):.3g}" for end in (min, max))
    return finest if finest == coarsest else f"{finest} to {coarsest}"


def _measuring(slides: Sequence[MethodFacts]) -> list[str]:
    """Each sentence once, in its place, with its number of slides unless it holds for all."""
    split = (one.measuring.removesuffix(".").split(". ") for one in slides)
    counts = Counter(placed for sentences in split for placed in enumerate(sentences))
    return [
        _with_counts(Counter({sentence: counts[place, sentence]}), len(slides)) + "."
        for place, sentence in sorted(counts, key=lambda placed: (placed[0], -counts[placed]))
    ]


def _gaps(slides: Sequence[MethodFacts]) -> list[str]:
    gaps = Counter(one.status for one in slides if one.status != "complete")
    if not gaps:
        return []
    states = _with_counts(gaps, len(slides))
    return [f"The segmentation was {states}, so areas count only what was segmented."]


def _citation(slides: Sequence[MethodFacts]) -> str:
    is_older = any(one.software != SOFTWARE for one in slides)
    measured = f"Areas were measured with {SOFTWARE}. " * is_older
    return f"{measured}napari-evseg is an independent implementation of the method of “{PAPER}”."


def _with_counts(counts: Counter[str], total: int) -> str:
    commonest = counts.most_common(_MOST_NAMED)
    parts = [
        value if count == total else f"{value} ({counted(count, 'slide{s}')})"
        for value, count in commonest
    ]
    if rest := counts.total() - sum(count for _, count in commonest):
        parts.append(f"others ({counted(rest, 'slide{s}')})")
    return _joined(parts)


def _joined(names: Iterable[str]) -> str:
    *first, last = names
    return f"{', '.join(first)} and {last}" if first else last
