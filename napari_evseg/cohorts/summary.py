"""A result's numbers for the cohort's table, and the cache of them inside the result.

The cache counts only while the result's records are unchanged and none of its files is lost or cut.
It may be deleted, and a result that cannot be written to does without.
"""

import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from importlib.metadata import version
from pathlib import Path

from napari_evseg.cohorts.failures import storable
from napari_evseg.exports.contents import ExportContents, gather
from napari_evseg.results.result import Result
from src_models.errors import EvsegError
from src_models.support.progress import Steps
from src_models.support.stored import Document, Record

CACHE = "evseg/summary"
_NAME = f"{CACHE}/numbers.json"
_RECORDS = ".zattrs", "labels/tumor/.zattrs", "evseg/states/0/0"
"""With the JSON files in `evseg`, these change whenever the mask or its status does."""


class Summary(Record):
    """The cells of a slide's row that follow from its result. `CohortRow` describes them."""

    status: str
    message: str
    unreadable_area_mm2: float
    edits: int
    model: str
    threshold: float
    min_area_mm2: float
    is_example: bool
    tissue_area_mm2: float | None = None
    tumor_area_mm2: float | None = None
    tumor_percent: float | None = None
    regions: int | None = None
    unfamiliar_percent: float | None = None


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
    summary = _summarise(contents)
    is_unchanged = digest == _digest_records(result.path)
    if threshold is None and not min_area_mm2 and is_unchanged and not result.damage:
        kept = _Kept(summary=summary, records_digest=digest, file_sizes=sizes)
        with caching(result.path):
            kept.write(result.path / _NAME)
    return summary, contents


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


def _summarise(contents: ExportContents) -> Summary:
    result, provenance = contents.result, contents.store.provenance
    summary = Summary(
        status=contents.status,
        message=storable(contents.warning),
        unreadable_area_mm2=round(result.unreadable_area_mm2, 6),
        edits=len(contents.regions.mask.corrections.active),
        model=provenance.model.name,
        threshold=contents.stamp.threshold,
        min_area_mm2=contents.stamp.min_area_mm2,
        is_example=provenance.slide.is_example,
    )
    tumor = contents.tumor_area_mm2
    tissue = max(result.tissue_area_mm2, tumor)
    if not tissue:  # Zeros would read as a slide that is free of tumor.
        return summary.model_copy(update={"status": "no tissue"} if contents.is_complete else {})
    numbers = {
        "tissue_area_mm2": round(tissue, 6),
        "tumor_area_mm2": round(tumor, 6),
        "tumor_percent": round(100 * tumor / tissue, 3),
        "regions": contents.count,
        "unfamiliar_percent": contents.unfamiliar_percent,
    }
    return summary.model_copy(update=numbers)


def _digest_records(result: Path) -> str:
    """Hash the records' contents and not their times, so that a copy keeps its summary."""
    digest = hashlib.sha256(_release().encode())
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
def _release() -> str:
    """Return the program's version, since another one may measure or warn differently."""
    return version("napari-evseg")
