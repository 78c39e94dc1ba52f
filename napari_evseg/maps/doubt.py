"""How much of a slide's tissue the model left near the threshold, and when that is too much.

`benchmarks/choosing.py` measures the rule.
"""

import numpy as np
from numpy.typing import NDArray

from napari_evseg.maps.mask import Mask
from napari_evseg.maps.sections import tissue_in
from napari_evseg.maps.tissue_map import file_version
from napari_evseg.store import ngff
from napari_evseg.store.classes import UNLABELLED
from src_models.windows import Box, Pixels, is_tumor

REACH = 0.15
"""A pixel is doubtful if moving the threshold by this much would change its side."""
_ALLOWED_PERCENT, _ALLOWED_SHARE_OF_TUMOR = 1, 0.25


def is_doubtful(probability: Pixels, threshold: float) -> NDArray[np.bool_]:
    lower = max(threshold - REACH, threshold / 2)
    upper = min(threshold + REACH, (1 + threshold) / 2)
    return is_tumor(probability, lower) & ~is_tumor(probability, upper)


def is_unsure(doubtful_percent: float, tumor_percent: float) -> bool:
    """Whether so much tissue is doubtful that the tumor's area may be far off.

    A right mask has doubt along its borders too, so more is allowed where there is more tumor.
    """
    return doubtful_percent > _ALLOWED_PERCENT + _ALLOWED_SHARE_OF_TUMOR * tumor_percent


def doubtful_percent(mask: Mask, tissue_mm2: float) -> float | None:
    """The share of the tissue that is near the threshold and that nobody has marked.

    It is None with no tissue, and once a taught slide has marks of its own, since the model then no
    longer decides the mask. A lesson from other slides may have changed nothing here.
    """
    if (mask.lesson and mask.corrections.changes) or not tissue_mm2:
        return None
    store, corrections, scale = mask.store, mask.corrections, mask.store.frame.downsample
    known: dict[Box, tuple[object, int]] = store.memo.get("doubt by chunk", mask.threshold, dict)
    pixels = 0
    for box in store.grid.image.cut(ngff.CHUNK, ngff.CHUNK):
        if not (file := file_version(store, ngff.PROBABILITY, box)):
            continue
        is_marked = corrections.touches(box, scale)
        version = file, is_marked and corrections.revision
        if box not in known or known[box][0] != version:
            probability = store.read(store.pyramids[ngff.PROBABILITY][0], box)
            is_near = is_doubtful(probability, mask.threshold) & tissue_in(store, box)
            if is_marked:
                is_near &= corrections.draw(box, scale) == UNLABELLED
            known[box] = version, int(np.count_nonzero(is_near))
        pixels += known[box][1]
    return min(100, round(100 * pixels * store.frame.pixel_area_mm2 / tissue_mm2, 1))


def unsure_warnings(mask: Mask, tumor_mm2: float, tissue_mm2: float) -> list[str]:
    """The warning that the model is unsure of much of a slide, or none."""
    percent = doubtful_percent(mask, tissue_mm2)
    if not percent or not is_unsure(percent, tumor_percent := 100 * tumor_mm2 / tissue_mm2):
        return []
    return [
        f"The model is unsure of {percent:.1f}% of the tissue, beside the {tumor_percent:.1f}% "
        "that it calls tumor, so the mask may be far off. Look at the probability, and teach the "
        "model with a few marks."
    ]
