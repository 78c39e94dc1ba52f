"""Keeping the memory of a long run from creeping up."""

from napari_evseg.slides.slide import Slide

CACHE_BYTES_A_READER = 24 * 2**20
"""The tiles under a block or two. A larger cache would fill only on large slides."""


def bound_caches(slide: Slide, readers: int = 2) -> None:
    """Shrink a slide's tile caches to what a run with this many reading threads needs."""
    slide.tiles.limit_cache(readers * CACHE_BYTES_A_READER)
