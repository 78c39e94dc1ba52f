"""Reading a window's size, resolution and classes from the axes of a bioimage.io description."""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from src_models.errors import EvsegError
from src_models.windows import Pixels

_MICRONS = {"nanometer": 1e-3, "micrometer": 1, "millimeter": 1e3, "centimeter": 1e4, "meter": 1e6}
_USUAL_SIDE = 256
_ORDER = "batch", "channel", "y", "x"


@dataclass(frozen=True)
class Geometry:
    """How a package's input and its first output lie on the slide. Sizes are input pixels."""

    mpp: float
    side: int
    margin: int
    """The rim of the input that the output does not cover."""
    halo: int
    """The rim of the output that its makers call unreliable."""
    output_side: int
    classes: tuple[str, ...]
    colours: list[int]
    """Where red, green and blue go among the input's channels."""

    @classmethod
    def of(cls, location: str, description: Any) -> Self:
        taken, given = _axes(description.inputs[0]), _axes(description.outputs[0])
        names = taken["channel"].channel_names if "channel" in taken else ()
        if (
            len(description.inputs) > 1
            or set(taken) - {"batch"} != {*_ORDER[1:]}
            or len(names) != 3
        ):
            raise ValueError("it must take one input, which is a flat picture in three colours")
        if set(given) - {"batch"} not in ({"channel"}, {*_ORDER[1:]}):
            raise ValueError("its first output must have a channel for each class, and be flat")
        y, x = taken["y"], taken["x"]
        if y.unit not in _MICRONS or (y.unit, y.scale) != (x.unit, x.scale):
            raise EvsegError(
                f"{location}: states no resolution. In its rdf.yaml, give the axes x and y the "
                "microns per pixel as their `scale`, with `unit: micrometer`."
            )
        side = _input_side(y.size, x.size)
        output_side, margin, halo = _output_sizes(given, y, side)
        initials = [name[:1].lower() for name in names]
        colours = list(map("rgb".index, initials)) if set(initials) == {*"rgb"} else [0, 1, 2]
        classes = tuple(given["channel"].channel_names)
        return cls(y.scale * _MICRONS[y.unit], side, margin, halo, output_side, classes, colours)

    @property
    def window(self) -> int:
        return self.side - 2 * self.margin

    @property
    def stride(self) -> int:
        """Windows overlap by both rims, so that the blending gives those little weight."""
        if self.output_side == 1:
            return self.window
        overlap = max(self.window // 8, 2 * (self.halo + self.margin))
        return max(self.window - overlap, math.ceil(self.window / 4))

    def input_of(self, window: Pixels, tensor: Any) -> Pixels:
        """A window with its margin mirrored, in the order of the input `tensor`'s axes."""
        rim = [(self.margin, self.margin)] * 2
        pixels = np.pad(window[..., self.colours], [*rim, (0, 0)], mode="symmetric")
        axes = list(_axes(tensor))
        present = ["batch", "y", "x", "channel"][4 - len(axes) :]
        return pixels.reshape((1,) * (len(axes) - 3) + pixels.shape).transpose(
            [present.index(name) for name in axes]
        )


def planes_of(values: NDArray[Any], tensor: Any) -> NDArray[Any]:
    """An output `tensor`'s values as (1, classes, y, x) or (1, classes)."""
    axes = list(_axes(tensor))
    ordered = values.transpose([axes.index(name) for name in _ORDER if name in axes])
    return ordered if "batch" in axes else ordered[None]


def _axes(tensor: Any) -> dict[str, Any]:
    """A tensor's axes in their order: those of space by their id, and others by their type."""
    return {str(axis.id) if axis.type == "space" else axis.type: axis for axis in tensor.axes}


def _input_side(*sizes: Any) -> int:
    """A side that both axes allow: their fixed size, or else the first from 256 pixels up."""
    free = [size for size in sizes if hasattr(size, "step")]
    fixed = [size for size in sizes if isinstance(size, int)]
    for side in fixed or range(_USUAL_SIDE, 32 * _USUAL_SIDE):
        is_allowed = all(side >= size.min and (side - size.min) % size.step == 0 for size in free)
        if is_allowed and set(fixed) <= {side}:
            return side
    raise ValueError("it takes no square window")


def _output_sizes(given: dict[str, Any], taken_y: Any, side: int) -> tuple[int, int, int]:
    """The output's side in its own cells, and its margin and halo in input pixels."""
    if "y" not in given:
        return 1, 0, 0
    y = given["y"]
    is_fixed = isinstance(y.size, int)
    cell = y.scale / taken_y.scale if y.unit == taken_y.unit else side / y.size
    count = y.size if is_fixed else int(round(side / cell, 6)) + y.size.offset
    if count == 1:
        return 1, 0, 0
    margin = (side - count * cell) / 2
    if is_fixed and cell == 1 and margin:  # The scale may just have been left out.
        raise ValueError("its output is smaller than its input, and does not say where it lies")
    if margin < 0 or not math.isclose(margin, round(margin), abs_tol=1e-3):
        raise ValueError("its output does not lie on the pixels of its input")
    return count, round(margin), round(getattr(y, "halo", 0) * cell)
