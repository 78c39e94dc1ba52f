"""How much of a slide's tissue the model left near the threshold."""

import numpy as np

from napari_evseg.maps.mask import Mask
from napari_evseg.store import ngff
from napari_evseg.store.classes import UNLABELLED
from napari_evseg.store.store import chunk_name
from src_models.support.progress import Fractions
from src_models.windows import is_tumor

REACH = 0.15
"""Tissue is doubtful if moving the threshold by this much would change its side."""


def doubtful_area_mm2(mask: Mask) -> Fractions[float]:
    """What a person has marked does not count. Coarse levels would blur every edge into doubt."""
    store, pixels = mask.store, 0
    lower, upper = max(mask.threshold - REACH, mask.threshold / 2), mask.threshold + REACH
    upper = min(upper, (1 + mask.threshold) / 2)
    cells = store.grid.image.coarsened(ngff.CHUNK).cells()
    cells = [cell for cell in cells if store.has_chunk(chunk_name(ngff.PROBABILITY, 0, *cell))]
    for done, cell in enumerate(cells):
        yield done / len(cells)
        box = mask.extent(cell)
        probability = store.read(store.pyramids[ngff.PROBABILITY][0], box)
        is_near = is_tumor(probability, lower) & ~is_tumor(probability, upper)
        if mask.corrections.touches(box, store.frame.downsample):
            is_near &= mask.corrections.draw(box, store.frame.downsample) == UNLABELLED
        pixels += int(np.count_nonzero(is_near))
    return pixels * store.frame.pixel_area_mm2
