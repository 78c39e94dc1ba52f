"""The atlas: a bundle's record of its training tissue, kept in `atlas.safetensors`.

It turns the encoder's tokens into the feature map, and tells how far a window lies from the
training data.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from src_models.outputs import FEATURE_SCALE

PROJECTION = ("centre", "projection")
FAMILIARITY = ("usual_look", "look_axes", "to_zoom", "known_hues", "cuts")
NEIGHBOURS = 3
LEAST_TISSUE = 0.2
"""A window with less tissue than this share is not judged."""
HUES = 12
_LEAST_CONTRAST, _DARKEST_GLASS = 5, 70  # in grey levels


class WindowSummary(NamedTuple):
    """The figures by which windows are compared with the training data."""

    tokens: Tensor  # (windows, token width): the mean over its tissue
    hues: Tensor  # (windows, HUES): the root of each hue's share of its stain
    is_tissue: Tensor  # (windows,)


class Atlas(nn.Module):
    """Computes each window's features by a PCA, and its unfamiliarity by an outlier test.

    The tensors named in `FAMILIARITY` are missing if the model cannot tell what is familiar.
    """

    centre: Tensor  # (token width,)
    projection: Tensor  # (token width, FEATURE_WIDTH)
    usual_look: Tensor  # (token width,): the mean over the training windows
    look_axes: Tensor  # (token width, axes): orthonormal, the ways in which training windows differ
    to_zoom: Tensor  # (token width + 1,): a linear probe, with its bias last
    known_hues: Tensor  # (training windows, HUES)
    cuts: Tensor  # the distances in look, hue and zoom beyond which a window is unfamiliar

    def __init__(self, tensors: Mapping[str, Tensor], side: int) -> None:
        super().__init__()
        self.side, self.knows_familiarity = side, "cuts" in tensors
        for name, values in tensors.items():
            self.register_buffer(name, values.float())

    def forward(self, tokens: Tensor, windows: Tensor) -> dict[str, Tensor]:
        """The atlas's fields of `output_type`, from uint8 `windows` and their `joined_tokens`."""
        tokens = tokens.float()
        features = (tokens @ self.projection - self.centre @ self.projection).permute(0, 3, 1, 2)
        if features.shape[-1] != self.side:
            features = F.interpolate(features, self.side, mode="bilinear", antialias=True)
        stored = (features.permute(0, 2, 3, 1) * FEATURE_SCALE).round().clamp(-127, 127)
        fields = {"features": stored.to(torch.int8)}
        if self.knows_familiarity:
            summary = summarise_windows(tokens, windows)
            distances, zoom = self.distances(summary)
            judged = {"unfamiliarity": (distances / self.cuts).amax(1), "zoom": zoom}
            fields |= {name: v.where(summary.is_tissue, torch.nan) for name, v in judged.items()}
        return fields

    def distances(self, summary: WindowSummary) -> tuple[Tensor, Tensor]:
        """Each window's distances (windows, 3), in the order of `cuts`, and its zoom."""
        look = unexplained(summary.tokens - self.usual_look, self.look_axes).norm(dim=1)
        hues = torch.cdist(summary.hues, self.known_hues)
        hue = hues.topk(min(NEIGHBOURS, hues.shape[1]), largest=False).values.mean(1)
        zoom = summary.tokens @ self.to_zoom[:-1] + self.to_zoom[-1]
        return torch.stack([look, hue, zoom.abs()], dim=1), zoom


def unexplained(values: Tensor, axes: Tensor) -> Tensor:
    """What is left of `values` without their parts along orthonormal `axes`."""
    return values - values @ axes @ axes.T


def tissue_cells(windows: Tensor, side: int) -> Tensor:
    """Which cells of a grid hold more than glass, whatever its tint: (windows, side, side)."""
    step = windows.shape[1] // side
    green = F.interpolate(windows[:, None, :, :, 1].float(), side * step)
    mean, square = (F.avg_pool2d(values, step)[:, 0] for values in (green, green.square()))
    return (square - mean.square() > _LEAST_CONTRAST**2) | (mean < _DARKEST_GLASS)


def summarise_windows(tokens: Tensor, windows: Tensor) -> WindowSummary:
    """Sum up uint8 `windows` and their tokens for the outlier test."""
    cells = tissue_cells(windows, tokens.shape[1]).flatten(1).float()
    weights = cells / cells.sum(1, keepdim=True).clamp(min=1)
    means = (weights[:, None] @ tokens.flatten(1, 2).float())[:, 0]
    return WindowSummary(means, stain_hues(windows), cells.mean(1) >= LEAST_TISSUE)


def stain_hues(windows: Tensor) -> Tensor:
    """A histogram of the hues of each window's stain, as `WindowSummary.hues` holds it.

    The network is taught to overlook colour, so another stain can only be told from the pixels.
    """
    density = -((windows[:, ::4, ::4].flatten(1, 2).float() + 8) / 263).log()
    palest = density.sum(-1).topk(max(1, density.shape[1] // 100), largest=False).indices
    white = density.take_along_dim(palest[..., None], dim=1).mean(1, keepdim=True)
    red, green, blue = (density - white).unbind(-1)
    x, y = green - (red + blue) / 2, (red - blue) * math.sqrt(0.75)
    centres = torch.arange(HUES, device=windows.device) * 2 * math.pi / HUES
    nearness = (4 * (torch.atan2(y, x)[..., None] - centres).cos()).softmax(-1)
    amounts = (torch.hypot(x, y)[..., None] * nearness).sum(1) + 1e-3
    return (amounts / amounts.sum(1, keepdim=True)).sqrt()
