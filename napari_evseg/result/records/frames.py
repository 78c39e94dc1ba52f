"""Converting between a slide's pixels and those of its result."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from src_models.windows import Box


class Point(NamedTuple):
    """A place on a slide, in level-0 pixels from its top left corner."""

    x: float
    y: float


@dataclass(frozen=True)
class MaskFrame:
    """The pixel grid of a result's finest level, which has the model's resolution.

    Places on the slide are (x, y), as users give them. Places in the mask are (row, column), as
    arrays take them. Both count from the outer corner of the first pixel.
    """

    mpp: float
    downsample: tuple[float, float]
    """The slide's level-0 pixels in one pixel of the mask, along y and x."""

    @property
    def pixel_area_mm2(self) -> float:
        return (self.mpp / 1000) ** 2

    def at_level(self, level: int) -> "MaskFrame":
        """Return the grid of a level of the result's pyramids. Each halves the one before."""
        y, x = self.downsample
        return MaskFrame(self.mpp * 2**level, (y * 2**level, x * 2**level))

    def to_slide(self, rows_and_columns: ArrayLike) -> NDArray[np.float64]:
        """Convert places in the mask, (..., 2), to x and y on the slide."""
        return (np.asarray(rows_and_columns, float) * self.downsample)[..., ::-1]

    def to_mask(self, xs_and_ys: ArrayLike) -> NDArray[np.float64]:
        """Convert places on the slide, (..., 2), to rows and columns of the mask."""
        return np.asarray(xs_and_ys, float)[..., ::-1] / self.downsample

    def pixel_at(self, point: Point) -> tuple[int, int]:
        """Return the row and column of the pixel at a point. They may lie outside the mask."""
        return int(point.y // self.downsample[0]), int(point.x // self.downsample[1])

    def centre_of(self, row: int, column: int) -> Point:
        return Point(*self.to_slide((row + 0.5, column + 0.5)).tolist())

    def box_around(self, box_level0: Box) -> Box:
        """Return all pixels of the mask that a box of the slide's pixels touches."""
        return box_level0.divided(*self.downsample)

    def box_of(self, bounds_level0: ArrayLike) -> Box:
        """Return the mask's pixels between x0, y0, x1 and y1 on the slide."""
        corners = np.rint(self.to_mask(np.reshape(bounds_level0, (2, 2))))
        return Box(*corners.astype(int).ravel().tolist())
