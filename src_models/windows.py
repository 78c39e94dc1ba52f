"""How pictures become a model's windows, and how its outputs are blended into a picture again.

Slides and patches share all of this. Importing it needs no torch.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from PIL import Image

from src_models.config import Blending

Pixels = NDArray[np.uint8]
Floats = NDArray[np.float32]
RESAMPLING = Image.Resampling.BILINEAR
WHITE = (255, 255, 255)


@dataclass(frozen=True)
class Box:
    """Half-open bounds on a grid of pixels, windows or chunks."""

    top: int
    left: int
    bottom: int
    right: int

    @property
    def shape(self) -> tuple[int, int]:
        return max(0, self.bottom - self.top), max(0, self.right - self.left)

    @property
    def slices(self) -> tuple[slice, slice]:
        return slice(self.top, self.bottom), slice(self.left, self.right)

    def within(self, outer: "Box") -> tuple[slice, slice]:
        """The slices that take this box out of an array that covers `outer`."""
        rows = slice(self.top - outer.top, self.bottom - outer.top)
        return rows, slice(self.left - outer.left, self.right - outer.left)

    def cells(self) -> list[tuple[int, int]]:
        """The row and column of each cell in the box, row by row."""
        return [(y, x) for y in range(self.top, self.bottom) for x in range(self.left, self.right)]

    def scaled(self, factor: int) -> "Box":
        """The same area, on a grid that is `factor` times finer."""
        return Box(self.top * factor, self.left * factor, self.bottom * factor, self.right * factor)

    def coarsened(self, factor: int) -> "Box":
        """The cells that this box touches, on a grid that is `factor` times coarser."""
        bottom, right = -(-self.bottom // factor), -(-self.right // factor)
        return Box(self.top // factor, self.left // factor, bottom, right)

    def divided(self, y: float, x: float) -> "Box":
        """The cells that this box touches, on a grid whose cells are `y` high and `x` wide."""
        bottom, right = math.ceil(self.bottom / y), math.ceil(self.right / x)
        return Box(math.floor(self.top / y), math.floor(self.left / x), bottom, right)

    def grown(self, margin: int) -> "Box":
        return Box(self.top - margin, self.left - margin, self.bottom + margin, self.right + margin)

    def cut(self, rows: int, columns: int) -> list["Box"]:
        """Cut the box along a grid of tiles of `rows` by `columns`, which starts at the origin."""
        return [
            Box(y * rows, x * columns, (y + 1) * rows, (x + 1) * columns) & self
            for y, x in self.divided(rows, columns).cells()
        ]

    def __and__(self, other: "Box") -> "Box":
        top, left = max(self.top, other.top), max(self.left, other.left)
        bottom, right = min(self.bottom, other.bottom), min(self.right, other.right)
        return Box(top, left, max(top, bottom), max(left, right))

    def __or__(self, other: "Box") -> "Box":
        top, left = min(self.top, other.top), min(self.left, other.left)
        return Box(top, left, max(self.bottom, other.bottom), max(self.right, other.right))

    @classmethod
    def cell(cls, row: int, column: int) -> "Box":
        """The box of a single cell."""
        return cls(row, column, row + 1, column + 1)


class CellSources(NamedTuple):
    """For each cell along an axis: its nearest window, and its centre's pixel and cell in that."""

    windows: NDArray[np.intp]
    pixels: NDArray[np.intp]
    cells: NDArray[np.intp]


@dataclass(frozen=True)
class WindowGrid:
    """Windows over an image at the model's resolution, anchored at its origin."""

    height: int
    width: int
    window: int
    stride: int

    @property
    def image(self) -> Box:
        """The whole image, in pixels."""
        return Box(0, 0, self.height, self.width)

    @property
    def windows(self) -> Box:
        """All the windows, as a box of their rows and columns."""
        rows, columns = (
            1 + max(0, -(-(size - self.window) // self.stride)) for size in self.image.shape
        )
        return Box(0, 0, rows, columns)

    def extent(self, windows: Box) -> Box:
        """The image pixels under a box of windows, without what overhangs the image."""
        overlap = self.window - self.stride
        box = windows.scaled(self.stride)
        return Box(box.top, box.left, box.bottom + overlap, box.right + overlap) & self.image

    def nearest(self, y: float, x: float) -> tuple[int, int]:
        """The window whose centre is nearest to a point."""
        return int(self.nearest_along(0, y)), int(self.nearest_along(1, x))

    def nearest_along(self, axis: int, pixels: ArrayLike) -> NDArray[np.intp]:
        """For places along y (axis 0) or x, the row or column of the nearest window centre."""
        nearest = np.floor(np.subtract(pixels, self.window / 2) / self.stride + 0.5)
        return np.asarray(np.clip(nearest, 0, self.windows.shape[axis] - 1), np.intp)

    def cells_along(self, axis: int, cells_a_window: int) -> "CellSources":
        """Where each cell of a map along y (axis 0) or x is taken from."""
        count = math.ceil(self.image.shape[axis] * cells_a_window / self.window)
        centres = (np.arange(count) + 0.5) * self.window / cells_a_window
        windows = self.nearest_along(axis, centres)
        pixels = (centres - windows * self.stride).clip(0, self.window - 1).astype(np.intp)
        return CellSources(windows, pixels, pixels * cells_a_window // self.window)

    def touching(self, pixels: Box) -> Box:
        """The box of the windows that overlap a box of pixels."""
        overlap = self.window - self.stride
        reach = Box(pixels.top - overlap, pixels.left - overlap, pixels.bottom, pixels.right)
        return reach.coarsened(self.stride) & self.windows


def pad_to_window(pixels: Pixels, window: int) -> Pixels:
    """Mirror a window that overhangs the image, so that the network sees no false edge."""
    rows, columns = (window - size for size in pixels.shape[:2])
    return np.pad(pixels, ((0, rows), (0, columns), (0, 0)), mode="symmetric")


def upsample(coarse: Floats, window: int) -> Floats:
    """Resize the last two axes of a probability to `window`, bilinearly."""
    if coarse.shape[-1] == window:
        return coarse
    matrix = interpolation(coarse.shape[-1], window)
    return np.clip(matrix @ coarse @ matrix.T, 0, 1)


def blend(
    grid: WindowGrid, box: Box, outputs: Iterable[tuple[tuple[int, int], Floats]], mode: Blending
) -> Pixels:
    """Blend the windows' coarse probabilities into that of `box`, from 0 to 255.

    `outputs` pairs each window's row and column with its probability. Pixels under none are 0.
    """
    weights = _weights(grid.window, grid.window - grid.stride if mode == "ramp" else 0)
    total, weight = np.zeros((2, *box.shape), np.float32)
    for cell, coarse in outputs:
        extent = grid.extent(Box.cell(*cell))
        shared = extent & box
        inside = shared.within(extent)
        total[shared.within(box)] += (upsample(coarse, grid.window) * weights)[inside]
        weight[shared.within(box)] += weights[inside]
    np.divide(total, weight, out=total, where=weight > 0)
    return np.asarray(np.rint(total * 255), np.uint8)


def is_tumor(stored_probability: Pixels, threshold: float) -> NDArray[np.bool_]:
    """Where a probability from 0 to 255 lies above a threshold from 0 to 1."""
    return stored_probability > int(threshold * 255)


@cache
def interpolation(source: int, target: int) -> Floats:
    """The (target, source) matrix that resizes one axis linearly."""
    places = np.clip((np.arange(target) + 0.5) * source / target - 0.5, 0, source - 1)
    return np.maximum(0, 1 - np.abs(places[:, None] - np.arange(source))).astype(np.float32)


@cache
def _weights(window: int, ramp: int) -> Floats:
    """A window's blending weights. They rise over `ramp` pixels, so that overlaps cross-fade."""
    from_edge = np.minimum(np.arange(window), np.arange(window)[::-1]) + 1
    profile = np.minimum(1, from_edge / (ramp + 1))
    return np.outer(profile, profile).astype(np.float32)


def to_rgb(image: Image.Image, background: tuple[int, int, int] = WHITE) -> Image.Image:
    """Convert any picture to 8-bit RGB, with `background` where it is transparent.

    Merely dropping the alpha channel would leave black, which looks like dense tissue.
    """
    if image.mode.startswith("I;16"):
        image = image.convert("I").point(lambda value: value / 257).convert("L")
    if not image.has_transparency_data:
        return image if image.mode == "RGB" else image.convert("RGB")
    image = image if image.mode == "RGBA" else image.convert("RGBA")
    if image.getchannel("A").getextrema() == (255, 255):
        return image.convert("RGB")
    canvas = Image.new("RGB", image.size, background)
    canvas.paste(image, mask=image)
    return canvas
