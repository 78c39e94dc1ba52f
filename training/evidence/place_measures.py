"""Whether calibrated evidence speaks, agrees with people's labels, and finds mistakes."""

import re
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import ndimage, sparse

from src_models.bundles.atlas import tissue_cells
from src_models.evidence.doubt import doubt
from src_models.evidence.pooling import LEAST_AREA_MM2
from src_models.evidence.readings import Fit, Reader
from src_models.inference.model import Model
from src_models.inference.predictor import SegmentedImage
from src_models.outputs import FEATURE_SCALE
from src_models.windows import Floats, Pixels, is_tumor
from training.data.labels import IGNORED, SOMEWHERE
from training.data.patch import Patch, resized_labels
from training.evidence.claims import FALSE, TRUE, UNSURE, Claim, read_claims
from training.evidence.ranking import auroc, percent

STARTER_MARKS = Path(__file__).parents[1] / "starter_records" / "starter-2" / "marks.jsonl"
LEAST_OF_EACH = 5
"""A statement is scored only if it is true of so many patches, and false of as many."""
_GLAND = re.compile(r"\b(gland\w*|lum(en|ina)\w*|cribriform)\b", re.I)
_CALLED_SHARE = 0.1


class JudgedImage:
    """An image's confidences, with its predicted regions that are large enough to count."""

    def __init__(self, model: Model, reader: Reader, image: Pixels, found: SegmentedImage) -> None:
        self.reader, self._cell = reader, model.window / model.config.feature_side
        values = _feature_map(found)
        self._confidence = reader.confidence(values, np.ones(values.shape[:2], bool))
        self.mask = is_tumor(found.probability, model.config.threshold)
        parts = ndimage.label(self.mask)[0]
        sizes = np.bincount(parts.ravel())[1:] * (model.mpp / 1000) ** 2
        self.regions = [parts == at + 1 for at in np.flatnonzero(sizes >= LEAST_AREA_MM2)]
        self.tissue = _tissue_of(image, round(self._cell))

    def fit(self, area: NDArray[np.bool_]) -> Fit:
        rows, columns = (np.array(np.nonzero(area)) // self._cell).astype(int)
        height, width = self._confidence.shape[:2]
        pixels = np.bincount(rows * width + columns, minlength=height * width)
        return self.reader.fit(
            self.reader.sums(sparse.csr_array(pixels[None]), self._confidence)[0]
        )

    def artifacts(self) -> list[str]:
        """The artifacts that are shown for the whole image."""
        shown = self.reader.shown(self.fit(np.ones_like(self.mask)))
        return [name for at in shown if (name := self.reader.artifacts[at])]


class PlaceMeasures:
    """Collects a calibrated model's evidence patch by patch, for `summary` to turn into figures."""

    def __init__(self, model: Model, reader: Reader, records: Path | None) -> None:
        self.model, self.reader, self.statements = model, reader, model.bank.statements
        claims = [
            c for path in (records, STARTER_MARKS) if path for c in read_claims(path, model.bank)
        ]
        self._tissues = [claim for claim in claims if claim.subject.tissue]
        self._glands = [at for at, one in enumerate(model.bank.positive) if _GLAND.search(one.text)]
        self.speaks: list[tuple[bool, int]] = []  # with the region's pixels
        self.glandular: list[tuple[bool, int]] = []
        self.calls: list[tuple[bool, float, float]] = []  # is false, doubt, probability
        self.labelled: dict[int, list[tuple[float, bool]]] = defaultdict(list)

    def add(self, patch: Patch, judged: JudgedImage, found: SegmentedImage, labels: Pixels) -> None:
        claim = next((one for one in self._tissues if one.subject.covers(patch)), None)
        is_solid = bool(claim and self._glands and (claim.truth[self._glands] == FALSE).all())
        labels = resized_labels(labels, judged.mask.shape[::-1])
        for region in judged.regions:
            fit, pixels = judged.fit(region), int(region.sum())
            shown = self.reader.shown(fit)
            if patch.holds_tumor:
                self.speaks.append((any(at < self.reader.positives for at in shown), pixels))
                self.glandular += [(bool({*shown} & {*self._glands}), pixels)] * is_solid
            known = labels[region & (labels != IGNORED)]
            if known.size and SOMEWHERE not in known and not patch.label.holds_tumor:
                probability = found.probability[region].mean() / 255
                self.calls.append(
                    (known.mean() <= 0.5, float(doubt(probability, self.reader, fit)), probability)
                )
        if claim:
            self._add_labelled(patch, judged, claim)

    def _add_labelled(self, patch: Patch, judged: JudgedImage, claim: Claim) -> None:
        """The patch is judged on what the model calls tumor, or else on all its tissue."""
        area = judged.mask if judged.mask.mean() > _CALLED_SHARE else judged.tissue
        confidence = judged.fit(area | ~area.any()).confidence
        # A pattern is told from the other tumors, which is harder than from benign tissue.
        is_asked = self.reader.is_mimic.copy()
        is_asked[: self.reader.positives] = patch.holds_tumor
        for at in np.flatnonzero(is_asked & (claim.truth != UNSURE)).tolist():
            self.labelled[at].append((np.nan_to_num(confidence[at]), claim.truth[at] == TRUE))

    def summary(self) -> dict[str, Any]:
        """The figures, with shares in percent. A figure that the data cannot give is None."""
        by_statement = {}
        for at, pairs in sorted(self.labelled.items()):
            confidences, truth = np.transpose(pairs)
            if min(truth.sum(), (1 - truth).sum()) >= LEAST_OF_EACH:
                by_statement[self.statements[at].text] = auroc(confidences, truth)
        is_false, doubts, probabilities = np.reshape(self.calls, (-1, 3)).T
        aurocs: list[Any] = list(by_statement.values())
        return {
            "reliable_statements": int(self.reader.is_reliable.sum()),
            "statements": len(self.statements),
            "tumor_with_a_statement": percent(*zip(*self.speaks, strict=True)),
            "solid_tumor_called_glandular": percent(*zip(*self.glandular, strict=True)),
            "tissue_auroc": float(np.mean(aurocs)) if aurocs else None,
            "tissue_auroc_by_statement": by_statement,
            "doubt_auroc": auroc(doubts, is_false),
            "probability_auroc": auroc(-probabilities, is_false),
        }


def _feature_map(found: SegmentedImage) -> Floats:
    """The windows' features as one map, as a slide's result holds them."""
    grid, features = found.grid, found.outputs["features"]
    rows, columns = (grid.cells_along(axis, features.shape[1]) for axis in (0, 1))
    places = *np.ix_(rows.windows, columns.windows), *np.ix_(rows.cells, columns.cells)
    by_window = features.reshape(*grid.windows.shape, *features.shape[1:])
    return np.divide(by_window[places], FEATURE_SCALE, dtype=np.float32)


def _tissue_of(image: Pixels, cell: int) -> NDArray[np.bool_]:
    """Which pixels lie in a cell that holds more than glass."""
    height, width = image.shape[:2]
    side = -(-max(height, width) // cell)
    square = np.pad(image, [(0, side * cell - height), (0, side * cell - width), (0, 0)], "edge")
    cells = tissue_cells(torch.from_numpy(square[None]), side)[0].numpy()
    return np.asarray(cells.repeat(cell, 0).repeat(cell, 1)[:height, :width])
