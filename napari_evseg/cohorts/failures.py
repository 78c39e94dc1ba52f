"""A note for each slide that gave no result, so that the cohort's table cannot lose it."""

import hashlib
from contextlib import suppress
from pathlib import Path

from napari_evseg.slides.location import Location
from src_models.stored import Document

SUFFIX = ".failed.json"


class Failure(Document):
    slide: str
    message: str


def note_failure(folder: Path, slide: Location, message: str) -> None:
    with suppress(OSError):  # The folder itself may be what failed, which has been said.
        folder.mkdir(parents=True, exist_ok=True)
        failure = Failure(slide=_text(_absolute(slide)), message=_text(message))
        failure.write(_note(folder, slide))


def clear_failure(folder: Path, slide: Location) -> None:
    with suppress(OSError):
        _note(folder, slide).unlink()


def failures_in(folder: Path) -> list[Failure]:
    notes = sorted(folder.glob(f"[!.]*{SUFFIX}"))
    return [Failure.read(note, "Delete it, and segment again.") for note in notes]


def _note(folder: Path, slide: Location) -> Path:
    digest = hashlib.sha256(_text(_absolute(slide)).encode()).hexdigest()
    return folder / f"{slide.stem[:60]}-{digest[:8]}{SUFFIX}"


def _absolute(slide: Location) -> str:
    return str(slide.absolute() if isinstance(slide, Path) else slide)


def _text(text: str) -> str:
    return text.encode(errors="replace").decode()
