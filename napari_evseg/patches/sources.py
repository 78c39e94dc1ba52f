"""What a person labelled on a slide: a result's corrections, or an annotation file."""

import os
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from napari_evseg.example.mark import TITLE
from napari_evseg.patches.classes import ClassChoice, labels_of
from napari_evseg.results.library import slide_of
from napari_evseg.results.result import open_result
from napari_evseg.shapes.account import AnnotationFile, ShapeNames, class_key, listed
from napari_evseg.shapes.annotations import SUFFIXES, read_annotation_file, refuse_other_formats
from napari_evseg.slides.opening import open_slide
from napari_evseg.slides.slide import Slide
from napari_evseg.slides.tissue import detect_tissue
from napari_evseg.store.log import Corrections
from napari_evseg.store.store import is_result
from src_models.errors import EvsegError
from src_models.support.progress import Steps, staged
from src_models.windows import Pixels


@dataclass(frozen=True)
class Choices:
    """What the user said about how to read the slides and their annotation files."""

    tumor_classes: Sequence[str] = ()
    ignored_classes: Sequence[str] = ()
    rest_is_background: bool | None = None
    mpp: float | None = None
    slides: Sequence[str | os.PathLike[str]] = ()
    """Where the results' slides may be, if they have moved."""
    series: int | str | None = None
    """Which scan the annotations were drawn on, in files that hold several."""


@dataclass(frozen=True)
class LabelSource:
    """A corrected result, or a slide with its annotation files."""

    path: str
    annotations: tuple[Path, ...] = ()
    """The slide's annotation files. A result has none."""


@dataclass(frozen=True)
class LabelledSlide:
    """An open slide with its labels, ready to be cut into patches."""

    slide: Slide
    labels: Corrections
    kinds: Pixels
    """The tissue map."""
    rest_is_background: bool
    read: Sequence[str] = ()
    """What its annotation files held, a line for each."""
    warnings: Sequence[str] = ()


def find_sources(arguments: Sequence[str]) -> list[LabelSource]:
    """Pair the paths that the user gave into sources.

    An annotation file belongs to the slide of its name, or else to the slide before it.
    """
    for argument in arguments:
        refuse_other_formats(argument)
    files = [Path(one) for one in arguments if one.lower().endswith(SUFFIXES)]
    paired: dict[str, list[Path]] = {one: [] for one in arguments if Path(one) not in files}
    slides, last = [one for one in paired if not is_result(Path(one))], None
    for argument in arguments:
        if argument in paired:
            last = argument if argument in slides else None
            continue
        namesakes = [slide for slide in slides if _is_named_after(Path(argument), slide)]
        owner = namesakes[0] if len(namesakes) == 1 else last
        if owner is None:
            raise EvsegError(f"{argument}: belongs to no slide. Give it right after its slide.")
        paired[owner].append(Path(argument))
    for slide in slides:
        if not paired[slide]:
            with open_slide(slide) as opened:  # A file that is no slide is refused as that.
                _refuse_example(slide, opened)
            beside = Path(slide).parent.glob("*")
            paired[slide] = sorted(file for file in beside if _is_named_after(file, slide))
            if len(paired[slide]) != 1:
                raise EvsegError(
                    f"{slide}: has {len(paired[slide]) or 'no'} annotation files of its name. "
                    "Give its annotation file right after it."
                )
    return [LabelSource(path, tuple(dict.fromkeys(found))) for path, found in paired.items()]


def check_choices(sources: list[LabelSource], choices: Choices) -> None:
    """Refuse missing or misspelt class names early, since they would make tumor background."""
    names: set[ShapeNames] = set()
    for source in filter(lambda source: source.annotations, sources):
        with open_slide(source.path, mpp=choices.mpp, series=choices.series) as slide:
            files = _read_files(source, slide, choices)
        names |= {one.names for file in files for one in file.annotations}
    if not names:
        return
    first = next(file for source in sources for file in source.annotations)
    classes = f"The classes are: {listed(map(str, names))}."
    if not choices.tumor_classes or choices.rest_is_background is None:
        raise EvsegError(
            f"{first}: say which classes are tumor with --tumor-class, and what other tissue "
            f"is with --unannotated background or --unannotated ignore. {classes}"
        )
    keys = {key for one in names for key in one.keys}
    for name in (*choices.tumor_classes, *choices.ignored_classes):
        if class_key(name) not in keys:
            raise EvsegError(f"{first}: no annotation has the class {name}. {classes}")


def read_source(source: LabelSource, choices: Choices) -> Steps[LabelledSlide]:
    """Open a source's slide and read its labels. The caller closes the slide."""
    if not source.annotations:
        result = open_result(source.path)
        if not (slide := slide_of(result.path, choices.slides)):
            raise EvsegError(
                f"{result.provenance.slide.path}: the slide of {result.path.name} is not there "
                "any more. Open it, or say where it is (--slide)."
            )
        with ExitStack() as on_failure:
            _refuse_example(source.path, on_failure.enter_context(slide))
            labels, kinds = result.store.log.read(), result.store.cells
            labelled = LabelledSlide(slide, labels, kinds, rest_is_background=False)
            on_failure.pop_all()
        return labelled
    with ExitStack() as on_failure:
        slide = on_failure.enter_context(
            open_slide(source.path, mpp=choices.mpp, series=choices.series)
        )
        classes = ClassChoice(choices.tumor_classes, choices.ignored_classes)
        rest_is_background = bool(choices.rest_is_background)
        files = _read_files(source, slide, choices)
        labels, read, warnings = labels_of(files, classes, rest_is_background)
        warnings += [f"{source.path}: {note}" for note in slide.notes]
        yield from staged("Building a pyramid", slide.tiles.prepare())
        tissue = yield from staged("Finding tissue", detect_tissue(slide))
        on_failure.pop_all()
    return LabelledSlide(slide, labels, tissue.kinds, rest_is_background, read, warnings)


def _read_files(source: LabelSource, slide: Slide, choices: Choices) -> list[AnnotationFile]:
    _refuse_example(source.path, slide)
    if slide.scenes and choices.series is None:
        raise EvsegError(
            f"{source.path}: holds several scans ({'; '.join(map(str, slide.scenes[:8]))}). "
            "Say with --series which of them the annotations were drawn on."
        )
    slide.known_pixel_size()
    remedy = "If the slide has no tumor, outline its tissue and give that another class."
    return [
        read_annotation_file(file, slide, as_labels=True, remedy=remedy)
        for file in source.annotations
    ]


def _refuse_example(source: str, slide: Slide) -> None:
    if slide.is_example:
        raise EvsegError(
            f"{source}: is the {TITLE}, and nothing is trained on it. Use a real slide."
        )


def _is_named_after(file: Path, slide: str) -> bool:
    name = Path(slide).name.casefold()
    stem = Path(name).stem
    return any(
        file.name.casefold() == start + suffix
        for start in (name, stem, stem.removesuffix(".ome"))
        for suffix in SUFFIXES
    )
