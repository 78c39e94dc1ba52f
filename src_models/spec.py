"""What a segmentation model says about itself, and what it gives. Importing this needs no torch.

`interface` has these names too, with the functions that find and load a model.
"""

from dataclasses import dataclass
from typing import Annotated, Any, NamedTuple, Protocol, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from src_models.config import MAX_MPP, MIN_MPP, Blending, check_stride
from src_models.errors import EvsegError, option
from src_models.outputs import FEATURE_SCALE, Outputs, as_bytes, output_type
from src_models.support.stored import Record
from src_models.windows import Box, Floats, Pixels

LARGEST_WINDOW = 4096
_TUMOR_NAMES = {"tumor", "tumour"}
_BACKGROUND_NAMES = {"background", "bg", "glass", "other", "negative"} | {
    f"{prefix}{name}" for prefix in ("no", "non", "not") for name in _TUMOR_NAMES
}

Name = Annotated[str, Field(min_length=1, max_length=200)]


class NoSuchClass(EvsegError):
    """A model lacks the class that was to count as tumor. `finding` lists those that it has."""

    def __init__(self, finding: str) -> None:
        super().__init__(finding)
        self.finding = finding

    def __str__(self) -> str:
        return f"{self.finding} Say which are tumor with {option('tumor_class')}."


class ModelSource(Record):
    """The user's choice of a model, from which it can be loaded again. It is safe to store."""

    location: str = ""
    """A name or an absolute path. It is empty for a user's own Python object."""
    tumor_classes: tuple[str, ...] = ()
    """The classes that count as tumor. With none, the class that is named tumor does."""
    features: str = ""
    """The encoder whose features take the place of the model's own, if any."""


class FeatureSpec(Record):
    """The feature vectors that a model gives for teaching and for finding similar tissue."""

    identity: Name
    """Features can be compared only if this is the same."""
    side: PositiveInt
    """The cells along a window's side."""


class QuerySpec(Record):
    """What it takes to compare the queries of the paper's model with statements."""

    text_encoder: str
    text_width: PositiveInt
    bank_temperature: PositiveFloat
    grounded: bool
    dense_share: float = 0
    """The share of the tumor logit that a dense head gives, and not the queries."""


class ModelSpec(Record):
    """What a model takes and gives.

    Attributes
    ----------
    name : str
        What results and reports call the model.
    fingerprint : str
        Any text that changes whenever the model's outputs do. A result goes on only with the
        model that began it.
    classes : tuple of str
        The names of the classes, in the order of the probabilities.
    mpp : float
        The microns per pixel of a window.
    window : int
        The side of the square of pixels that the model sees at once.
    stride : int
        The distance in pixels between neighbouring windows. By default they overlap by an eighth.
    output_side : int
        The side of the grid of probabilities, which covers the window. It is `window` by default,
        and 1 for a model that gives one answer for each window.
    tumor_classes : tuple of str
        The classes that count as tumor. By default it is the class that is named tumor.
    exclusive : bool
        Whether the classes exclude each other, as after a softmax. The tumor probability is then
        the sum of the tumor classes, and otherwise their maximum.
    threshold : float
        The tumor probability above which a pixel is tumor, unless the user gives another.
    blending : str
        `ramp` cross-fades overlapping windows, and `mean` weighs them alike.
    """

    name: Name
    fingerprint: str
    classes: tuple[Name, ...] = Field(min_length=1, max_length=64)
    mpp: float = Field(ge=MIN_MPP, le=MAX_MPP)
    window: int = Field(ge=16, le=LARGEST_WINDOW)
    stride: NonNegativeInt = 0
    output_side: NonNegativeInt = 0
    tumor_classes: tuple[str, ...] = ()
    exclusive: bool = True
    threshold: float = Field(default=0.5, gt=0, lt=1)
    blending: Blending = "ramp"
    features: FeatureSpec | None = None
    knows_familiarity: bool = False
    queries: QuerySpec | None = None
    detail_side: NonNegativeInt = 0
    """If it is not 0, the model also needs each window's area read at so many pixels a side."""
    segmenter_fingerprint: str = ""
    """The fingerprint of the model that draws the mask, if another's encoder gives the features."""
    kind: str = ""
    """The form that another maker's model came in, such as WSInfer. A report names it."""
    source: ModelSource = ModelSource()

    @model_validator(mode="before")
    @classmethod
    def _with_sizes_from_the_window(cls, content: Any) -> Any:
        if not isinstance(content, dict) or not isinstance(window := content.get("window"), int):
            return content
        usual = {"stride": window - window // 8, "output_side": window}
        return content | {name: content.get(name) or size for name, size in usual.items()}

    @model_validator(mode="after")
    def _check(self) -> Self:
        check_stride(self.window, self.stride)
        if self.output_side > self.window:
            raise ValueError("the grid of probabilities may not be finer than the window")
        if len({name.casefold() for name in self.classes}) < len(self.classes):
            raise ValueError("two classes have the same name")
        return self

    @property
    def tissue_classes(self) -> tuple[str, ...]:
        """The classes other than tumor, or none if all of those are mere background."""
        others = tuple(name for name in self.classes if name not in self.tumor_classes)
        return () if all(map(is_background, others)) else others

    @property
    def output_type(self) -> np.dtype[np.void]:
        """The NumPy type of the record that is kept of each window."""
        return output_type(
            self.window,
            self.queries.text_width if self.queries else 0,
            self.features.side if self.features else 0,
            self.knows_familiarity,
            side=self.output_side,
            tissues=len(self.tissue_classes),
        )

    @property
    def detail_mpp(self) -> float:
        """The microns per pixel of the second read, for a model with a `detail_side`."""
        return self.mpp * self.window / self.detail_side

    def detail_extent(self, row: int, column: int) -> Box:
        """A window's area in pixels of `detail_mpp`. It may overhang the slide."""
        top, left = (
            round(at * self.stride * self.detail_side / self.window) for at in (row, column)
        )
        return Box(top, left, top + self.detail_side, left + self.detail_side)

    def tumor_named(self, asked: tuple[str, ...]) -> tuple[str, ...]:
        """The classes that count as tumor if the user has `asked` for these, or for none."""
        wanted = {name.casefold() for name in asked or self.tumor_classes}
        found = tuple(name for name in self.classes if name.casefold() in (wanted or _TUMOR_NAMES))
        if found and len(found) >= len(wanted):
            return found
        missing = sorted(wanted - {name.casefold() for name in found}) or ["tumor"]
        raise NoSuchClass(
            f"{self.source.location or self.name}: has no class named {missing[0]}. Its classes "
            f"are {', '.join(self.classes)}."
        )


def is_background(name: str) -> bool:
    """Whether a class's name says only that it is not tumor, and names no kind of tissue."""
    return "".join(filter(str.isalpha, name.casefold())) in _BACKGROUND_NAMES


class Queries(NamedTuple):
    """Each window's top queries, as the fields of these names in `output_type` hold them."""

    query: NDArray[np.uint16]
    classes: NDArray[np.float16]
    masks: Pixels
    vectors: NDArray[np.float16]


@dataclass(frozen=True)
class Prediction:
    """What a model makes of n windows. All but `probabilities` is there only if its spec says so.

    Attributes
    ----------
    probabilities : numpy.ndarray
        From 0 to 1, of shape (n, classes, output_side, output_side).
    features : numpy.ndarray or None
        Of shape (n, side, side, 64), between -5 and 5. They are compared by their direction.
    """

    probabilities: Floats
    features: Floats | None = None
    unfamiliarity: Floats | None = None
    zoom: Floats | None = None
    queries: Queries | None = None


class SegmentationModel(Protocol):
    """Any object with these two members can segment slides."""

    @property
    def spec(self) -> ModelSpec:
        """What the model takes and gives."""

    def segment(self, windows: Pixels, /) -> Prediction:
        """Segment RGB pixels at `spec.mpp`, given as uint8 of shape (n, window, window, 3)."""


def check_windows(windows: Pixels, side: int, name: str = "windows") -> Pixels:
    """Return `windows` as an array, or raise ValueError if they are not RGB squares of `side`."""
    windows = np.asarray(windows)
    if windows.dtype != np.uint8 or windows.shape[1:] != (side, side, 3):
        raise ValueError(
            f"{name} must be uint8 (n, {side}, {side}, 3), not {windows.dtype} {windows.shape}"
        )
    return windows


def tumor_probability(spec: ModelSpec, prediction: Prediction) -> Floats:
    """The probability of any of the tumor classes: (n, output_side, output_side)."""
    planes = _planes(spec, prediction, spec.tumor_classes)
    return np.clip(planes.sum(1) if spec.exclusive else planes.max(1), 0, 1)


def as_records(spec: ModelSpec, prediction: Prediction) -> Outputs:
    """Turn a prediction into a record of `spec.output_type` for each window."""
    records = np.zeros(len(prediction.probabilities), spec.output_type)
    records["probability"] = as_bytes(tumor_probability(spec, prediction))
    if spec.tissue_classes:
        records["tissues"] = as_bytes(_planes(spec, prediction, spec.tissue_classes))
    if spec.features and prediction.features is not None:
        records["features"] = np.rint(prediction.features * FEATURE_SCALE).clip(-127, 127)
    if spec.knows_familiarity:
        records["unfamiliarity"], records["zoom"] = prediction.unfamiliarity, prediction.zoom
    if spec.queries and prediction.queries:
        for name, values in prediction.queries._asdict().items():
            records[name] = values
    return records


def _planes(spec: ModelSpec, prediction: Prediction, classes: tuple[str, ...]) -> Floats:
    return prediction.probabilities[:, [spec.classes.index(name) for name in classes]]
