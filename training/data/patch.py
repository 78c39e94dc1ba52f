"""One labelled picture of a patch folder, and the statements that are marked on patches."""

import re
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from src_models.errors import EvsegError, cause_of
from src_models.windows import RESAMPLING, Pixels, to_rgb
from training.data.labels import IGNORED, Label, PatchFiles, label_map
from training.data.masks import read_mask

MAX_PATCH_PIXELS = 8192**2
_FILES_A_CASE = 10
_UNREADABLE = (OSError, ValueError, SyntaxError, Image.DecompressionBombError)


class MaskValues(NamedTuple):
    """The values of a mask that the user has named. Without any, all but 0 is tumor."""

    tumor: frozenset[str] = frozenset()
    ignored: frozenset[str] = frozenset()


class PatchContent(NamedTuple):
    """What a patch's files hold, decoded."""

    picture: Image.Image
    labels: Pixels
    classes: frozenset[str]
    """The values in its mask, other than 0 and the ignored ones."""


@dataclass(frozen=True)
class Patch:
    """A checked patch: where its files are, what it shows, and counts of its pixels."""

    files: PatchFiles
    name: str
    """A name that no other patch of the run has."""
    organ: str
    case: str
    """The patient or slide that the patch is from. It is empty if that is unknown."""
    mpp: float
    source: str
    tissue: str
    label: Label
    values: MaskValues
    labelled_pixels: int
    tumor_pixels: int
    """How many pixels its mask marks as tumor. Without a mask, this is 0."""
    digest: str
    """A digest of the picture's pixels, which stays when the file is moved or renamed."""
    area: str = ""
    """The part of the case that it is from. Empty unless the cases are too few to keep one out."""
    half: str = ""
    """Its entry in the table's `half` column, by which an evaluation can choose patches."""
    weight: float = 1
    """A factor on how often it is drawn, among the patches of its case."""

    @property
    def unit(self) -> str:
        """The name of the group that a split keeps together: the area, the case, or the patch.

        Fields without masks mostly come several to a patient, so there the best guess at an unknown
        case is a run of neighbouring file numbers.
        """
        if self.area or self.case:
            return f"{self.case}/{self.area}" if self.area else self.case
        numbered = re.fullmatch(r"(.*?)(\d{1,9})\)?\.\w+", self.name)
        if numbered and self.label != Label.MASK:
            first = int(numbered[2]) // _FILES_A_CASE * _FILES_A_CASE
            return f"{numbered[1]}{first} to {first + _FILES_A_CASE - 1}"
        return self.name

    @property
    def area_mm2(self) -> float:
        return self.labelled_pixels * (self.mpp / 1000) ** 2

    @property
    def holds_tumor(self) -> bool:
        return self.tumor_pixels > 0 or self.label.holds_tumor

    def read(self) -> tuple[Image.Image, Pixels]:
        """Read the picture and its labels: 0 background, 1 tumor, `SOMEWHERE` or `IGNORED`."""
        faults: list[str] = []
        content = read_content(self.files, self.label, self.values, faults)
        if content is None:
            raise EvsegError(faults[0])
        return content[:2]


def resampled(image: Image.Image, zoom: float) -> Image.Image:
    size = max(1, round(image.width * zoom)), max(1, round(image.height * zoom))
    return image.resize(size, RESAMPLING)


def resized_labels(labels: NDArray[Any], size: tuple[int, int]) -> NDArray[Any]:
    """Resize a map of labels to `size`, which is width and height, without mixing its values."""
    return np.asarray(Image.fromarray(labels).resize(size, Image.Resampling.NEAREST))


def read_content(
    files: PatchFiles, label: Label, values: MaskValues, faults: list[str]
) -> PatchContent | None:
    """Decode a patch's files. If one is unusable, add that to `faults` and return None."""
    before = len(faults)
    image, masks = None, {}
    try:
        with Image.open(files.image) as opened:
            if opened.width * opened.height > MAX_PATCH_PIXELS:
                raise ValueError("it is larger than 8192 x 8192 pixels; cut it up")
            if Image.getmodebase(opened.mode) == "L":
                raise ValueError("it is grey, not H&E in colour")
            image = to_rgb(ImageOps.exif_transpose(opened))
    except _UNREADABLE as error:
        faults.append(f"{files.image}: is not a usable image ({cause_of(error)}). Replace it.")
    for path in filter(None, (files.mask, files.ignore)):
        try:
            masks[path] = read_mask(path)
        except _UNREADABLE as error:
            faults.append(f"{path}: is not a usable mask ({cause_of(error)}). Save it as a PNG.")
            continue
        height, width = masks[path].codes.shape
        if image and image.size != (width, height):
            faults.append(
                f"{path}: is {width} x {height} pixels, but its image is "
                f"{image.width} x {image.height}. Save both at one size."
            )
    if image is None or len(faults) > before:
        return None
    labels, classes = label_map(label, image.height, image.width), frozenset[str]()
    if files.mask:
        is_tumor, is_ignored = masks[files.mask].labels(*values)
        labels = np.where(is_ignored, np.uint8(IGNORED), is_tumor)
        classes = masks[files.mask].classes_without(values.ignored)
    if files.ignore:
        labels[masks[files.ignore].marked()] = IGNORED
    return PatchContent(image, labels, classes)


@dataclass(frozen=True)
class Marks:
    """The marks of a set of patches."""

    truth: dict[str, NDArray[np.bool_]]
    """For each patch's name, whether each positive statement is true of it."""
    known: NDArray[np.bool_]
    """Whether each statement is true of any patch. The others may never have been asked about."""
    authors: frozenset[str] = frozenset()
    held_out: frozenset[str] = frozenset()
    """The marked patches that are kept out of grounding to test it: a third of each source's."""

    def of(self, patches: list[Patch], *, held_out: bool) -> "Marks":
        """Keep only the marks of those `patches` that are held out, or of those that are not."""
        names = [p.name for p in patches if (p.name in self.held_out) == held_out]
        return replace(self, truth={name: self.truth[name] for name in names if name in self.truth})

    def without_any(self) -> "Marks":
        return replace(self, truth={})
