"""Loading patch folders, with a check of every file. Only paths and counts stay in memory."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path

from src_models.config import MAX_MPP, MIN_MPP, TUMOR
from src_models.errors import EvsegError, cause_of, option
from src_models.support.terminal import say
from training.data.labels import IGNORED, Label
from training.data.layout import PatchFiles, find_patch_files, name_key
from training.data.masks import (
    IGNORE_OPTION,
    TUMOR_OPTION,
    check_values,
    holds_several_classes,
    parse_values,
    unlabelled_hint,
)
from training.data.patch import MaskValues, Patch, read_content
from training.data.table import PatchDescription, describe_patches

ENOUGH_CASES = 5

Folders = Path | Sequence[Path]
Values = str | Iterable[int | str] | None


def as_folders(data: Folders) -> list[Path]:
    folders = [data] if isinstance(data, Path) else data
    return list({folder.resolve(): folder for folder in folders}.values())


def folder_names(data: Folders) -> str:
    """The folders, for the start of a message."""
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
    """The patch if its files can be read, the values in its mask, and its faults."""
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
