"""Reading masks, however their classes were saved."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from PIL.TiffImagePlugin import TiffImageFile

from src_models.errors import EvsegError, option
from src_models.windows import to_rgb

MAX_CLASSES = 256
TUMOR_OPTION, IGNORE_OPTION = option("tumor_values"), option("ignore_values")
_FULL = {"1", "255", "65535"}
_PHOTOMETRIC, _WHITE_IS_ZERO = 262, 0
_INVERTING_PALETTE = bytes(255 - index for index in range(256) for _ in "rgb")


@dataclass(frozen=True)
class Mask:
    """A mask file's pixels as integer `codes`, and the value that each code stands for.

    A value is a number, or a colour such as `#ff0000`. Black is 0. `aliases` holds every spelling
    by which a user may name a code, such as its index in a palette.
    """

    codes: NDArray[np.integer]
    values: dict[int, str]
    aliases: dict[int, set[str]]

    def marked(self, tumor_values: frozenset[str] = frozenset()) -> NDArray[np.bool_]:
        """Return where the mask holds one of `tumor_values`, or without any, where it is not 0."""
        chosen = [
            code
            for code, value in self.values.items()
            if (self.aliases[code] & tumor_values if tumor_values else value != "0")
        ]
        return np.isin(self.codes, chosen)

    def labels(
        self, tumor_values: frozenset[str], ignore_values: frozenset[str]
    ) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
        """Return where the mask is tumor, and where it is unlabelled. No pixel is both."""
        ignored = self.marked(ignore_values) if ignore_values else np.zeros(self.codes.shape, bool)
        return self.marked(tumor_values) & ~ignored, ignored

    def classes_without(self, named: frozenset[str]) -> frozenset[str]:
        """Return the mask's values other than 0 and those in `named`."""
        kept = (value for code, value in self.values.items() if not self.aliases[code] & named)
        return frozenset(kept) - {"0"}


def read_mask(path: Path) -> Mask:
    """Read the values as they are stored, even if ImageJ shows them through an inverting LUT."""
    with Image.open(path) as image:
        if image.format == "JPEG":
            return _numbered(_without_jpeg_noise(np.asarray(image.convert("RGB")).max(-1)))
        if image.mode == "P":
            return _paletted(image)
        if len(image.getbands()) == 1:
            codes = np.asarray(image.convert("L") if image.mode == "1" else image)
            if _was_inverted(image):
                codes = 255 - codes
            if codes.dtype.kind == "f" and (codes != codes.round()).any():
                raise ValueError("it holds fractions, not classes")
            return _numbered(codes.astype(np.int32) if codes.dtype.kind == "f" else codes)
        rgb = np.asarray(to_rgb(image, (0, 0, 0))).astype(np.int32)
    codes = rgb[..., 0] << 16 | rgb[..., 1] << 8 | rgb[..., 2]
    values = {code: _colour_name(code) for code in _distinct(codes)}
    return Mask(codes, values, {code: {value} for code, value in values.items()})


def parse_values(values: str | Iterable[int | str] | None, setting: str) -> frozenset[str]:
    """Parse mask values such as `1,2`, `#ff0000` or a list. An error names the `setting`."""
    words = re.findall(r"[^,;\s]+", values) if isinstance(values, str) else map(str, values or ())
    parsed = set()
    for word in words:
        if re.fullmatch(r"#[0-9a-fA-F]{6}", word):
            parsed.add(_colour_name(int(word[1:], 16)))
        elif word.isdecimal():
            parsed.add(str(int(word)))
        else:
            raise EvsegError(
                f"{setting}: {word!r} is not a mask value. Give numbers or colours, "
                'as in 1,2 or "#ff0000".'
            )
    return frozenset(parsed)


def check_values(tumor_values: frozenset[str], ignore_values: frozenset[str]) -> None:
    """Refuse a value that is named both as tumor and as unlabelled."""
    if shared := tumor_values & ignore_values:
        raise EvsegError(
            f"{IGNORE_OPTION}: {_listed(shared)} is in {TUMOR_OPTION} too. Give it to one of them."
        )


def unlabelled_hint(
    classes: frozenset[str], tumor_values: frozenset[str], ignore_values: frozenset[str]
) -> str:
    """Word a warning about the mask values that count as background because nobody named them.

    It is empty if there are none. `classes` are the values of all masks, other than 0.
    """
    others = classes - tumor_values - ignore_values
    if not tumor_values or not others:
        return ""
    return (
        f"The masks also hold {_listed(others)}, which counts as not tumor. "
        f"If a value marks unlabelled pixels, give it to {IGNORE_OPTION}."
    )


def holds_several_classes(classes_by_mask: set[frozenset[str]]) -> bool:
    """Whether the user must say which values are tumor.

    1, 255 and one colour may each mark tumor in masks of their own. Any other mix is unclear.
    """
    values = frozenset().union(*classes_by_mask)
    colours = {value for value in values if value.startswith("#")}
    numbers = {"1" if value in _FULL else value for value in values - colours}
    return any(len(group) > 1 for group in (*classes_by_mask, colours, numbers))


def _listed(values: frozenset[str]) -> str:
    return ", ".join(sorted(values, key=lambda value: (len(value), value)))


def _was_inverted(image: Image.Image) -> bool:
    """Whether Pillow inverted the values, as it does for a TIFF of up to 8 bits with 0 as white."""
    return (
        isinstance(image, TiffImageFile)
        and image.mode in ("1", "L")
        and image.tag_v2.get(_PHOTOMETRIC, _WHITE_IS_ZERO) == _WHITE_IS_ZERO
    )


def _distinct(codes: NDArray[np.integer]) -> list[int]:
    flat = codes.ravel()
    # Masks are long runs of one value, so only the starts of runs need sorting.
    found: list[int] = np.unique(np.append(flat[1:][flat[1:] != flat[:-1]], flat[0])).tolist()
    if len(found) > MAX_CLASSES:
        raise ValueError(f"it holds {len(found)} different values, so it is a picture, not a mask")
    return found


def _numbered(codes: NDArray[np.integer]) -> Mask:
    values = {code: str(code) for code in _distinct(codes)}
    return Mask(codes, values, {code: {value} for code, value in values.items()})


def _paletted(image: Image.Image) -> Mask:
    """Read a mask with a palette by its colours, since programs reorder palettes.

    Users may name a class by its index too.
    """
    codes = np.asarray(image)
    palette = bytes(image.getpalette() or []).ljust(768, b"\0")
    if palette == _INVERTING_PALETTE:
        return _numbered(codes)
    hidden = image.info.get("transparency")
    values = {
        code: "0" if code == hidden else _colour_name(int.from_bytes(palette[3 * code :][:3]))
        for code in _distinct(codes)
    }
    coloured = any(value.startswith("#") for value in values.values())
    aliases = {
        code: {str(code), value} if value.startswith("#") else {str(code) if coloured else value}
        for code, value in values.items()
    }
    return Mask(codes, values, aliases)


def _colour_name(rgb: int) -> str:
    return str(rgb & 0xFF) if rgb == (rgb & 0xFF) * 0x010101 else f"#{rgb:06x}"


def _without_jpeg_noise(grey: NDArray[np.uint8]) -> NDArray[np.uint8]:
    if 0 < grey.max() < 192 or ((grey > 64) & (grey < 192)).mean() > 0.02:
        raise ValueError("JPEG has blurred its classes; only a black and white mask survives it")
    return (grey > 127).astype(np.uint8) * 255
