"""Telling tissue from glass.

Tissue is the denominator of every percentage, and no tumor is found off it.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from napari_evseg.slides.slide import Slide
from napari_evseg.slides.survey import CellMeasures, survey
from src_models.errors import EvsegError
from src_models.support.progress import Fractions
from src_models.windows import Box, Floats, Pixels

GLASS, TISSUE, INK, UNSEEN = range(4)

_SMOOTH, _ROUGH = 6, 14  # The range of green within a cell, on a well lit slide
_ABSORBING, _STAINED, _FAINTLY_STAINED = 0.15, 0.035, 0.012  # Optical density above the glass
_DEEPEST_TINT, _STEP = 0.3, 0.04  # The same: of tinted glass, and of a section's edge
_GRAINY = 4
_SPECK_CELLS, _FAT_CELLS = 4, 48
_PALE_REACH, _INKED_REACH, _FRINGE = 6, 32, 3  # In cells
_BLACK, _WELL_LIT, _WHITE = 16, 220, 245

Flags = NDArray[np.bool_]


@dataclass(frozen=True)
class TissueMap:
    """Where a slide's tissue lies, in cells of 32 microns from the slide's origin."""

    kinds: Pixels
    """What is counted. Each cell is GLASS, TISSUE, INK, or UNSEEN if it could not be read here.

    Ink with tissue beneath it is tissue.
    """
    density: Pixels
    """What is run. 0 where there is nothing to segment, and more where the tissue is denser."""


def detect_tissue(slide: Slide) -> Fractions[TissueMap]:
    """Find the tissue. An open slide remembers it, unless parts could not be read."""
    key = TissueMap, slide.known_pixel_size()
    if remembered := slide.remembered.get(key):
        return remembered
    cells = yield from survey(slide)
    slide.check_unchanged()
    kinds, density = np.zeros((2, *cells.texture.shape), np.uint8)
    if box := _not_white(cells):
        seen = cells.within(box)
        _refuse_other_stains(slide, seen)
        kinds[box.slices], density[box.slices] = _classify(seen)
    found = TissueMap(kinds, density)
    if not cells.unreadable.any() and not slide.tiles.is_closed:
        slide.remembered[key] = found
    return found


def _not_white(cells: CellMeasures) -> Box | None:
    """The box around all that was scanned, which may be a small part of a huge canvas."""
    is_seen = (_darkest(cells) < 255) | cells.unreadable
    rows, columns = np.flatnonzero(is_seen.any(1)), np.flatnonzero(is_seen.any(0))
    if not len(rows):
        return None
    box = Box(int(rows[0]), int(columns[0]), int(rows[-1]) + 1, int(columns[-1]) + 1)
    return box.grown(_INKED_REACH) & Box(0, 0, *is_seen.shape)


def _classify(cells: CellMeasures) -> tuple[Pixels, Pixels]:
    """The `kinds` and the `density` of a `TissueMap`."""
    glass = _glass_colour(cells)
    densities = np.log((glass[:, None] + 1) / (np.arange(256, dtype=np.float32) + 1))
    red, green, blue = (densities[c][cells.colour[..., c]] for c in range(3))
    gain = np.float32(max(1, _WELL_LIT / glass.max()))
    texture = cells.texture * gain
    # Some scanners fill what they did not scan with black.
    brightest = _brightest(cells)
    is_black = brightest * gain <= _BLACK
    by_fill = _near(_without_specks(is_black & (cells.texture <= 1)), 1)
    # Both dyes absorb green most. Shadows, dust and the coverslip's edge absorb all colours alike.
    stain = green - (red + blue) / 2
    is_something = (
        (green > _ABSORBING)
        | (stain > _STAINED)
        | (texture > _ROUGH)
        | ((texture > _SMOOTH) & (stain > _FAINTLY_STAINED))
    ) & ~(is_black | (by_fill & (stain <= _STAINED)))
    is_grainy = cells.grain >= _GRAINY
    inked = _inked(red, green, blue, stain) & ~by_fill
    # Thin ink can have the colour of a dye, but has none of the tissue's detail.
    fringe = _near(inked, _FRINGE) & ~is_grainy & (green > _FAINTLY_STAINED) & ~by_fill
    is_dyed = (stain > _FAINTLY_STAINED) & (stain > 0.1 * green)
    # An immunostain must reach the model, which then says that it is unfamiliar.
    is_dyed |= _is_brown(red, blue) & is_grainy & (texture > _ROUGH)
    stained = _without_specks(is_something & is_dyed & ~inked & ~fringe)
    shows_through = ndimage.uniform_filter(is_grainy.astype(np.float32), 5) > 0.5
    over_tissue = _near(shows_through, 1) & _near(stained, _INKED_REACH)
    ink = (inked | fringe) & ~over_tissue
    # Fat and mucus hardly take the stain, but never lie far from something that does.
    likely = _without_specks(is_something & ~ink & (over_tissue | _near(stained, _PALE_REACH)))

    shade = densities[1][cells.shade]
    tissue = _with_fat(likely & ~_tinted_glass(likely, green, shade, texture)) & ~ink
    tissue &= ~(by_fill & (brightest < ndimage.maximum_filter(brightest, 3) // 3))
    glass_density = np.where(is_black, 0, shade.clip(0, _DEEPEST_TINT))
    tissue = _without_specks(tissue & ~_mostly_glass(tissue, green, shade, glass_density, ink))
    kinds = np.select([tissue, ink, cells.unreadable], [TISSUE, INK, UNSEEN], GLASS)
    # What cannot be seen here is tried at full resolution.
    density = np.clip(100 * red * ~ink, 1, 255).astype(np.uint8)
    return kinds.astype(np.uint8), density * (likely | tissue | cells.unreadable)


def _tinted_glass(likely: Flags, green: Floats, shade: Floats, texture: Floats) -> Flags:
    """The cells that are only leaked dye or a shadow.

    Those fade into the clear glass, whereas a section has an edge.
    """
    is_even = (texture <= _SMOOTH) & (green < _DEEPEST_TINT)
    # Only even neighbours count, since the others lie in or at the section.
    lowest = ndimage.minimum_filter(np.where(is_even, shade.clip(0), np.inf), 3)
    parts, count = ndimage.label(is_even & (shade - lowest < _STEP))
    has_clear_glass = np.bincount(parts[~likely], minlength=count + 1) >= _SPECK_CELLS
    has_clear_glass[0] = False
    return has_clear_glass[parts]


def _with_fat(tissue: Flags) -> Flags:
    """The tissue with its small empty holes filled in, since those are fat cells and lumens."""
    parts, _ = ndimage.label(np.pad(~tissue, 1, constant_values=True))
    is_small = np.bincount(parts.ravel()) <= _FAT_CELLS
    is_small[parts[0, 0]] = False
    return tissue | is_small[parts[1:-1, 1:-1]]


def _mostly_glass(tissue: Flags, green: Floats, shade: Floats, glass: Floats, ink: Flags) -> Flags:
    """The cells at a section's edge that it covers by less than a third."""
    is_glass = ~tissue & ~ink
    beside = ndimage.minimum_filter(np.where(is_glass, glass, 1), 3)
    at_edge = ndimage.binary_dilation(is_glass)
    return at_edge & (shade - beside < np.maximum(_STEP, 0.4 * (green - beside)))


def _inked(red: Floats, green: Floats, blue: Floats, stain: Floats) -> Flags:
    """The cells whose optical densities no mixture of the two dyes has."""
    is_green_or_blue = (red > 1.3 * green + 0.05) & (red > 0.2)
    is_deep_blue = (green > 1) & (red > 0.9 * green) & (blue < 0.33 * green)
    is_red = (green > 1.3) & (blue > 0.75 * green) & (red < 0.3 * green)
    is_black = (green > 0.9) & (stain < 0.1 * green) & ~_is_brown(red, blue)
    return _without_specks(is_green_or_blue | is_deep_blue | is_red | is_black)


def _is_brown(red: Floats, blue: Floats) -> Flags:
    return (blue > 1.35 * red) & (blue > 2 * _ABSORBING)


def _near(flags: Flags, reach: int) -> Flags:
    return ndimage.maximum_filter(flags, 2 * reach + 1)


def _without_specks(flags: Flags) -> Flags:
    parts, _ = ndimage.label(flags, np.ones((3, 3)))
    return flags & (np.bincount(parts.ravel()) >= min(_SPECK_CELLS, flags.size))[parts]


def _darkest(cells: CellMeasures) -> Pixels:
    return np.minimum.reduce([cells.colour[..., c] for c in range(3)])


def _brightest(cells: CellMeasures) -> Pixels:
    return np.maximum.reduce([cells.colour[..., c] for c in range(3)])


def _glass_colour(cells: CellMeasures) -> NDArray[np.float32]:
    """The RGB of the glass: plain, nearly neutral and about the brightest, however dim."""
    darkest, brightest = _darkest(cells), _brightest(cells)
    is_lit = brightest > _BLACK
    # Pure white is often area that was never scanned, around glass of another tint.
    is_scanned = is_lit & (darkest < 254)
    light = float(np.percentile(brightest[is_scanned], 95)) if is_scanned.any() else _WHITE
    plain = (cells.texture <= _SMOOTH) & (darkest > 0.8 * brightest)
    plain &= darkest > min(130, 0.7 * light)
    for candidates in (plain & is_scanned, plain):
        if candidates.sum() > 0.01 * is_lit.sum():
            colours = cells.colour[candidates]
            brighter = colours[colours[:, 1] >= np.median(colours[:, 1])]
            return np.asarray(np.median(brighter, axis=0), np.float32)
    return np.full(3, min(_WHITE, 1.25 * light), np.float32)


def _refuse_other_stains(slide: Slide, cells: CellMeasures) -> None:
    is_seen = (_darkest(cells) < 254) & ~cells.unreadable
    if not is_seen.any():
        return
    seen, darkest, brightest = (
        cells.colour[is_seen],
        _darkest(cells)[is_seen],
        _brightest(cells)[is_seen],
    )
    is_on_black = (darkest < _BLACK).mean() > 0.5 and np.median(seen[:, 0]) < 40
    # Light that came through a section holds every colour, and hardly more green than red.
    is_lit = (darkest > 60) & (seen[:, 0] >= seen[:, 1])
    is_pale = (darkest > 30) & (darkest > 0.25 * brightest) & (seen[:, 1] - 6.0 <= seen[:, 0])
    is_section = is_pale.sum() >= max(_SPECK_CELLS, 0.6 * (brightest > _BLACK).sum())
    if is_on_black and is_lit.mean() < 0.01 and not is_section:
        looks = "has a black background, as fluorescence has"
    elif (brightest - darkest).max() <= 1 and (cells.texture > _ROUGH).mean() > 0.002:
        looks = "is grey"
    else:
        return
    raise EvsegError(f"{slide.path}: {looks}, so it is not H&E. Choose a brightfield H&E slide.")
