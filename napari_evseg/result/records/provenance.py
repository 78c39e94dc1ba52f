"""What a result was made from, and what its derived layers show."""

import os
from datetime import UTC, datetime
from pathlib import Path, PureWindowsPath
from typing import ClassVar, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from napari_evseg.annotations.contents import Frame, counted
from napari_evseg.result.records.classes import OTHER_CLASS, Legend, name_of_model_class
from napari_evseg.result.records.frames import MaskFrame
from napari_evseg.slides.identity import OnGlass
from napari_evseg.slides.slide import Slide
from src_models.config import Blending
from src_models.evseg.bundle import SHIPPED, STARTER
from src_models.spec import ModelSource, ModelSpec
from src_models.support.stored import Document, Record
from src_models.windows import WindowGrid

_DECIDING = {"fingerprint", "feature_side", "feature_identity", "knows_familiarity"}


class SlideIdentity(Record):
    """Which slide a result was made from, with its size in level-0 pixels and its resolution."""

    path: str
    fingerprint: str
    """The hash by which the slide was known when the result was made. Exports quote it."""
    pixel_fingerprint: str | None = None
    """A hash of the picture alone, which survives de-identifying. An old result may lack it."""
    first_fingerprint: str | None = Field(default=None, exclude=True)
    """An older hash, which only old results have. It is never written."""
    height: PositiveInt
    width: PositiveInt
    mpp_y: PositiveFloat
    mpp_x: PositiveFloat
    origin: tuple[int, int] = (0, 0)
    """x and y of the scanned area's corner."""
    scene: PositiveInt | None = None
    """Its number, counted from 1, if the file holds several scans."""
    notes: tuple[str, ...] = ()
    """What the slide's reader assumed or left out."""
    is_example: bool = False
    on_glass_nm: OnGlass | None = None
    """Where the scan lay on the glass, if its scanner says so."""

    @property
    def name(self) -> str:
        return PureWindowsPath(self.path).name

    @property
    def pixel_size(self) -> tuple[float, float]:
        """Microns per level-0 pixel, along y and x."""
        return self.mpp_y, self.mpp_x

    @property
    def mpp(self) -> float:
        return (self.mpp_y + self.mpp_x) / 2

    @property
    def best_fingerprint(self) -> str:
        """The fingerprint that survives de-identifying, if the result has one."""
        return self.pixel_fingerprint or self.fingerprint

    @property
    def fingerprints(self) -> list[str]:
        """Every hash by which the result knows its slide, the best one first."""
        known = self.pixel_fingerprint, self.fingerprint, self.first_fingerprint
        return list(dict.fromkeys(filter(None, known)))

    def frame_for(self, result: Path) -> Frame:
        """Return what it takes to lay an annotation file on the slide, which need not be there."""
        found = next(filter(os.path.exists, (self.path, str(result.parent / self.name))), None)
        return Frame(
            self.origin,
            (self.width, self.height),
            self.pixel_size,
            found or self.name,
            on_glass_nm=self.on_glass_nm,
            is_slide_lost=not found,
        )

    def matches(self, slide: Slide) -> bool:
        """Whether an open slide is this one, whichever way it is turned."""
        return slide.matches(self.best_fingerprint)

    def is_same_slide(self, other: Self) -> bool:
        """Whether another result is of the same slide, turned the same way."""
        if self.pixel_fingerprint and other.pixel_fingerprint:
            return self.pixel_fingerprint == other.pixel_fingerprint
        return not set(self.fingerprints).isdisjoint(other.fingerprints)


class ModelIdentity(Record):
    """Which model made a result, and which outputs that model gives."""

    PATHS: ClassVar[frozenset[str]] = frozenset({"source", "text_encoder", "encoder"})
    """The fields that may hold a path, and so stay out of what is passed on."""

    name: str
    source: str
    """The name or path that loads it. It is empty for a user's own Python object."""
    kind: str = ""
    """The form that another maker's model came in, such as WSInfer."""
    fingerprint: str
    """It covers the tumor classes and the encoder too. A lesson fits only its own."""
    segmenter_fingerprint: str = ""
    """That of the model which draws the mask, if there is an `encoder`."""

    output_side: NonNegativeInt = 0
    """Cells of probability along the side of a window."""
    tumor_classes: tuple[str, ...] = ()
    """The classes that count as tumor, where the user could choose them."""
    tissue_classes: tuple[str, ...] = ()
    """Its other classes, as it names and orders them. There are none if all are background."""
    exclusive: bool = True
    """Whether its classes exclude each other."""

    feature_side: NonNegativeInt = 0
    """Feature cells along the side of a window. 0 if the model gives no features."""
    feature_identity: str = ""
    """Features can be compared only if this is the same."""
    encoder: str = ""
    """The encoder whose features are stored in place of the model's own, if any."""
    knows_familiarity: bool = False

    text_width: NonNegativeInt = 0
    """The length of a query's vector. 0 if the model gives no evidence."""
    text_encoder: str = ""
    bank_temperature: NonNegativeFloat = 0
    grounded: bool = False
    dense_share: float | None = None
    """A dense head's share of the tumor logit. None if that is not known, or has no meaning."""

    @classmethod
    def of(cls, spec: ModelSpec) -> Self:
        return cls(
            name=spec.name,
            source=spec.source.location,
            kind=spec.kind,
            fingerprint=spec.fingerprint,
            segmenter_fingerprint=spec.segmenter_fingerprint,
            output_side=spec.output_side,
            tumor_classes=spec.source.tumor_classes,
            tissue_classes=spec.tissue_classes,
            exclusive=spec.exclusive,
            feature_side=spec.features.side if spec.features else 0,
            feature_identity=spec.features.identity if spec.features else "",
            encoder=spec.source.features,
            knows_familiarity=spec.knows_familiarity,
            **(spec.queries.model_dump() if spec.queries else {}),
        )

    @property
    def as_source(self) -> ModelSource:
        """All that the user chose, from which the model can be loaded again."""
        return ModelSource(
            location=self.source, tumor_classes=self.tumor_classes, features=self.encoder
        )

    @property
    def mask_fingerprint(self) -> str:
        """The fingerprint of what draws the mask, whatever the features. A threshold goes by it."""
        return self.segmenter_fingerprint or self.fingerprint

    @property
    def has_evidence(self) -> bool:
        """Whether it has a bank of statements and gives queries, as only our own models do."""
        return bool(self.text_width)

    @property
    def class_names(self) -> list[str]:
        """The names in a legend that come from the model, other than Tumor and Other."""
        names = dict.fromkeys(map(name_of_model_class, self.tissue_classes))
        return [name for name in names if name != OTHER_CLASS.name]

    @property
    def is_superseded(self) -> bool:
        """Whether it is a shipped model, and a newer one is shipped."""
        return self.source in SHIPPED and self.source != STARTER

    def difference(self, other: Self) -> str | None:
        """Say how this model differs from `other`. None if both give the same outputs."""
        if self.model_dump(include=_DECIDING) == other.model_dump(include=_DECIDING):
            return None
        has_other_features = self.feature_identity != other.feature_identity
        if has_other_features and self.mask_fingerprint == other.mask_fingerprint:
            return f"other features ({self.encoder or 'no encoder'})"
        if self.source == other.source and self.tumor_classes != other.tumor_classes:
            return f"another tumor class ({', '.join(self.tumor_classes)})"
        return f"another model ({self.name})"


class Settings(Record):
    """How the slide was cut into windows and how they were blended. Sizes are mask pixels."""

    mpp: PositiveFloat
    window: PositiveInt
    stride: PositiveInt
    blending: Blending
    detect_tissue: bool = True


class Provenance(Document):
    """The slide, model and settings that a result was made from. It is written once.

    `height` and `width` are those of the mask's finest level.
    """

    format_version: int = 3
    slide: SlideIdentity
    model: ModelIdentity
    settings: Settings
    height: PositiveInt
    width: PositiveInt
    created: str
    software: str
    keeps_to_tissue: bool = False
    """Whether only a mark can put tumor off the tissue."""
    blurred_percent: float = 0
    """The share of the tissue that is out of focus, by a sample of places."""

    @property
    def grid(self) -> WindowGrid:
        return WindowGrid(self.height, self.width, self.settings.window, self.settings.stride)

    @property
    def downsample(self) -> tuple[float, float]:
        """The slide's level-0 pixels in one of the result's, along y and x."""
        return self.settings.mpp / self.slide.mpp_y, self.settings.mpp / self.slide.mpp_x

    @property
    def frame(self) -> MaskFrame:
        return MaskFrame(self.settings.mpp, self.downsample)

    def difference(self, other: "Provenance") -> str | None:
        """Say how this result differs from `other`. None if both are of the same work."""
        if not self.slide.is_same_slide(other.slide):
            return f"another slide ({self.slide.path})"
        if model := self.model.difference(other.model):
            return model
        if self.slide.pixel_size != other.slide.pixel_size:
            return f"another slide resolution ({self.slide.mpp_x:g} microns per pixel)"
        theirs = dict(other.settings)
        changed = [f"{name} {value}" for name, value in self.settings if value != theirs[name]]
        return f"other settings ({', '.join(changed)})" if changed else None


class LessonNote(Record):
    """Which lesson shaped a mask, and how many marks on how many slides it was learnt from."""

    name: str
    fingerprint: str
    """It is the same wherever the same was taught, whatever the lesson is called."""
    marks: NonNegativeInt
    slides: NonNegativeInt
    guessed: tuple[str, ...] = ()
    """The classes that only the model's guess stands for, with no mark."""

    def __str__(self) -> str:
        marks, slides = counted(self.marks, "mark{s}"), counted(self.slides, "slide{s}")
        return f"{self.name} ({self.fingerprint[:8]}, {marks} on {slides})"


class Derivation(Record):
    """The threshold, corrections and lesson that the stored mask shows, and its pixel counts."""

    threshold: float = Field(gt=0, lt=1)
    corrections_revision: int = 0
    tumor_pixels: int = 0
    unreadable_pixels: int = 0
    whole: bool = True
    """False while the layers are being written, so that a crash is noticed."""
    lesson: LessonNote | None = None
    taught_pixels: tuple[int, int] = (0, 0)
    """The tumor that the lesson adds to the model's own mask, and the tumor that it removes."""
    awaits_lesson: bool = False
    """True while parts that a run has just segmented are drawn without the lesson."""
    legend: Legend = ()
    """The classes of `labels/classes`. Without any, the result has no such labels."""
    class_pixels: tuple[int, ...] = ()
    """The pixels of each class of the legend."""


def timestamp() -> str:
    """Return the present time as results and cohorts record it."""
    return datetime.now(UTC).isoformat(timespec="seconds")
