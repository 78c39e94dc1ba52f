"""What an annotation file held, and the frame of the slide that it is laid on."""

from __future__ import annotations

import os
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum
from pathlib import Path
from typing import TYPE_CHECKING, Any

import shapely

if TYPE_CHECKING:
    from napari_evseg.slides.identity import OnGlass
    from napari_evseg.slides.slide import Slide

UNCLASSIFIED = "unclassified"
_BOTTOM_TO_TOP = "background", "tumor", "ignore"
"""How shapes that are equally large lie on each other."""
_MOST_LISTED, _LONGEST_NAME = 20, 60


@dataclass(frozen=True)
class Frame:
    """What laying annotations on a slide needs: its origin, size and resolution, if known."""

    origin: tuple[int, int] = (0, 0)
    """x and y of the scanned area's corner, from which QuPath and HALO count."""
    size: tuple[int, int] | None = None
    """Width and height of level 0."""
    pixel_size: tuple[float, float] | None = None
    """Microns per level-0 pixel, along y and x."""
    slide: str | os.PathLike[str] | None = None
    is_turned: bool = False
    """Whether the picture is shown otherwise than it is stored, as its orientation tag asks."""
    on_glass_nm: OnGlass | None = None
    """Where the scan lay on the glass, if that is known without the slide's file."""
    is_slide_lost: bool = False

    @classmethod
    def of(cls, slide: Slide) -> Frame:
        """Return the frame of an open slide."""
        size = slide.width, slide.height
        return cls(slide.origin_level0, size, slide.pixel_size, slide.path, slide.orientation != 1)


class Omission(Enum):
    """Why a shape is left out. Each value has a place for the plural."""

    DETECTION = "detection{s}"
    ANALYSIS = "shape{s} of an analysis layer"
    CORE = "TMA core{s}"
    POINT = "point{s}"
    MEASURE = "ruler{s} or arrow{s}"
    LINE = "open line{s}"
    EMPTY = "shape{s} with no area"
    LONE_HOLE = "hole{s} outside any outline"
    OUTSIDE = "shape{s} outside the slide"
    UNKNOWN = "shape{s} of an unknown kind"


@dataclass(frozen=True)
class ShapeNames:
    """All that a file calls a shape."""

    label: str = ""
    """Its class. Empty if it has none."""
    aliases: tuple[str, ...] = ()
    """Other names by which a user may choose it, such as its layer's number."""
    remark: str = ""
    """A text of its own that differs from its class, and so is shown beside it."""

    @property
    def group(self) -> str:
        """The name to choose it by."""
        return self.label or next(iter(self.aliases), UNCLASSIFIED)

    @property
    def keys(self) -> set[str]:
        """What a user may type to choose it. `Tumor: Positive` is Tumor too."""
        names = (self.label or UNCLASSIFIED, *self.aliases, str(self))
        return {class_key(part) for name in names for part in (name, name.partition(":")[0])}

    def __str__(self) -> str:
        return plain_name(f"{self.group} / {self.remark}" if self.remark else self.group)


@dataclass(frozen=True)
class Annotation:
    """One area that was read from a file, with its class and other names."""

    area: shapely.Geometry
    """Valid, as x and y in level-0 pixels."""
    names: ShapeNames = ShapeNames()
    metadata: Mapping[str, Any] = field(default_factory=dict)

    @property
    def label(self) -> str:
        return self.names.label


@dataclass(frozen=True)
class AnnotationFile:
    """The areas of one file on a slide, with an account of what was left out."""

    path: Path
    frame: Frame
    annotations: list[Annotation]
    left_out: Counter[tuple[Omission, str]]
    """How many shapes, for each reason and class."""
    open_lines: list[tuple[shapely.LineString, ShapeNames]]
    """Outlines that were never closed, so that what they were meant to enclose is not known."""
    notes: list[str]

    def what_was_read(
        self, role: Callable[[Annotation], str] = lambda _: "", stack: Sequence[Annotation] = ()
    ) -> str:
        """Say what was read in one sentence, by class and area. `role` words a shape's use.

        `stack` is as `stacked` gives it. What a shape of another use covers there does not count.
        """
        groups: dict[tuple[str, str], list[shapely.Geometry]] = defaultdict(list)
        uncovered = _uncovered(stack, list(map(role, stack)))
        for annotation in self.annotations:
            area = uncovered.get(id(annotation), annotation.area)
            groups[str(annotation.names), role(annotation)].append(area)
        largest = sorted(groups.items(), key=lambda group: -shapely.area(group[1]).sum())
        parts = [
            f"{name} ({counted(len(areas), 'shape{s}')}, {self.area_text(areas)}) {use}".strip()
            for (name, use), areas in largest[:_MOST_LISTED]
        ]
        rest: dict[str, list[shapely.Geometry]] = defaultdict(list)
        for (_, use), areas in largest[_MOST_LISTED:]:
            rest[use] += areas
        parts += [
            f"smaller classes ({counted(len(areas), 'shape{s}')}, {self.area_text(areas)}) {use}"
            for use, areas in rest.items()
        ]
        return f"Read {'; '.join(map(str.strip, parts))}."

    @property
    def warnings(self) -> list[str]:
        """Sentences on what was left out, or read in a way that should be checked."""
        reasons: dict[Omission, Counter[str]] = defaultdict(Counter)
        for (reason, name), count in self.left_out.items():
            reasons[reason][name] += count
        parts = [
            f"{counted(names.total(), reason.value)} ({listed(names)})"
            for reason, names in reasons.items()
        ]
        return [f"Left out {'; '.join(parts)}.", *self.notes] if parts else list(self.notes)

    def summary(self) -> str:
        return " ".join([self.what_was_read(), *self.warnings])

    def area_text(self, areas: Sequence[shapely.Geometry]) -> str:
        """Word the area that shapes cover, with its unit. Overlaps count once."""
        pixels = united(areas).area
        if self.frame.pixel_size is None:
            return f"{pixels:,.0f} pixels"
        mm2 = pixels * self.frame.pixel_size[0] * self.frame.pixel_size[1] / 1e6
        return f"{mm2:.4f} mm²" if mm2 >= 0.0001 else "under 0.0001 mm²"


def stacked(shapes: Iterable[Annotation], label: Callable[[Annotation], str]) -> list[Annotation]:
    """Sort shapes from the bottom up, so that one which is drawn inside another lies on top."""
    return sorted(
        shapes, key=lambda shape: (-round(shape.area.area), _BOTTOM_TO_TOP.index(label(shape)))
    )


def _uncovered(stack: Sequence[Annotation], uses: list[str]) -> dict[int, shapely.Geometry]:
    """Return what is left of each shape that others of another use lie on, by the shape's `id`."""
    if len(set(uses)) < 2:
        return {}
    areas = [shape.area for shape in stack]
    covers: dict[int, list[shapely.Geometry]] = defaultdict(list)
    for lower, upper in shapely.STRtree(areas).query(areas, predicate="intersects").T.tolist():
        if upper > lower and uses[upper] != uses[lower]:
            covers[lower].append(areas[upper])
    return {id(stack[lower]): areas[lower] - united(covers[lower]) for lower in covers}


def united(areas: Sequence[shapely.Geometry]) -> shapely.Geometry:
    return areas[0] if len(areas) == 1 else shapely.disjoint_subset_union_all(areas)


def class_key(name: str) -> str:
    """Normalise a class name for comparison: no letter case, British spelling or QuPath's star."""
    words = unicodedata.normalize("NFKC", name).strip().rstrip("*").casefold().split()
    return " ".join(words).replace("tumour", "tumor")


def plain_name(name: str) -> str:
    """Cut a name down to printable characters that fit one line of a message."""
    printable = "".join(c if c.isprintable() else " " for c in name[: 2 * _LONGEST_NAME])
    return " ".join(printable.split())[:_LONGEST_NAME]


def counted(count: int, noun: str) -> str:
    """Word a number with its noun, in which `{s}` stands for the plural ending."""
    return f"{count:,} {noun.format(s='' if count == 1 else 's')}"


def listed(names: Iterable[str]) -> str:
    """List names in order, each once, with a count in place of those that are too many."""
    ordered = sorted(set(names))
    more = len(ordered) - _MOST_LISTED
    return ", ".join(ordered[:_MOST_LISTED]) + (f" and {more:,} more" if more > 0 else "")
