"""Cutting a square out of a field, at any zoom and angle, with the labels that go with it."""

import math

import numpy as np
from numpy.random import Generator
from PIL import Image

from src_models.pixels import RESAMPLING
from src_models.windows import Pixels
from training.data.labels import IGNORED


def cut_out(
    image: Pixels, labels: Pixels, side: int, angle: float, rng: Generator, zoom: float = 1
) -> tuple[Pixels, Pixels]:
    """A random square of the zoomed field, turned by `angle`.

    Outside the field it is mirrored, and its labels are ignored.
    """
    sizes = [max(1, round(size * zoom)) for size in labels.shape]
    # A turned square needs a larger upright one around it.
    margin = math.ceil(side * (abs(math.cos(angle)) + abs(math.sin(angle)) - 1) / 2)
    corner = [int(rng.integers(max(0, size - side) + 1)) for size in sizes]
    if angle:  # It turns about the middle of its part of the field.
        corner = [
            start - max(0, side - size) // 2 for start, size in zip(corner, sizes, strict=True)
        ]
    wanted = [(start - margin, start + side + margin) for start in corner]
    inside = [(max(0, a), min(size, b)) for (a, b), size in zip(wanted, sizes, strict=True)]
    missing = [(a - first, last - b) for (a, b), (first, last) in zip(inside, wanted, strict=True)]
    image = _zoomed_part(image, sizes, inside, RESAMPLING)
    labels = _zoomed_part(labels, sizes, inside, Image.Resampling.NEAREST)
    image = np.pad(image, [*missing, (0, 0)], mode="symmetric")
    labels = np.pad(labels, missing, constant_values=IGNORED)
    if not angle:
        return image, labels
    square = margin, margin, margin + side, margin + side
    return (
        np.asarray(Image.fromarray(image).rotate(math.degrees(angle), RESAMPLING).crop(square)),
        np.asarray(Image.fromarray(labels).rotate(math.degrees(angle)).crop(square)),
    )


def _zoomed_part(
    whole: Pixels, sizes: list[int], spans: list[tuple[int, int]], resampling: Image.Resampling
) -> Pixels:
    """The rows and columns `spans` of `whole` as if it had been resized to `sizes`."""
    slices, bounds = [], []
    for own, size, (first, last) in zip(whole.shape, sizes, spans, strict=False):
        reach = math.ceil(own / size) + 1  # of the resampling filter
        start = max(0, first * own // size - reach)
        slices.append(slice(start, last * own // size + reach + 1))
        bounds.append((first * own / size - start, last * own / size - start))
    (top, bottom), (left, right) = bounds
    height, width = (last - first for first, last in spans)
    part = Image.fromarray(whole[tuple(slices)])
    return np.asarray(part.resize((width, height), resampling, (left, top, right, bottom)))
