"""What a first-release result learns when it meets its slide again.

That release knew a slide by sampled bytes, which de-identifying changes. The result's own records
stay as they are, and the rest is kept in a file of its own, without which it still opens.
"""

from contextlib import suppress
from pathlib import Path

from napari_evseg.slides.slide import Slide
from napari_evseg.store.faults import OVERWRITING
from napari_evseg.store.provenance import SlideIdentity
from src_models.errors import EvsegError
from src_models.support.stored import Document

NAME = "evseg/slide.json"


class _Learned(Document):
    pixel_fingerprint: str
    origin: tuple[int, int]
    notes: tuple[str, ...]


def recognise(result: Path, slide: Slide) -> None:
    """`slide` matches the result, and is in its frame. A read-only result learns nothing."""
    notes = list(slide.notes)
    if misread := slide.misread_at_first:
        warning = f"The result was made from a misread picture: {misread}."
        notes = [f"{warning} Segment the slide again and replace this result {OVERWRITING}."]
    learned = _Learned(
        pixel_fingerprint=slide.fingerprint, origin=slide.origin_level0, notes=tuple(notes)
    )
    with suppress(OSError):
        learned.write(result / NAME)


def as_recognised(result: Path, identity: SlideIdentity) -> SlideIdentity:
    try:
        learned = _Learned.read(result / NAME, "")
    except EvsegError:
        return identity
    return identity.model_copy(update=learned.model_dump(exclude={"format_version"}))
