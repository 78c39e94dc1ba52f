"""The regions of a mask, as a table of arrays."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, overload

import numpy as np
from numpy.typing import NDArray

from napari_evseg.result import pyramids
from napari_evseg.result.mask import Mask
from napari_evseg.result.pyramids import Cell
from napari_evseg.result.records.frames import Point
from src_models.evseg.evidence.readings import Fit, doubt
from src_models.evseg.evidence.scoring import Scorer
from src_models.windows import Floats

Parts = NDArray[np.int32]
"""A chunk's connected parts, numbered from 1."""


@dataclass(frozen=True)
class Region:
    """A connected part of the mask. Ids run from 1 by size, and change with the threshold."""

    id: int
    area_mm2: float
    bbox: tuple[int, int, int, int]
    """x0, y0, x1, y1 in level-0 pixels of the slide."""
    probability: float
    margin: float | None
    """How much better it matches the positive statements than the negative ones.

    None if the model gives no evidence, or did not draw the region, as when a person did. It then
    has no statements.
    """
    positive: list[dict[str, Any]]
    """The statements that describe tumor. Those to be `shown` come first, and the rest by `score`.

    Each has its `text`, its raw `score`, its calibrated `confidence`, and the `share` of the region
    that it fits. The last two are None for a model whose statements are not calibrated.
    """
    negative: list[dict[str, Any]]
    """In the same form, the statements that describe benign tissue or artifacts."""
    warning: str | None
    """The artifact whose statement stands out, if one does."""
    unfamiliar_percent: float | None = None
    """How much of it is unlike the model's training data. None if the model cannot tell."""
    doubt: float | None = None
    """From 0 to 1, how much its probability and its evidence speak against tumor."""
    against: float = 0
    """From 0 to 1, how strongly a shown statement says that it is benign tissue."""
    resembles: str | None = None
    """The name of the tissue or pattern that fits it best. None if no such statement is shown."""


@dataclass(frozen=True, eq=False, repr=False)
class Regions(Sequence[Region]):
    """A sequence of `Region`, largest first. Each array has a row for each region."""

    areas_mm2: NDArray[np.floating]
    boxes_level0: NDArray[np.int64]
    points_level0: NDArray[np.float64]
    """x and y of a point inside each region."""
    probabilities: NDArray[np.float64]
    statements: Scorer | None
    """None if the model gives no evidence. This and the next four are a `RegionEvidence`."""
    margins: Floats
    scores: Floats
    unfamiliar_shares: Floats
    fit: Fit | None
    """None if the model's statements are not calibrated."""
    mask: Mask
    indices_in: dict[Cell, NDArray[np.intp]]
    """For each chunk that holds tumor, the region of each of its parts."""
    parts_in: Callable[[Cell], Parts]

    def __len__(self) -> int:
        return len(self.areas_mm2)

    @overload
    def __getitem__(self, index: int) -> Region: ...
    @overload
    def __getitem__(self, index: slice) -> list[Region]: ...
    def __getitem__(self, index: int | slice) -> Region | list[Region]:
        places = range(len(self))[index]
        return (
            [self.region(at) for at in places] if isinstance(places, range) else self.region(places)
        )

    @property
    def has_evidence(self) -> bool:
        """Whether the model gives evidence. If not, no region has a margin or statements."""
        return self.statements is not None

    @property
    def scorer(self) -> Scorer:
        """The model's statements. It raises `NoEvidence` if there are none."""
        if self.statements is None:
            raise self.mask.evidence.missing()
        return self.statements

    def at(self, x: float, y: float) -> Region | None:
        """Return the region at a point in level-0 pixels, if there is one."""
        index = self.index_at(x, y)
        return None if index is None else self[index]

    def index_at(self, x: float, y: float) -> int | None:
        """Return the index of the region at a point in level-0 pixels, if there is one."""
        grid, (row, column) = self.mask.grid, self.mask.frame.pixel_at(Point(x, y))
        cell = row // pyramids.CHUNK, column // pyramids.CHUNK
        if cell not in self.indices_in or row >= grid.height or column >= grid.width:
            return None
        part = self.parts_in(cell)[row % pyramids.CHUNK, column % pyramids.CHUNK]
        return int(self.indices_in[cell][part - 1]) if part else None

    def point_in(self, index: int) -> Point:
        return Point(*self.points_level0[index].tolist())

    def count_from(self, least_mm2: float) -> int:
        """Count the regions that have at least that area. They come first."""
        return int((self.areas_mm2 >= least_mm2).sum())

    @cached_property
    def doubts(self) -> NDArray[np.float64]:
        """From 0 to 1, how much each region's probability and evidence speak against tumor."""
        reader, fit = self.scorer.reader if self.fit else None, self.fit
        return doubt(self.probabilities, reader, fit) if reader and fit else 1 - self.probabilities

    @cached_property
    def strengths(self) -> Floats:
        """Each statement's confidence times its share, as (regions, statements). 0 if not shown."""
        if not (self.fit and (reader := self.scorer.reader)):
            return np.zeros_like(self.scores)
        return np.where(np.isnan(self.margins)[:, None], np.float32(0), reader.strengths(self.fit))

    @cached_property
    def against(self) -> Floats:
        """From 0 to 1, the strength of each region's best shown statement of benign tissue."""
        is_mimic = [one.is_mimic for one in self.statements.statements] if self.statements else []
        return np.asarray(self.strengths[:, is_mimic].max(-1, initial=0))

    def resembles(self, index: int) -> str | None:
        """Return the name of the tissue or pattern that fits a region best, if one is shown."""
        strengths = self.strengths[index]
        best = (self.scorer.statements[at] for at in np.argsort(-strengths) if strengths[at])
        return next((statement.label for statement in best if not statement.artifact), None)

    @property
    def warns(self) -> NDArray[np.bool_]:
        """Whether each region has a warning of an artifact."""
        if not self.has_evidence:
            return np.zeros(len(self), bool)
        if (reader := self.scorer.reader) and self.fit:
            is_named = (reader.may_show(self.fit) & reader.is_artifact).any(-1)
            return np.asarray(is_named & ~np.isnan(self.margins))
        return self.scorer.warns(self.scores)

    def __repr__(self) -> str:
        return f"<{len(self)} regions>"

    def region(self, index: int, top: int | None = None) -> Region:
        """Return one region, with only its `top` statements of each kind."""
        has_evidence = not np.isnan(self.margins[index])
        nothing: dict[str, Any] = {"positive": [], "negative": [], "warning": None}
        fit, unfamiliar = self.fit and self.fit.row(index), float(self.unfamiliar_shares[index])
        return Region(
            id=index + 1,
            area_mm2=float(self.areas_mm2[index]),
            bbox=tuple(self.boxes_level0[index].tolist()),
            probability=round(float(self.probabilities[index]), 4),
            margin=round(float(self.margins[index]), 4) if has_evidence else None,
            **(self.scorer.explain(self.scores[index], top, fit) if has_evidence else nothing),
            unfamiliar_percent=None if np.isnan(unfamiliar) else round(100 * unfamiliar, 1),
            doubt=round(float(self.doubts[index]), 4),
            against=round(float(self.against[index]), 3),
            resembles=self.resembles(index),
        )
