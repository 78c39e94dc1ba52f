"""Crops that are joined from several pieces of tissue, with the labels that follow."""

import math

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from PIL import Image
from scipy import ndimage

from src_models.config import TUMOR
from src_models.windows import Pixels
from training.data.appearance import as_bytes, optical_density
from training.data.labels import IGNORED, SOMEWHERE

_NEST_GRAINS = 4, 8
_LUMEN_SIGMA = 5


def blob(side: int, rng: Generator, grain: int = 3) -> NDArray[np.bool_]:
    """A random shape over a fifth to three fifths of a square. A finer grain gives islands."""
    noise = Image.fromarray(rng.normal(size=(grain, grain)).astype(np.float32))
    field = np.asarray(noise.resize((side, side), Image.Resampling.BICUBIC))
    return np.asarray(field > np.quantile(field, rng.uniform(0.4, 0.8)))


def nests(side: int, rng: Generator) -> NDArray[np.bool_]:
    """A random shape of several islands, like nests of tumor."""
    return blob(side, rng, int(rng.integers(*_NEST_GRAINS)))


def inlaid_labels(host: Pixels, guest: Pixels, inlay: NDArray[np.bool_]) -> Pixels:
    """The labels of `host`, with those of `guest` inside `inlay`.

    An area with tumor somewhere that loses over half of itself may have lost its tumor, so the rest
    of it is ignored.
    """
    guest = _renumbered(guest, int(host[host != IGNORED].max(initial=TUMOR)) - TUMOR)
    joined = np.where(inlay, guest, host)
    before, after = (np.bincount(np.ravel(one), minlength=256) for one in ([host, guest], joined))
    is_lost = (2 * after < before) & (np.arange(256) >= SOMEWHERE)
    return np.where(is_lost[joined], np.uint8(IGNORED), joined)


def tiled(pieces: list[tuple[Pixels, Pixels]], side: int, rng: Generator) -> tuple[Pixels, Pixels]:
    """Join equal squares and their labels into a grid, rolled so that its seams lie anywhere."""
    count, shift = math.isqrt(len(pieces)), rng.integers(side, size=2)

    def grid(squares: list[Pixels]) -> Pixels:
        rows = [np.hstack(squares[start : start + count]) for start in range(0, count**2, count)]
        return np.roll(np.vstack(rows)[:side, :side], shift, (0, 1))

    numbered = [_renumbered(labels, place) for place, (_, labels) in enumerate(pieces)]
    return grid([image for image, _ in pieces]), grid(numbered)


def _renumbered(labels: Pixels, offset: int) -> Pixels:
    """Raise the numbers of the areas with tumor somewhere, so that no other field shares them."""
    is_area = (labels >= SOMEWHERE) & (labels != IGNORED)
    return labels + is_area * np.uint8(max(0, offset))


def in_hue_of(image: Pixels, host: Pixels) -> Pixels:
    """Give an image the hue of `host` at its own density, so that colour does not show the seam."""
    density = optical_density(image)
    own, wanted = (one.mean((0, 1)) + 0.02 for one in (density, optical_density(host)))
    return as_bytes(256 * np.exp(-density * (wanted / wanted.sum()) / (own / own.sum())) - 1)


def solidified(image: Pixels, labels: Pixels, rng: Generator) -> tuple[Pixels, Pixels]:
    """Fill lumens and gaps from a turned copy, so that tumor must be told by its cells alone."""
    turns = int(rng.integers(1, 4))
    brightness = ndimage.gaussian_filter(image.mean(-1), _LUMEN_SIGMA)
    is_paler = brightness > np.rot90(brightness, turns)
    return (
        np.where(is_paler[..., None], np.rot90(image, turns), image),
        np.where(is_paler, np.rot90(labels, turns), labels),
    )
