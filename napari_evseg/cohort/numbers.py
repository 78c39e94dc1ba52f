"""A result's numbers for the cohort's table, which are cached in the result."""

from dataclasses import replace
from pathlib import Path

from napari_evseg.cohort.records import digest, storable
from napari_evseg.exports.contents import ExportContents, gather
from napari_evseg.exports.methods import MethodFacts
from napari_evseg.measurements.bed import bed_version
from napari_evseg.measurements.record import COLUMNS, without_findings
from napari_evseg.measurements.scoring import Score
from napari_evseg.result.cache import Snapshot, read_cached, write_cached
from napari_evseg.result.records.status import Status
from napari_evseg.result.result import Result
from src_models.support.progress import Steps
from src_models.support.stored import Document, Record

_NAME = "numbers.json"


class SlideNumbers(Record):
    """All that a cohort shows of a result, so that the result need not be opened again."""

    status: Status
    message: str
    """The result's warnings."""
    cells: dict[str, str | int | float | None]
    """The value of each of `COLUMNS`, and the areas of the classes."""
    classes: tuple[str, ...]
    """The names of the tissue classes besides Tumor."""
    mask_state: str
    likely_mpp: float | None
    methods: MethodFacts
    score: Score | None


class _Cached(Document):
    numbers: SlideNumbers
    snapshot: Snapshot


def kept_numbers(result: Path) -> SlideNumbers | None:
    """Return the numbers at the result's own threshold, if they are cached and still true."""
    cached = read_cached(result, _NAME, _Cached)
    if cached and all(column.key in cached.numbers.cells for column in COLUMNS):
        return cached.numbers if cached.snapshot.holds(result) else None
    return None


def measure(
    result: Result, threshold: float | None = None, min_area_mm2: float = 0
) -> Steps[tuple[SlideNumbers, ExportContents]]:
    """Find a result's regions and measure it. With the default options, the numbers are cached."""
    snapshot = Snapshot.of(result.path)
    contents = yield from gather(result, threshold, min_area_mm2)
    state = mask_state(result)
    measured = yield from contents.measure()
    cells = replace(measured, regions=contents.count, min_area_mm2=min_area_mm2).record()
    if not measured.on_slide.tissue_mm2:  # Zeros would read as a slide that is free of tumor.
        cells = without_findings(cells) | {"unreadable_area_mm2": cells["unreadable_area_mm2"]}
    numbers = SlideNumbers(
        status=measured.status,
        message=storable(contents.warning),
        cells=cells,
        classes=tuple(measured.on_slide.classes_mm2),
        mask_state=state,
        likely_mpp=None if measured.status.is_damaged else result.likely_mpp,
        methods=MethodFacts.of(contents, measured),
        score=measured.score,
    )
    is_as_stored = threshold is None and not min_area_mm2
    if is_as_stored and not result.damage and snapshot.holds(result.path):
        write_cached(result.path, _NAME, _Cached(numbers=numbers, snapshot=snapshot))
    return numbers, contents


def mask_state(result: Result) -> str:
    """Return a text that stays the same just while the mask, its classes and its bed do.

    Reviews store it, so it is made of named parts that a later release leaves as they are.
    """
    made, shown = result.provenance, result.derivation
    marks = [edit.id for edit in result.read_log().active]
    parts = (
        *(made.slide.fingerprint, made.slide.pixel_size, made.model.fingerprint, shown.threshold),
        *(shown.tumor_pixels, shown.unreadable_pixels, shown.class_pixels, result.finished),
        *(shown.lesson and shown.lesson.fingerprint, marks, bed_version(result)),
    )
    return digest(parts)
