"""One slide's row in a cohort."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from napari_evseg.cohort.entries import SlideEntry
from napari_evseg.cohort.numbers import SlideNumbers, kept_numbers, measure
from napari_evseg.cohort.records import Key, Review, Verdict, explain
from napari_evseg.cohort.thumbnails import draw_thumbnail
from napari_evseg.exports.contents import ExportContents
from napari_evseg.measurements.areas import Cell
from napari_evseg.measurements.record import without_findings
from napari_evseg.result.records.provenance import Provenance
from napari_evseg.result.records.status import Status
from napari_evseg.result.result import open_result
from napari_evseg.slides.example.mark import titled
from src_models.support.progress import Steps
from src_models.windows import Pixels

_ATTRIBUTES = {"slide_mpp": "mpp"} | {
    key: key
    for key in (
        *("tissue_area_mm2", "tumor_area_mm2", "tumor_percent", "regions", "unfamiliar_percent"),
        *("doubtful_percent", "unreadable_area_mm2", "edits", "model", "threshold"),
        *("min_area_mm2", "model_mpp", "lesson"),
    )
}
"""The columns that are attributes of a row. All others are in its `measurements`."""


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
        All its other numbers by the table's columns: the tumor bed, its margin and the classes.
    doubtful_percent : float or None
        The share of the tissue whose probability is within 0.15 of the threshold, and that nobody
        has marked. None for a taught slide that has marks of its own.
    suspect : dict of str to str
        Each reason to look at the slide first, such as `unfamiliar` or `odd`, with a sentence.
    """

    slide: str
    status: Status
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
    # The rest is internal.
    provenance: Provenance | None = field(default=None, repr=False)
    numbers: SlideNumbers | None = field(default=None, repr=False)
    stored_review: Review | None = field(default=None, repr=False)
    needs_resolution: bool = field(default=False, repr=False)

    @property
    def has_failed(self) -> bool:
        """Whether its last run failed, or its result is damaged. `message` says why."""
        return self.status is Status.FAILED or self.status.is_damaged

    @property
    def review(self) -> str:
        """`pass`, `fail` or empty. ` (changed since)` follows if the mask has changed since."""
        if self._review.damage:
            return "damaged"
        return f"{self._review.verdict} (changed since)" if self.has_changed else self.verdict

    @property
    def review_note(self) -> str:
        """The reviewer's comment."""
        return self._review.note

    @property
    def reviewer(self) -> str:
        """The name of the reviewer's account."""
        return self._review.reviewer

    @property
    def reviewed_at(self) -> str:
        """The time of the review, in UTC."""
        return self._review.at

    @property
    def has_failed_review(self) -> bool:
        """Whether its verdict is `fail`, also if its mask has changed since."""
        return self._review.verdict == "fail"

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

    # The rest is for the other modules of this package, and is not in the manual.

    @property
    def key(self) -> Key:
        return self.slide_path or self.slide, self.scene

    @property
    def mask_state(self) -> str:
        return self.numbers.mask_state if self.numbers else ""

    @property
    def verdict(self) -> Verdict:
        """The verdict on the mask as it is now. While that is being measured, there is none."""
        is_same = self._review.mask_state == self.mask_state
        return self._review.verdict if is_same and self.status is not Status.MEASURING else ""

    @property
    def has_changed(self) -> bool:
        """Whether it has a verdict on another mask than today's, which never counts as a pass."""
        return self.status is not Status.MEASURING and self.verdict != self._review.verdict

    @property
    def cells(self) -> dict[str, Cell]:
        """Its numbers and settings by their columns."""
        return {key: getattr(self, name) for key, name in _ATTRIBUTES.items()} | self.measurements

    def cell(self, key: str) -> Cell:
        """Return one of `cells`, or None if the row lacks it."""
        return getattr(self, _ATTRIBUTES[key]) if key in _ATTRIBUTES else self.measurements.get(key)

    @property
    def _review(self) -> Review:
        review = self.stored_review
        return review if review and (review.verdict or review.note or review.damage) else _NO_REVIEW


_NO_REVIEW = Review()


def without_numbers(row: CohortRow) -> CohortRow:
    """Return the row with all that was measured left empty. Its settings stay."""
    return _with_cells(row, without_findings(row.cells))


def rows_to_report(rows: Sequence[CohortRow], *, with_failed: bool) -> list[CohortRow]:
    """Empty the numbers of slides that failed review, as people sum columns without reading on."""
    return [
        without_numbers(row) if row.has_failed_review and not with_failed else row for row in rows
    ]


def read_row(
    entry: SlideEntry, threshold: float | None = None, min_area_mm2: float = 0
) -> Steps[tuple[CohortRow, ExportContents | None]]:
    """Return a slide's row, and its regions if they had to be found for that."""
    is_as_stored = threshold is None and not min_area_mm2
    if (is_as_stored or entry.failure or not entry.results) and (kept := kept_row(entry)):
        return kept, None
    path = entry.results[0]
    try:
        result = open_result(path)
        if not result.damage:
            numbers, contents = yield from measure(result, threshold, min_area_mm2)
        if result.damage:
            return bare_row(entry, result.status, f"{path}: {result.warnings[0]}"), None
    except Exception as error:  # Whatever is wrong with one result, the others get their rows.
        return bare_row(entry, Status.FAILED, explain(path, error)), None
    return _measured_row(entry, numbers), contents


def kept_row(entry: SlideEntry) -> CohortRow | None:
    """Return a slide's row if that takes no measuring."""
    if entry.failure:
        older = " Its result is from an earlier run, so no numbers are given."
        return bare_row(
            entry, Status.FAILED, entry.failure.message + (older if entry.results else "")
        )
    if not entry.results:
        return bare_row(entry, Status.PENDING, "It has not been begun. Run `evseg segment` again.")
    return _measured_row(entry, numbers) if (numbers := kept_numbers(entry.results[0])) else None


def bare_row(entry: SlideEntry, status: Status, message: str = "") -> CohortRow:
    """Return a slide's row with no numbers."""
    if entry.review and (damage := entry.review.damage):
        is_told = entry.failure and entry.failure.message == damage
        message = message if is_told else f"{damage} {message}".strip()
    return CohortRow(
        slide=entry.name,
        status=status,
        message=message,
        columns=dict(entry.columns),
        result=next(iter(entry.results), None),
        earlier_results=tuple(entry.results[1:]),
        slide_path=entry.address,
        scene=entry.scene,
        provenance=entry.provenance,
        stored_review=entry.review,
        needs_resolution=bool(entry.failure and entry.failure.needs_resolution),
    )


def _measured_row(entry: SlideEntry, numbers: SlideNumbers) -> CohortRow:
    row = bare_row(entry, numbers.status, numbers.message)
    name = titled(row.slide, bool(entry.provenance and entry.provenance.slide.is_example))
    return _with_cells(replace(row, slide=name, numbers=numbers), numbers.cells)


def _with_cells(row: CohortRow, cells: Mapping[str, Cell]) -> CohortRow:
    named: dict[str, Any] = {name: cells[key] for key, name in _ATTRIBUTES.items()}
    named["lesson"] = named["lesson"] or ""
    others = {key: cell for key, cell in cells.items() if key not in _ATTRIBUTES}
    return replace(row, measurements=others, **named)
