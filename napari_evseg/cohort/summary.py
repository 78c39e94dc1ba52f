"""A result's numbers and thumbnail for the cohort's table, kept inside the result."""

import hashlib
import io
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

import numpy as np
from PIL import Image

from napari_evseg.cohort.roster import storable
from napari_evseg.exports.contents import ExportContents, gather
from napari_evseg.exports.methods import MethodFacts
from napari_evseg.measurements.areas import rounded
from napari_evseg.measurements.bed import bed_version
from napari_evseg.result import pyramids
from napari_evseg.result.library import slide_of
from napari_evseg.result.result import Result
from napari_evseg.result.warnings import doubtful_percent
from napari_evseg.slides.slide import Slide
from napari_evseg.slides.tissue import TISSUE
from src_models.errors import EvsegError
from src_models.support.progress import Steps, outcome, staged
from src_models.support.stored import Document, Record, replacing
from src_models.windows import Box, Pixels

# A result's numbers for the cohort's table, and the cache of them inside the result.
#
# The cache counts only while the program and the result's records are unchanged, and none of its
# files is lost or cut. It may be deleted, and a result that cannot be written to does without.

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
    made, shown = result.provenance, result.derivation
    marks = [edit.id for edit in result.read_log().active]
    parts = (
        *(made.slide.fingerprint, made.slide.pixel_size, made.model.fingerprint, shown.threshold),
        *(shown.tumor_pixels, shown.unreadable_pixels, shown.class_pixels, result.finished),
        *(shown.lesson and shown.lesson.fingerprint, marks, bed_version(result)),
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
    result, provenance, mask = contents.result, contents.result.provenance, contents.regions.mask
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


# A small picture of a slide with its mask.
#
# Only the slide's part is kept, so that the slide need not be at hand. It lies beside the result,
# which may be shared and so holds none of the slide's pixels. The mask is laid over it each time.

SIDE = 256
OVERVIEWS = ".overviews"
_TISSUE_GREY, _UNREADABLE_RGB = 205, (255, 140, 0)


def draw_thumbnail(path: Path) -> Pixels:
    """Tint tumor, darken what has not been looked at, and show what is unreadable in orange."""
    result = Result(path)
    result.refresh()
    size = _size_of(result)
    overview = _kept_overview(result) or _overview_from_slide(result) or _tissue_map(result)
    coarsest = len(result.shapes) - 1
    mask, coverage = (
        result.read(name, level=coarsest) for name in (pyramids.TUMOR, pyramids.COVERAGE)
    )

    pixels = np.array(overview, np.float32)
    for where, colour, opacity in (
        (coverage == pyramids.NOT_LOOKED_AT, (0, 0, 0), 0.5),
        (coverage == pyramids.UNREADABLE, _UNREADABLE_RGB, 1),
        (mask > 0, pyramids.TUMOR_RGB, pyramids.TUMOR_OPACITY),
    ):
        shares = Image.fromarray(where.astype(np.float32)).resize(size, Image.Resampling.BOX)
        pixels += opacity * np.asarray(shares)[..., None] * (np.array(colour) - pixels)
    return pixels.round().astype(np.uint8)


def thumbnail_jpeg(path: Path, mask_state: str) -> bytes:
    """Return the thumbnail as a JPEG file's content. It is kept for as long as the mask stays."""
    name = hashlib.sha256(os.fsencode(path.name)).hexdigest()[:16]
    file = path.parent / OVERVIEWS / f"masked-{name}.jpg"
    with suppress(OSError), Image.open(io.BytesIO(content := file.read_bytes())) as kept:
        if kept.info.get("comment") == mask_state.encode():
            return content
    buffer = io.BytesIO()
    Image.fromarray(draw_thumbnail(path)).save(buffer, "JPEG", quality=75, comment=mask_state)
    result = Result(path)
    # A grey stand-in is not kept, and nor is a mask that a run is still changing.
    if _file_of(result).exists() and result.finished:
        with suppress(OSError), replacing(file) as draft:
            draft.write_bytes(buffer.getvalue())
    return buffer.getvalue()


def keep_overview(result: Result, slide: Slide) -> Steps[Image.Image]:
    """Return the slide's picture, and keep it beside the result if it is not there yet."""
    if kept := _kept_overview(result):
        return kept
    slide = result.align(slide)
    yield from staged("Building a pyramid", slide.tiles.prepare())
    coarsest = Image.fromarray(np.asarray(slide.display_levels[-1]))
    overview = coarsest.resize(_size_of(result), Image.Resampling.BOX)
    if not slide.tiles.has_holes:  # A better copy of the slide may follow.
        with suppress(OSError):  # A read-only folder does without.
            _file_of(result).parent.mkdir(exist_ok=True)
            with replacing(_file_of(result)) as draft:
                overview.save(draft, "JPEG", quality=90)
    return overview


def _file_of(result: Result) -> Path:
    return result.path.parent / OVERVIEWS / f"{result.provenance.slide.fingerprint}.jpg"


def _kept_overview(result: Result) -> Image.Image | None:
    with suppress(OSError), Image.open(_file_of(result)) as file:
        return file.convert("RGB") if file.size == _size_of(result) else None
    return None


def _overview_from_slide(result: Result) -> Image.Image | None:
    with suppress(EvsegError):
        if slide := slide_of(result.path):
            with slide:
                return outcome(keep_overview(result, slide))
    return None


def _tissue_map(result: Result) -> Image.Image:
    """Draw the tissue in grey, in place of a slide that cannot be found."""
    shapes = result.shapes
    is_tissue = result.tissue.kinds(Box(0, 0, *shapes[-1]), len(shapes) - 1) == TISSUE
    grey = Image.fromarray(np.where(is_tissue, _TISSUE_GREY, 255).astype(np.uint8))
    return grey.resize(_size_of(result), Image.Resampling.BOX).convert("RGB")


def _size_of(result: Result) -> tuple[int, int]:
    """Return the thumbnail's width and height."""
    height, width = result.shapes[0]
    scale = SIDE / max(height, width)
    return max(1, round(width * scale)), max(1, round(height * scale))
