"""Each slide's current result beside its last one by another model."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from statistics import median

import numpy as np
from numpy.typing import NDArray

from napari_evseg.annotations.contents import counted
from napari_evseg.cohort.entries import SlideEntry
from napari_evseg.cohort.roster import explain
from napari_evseg.cohort.rows import CohortRow, read_row, without_numbers
from napari_evseg.cohort.summary import CACHE, caching
from napari_evseg.cohort.table import Cells, user_cells
from napari_evseg.result.library import read_provenance
from napari_evseg.result.mask import Mask
from napari_evseg.result.pyramids import cells_under, pick
from napari_evseg.result.result import open_result
from src_models.errors import EvsegError
from src_models.support.progress import Fractions, Steps, named, staged
from src_models.support.stored import Document
from src_models.windows import Box

# How far the masks of two results of one slide agree. It is kept in the newer result's cache.

_NAME = f"{CACHE}/overlap.json"


class _Kept(Document):
    mask_states: tuple[str, str]
    shared_area_mm2: float


def shared_area_mm2(old: Path, new: Path, mask_states: tuple[str, str]) -> Fractions[float]:
    """Return the area that is tumor in both. `mask_states` tell whether a kept one holds."""
    with suppress(EvsegError):
        if (kept := _Kept.read(new / _NAME, "")).mask_states == mask_states:
            return kept.shared_area_mm2
    before, after = (open_result(path).mask_at() for path in (old, new))
    cells, pixels = after.cells(), 0
    for done, cell in enumerate(cells):
        yield done / len(cells)
        box = after.extent(cell)
        if (tumor := after.read(box)).any():
            pixels += int(np.count_nonzero(tumor & _on_grid_of(after, before, box)))
    before.check_unchanged()
    after.check_unchanged()
    area_mm2 = pixels * after.frame.pixel_area_mm2
    with caching(new):
        _Kept(mask_states=mask_states, shared_area_mm2=area_mm2).write(new / _NAME)
    return area_mm2


def _on_grid_of(grid: Mask, mask: Mask, box: Box) -> NDArray[np.bool_]:
    """A mask at the centres of another's pixels, since two models may differ in resolution."""
    if grid.frame.mpp == mask.frame.mpp:
        return mask.read(box)
    return pick(mask.read, *cells_under(box, grid.frame.mpp, mask.frame.mpp, mask.shapes[0]))


# Old against new: each slide's current result beside its last one by another model.

NAME = "comparison.csv"
_OF_BOTH = (
    *("model", "status", "tumor_area_mm2", "tumor_percent", "bed_area_mm2"),
    *("tumor_in_bed_percent", "threshold", "edits", "lesson", "result"),
)
_CHANGES = "change_points", "dice_percent", "gained_area_mm2", "lost_area_mm2"
COLUMNS = (
    "slide",
    *_CHANGES,
    *(f"{age}_{column}" for column in _OF_BOTH for age in ("old", "new")),
    *("message", "slide_path", "scene"),
)


@dataclass(frozen=True)
class Comparison:
    """The changes are None unless both results have looked at all of the slide."""

    old: CohortRow
    new: CohortRow
    message: str = ""
    change_points: float | None = None
    """The new tumor percent less the old."""
    dice_percent: float | None = None
    gained_area_mm2: float | None = None
    lost_area_mm2: float | None = None

    def cells(self) -> Cells:
        new = self.new
        cells: Cells = {"slide": new.slide, "slide_path": new.slide_path, "scene": new.scene}
        cells |= {name: getattr(self, name) for name in (*_CHANGES, "message")}
        for age, row in (("old", self.old), ("new", new)):
            known = vars(row) | row.measurements | {"result": row.result.name if row.result else ""}
            cells |= {f"{age}_{column}": known.get(column) for column in _OF_BOTH}
        return {column: cells[column] for column in COLUMNS}


def compare(row: CohortRow) -> Steps[Comparison | None]:
    """None if no other model has segmented the slide."""
    if not (row.result and (path := _by_another_model(row.result, row.earlier_results))):
        return None
    old, _ = yield from read_row(SlideEntry(row.slide, result_times={path: ""}))
    before, after = old.tumor_area_mm2, row.tumor_area_mm2
    if after is None and row.has_failed_review:
        return Comparison(without_numbers(old), row, "It failed review, so it has no numbers.")
    if before is None or after is None or "unfinished" in old.status + row.status:
        return Comparison(old, row, "Only finished results with tissue are compared.")
    if old.mpp != row.mpp:
        return Comparison(old, row, "The results were made at different slide resolutions.")
    try:
        work = shared_area_mm2(path, row.result, (old.mask_state, row.mask_state))
        shared = min((yield from staged("Comparing", work)), before, after)
    except Exception as error:  # Whatever is wrong with one pair, the others go on.
        return Comparison(old, row, explain(row.result, error))
    return Comparison(
        old,
        row,
        change_points=round((row.tumor_percent or 0) - (old.tumor_percent or 0), 3),
        dice_percent=round(200 * shared / (before + after), 2) if before + after else None,
        gained_area_mm2=round(after - shared, 6),
        lost_area_mm2=round(before - shared, 6),
    )


def compare_all(rows: Sequence[CohortRow]) -> Steps[list[Comparison]]:
    found = []
    for number, row in enumerate(rows, 1):
        found.append((yield from named(f"{number} of {len(rows)}", compare(row))))
    return [one for one in found if one]


def comparison_table(comparisons: Sequence[Comparison]) -> list[Cells]:
    own = user_cells([one.new for one in comparisons], COLUMNS)
    return [one.cells() | cells for one, cells in zip(comparisons, own, strict=True)]


def comparison_summary(comparisons: Sequence[Comparison]) -> str:
    """It says how much has changed, and cannot say which is right."""
    changed = [(one.change_points, one) for one in comparisons if one.change_points is not None]
    if not changed:
        return ""
    points, most = max(changed, key=lambda pair: abs(pair[0]))
    overlaps = [one.dice_percent for _, one in changed if one.dice_percent is not None]
    overlap = f" The masks' median overlap (Dice) is {median(overlaps):.0f}%." if overlaps else ""
    differs = any(one.old.lesson != one.new.lesson for _, one in changed)
    lessons = " They differ in their lessons too." * differs
    return (
        f"Old against new, on {counted(len(changed), 'slide{s}')}: the tumor percent changed by a "
        f"median of {median(change for change, _ in changed):+.1f} points, and most on "
        f"{most.new.slide} ({points:+.1f}).{overlap}{lessons}"
    )


def _by_another_model(current: Path, earlier: Sequence[Path]) -> Path | None:
    for path in earlier:
        with suppress(EvsegError):
            new, old = read_provenance(current), read_provenance(path)
            if old.model.fingerprint != new.model.fingerprint and old.slide.is_same_slide(
                new.slide
            ):
                return path
    return None
