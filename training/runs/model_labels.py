"""Turning "tumor somewhere" into masks, with the model that has been trained so far."""

from collections.abc import Iterator

import numpy as np
import torch
from PIL import Image

from src_models.config import BACKGROUND, TUMOR, ModelConfig
from src_models.evseg.network.segmenter import Segmenter
from src_models.windows import RESAMPLING, Box, Pixels, WindowGrid, blend, pad_to_window
from training.data.augmentation import white_balanced
from training.data.cache import CachedPatch, PatchCache
from training.data.labels import IGNORED, SOMEWHERE
from training.data.patch import resampled

# These fields hold tumor, so a doubtful pixel is more likely tumor than the model thinks.
SURE_TUMOR, SURE_BACKGROUND = 0.5, 0.08
LEAST_FOUND = 0.2


def label_fields(fields: PatchCache, network: Segmenter, config: ModelConfig) -> Iterator[float]:
    """Rewrite the cached labels of the fields with tumor and no mask. Yields the share done."""
    weak = [patch for patch in fields.patches if patch.label.holds_tumor]
    total, done = sum(fields[patch].labels.size for patch in weak), 0
    for patch in weak:
        field = fields[patch]
        is_counted = field.given_labels != IGNORED if patch.files.ignore else True
        field.labels[:] = np.where(
            is_counted,
            model_labels(field.given_labels, _probability(field, network, config)),
            IGNORED,
        )
        done += field.labels.size
        yield done / total


def model_labels(given: Pixels, probability: Pixels) -> Pixels:
    """A field's new labels, from its `given` ones and the model's tumor probability.

    If the model finds the tumor that is known to be there, its sure pixels become the labels. If
    not, the field keeps its label, and goes on teaching what was missed.
    """
    is_tumor, is_background = probability > 255 * SURE_TUMOR, probability < 255 * SURE_BACKGROUND
    if is_tumor[given == SOMEWHERE].mean() < LEAST_FOUND:
        return given
    return np.where(is_tumor, TUMOR, np.where(is_background, BACKGROUND, IGNORED))


@torch.no_grad()
def _probability(field: CachedPatch, network: Segmenter, config: ModelConfig) -> Pixels:
    """The dense head's tumor probability at the field's own size, averaged over two views."""
    picture = Image.fromarray(white_balanced(field.image, field.colours))
    image = np.asarray(resampled(picture, field.mpp / config.mpp))
    patch = network.encoder.patch
    window = min(config.window, -(-max(image.shape[:2]) // (2 * patch)) * 2 * patch)
    grid = WindowGrid(image.shape[0], image.shape[1], window, window - window // 8)
    outputs = []
    for cell in grid.windows.cells():
        part = image[grid.extent(Box.cell(*cell)).slices]
        pixels = torch.from_numpy(pad_to_window(part, window))
        views = torch.stack([pixels, pixels.flip(0, 1)]).to(network.positive.device)
        logits = network.dense_logit(views)
        outputs.append((cell, logits[0].lerp(logits[1].flip(0, 1), 0.5).sigmoid().cpu().numpy()))
    blended = Image.fromarray(blend(grid, grid.image, outputs, "ramp"))
    return np.asarray(blended.resize(picture.size, RESAMPLING))
