"""Running a model that is not ours, with every output checked against its spec."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import fields, replace
from typing import Any, Self

import numpy as np

from src_models.errors import EvsegError, cause_of
from src_models.evseg.evidence.scoring import Scorer
from src_models.outputs import FEATURE_WIDTH, Outputs
from src_models.spec import (
    ModelSpec,
    Prediction,
    Queries,
    SegmentationModel,
    as_records,
    check_windows,
    tumor_probability,
)
from src_models.windows import Floats, Pixels, upsample

_ROUNDING = 1 / 255


class CheckedModel:
    """Makes a `LoadedModel` of an adapter or a user's own object.

    The model is called from one thread only, so it need not be thread-safe. It gets one window at
    a time, unless it has a `batch_size` and shows in a trial that batches change nothing.
    """

    lanes, precision, asked_precision = 1, "fp32", "auto"
    scorer: Scorer | None = None

    def __init__(self, model: SegmentationModel, spec: ModelSpec) -> None:
        self.model, self.spec = model, spec
        self.window, self.stride, self.mpp = spec.window, spec.stride, spec.mpp
        self.batch_size: int = getattr(model, "batch_size", 1)
        self.device_type: str = getattr(model, "device_type", "cpu")
        self.device_note: str = getattr(model, "device_note", "")
        self._thread = ThreadPoolExecutor(1, "evseg-lane")

    def tried(self) -> Self:
        """Run the model on noise, so that a fault shows before any result is begun."""
        spec = self.spec
        if spec.queries or spec.knows_familiarity or spec.detail_side:
            raise self._fault("its spec promises what only the models of napari-evseg can give")
        noise = np.random.default_rng(0).integers(100, size=(self.window, self.window, 3))
        pair = np.stack([noise + 20, noise + 150]).astype(np.uint8)  # One dark and one pale
        alone = self.segment(pair[:1]).probabilities
        if self.batch_size > 1:
            together = self.segment(pair).probabilities[:1]
            if np.abs(together - alone).max() > _ROUNDING:
                self.batch_size = 1
        return self

    def predict(self, windows: Pixels) -> Floats:
        """The tumor probability of each pixel of uint8 (n, window, window, 3)."""
        return upsample(tumor_probability(self.spec, self.segment(windows)), self.window)

    def infer(self, windows: Pixels, detail: Pixels | None = None) -> Outputs:
        """A record of `spec.output_type` for each window."""
        return as_records(self.spec, self.segment(windows, detail))

    def segment(self, windows: Pixels, detail: Pixels | None = None) -> Prediction:
        """The probability of each class, and whatever else the model gives."""
        spec, reads = self.spec, [check_windows(windows, self.window)]
        if spec.detail_side:
            reads.append(check_windows(np.asarray(detail), spec.detail_side, "detail"))
        if not (count := len(reads[0])):
            return Prediction(np.zeros(self._shape(0), np.float32))
        starts, size = range(0, count, self.batch_size), self.batch_size
        batches = ([read[start : start + size] for read in reads] for start in starts)
        return _joined(list(self._thread.map(self._run_checked, batches)))

    def _run(self, reads: list[Pixels]) -> Prediction:
        return self.model.segment(reads[0])

    def _run_checked(self, reads: list[Pixels]) -> Prediction:
        try:
            prediction = self._run(reads)
        except EvsegError:
            raise
        except Exception as error:  # It is someone else's code.
            raise self._fault(f"it failed on a window ({cause_of(error)[:200]})") from error
        if not isinstance(prediction, Prediction):
            raise self._fault(f"it gave a {type(prediction).__name__}, and not a Prediction")
        count, features = len(reads[0]), self.spec.features
        probabilities = self._checked(prediction.probabilities, self._shape(count), "probabilities")
        low, high = probabilities.min(), probabilities.max()
        if low < -_ROUNDING or high > 1 + _ROUNDING:
            raise self._fault(
                f"it gave values from {low:.3g} to {high:.3g}, which are no probabilities. "
                "It may lack a softmax or a sigmoid"
            )
        if features:
            shape = count, features.side, features.side, FEATURE_WIDTH
            self._checked(prediction.features, shape, "features")
        return replace(prediction, probabilities=probabilities.clip(0, 1))

    def _checked(self, values: Any, shape: tuple[int, ...], name: str) -> Floats:
        if np.shape(values) != shape:
            raise self._fault(f"it gave {name} of shape {np.shape(values)}, and not {shape}")
        numbers = np.asarray(values, np.float32)
        if not np.isfinite(numbers).all():
            raise self._fault(f"it gave {name} that are not numbers")
        return numbers

    def _shape(self, count: int) -> tuple[int, ...]:
        return count, len(self.spec.classes), self.spec.output_side, self.spec.output_side

    def _fault(self, cause: str) -> EvsegError:
        return EvsegError(
            f"{self.spec.source.location or self.spec.name}: {cause}. "
            "Correct the model or its settings, or choose another."
        )


def _joined(parts: list[Prediction]) -> Prediction:
    """One prediction for the windows of several batches."""

    def join(values: list[Any]) -> Any:
        if isinstance(values[0], Queries):
            return Queries(*map(np.concatenate, zip(*values, strict=True)))
        return None if values[0] is None else np.concatenate(values)

    return Prediction(
        *(join([getattr(p, field.name) for p in parts]) for field in fields(parts[0]))
    )
