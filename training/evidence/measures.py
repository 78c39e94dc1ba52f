"""Whether a model's evidence differs between regions, is true, and names artifacts."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from src_models.evidence.pooling import LEAST_AREA_MM2, means, pool_evidence
from src_models.inference.model import Model
from src_models.inference.predictor import SegmentedImage
from src_models.windows import Floats, Pixels, is_tumor
from training.data.artifacts import FAULTS, add_artifact
from training.data.labels import IGNORED
from training.data.marks import Marks
from training.data.patch import Patch, resampled, resized_labels
from training.evidence.place_measures import LEAST_OF_EACH, JudgedImage, PlaceMeasures
from training.evidence.ranking import auroc, percent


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
        self.places = PlaceMeasures(model, reader, records) if reader else None
        self.top_positive: Counter[int] = Counter()
        self.alarms: list[bool] = []
        self.named: dict[str, list[bool]] = {fault: [] for fault in FAULTS}
        self.calls: list[tuple[bool, float, float]] = []  # is true, margin, probability
        self.marked: dict[str, list[tuple[Floats, NDArray[np.bool_]]]] = defaultdict(list)
        self.authors: frozenset[str] = frozenset()

    def add(self, patch: Patch, image: Pixels, segmented: SegmentedImage, labels: Pixels) -> None:
        """Note a patch, given its `image` at the model's resolution, and a spoilt copy of it."""
        if self.places:
            judged = JudgedImage(self.model, self.places.reader, image, segmented)
            self.places.add(patch, judged, segmented, labels)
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
        if not self.places:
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
        if self.places:
            judged = JudgedImage(self.model, self.places.reader, spoilt, segmented)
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
        """The figures, with shares in percent. A figure that the data cannot give is None."""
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
            "by_place": self.places and self.places.summary(),
        }

    def _truth(self) -> dict[str, Any]:
        """How well the scores tell the patches of which a statement is true from the others.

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
