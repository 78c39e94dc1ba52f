"""Learning from areas that are only known to hold tumor somewhere. It is not in the paper."""

import torch
import torch.nn.functional as F
from torch import Tensor

from src_models.config import TUMOR
from training.data.labels import IGNORED, SOMEWHERE
from training.losses.segmentation import Targets

_MOST_SHARE = 0.6
# As shares of a crop: the least of an area that is taken for tumor, and its least total weight.
_LEAST_TUMOR, _LEAST_SAY = 0.015, 0.1
_LEAST_WEIGHT, _MOST_WEIGHT = 2, 8


@torch.no_grad()
def weak_targets(labels: Tensor, logits: Tensor, share: float) -> Targets:
    """Targets in which each such area's likeliest `share` is tumor, and the rest of it ignored.

    `labels` is (batch, y, x), and `logits` the model's tumor logits on the grid of the targets.
    Every pixel of a benign field counts, so the few pixels of a tumor field get more weight.
    """
    is_somewhere = (labels >= SOMEWHERE) & (labels != IGNORED)
    images = is_somewhere.flatten(1).any(1).nonzero()[:, 0].tolist()
    if not images:
        return Targets.from_labels(labels, logits.shape[1:])
    fine = F.interpolate(logits[:, None].float(), labels.shape[1:], mode="bilinear")[:, 0]
    settled, weights = labels.masked_fill(is_somewhere, IGNORED), torch.ones_like(fine)
    pixels = labels[0].numel()
    for image in images:
        for number in labels[image][is_somewhere[image]].unique():
            area = labels[image] == number
            values = fine[image][area]
            count = max(
                1, share * len(values), min(_MOST_SHARE * len(values), _LEAST_TUMOR * pixels)
            )
            least = values.kthvalue(len(values) + 1 - int(count)).values
            chosen = area & (fine[image] >= least)
            settled[image][chosen] = TUMOR
            weight = _LEAST_SAY * pixels / count
            weights[image][chosen] = min(_MOST_WEIGHT, max(_LEAST_WEIGHT, weight))
    return Targets.from_labels(settled, logits.shape[1:], weights)
