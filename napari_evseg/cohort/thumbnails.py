"""A small picture of a slide with its mask.

The slide's part is kept, so that the slide need not be at hand. It lies beside the result, which
may be shared and so holds none of the slide's pixels. The mask is laid over it each time.
"""

import hashlib
import io
import os
from contextlib import suppress
from pathlib import Path

import numpy as np
from PIL import Image

from napari_evseg.exports.overview import Overview, painted
from napari_evseg.result.library import slide_of
from napari_evseg.result.result import Result
from napari_evseg.slides.slide import Slide
from src_models.errors import EvsegError
from src_models.support.progress import Steps, outcome, staged
from src_models.support.stored import replacing
from src_models.windows import Pixels

SIDE = 256
OVERVIEWS = ".overviews"


def draw_thumbnail(path: Path) -> Pixels:
    """Draw a result's slide with its tumor, and with what was not segmented or is unreadable."""
    result = Result(path)
    result.refresh()
    overview = Overview.of(result, SIDE)
    picture = _kept_overview(result) or _overview_from_slide(result) or _picture(result, None)
    return painted(np.asarray(picture), [*overview.gaps(), overview.tumor()])


def thumbnail_jpeg(path: Path, mask_state: str) -> bytes:
    """Return the thumbnail as a JPEG file's content. It is kept for as long as the mask stays."""
    name = hashlib.sha256(os.fsencode(path.name)).hexdigest()[:16]
    file = path.parent / OVERVIEWS / f"masked-{name}.jpg"
    with suppress(OSError), Image.open(io.BytesIO(content := file.read_bytes())) as kept:
        if kept.info.get("comment") == mask_state.encode():
            return content
    buffer = io.BytesIO()
    Image.fromarray(draw_thumbnail(path)).save(buffer, "JPEG", quality=75, comment=mask_state)
    result = Result(path)
    # A grey stand-in is not kept, and nor is a mask that a run is still changing.
    if _file_of(result).exists() and result.finished:
        with suppress(OSError), replacing(file) as draft:
            draft.write_bytes(buffer.getvalue())
    return buffer.getvalue()


def keep_overview(result: Result, slide: Slide) -> Steps[Image.Image]:
    """Return the slide's picture, and keep it beside the result if it is not there yet."""
    if kept := _kept_overview(result):
        return kept
    slide = result.align(slide)
    yield from staged("Building a pyramid", slide.tiles.prepare())
    overview = _picture(result, slide)
    if not slide.tiles.has_holes:  # A better copy of the slide may follow.
        with suppress(OSError):  # A read-only folder does without.
            _file_of(result).parent.mkdir(exist_ok=True)
            with replacing(_file_of(result)) as draft:
                overview.save(draft, "JPEG", quality=90)
    return overview


def _file_of(result: Result) -> Path:
    return result.path.parent / OVERVIEWS / f"{result.provenance.slide.fingerprint}.jpg"


def _kept_overview(result: Result) -> Image.Image | None:
    with suppress(OSError), Image.open(_file_of(result)) as file:
        return file.convert("RGB") if file.size == _size_of(result) else None
    return None


def _overview_from_slide(result: Result) -> Image.Image | None:
    with suppress(EvsegError):
        if slide := slide_of(result.path):
            with slide:
                return outcome(keep_overview(result, slide))
    return None


def _picture(result: Result, slide: Slide | None) -> Image.Image:
    """Draw the slide at the thumbnail's size, or without it the tissue in grey."""
    pixels = Overview.of(result, SIDE).picture(slide)
    return Image.fromarray(pixels).resize(_size_of(result), Image.Resampling.BOX)


def _size_of(result: Result) -> tuple[int, int]:
    """Return the thumbnail's width and height."""
    height, width = result.shapes[0]
    scale = SIDE / max(height, width)
    return max(1, round(width * scale)), max(1, round(height * scale))
