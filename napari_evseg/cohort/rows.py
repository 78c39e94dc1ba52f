"""One slide's row in a cohort."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any

from napari_evseg.cohort.entries import Key, SlideEntry
from napari_evseg.cohort.roster import explain
from napari_evseg.cohort.summary import Summary, draw_thumbnail, kept_summary, measure
from napari_evseg.exports.contents import ExportContents
from napari_evseg.measurements.record import SETTINGS
from napari_evseg.result.result import open_result
from napari_evseg.slides.example.mark import titled
from src_models.support.progress import Steps
from src_models.support.stored import Document
from src_models.windows import Pixels


@dataclass(frozen=True)
class CohortRow:
    """What is known of one slide of a cohort. Get them from `Cohort.rows`.

    A number is None, and never 0, where it is not known: if the slide is pending, has failed or has
    no tissue, or if its result is damaged. So it is if the slide failed review, unless asked for.

    Attributes
    ----------
    slide : str
        The name of its file, with its scene if the file has several.
    status : str
        `pending` (not begun), `failed`, `no tissue`, or the status of its result.
    message : str
        Why it failed, or its result's warnings. A complete result may have some too.
    columns : dict of str to str
        Your own cells from the list, by their headings.
    tissue_area_mm2, tumor_area_mm2, tumor_percent : float or None
        Of what has been segmented, with the corrections applied.
    regions : int or None
        The number of separate parts of tumor.
    unfamiliar_percent : float or None
        The share of the tissue that is unlike the model's training data, if the model can tell.
    unreadable_area_mm2 : float or None
        The area of the slide that could not be decoded.
    edits : int or None
        The number of corrections.
    model : str
        The name of the model that made the result.
    threshold, min_area_mm2 : float or None
        The threshold, and the area of the smallest region that was counted.
    result : Path or None
        Its latest result, which `open_result` takes.
    earlier_results : tuple of Path
        Its other results in the folder, the newest first.
    slide_path, scene : str
        Its file's path or URL, and the number of its scene if the file has several.
    mpp, model_mpp : float or None
        Microns per pixel of the slide at level 0, and of the mask.
    lesson : str
        The lesson that shaped the mask, if one did.
    measurements : dict
        The tumor bed, its margin and the areas of taught classes, by the table's columns.
    doubtful_percent : float or None
        The share of the tissue whose probability is within 0.15 of the threshold, and that nobody
        has marked. None for a taught slide that has marks of its own.
    suspect : dict of str to str
        Each reason to look at the slide first, such as `unfamiliar` or `odd`, with a sentence.
    review : str
        `pass`, `fail` or empty. ` (changed since)` follows if the mask has changed since then.
    review_note, reviewer, reviewed_at : str
        The note, the reviewer's account name, and the time in UTC.
    """

    slide: str
    status: str
    message: str
    columns: dict[str, str] = field(default_factory=dict)
    tissue_area_mm2: float | None = None
    tumor_area_mm2: float | None = None
    tumor_percent: float | None = None
    regions: int | None = None
    unfamiliar_percent: float | None = None
    unreadable_area_mm2: float | None = None
    edits: int | None = None
    model: str = ""
    threshold: float | None = None
    min_area_mm2: float | None = None
    result: Path | None = None
    earlier_results: tuple[Path, ...] = ()
    slide_path: str = ""
    scene: str = ""
    mpp: float | None = None
    model_mpp: float | None = None
    lesson: str = ""
    measurements: dict[str, str | float | None] = field(default_factory=dict)
    doubtful_percent: float | None = None
    suspect: dict[str, str] = field(default_factory=dict)
    review: str = ""
    review_note: str = ""
    reviewer: str = ""
    reviewed_at: str = ""
    # The rest is internal.
    mask_state: str = field(default="", repr=False)
    summary: Summary | None = field(default=None, repr=False, compare=False)
    stored_review: Document | None = field(default=None, repr=False, compare=False)

    @property
    def key(self) -> Key:
        return self.slide_path or self.slide, self.scene

    @property
    def has_failed(self) -> bool:
        """Whether its last run failed, or its result is damaged. `message` says why."""
        return self.status == "failed" or "damaged" in self.status

    @property
    def has_failed_review(self) -> bool:
        """Whether its verdict is `fail`, also if its mask has changed since."""
        return self.review.startswith("fail")

    def thumbnail(self) -> Pixels | None:
        """Draw the slide with its present mask, 256 pixels on its longer side.

        Tumor is green, and what has not been segmented is dark. If the result has no picture yet
        and the slide cannot be found, the tissue is drawn in grey.

        Returns
        -------
        numpy.ndarray or None
            uint8 (y, x, 3). None if the slide is pending or has failed.
        """
        return draw_thumbnail(self.result) if self.result and not self.has_failed else None


_FROM_SUMMARY = Summary.model_fields.keys() & {one.name for one in fields(CohortRow)}
_FINDINGS = (
    *("tissue_area_mm2", "tumor_area_mm2", "tumor_percent", "regions"),
    *("unfamiliar_percent", "doubtful_percent", "unreadable_area_mm2"),
)


def without_numbers(row: CohortRow) -> CohortRow:
    """The row with all that was measured left empty. Its settings stay."""
    emptied: dict[str, Any] = dict.fromkeys(_FINDINGS)
    measurements = {
        name: cell if name in SETTINGS else None for name, cell in row.measurements.items()
    }
    return replace(row, measurements=measurements, **emptied)


def rows_to_report(rows: Sequence[CohortRow], *, with_failed: bool) -> list[CohortRow]:
    """A slide that failed review gets no numbers, since people sum columns without reading on."""
    return [
        without_numbers(row) if row.has_failed_review and not with_failed else row for row in rows
    ]


def read_row(
    entry: SlideEntry, threshold: float | None = None, min_area_mm2: float = 0
) -> Steps[tuple[CohortRow, ExportContents | None]]:
    """Return a slide's row, and its regions if they had to be found for that."""
    is_as_stored = threshold is None and not min_area_mm2
    if (is_as_stored or entry.failure or not entry.result_times) and (kept := kept_row(entry)):
        return kept, None
    row = bare_row(entry)
    assert row.result
    try:
        result = open_result(row.result)
        if not result.damage:
            summary, contents = yield from measure(result, threshold, min_area_mm2)
        if result.damage:
            message = f"{row.result}: {result.warnings[0]}"
            return replace(row, status=result.status, message=message), None
    except Exception as error:  # Whatever is wrong with one result, the others get their rows.
        return replace(row, status="failed", message=explain(row.result, error)), None
    return _with_summary(row, summary), contents


def kept_row(entry: SlideEntry) -> CohortRow | None:
    """Return a slide's row if that takes no measuring."""
    row = bare_row(entry)
    # A row that has failed gets no numbers, since people sum columns without reading the status.
    if entry.failure:
        older = " Its result is from an earlier run, so no numbers are given." * bool(row.result)
        return replace(row, status="failed", message=entry.failure + older)
    if not row.result:
        return row
    return _with_summary(row, summary) if (summary := kept_summary(row.result)) else None


def bare_row(entry: SlideEntry) -> CohortRow:
    """Return a row with no numbers, as that of a slide that has not been begun."""
    results = entry.results
    return CohortRow(
        slide=entry.name,
        status="pending",
        message="It has not been begun. Run `evseg segment` again.",
        columns=dict(entry.columns),
        result=next(iter(results), None),
        earlier_results=tuple(results[1:]),
        slide_path=entry.address,
        scene=entry.scene,
    )


def _with_summary(row: CohortRow, summary: Summary) -> CohortRow:
    cells = {name: getattr(summary, name) for name in _FROM_SUMMARY}
    return replace(row, slide=titled(row.slide, summary.is_example), summary=summary, **cells)
