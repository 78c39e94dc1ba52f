"""What only the paper's model gives: its bank of statements, and each window's top queries.

Statements are judged in two ways. The queries that draw a region give its raw scores. A statement
that has a reading also gets a calibrated confidence in each cell of the feature map.
"""

import json
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from napari_evseg.result.blas import one_blas_thread
from napari_evseg.result.errors import RESTORE, NoEvidence, reading
from napari_evseg.result.features import Familiarity, FeatureMap, TissueScores
from napari_evseg.result.pyramids import box_holding, cells_under
from napari_evseg.result.records.frames import Point
from napari_evseg.result.records.windows import has_outputs
from napari_evseg.result.store import layout
from napari_evseg.result.store.store import Store
from src_models.evseg.evidence.bank import Bank
from src_models.evseg.evidence.readings import MARGIN_CELLS, Fit, Reader, with_odds
from src_models.evseg.evidence.scoring import WEIGHT, Scorer, means, pool_evidence
from src_models.outputs import Outputs
from src_models.windows import Box, Floats

_LEAST_DRAWN = 0.1
"""The queries have not drawn a region if they cover less than this share of it."""


class Overlap(NamedTuple):
    """How the numbered parts of a box of the mask lie on the feature map."""

    cells: Box
    pixels: sparse.csr_array
    """How many pixels each part has in each of `cells`, as (parts, cells)."""


class Cells:
    """The grid of a result's feature map, with how unfamiliar each cell is."""

    def __init__(self, store: Store) -> None:
        self._store, self.features = store, FeatureMap(store)
        self.whole = Box(0, 0, *self.features.shape)
        self.pixels = self.features.cell_microns / store.frame.mpp
        """The mask's pixels along a cell's side."""

    def at(self, point: Point) -> Box:
        """Return the cell at a point of the slide. The box is empty if that lies off the map."""
        y, x = self.features.downsample
        return Box.cell(int(point.y // y), int(point.x // x)) & self.whole

    def centre_of(self, row: int, column: int) -> Point:
        y, x = self.features.downsample
        return Point((column + 0.5) * x, (row + 0.5) * y)

    def overlap(self, box: Box, parts: NDArray[np.int32]) -> Overlap:
        """Lay the parts of a box of the mask, which are numbered from 1, on the cells."""
        rows, columns = cells_under(box, 1, self.pixels, self.whole.shape)
        cells = box_holding(rows, columns)
        rows, columns = rows.astype(np.int32), columns.astype(np.int32)  # It halves the memory.
        numbers = (rows - cells.top)[:, None] * cells.shape[1] + (columns - cells.left)
        is_part = parts > 0
        places = parts[is_part] - 1, numbers[is_part]
        shape = int(parts.max()), cells.shape[0] * cells.shape[1]
        return Overlap(
            cells, sparse.csr_array((np.ones(len(places[0]), np.float32), places), shape)
        )

    def unfamiliarity(self, cells: Box) -> Floats:
        """Return the scores of some cells. Above 1 is unfamiliar, and NaN could not be judged."""
        if (scores := self._unfamiliarity) is None:
            return np.full(cells.shape, np.nan, np.float32)
        sides = self.features.cell_microns, scores.cell_microns
        return scores.values[np.ix_(*cells_under(cells, *sides, scores.values.shape))]

    @cached_property
    def _unfamiliarity(self) -> TissueScores | None:
        can_tell = self._store.provenance.model.knows_familiarity
        return Familiarity(self._store).of_tissue() if can_tell else None


class Places:
    """Gives each statement's calibrated confidence in each cell."""

    def __init__(self, store: Store, scorer: Scorer) -> None:
        self.cells, self.scorer = Cells(store), scorer
        self.reader, self.open_reader = Reader(scorer.bank), Reader(scorer.bank, is_tumor=False)
        in_tumor = with_odds(self.reader.cuts, np.reciprocal(self.reader.odds))
        self.cuts = np.where(self.open_reader.is_reliable, self.open_reader.cuts, in_tumor)
        """The `confidence` from which each statement fits: on open tissue, or else in tumor."""

    def reader_for(self, *, is_tumor: bool) -> Reader:
        """Return what is calibrated for an area in the mask, or else for open tissue."""
        return self.reader if is_tumor else self.open_reader

    def confidence(self, box: Box) -> Floats:
        """Judge a box of cells, as (y, x, statements) from 0 to 1. NaN is glass, or not run."""
        around = box.grown(MARGIN_CELLS) & self.cells.whole
        features = self.cells.features.read(around)
        with one_blas_thread():
            confidence = self.reader.confidence(*features)
        return confidence[(box & self.cells.whole).within(around)]


class Evidence:
    """A result's statements and queries. Get it from `Result.evidence`.

    If the model gave none, what cannot answer with None or False raises `NoEvidence`.
    """

    def __init__(self, store: Store) -> None:
        self._store, self._model = store, store.provenance.model

    def missing(self) -> NoEvidence:
        """Return the error for asking a result without evidence for some."""
        return NoEvidence(
            f"{self._store.path}: has no evidence, since {self._model.name} gives none. "
            "For evidence, segment the slide with the starter."
        )

    def scorer(self) -> Scorer:
        """Read the statements that the result was made with, ready to score regions."""
        if not self._model.has_evidence:
            raise self.missing()
        store, file = self._store, f"{layout.BANK}/.zattrs"
        with reading(store.path, file=file):
            content = json.loads((store.path / file).read_bytes())
        bank = Bank.parse(content, store.path, RESTORE)
        positive, negative = store.read(layout.POSITIVE), store.read(layout.NEGATIVE)
        return Scorer(bank, positive, negative, self._model.bank_temperature)

    def places(self, scorer: Scorer | None = None) -> Places | None:
        """Return the evidence by place, or None without readings or the features that they fit.

        Readings are linear probes of the model's own features, and mean nothing on an encoder's.
        """
        model = self._model
        if not (model.has_evidence and model.feature_side) or model.encoder:
            return None
        scorer = scorer or self.scorer()
        return Places(self._store, scorer) if scorer.reader else None

    def queries(self, windows: Box) -> Outputs:
        """Read the outputs of a box of windows. Those that have not been run hold zeros."""
        if not self._model.has_evidence:
            raise self.missing()
        return self._store.read_windows(windows)["outputs"]

    def tally(self) -> "Tally":
        return Tally(self._store)


class RegionEvidence(NamedTuple):
    """The evidence of all regions. Each array has a row for each region."""

    statements: Scorer | None
    margins: Floats
    scores: Floats
    unfamiliar_shares: Floats
    fit: Fit | None


class Tally:
    """Adds up the evidence for the parts of a mask, chunk by chunk, and then for its regions."""

    def __init__(self, store: Store) -> None:
        evidence, model = Evidence(store), store.provenance.model
        scorer = evidence.scorer() if model.has_evidence else None
        self._store, self._scorer, self._places = store, scorer, evidence.places(scorer)
        self._cells = Cells(store) if scorer and model.feature_side else None
        self._pooled = [np.zeros((0, 2 + (len(scorer.statements) if scorer else 0)), np.float32)]
        self._judged: list[Floats] = []
        self._confidences: list[Floats] = []

    def add(self, box: Box, parts: NDArray[np.int32]) -> None:
        """Add the parts of a box of the mask, which are numbered from 1."""
        if not self._scorer:  # No query has drawn any part.
            self._pooled.append(np.zeros((parts.max(), 2), np.float32))
            return
        grid = self._store.grid
        outputs = self._outputs(grid.touching(box))
        self._pooled.append(pool_evidence(grid, box, parts, outputs, self._scorer))
        if self._cells:
            cells, pixels = self._cells.overlap(box, parts)
            values = self._cells.unfamiliarity(cells).ravel()
            self._judged.append(pixels @ np.c_[values > 1, ~np.isnan(values)].astype(np.float32))
            if places := self._places:
                self._confidences.append(places.reader.sums(pixels, places.confidence(cells)))

    def of_regions(
        self, members: sparse.csr_array, pixels: NDArray[np.number], is_under: NDArray[np.bool_]
    ) -> RegionEvidence:
        """Sum the parts up by region.

        `members` is (regions, parts), `pixels` are the regions' sizes, and `is_under` flags those
        whose probability is under the threshold.
        """
        pooled = members @ np.concatenate(self._pooled)
        # Every query's mask is above 0 everywhere, also where only a person saw tumor.
        pooled[is_under & (pooled[:, WEIGHT] < _LEAST_DRAWN * pixels)] = 0
        shares, fit = np.full(len(pixels), np.nan, np.float32), None
        if self._judged:
            unfamiliar, judged = (members @ np.concatenate(self._judged)).T
            with np.errstate(invalid="ignore"):
                shares = unfamiliar / judged
            if self._places:
                fit = self._places.reader.fit(members @ np.concatenate(self._confidences))
        return RegionEvidence(self._scorer, *means(pooled), shares, fit)

    def _outputs(self, windows: Box) -> Iterator[tuple[tuple[int, int], Outputs]]:
        records = self._store.read_windows(windows)
        for y, x in np.argwhere(has_outputs(records["state"])).tolist():
            yield (windows.top + y, windows.left + x), records["outputs"][y, x]
