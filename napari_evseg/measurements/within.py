"""Outlines to measure in, from an annotation file or from a program."""

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import shapely

from napari_evseg.annotations.contents import (
    Annotation,
    Omission,
    class_key,
    counted,
    listed,
    plain_name,
    united,
)
from napari_evseg.annotations.files import OffTheSlide, read_annotation_file
from napari_evseg.annotations.geometry import area_of
from napari_evseg.measurements.bed import BED_NAME
from napari_evseg.result.records.provenance import SlideIdentity
from napari_evseg.result.result import Result
from src_models.errors import EvsegError

Shapes: TypeAlias = (
    str
    | os.PathLike[str]
    | shapely.Geometry
    | Sequence[shapely.Geometry]
    | Mapping[str, shapely.Geometry]
)
"""An annotation file, or shapes as x and y in level-0 pixels, by their names if they have any."""
MAX_OUTLINES = 100_000


@dataclass(frozen=True)
class Outline:
    """A named area to measure in, as x and y in level-0 pixels."""

    name: str
    area: shapely.Geometry
    label: str = ""
    """The class that its file gave it."""


def outlines_from(shapes: Shapes, result: Result) -> tuple[list[Outline], list[str]]:
    """Return an outline for each shape, with a name of its own, and notes for the user."""
    slide = result.provenance.slide
    if isinstance(shapes, str | os.PathLike):
        source, (outlines, notes) = Path(shapes), _read(Path(shapes), result)
    else:
        source, outlines, notes = result.path, _given(shapes, result), []
    if len(outlines) > MAX_OUTLINES:
        raise EvsegError(
            f"{source}: has {len(outlines):,} shapes, and {MAX_OUTLINES:,} is the most. "
            "Give cells as a table of their centres (--spots, or measure_spots in Python)."
        )
    outlines = _numbered(outlines)
    # Shapes that were traced on the mask's grid may overhang the slide by one of its pixels.
    whole = shapely.box(0, 0, slide.width, slide.height).buffer(max(result.frame.downsample))
    if names := [
        plain_name(outline.name) for outline in outlines if not whole.covers(outline.area)
    ]:
        notes.append(
            f"Partly off the slide: {counted(len(names), 'shape{s}')} ({listed(names)}). "
            + units_hint(slide)
        )
    return outlines, notes


def bed_from(shapes: Shapes, result: Result) -> tuple[shapely.Geometry, list[str]]:
    """Unite the shapes that are called Tumor bed, or all if none is. Return notes with it."""
    outlines, notes = outlines_from(shapes, result)
    beds = [
        outline
        for outline in outlines
        if class_key(outline.label or outline.name).startswith(class_key(BED_NAME))
    ]
    kinds = {outline.label or "unclassified" for outline in outlines}
    if beds and len(beds) < len(outlines):
        others = counted(len(outlines) - len(beds), "other shape{s}")
        notes.append(f"Only what is called Tumor bed is the bed. Left out: {others}.")
    elif not beds and len(kinds) > 1:
        notes.append(
            f"Shapes of several classes are joined into the bed ({listed(map(plain_name, kinds))})."
            " To use only some, give those the class Tumor bed."
        )
    return united([outline.area for outline in beds or outlines]), notes


def front_from(shapes: Shapes, result: Result) -> tuple[list[shapely.LineString], list[str]]:
    """Return the lines whose class has the word front, or all if none has, and notes with them."""
    slide, notes = result.provenance.slide, []
    if isinstance(shapes, str | os.PathLike):
        source = Path(shapes)
        found = read_annotation_file(source, slide.frame_for(result.path), as_lines=True).open_lines
        fronts = [line for line, names in found if "front" in class_key(str(names))]
        lines = fronts or [line for line, _ in found]
        if others := len(found) - len(lines):
            notes.append(f"Not called a front, and so left out: {counted(others, 'line{s}')}.")
    else:
        source, given = result.path, shapes.values() if isinstance(shapes, Mapping) else shapes
        parts = shapely.get_parts(given if isinstance(given, shapely.Geometry) else list(given))
        lines = [part for part in parts if isinstance(part, shapely.LineString)]
    if not any(line.length for line in lines):
        raise EvsegError(f"{source}: no line was given for the front. Draw it as an open line.")
    whole = shapely.box(0, 0, slide.width, slide.height)
    clipped = shapely.get_parts(shapely.clip_by_rect(lines, *whole.bounds))
    if not (on_slide := [line for line in clipped if line.length]):
        raise EvsegError(f"{source}: the front's lines lie off the slide. {units_hint(slide)}")
    if missing := np.count_nonzero(~shapely.intersects(lines, whole)):
        notes.append(f"Off the slide: {counted(int(missing), 'line{s}')}. {units_hint(slide)}")
    return on_slide, notes


def units_hint(slide: SlideIdentity) -> str:
    """Say what usually puts shapes or spots off the slide."""
    return (
        "That usually means other units, or another slide: x and y must be level-0 pixels of "
        f"{slide.name}, which has {slide.width:,} x {slide.height:,}."
    )


def _read(path: Path, result: Result) -> tuple[list[Outline], list[str]]:
    slide = result.provenance.slide
    try:
        file = read_annotation_file(path, slide.frame_for(result.path))
    except OffTheSlide:
        raise EvsegError(f"{path}: its shapes lie off the slide. {units_hint(slide)}") from None
    notes = [f"{path.name}: {warning}" for warning in file.warnings]
    if any(reason is Omission.OUTSIDE for reason, _ in file.left_out):
        notes[0] += f" Shapes lie off the slide. {units_hint(slide)}"
    return [Outline(_name_of(drawn), drawn.area, drawn.label) for drawn in file.annotations], notes


def _name_of(annotation: Annotation) -> str:
    names = annotation.names
    own = str(annotation.metadata.get("name") or "").strip()
    return own or names.remark or names.label or next(iter(names.aliases), "")


def _given(shapes: Shapes, result: Result) -> list[Outline]:
    slide, outlines = result.provenance.slide, []
    whole = shapely.box(0, 0, slide.width, slide.height)
    listing: Any = [shapes] if isinstance(shapes, shapely.Geometry) else shapes
    named = listing.items() if isinstance(listing, Mapping) else (("", shape) for shape in listing)
    for number, (name, shape) in enumerate(named, 1):
        called = f"{result.path}: the shape {plain_name(str(name)) or number}"
        if not isinstance(shape, shapely.Geometry) or (area := area_of(shape)).is_empty:
            raise EvsegError(f"{called} encloses no area. Give a polygon.")
        if not whole.intersects(area):
            raise EvsegError(f"{called} lies off the slide. {units_hint(slide)}")
        outlines.append(Outline(str(name), area))
    if not outlines:
        raise EvsegError(f"{result.path}: no shape was given. Give at least one polygon.")
    return outlines


def _numbered(outlines: list[Outline]) -> list[Outline]:
    """Number the outlines that have no name or share one, so that each row can be told apart."""
    taken, last = Counter(outline.name for outline in outlines), Counter[str]()
    numbered = []
    for outline in outlines:
        name = outline.name
        while not name or taken[name] > (name == outline.name):
            last[outline.name] += 1
            name = f"{outline.name or 'Shape'} {last[outline.name]}"
        taken[name] += name != outline.name
        numbered.append(Outline(name, outline.area, outline.label))
    return numbered
