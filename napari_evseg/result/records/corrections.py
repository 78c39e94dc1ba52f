"""The lines of a result's log, and the state of the corrections that they add up to.

There is a line for each edit, lesson, undo and redo, and for each setting.
"""

import uuid
from collections.abc import Iterable
from datetime import UTC, datetime
from functools import cached_property
from itertools import accumulate
from typing import Any, Literal

import numpy as np
import shapely
from pydantic import Field

from napari_evseg.annotations.geometry import Scale, extent_of, rasterise
from napari_evseg.result.records.classes import (
    BACKGROUND,
    CLASSES,
    FIRST_TISSUE,
    UNLABELLED,
    Erased,
    Label,
)
from napari_evseg.result.records.lesson import Teaching
from napari_evseg.slides.tiles import TileCache
from src_models.support.stored import Document, Record
from src_models.windows import Box, Pixels

BED, OUTLINES = "bed", "outlines"
"""The topics of the settings that hold a tumor bed, and the outlines to score against."""


class Change(Record):
    """One area that an edit gives a class, or from which it erases the earlier marks."""

    label: Label | Erased
    wkb: str
    """A valid polygon or multipolygon, as x and y in level-0 pixels."""
    tissue: str | None = None
    """What kind of tissue it is, if it is marked as not tumor and that was named."""

    @classmethod
    def of(
        cls, label: Label | Erased, area: shapely.Geometry, tissue: str | None = None
    ) -> "Change":
        return cls(label=label, wkb=area.wkb_hex, tissue=tissue if label == "background" else None)

    @cached_property
    def area(self) -> shapely.Geometry:
        return shapely.from_wkb(self.wkb)


class _Line(Document):
    """What all lines of the log have."""

    # Version 1 has no erasures, named tissue or teaching, and 2 no settings, slide or batch.
    format_version: int = 3
    id: str = Field(default_factory=lambda: uuid.uuid4().hex)
    time: str = Field(default_factory=lambda: datetime.now(UTC).isoformat(timespec="microseconds"))
    slide: str | None = None
    """The slide's fingerprint, by which a log is known outside its result."""


class Entry(_Line):
    """An edit with its changes, an undo or a redo."""

    action: Literal["edit", "undo", "redo"]
    tool: str = ""
    changes: tuple[Change, ...] = ()
    """Later ones lie on top."""
    teaching: Teaching | None = None
    """An edit that has this changes how the result is taught, and marks nothing."""
    batch: str | None = None
    """Shared by the edits that one request made to any number of results."""


class Setting(_Line):
    """A tumor bed, outlines, or a model's threshold. The last of each holds, whatever is undone.

    One with none of them only names the slide of a log that was kept from an earlier release.
    """

    action: Literal["set"] = "set"
    bed: dict[str, Any] | None = None
    outlines: tuple[Change, ...] | None = None
    """What a person outlined to score the mask against. They never change the mask."""
    threshold: float | None = Field(default=None, gt=0, lt=1)
    model: str | None = None
    """The fingerprint of the model that the threshold is for."""

    @property
    def topic(self) -> str:
        """What it sets: BED, OUTLINES, or the fingerprint of the model whose threshold it is."""
        if self.outlines is not None:
            return OUTLINES
        return BED if self.bed is not None else self.model or ""


Line = Entry | Setting


class Corrections:
    """The state of the log after some entries.

    `done` holds the edits that are in force, oldest first, and `undone` those that a redo would
    bring back. `active` holds those of `done` that are marks, and `settings` the last setting of
    each topic.
    """

    def __init__(self, lines: Iterable[Line] = ()) -> None:
        self.lines = tuple(lines)
        self.entries = tuple(line for line in self.lines if isinstance(line, Entry))
        self.settings = {line.topic: line for line in self.lines if isinstance(line, Setting)}
        self.done: list[Entry] = []
        self.undone: list[Entry] = []
        self._affected: list[tuple[Change, ...]] = []
        for entry in self.entries:
            source, target = self.done, self.undone
            if entry.action == "edit":
                source, target, self.undone = [entry], self.done, []
            elif entry.action == "redo":
                source, target = target, source
            self._affected.append(source[-1].changes if source else ())
            if source:
                target.append(source.pop())
        self.active = [edit for edit in self.done if edit.teaching is None]

    @cached_property
    def teaching(self) -> Teaching | None:
        """How the result is taught now. None if it never was, or has forgotten it."""
        last = next((edit.teaching for edit in reversed(self.done) if edit.teaching), None)
        return last if last and not last.is_void else None

    @property
    def outlines(self) -> tuple[Change, ...]:
        """The outlines that the mask is scored against, from the bottom one to the top one."""
        return (chosen.outlines or ()) if (chosen := self.settings.get(OUTLINES)) else ()

    def threshold_for(self, model: str) -> float | None:
        """Return the threshold that was chosen for the model of this fingerprint, if one was."""
        return chosen.threshold if (chosen := self.settings.get(model)) else None

    @property
    def slide(self) -> str | None:
        """The fingerprint of the slide that the log was last written for, if it says."""
        return next((line.slide for line in reversed(self.lines) if line.slide), None)

    def at_revision(self, revision: int) -> "Corrections":
        """Return the corrections as they were after that many entries."""
        return self if revision == self.revision else Corrections(self.entries[:revision])

    @cached_property
    def tissues(self) -> tuple[str, ...]:
        """The classes that marks name, in the order in which they were first used."""
        return tuple(dict.fromkeys(change.tissue for change in self.changes if change.tissue))

    @cached_property
    def has_ignored(self) -> bool:
        """Whether any mark in force says to ignore its area."""
        return any(change.label == "ignore" for change in self.changes)

    @property
    def revision(self) -> int:
        """The number of entries, undos and redos included. It only ever grows."""
        return len(self.entries)

    @cached_property
    def changes(self) -> list[Change]:
        """The changes that are in force, from the bottom one to the top one."""
        return [change for edit in self.active for change in edit.changes]

    def affected_since(self, revision: int) -> list[Change]:
        """Return the changes that were made, undone or redone after a revision."""
        return [change for changes in self._affected[revision:] for change in changes]

    def touches(self, box: Box, scale: Scale) -> bool:
        """Whether any change may reach into a box of pixels of this scale."""
        return bool(self._near(box, scale))

    def draw(self, box: Box, scale: Scale, *, by_tissue: bool = False) -> Pixels:
        """Return the class code of each pixel of a box, or UNLABELLED where it has no mark.

        `by_tissue` gives each of `tissues` a code of its own, from FIRST_TISSUE on.
        """
        return _paint(np.zeros(box.shape, np.uint8), self._coded(box, scale, by_tissue), box, scale)

    def draw_cached(
        self, box: Box, scale: Scale, cache: TileCache, *, by_tissue: bool = False
    ) -> Pixels:
        """Do as `draw`, but draw only the new edits, over the tile that the cache holds."""
        near = self._coded(box, scale, by_tissue)
        if not near:
            return np.broadcast_to(np.uint8(0), box.shape)
        keys = list(accumulate(near, _chained, initial=0))
        for drawn in range(len(near), -1, -1):
            if (known := cache.peek((box, scale, keys[drawn]))) is not None:
                break
        labels = np.zeros(box.shape, np.uint8) if known is None else known.copy()
        return cache.get((box, scale, keys[-1]), lambda: _paint(labels, near[drawn:], box, scale))

    @cached_property
    def index(self) -> shapely.STRtree:
        """A spatial index of the areas of `changes`."""
        return shapely.STRtree([change.area for change in self.changes])

    def _near(self, box: Box, scale: Scale) -> list[Change]:
        y, x = scale
        frame = shapely.box(box.left * x, box.top * y, box.right * x, box.bottom * y)
        return [self.changes[place] for place in np.sort(self.index.query(frame)).tolist()]

    def _coded(self, box: Box, scale: Scale, by_tissue: bool) -> list[tuple[Change, int]]:
        codes = {"erased": UNLABELLED} | {label: kind.code for label, kind in CLASSES.items()}
        named = dict(zip(self.tissues if by_tissue else (), range(FIRST_TISSUE, 256), strict=False))
        return [
            (change, named.get(change.tissue, BACKGROUND) if change.tissue else codes[change.label])
            for change in self._near(box, scale)
        ]


def _chained(key: int, coded: tuple[Change, int]) -> int:
    return hash((key, coded[0].wkb, coded[1]))


def _paint(labels: Pixels, coded: list[tuple[Change, int]], box: Box, scale: Scale) -> Pixels:
    for change, code in coded:
        if all((part := extent_of(change.area, scale) & box).shape):
            labels[part.within(box)][rasterise(change.area, part, scale)] = code
    return labels


def signed(lines: Iterable[Line], slide: str) -> list[Line]:
    """Give the lines that name no slide this fingerprint, and so today's format version."""
    update = {"slide": slide, "format_version": _Line().format_version}
    return [line if line.slide else line.model_copy(update=update) for line in lines]
