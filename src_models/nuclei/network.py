"""A small U-Net that marks the centre of each nucleus, and says what kind it is."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

STRIDE = 2
"""The pixels of the picture that one output spans."""
MULTIPLE = 16
"""A picture's sides must be multiples of this."""
WIDTHS = 32, 48, 64, 96


def _layer(inputs: int, outputs: int, size: int = 3, stride: int = 1) -> nn.Sequential:
    convolution = nn.Conv2d(inputs, outputs, size, stride, (size - 1) // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


class NucleusNet(nn.Module):
    """Maps RGB bytes (batch, y, x, 3) to logits (batch, 4, y / 2, x / 2).

    The first channel is high at a nucleus's centre. The others are lymphocyte, epithelial, stromal.
    """

    def __init__(self) -> None:
        super().__init__()
        self.down = nn.ModuleList(
            nn.Sequential(
                _layer(above, width, size=4 if above == 3 else 3, stride=2),
                *(_layer(width, width) for _ in range(depth)),
            )
            for above, width, depth in zip((3, *WIDTHS), WIDTHS, (0, 2, 2, 2), strict=False)
        )
        pairs = list(zip(WIDTHS[:0:-1], WIDTHS[-2::-1], strict=True))
        self.narrow = nn.ModuleList(_layer(below, width, size=1) for below, width in pairs)
        self.up = nn.ModuleList(_layer(width, width) for _, width in pairs)
        self.head = nn.Conv2d(WIDTHS[0], 4, 1)

    def forward(self, pixels: Tensor) -> Tensor:
        maps = (pixels.permute(0, 3, 1, 2).float() - 170) / 60
        skipped = []
        for stage in self.down:
            skipped.append(maps := stage(maps))
        for narrow, up, skip in zip(self.narrow, self.up, skipped[-2::-1], strict=True):
            maps = up(skip + functional.interpolate(narrow(maps), scale_factor=2))
        with torch.autocast(pixels.device.type, enabled=False):  # Rounded logits would tie.
            return self.head(maps.float())


def peaks(logits: Tensor, threshold: float) -> NDArray[np.float32]:
    """Return the nuclei in one picture's logits, as rows of x, y, kind (0, 1 or 2) and doubt.

    The doubt is how far the epithelial logit lies under that of the kind.
    Pixel `i` spans `i` to `i + 1`.
    """
    centre = logits[:1].sigmoid()
    smooth = functional.avg_pool2d(centre, 3, 1, 1)
    is_peak = (smooth == functional.max_pool2d(smooth, 5, 1, 2)) & (smooth > threshold)
    _, y, x = is_peak.nonzero(as_tuple=True)
    best, kind = logits[1:, y, x].max(0)
    rows = (x + 0.5) * STRIDE, (y + 0.5) * STRIDE, kind, best - logits[2, y, x]
    return torch.stack(rows, 1).cpu().numpy()
