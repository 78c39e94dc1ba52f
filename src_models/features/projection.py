"""From an encoder's long tokens to the feature map's short vectors.

A lesson made on one slide must fit the next, on any machine, so the projection may depend on
nothing but the encoder. It is a fixed random one, tilted towards the directions in which drawn
tissue varies, and blind to the one that all drawn tissue shares. Principal components would keep no
more for teaching, but their signs and order differ between machines. This is a smooth function of
the tokens, so rounding changes it only slightly.
"""

from collections.abc import Callable

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from scipy import ndimage
from torch import Tensor

from src_models.features.encoders import Encoder
from src_models.outputs import FEATURE_CELL_MICRONS, FEATURE_WIDTH
from src_models.windows import Floats, Pixels

_PICTURES = 32  # Of 224 pixels a side
_LEAST_VARIANCE = 0.01  # As a share of the mean, so that what the drawings lack is not lost.
_LENGTH = 5  # Teaching compares only directions. At this length, no value overflows its byte.

_HAEMATOXYLIN, _EOSIN = np.array([0.65, 0.70, 0.29]), np.array([0.10, 0.95, 0.30])  # densities
Matrix = NDArray[np.float64]


def fit_projection(encoder: Encoder, tokens_of: Callable[[Tensor], Tensor]) -> Tensor:
    """The (token width, FEATURE_WIDTH) projection for an encoder, which `tokens_of` runs."""
    side = encoder.tile // encoder.patch * encoder.patch
    count = min(_PICTURES, round(_PICTURES * (224 / side) ** 2))
    tokens = tokens_of(torch.from_numpy(drawn_tissue(count, side, encoder.mpp)))
    cells = min(tokens.shape[1], max(2, round(side * encoder.mpp / FEATURE_CELL_MICRONS)))
    vectors = _pooled(tokens, cells).flatten(0, 2).double().numpy()

    width, shared = vectors.shape[1], vectors.mean(0)
    blind = np.eye(width) - np.outer(shared, shared) / (shared @ shared)
    covariance = np.cov(vectors @ blind, rowvar=False)
    covariance += _LEAST_VARIANCE * np.trace(covariance) / width * np.eye(width)
    random = np.random.RandomState(0).standard_normal((width, FEATURE_WIDTH))
    tilted = blind @ _power(covariance, 0.5) @ random
    axes = tilted @ _power(tilted.T @ tilted, -0.5)
    # Half whitened, as the starter's features are, which the kernel of teaching is tuned for.
    projection = axes @ _power(axes.T @ covariance @ axes, -0.25)
    return torch.from_numpy(projection).float().to(tokens.device)


def project(tokens: Tensor, projection: Tensor, side: int) -> Tensor:
    """Turn tokens (n, y, x, width) into features (n, side, side, FEATURE_WIDTH)."""
    return _LENGTH * F.normalize(_pooled(tokens @ projection, side), dim=-1)


def _pooled(tokens: Tensor, side: int) -> Tensor:
    planes = tokens.permute(0, 3, 1, 2).cpu()  # Apple's GPUs lack the antialiasing.
    return F.interpolate(planes, side, mode="bilinear", antialias=True).permute(0, 2, 3, 1)


def _power(symmetric: Matrix, exponent: float) -> Matrix:
    """A power of a positive semi-definite matrix. What it maps to zero stays zero."""
    values, axes = np.linalg.eigh(symmetric)
    is_kept = values > 1e-10 * values.max()
    return axes[:, is_kept] * values[is_kept] ** exponent @ axes[:, is_kept].T


def drawn_tissue(count: int, side: int, mpp: float) -> Pixels:
    """Draw (count, side, side, 3) pictures of H&E tissue, which are the same on every call."""
    random = np.random.RandomState(0)  # NumPy promises never to change this generator's numbers.
    return np.stack([_picture(random, side, mpp) for _ in range(count)])


def _picture(random: np.random.RandomState, side: int, mpp: float) -> Pixels:
    def noise(microns: float, stretch: float = 1) -> Floats:
        """Smooth noise with a spread of 1, which is stretched along a random direction."""
        y, x = np.fft.fftfreq(side)[:, None], np.fft.rfftfreq(side)
        along = y * np.cos(angle := random.uniform(0, np.pi)) + x * np.sin(angle)
        squares = y**2 + x**2 + (stretch**2 - 1) * along**2
        gain = np.exp(-2 * (np.pi * min(microns / mpp, side / 8)) ** 2 * squares)
        white = random.standard_normal((side, side))
        field = np.fft.irfft2(np.fft.rfft2(white) * gain, (side, side))
        return (field - field.mean()) / field.std()

    def above(field: Floats, level: float | Floats, sharpness: float) -> Floats:
        return np.clip((field - level) * sharpness + 0.5, 0, 1)

    nests = above(noise(14), random.uniform(-1.5, 1.5), 3)
    gaps = above(noise(random.uniform(3, 14), random.uniform(1, 2)), random.uniform(0.3, 2.5), 6)
    crowded = above(noise(random.uniform(1.2, 2.6)), random.uniform(0.3, 1), 4)
    sparse = above(noise(random.uniform(1, 1.6), random.uniform(1, 3)), random.uniform(1.3, 2.5), 4)
    nuclei = (nests * crowded + (1 - nests) * sparse) * (1 + 0.3 * noise(0.5))
    fibres = 1 + random.uniform(0.2, 0.6) * noise(random.uniform(0.4, 1), random.uniform(1, 8))
    cytoplasm = 1 + 0.2 * noise(0.6) + 0.2 * noise(2)
    haematoxylin = random.uniform(0.7, 1.8) * (nuclei + nests * random.uniform(0.05, 0.3) + 0.05)
    eosin = random.uniform(0.25, 0.8) * (nests * cytoplasm + (1 - nests) * fibres)
    density = haematoxylin[..., None] * _HAEMATOXYLIN + eosin[..., None] * _EOSIN
    light = 243 * np.exp(-(density * (1 - gaps[..., None])).clip(0))
    return np.rint(ndimage.gaussian_filter(light, (0.6, 0.6, 0))).astype(np.uint8)
