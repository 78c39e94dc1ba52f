"""How a patch can be labelled, and finding a folder's pictures with their masks or classes."""

import re
import unicodedata
from collections import defaultdict
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

import numpy as np

from src_models.config import BACKGROUND
from src_models.errors import EvsegError
from src_models.support.spreadsheet import keyword
from src_models.windows import Pixels

SUFFIXES = {".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp", ".gif", ".webp"}
MAX_DEPTH = 3
_SPLITS = {"train", "training", "test", "testing", "val", "valid", "validation"}

IGNORED = 255
SOMEWHERE = 2
"""Some pixels with this label are tumor, but it is not known which.

A crop that is joined from several fields numbers such areas from here on.
"""


class Label(StrEnum):
    """What is known of a patch: its whole mask, or only whether and where it holds tumor."""

    MASK = "mask"
    NO_TUMOR = "no tumor"
    SOMEWHERE = "tumor somewhere"
    CENTRE = "tumor in the centre"

    @property
    def holds_tumor(self) -> bool:
        return self in (Label.SOMEWHERE, Label.CENTRE)


KNOWN_LABELS = ", ".join(f'"{label}"' for label in Label)
_SPELLINGS = {
    Label.MASK: ("mask",),
    Label.NO_TUMOR: ("notumor", "nottumor", "nontumor", "benign", "normal", "negative"),
    Label.SOMEWHERE: ("tumorsomewhere", "tumor", "malignant", "cancer", "positive"),
    Label.CENTRE: ("tumorinthecentre", "tumorinthecenter"),
}


def label_named(text: str) -> Label | None:
    """Return the label that a table's cell or a folder's name stands for, if any."""
    word = re.sub(r"[\s_-]", "", keyword(text)).replace("tumour", "tumor").removesuffix("s")
    return next((label for label, words in _SPELLINGS.items() if word in words), None)


def label_map(label: Label, height: int, width: int) -> Pixels:
    """Return the label of each pixel of a field that has no mask."""
    if label != Label.CENTRE:
        return np.full((height, width), SOMEWHERE if label.holds_tumor else BACKGROUND, np.uint8)
    labels = np.full((height, width), IGNORED, np.uint8)
    labels[height // 3 : height - height // 3, width // 3 : width - width // 3] = SOMEWHERE
    return labels


@dataclass(frozen=True)
class PatchFiles:
    """Where a patch's picture and masks are, and what their folders say of it."""

    image: Path
    mask: Path | None
    ignore: Path | None
    folder: Path
    """The folder of the patch's organ."""
    name: str
    """The picture's path, starting with that folder's name and without `image/`."""
    label: Label | None = None
    """The label that its class folder stands for, if it is in one."""
    case: str = ""
    """The name of its folder inside a class folder."""


def find_patch_files(root: Path, faults: list[str]) -> list[PatchFiles]:
    """Find every picture under `root`. What is wrong with single files is added to `faults`."""
    return [
        files
        for folder in _organ_folders(root)
        for files in (_beside_masks if _child(folder, "image") else _in_classes)(folder, faults)
    ]


def name_key(name: str) -> str:
    """Normalise a name for comparing: its letter case, and the way that macOS stores accents."""
    return unicodedata.normalize("NFKC", name).casefold()


def _beside_masks(folder: Path, faults: list[str]) -> list[PatchFiles]:
    """List the patches of a folder that holds `image/`, and perhaps `mask/` and `ignore/`."""
    images, masks, ignores = (
        _by_stem(_child(folder, kind), faults) for kind in ("image", "mask", "ignore")
    )
    found, organ = [], folder.resolve().name
    for stem, image in images.items():
        mask = masks.pop(stem, None) or masks.pop(f"{stem}_mask", None)
        found.append(PatchFiles(image, mask, ignores.get(stem), folder, f"{organ}/{image.name}"))
    faults += [f"{mask}: has no image. Add it, or remove the mask." for mask in masks.values()]
    return found


def _in_classes(folder: Path, faults: list[str]) -> list[PatchFiles]:
    """List the patches of a folder that is sorted by class, as into `tumor/` and `benign/`."""
    found = []
    for child in _visible(folder):
        images, label = _pictures(child), _class_of(child)
        if images and not label:
            faults.append(
                f"{child}: is neither in tumor/ nor in benign/, so its label is unknown. "
                "Move it into one of them, or out of this folder."
            )
        for image in images if label else []:
            inner = image.relative_to(folder)
            case = inner.parts[1] if len(inner.parts) > 2 and not _child(child, "image") else ""
            name = f"{folder.resolve().name}/{inner.as_posix()}"
            found.append(PatchFiles(image, None, None, folder, name, label, case))
    return found


def _organ_folders(root: Path) -> list[Path]:
    """Find the folders that hold patches. Refuse a mix of data sets, such as train and test."""
    if not root.is_dir():
        raise EvsegError(f"{root}: is not a folder. Give the folder that holds the patches.")
    found = _search(root, MAX_DEPTH)
    # COSAS's second task is about scanners; the paper uses the first.
    found = [folder for folder in found if folder.parent.name.lower() == "task1"] or found
    if not found:
        raise EvsegError(
            f"{root}: holds no image/ folder, and none named by class. Put the patches in image/ "
            "and their masks in mask/, or sort them into tumor/ and benign/, "
            "either here or in one folder for each organ."
        )
    sets = {folder if folder.name.lower() in _SPLITS else folder.parent for folder in found}
    if len(sets) > 1:
        listed = ", ".join(sorted(str(folder.relative_to(root)) for folder in sets))
        raise EvsegError(f"{root}: holds several data sets ({listed}). Give one of them.")
    return found


def _search(folder: Path, depth: int) -> list[Path]:
    if _child(folder, "image"):
        return [folder]
    children = [child for child in _visible(folder) if child.is_dir()]
    below = [found for child in children for found in _search(child, depth - 1)] if depth else []
    # Where there are masks, a folder named tumor is an organ's or a set's, and no label.
    if any(_child(found, "mask") for found in below):
        return below
    return [folder] if any(_class_of(child) and _pictures(child) for child in children) else below


def _class_of(path: Path) -> Label | None:
    label = label_named(path.name)
    return label if path.is_dir() and label != Label.MASK else None


def _pictures(path: Path, depth: int = MAX_DEPTH + 1) -> list[Path]:
    if path.is_dir():
        return [found for child in _visible(path) if depth for found in _pictures(child, depth - 1)]
    return [path] if path.suffix.lower() in SUFFIXES else []


def _visible(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if not path.name.startswith((".", "__MACOSX")))


def _child(folder: Path, kind: str) -> Path | None:
    """Find the folder inside `folder` that is named `kind` or its plural, in any letter case."""
    named = (path for path in _visible(folder) if path.name.lower() in (kind, f"{kind}s"))
    return next((path for path in named if path.is_dir()), None)


def _by_stem(folder: Path | None, faults: list[str]) -> dict[str, Path]:
    """Index a folder's pictures by their names without the suffix."""
    files = defaultdict(list)
    for path in _visible(folder) if folder else []:
        if path.suffix.lower() in SUFFIXES:
            files[name_key(path.stem)].append(path)
    for first, *others in files.values():
        faults += [f"{other}: shares its name with {first.name}. Keep one." for other in others]
    return {stem: paths[0] for stem, paths in files.items()}
