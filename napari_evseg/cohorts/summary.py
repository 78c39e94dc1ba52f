"""A result's numbers for the cohort's table, and the cache of them inside the result.

The cache counts only while the program and the result's records are unchanged, and none of its
files is lost or cut. It may be deleted, and a result that cannot be written to does without.
"""

import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

from napari_evseg.cohorts.failures import storable
from napari_evseg.exports.contents import ExportContents, gather
from napari_evseg.exports.page_methods import MethodFacts
from napari_evseg.maps.doubt import doubtful_percent
from napari_evseg.measures.areas import rounded
from napari_evseg.measures.stored_bed import bed_version
from napari_evseg.results.result import Result
from src_models.errors import EvsegError
from src_models.support.progress import Steps
from src_models.support.stored import Document, Record

PROGRAM = Path(__file__).parents[2]
CACHE = "evseg/summary"
_NAME = f"{CACHE}/numbers.json"
_RECORDS = ".zattrs", "labels/tumor/.zattrs", "evseg/states/0/0"
"""With the JSON files in `evseg`, these change whenever the mask, its status, its
classes or its tumor bed do."""


class Summary(Record):
    """The cells of a slide's row that follow from its result. `CohortRow` describes them."""

    status: str
    message: str
    unreadable_area_mm2: float
    edits: int
    model: str
    threshold: float
    min_area_mm2: float
    mpp: float
    model_mpp: float
    lesson: str
    mask_state: str
    is_example: bool
    slide_fingerprint: str
    model_source: str
    likely_mpp: float | None
    notes: tuple[str, ...]
    methods: MethodFacts
    tissue_area_mm2: float | None = None
    tumor_area_mm2: float | None = None
    tumor_percent: float | None = None
    regions: int | None = None
    unfamiliar_percent: float | None = None
    doubtful_percent: float | None = None
    measurements: dict[str, str | int | float | None] = {}  # noqa: RUF012


class _Kept(Document):
    """A summary, and the state of the result from which it was measured."""

    summary: Summary
    records_digest: str
    file_sizes: dict[str, int]


def kept_summary(result: Path) -> Summary | None:
    """Return the summary at the result's own threshold, if one is kept and is still true."""
    with suppress(EvsegError, OSError):
        kept, root = _Kept.read(result / _NAME, ""), os.fspath(result)
        if kept.records_digest == _digest_records(result) and all(
            os.stat(f"{root}/{name}").st_size == size for name, size in kept.file_sizes.items()
        ):
            return kept.summary
    return None


def measure(
    result: Result, threshold: float | None = None, min_area_mm2: float = 0
) -> Steps[tuple[Summary, ExportContents]]:
    """Find the result's regions and sum them up. With the default options, the summary is kept."""
    digest, sizes = _digest_records(result.path), _file_sizes(result.path)
    contents = yield from gather(result, threshold, min_area_mm2)
    summary = yield from _summarise(contents)
    is_unchanged = digest == _digest_records(result.path)
    if threshold is None and not min_area_mm2 and is_unchanged and not result.damage:
        kept = _Kept(summary=summary, records_digest=digest, file_sizes=sizes)
        with caching(result.path):
            kept.write(result.path / _NAME)
    return summary, contents


def mask_state(result: Result) -> str:
    """Return a text that is the same just while the mask, its classes and its bed are.

    Verdicts store it, so it is made of named parts that a later release leaves as they are.
    """
    made, shown = result.provenance, result.store.derivation
    marks = [edit.id for edit in result.store.log.read().active]
    parts = (
        *(made.slide.fingerprint, made.slide.pixel_size, made.model.fingerprint, shown.threshold),
        *(shown.tumor_pixels, shown.unreadable_pixels, shown.class_pixels, result.finished),
        *(shown.lesson and shown.lesson.fingerprint, marks, bed_version(result.path)),
    )
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:16]


@contextmanager
def caching(result: Path) -> Iterator[None]:
    """Write into the result's cache folder, and ignore a folder that is read-only or full."""
    with suppress(OSError):
        folder = result / CACHE
        if not folder.is_dir():
            # That time says when the result was last worked on, which a cache must not change.
            before = folder.parent.stat()
            folder.mkdir(exist_ok=True)
            os.utime(folder.parent, ns=(before.st_atime_ns, before.st_mtime_ns))
    with suppress(OSError):
        yield


def _summarise(contents: ExportContents) -> Steps[Summary]:
    result, provenance, mask = contents.result, contents.store.provenance, contents.regions.mask
    state = mask_state(result)
    measured = yield from contents.measure()
    summary = Summary(
        status=measured.status,
        message=storable(contents.warning),
        unreadable_area_mm2=round(result.unreadable_area_mm2, 6),
        edits=len(mask.corrections.active),
        model=provenance.model.name,
        threshold=contents.stamp.threshold,
        min_area_mm2=contents.stamp.min_area_mm2,
        mpp=round(provenance.slide.mpp, 6),
        model_mpp=provenance.settings.mpp,
        lesson=str(mask.lesson or ""),
        mask_state=state,
        is_example=provenance.slide.is_example,
        slide_fingerprint=provenance.slide.best_fingerprint,
        model_source=provenance.model.source,
        likely_mpp=None if contents.is_damaged else result.likely_mpp,
        notes=provenance.slide.notes,
        methods=MethodFacts.of(contents, measured),
    )
    areas = measured.on_slide
    if not (tissue := areas.tissue_mm2):  # Zeros would read as a slide that is free of tumor.
        return summary
    numbers: dict[str, object] = {
        "tissue_area_mm2": rounded(tissue),
        "tumor_area_mm2": rounded(areas.tumor_mm2),
        "tumor_percent": areas.tumor_percent,
        "regions": contents.count,
        "unfamiliar_percent": contents.unfamiliar_percent,
        "doubtful_percent": doubtful_percent(mask, tissue),
        "measurements": measured.record(),
    }
    return summary.model_copy(update=numbers)


def _digest_records(result: Path) -> str:
    """Hash the records' contents and not their times, so that a copy keeps its summary."""
    digest = hashlib.sha256(_digest_code(PROGRAM))
    json_files = sorted(f"evseg/{path.name}" for path in (result / "evseg").glob("*.json*"))
    for name in (*_RECORDS, *json_files):
        with suppress(OSError):
            digest.update(os.fsencode(name) + (result / name).read_bytes())
    return digest.hexdigest()


def _file_sizes(result: Path) -> dict[str, int]:
    """Return the size of each chunk and of each file of zarr's, by its path in the result."""
    sizes = {}
    for folder, _, names in os.walk(result):
        inside = Path(folder).relative_to(result)
        for name in names:
            if name.isdigit() or name in (".zarray", ".zattrs", ".zgroup"):
                with suppress(OSError):
                    sizes[(inside / name).as_posix()] = os.stat(f"{folder}/{name}").st_size
    return sizes


@cache
def _digest_code(root: Path) -> bytes:
    """Hash the program itself, since any change to it may measure or warn differently."""
    digest = hashlib.sha256()
    for package in ("napari_evseg", "src_models"):
        for path in sorted((root / package).rglob("*.py")):
            digest.update(path.read_bytes())
    return digest.digest()
