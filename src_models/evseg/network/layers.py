"""Small layers that the parts of the head share."""

import math

import torch
from torch import Tensor, nn


class Attention(nn.Module):
    """Residual attention, normalised afterwards."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.attention = nn.MultiheadAttention(width, heads, batch_first=True)
        self.norm = nn.LayerNorm(width)

    def forward(
        self,
        states: Tensor,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        hidden: Tensor | None = None,
    ) -> Tensor:
        update, _ = self.attention(query, key, value, attn_mask=hidden, need_weights=False)
        output: Tensor = self.norm(states + update)
        return output


class FeedForward(nn.Module):
    """Two linear layers as a residual, normalised afterwards."""

    def __init__(self, width: int, hidden: int) -> None:
        super().__init__()
        self.expand = nn.Linear(width, hidden)
        self.contract = nn.Linear(hidden, width)
        self.norm = nn.LayerNorm(width)
        for linear in (self.expand, self.contract):
            nn.init.xavier_uniform_(linear.weight)

    def forward(self, states: Tensor) -> Tensor:
        output: Tensor = self.norm(states + self.contract(self.expand(states).relu()))
        return output


def as_tokens(feature: Tensor) -> Tensor:
    """(batch, width, y, x) -> (batch, y * x, width)."""
    return feature.flatten(2).mT


def sine_positions(feature: Tensor) -> Tensor:
    """The position codes of a feature map's cells: (y * x, width).

    They are always fp32, since half precision blurs the high frequencies.
    """
    _, width, rows, columns = feature.shape
    steps = torch.arange(width // 4, device=feature.device, dtype=torch.float32)
    periods = 10000 ** (steps / (width // 4))

    def along(size: int) -> Tensor:
        places = torch.arange(1, size + 1, device=feature.device, dtype=torch.float32)
        angles = (places * 2 * math.pi / size)[:, None] / periods
        return torch.stack([angles.sin(), angles.cos()], dim=-1).flatten(1)

    y = along(rows)[:, None].expand(-1, columns, -1)
    x = along(columns)[None].expand(rows, -1, -1)
    return torch.cat([y, x], dim=-1).flatten(0, 1)
