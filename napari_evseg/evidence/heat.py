"""Where on the slide one statement matches."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from napari_evseg.store import ngff
from napari_evseg.store.store import Store
from napari_evseg.store.window_records import BLOCK, has_outputs
from src_models.config import NO_OBJECT, TUMOR
from src_models.evidence.scoring import Scorer
from src_models.windows import Box, Floats

MAX_SIDE = 2048
_BLOCKS_A_READ = 4


@dataclass(frozen=True)
class HeatMap:
    scores: Floats
    """NaN where the statement does not apply."""
    downsample: int
    """Against level 0 of the result."""


def heat_map(store: Store, direction: Floats, *, is_positive: bool) -> HeatMap:
    """A positive statement shows on the mask, and a negative one on all tissue."""
    grid = store.grid
    ran = has_outputs(store.read(store.states))
    totals, weights = np.zeros((2, *ran.shape), np.float32)
    side = BLOCK * _BLOCKS_A_READ
    for cell in np.unique(np.argwhere(ran) // side, axis=0).tolist():
        windows = Box.cell(*cell).scaled(side) & grid.windows
        outputs = store.read_windows(windows)["outputs"]
        classes = outputs["classes"].astype(np.float32)
        drawn = classes[..., TUMOR] if is_positive else classes[..., :NO_OBJECT].sum(-1)
        drawn = drawn * outputs["masks"].mean((-2, -1), dtype=np.float32)
        weights[windows.slices] = drawn.sum(-1)
        totals[windows.slices] = (drawn * (outputs["vectors"] @ direction)).sum(-1)

    level = next(n for n, shape in enumerate(store.shapes) if max(shape) <= MAX_SIDE)
    step = 2**level / grid.stride
    first = (2**level - grid.window) / 2 / grid.stride

    def spread(values: Floats, order: int = 1) -> Floats:
        """From the windows' centres to the level's pixels."""
        return np.asarray(
            ndimage.affine_transform(
                values, [step, step], first, store.shapes[level], order=order, mode="nearest"
            )
        )

    shown = store.read(store.pyramids[ngff.TUMOR if is_positive else ngff.COVERAGE][level]) == 1
    weight = spread(weights)
    shown &= (weight > 0) & (is_positive | (spread(ran.astype(np.float32), order=0) > 0))
    scores = np.full(shown.shape, np.nan, np.float32)
    return HeatMap(np.divide(spread(totals), weight, out=scores, where=shown), 2**level)


def direction_of(scorer: Scorer, embedding: Floats) -> tuple[Floats, bool]:
    """For a statement outside the bank. It is scored as the kind that it is nearest to."""
    is_positive = bool((scorer.positive @ embedding).max() >= (scorer.negative @ embedding).max())
    return embedding - (scorer.positive if is_positive else scorer.negative).mean(0), is_positive
