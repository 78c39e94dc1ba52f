"""Telling tissue from glass. In doubt it is tissue, since what is skipped reads as no tumor."""

from dataclasses import dataclass
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from napari_evseg.progress import Shares
from napari_evseg.slides.reader import PixelSize
from napari_evseg.slides.slide import Slide
from napari_evseg.slides.survey import Cells, survey
from src_models.errors import EvsegError
from src_models.windows import Floats, Pixels

GLASS, TISSUE, INK = 0, 1, 2

_SMOOTH, _ROUGH = 6, 14  # The range of green within a cell
_ABSORBING, _STAINED, _FAINTLY_STAINED = 0.15, 0.035, 0.012  # Optical density above the glass
_GRAINY = 4
_SPECK_CELLS = 4
_PALE_REACH, _INKED_REACH, _FRINGE = 6, 32, 3  # In cells
_BLACK = 16

Flags = NDArray[np.bool_]


@dataclass(frozen=True)
class TissueMap:
    kinds: Pixels
    """Each cell is GLASS, TISSUE or INK. Ink with tissue beneath it is tissue."""
    density: Pixels
    """0 where there is nothing to segment, and more where the tissue is denser."""


_found: WeakKeyDictionary[Slide, tuple[PixelSize, TissueMap]] = WeakKeyDictionary()


def detect_tissue(slide: Slide) -> Shares[TissueMap]:
    """An open slide is looked at once, unless parts of it could not be read."""
    size = slide.known_pixel_size()
    if slide in _found and _found[slide][0] == size:
        return _found[slide][1]
    cells = yield from survey(slide)
    slide.check_unchanged()
    _refuse_other_stains(slide, cells)
    found = _classify(cells)
    if not cells.unreadable.any():
        _found[slide] = size, found
    return found


def _classify(cells: Cells) -> TissueMap:
    glass = _glass_colour(cells)
    red, green, blue = (
        np.log((glass[c] + 1) / (np.arange(256, dtype=np.float32) + 1))[cells.colour[..., c]]
        for c in range(3)
    )
    # Both dyes absorb green most. Shadows, dust and the coverslip's edge absorb all colours alike.
    stain = green - (red + blue) / 2
    is_something = (
        (green > _ABSORBING)
        | (stain > _STAINED)
        | (cells.texture > _ROUGH)
        | ((cells.texture > _SMOOTH) & (stain > _FAINTLY_STAINED))
    ) & (cells.colour.max(-1) > _BLACK)
    is_grainy = cells.grain >= _GRAINY
    inked = _inked(red, green, blue, stain)
    # Thin ink can have the colour of a dye, but has none of the tissue's detail.
    fringe = _near(inked, _FRINGE) & ~is_grainy & (green > _FAINTLY_STAINED)
    is_dyed = (stain > _FAINTLY_STAINED) & (stain > 0.1 * green)
    stained = _without_specks(is_something & is_dyed & ~inked & ~fringe)
    shows_through = ndimage.uniform_filter(is_grainy.astype(np.float32), 5) > 0.5
    over_tissue = _near(shows_through, 1) & _near(stained, _INKED_REACH)
    ink = (inked | fringe) & ~over_tissue
    # Fat and mucus hardly take the stain, but never lie far from something that does.
    tissue = _without_specks(is_something & ~ink & (over_tissue | _near(stained, _PALE_REACH)))

    kinds = np.select([tissue, ink], [np.uint8(TISSUE), np.uint8(INK)], np.uint8(GLASS))
    # What cannot be seen here is tried at full resolution.
    density = np.clip(100 * red * ~ink, 1, 255).astype(np.uint8)
    return TissueMap(kinds, density * (tissue | cells.unreadable))


def _inked(red: Floats, green: Floats, blue: Floats, stain: Floats) -> Flags:
    """Colours, as optical densities, that no mixture of the two dyes has."""
    is_green_or_blue = (red > 1.3 * green + 0.05) & (red > 0.2)
    is_deep_blue = (green > 1) & (red > 0.9 * green) & (blue < 0.33 * green)
    is_red = (green > 1.3) & (blue > 0.75 * green) & (red < 0.3 * green)
    is_black = (green > 0.9) & (stain < 0.1 * green)
    return _without_specks(is_green_or_blue | is_deep_blue | is_red | is_black)


def _near(flags: Flags, reach: int) -> Flags:
    return ndimage.maximum_filter(flags, 2 * reach + 1)


def _without_specks(flags: Flags) -> Flags:
    parts, _ = ndimage.label(flags, np.ones((3, 3)))
    return flags & (np.bincount(parts.ravel()) >= min(_SPECK_CELLS, flags.size))[parts]


def _glass_colour(cells: Cells) -> NDArray[np.float32]:
    darkest, brightest = cells.colour.min(-1), cells.colour.max(-1)
    plain = (cells.texture <= _SMOOTH) & (darkest > 130) & (darkest > 0.8 * brightest)
    # Pure white is often area that was never scanned, around glass of another tint.
    for candidates in (plain & (darkest < 254), plain):
        if candidates.mean() > 0.01:
            colours = cells.colour[candidates]
            brighter = colours[colours[:, 1] >= np.median(colours[:, 1])]
            return np.asarray(np.median(brighter, axis=0), np.float32)
    return np.full(3, 245, np.float32)


def _refuse_other_stains(slide: Slide, cells: Cells) -> None:
    seen = cells.colour[(cells.colour.min(-1) < 254) & ~cells.unreadable]
    if not len(seen):
        return
    dark = seen.min(-1) < _BLACK
    lit = (seen.min(-1) > 60) & (seen[:, 0] >= seen[:, 1])
    if dark.mean() > 0.5 and lit.mean() < 0.01 and np.median(seen[:, 0]) < 40:
        looks = "has a black background, as fluorescence has"
    elif np.ptp(seen, axis=-1).max() <= 1 and (cells.texture > _ROUGH).mean() > 0.002:
        looks = "is grey"
    else:
        return
    raise EvsegError(f"{slide.path}: {looks}, so it is not H&E. Choose a brightfield H&E slide.")
