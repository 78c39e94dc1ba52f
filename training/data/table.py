"""`patches.csv`: each patch's organ, case, resolution, label and groups."""

import math
from collections import defaultdict
from pathlib import Path, PureWindowsPath
from typing import NamedTuple

from src_models.config import MAX_MPP, MIN_MPP
from src_models.support.spreadsheet import Row, keyword, read_rows
from training.data.labels import KNOWN_LABELS, Label, label_named
from training.data.layout import PatchFiles, name_key

TABLE_NAME = "patches.csv"
COLUMNS = ("image", "organ", "case", "mpp", "source", "tissue", "area", "label", "half", "weight")
_NO_CASE = {"na", "n/a", "#n/a", "nan", "none", "null", "unknown", "-"}
_LONGEST_TAIL = 4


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
        """The row that names the longest tail of the image's path."""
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


def _mpp(cell: str, place: str, faults: list[str]) -> float:
    if not cell:
        return 0
    try:
        mpp = float(cell.replace(",", "."))
    except ValueError:
        mpp = math.nan
    if not MIN_MPP <= mpp <= MAX_MPP:
        faults.append(
            f"{place} has mpp {cell!r}. "
            f"Give microns per pixel, as a number between {MIN_MPP} and {MAX_MPP}."
        )
    return mpp


def _weight(cell: str, place: str, faults: list[str]) -> float:
    try:
        weight = float(cell.replace(",", ".") or 1)
    except ValueError:
        weight = math.nan
    if not 0 < weight < math.inf:
        faults.append(f"{place} has the weight {cell!r}. Give a number above 0, or none.")
    return weight


def _find_table(root: Path, organ_folder: Path) -> PatchTable | None:
    """The table in the folder that was given, or else the one beside the organs' folders."""
    for folder in (root, organ_folder.resolve().parent):
        for path in folder.glob("*.[cC][sS][vV]"):
            if path.name.lower() == TABLE_NAME:
                return PatchTable(path)
    return None


def _key(parts: tuple[str, ...]) -> tuple[str, ...]:
    """The end of a path, for matching. Of a path through `image/`, that starts at the organ."""
    keys = tuple(name_key(part) for part in parts[-_LONGEST_TAIL:])
    return keys[-3:] if keys[-2:-1] in (("image",), ("images",)) else keys
