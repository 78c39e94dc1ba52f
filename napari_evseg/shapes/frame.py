"""What has to be known of a slide to lay annotations on it."""

from __future__ import annotations

import os
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from napari_evseg.slides.on_glass import OnGlass
    from napari_evseg.slides.slide import Slide


@dataclass(frozen=True)
class Frame:
    """A slide's origin, size and resolution, as far as they are known."""

    origin: tuple[int, int] = (0, 0)
    """x and y of the scanned area's corner, from which QuPath and HALO count."""
    size: tuple[int, int] | None = None
    """Width and height of level 0."""
    pixel_size: tuple[float, float] | None = None
    """Microns per level-0 pixel, along y and x."""
    slide: str | os.PathLike[str] | None = None
    is_turned: bool = False
    """Whether the picture is shown otherwise than it is stored, as its orientation tag asks."""
    on_glass_nm: OnGlass | None = None
    """Where the scan lay on the glass, if that is known without the slide's file."""
    is_slide_lost: bool = False

    @classmethod
    def of(cls, place: Frame | Slide | tuple[int, int]) -> Frame:
        """From an open slide, or from an origin alone."""
        if isinstance(place, Frame):
            return place
        if isinstance(place, tuple):
            return cls(place)
        size = place.width, place.height
        return cls(place.origin_level0, size, place.pixel_size, place.path, place.orientation != 1)
