"""From the cells of sampled fields to the numbers of a whole area, each with its 95% interval.

An area is split into parts by the mask as it is now. What was counted is taken as it is, and the
rest of each part gets the density of that part's weighted sample. So an estimate is never under
what was seen, and is exact once all is counted. The intervals are of sampling alone: they hold what
a full count would give, and know nothing of the detector's errors.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import special

Numbers = NDArray[np.float64]
CLASSES = "tumor", "lymphocyte", "other"
ALL = "all"
_TAILS = np.array([0.025, 0.975])
_FEWEST_FIELDS, _HIDDEN_CELLS = 3, 2.0


class Estimate(NamedTuple):
    """A number and its 95% interval. After a full count, the three are equal."""

    value: float
    low: float
    high: float

    def text(self, decimals: int = 0, unit: str = "") -> str:
        value, low, high = (f"{number:,.{decimals}f}" for number in self)
        return value + unit if self.low == self.high else f"{value}{unit} ({low} to {high})"


@dataclass(frozen=True)
class CellCounts:
    """The cells of one area. What is not known is None, and never 0."""

    counts: dict[str, Estimate | None]
    """By class, and for `ALL`."""
    tumor_percent: Estimate | None
    """The tumor cells' share of all cells."""
    tissue_mm2: float

    def density(self, name: str) -> Estimate | None:
        """Return a class's cells in a square millimetre of tissue."""
        count = self.counts[name]
        if not count or not self.tissue_mm2:
            return None
        return Estimate(*(number / self.tissue_mm2 for number in count))

    def lines(self) -> list[str]:
        """Give the tumor cells' share, and a line for each class."""
        share = self.tumor_percent
        lines = [f"Tumor cells: {share.text(1, '%')} of all cells"] if share else []
        for name, count in self.counts.items():
            if count and (density := self.density(name)):
                lines.append(f"{name.capitalize()}: {count.text()}, or {density.text()} per mm²")
        return lines

    def as_json(self) -> dict[str, Any]:
        densities = {name: self.density(name) for name in self.counts}
        share = _rounded(self.tumor_percent, 2)
        content: dict[str, Any] = {"tumor_percent": share[0], "tumor_percent_interval": share[1]}
        for values, intervals, estimates, decimals in (
            ("counts", "count_intervals", self.counts, None),
            ("densities_per_mm2", "density_intervals", densities, 1),
        ):
            pairs = {name: _rounded(estimate, decimals) for name, estimate in estimates.items()}
            content[values] = {name: pair[0] for name, pair in pairs.items()}
            content[intervals] = {name: pair[1] for name, pair in pairs.items()}
        return content

    def columns(self, prefix: str = "") -> dict[str, float | None]:
        """Return each number and the ends of its interval, by their headings in a table."""
        named = {"tumor_cell_percent": (self.tumor_percent, 2)}
        for name, count in self.counts.items():
            named |= {f"{name}_cells": (count, 0), f"{name}_cells_per_mm2": (self.density(name), 1)}
        return {
            prefix + heading + end: round(estimate[at], decimals or None) if estimate else None
            for heading, (estimate, decimals) in named.items()
            for at, end in enumerate(("", "_low", "_high"))
        }


UNKNOWN = CellCounts(dict.fromkeys((*CLASSES, ALL)), None, 0)


def _rounded(estimate: Estimate | None, decimals: int | None) -> tuple[Any, Any]:
    value, *interval = [round(number, decimals) for number in estimate] if estimate else [None]
    return value, interval or None


class Fallback(NamedTuple):
    """For a part with too few fields of its own: densities by part and class, and their spread."""

    density: Numbers
    spread: Numbers
    """It is 0 just where a class cannot occur."""


def estimate(
    cells: Numbers,
    areas: NDArray[np.intp],
    weights: NDArray[np.int32],
    fallback: Fallback,
    has_tumor: bool,
) -> tuple[list[Estimate], Estimate | None] | None:
    """Return the count of each class and of all, and the tumor percent. None if too little is seen.

    `cells` is (field, part, class) and `areas` is (field, part), both within the area. A field that
    was not counted has a weight under 1.
    """
    is_counted = weights > 0
    seen, unseen = cells.sum((0, 1)), areas[~is_counted].sum(0)
    if not unseen.any():
        share = 100 * seen[0] / seen.sum() if seen.any() else None
        counts = [Estimate(count, count, count) for count in (*seen.tolist(), float(seen.sum()))]
        return counts, None if share is None else Estimate(*[float(share)] * 3)
    # Specks of tumor are too small for their area to be known well, so a few cells may hide there.
    step = np.array([_HIDDEN_CELLS * has_tumor, 0, 0])
    whole = areas.sum()
    cells, areas = cells[is_counted], areas[is_counted]
    # The fields that each stands for besides itself. If none does, all serve alike.
    others = weights[is_counted] - 1 + 1e-6
    added, guessed = np.zeros(3), 0
    errors, guesses = np.zeros((len(cells), 3)), np.zeros(3)
    for part in np.flatnonzero(unseen):
        mass = others * areas[:, part]
        if not mass.any() or mass.sum() ** 2 < _FEWEST_FIELDS * (mass**2).sum():
            added += unseen[part] * fallback.density[part]
            guesses += (unseen[part] * fallback.spread[part]) ** 2
            guessed += unseen[part]
            continue
        density = others @ cells[:, part] / mass.sum()
        factors = others * unseen[part] / mass.sum()
        added += unseen[part] * density
        # Residuals as if each field were left out of the density, as a jackknife has them.
        residuals = cells[:, part] - np.outer(areas[:, part], density)
        errors += residuals * (np.sqrt(factors * (factors + 1)) / (1 - mass / mass.sum()))[:, None]
        # Cells come in crowds, and a sample that misses the few large ones looks falsely even.
        crowd = fallback.spread[part] * (mass @ areas[:, part]) / mass.sum()
        step = np.maximum(step, factors[mass > 0].max() * np.maximum(crowd, crowd > 0))
    if guessed > whole / 2:
        return None

    def variance(of: Numbers) -> float:
        """Return that of a weighted sum of the classes, widened where few fields decide it."""
        terms = np.append((errors @ of) ** 2, guesses @ of**2)
        if not terms.any():
            return 0
        freedom = 3 * terms.sum() ** 2 / (terms**2).sum()
        return float(terms.sum() * (special.stdtrit(freedom, _TAILS[1]) / 1.96) ** 2)

    counts = [
        _count(float(seen @ of), float(added @ of), variance(of), (step * of).max())
        for of in (*np.eye(3), np.ones(3))
    ]
    if not (total := counts[-1].value):
        return counts, None
    share = counts[0].value / total
    spread = variance((np.eye(3)[0] - share) / total)
    most = counts[0].high and counts[0].high / (total - counts[0].value + counts[0].high)
    ends = np.array([share, most])
    if spread and 0 < share < 1:  # Korn and Graubard's interval, for a share from a survey.
        size = share * (1 - share) / spread
        more = np.array([0, 1])
        ends = special.betaincinv(size * share + more, size * (1 - share) + 1 - more, _TAILS)
        ends[1] = max(ends[1], most)
    elif share == 1:
        ends[0] = 1 - (counts[1].high + counts[2].high) / counts[-1].high
    return counts, Estimate(100 * share, *(100 * ends.clip(0, 1)).tolist())


def _count(seen: float, added: float, variance: float, step: float) -> Estimate:
    """Return Fay and Feuer's gamma interval, which suits skewed counts and those of 0.

    `step` is what one more crowded field in the sample would add.
    """

    def quantile(mean: float, spread: float, tail: float) -> float:
        if not mean or not spread:
            return mean
        return float(special.gammaincinv(mean**2 / spread, tail) * spread / mean)

    low = quantile(added, variance, _TAILS[0])
    # A gamma whose spread dwarfs its mean lies nearly all at 0, so the normal's end counts too.
    high = max(quantile(added + step, variance + step**2, _TAILS[1]), added + 1.96 * variance**0.5)
    return Estimate(float(seen + added), float(seen + low), float(seen + high))
