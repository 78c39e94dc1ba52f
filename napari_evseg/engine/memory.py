"""Keeping the memory of a long run from creeping up."""

import ctypes
import platform

from napari_evseg.slides.slide import Slide

CACHE_BYTES_A_READER = 24 * 2**20
"""The tiles under a block or two. A larger cache would fill only on large slides."""


def bound_caches(slide: Slide, readers: int = 2) -> None:
    slide.tiles.limit_cache(readers * CACHE_BYTES_A_READER)


def release_freed_memory() -> None:
    """glibc keeps what each thread has freed, and so holds the sum of all their peaks."""
    if platform.system() == "Linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)
