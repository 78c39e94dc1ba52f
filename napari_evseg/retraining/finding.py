"""From the paths that the user gave to the slides and results that hold labels."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from napari_evseg.annotations.contents import counted, listed
from napari_evseg.annotations.files import SUFFIXES, refuse_other_formats
from napari_evseg.cohort.cohort import Cohort, is_cohort
from napari_evseg.cohort.listing import LISTS, ListedSlide, list_slides
from napari_evseg.cohort.reviews import passed_in
from napari_evseg.result.library import is_result
from napari_evseg.retraining.labels import LabelSource, refuse_example
from napari_evseg.retraining.training_access import import_training
from napari_evseg.slides.opening import open_slide
from src_models.errors import EvsegError
from src_models.support.spreadsheet import keyword

OnNote = Callable[[str], None]


def means_slides(path: Path) -> bool:
    """Whether a path is a list of slides, a result or a cohort, and so no folder of patches."""
    return _is_list(str(path)) or is_result(path) or (path.is_dir() and is_cohort(path))


def find_sources(arguments: Sequence[str], on_note: OnNote) -> list[LabelSource]:
    """Turn the paths into sources. `on_note` is told of each slide that is passed over."""
    sources, others = [], []
    for argument in arguments:
        if _is_list(argument):
            sources += _in_list(argument, on_note)
        elif not is_result(Path(argument)) and means_slides(Path(argument)):
            sources += _in_cohort(Path(argument))
        else:
            others.append(argument)
    given = _paired(others)
    folders = {Path(source.path).resolve().parent for source in given if source.is_result}
    passed = {path for folder in folders for path in passed_in(folder)}
    return sources + [
        replace(source, has_passed=Path(source.path).resolve() in passed) for source in given
    ]


def _is_list(argument: str) -> bool:
    return argument.lower().endswith(LISTS)


def _in_cohort(folder: Path) -> list[LabelSource]:
    rows = [row for row in Cohort(folder).rows() if row.review == "pass"]
    if not rows:
        raise EvsegError(
            f"{folder}: has no slide whose review passed on the mask that it has now. "
            "Pass some in the Cohort step, or name single results that have marks."
        )
    return [_described(LabelSource(str(r.result), has_passed=True), r.columns) for r in rows]


def _in_list(path: str, on_note: OnNote) -> list[LabelSource]:
    slides = list_slides([path], on_note)
    sources = [_listed_source(slide, Path(path)) for slide in slides]
    if bare := [source for source in sources if not (source.annotations or source.is_benign)]:
        if len(bare) == len(sources):
            raise EvsegError(
                f'{path}: has no slide with outlines, and none whose label column says "no tumor".'
            )
        on_note(
            f"{path}: passed over {counted(len(bare), 'slide{s}')} with neither outlines nor the "
            f'label "no tumor" ({listed(Path(source.path).name for source in bare)}).'
        )
    return [source for source in sources if source.annotations or source.is_benign]


def _listed_source(slide: ListedSlide, path: Path) -> LabelSource:
    if slide.fault:
        raise EvsegError(slide.fault)
    cells = {keyword(column): cell for column, cell in slide.columns.items()}
    label = import_training().label_named(stated := cells.get("label", ""))
    # A slide that is listed twice has a numbered column for each cell that differs.
    if (again := cells.get("label (2)")) is not None:
        raise EvsegError(
            f"{slide.origin}: labels its slide {stated!r}, and another line {again!r}. Keep one."
        )
    if stated and not label:
        raise EvsegError(
            f'{slide.origin}: has the label {stated!r}, which is not known. Write "no tumor" or '
            '"tumor", or leave it empty.'
        )
    if isinstance(slide.place, Path) and not os.path.exists(slide.place):
        raise EvsegError(f"{slide.origin}: names {slide.place}, which does not exist.")
    named = cells.get("outlines", "").replace("\\", "/")
    files = [path.parent / named] if named else _namesakes(str(slide.place))
    source = LabelSource(
        str(slide.place),
        tuple(files),
        is_benign=label == "no tumor",
        origin=slide.origin,
        mpp=slide.mpp,
        series=slide.series,
    )
    return _described(source, slide.columns)


def _described(source: LabelSource, columns: Mapping[str, str]) -> LabelSource:
    cells = {keyword(column): cell for column, cell in columns.items()}
    case = cells.get("patient") or cells.get("case", "")
    return replace(source, case=case, organ=cells.get("organ", ""), group=cells.get("source", ""))


def _paired(arguments: Sequence[str]) -> list[LabelSource]:
    """Give each annotation file to the slide of its name, or else to the slide before it."""
    for argument in arguments:
        refuse_other_formats(argument)
    files = [Path(name) for name in arguments if name.lower().endswith(SUFFIXES)]
    paired: dict[str, list[Path]] = {name: [] for name in arguments if Path(name) not in files}
    slides, last = [name for name in paired if not is_result(Path(name))], None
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
                refuse_example(slide, opened)
            paired[slide] = _namesakes(slide)
            if len(paired[slide]) != 1:
                raise EvsegError(
                    f"{slide}: has {len(paired[slide]) or 'no'} annotation files of its name. "
                    "Give its annotation file right after it."
                )
    return [LabelSource(path, tuple(dict.fromkeys(found))) for path, found in paired.items()]


def _namesakes(slide: str) -> list[Path]:
    """Return the annotation files beside a slide that have its name."""
    return sorted(file for file in Path(slide).parent.glob("*") if _is_named_after(file, slide))


def _is_named_after(file: Path, slide: str) -> bool:
    name = Path(slide).name.casefold()
    stem = Path(name).stem
    return any(
        file.name.casefold() == start + suffix
        for start in (name, stem, stem.removesuffix(".ome"))
        for suffix in SUFFIXES
    )
