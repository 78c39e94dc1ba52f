"""A lesson: the marked cells that a model was taught with. It holds no pixel and no path."""

import base64
import hashlib
import json
from typing import Annotated, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, NonNegativeInt, field_serializer, model_validator

from napari_evseg.annotations.contents import plain_name
from napari_evseg.result.records.classes import MAX_SPELLINGS
from napari_evseg.result.records.provenance import LessonNote, ModelIdentity
from src_models.errors import EvsegError
from src_models.evseg.bundle import shipped_name
from src_models.outputs import FEATURE_WIDTH
from src_models.support.stored import Document, Record

MAX_EXAMPLES, MAX_SLIDES = 1024, 128
"""A lesson's slides share its examples, since each example slows every slide that it shapes."""
OWN_MARKS = "own marks"
"""The name of a lesson that was never saved."""
AS_TUMOR, AS_NOT_TUMOR, FIRST_CLASS = range(3)
EXAMPLE = np.dtype([("label", "u1"), ("logit", "i1"), ("features", "i1", (FEATURE_WIDTH,))])
"""One marked cell: what it was marked as, what the model made of it, and what it saw there."""
Name = Annotated[str, Field(min_length=1, max_length=200)]
PLACE = np.dtype([("row", "<u2"), ("column", "<u2")])
"""Where a marked cell lies in its slide's feature map."""


def pack(examples: NDArray[np.void]) -> str:
    """Encode an array of records as base 64."""
    return base64.b64encode(examples.tobytes()).decode()


class SlideExamples(Record):
    """What the marks of one slide taught."""

    slide: Name
    """The end of the slide's fingerprint."""
    source: Name
    """The id of the first mark in the log that these came from. Two results may show one slide."""
    marks: NonNegativeInt
    """With none, the examples are a guess of the classes, which says nothing about tumor."""
    classes: tuple[Name, ...] = Field(default=(), max_length=MAX_SPELLINGS)
    """The names of the labels from FIRST_CLASS on."""
    packed: str
    """Records of EXAMPLE in base 64, in an order of which any start is a fair sample."""
    packed_places: str = ""
    """A record of PLACE for each example. A guess has none, nor has an earlier release's lesson."""

    @property
    def examples(self) -> NDArray[np.void]:
        return np.frombuffer(base64.b64decode(self.packed, validate=True), EXAMPLE)

    @property
    def places(self) -> NDArray[np.void]:
        return np.frombuffer(base64.b64decode(self.packed_places, validate=True), PLACE)

    def cut_to(self, count: int) -> Self:
        """Return a copy with only the first `count` examples."""
        examples, places = pack(self.examples[:count]), pack(self.places[:count])
        return self.model_copy(update={"packed": examples, "packed_places": places})

    @model_validator(mode="after")
    def _check(self) -> Self:
        labels = self.examples["label"]
        if not len(labels) or labels.max() >= FIRST_CLASS + len(self.classes):
            raise ValueError("a slide has no examples, or one of no known class")
        if len(self.places) not in (0, len(labels)):
            raise ValueError("a slide has places for only some of its examples")
        return self


class Lesson(Document):
    """What was taught to one model, on any number of slides."""

    format_version: int = 2  # Version 1 has no places.
    name: Name = OWN_MARKS
    model: Name
    """The fingerprint of the model. Features of different models cannot be compared."""
    model_name: str = Field(max_length=200)
    slides: tuple[SlideExamples, ...] = Field(default=(), max_length=MAX_SLIDES)

    @classmethod
    def empty(cls, model: ModelIdentity) -> Self:
        return cls(model=model.fingerprint, model_name=model.name[:200])

    @property
    def taught_to(self) -> str:
        """The model's name today. What was `starter` when it was taught may have a number now."""
        return shipped_name(self.model) or self.model_name

    @property
    def fingerprint(self) -> str:
        """A hash of what was taught, whatever the lesson is called."""
        taught = sorted(
            (part.slide, part.classes, part.packed + part.packed_places) for part in self.slides
        )
        return hashlib.sha256(json.dumps([self.model, taught]).encode()).hexdigest()[:16]

    @property
    def note(self) -> LessonNote:
        marks, slides = (
            sum(part.marks for part in self.slides),
            {part.slide for part in self.slides},
        )
        marked = {name.casefold() for part in self.slides if part.marks for name in part.classes}
        return LessonNote(
            name=plain_name(self.name),
            fingerprint=self.fingerprint,
            marks=marks,
            slides=len(slides),
            guessed=tuple(n for n in dict.fromkeys(self.classes) if n.casefold() not in marked),
        )

    @property
    def classes(self) -> list[str]:
        return [name for part in self.slides for name in part.classes]

    def named(self, name: str) -> Self:
        """Return a copy with another name."""
        return self.model_copy(update={"name": plain_name(name) or "lesson"})

    def without(self, source: str) -> Self:
        """Return a copy without the examples that came from this source."""
        kept = tuple(part for part in self.slides if part.source != source)
        return self.model_copy(update={"slides": kept})

    def grown(self, *added: SlideExamples) -> Self:
        """Return a copy with more slides. What the same marks taught before is replaced."""
        slides = {(part.slide, part.source): part for part in (*self.slides, *added)}
        if len(slides) > MAX_SLIDES:
            raise EvsegError(
                f"The lesson {self.name} would hold {len(slides)} slides, and {MAX_SLIDES} is the "
                "most. Teach with fewer slides, or retrain the model on their marks."
            )
        kept = tuple(part.cut_to(MAX_EXAMPLES // len(slides)) for part in slides.values())
        return self.model_copy(update={"slides": kept})

    @field_serializer("format_version")
    def _newest(self, _: int) -> int:
        """Write today's version, since a lesson of an older one is written with today's keys."""
        return int(Lesson.model_fields["format_version"].default)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if sum(len(part.examples) for part in self.slides) > MAX_EXAMPLES:
            raise ValueError(f"it has over {MAX_EXAMPLES} examples")
        return self


class Teaching(Record):
    """How a result is taught from one line of its log on."""

    lesson: Lesson
    learns: bool = False
    """Whether the result's own marks teach too, each as it is made."""

    @property
    def is_void(self) -> bool:
        """Whether it teaches nothing, as after a lesson has been forgotten."""
        return not (self.learns or self.lesson.slides)
