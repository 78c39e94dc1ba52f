"""Telling the scans in a file from its label, overview and thumbnail."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from src_models.config import MAX_MPP, MIN_MPP

_ASIDE = re.compile(
    r"(?:^|[\s_/\[(-])(label|macro|overview|thumbnail|preview|barcode)"
    r"(?:[\s_-]?(?:image|img))?(?:[\s_#-]*\d{1,2})?[\])]?$",
    re.IGNORECASE,
)
_NEVER_A_SCAN = re.compile(r"(label|macro|barcode)([\s_-]?image)?", re.IGNORECASE)
# An objective of 5x or more gives finer pixels, and a label camera coarser ones.
_COARSEST_SCAN_MPP = 2.2
_LARGEST_PHOTO_PIXELS = 25_000_000
_NAMES_SHOWN = 12
CHOOSING = "(--series, or series= in Python)"
"""How a message tells where a scene is chosen."""


@dataclass(frozen=True)
class Scene:
    """One of several scans in a file. They count from 1."""

    number: int
    name: str
    height: int
    width: int

    def __str__(self) -> str:
        return f"{self.number}: {self.name + ', ' if self.name else ''}{_size(self)}"


@dataclass(frozen=True)
class PictureHeader:
    """What a file's header says of any picture in it."""

    name: str
    height: int
    width: int
    mpp: float = 0
    is_marked_aside: bool = False
    """The format itself says that it is no scan."""

    @property
    def pixels(self) -> int:
        return self.height * self.width

    @property
    def known_mpp(self) -> float:
        return self.mpp if MIN_MPP <= self.mpp <= MAX_MPP else 0


@dataclass(frozen=True)
class SceneChoice:
    """Which picture of a file is read, which scenes the file has, and what to say of that."""

    index: int = 0
    """The chosen picture's place among all the file's pictures, labels included."""
    scenes: tuple[Scene, ...] = ()
    """Empty if the file has one scan."""
    number: int | None = None
    notes: tuple[str, ...] = ()


class NoSuchScene(ValueError):
    """The file lacks the scene that was asked for. Its text follows the file's name."""


def is_aside(name: str) -> bool:
    """Whether a picture's name calls it a label, an overview or the like, and so no scan."""
    return bool(_ASIDE.search(name.strip()))


def is_reduced_copy(small: tuple[int, int], large: tuple[int, int]) -> bool:
    """Whether `small` is `large` scaled down by one factor along both axes, but for rounding."""
    (height, width), (full_height, full_width) = small, large
    is_smaller = height <= full_height and width <= full_width and small != large
    gap = abs(height * full_width - width * full_height)
    return is_smaller and gap <= 2 * (full_height + full_width)


def choose(
    pictures: Sequence[PictureHeader], series: int | str | None, absent: int = 0
) -> SceneChoice:
    """Pick the scene that `series` names among a file's pictures, or else the first.

    `absent` counts the pictures that the file lists, but does not hold.
    """
    scans, doubted = _sort_out(pictures)
    scenes = tuple(
        Scene(number, " ".join(scan.name.split()), scan.height, scan.width)
        for number, scan in enumerate((pictures[index] for index in scans), 1)
    )
    number = 1 if series is None else _number_of(series, scenes)
    notes = []
    if absent:
        notes.append(
            f"Of the pictures that it lists, it lacks {absent}. Unless a label was removed on "
            "purpose, a scan may be missing: compare it with the original."
        )
    if doubted:
        sizes = "; ".join(_size(pictures[index]) for index in doubted[:_NAMES_SHOWN])
        notes.append(f"Left out, as a label or an overview by its size and resolution: {sizes}.")
    if len(scenes) == 1:
        return SceneChoice(scans[0], notes=tuple(notes))
    hint = " Choose another under Scene, or with --series." if series is None else ""
    notes.append(f"The file holds {len(scenes)} scenes, and this is only scene {number}.{hint}")
    return SceneChoice(scans[number - 1], scenes, number, tuple(notes))


def check_single(series: int | str | None) -> None:
    """Refuse any `series` but the first, for the formats that hold one scan."""
    choose([PictureHeader("", 1, 1)], series)


def _sort_out(pictures: Sequence[PictureHeader]) -> tuple[list[int], list[int]]:
    """Return the indices of the scans, and of the pictures that are left out only by their size."""
    if len(pictures) == 1 and not _NEVER_A_SCAN.fullmatch(pictures[0].name.strip()):
        return [0], []
    unnamed = [n for n, picture in enumerate(pictures) if not is_aside(picture.name)]
    # Some writers mark every page as reduced.
    left = [n for n in unnamed if not pictures[n].is_marked_aside] or unnamed
    if not left:
        raise ValueError("it holds only a label or an overview, and no scan")
    main = max(left, key=lambda n: (_may_be_scan(pictures[n]), pictures[n].pixels))
    scans = [n for n in left if n == main or _is_scene(pictures[n], pictures[main])]
    others = (n for n in left if n not in scans)
    return scans, [n for n in others if not _is_thumbnail(pictures[n], pictures[main])]


def _may_be_scan(picture: PictureHeader) -> bool:
    return picture.pixels > _LARGEST_PHOTO_PIXELS or 0 < picture.known_mpp <= _COARSEST_SCAN_MPP


def _is_scene(other: PictureHeader, main: PictureHeader) -> bool:
    """Whether a picture beside the main scan is a scan too. In doubt it is: a lost one is worse."""
    if other.known_mpp and main.known_mpp and abs(other.known_mpp / main.known_mpp - 1) < 0.1:
        return True
    if _is_thumbnail(other, main):
        return False
    if other.known_mpp or main.known_mpp:
        return _may_be_scan(other)
    return _may_be_scan(other) or 4 * other.pixels > main.pixels


def _is_thumbnail(other: PictureHeader, main: PictureHeader) -> bool:
    if other.known_mpp and main.known_mpp:
        if abs(other.known_mpp * other.width / (main.known_mpp * main.width) - 1) > 0.05:
            return False
    elif 1.9 * other.width > main.width:
        return False
    return is_reduced_copy((other.height, other.width), (main.height, main.width))


def _number_of(series: int | str, scenes: Sequence[Scene]) -> int:
    wanted = " ".join(str(series).split()).casefold()
    by_number = [scene for scene in scenes if str(scene.number) == wanted.lstrip("0")]
    found = by_number or [scene for scene in scenes if wanted and scene.name.casefold() == wanted]
    if len(found) == 1:
        return found[0].number
    if len(scenes) == 1:
        raise NoSuchScene(f"holds one scan, and no scene {series}. Choose no scene {CHOOSING}.")
    listed = "; ".join(map(str, scenes[:_NAMES_SHOWN]))
    if len(scenes) > _NAMES_SHOWN:
        listed += "; ..."
    fault = f"{len(found)} scenes named" if found else "no scene"
    raise NoSuchScene(
        f"has {fault} {series}. Choose one of these by its number {CHOOSING}: {listed}."
    )


def _size(picture: Scene | PictureHeader) -> str:
    return f"{picture.width} x {picture.height} pixels"
