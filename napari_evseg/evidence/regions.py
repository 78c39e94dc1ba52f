"""The regions of a mask, as a table of arrays."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, overload

import numpy as np
from numpy.typing import NDArray

from src_models.pooling import LEAST_AREA_MM2
from src_models.scoring import Scorer
from src_models.windows import Floats


@dataclass(frozen=True)
class Region:
    """A connected part of the mask. Ids run from 1 by size, and change with the threshold."""

    id: int
    area_mm2: float
    bbox: tuple[int, int, int, int]
    """x0, y0, x1, y1 in level-0 pixels of the slide."""
    probability: float
    margin: float | None
    """h+ less h-. None, with no statements, if no stored query drew the region."""
    positive: list[dict[str, Any]]
    """Each statement's `text` and `score`, best first."""
    negative: list[dict[str, Any]]
    warning: str | None
    """The artifact whose statement stands out, if one does."""


@dataclass(frozen=True, eq=False, repr=False)
class Regions(Sequence[Region]):
    """A sequence of `Region`, largest first."""

    scorer: Scorer
    areas_mm2: NDArray[np.floating]
    boxes_level0: NDArray[np.int64]
    probabilities: NDArray[np.float64]
    margins: Floats
    scores: Floats
    index_at: Callable[[float, float], int | None]

    def __len__(self) -> int:
        return len(self.areas_mm2)

    @overload
    def __getitem__(self, index: int) -> Region: ...
    @overload
    def __getitem__(self, index: slice) -> list[Region]: ...
    def __getitem__(self, index: int | slice) -> Region | list[Region]:
        places = range(len(self))[index]
        return (
            [self._region(at) for at in places]
            if isinstance(places, range)
            else self._region(places)
        )

    def at(self, x: float, y: float) -> Region | None:
        """The region at a point in level-0 pixels, if there is one."""
        index = self.index_at(x, y)
        return None if index is None else self[index]

    def by_doubt(self) -> NDArray[np.intp]:
        """Indices, most doubtful first. docs/evidence.md says why this score was chosen."""
        return np.lexsort((self.probabilities, self.areas_mm2 < LEAST_AREA_MM2))

    def __repr__(self) -> str:
        return f"<{len(self)} regions>"

    def _region(self, index: int) -> Region:
        has_evidence = not np.isnan(self.margins[index])
        nothing: dict[str, Any] = {"positive": [], "negative": [], "warning": None}
        return Region(
            id=index + 1,
            area_mm2=float(self.areas_mm2[index]),
            bbox=tuple(self.boxes_level0[index].tolist()),
            probability=round(float(self.probabilities[index]), 4),
            margin=round(float(self.margins[index]), 4) if has_evidence else None,
            **(self.scorer.explain(self.scores[index]) if has_evidence else nothing),
        )
