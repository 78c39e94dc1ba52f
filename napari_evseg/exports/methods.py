"""The methods paragraph of a slide or a cohort, written from what its results record."""

import json
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path, PureWindowsPath
from typing import Self

from napari_evseg.annotations.contents import counted
from napari_evseg.exports.contents import ExportContents
from napari_evseg.measurements.record import Measurements
from napari_evseg.result.records.provenance import ModelIdentity, Settings
from napari_evseg.result.records.status import Status
from src_models.errors import EvsegError
from src_models.evseg.bundle import EVIDENCE, SHIPPED, SPLIT, open_bundle, shipped_name
from src_models.support.release import SOFTWARE
from src_models.support.stored import Record

PAPER = (
    "Improving Cross-Organ Generalization in Histopathology Segmentation via Evidence-Guided "
    "Vision–Language Query Decoding"
)
_MOST_NAMED = 4
_DATA_NAMES = {
    "atlas": "Patoloji Atlası (with model-labelled outlines)",
    "brca-m2c": "BRCA-M2C",
    "brecahad": "BreCaHAD",
    "endometrium": "the endometrial images of Sun et al.",
    "her2st-c": "her2st",
    "nct-crc": "NCT-CRC",
    "ocdc": "OCDC",
    "oscc": "the oral images of Rahman et al.",
    "osteosarcoma": "the osteosarcoma images of Leavey et al.",
    "pcam": "PatchCamelyon",
}
"""The public names of the starters' data, by the first word of their `source`."""


class MethodFacts(Record):
    """How one result was made. It names no path, since a report is meant to be passed on."""

    status: Status
    software: str
    model: str
    """The model in words, with its kind and its fingerprint."""
    model_sentences: tuple[str, ...]
    """What else a reader must know of the model."""
    follows_paper: bool
    slide_mpp: float
    windows: str
    skips_glass: bool
    precisions: tuple[str, ...]
    threshold: float
    min_area_mm2: float
    lesson: str
    """Empty if no mark taught it."""
    classes: tuple[str, ...]
    guessed_classes: tuple[str, ...]
    """Only a lesson of an earlier release has these."""
    edits: int
    measuring: tuple[str, ...]
    """The sentences on the tumor bed and its margin."""

    @classmethod
    def of(cls, contents: ExportContents, measured: Measurements) -> Self:
        made, mask = contents.result.provenance, contents.mask
        model, runs = made.model, contents.result.read_runs()
        return cls(
            status=contents.status,
            software=made.software,
            model=_named(model),
            model_sentences=tuple(_about(model)),
            follows_paper=model.has_evidence,
            slide_mpp=made.slide.mpp,
            windows=_windows(made.settings),
            skips_glass=made.settings.detect_tissue,
            precisions=tuple(sorted({str(run["precision"]) for run in runs if "precision" in run})),
            threshold=contents.stamp.threshold,
            min_area_mm2=contents.stamp.min_area_mm2,
            lesson=str(mask.lesson) if mask.lesson and mask.lesson.marks else "",
            classes=tuple(tissue.name for tissue in mask.legend),
            guessed_classes=mask.lesson.guessed if mask.lesson else (),
            edits=len(mask.corrections.active),
            measuring=tuple(measured.method_sentences()),
        )


def methods_of(slides: Sequence[MethodFacts], closing: Sequence[str] = ()) -> str:
    """Write the paragraph. Where slides differ, each value is given with its number of slides.

    The sentences of `closing` come last but for what to cite.
    """
    if not slides:
        return " ".join(closing) or "No slide has been segmented."
    sentences = [*_segmenting(slides), *_refining(slides)]
    sentences += _merged([slide.measuring for slide in slides])
    if gaps := Counter(str(slide.status) for slide in slides if slide.status != Status.COMPLETE):
        states = _with_counts(gaps, len(slides))
        sentences.append(f"The segmentation was {states}, so areas count only what was segmented.")
    sentences += closing
    if any(slide.software != SOFTWARE for slide in slides):
        sentences.append(f"Areas were measured with {SOFTWARE}.")
    if ours := [slide for slide in slides if slide.follows_paper]:
        opening = "The" if len(ours) == len(slides) else f"On {len(ours):,} of the slides, the"
        sentences.append(
            f"{opening} network is based on the paper “{PAPER}”, of which napari-evseg is an "
            "independent implementation."
        )
    return " ".join(sentences)


def model_sentences(model: ModelIdentity) -> list[str]:
    """Name a model, with its encoder and its training data as far as they are known."""
    return [
        f"Tumor was segmented with {_named(model)}.",
        *_origin(model.source, model.mask_fingerprint),
    ]


def _named(model: ModelIdentity) -> str:
    kind = "model" if model.has_evidence else f"{model.kind or 'custom'} model"
    return f"the {kind} {model.name} (fingerprint {model.fingerprint[:8]})"


@cache
def _origin(source: str, fingerprint: str) -> tuple[str, ...]:
    """Read the encoder and the data from the model's folder, if that is at hand and unchanged."""
    shipped = shipped_name(fingerprint)
    folder, sentences = SHIPPED[shipped] if shipped else Path(source), []
    with suppress(EvsegError, OSError, ValueError):
        if (folder / EVIDENCE).exists() and (
            bundle := open_bundle(folder)
        ).fingerprint == fingerprint:
            sentences.append(f"Its image encoder is {_without_path(bundle.config.encoder.vision)}.")
            split = json.loads((folder / SPLIT).read_bytes())
            groups = (*split.get("training", ()), *split.get("inherited", ()))
            sources = {group.get("source") or "unnamed slides" for group in groups}
            if shipped:
                sources = {_DATA_NAMES.get(name.split()[0], name) for name in sources}
            if sources:
                sentences.append(f"It was trained on {_joined(sorted(sources, key=str.casefold))}.")
    return tuple(sentences)


def _without_path(encoder: str) -> str:
    path = PureWindowsPath(encoder)
    return path.name if path.anchor else encoder


def _about(model: ModelIdentity) -> Iterator[str]:
    """Say what the model was made from, and what decided the mask besides the paper's network."""
    yield from _origin(model.source, model.mask_fingerprint)
    if not model.has_evidence:
        noun = "class" if len(model.tumor_classes) == 1 else "classes"
        yield f"The model's {noun} {_quoted(model.tumor_classes)} counted as tumor."
    elif model.dense_share is None:
        yield "It was not recorded whether the model has a dense head beside the paper's."
    elif model.dense_share:
        effect = ", and so decided most of the mask" if model.dense_share > 0.5 else ""
        yield (
            "A dense convolutional head, which is not in the paper cited below, gave "
            f"{model.dense_share:.0%} of the tumor logit{effect}."
        )
    if model.class_names:
        yield f"The model also mapped {_joined(model.class_names)}."
    if model.encoder:
        yield (
            f"Features for teaching came from the encoder {_without_path(model.encoder)}, which "
            "has no part in the model's probability."
        )


def _windows(settings: Settings) -> str:
    return (
        f"{settings.mpp:g} µm per pixel and analysed in windows of {settings.window} pixels with a "
        f"stride of {settings.stride}"
    )


def _segmenting(slides: Sequence[MethodFacts]) -> Iterator[str]:
    """Say how the slides were run through the model."""

    def values(describe: Callable[[MethodFacts], str]) -> str:
        return _with_counts(Counter(map(describe, slides)), len(slides))

    what, images, were = f"{len(slides):,} H&E images", "The images", "were"
    if len(slides) == 1:
        what, images, were = "a whole-slide H&E image", "The image", "was"
    software, models = values(lambda slide: slide.software), values(lambda slide: slide.model)
    yield f"Tumor was segmented in {what} with {software}, using {models}."
    yield from _merged([slide.model_sentences for slide in slides])
    finest, coarsest = (f"{end(slide.slide_mpp for slide in slides):.3g}" for end in (min, max))
    resolution = finest if finest == coarsest else f"{finest} to {coarsest}"
    windows = values(lambda slide: slide.windows)
    yield f"{images}, at {resolution} µm per pixel, {were} resampled to {windows}."
    if skipping := [slide for slide in slides if slide.skips_glass]:
        yield f"Glass and ink were detected and skipped{_on(skipping, slides)}."
    if ran := Counter(" and ".join(slide.precisions) for slide in slides if slide.precisions):
        yield f"The model ran at a precision of {_with_counts(ran, ran.total())}."
    thresholds = values(lambda slide: f"{slide.threshold:g}")
    yield f"Pixels were called tumor above a probability of {thresholds}."


def _refining(slides: Sequence[MethodFacts]) -> Iterator[str]:
    """Say what was done to the model's masks."""
    if least := max(slide.min_area_mm2 for slide in slides):
        yield f"Regions under {least:g} mm² were left out of the tumor area."
    if lessons := Counter(slide.lesson for slide in slides if slide.lesson):
        yield (
            "The mask was refined by a classifier on the stored features, taught with marks on "
            f"the tissue: the lesson {_with_counts(lessons, len(slides))}."
        )
    if classed := [slide for slide in slides if slide.classes]:
        names = dict.fromkeys(name for slide in classed for name in slide.classes)
        yield f"Tissue was classed as {_joined(names)}{_on(classed, slides)}."
    if guessed := [slide for slide in slides if slide.guessed_classes]:
        names = dict.fromkeys(name for slide in guessed for name in slide.guessed_classes)
        yield f"The model guessed {_joined(names)} with no marks{_on(guessed, slides)}."
    if edited := [slide for slide in slides if slide.edits]:
        edits = counted(sum(slide.edits for slide in edited), "manual edit{s}")
        yield f"The mask was corrected with {edits}{_on(edited, slides)}."
    else:
        yield "No manual edit was made to the mask."


def _merged(texts: Sequence[Sequence[str]]) -> list[str]:
    """List each of the slides' sentences once, with its number of slides unless all have it."""
    counts = Counter(sentence for sentences in texts for sentence in sentences)
    places = {sentence: place for sentences in texts for place, sentence in enumerate(sentences)}
    return [
        _with_counts(Counter({sentence.removesuffix("."): counts[sentence]}), len(texts)) + "."
        for sentence in sorted(counts, key=lambda sentence: (places[sentence], -counts[sentence]))
    ]


def _on(chosen: Sequence[MethodFacts], slides: Sequence[MethodFacts]) -> str:
    return f" on {len(chosen):,} of the slides" if len(chosen) < len(slides) else ""


def _with_counts(counts: Counter[str], total: int) -> str:
    """List the commonest values, each with its number of slides unless that is the `total`."""
    commonest = counts.most_common(_MOST_NAMED)
    parts = [
        value if count == total else f"{value} ({counted(count, 'slide{s}')})"
        for value, count in commonest
    ]
    if rest := counts.total() - sum(count for _, count in commonest):
        parts.append(f"others ({counted(rest, 'slide{s}')})")
    return _joined(parts)


def _quoted(names: Iterable[str]) -> str:
    return _joined(f"“{name}”" for name in names)


def _joined(names: Iterable[str]) -> str:
    *first, last = names
    return f"{', '.join(first)} and {last}" if first else last
