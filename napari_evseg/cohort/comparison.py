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
from napari_evseg.cohort.records import explain
from napari_evseg.cohort.rows import CohortRow, read_row, without_numbers
from napari_evseg.cohort.table import Cells, our_cells, user_cells
from napari_evseg.result.cache import read_cached, write_cached
from napari_evseg.result.library import read_provenance
from napari_evseg.result.mask import Mask
from napari_evseg.result.pyramids import cells_under, pick
from napari_evseg.result.result import open_result
from src_models.errors import EvsegError
from src_models.support.progress import Fractions, Steps, named, staged
from src_models.support.stored import Document
from src_models.windows import Box

NAME = "comparison.csv"
_OVERLAP = "overlap.json"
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
    """A slide's old and new rows. The changes are None unless both results are finished."""

    old: CohortRow
    new: CohortRow
    message: str = ""
    change_points: float | None = None
    """The new tumor percent less the old."""
    dice_percent: float | None = None
    gained_area_mm2: float | None = None
    lost_area_mm2: float | None = None

    def cells(self) -> Cells:
        """Return its row of `comparison.csv`, without the user's columns."""
        new = self.new
        cells: Cells = {"slide": new.slide, "slide_path": new.slide_path, "scene": new.scene}
        cells |= {name: getattr(self, name) for name in (*_CHANGES, "message")}
        for age, row in (("old", self.old), ("new", new)):
            known = our_cells(row)
            cells |= {f"{age}_{column}": known.get(column) for column in _OF_BOTH}
        return {column: cells[column] for column in COLUMNS}


def compare(row: CohortRow) -> Steps[Comparison | None]:
    """Compare a slide with its last result by another model. Return None if it has none."""
    if not (row.result and (path := _by_another_model(row.result, row.earlier_results))):
        return None
    old, _ = yield from read_row(SlideEntry(row.slide, results=[path]))
    before, after = old.tumor_area_mm2, row.tumor_area_mm2
    if after is None and row.has_failed_review:
        return Comparison(without_numbers(old), row, "It failed review, so it has no numbers.")
    if before is None or after is None or old.status.is_unfinished or row.status.is_unfinished:
        return Comparison(old, row, "Only finished results with tissue are compared.")
    if old.mpp != row.mpp:
        return Comparison(old, row, "The results were made at different slide resolutions.")
    try:
        work = _shared_area_mm2(path, row.result, (old.mask_state, row.mask_state))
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
    """Compare each slide that two models have segmented."""
    found = []
    for number, row in enumerate(rows, 1):
        found.append((yield from named(f"{number} of {len(rows)}", compare(row))))
    return list(filter(None, found))


def comparison_table(comparisons: Sequence[Comparison]) -> list[Cells]:
    """Return the rows of `comparison.csv`."""
    own = user_cells([pair.new for pair in comparisons], COLUMNS)
    return [pair.cells() | cells for pair, cells in zip(comparisons, own, strict=True)]


def comparison_summary(comparisons: Sequence[Comparison]) -> str:
    """Say how much has changed between the models. That cannot tell which is right."""
    changed = [(pair.change_points, pair) for pair in comparisons if pair.change_points is not None]
    if not changed:
        return ""
    points, most = max(changed, key=lambda found: abs(found[0]))
    overlaps = [pair.dice_percent for _, pair in changed if pair.dice_percent is not None]
    overlap = f" The masks' median overlap (Dice) is {median(overlaps):.0f}%." if overlaps else ""
    differs = any(pair.old.lesson != pair.new.lesson for _, pair in changed)
    lessons = " They differ in their lessons too." if differs else ""
    return (
        f"Old against new, on {counted(len(changed), 'slide{s}')}: the tumor percent changed by a "
        f"median of {median(change for change, _ in changed):+.1f} points, and most on "
        f"{most.new.slide} ({points:+.1f}).{overlap}{lessons}"
    )


def _by_another_model(current: Path, earlier: Sequence[Path]) -> Path | None:
    for path in earlier:
        with suppress(EvsegError):
            new, old = read_provenance(current), read_provenance(path)
            is_by_another = old.model.fingerprint != new.model.fingerprint
            if is_by_another and old.slide.is_same_slide(new.slide):
                return path
    return None


class _Overlap(Document):
    """The area that two masks share, as the newer result caches it."""

    mask_states: tuple[str, str]
    shared_area_mm2: float


def _shared_area_mm2(old: Path, new: Path, mask_states: tuple[str, str]) -> Fractions[float]:
    """Return the area that is tumor in both. `mask_states` tell whether a cached one holds."""
    if (cached := read_cached(new, _OVERLAP, _Overlap)) and cached.mask_states == mask_states:
        return cached.shared_area_mm2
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
    write_cached(new, _OVERLAP, _Overlap(mask_states=mask_states, shared_area_mm2=area_mm2))
    return area_mm2


def _on_grid_of(grid: Mask, mask: Mask, box: Box) -> NDArray[np.bool_]:
    """Read a mask at the centres of another's pixels, since models may differ in resolution."""
    if grid.frame.mpp == mask.frame.mpp:
        return mask.read(box)
    return pick(mask.read, *cells_under(box, grid.frame.mpp, mask.frame.mpp, mask.shapes[0]))
