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
from torch import Tensor

from src_models.features.drawing import drawn_tissue
from src_models.features.encoders import Encoder
from src_models.outputs import FEATURE_CELL_MICRONS, FEATURE_WIDTH

_PICTURES = 32  # Of 224 pixels a side
_LEAST_VARIANCE = 0.01  # As a share of the mean, so that what the drawings lack is not lost.
_LENGTH = 5  # Teaching compares only directions. At this length, no value overflows its byte.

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
