"""Measuring whether a model's evidence is true, differs between regions, and finds mistakes.

`EvidenceMeasures` judges the queries' scores, which are the paper's. For a model whose statements
have probes, it adds `ProbeMeasures`, which judges what users are shown.
"""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from scipy import ndimage, sparse

from src_models.evseg.atlas import tissue_cells
from src_models.evseg.evidence.readings import Fit, Reader, doubt
from src_models.evseg.evidence.scoring import LEAST_AREA_MM2, means, pool_evidence
from src_models.evseg.inference.model import Model
from src_models.evseg.inference.predictor import SegmentedImage
from src_models.outputs import FEATURE_SCALE
from src_models.windows import Floats, Pixels, is_tumor
from training.data.augmentation import FAULTS, add_artifact
from training.data.labels import IGNORED, SOMEWHERE
from training.data.patch import Marks, Patch, resampled, resized_labels
from training.evidence.claims import FALSE, TRUE, UNSURE, Claim, read_claims
from training.evidence.fitting import auroc

STARTER_MARKS = Path(__file__).parents[1] / "starter_records" / "starter-3" / "marks.jsonl"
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
        """List the artifacts that are shown for the whole image."""
        shown = self.reader.shown(self.fit(np.ones_like(self.mask)))
        return [name for at in shown if (name := self.reader.artifacts[at])]


class ProbeMeasures:
    """Collects a calibrated model's evidence patch by patch, for `summary` to turn into figures."""

    def __init__(self, model: Model, reader: Reader, records: Path | None) -> None:
        self.model, self.reader, self.statements = model, reader, model.bank.statements
        claims = [
            c for path in (records, STARTER_MARKS) if path for c in read_claims(path, model.bank)
        ]
        self._tissues = [claim for claim in claims if claim.subject.tissue]
        self._glands = [
            at for at, entry in enumerate(model.bank.positive) if _GLAND.search(entry.text)
        ]
        self.speaks: list[tuple[bool, int]] = []  # with the region's pixels
        self.glandular: list[tuple[bool, int]] = []
        self.calls: list[tuple[bool, float, float]] = []  # is false, doubt, probability
        self.labelled: dict[int, list[tuple[float, bool]]] = defaultdict(list)

    def add(self, patch: Patch, judged: JudgedImage, found: SegmentedImage, labels: Pixels) -> None:
        claim = next((own for own in self._tissues if own.subject.covers(patch)), None)
        is_solid = bool(claim and self._glands and (claim.truth[self._glands] == FALSE).all())
        labels = resized_labels(labels, judged.mask.shape[::-1])
        for region in judged.regions:
            fit, pixels = judged.fit(region), int(region.sum())
            shown = self.reader.shown(fit)
            if patch.holds_tumor:
                self.speaks.append((any(at < self.reader.positives for at in shown), pixels))
                if is_solid:
                    self.glandular.append((bool({*shown} & {*self._glands}), pixels))
            known = labels[region & (labels != IGNORED)]
            if known.size and SOMEWHERE not in known and not patch.label.holds_tumor:
                probability = found.probability[region].mean() / 255
                self.calls.append(
                    (known.mean() <= 0.5, float(doubt(probability, self.reader, fit)), probability)
                )
        if claim:
            self._add_labelled(patch, judged, claim)

    def _add_labelled(self, patch: Patch, judged: JudgedImage, claim: Claim) -> None:
        """Note the confidences in what the model calls tumor, or else in all the tissue."""
        area = judged.mask if judged.mask.mean() > _CALLED_SHARE else judged.tissue
        confidence = judged.fit(area | ~area.any()).confidence
        # A pattern is told from the other tumors, which is harder than from benign tissue.
        is_asked = self.reader.is_mimic.copy()
        is_asked[: self.reader.positives] = patch.holds_tumor
        for at in np.flatnonzero(is_asked & (claim.truth != UNSURE)).tolist():
            self.labelled[at].append((np.nan_to_num(confidence[at]), claim.truth[at] == TRUE))

    def summary(self) -> dict[str, Any]:
        """Return the figures, with shares in percent. Those that the data cannot give are None."""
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
    """Join the windows' features into one map, as a slide's result holds them."""
    grid, features = found.grid, found.outputs["features"]
    rows, columns = (grid.cells_along(axis, features.shape[1]) for axis in (0, 1))
    places = *np.ix_(rows.windows, columns.windows), *np.ix_(rows.cells, columns.cells)
    by_window = features.reshape(*grid.windows.shape, *features.shape[1:])
    return np.divide(by_window[places], FEATURE_SCALE, dtype=np.float32)


def _tissue_of(image: Pixels, cell: int) -> NDArray[np.bool_]:
    """Return which pixels lie in a cell that holds more than glass."""
    height, width = image.shape[:2]
    side = -(-max(height, width) // cell)
    square = np.pad(image, [(0, side * cell - height), (0, side * cell - width), (0, 0)], "edge")
    cells = tissue_cells(torch.from_numpy(square[None]), side)[0].numpy()
    return np.asarray(cells.repeat(cell, 0).repeat(cell, 1)[:height, :width])


@dataclass(frozen=True)
class _Regions:
    """The predicted regions of one patch that are large enough to count.

    `parts` numbers the pixels. The other arrays hold each region's number, size and evidence.
    """

    parts: NDArray[np.int32]
    numbers: NDArray[np.intp]
    pixels: NDArray[np.intp]
    sums: Floats


class EvidenceMeasures:
    """Collects a model's evidence patch by patch, for `summary` to turn into figures."""

    def __init__(self, model: Model, records: Path | None = None) -> None:
        self.model, self.scorer = model, model.scorer
        reader = self.scorer.reader
        self.probes = ProbeMeasures(model, reader, records) if reader else None
        self.top_positive: Counter[int] = Counter()
        self.alarms: list[bool] = []
        self.named: dict[str, list[bool]] = {fault: [] for fault in FAULTS}
        self.calls: list[tuple[bool, float, float]] = []  # is true, margin, probability
        self.marked: dict[str, list[tuple[Floats, NDArray[np.bool_]]]] = defaultdict(list)
        self.authors: frozenset[str] = frozenset()

    def add(self, patch: Patch, image: Pixels, segmented: SegmentedImage, labels: Pixels) -> None:
        """Note a patch, given its `image` at the model's resolution, and a spoilt copy of it."""
        if self.probes:
            judged = JudgedImage(self.model, self.probes.reader, image, segmented)
            self.probes.add(patch, judged, segmented, labels)
            self.alarms.append(bool(judged.artifacts()))
        if not patch.label.holds_tumor:
            self.add_clean(segmented, labels)
        if patch.holds_tumor:
            self.add_spoilt(image)

    def add_clean(self, segmented: SegmentedImage, labels: Pixels) -> None:
        """Note an unaltered patch's top statements and warnings, and which regions are tumor."""
        regions = self._regions(segmented)
        margins, scores = means(regions.sums)
        self.top_positive.update(self.scorer.top_statements(scores)[0].tolist())
        if not self.probes:
            self.alarms.append(bool(self.scorer.warns(scores).any()))
        height, width = regions.parts.shape
        labels = resized_labels(labels, (width, height))
        for number, margin in zip(regions.numbers, margins, strict=True):
            inside = regions.parts == number
            if (known := labels[inside & (labels != IGNORED)]).size and np.isfinite(margin):
                probability = segmented.probability[inside].mean() / 255
                self.calls.append((known.mean() > 0.5, margin, probability))

    def add_spoilt(self, image: Pixels) -> None:
        """Add the next kind of artifact to an image, and note whether the model names it.

        With calibrated statements, it must be shown for the image. Otherwise the largest predicted
        region must name it, and with no region it counts as missed.
        """
        number = sum(map(len, self.named.values()))
        fault = FAULTS[number % len(FAULTS)]
        spoilt, artifact = add_artifact(image, fault, np.random.default_rng(number))
        segmented = self.model.segment_image(spoilt)
        if self.probes:
            judged = JudgedImage(self.model, self.probes.reader, spoilt, segmented)
            self.named[fault].append(artifact in judged.artifacts())
            return
        regions = self._regions(segmented)
        tops = self.scorer.top_statements(means(regions.sums)[1])[1]
        is_named = (
            len(tops) > 0 and self.scorer.artifacts[tops[regions.pixels.argmax()]] == artifact
        )
        self.named[fault].append(is_named)

    def add_marked(self, patch: Patch, marks: Marks) -> None:
        """Note a patch's scores beside its marks.

        The patch is scored as one region: its predicted tumor, or all of it if there is none.
        """
        image = np.asarray(resampled(patch.read()[0], patch.mpp / self.model.mpp))
        segmented = self.model.segment_image(image)
        mask = is_tumor(segmented.probability, self.model.config.threshold)
        sums = self._pool(segmented, (mask | ~mask.any()).astype(np.int32))
        scores = np.nan_to_num(means(sums)[1][0, : len(marks.known)])
        self.authors |= marks.authors
        self.marked[patch.source].append(
            (scores[marks.known], marks.truth[patch.name][marks.known])
        )

    def summary(self) -> dict[str, Any]:
        """Return the figures, with shares in percent. Those that the data cannot give are None."""
        regions = self.top_positive.total()
        is_true, margins, probabilities = np.reshape(self.calls, (-1, 3)).T
        return {
            "grounded": self.model.config.grounded,
            "regions": regions,
            "commonest_top_statement": 100 * max(self.top_positive.values()) / regions
            if regions
            else None,
            "truth": self._truth() if self.marked else None,
            "artifact_patches": sum(map(len, self.named.values())),
            "artifacts_named": percent([hit for hits in self.named.values() for hit in hits]),
            "artifacts_named_by_kind": {fault: percent(hits) for fault, hits in self.named.items()},
            "clean_patches": len(self.alarms),
            "false_alarms": percent(self.alarms),
            "true_regions": int(is_true.sum()),
            "false_regions": int(len(is_true) - is_true.sum()),
            "margin_auroc": auroc(margins, is_true),
            "probability_auroc": auroc(probabilities, is_true),
            "by_place": self.probes and self.probes.summary(),
        }

    def _truth(self) -> dict[str, Any]:
        """Measure how well the scores tell the patches that a statement is true of from the rest.

        It is measured within each source, so that telling the sources apart earns nothing.
        """
        by_source: dict[str, Any] = {}
        values: list[Any] = []
        qualified: set[int] = set()
        for source, patches in sorted(self.marked.items()):
            scores, truth = (np.stack(part) for part in zip(*patches, strict=True))
            places = np.flatnonzero(np.minimum(truth.sum(0), (~truth).sum(0)) >= LEAST_OF_EACH)
            own: list[Any] = [auroc(scores[:, place], truth[:, place]) for place in places]
            mean = float(np.mean(own)) if own else None
            by_source[source] = {"auroc": mean, "statements": len(own), "patches": len(patches)}
            values += own
            qualified.update(places.tolist())
        mean = float(np.mean(values)) if values else None
        return {
            "auroc": mean,
            "statements": len(qualified),
            "sources": by_source,
            "authors": sorted(self.authors),
        }

    def _regions(self, segmented: SegmentedImage) -> _Regions:
        parts, _ = ndimage.label(is_tumor(segmented.probability, self.model.config.threshold))
        pixels = np.bincount(parts.ravel())[1:]
        counted = np.flatnonzero(pixels * (self.model.mpp / 1000) ** 2 >= LEAST_AREA_MM2)
        return _Regions(parts, counted + 1, pixels[counted], self._pool(segmented, parts)[counted])

    def _pool(self, segmented: SegmentedImage, parts: NDArray[np.int32]) -> Floats:
        grid = segmented.grid
        outputs = zip(grid.windows.cells(), segmented.outputs, strict=True)
        return pool_evidence(grid, grid.image, parts, outputs, self.scorer)


def percent(flags: ArrayLike = (), weights: ArrayLike | None = None) -> float | None:
    """Return the weighted share of the flags that are set, or None if there are no flags."""
    if not np.size(flags):
        return None
    own = np.ones(np.shape(flags)) if weights is None else np.asarray(weights, float)
    return 100 * float(own @ np.asarray(flags, float) / own.sum())
