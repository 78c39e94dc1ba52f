"""Judging statements on the feature map with their linear probes, and choosing which to show."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage, sparse, special

from src_models.evseg.evidence.bank import LEAST_CASES, READING_SIDES, Bank, Reading
from src_models.outputs import FEATURE_WIDTH
from src_models.windows import Floats

MARGIN_CELLS = max(READING_SIDES) // 2
"""A cell's confidence depends on the cells that are up to so far from it."""
LEAST_SHARE = 1 / 3
"""A statement is shown for an area only if it fits so much of it."""
_LEAST_ARTIFACT_SHARES = {"fold": 0.12, "pen": 0.12, "bubble": 0.12, "fading": 0.65}
"""Folds, pen and bubbles mislead though they are narrow. Stain has faded only if most is pale."""
MOST_SHOWN = 4
"""The most statements that are shown of each side of the bank."""
STRONGLY_AGAINST = 0.5
"""From this value of `Region.against`, a statement of benign tissue is sure of most of a region."""
_UNSURE_CUT = 0.5  # It gives a share to a statement that is never shown.
_DOUBT_OF_A_MIMIC = 4  # what a certain one adds to the logit


class Fit(NamedTuple):
    """How each statement fits an area, as (..., statements). NaN is for what cannot be judged."""

    confidence: Floats
    """The mean over the part that it fits, if that is large enough to show, or else over all."""
    share: Floats
    """The part of the area in which its confidence reaches its cut."""

    def row(self, index: int) -> "Fit":
        return Fit(self.confidence[index], self.share[index])


def surroundings(values: Floats, present: NDArray[np.bool_]) -> Floats:
    """For each cell of a (y, x, 64) map, the direction of the mean feature in squares around it."""
    kept = values * present[..., None]
    means = [
        ndimage.uniform_filter(kept, (side, side, 1), mode="constant") for side in READING_SIDES
    ]
    directions = [mean / (np.linalg.norm(mean, axis=-1, keepdims=True) + 1e-6) for mean in means]
    return np.concatenate(directions, -1)


def with_odds(confidence: Floats, factor: Floats | float) -> Floats:
    """Return the confidence whose odds are `factor` times as high."""
    return confidence * factor / (1 + confidence * (factor - 1))


class Reader:
    """Applies the linear probes of one bank, within predicted tumor or else on open tissue.

    Statements are numbered as in `Bank.statements`.
    """

    def __init__(self, bank: Bank, *, is_tumor: bool = True) -> None:
        statements, self.positives = bank.statements, len(bank.positive)
        self.readings = probes = [statement.reading for statement in statements]
        unread = np.full(len(READING_SIDES) * FEATURE_WIDTH + 1, np.nan, np.float32)
        self._weights = np.array([probe.weights if probe else unread for probe in probes]).T
        cuts = [probe and probe.trial(is_tumor=is_tumor)[0] for probe in probes]
        self.is_reliable = np.array([bool(cut) for cut in cuts])
        self.cuts = np.array([cut or _UNSURE_CUT for cut in cuts])
        odds = [probe.tumor_odds if probe and is_tumor else 1 for probe in probes]
        self.odds = np.array(odds, np.float32)
        self.is_mimic = np.array([statement.is_mimic for statement in statements])
        self.artifacts = [statement.artifact for statement in statements]
        self.is_artifact = np.array([name is not None for name in self.artifacts])
        self.least_shares = np.array(
            [_LEAST_ARTIFACT_SHARES.get(name or "", LEAST_SHARE) for name in self.artifacts]
        )

    def confidence(self, values: Floats, present: NDArray[np.bool_]) -> Floats:
        """The chance that each statement is true in each cell of open tissue: (y, x, statements).

        It is NaN where a cell is not `present`, and for a statement without a reading.
        """
        logits = surroundings(values, present) @ self._weights[:-1] + self._weights[-1]
        return np.where(present[..., None], special.expit(logits), np.float32(np.nan))

    def sums(self, areas: sparse.csr_array, confidence: Floats) -> Floats:
        """Add up a map of `confidence` over areas, which give a weight to each of its cells.

        The rows of an area that spans several maps can be added, and `fit` turns them into means.
        """
        cells = confidence.reshape(-1, confidence.shape[-1])
        is_present = ~np.isnan(cells).all(1)
        cells = with_odds(np.nan_to_num(cells), self.odds)
        fits = cells >= self.cuts
        return np.asarray(areas @ np.c_[is_present, cells, fits, cells * fits], np.float32)

    def fit(self, sums: Floats) -> Fit:
        """Turn the rows of `sums` into the fit of each area."""
        total, (overall, fitting, fitted) = sums[..., :1], np.split(sums[..., 1:], 3, axis=-1)
        is_unread = np.isnan(self._weights[-1])
        with np.errstate(invalid="ignore"):
            share = np.where(is_unread, np.nan, fitting / total)
            mean = np.where(share >= self.least_shares, fitted / fitting, overall / total)
        return Fit(np.where(is_unread, np.nan, mean).astype(np.float32), share.astype(np.float32))

    def fit_of(self, confidence: Floats) -> Fit:
        """The fit of the area that is made of these cells, as (cells, statements)."""
        return self.fit(self.sums(sparse.csr_array(np.ones((1, len(confidence)))), confidence)[0])

    def may_show(self, fit: Fit) -> NDArray[np.bool_]:
        """Whether each statement is reliable, and fits enough of the area."""
        return self.is_reliable & (fit.share >= self.least_shares)

    def strengths(self, fit: Fit) -> Floats:
        """Each statement's confidence times the share that it fits, or 0 if it is not shown."""
        return np.where(self.may_show(fit), fit.share * fit.confidence, np.float32(0))

    def shown(self, fit: Fit, *, is_tumor: bool = True) -> list[int]:
        """The statements to show for one area, best first, and no two that mean the same.

        Outside the mask, the statements that describe tumor are left out.
        """
        candidates = np.flatnonzero(self.may_show(fit)).tolist()
        meanings: dict[int, int] = {}
        for at in sorted(candidates, key=lambda at: -fit.share[at] * fit.confidence[at]):
            if reading := self.readings[at]:
                meanings.setdefault(reading.meaning, at)
        positive = [at for at in meanings.values() if at < self.positives and is_tumor]
        negative = [at for at in meanings.values() if at >= self.positives]
        return positive[:MOST_SHOWN] + negative[:MOST_SHOWN]


def track_record(reading: Reading | None, *, is_tumor: bool = True) -> str:
    """How reliable a statement is within predicted tumor, or else on open tissue, as a sentence."""
    cut, reliability = reading.trial(is_tumor=is_tumor) if reading else (None, None)
    where = "In predicted tumor" if is_tumor else "On open tissue"
    if reading is None or reliability is None:
        return f"{where}, the model cannot judge this: it had too few examples to be tested."
    tested = "held-out cases"
    if reading.cases < LEAST_CASES:
        own = "its one case" if reading.cases == 1 else f"its {reading.cases} cases"
        tested = f"held-out parts of {own}"
    if cut is None:
        return (
            f"{where}, the model cannot judge this reliably: on {tested}, it was true "
            f"{reliability:.0%} of the time at best."
        )
    return f"{where}, it was true {reliability:.0%} of the times that it was shown on {tested}."


def doubt(probability: NDArray[np.floating], reader: Reader, fit: Fit) -> NDArray[np.float64]:
    """How much each region that the model called tumor is to be doubted, from 0 to 1.

    It is 1 less the probability, raised by the most confident statement of benign tissue, shown or
    not. The positive ones have no say, since they fit false regions as often as true ones.
    """
    benign = np.nan_to_num(fit.confidence[..., reader.is_mimic]).max(-1, initial=0)
    support = special.logit(np.clip(probability, 1e-3, 1 - 1e-3))
    return np.asarray(special.expit(_DOUBT_OF_A_MIMIC * benign - support))
