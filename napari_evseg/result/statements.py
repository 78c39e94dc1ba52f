"""Evidence by place: the statements, judged on each cell of a result's feature map."""

from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from napari_evseg.result.blas import one_blas_thread
from napari_evseg.result.features import FeatureMap, unfamiliarity_map
from napari_evseg.result.frames import Point
from napari_evseg.result.store.store import Store
from src_models.evseg.evidence.bank import tissue_named
from src_models.evseg.evidence.readings import MARGIN_CELLS, Reader
from src_models.evseg.evidence.scoring import Scorer
from src_models.windows import Box, Floats


class Overlap(NamedTuple):
    """How the numbered parts of a box of the mask lie on the feature map."""

    cells: Box
    pixels: sparse.csr_array
    """How many pixels each part has in each of `cells`, as (parts, cells)."""


class Cells:
    """The grid of a result's feature map, with how unfamiliar each cell is."""

    def __init__(self, store: Store) -> None:
        self.store, self.features = store, FeatureMap(store)
        self.whole = Box(0, 0, *self.features.shape)
        self.pixels = self.features.cell_microns / store.frame.mpp
        """The mask's pixels along a cell's side."""

    def at(self, point: Point) -> Box:
        """The cell at a point of the slide. The box is empty if that lies off the map."""
        y, x = self.features.downsample
        return Box.cell(int(point.y // y), int(point.x // x)) & self.whole

    def centre_of(self, row: int, column: int) -> Point:
        y, x = self.features.downsample
        return Point((column + 0.5) * x, (row + 0.5) * y)

    def overlap(self, box: Box, parts: NDArray[np.int32]) -> Overlap:
        """`parts` numbers the pixels of `box` from 1."""
        rows, columns = (
            np.minimum((np.arange(start, stop) + 0.5) // self.pixels, count - 1).astype(np.int32)
            for start, stop, count in (
                (box.top, box.bottom, self.whole.bottom),
                (box.left, box.right, self.whole.right),
            )
        )
        cells = Box(int(rows[0]), int(columns[0]), int(rows[-1]) + 1, int(columns[-1]) + 1)
        numbers = (rows - cells.top)[:, None] * cells.shape[1] + (columns - cells.left)
        is_part = parts > 0
        places = parts[is_part] - 1, numbers[is_part]
        shape = int(parts.max()), cells.shape[0] * cells.shape[1]
        return Overlap(
            cells, sparse.csr_array((np.ones(len(places[0]), np.float32), places), shape)
        )

    def unfamiliarity(self, cells: Box) -> Floats:
        """Above 1 is unfamiliar, and NaN could not be judged."""
        if self._unfamiliarity is None:
            return np.full(cells.shape, np.nan, np.float32)
        values, step = self._unfamiliarity
        places = (
            np.minimum((np.arange(span.start, span.stop) + 0.5) * step, count - 1).astype(int)
            for span, count in zip(cells.slices, values.shape, strict=True)
        )
        return values[np.ix_(*places)]

    @cached_property
    def _unfamiliarity(self) -> tuple[Floats, float] | None:
        if not self.store.provenance.model.knows_familiarity:
            return None
        scores = unfamiliarity_map(self.store)
        return scores.values, self.features.cell_microns / scores.cell_microns


class Places:
    """Gives each statement's calibrated confidence in each cell."""

    def __init__(self, store: Store, scorer: Scorer, reader: Reader) -> None:
        self.cells, self.scorer, self.reader, self.cuts = Cells(store), scorer, reader, reader.cuts

    @classmethod
    def of(cls, store: Store, scorer: Scorer | None = None) -> Self | None:
        """None if the result has no feature map, or its statements have no readings."""
        scorer = scorer or store.scorer()
        can_judge = store.provenance.model.feature_side
        return cls(store, scorer, scorer.reader) if can_judge and scorer.reader else None

    @property
    def tissue_classes(self) -> dict[str, int]:
        """The classes of tissue that a reliable mimic names, each with its best statement."""
        reader = self.reader
        usable = np.flatnonzero(reader.is_mimic & reader.is_reliable).tolist()
        usable.sort(key=lambda at: getattr(reader.readings[at], "cases", 0))
        named = ((tissue_named(self.scorer.statements[at].text), at) for at in usable)
        return {name: at for name, at in named if name}

    def confidence(self, box: Box) -> Floats:
        """From 0 to 1 for a box of cells, as (y, x, statements). NaN is glass, or not segmented."""
        around = box.grown(MARGIN_CELLS) & self.cells.whole
        features = self.cells.features.read(around)
        with one_blas_thread():
            confidence = self.reader.confidence(*features)
        return confidence[(box & self.cells.whole).within(around)]
