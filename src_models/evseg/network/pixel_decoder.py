"""Mask2Former's pixel decoder: deformable attention over three scales, then one finer step."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from src_models.config import Architecture
from src_models.evseg.network.layers import FeedForward, as_tokens, sine_positions

STRIDES = (4, 8, 16, 32)
LEVELS = 3
POINTS = 4
GROUPS = 32

Shape = tuple[int, int]


class DeformableAttention(nn.Module):
    """Each cell attends to a few points at each scale, at offsets that it chooses itself."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.offsets = nn.Linear(width, heads * LEVELS * POINTS * 2)
        self.weights = nn.Linear(width, heads * LEVELS * POINTS)
        self.value = nn.Linear(width, width)
        self.output = nn.Linear(width, width)
        self.norm = nn.LayerNorm(width)

        # Each head starts by looking 1 to 4 cells away in its own direction, with equal weights.
        angles = torch.arange(heads) * 2 * math.pi / heads
        directions = F.normalize(torch.stack([angles.cos(), angles.sin()], -1), p=math.inf)
        rays = directions.view(heads, 1, 1, 2) * torch.arange(1, POINTS + 1).view(POINTS, 1)
        self.offsets.bias.data = rays.repeat(1, LEVELS, 1, 1).flatten()
        for zeroed in (self.offsets.weight, self.weights.weight, self.weights.bias):
            nn.init.zeros_(zeroed)
        for linear in (self.value, self.output):
            nn.init.xavier_uniform_(linear.weight)
            nn.init.zeros_(linear.bias)

    def forward(
        self, tokens: Tensor, positions: Tensor, centres: Tensor, shapes: list[Shape]
    ) -> Tensor:
        batch, count, width = tokens.shape
        query = tokens + positions
        # Heads join the batch, and tokens come last, along which the kernels are vectorised.
        offsets = self.offsets(query).view(batch, count, self.heads, LEVELS, POINTS, 2)
        offsets = offsets.permute(3, 0, 2, 4, 1, 5).flatten(1, 2).contiguous().float()
        weights = self.weights(query).mT.reshape(-1, LEVELS * POINTS, count).softmax(1)
        weights = weights.view(-1, 1, LEVELS, POINTS, count)
        values = self.value(tokens).mT.contiguous().view(batch * self.heads, -1, count).float()

        gathered = torch.zeros_like(values)
        for level, value in enumerate(values.split([y * x for y, x in shapes], dim=-1)):
            cell = (2 / _sides(*shapes[level], tokens.device)).repeat(count, 1)
            places = torch.addcmul(2 * centres - 1, offsets[level], cell)
            samples = F.grid_sample(value.unflatten(-1, shapes[level]), places, align_corners=False)
            for sample, weight in zip(
                samples.unbind(2), weights[:, :, level].unbind(2), strict=True
            ):
                gathered = gathered.addcmul(sample, weight)
        output: Tensor = self.norm(tokens + self.output(gathered.reshape(batch, width, count).mT))
        return output


class PixelDecoder(nn.Module):
    """Turns the encoder's four maps into the features from which the queries draw their masks."""

    def __init__(self, encoder_width: int, sizes: Architecture) -> None:
        super().__init__()
        width, layers = sizes.width, range(sizes.pixel_layers)
        self.projections = nn.ModuleList(nn.Conv2d(encoder_width, width, 1) for _ in STRIDES)
        self.norms = nn.ModuleList(nn.GroupNorm(GROUPS, width) for _ in STRIDES)
        self.level_embeddings = nn.Parameter(torch.zeros(LEVELS, width))
        self.attentions = nn.ModuleList(DeformableAttention(width, sizes.heads) for _ in layers)
        self.feedforwards = nn.ModuleList(
            FeedForward(width, sizes.pixel_feedforward) for _ in layers
        )
        self.fuse = nn.Conv2d(width, width, 3, padding=1, bias=False)
        self.fuse_norm = nn.GroupNorm(GROUPS, width)
        self.mask_projection: nn.Module = nn.Conv2d(width, width, 1)

    def forward(self, features: list[Tensor], size: Shape) -> tuple[Tensor, list[Tensor]]:
        """Mask features at stride 4 of an image of `size`, and maps at strides 32, 16 and 8."""
        # A 1x1 projection commutes with resampling, and is cheapest on the token grid.
        finest, *maps = (
            norm(_resize(project(feature), (-(-size[0] // stride), -(-size[1] // stride))))
            for feature, project, norm, stride in zip(
                features, self.projections, self.norms, STRIDES, strict=True
            )
        )
        maps = maps[::-1]
        shapes = [(level.shape[2], level.shape[3]) for level in maps]
        tokens = torch.cat([as_tokens(level) for level in maps], dim=1)
        positions = torch.cat(
            [sine_positions(level) + self.level_embeddings[i] for i, level in enumerate(maps)]
        )
        centres = torch.cat([_cell_centres(shape, tokens.device) for shape in shapes])
        for attend, feedforward in zip(self.attentions, self.feedforwards, strict=True):
            tokens = feedforward(attend(tokens, positions, centres, shapes))

        levels = tokens.mT.split([y * x for y, x in shapes], dim=-1)
        maps = [level.unflatten(-1, shape) for level, shape in zip(levels, shapes, strict=True)]
        fused = self.fuse(finest + _resize(maps[-1], finest.shape[2:]))
        return self.mask_projection(self.fuse_norm(fused).relu()), maps


def _resize(feature: Tensor, shape: Shape) -> Tensor:
    return F.interpolate(feature, shape, mode="bilinear")


def _sides(rows: int, columns: int, device: torch.device) -> Tensor:
    """The tensor `[columns, rows]`, made on the device: a copy would wait for its queued work."""
    return torch.arange(2, device=device) * (rows - columns) + columns


def _cell_centres(shape: Shape, device: torch.device) -> Tensor:
    """(y * x, 2), as x and y between 0 and 1."""
    y, x = ((torch.arange(size, device=device) + 0.5) / size for size in shape)
    return torch.cartesian_prod(y, x).flip(-1)
