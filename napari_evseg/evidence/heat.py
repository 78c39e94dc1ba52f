"""Where on the slide one statement matches."""

import re
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from napari_evseg.result import pyramids
from napari_evseg.result.evidence import Places
from napari_evseg.result.records.windows import BLOCK
from napari_evseg.result.result import Result
from src_models.config import NO_OBJECT, TUMOR
from src_models.evseg.evidence.scoring import Scorer
from src_models.windows import Box, Floats

MAX_SIDE = 2048
MAX_CELLS_A_SIDE = 4096
"""A heat map of a slide over 8 cm long shows every second cell."""
LEAST_LIKENESS = 0.75
"""The cosine from which a typed statement is taken to ask what one of the bank's says."""
_BLOCKS_A_READ = 4
_DENIAL = re.compile(r"\b(no|not|non|none|without|lacks?|lacking|absent|absence|never)\b", re.I)


@dataclass(frozen=True)
class HeatMap:
    scores: Floats
    """NaN where the statement does not apply."""
    downsample: float
    """Against level 0 of the result."""


def confidence_map(places: Places, index: int) -> HeatMap:
    """A statement's calibrated confidence in each cell of all tissue, tumor or not."""
    cells = places.cells
    step = -(-max(cells.whole.shape) // MAX_CELLS_A_SIDE)
    scores = np.full(cells.whole.coarsened(step).shape, np.nan, np.float32)
    for box in cells.features.boxes():
        kept = places.confidence(box)[-box.top % step :: step, -box.left % step :: step, index]
        top, left = -(-box.top // step), -(-box.left // step)
        scores[top : top + kept.shape[0], left : left + kept.shape[1]] = kept
    return HeatMap(scores, cells.pixels * step)


def nearest_statement(scorer: Scorer, text: str, embedding: Floats) -> int | None:
    """The bank's statement that says what a typed one says, if there is one."""
    likeness = np.concatenate([scorer.positive, scorer.negative]) @ embedding
    nearest = int(likeness.argmax())
    # A text encoder finds a sentence and its denial much alike.
    denials = {bool(_DENIAL.search(one)) for one in (text, scorer.statements[nearest].text)}
    return nearest if likeness[nearest] >= LEAST_LIKENESS and len(denials) == 1 else None


def heat_map(result: Result, direction: Floats, *, is_positive: bool) -> HeatMap:
    """The queries' raw scores, by window. A positive statement shows on the mask alone."""
    grid = result.grid
    ran = result.evidence.has_queries()
    totals, weights = np.zeros((2, *ran.shape), np.float32)
    side = BLOCK * _BLOCKS_A_READ
    for cell in np.unique(np.argwhere(ran) // side, axis=0).tolist():
        windows = Box.cell(*cell).scaled(side) & grid.windows
        outputs = result.evidence.queries(windows)
        classes = outputs["classes"].astype(np.float32)
        drawn = classes[..., TUMOR] if is_positive else classes[..., :NO_OBJECT].sum(-1)
        drawn = drawn * outputs["masks"].mean((-2, -1), dtype=np.float32)
        weights[windows.slices] = drawn.sum(-1)
        totals[windows.slices] = (drawn * (outputs["vectors"] @ direction)).sum(-1)

    level = next(n for n, shape in enumerate(result.shapes) if max(shape) <= MAX_SIDE)
    step = 2**level / grid.stride
    first = (2**level - grid.window) / 2 / grid.stride

    def spread(values: Floats, order: int = 1) -> Floats:
        """From the windows' centres to the level's pixels."""
        return np.asarray(
            ndimage.affine_transform(
                values, [step, step], first, result.shapes[level], order=order, mode="nearest"
            )
        )

    shown = result.read(pyramids.TUMOR if is_positive else pyramids.COVERAGE, level=level) == 1
    weight = spread(weights)
    shown &= (weight > 0) & (is_positive | (spread(ran.astype(np.float32), order=0) > 0))
    scores = np.full(shown.shape, np.nan, np.float32)
    return HeatMap(np.divide(spread(totals), weight, out=scores, where=shown), 2**level)


def direction_of(scorer: Scorer, embedding: Floats) -> tuple[Floats, bool]:
    """For a statement outside the bank. It is scored as the kind that it is nearest to."""
    is_positive = bool((scorer.positive @ embedding).max() >= (scorer.negative @ embedding).max())
    return embedding - (scorer.positive if is_positive else scorer.negative).mean(0), is_positive
