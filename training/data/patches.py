"""Loading patch folders, with a check of every file. Only paths and counts stay in memory.

A folder's `patches.csv` gives each patch's organ, case, resolution, label and groups.
"""

import hashlib
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path, PureWindowsPath
from typing import NamedTuple

from src_models.config import MAX_MPP, MIN_MPP, TUMOR
from src_models.errors import EvsegError, cause_of, option
from src_models.support.spreadsheet import Row, keyword, read_rows
from src_models.support.terminal import say
from training.data.labels import (
    IGNORED,
    KNOWN_LABELS,
    Label,
    PatchFiles,
    find_patch_files,
    label_named,
    name_key,
)
from training.data.masks import (
    IGNORE_OPTION,
    TUMOR_OPTION,
    check_values,
    holds_several_classes,
    parse_values,
    unlabelled_hint,
)
from training.data.patch import MaskValues, Patch, read_content

TABLE_NAME = "patches.csv"
COLUMNS = ("image", "organ", "case", "mpp", "source", "tissue", "area", "label", "half", "weight")
_NO_CASE = {"na", "n/a", "#n/a", "nan", "none", "null", "unknown", "-"}
_LONGEST_TAIL = 4
ENOUGH_CASES = 5
"""With fewer cases than this, areas of slides are kept out for validation, and not whole cases."""

Folders = Path | Sequence[Path]
Values = str | Iterable[int | str] | None


class PatchDescription(NamedTuple):
    """What the table and the folders' names say of one picture."""

    place: str
    """The patch's line in the table, or else its file, for the start of a message."""
    label: Label
    mpp: float
    """Its microns per pixel, or 0 if they are not stated."""
    organ: str
    case: str
    source: str
    tissue: str
    area: str
    half: str
    weight: float


class PatchTable:
    """The rows of a `patches.csv`, found by the paths of the pictures."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._rows: dict[tuple[str, ...], list[Row]] = defaultdict(list)
        for row in read_rows(path, COLUMNS):
            if keyword(row.cells["case"]) in _NO_CASE:
                row.cells["case"] = ""
            self._rows[_key(PureWindowsPath(row.cells["image"]).parts)].append(row)

    def row_for(self, image: Path, faults: list[str]) -> Row | None:
        """Find the row that names the longest tail of the image's path."""
        parts = _key(image.absolute().parts)
        tails = (parts[-length:] for length in range(len(parts), 0, -1))
        rows = next((self._rows[tail] for tail in tails if tail in self._rows), [])
        if not rows:
            faults.append(f"{image}: has no row in {self.path}. Add one.")
        elif other := next((row for row in rows if row.cells != rows[0].cells), None):
            faults.append(
                f"{self.path}: lines {rows[0].line} and {other.line} disagree about "
                f"{image.name}. Keep one."
            )
        return rows[0] if rows else None


def describe_patches(
    root: Path, found: list[PatchFiles], mpp: float | None, faults: list[str]
) -> list[tuple[PatchFiles, PatchDescription]]:
    """Describe each picture that has a label or a mask. `mpp` overrides the table."""
    table = _find_table(root, found[0].folder) if found else None
    rows = [table.row_for(files.image, faults) if table else None for files in found]
    # Beside a full set of masks, a label column with none of our words is the user's own.
    has_labels = not all(files.mask for files in found) or any(
        label_named(row.cells["label"]) == Label.MASK for row in rows if row
    )
    described = []
    for files, row in zip(found, rows, strict=True):
        cells = row.cells if row else dict.fromkeys(COLUMNS, "")
        place = f"{table.path}: line {row.line}" if table and row else str(files.image)
        own_mpp = mpp or _mpp(cells["mpp"], place, faults)
        if label := _label(files, cells["label"] if has_labels else "", place, faults):
            names = cells["organ"] or files.folder.resolve().name, cells["case"] or files.case
            groups = cells["source"], cells["tissue"], cells["area"], cells["half"]
            weight = _weight(cells["weight"], place, faults)
            stated = PatchDescription(place, label, own_mpp, *names, *groups, weight)
            described.append((files, stated))
    return described


def _label(files: PatchFiles, cell: str, place: str, faults: list[str]) -> Label | None:
    """Decide a patch's label from its cell, its class folder and its mask, or note a fault."""
    stated = label_named(cell)
    label = stated or files.label or (Label.MASK if files.mask else None)
    if cell and not stated:
        fault = f"has the label {cell!r}, which is not known. Use one of: {KNOWN_LABELS}."
    elif stated and files.label and stated.holds_tumor != files.label.holds_tumor:
        fault = f'has the label "{stated}", but {files.name} is in the other class. Correct one.'
    elif label in (None, Label.MASK) and not files.mask:
        named = "" if place == str(files.image) else f"{files.image.name} "
        fault = (
            f"{named}has no mask{'' if label else ' and no label'}. Add a mask of the same name "
            f'to mask/, or give it the label "{Label.NO_TUMOR}" or "{Label.SOMEWHERE}" '
            f"in {TABLE_NAME}."
        )
    else:
        return label
    faults.append(f"{place}: {fault}")
    return None


def _number(cell: str) -> float:
    """Read a number with a decimal point or comma. Other text gives NaN."""
    try:
        return float(cell.replace(",", "."))
    except ValueError:
        return math.nan


def _mpp(cell: str, place: str, faults: list[str]) -> float:
    if not cell:
        return 0
    mpp = _number(cell)
    if not MIN_MPP <= mpp <= MAX_MPP:
        faults.append(
            f"{place} has mpp {cell!r}. "
            f"Give microns per pixel, as a number between {MIN_MPP} and {MAX_MPP}."
        )
    return mpp


def _weight(cell: str, place: str, faults: list[str]) -> float:
    weight = _number(cell or "1")
    if not 0 < weight < math.inf:
        faults.append(f"{place} has the weight {cell!r}. Give a number above 0, or none.")
    return weight


def _find_table(root: Path, organ_folder: Path) -> PatchTable | None:
    """Find the table in the folder that was given, or else beside the organs' folders."""
    for folder in (root, organ_folder.resolve().parent):
        for path in folder.glob("*.[cC][sS][vV]"):
            if path.name.lower() == TABLE_NAME:
                return PatchTable(path)
    return None


def _key(parts: tuple[str, ...]) -> tuple[str, ...]:
    """Return a path's last parts, for matching. Through `image/`, they start at the organ."""
    keys = tuple(name_key(part) for part in parts[-_LONGEST_TAIL:])
    return keys[-3:] if keys[-2:-1] in (("image",), ("images",)) else keys


def as_folders(data: Folders) -> list[Path]:
    folders = [data] if isinstance(data, Path) else data
    return list({folder.resolve(): folder for folder in folders}.values())


def folder_names(data: Folders) -> str:
    """Name the folders, for the start of a message."""
    return ", ".join(map(str, as_folders(data)))


def load_patches(
    data: Folders,
    *,
    mpp: float | None = None,
    tumor_values: Values = None,
    ignore_values: Values = None,
    need_tumor: bool = True,
    need_mpp: bool = True,
) -> list[Patch]:
    """Read every file of one folder or several once, and report all faults together."""
    where = folder_names(data)
    if mpp is not None and not MIN_MPP <= mpp <= MAX_MPP:
        raise EvsegError(
            f"{where}: the resolution {mpp} is not between {MIN_MPP} and {MAX_MPP} microns per "
            f"pixel. Correct {option('mpp')}."
        )
    values = MaskValues(
        parse_values(tumor_values, TUMOR_OPTION), parse_values(ignore_values, IGNORE_OPTION)
    )
    check_values(*values)
    faults: list[str] = []
    by_folder = {root: _load_folder(root, mpp, values, faults) for root in as_folders(data)}
    patches = _with_one_spelling(_with_distinct_names(by_folder))

    if need_mpp and (unknown := [patch for patch in patches if not patch.mpp]):
        faults.append(
            f"{unknown[0].files.image}: its resolution is unknown ({len(unknown)} such patches). "
            f"Give the microns per pixel with {option('mpp')}, or in an mpp column of patches.csv."
        )
    is_masked = all(patch.label == Label.MASK for patch in patches)
    if need_tumor and not is_masked and not any(patch.holds_tumor for patch in patches):
        faults.append(f"{where}: no field is labelled as holding tumor. Add some that do.")
    elif need_tumor and patches and not any(patch.holds_tumor for patch in patches):
        advice = f"Check {TUMOR_OPTION}" if values.tumor else "Add patches with tumor"
        faults.append(f"{where}: no mask marks any tumor. {advice}.")
    elif need_tumor and patches and all(patch.label.holds_tumor for patch in patches):
        faults.append(
            f"{where}: every field is labelled as holding tumor, so a model would learn to call "
            "everything tumor. Add fields without tumor, or masks."
        )
    if faults:
        heading = [f"{where}: has {len(faults)} faults."] if len(faults) > 1 else []
        raise EvsegError("\n  ".join(heading + faults))
    if len({patch.case for patch in patches}) >= ENOUGH_CASES:
        patches = [replace(patch, area="") for patch in patches]
    return [patch for patch in patches if patch.labelled_pixels]


def _load_folder(
    root: Path, mpp: float | None, values: MaskValues, faults: list[str]
) -> list[Patch]:
    try:
        listing = find_patch_files(root, faults)
    except OSError as error:
        raise EvsegError(
            f"{error.filename}: cannot be read ({cause_of(error)}). Check its permissions."
        ) from error
    described = describe_patches(root, listing, mpp, faults)
    patches, classes = [], set()
    with ThreadPoolExecutor(4) as pool:
        for patch, found, own_faults in pool.map(partial(_check, values), described):
            faults += own_faults
            patches += [patch] if patch else []
            classes.add(found)

    held = ", ".join(sorted(frozenset().union(*classes), key=lambda v: (len(v), v))[:12])
    if not values.tumor and holds_several_classes(classes):
        faults.append(
            f"{root}: the masks hold several classes ({held}). "
            f"Say which are tumor with {TUMOR_OPTION}."
        )
    if not any(patch.labelled_pixels for patch in patches):
        faults.append(f"{root}: holds no labelled patch. Add images with their masks or labels.")
    elif values.tumor and held and not any(patch.tumor_pixels for patch in patches):
        faults.append(f"{root}: no mask marks any tumor (they hold {held}). Check {TUMOR_OPTION}.")
    elif hint := unlabelled_hint(frozenset().union(*classes), *values):
        say(f"warning: {root}: {hint}")
    return patches


def _check(
    values: MaskValues, described: tuple[PatchFiles, PatchDescription]
) -> tuple[Patch | None, frozenset[str], list[str]]:
    """Read a patch's files. Return the patch if they are usable, its mask's values, and faults."""
    files, stated = described
    faults: list[str] = []
    if (content := read_content(files, stated.label, values, faults)) is None:
        return None, frozenset(), faults
    tumor = int((content.labels == TUMOR).sum())
    if files.mask and stated.label != Label.MASK and stated.label.holds_tumor != (tumor > 0):
        faults.append(
            f'{stated.place}: has the label "{stated.label}", but {files.mask} marks '
            f"{'some' if tumor else 'no'} tumor. Correct one of them."
        )
    patch = Patch(
        files=files,
        name=files.name,
        organ=stated.organ,
        case=stated.case,
        mpp=stated.mpp,
        source=stated.source,
        tissue=stated.tissue,
        label=Label.MASK if files.mask else stated.label,
        values=values,
        labelled_pixels=int((content.labels != IGNORED).sum()),
        tumor_pixels=tumor,
        digest=hashlib.sha256(content.picture.tobytes()).hexdigest()[:16],
        area=stated.area,
        half=stated.half,
        weight=stated.weight,
    )
    return patch, content.classes, faults


def _with_distinct_names(by_folder: dict[Path, list[Patch]]) -> list[Patch]:
    """Join the folders' patches. A name that several use gets its folder's number in front."""
    uses = Counter(patch.name for patches in by_folder.values() for patch in patches)
    return [
        replace(patch, name=f"{number}/{patch.name}") if uses[patch.name] > 1 else patch
        for number, patches in enumerate(by_folder.values(), 1)
        for patch in patches
    ]


def _with_one_spelling(patches: list[Patch]) -> list[Patch]:
    """Spell each organ and case as it was first spelt, so that `Lung` and `lung` are one."""
    spellings: dict[str, str] = {}

    def first_spelling(name: str) -> str:
        return spellings.setdefault(name_key(name).rstrip("."), name)

    return [replace(p, organ=first_spelling(p.organ), case=first_spelling(p.case)) for p in patches]
