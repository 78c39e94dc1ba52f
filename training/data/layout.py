"""Finding the images of a patch folder, and the masks that go with them."""

import unicodedata
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from src_models.errors import EvsegError

SUFFIXES = {".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp", ".gif", ".webp"}
MAX_DEPTH = 3
_SPLITS = {"train", "training", "test", "testing", "val", "valid", "validation"}


@dataclass(frozen=True)
class Pair:
    image: Path
    mask: Path
    ignore: Path | None
    organ: str


def find_pairs(root: Path, faults: list[str]) -> list[Pair]:
    pairs = []
    for folder in _organ_folders(root):
        images, masks, ignores = (
            _by_stem(_child(folder, kind), faults) for kind in ("image", "mask", "ignore")
        )
        for stem, image in images.items():
            if mask := masks.pop(stem, None) or masks.pop(f"{stem}_mask", None):
                pairs.append(Pair(image, mask, ignores.get(stem), folder.resolve().name))
            else:
                faults.append(f"{image}: has no mask. Add one of the same name to mask/.")
        faults += [f"{mask}: has no image. Add it, or remove the mask." for mask in masks.values()]
    return pairs


def name_key(name: str) -> str:
    """Names are equal whatever their letter case, and however macOS stored their accents."""
    return unicodedata.normalize("NFKC", name).casefold()


def _organ_folders(root: Path) -> list[Path]:
    if not root.is_dir():
        raise EvsegError(f"{root}: is not a folder. Give the folder that holds the patches.")
    found = _search(root, MAX_DEPTH)
    # COSAS's second task is about scanners; the paper uses the first.
    found = [folder for folder in found if folder.parent.name.lower() == "task1"] or found
    if not found:
        raise EvsegError(
            f"{root}: holds no image/ folder. Put the patches in image/ and their masks in mask/, "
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
    below = [child for child in _visible(folder) if child.is_dir()] if depth else []
    return [found for child in below for found in _search(child, depth - 1)]


def _visible(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if not path.name.startswith((".", "__MACOSX")))


def _child(folder: Path, kind: str) -> Path | None:
    named = (path for path in _visible(folder) if path.name.lower() in (kind, f"{kind}s"))
    return next((path for path in named if path.is_dir()), None)


def _by_stem(folder: Path | None, faults: list[str]) -> dict[str, Path]:
    files = defaultdict(list)
    for path in _visible(folder) if folder else []:
        if path.suffix.lower() in SUFFIXES:
            files[name_key(path.stem)].append(path)
    for first, *others in files.values():
        faults += [f"{other}: shares its name with {first.name}. Keep one." for other in others]
    return {stem: paths[0] for stem, paths in files.items()}
