"""The scores of one slide or of many: as numbers, in words and as plots."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from napari_evseg.annotations.contents import counted, listed
from napari_evseg.measurements.plots import Plot, Series
from napari_evseg.measurements.scoring import Overlap, Score

MISSED_RGB, EXTRA_RGB = (255, 0, 200), (0, 90, 255)
MASKS = {"final": "Final mask", "uncorrected": "Model alone", "unmarked": "Outside your marks"}
"""The overlaps of a `Score`, and their names."""
LEAST_PATIENTS, _RESAMPLES = 5, 2000
_RGB = {"uncorrected": (225, 120, 0), "final": (35, 85, 200)}
_MUCH_ON_GLASS, _ALL_ON_GLASS = 0.25, 0.9


class ScoredSlide(NamedTuple):
    """A slide with no `patient` counts as a patient of its own."""

    name: str
    patient: str
    score: Score


def figures_of(overlaps: NDArray[np.float64]) -> dict[str, NDArray[np.float64]]:
    """Compute each figure of some `Overlap`s, (..., 4). What cannot be known is NaN."""
    both, missed, extra, neither = np.moveaxis(overlaps, -1, 0)
    # Where only tumor is outlined, a mask cannot be too large, and that would flatter it.
    extra = np.where(extra + neither > 0, extra, np.nan)
    outlined, found = both + missed, both + extra
    with np.errstate(invalid="ignore", divide="ignore"):
        return {
            "dice": 200 * both / (outlined + found),
            "sensitivity": 100 * both / outlined,
            "precision": 100 * both / found,
            "bias_percent": np.where(outlined > 0, 100 * (found - outlined) / outlined, np.nan),
            "bias_mm2": found - outlined,
        }


def dice_of(overlap: Overlap) -> float | None:
    return _number(figures_of(np.array(overlap))["dice"])


def why_not_scored(score: Score) -> str:
    """Say why outlines give no score. The text is empty if they give one."""
    if sum(score.final) and _share_on_glass(score) < _ALL_ON_GLASS:
        return ""
    if not sum(score.final) and (score.unsegmented_mm2 or score.ignored_mm2):
        return "The outlined tissue is not segmented, or is marked Ignore."
    return "The outlines miss the tissue. That usually means other units, or another slide."


@dataclass(frozen=True)
class Agreement:
    """The scores of some slides. Their areas are pooled, so a large tumor weighs more."""

    slides: Sequence[ScoredSlide]

    @cached_property
    def patients(self) -> list[list[Score]]:
        grouped: dict[object, list[Score]] = defaultdict(list)
        for place, slide in enumerate(self.slides):
            grouped[slide.patient.strip().casefold() or place].append(slide.score)
        # In an order of their own, so that the intervals do not depend on that of the slides.
        return sorted(grouped.values(), key=lambda own: sorted(score.final for score in own))

    @cached_property
    def pooled(self) -> dict[str, dict[str, Any]]:
        """The figures of each of `MASKS`, with 95% intervals from resampling whole patients."""
        return {key: self._pooled(key) for key in MASKS}

    @property
    def shown(self) -> list[str]:
        """Those of `MASKS` that tell something. An uncorrected slide has only one."""
        scores = [slide.score for slide in self.slides]
        differs = {key: any(getattr(one, key) != one.final for one in scores) for key in MASKS}
        return [key for key in MASKS if key == "final" or differs[key]]

    @property
    def marked_mm2(self) -> float:
        return sum(slide.score.marked_mm2 for slide in self.slides)

    def as_json(self) -> dict[str, Any]:
        """Return the pooled figures. Those of the final mask are `overall`."""
        return {
            **{"overall" if key == "final" else key: self.pooled[key] for key in MASKS},
            "marked_area_mm2": round(self.marked_mm2, 6),
        }

    def warnings(self) -> list[str]:
        """Say what may make the figures look better or worse than the masks are."""
        checks = {
            "Only tumor is outlined, so tumor that a mask adds is not seen": (
                lambda score: not score.final.extra + score.final.neither
            ),
            "Your own marks lie in the outlines, so the final score is partly yours": (
                lambda score: score.marked_mm2
            ),
            "A lesson shaped the mask, and may have learnt from the outlined tissue": (
                lambda score: score.is_taught
            ),
            "Outlined tissue is marked Ignore, and so not scored": lambda score: score.ignored_mm2,
            "Outlined tissue is not segmented, and so not scored": (
                lambda score: score.unsegmented_mm2
            ),
            "Over a quarter of the outlined tumor lies on glass, so check the outlines' place": (
                lambda score: _share_on_glass(score) > _MUCH_ON_GLASS
            ),
        }
        found = []
        for text, applies in checks.items():
            if names := [slide.name for slide in self.slides if applies(slide.score)]:
                found.append(f"{text} ({listed(names)})." if len(self.slides) > 1 else f"{text}.")
        if len(self.slides) > 1 and (count := sum(not slide.patient for slide in self.slides)):
            found.append(
                f"With no patient in the list, and so each taken as a patient of its own: "
                f"{counted(count, 'slide{s}')}. Fill in a column named patient."
            )
        return found

    def method_sentences(self) -> list[str]:
        """Quote the result, as a paper's methods do."""
        if not self.slides:
            return []
        final, several = self.pooled["final"], len(self.slides) > 1
        where = f"{final['scored_area_mm2']:,.1f} mm² of outlined tissue"
        if several:
            is_known = all(slide.patient for slide in self.slides)
            of_patients = f" of {counted(len(self.patients), 'patient{s}')}" if is_known else ""
            where += f", pooled over {len(self.slides):,} slides{of_patients}"
        sentences = [f"Against reference outlines on {where}, the final mask had {_quoted(final)}."]
        if "uncorrected" in self.shown:
            sentences.append(f"Before correction, it had {_quoted(self.pooled['uncorrected'])}.")
        if self.marked_mm2:
            share = 100 * self.marked_mm2 / final["scored_area_mm2"]
            sentences.append(f"Manual marks covered {share:.1f}% of the scored area.")
        if any(final["intervals"].values()):
            unit = "patients" if any(slide.patient for slide in self.slides) else "slides"
            sentences.append(f"Intervals are percentiles of {_RESAMPLES:,} resamples of {unit}.")
        return sentences

    def plots(self) -> list[Plot]:
        """Plot each slide's error in area after Bland and Altman, and its Dice."""
        errors, dices, names = [], [], [slide.name for slide in self.slides]
        for key in (key for key in _RGB if key in self.shown):
            overlaps = np.array([getattr(slide.score, key) for slide in self.slides])
            figures, outlined = figures_of(overlaps), overlaps[:, :2].sum(1)
            means = (outlined + np.nan_to_num(figures["bias_mm2"]) / 2).tolist()
            bias, dice = (list(map(_number, figures[name])) for name in ("bias_mm2", "dice"))
            errors.append(Series(MASKS[key], _RGB[key], means, bias, labels=names))
            dices.append(Series(MASKS[key], _RGB[key], outlined.tolist(), dice, labels=names))
        known = [error for error in errors[-1].y if error is not None]
        levels = [("mean", float(np.mean(known)))] if len(known) > 1 else []
        if len(known) >= LEAST_PATIENTS:
            mean, reach = levels[0][1], 1.96 * float(np.std(known, ddof=1))
            levels += [("+1.96 SD", mean + reach), ("−1.96 SD", mean - reach)]
        return [
            Plot("Tumor mm², mean of mask and outlines", "Mask less outlines, mm²", errors, levels),
            Plot("Outlined tumor, mm²", "Dice, %", dices),
        ]

    def _pooled(self, key: str) -> dict[str, Any]:
        # The last column counts the slides, of which the bias in mm² is the mean.
        rows = np.array(
            [np.sum([(*getattr(one, key), 1) for one in own], 0) for own in self.patients]
        )

        def figures(sums: NDArray[np.float64]) -> dict[str, NDArray[np.float64]]:
            found = figures_of(sums[..., :4])
            return found | {"bias_mm2": found["bias_mm2"] / sums[..., 4]}

        values = {name: _number(value) for name, value in figures(rows.sum(0)).items()}
        intervals: dict[str, list[float] | None] = dict.fromkeys(values)
        if (count := len(rows)) >= LEAST_PATIENTS:
            draws = np.random.default_rng(0).multinomial(count, [1 / count] * count, _RESAMPLES)
            for name, drawn in figures(draws @ rows).items():
                if values[name] is not None:
                    intervals[name] = np.nanpercentile(drawn, [2.5, 97.5]).round(3).tolist()
        total = Overlap(*rows.sum(0)[:4].tolist())
        return values | {
            "intervals": intervals,
            "scored_area_mm2": round(sum(total), 6),
            "outlined_tumor_area_mm2": round(total.both + total.missed, 6),
            "tumor_area_mm2": round(total.both + total.extra, 6),
            "slides": len(self.slides),
            "patients": count,
        }


def _share_on_glass(score: Score) -> float:
    outlined = score.final.both + score.final.missed + score.tumor_on_glass_mm2
    return score.tumor_on_glass_mm2 / outlined if outlined else 0


def _number(value: Any) -> float | None:
    return round(float(value), 3) if np.isfinite(value) else None


def _quoted(figures: dict[str, Any]) -> str:
    """Word pooled figures with their intervals."""
    names = {"dice": "a Dice", "sensitivity": "a sensitivity", "precision": "a precision"}
    parts = []
    for key, name in (names | {"bias_percent": "a bias in tumor area"}).items():
        if (value := figures[key]) is not None:
            form, ends = ".1f" if key in names else "+.1f", figures["intervals"][key]
            interval = f" (95% CI {ends[0]:{form}} to {ends[1]:{form}})" if ends else ""
            parts.append(f"{name} of {value:{form}}%{interval}")
    *first, last = parts or ["no tumor, as the outlines had none"]
    return f"{', '.join(first)} and {last}" if first else last
