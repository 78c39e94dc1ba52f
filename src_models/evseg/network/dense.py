"""A small convolutional head that gives each place its own tumor logit. It is not in the paper."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from src_models.config import MASK_STRIDE

WIDTH = 128
_CELLS_A_TOKEN = 2  # along each side


class DenseHead(nn.Module):
    """Predicts tumor straight from the encoder's tokens, without the queries."""

    def __init__(self, feature_width: int) -> None:
        super().__init__()
        self.centre = nn.Parameter(torch.zeros(feature_width))
        self.gain = nn.Parameter(torch.ones(feature_width))
        self.reduce = nn.Linear(feature_width, WIDTH)
        self.mix = nn.Conv2d(WIDTH, WIDTH, 3, padding=1, padding_mode="replicate")
        self.classify = nn.Conv2d(WIDTH, _CELLS_A_TOKEN**2, 1)
        nn.init.zeros_(self.classify.weight)

    @torch.no_grad()
    def standardise_for(self, tokens: Tensor) -> None:
        """Before training, set the input's centre and gain from a sample of tokens.

        A few huge and nearly constant channels would otherwise drown the rest.
        """
        spread, mean = torch.std_mean(tokens.flatten(0, -2).float(), dim=0)
        self.centre.copy_(mean)
        self.gain.copy_(1 / spread.clamp(min=0.02))

    def forward(self, tokens: Tensor, size: tuple[int, int]) -> Tensor:
        """From `joined_tokens` of an image of `size` to logits (batch, y / 4, x / 4)."""
        hidden = F.gelu(self.reduce((tokens - self.centre) * self.gain)).permute(0, 3, 1, 2)
        hidden = hidden + F.gelu(self.mix(hidden))
        logits = F.pixel_shuffle(self.classify(hidden).float(), _CELLS_A_TOKEN)
        shape = [-(-side // MASK_STRIDE) for side in size]
        return F.interpolate(logits, shape, mode="bilinear")[:, 0]


def joined_tokens(features: list[Tensor]) -> Tensor:
    """The encoder's maps, each normalised, side by side: (batch, y, x, maps * width)."""
    tokens = [feature.permute(0, 2, 3, 1) for feature in features]
    return torch.cat([F.layer_norm(level, level.shape[-1:]) for level in tokens], dim=-1)
