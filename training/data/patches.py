"""A checked patch folder. Only paths and counts stay in memory."""

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from src_models.config import MAX_MPP, MIN_MPP
from src_models.errors import EvsegError, cause_of
from src_models.pixels import RESAMPLING, to_rgb
from src_models.windows import Pixels
from training.data.layout import Pair, find_pairs, name_key
from training.data.masks import holds_several_classes, parse_tumor_values, read_mask
from training.data.table import Table, find_table

IGNORED = 255
MAX_PATCH_PIXELS = 8192**2
ENOUGH_CASES = 5
_UNREADABLE = (OSError, ValueError, SyntaxError, Image.DecompressionBombError)

TumorValues = str | Iterable[int | str] | None


@dataclass(frozen=True)
class Patch:
    files: Pair
    organ: str
    case: str
    """Empty if unknown."""
    mpp: float
    source: str
    tissue: str
    tumor_values: frozenset[str]
    labelled_pixels: int
    tumor_pixels: int
    area: str = ""
    """A part of the case. Empty unless the cases are too few to keep one out."""

    @property
    def name(self) -> str:
        return f"{self.files.organ}/{self.files.image.name}"

    @property
    def unit(self) -> str:
        """What must not be split or counted twice: the area, the case, or else the patch."""
        return f"{self.case}/{self.area}" if self.area else self.case or self.name

    @property
    def area_mm2(self) -> float:
        return self.labelled_pixels * (self.mpp / 1000) ** 2

    def read(self) -> tuple[Image.Image, Pixels]:
        """The picture, and its labels: 0 background, 1 tumor, or `IGNORED`."""
        faults: list[str] = []
        content = _read(self.files, self.tumor_values, faults)
        if content is None:
            raise EvsegError(faults[0])
        return content[:2]


def resampled(image: Image.Image, zoom: float) -> Image.Image:
    size = max(1, round(image.width * zoom)), max(1, round(image.height * zoom))
    return image.resize(size, RESAMPLING)


def load_patches(
    root: Path,
    *,
    mpp: float | None = None,
    tumor_values: TumorValues = None,
    need_tumor: bool = True,
    need_mpp: bool = True,
) -> list[Patch]:
    """Read every file once, and report all faults together."""
    if mpp is not None and not MIN_MPP <= mpp <= MAX_MPP:
        raise EvsegError(f"{root}: --mpp {mpp} is not between {MIN_MPP} and {MAX_MPP} microns.")
    values = parse_tumor_values(tumor_values)
    faults: list[str] = []
    try:
        pairs = find_pairs(root, faults)
    except OSError as error:
        raise EvsegError(
            f"{error.filename}: cannot be read ({cause_of(error)}). Check its permissions."
        ) from error
    table = find_table(root, pairs[0].image.parent.parent) if pairs else None

    patches, classes, spellings = [], set(), dict[str, str]()
    with ThreadPoolExecutor(4) as pool:
        for pair, counts in zip(pairs, pool.map(partial(_count, values), pairs), strict=True):
            labelled, tumor, found, file_faults = counts
            faults += file_faults
            classes.add(found)
            cells = _cells(table, pair, faults)
            organ, case = (
                spellings.setdefault(name_key(name), name)
                for name in (cells.get("organ") or pair.organ, cells.get("case", ""))
            )
            own_mpp = mpp or _stated_mpp(table, pair, cells.get("mpp", ""), faults)
            groups = cells.get("source", ""), cells.get("tissue", "")
            patch = Patch(pair, organ, case, own_mpp, *groups, values, labelled, tumor)
            patches.append(replace(patch, area=cells.get("area", "")))

    listed = ", ".join(sorted(frozenset().union(*classes), key=lambda v: (len(v), v))[:12])
    if not values and holds_several_classes(classes):
        faults.append(
            f"{root}: the masks hold several classes ({listed}). "
            "Say which are tumor with --tumor-values."
        )
    if need_mpp and (unknown := [patch for patch in patches if not patch.mpp]):
        faults.append(
            f"{unknown[0].files.image}: its resolution is unknown ({len(unknown)} such patches). "
            "Give the microns per pixel with --mpp, or in an mpp column of patches.csv."
        )
    if not any(patch.labelled_pixels for patch in patches):
        faults.append(f"{root}: holds no labelled patch. Add images with their masks.")
    elif (need_tumor or values) and not any(patch.tumor_pixels for patch in patches):
        held = f"they hold {listed}; check --tumor-values" if listed else "all are empty"
        faults.append(f"{root}: no mask marks any tumor ({held}). Add patches with tumor.")
    if faults:
        heading = [f"{root}: has {len(faults)} faults."] if len(faults) > 1 else []
        raise EvsegError("\n  ".join(heading + faults))
    if len({patch.case for patch in patches}) >= ENOUGH_CASES:
        patches = [replace(patch, area="") for patch in patches]
    return [patch for patch in patches if patch.labelled_pixels]


def _read(
    files: Pair, tumor_values: frozenset[str], faults: list[str]
) -> tuple[Image.Image, Pixels, frozenset[str]] | None:
    before = len(faults)
    image, masks = None, []
    try:
        with Image.open(files.image) as opened:
            if opened.width * opened.height > MAX_PATCH_PIXELS:
                raise ValueError("it is larger than 8192 x 8192 pixels; cut it up")
            if Image.getmodebase(opened.mode) == "L":
                raise ValueError("it is grey, not H&E in colour")
            opened.load()
            image = to_rgb(opened)
    except _UNREADABLE as error:
        faults.append(f"{files.image}: is not a usable image ({cause_of(error)}). Replace it.")
    for path in filter(None, (files.mask, files.ignore)):
        try:
            masks.append(read_mask(path))
        except _UNREADABLE as error:
            faults.append(f"{path}: is not a usable mask ({cause_of(error)}). Save it as a PNG.")
            continue
        height, width = masks[-1].codes.shape
        if image and image.size != (width, height):
            faults.append(
                f"{path}: is {width} x {height} pixels, but its image is "
                f"{image.width} x {image.height}. Save both at one size."
            )
    if image is None or len(faults) > before:
        return None
    labels = masks[0].marked(tumor_values).astype(np.uint8)
    if files.ignore:
        labels[masks[1].marked()] = IGNORED
    return image, labels, masks[0].classes


def _count(tumor_values: frozenset[str], files: Pair) -> tuple[int, int, frozenset[str], list[str]]:
    faults: list[str] = []
    if (content := _read(files, tumor_values, faults)) is None:
        return 0, 0, frozenset(), faults
    _, labels, classes = content
    return int((labels != IGNORED).sum()), int((labels == 1).sum()), classes, faults


def _cells(table: Table | None, pair: Pair, faults: list[str]) -> dict[str, str]:
    if table is None:
        return {}
    rows = table.rows_for(pair.image)
    if not rows:
        faults.append(f"{pair.image}: has no row in {table.path}. Add one.")
    elif other := next((row for row in rows if row.cells != rows[0].cells), None):
        faults.append(
            f"{table.path}: lines {rows[0].line} and {other.line} disagree about "
            f"{pair.image.name}. Keep one."
        )
    return rows[0].cells if rows else {}


def _stated_mpp(table: Table | None, pair: Pair, cell: str, faults: list[str]) -> float:
    """0 if none is stated."""
    if table is None or not cell:
        return 0
    try:
        mpp = float(cell.replace(",", "."))
    except ValueError:
        mpp = np.nan
    if not MIN_MPP <= mpp <= MAX_MPP:
        faults.append(
            f"{table.path}: line {table.rows_for(pair.image)[0].line} has mpp {cell!r}. "
            f"Give microns per pixel, as a number between {MIN_MPP} and {MAX_MPP}."
        )
    return mpp
