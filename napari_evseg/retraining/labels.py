"""A slide's labels: a result's marks or reviewed mask, outlines, or a diagnosis."""

import os
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

from napari_evseg.annotations.class_names import ClassChoice, may_be_tumor
from napari_evseg.annotations.contents import (
    AnnotationFile,
    ShapeNames,
    listed,
)
from napari_evseg.annotations.files import read_annotation_file
from napari_evseg.measurements.reference import labels_of
from napari_evseg.result.editing import NO_TUMOR_TOOL
from napari_evseg.result.library import slide_of
from napari_evseg.result.mask import Mask
from napari_evseg.result.records.corrections import Corrections
from napari_evseg.result.result import Result, open_result
from napari_evseg.slides.example.mark import TITLE
from napari_evseg.slides.opening import open_slide
from napari_evseg.slides.slide import Slide
from napari_evseg.slides.tissue import detect_tissue
from src_models.errors import EvsegError
from src_models.support.progress import Steps, staged
from src_models.windows import Pixels


@dataclass(frozen=True)
class LabelChoices:
    """What the user said about how to read the slides and their annotation files."""

    classes: ClassChoice = field(default_factory=ClassChoice)
    rest_is_background: bool | None = None
    """Whether tissue outside all outlines is not tumor. For a list's slides, the default is no."""
    mpp: float | None = None
    slides: Sequence[str | os.PathLike[str]] = ()
    """Where the results' slides may be, if they have moved."""
    series: int | str | None = None
    """Which scan the annotations were drawn on, in files that hold several."""


@dataclass(frozen=True)
class LabelSource:
    """A result, a slide with its annotation files, or a slide that is known to have no tumor."""

    path: str
    annotations: tuple[Path, ...] = ()
    is_benign: bool = False
    has_passed: bool = False
    """Whether it is a result whose review passed, so that its whole mask is taken as right."""
    origin: str = ""
    """Where it is listed, as in "line 3 of slides.csv". The fields below come from that line."""
    mpp: float | None = None
    series: str | None = None
    case: str = ""
    organ: str = ""
    group: str = ""
    """The list's `source` column."""

    @property
    def is_result(self) -> bool:
        return not (self.annotations or self.is_benign)


@dataclass(frozen=True)
class LabelledSlide:
    """An open slide with its labels, ready to be cut into patches."""

    slide: Slide
    labels: Corrections
    kinds: Pixels
    """The tissue map."""
    rest_is_background: bool = False
    is_wholly_labelled: bool = False
    """Whether one verdict labels all its tissue. Only some of its patches are then cut."""
    result: Result | None = None
    """The result that the labels come from, if they do."""
    passed_mask: Mask | None = None
    """A reviewed mask, which labels all that no mark does."""
    read: Sequence[str] = ()
    """What its annotation files held, a line for each."""
    warnings: Sequence[str] = ()


def check_choices(sources: list[LabelSource], choices: LabelChoices) -> None:
    """Refuse wrong class names and contradicting labels before any slide is cut."""
    classes, annotated = choices.classes, [source for source in sources if source.annotations]
    found: dict[Path, set[ShapeNames]] = {}
    for source in annotated:
        with _open(source, choices) as slide:
            files = _read_files(source, slide, choices)
        own = found[source.annotations[0]] = {a.names for file in files for a in file.annotations}
        if source.is_benign and any(_suggests_tumor(names, classes) for names in own):
            raise EvsegError(
                f'{source.origin}: says "no tumor", but {source.annotations[0]} outlines tumor. '
                "Correct one of them."
            )
    if not found:
        return
    first, names = next(iter(found)), set[ShapeNames]().union(*found.values())
    if choices.rest_is_background is None and not all(source.origin for source in annotated):
        raise EvsegError(
            f"{first}: say what the tissue outside the annotations is, with --unannotated "
            "background or --unannotated ignore. Name the classes that are tumor with "
            f"--tumor-class. The classes are: {listed(map(str, names))}."
        )
    unclear = (file for file, own in found.items() if "unknown" in map(classes.role_of, own))
    classes.check(names, next(unclear, first))


def _suggests_tumor(names: ShapeNames, classes: ClassChoice) -> bool:
    role = classes.role_of(names)
    return role == "tumor" or (role == "unknown" and may_be_tumor(str(names)))


def read_source(source: LabelSource, choices: LabelChoices) -> Steps[LabelledSlide]:
    """Open a source's slide and read its labels. The caller closes the slide."""
    if source.is_result:
        return _read_result(source, choices)
    with ExitStack() as on_failure:
        slide = on_failure.enter_context(_open(source, choices))
        rest_is_background = source.is_benign or bool(choices.rest_is_background)
        files = _read_files(source, slide, choices)
        labels, read, warnings = labels_of(files, choices.classes, rest_is_background)
        warnings += [f"{source.path}: {note}" for note in slide.notes]
        yield from staged("Building a pyramid", slide.tiles.prepare())
        tissue = yield from staged("Finding tissue", detect_tissue(slide))
        on_failure.pop_all()
    return LabelledSlide(
        slide,
        labels,
        tissue.kinds,
        rest_is_background,
        is_wholly_labelled=source.is_benign,
        read=read,
        warnings=warnings,
    )


def _read_result(source: LabelSource, choices: LabelChoices) -> LabelledSlide:
    result = open_result(source.path)
    if not (slide := slide_of(result.path, choices.slides)):
        raise EvsegError(
            f"{result.provenance.slide.path}: the slide of {result.path.name} is not there "
            "any more. Open it, or say where it is (--slide)."
        )
    with ExitStack() as on_failure:
        refuse_example(source.path, on_failure.enter_context(slide))
        labels = result.read_log()
        is_benign = any(edit.tool == NO_TUMOR_TOOL for edit in labels.active)
        labelled = LabelledSlide(
            slide,
            labels,
            result.tissue.cells,
            is_wholly_labelled=is_benign or source.has_passed,
            result=result,
            passed_mask=result.mask_at() if source.has_passed else None,
        )
        on_failure.pop_all()
    return labelled


def _open(source: LabelSource, choices: LabelChoices) -> Slide:
    series = source.series or choices.series
    return open_slide(source.path, mpp=source.mpp or choices.mpp, series=series)


def _read_files(source: LabelSource, slide: Slide, choices: LabelChoices) -> list[AnnotationFile]:
    refuse_example(source.path, slide)
    if slide.scenes and (source.series or choices.series) is None:
        raise EvsegError(
            f"{source.path}: holds several scans ({'; '.join(map(str, slide.scenes[:8]))}). "
            "Say with --series which of them is labelled."
        )
    slide.known_pixel_size()
    remedy = 'If the slide has no tumor, give it in a list, with the label "no tumor".'
    return [
        read_annotation_file(file, slide, as_labels=True, remedy=remedy)
        for file in source.annotations
    ]


def refuse_example(source: str, slide: Slide) -> None:
    if slide.is_example:
        raise EvsegError(
            f"{source}: is the {TITLE}, and nothing is trained on it. Use a real slide."
        )
