"""What a first-release result learns when it meets its slide again.

That release knew a slide by sampled bytes, which de-identifying changes. The result's own records
stay as they are, and the rest is kept in a file of its own, without which it still opens.
"""

from contextlib import suppress
from pathlib import Path

from napari_evseg.result.errors import OVERWRITING
from napari_evseg.result.provenance import SlideIdentity
from napari_evseg.slides.slide import Slide
from src_models.errors import EvsegError
from src_models.support.stored import Document

NAME = "evseg/slide.json"


class _LearnedIdentity(Document):
    """The content of `evseg/slide.json`."""

    pixel_fingerprint: str
    origin: tuple[int, int]
    notes: tuple[str, ...]


def recognise(result: Path, slide: Slide) -> None:
    """Note the slide's pixel fingerprint in its result, unless the result is read-only.

    `slide` must match the result, and be turned as it was for the result.
    """
    notes = list(slide.notes)
    if misread := slide.misread_at_first:
        warning = f"The result was made from a misread picture: {misread}."
        notes = [f"{warning} Segment the slide again and replace this result {OVERWRITING}."]
    learned = _LearnedIdentity(
        pixel_fingerprint=slide.fingerprint, origin=slide.origin_level0, notes=tuple(notes)
    )
    with suppress(OSError):
        learned.write(result / NAME)


def as_recognised(result: Path, identity: SlideIdentity) -> SlideIdentity:
    """A first-release identity, completed by what `recognise` has noted, if anything."""
    try:
        learned = _LearnedIdentity.read(result / NAME, "")
    except EvsegError:
        return identity
    return identity.model_copy(update=learned.model_dump(exclude={"format_version"}))
