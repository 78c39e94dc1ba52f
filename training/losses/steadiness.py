"""Making a place's answer independent of where the window's borders fall. It is not in the paper.

Most training fields hold one tissue, so an encoder that sees a whole window learns to judge it as a
whole. On a slide, that shows as squares, and as a mask that changes with a flip or a shift.
"""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from training.data.augmentation import restain
from training.losses.segmentation import Targets


def cut_anew(maps: Tensor, offset: int, axis: int) -> Tensor:
    """Lay a batch's crops in a ring along `axis`, and cut it `offset` places further on."""
    head, tail = maps.split([offset, maps.shape[axis] - offset], dim=axis)
    return torch.cat([tail, head.roll(-1, 0)], dim=axis)


def targets_cut_anew(targets: Targets, offset: int, axis: int) -> Targets:
    """As `cut_anew`, where `axis` is 1 for y and 2 for x."""
    masks, valid = (cut_anew(maps, offset, axis + 1) for maps in targets[:2])
    return Targets(masks, valid, (masks * valid).flatten(2).any(-1))


def restained(images: Tensor, share: float) -> Tensor:
    """A batch of uint8 crops, of which about `share` have another lab's stain."""
    if not share:
        return images
    rng = np.random.default_rng(int(torch.randint(2**31, ())))
    crops = [restain(crop, rng) if rng.random() < share else crop for crop in images.cpu().numpy()]
    return torch.from_numpy(np.stack(crops)).to(images.device)


def disagreement(logits: Tensor, wanted: Tensor) -> Tensor:
    """The mean Kullback-Leibler divergence between two maps of tumor logits."""
    share = wanted.float().sigmoid()
    entropies = (F.binary_cross_entropy_with_logits(one.float(), share) for one in (logits, wanted))
    return torch.sub(*entropies)
