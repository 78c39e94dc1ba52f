"""What a person labelled on a slide: a result's corrections, or an annotation file."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from napari_evseg.corrections.log import Change, Corrections, Entry, Label
from napari_evseg.progress import Steps, staged
from napari_evseg.results.library import slide_of
from napari_evseg.results.store import Store, is_result
from napari_evseg.shapes.annotations import SUFFIXES, Annotation, class_key, read_annotations
from napari_evseg.slides.opening import open_slide
from napari_evseg.slides.slide import Slide
from napari_evseg.slides.tissue import detect_tissue
from src_models.errors import EvsegError
from src_models.windows import Pixels

UNCLASSIFIED = "unclassified"


@dataclass(frozen=True)
class Choices:
    tumor_classes: Sequence[str] = ()
    ignored_classes: Sequence[str] = ()
    rest_is_background: bool | None = None
    mpp: float | None = None
    slides: Sequence[str | os.PathLike[str]] = ()
    """Where the results' slides may be, if they have moved."""


@dataclass(frozen=True)
class Source:
    path: str
    annotations: tuple[Path, ...] = ()
    """A result has none."""


@dataclass(frozen=True)
class Labelled:
    slide: Slide
    labels: Corrections
    kinds: Pixels
    """The tissue map."""
    rest_is_background: bool


def find_sources(arguments: Sequence[str]) -> list[Source]:
    """An annotation file belongs to the slide of its name, or else to the slide before it."""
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
            open_slide(slide).close()  # A file that is no slide is refused as that.
            beside = Path(slide).parent.glob("*")
            paired[slide] = sorted(file for file in beside if _is_named_after(file, slide))
            if len(paired[slide]) != 1:
                raise EvsegError(
                    f"{slide}: has {len(paired[slide]) or 'no'} annotation files of its name. "
                    "Give its GeoJSON or XML file right after it."
                )
    return [Source(path, tuple(dict.fromkeys(found))) for path, found in paired.items()]


def check_choices(sources: list[Source], choices: Choices) -> None:
    """Before any slow work. A class that is misspelt must not turn tumor into background."""
    files = [file for source in sources for file in source.annotations]
    if not files:
        return
    names = {one.label or UNCLASSIFIED for file in files for one in read_annotations(file, (0, 0))}
    listed = f"The classes are: {', '.join(sorted(names)[:20]) or 'none'}."
    if not choices.tumor_classes or choices.rest_is_background is None:
        raise EvsegError(
            f"{files[0]}: say which classes are tumor with --tumor-class, and what other tissue "
            f"is with --unannotated background or --unannotated ignore. {listed}"
        )
    keys = {key for name in names for key in _keys(name)}
    for name in (*choices.tumor_classes, *choices.ignored_classes):
        if class_key(name) not in keys:
            raise EvsegError(f"{files[0]}: no annotation has the class {name}. {listed}")


def read_source(source: Source, choices: Choices) -> Steps[Labelled]:
    """The caller closes the slide."""
    if not source.annotations:
        store = Store(Path(source.path))
        if not (slide := slide_of(store.path, choices.slides)):
            raise EvsegError(
                f"{store.provenance.slide.path}: the slide of {store.path.name} is not there any "
                "more. Open it, or say where it is with --slide."
            )
        return Labelled(slide, store.log.read(), store.cells, rest_is_background=False)
    slide = open_slide(source.path, mpp=choices.mpp)
    slide.known_pixel_size()
    found = [one for f in source.annotations for one in read_annotations(f, slide.origin_level0)]
    if found and all(x > slide.width or y > slide.height for x, y, *_ in _bounds(found)):
        raise EvsegError(
            f"{source.annotations[0]}: its shapes lie outside {slide.path.name}. "
            "Give the annotations of that slide."
        )
    # A shape that is drawn inside another lies on top.
    found.sort(key=lambda one: -one.area.area)
    changes = tuple(Change.of(_label(one, choices), one.area) for one in found)
    yield from staged("Building a pyramid", slide.tiles.prepare())
    tissue = yield from staged("Finding tissue", detect_tissue(slide))
    labels = Corrections([Entry(action="edit", changes=changes)])
    return Labelled(slide, labels, tissue.kinds, bool(choices.rest_is_background))


def _bounds(annotations: list[Annotation]) -> list[tuple[float, ...]]:
    return [one.area.bounds for one in annotations]


def _label(annotation: Annotation, choices: Choices) -> Label:
    keys = _keys(annotation.label or UNCLASSIFIED)
    if keys & set(map(class_key, choices.ignored_classes)):
        return "ignore"
    if keys & set(map(class_key, choices.tumor_classes)):
        return "tumor"
    return "ignore" if keys & {"ignore", UNCLASSIFIED} else "background"


def _keys(name: str) -> set[str]:
    """`Tumor: Positive` is Tumor too."""
    return {class_key(name), class_key(name.partition(":")[0])}


def _is_named_after(file: Path, slide: str) -> bool:
    name = Path(slide).name.casefold()
    stem = Path(name).stem
    return any(
        file.name.casefold() == start + suffix
        for start in (name, stem, stem.removesuffix(".ome"))
        for suffix in SUFFIXES
    )
