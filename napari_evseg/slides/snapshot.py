"""A picture that exists only in memory, as a slide that the worker process can open."""

import hashlib
from typing import Any

import numpy as np
import platformdirs
import tifffile

from napari_evseg.slides.levels import TILE
from napari_evseg.slides.opening import open_slide
from napari_evseg.slides.readers.reader import MAX_PIXELS_AT_ONCE
from napari_evseg.slides.slide import Slide
from src_models.errors import EvsegError, writing
from src_models.support.stored import replacing


def snapshot(array: Any, name: str) -> Slide:
    """Save an array (y, x, 3 or 4) as a TIFF in the user's cache folder, and open that.

    The same pixels give the same slide, and so the same result.
    """
    if array.shape[0] * array.shape[1] > MAX_PIXELS_AT_ONCE:
        raise EvsegError(f"{name}: is too large to copy. Open its file with Open slide.")
    pixels = np.ascontiguousarray(array)
    if pixels.dtype.kind == "f" and pixels.min() >= 0 and pixels.max() <= 1:
        pixels = np.rint(pixels * 255).astype(np.uint8)
    if pixels.dtype not in (np.uint8, np.uint16):
        raise EvsegError(f"{name}: holds {pixels.dtype} values. Convert it to 8-bit RGB.")
    digest = hashlib.sha256(pixels.data)
    digest.update(repr(pixels.shape).encode())
    folder = platformdirs.user_cache_path("napari-evseg", appauthor=False) / "layers"
    path = folder / f"layer-{digest.hexdigest()[:16]}.tif"
    if not path.exists():
        with writing(path):
            folder.mkdir(parents=True, exist_ok=True)
            with replacing(path) as draft:
                tifffile.imwrite(draft, pixels, photometric="rgb", tile=(TILE, TILE))
    return open_slide(path)
