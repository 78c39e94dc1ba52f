"""Telling tissue from glass, and a sharp scan from a blurred one.

Tissue is the denominator of every percentage, and no tumor is found off it.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from napari_evseg.slides import artifacts
from napari_evseg.slides.artifacts import (
    SPECK_CELLS,
    Densities,
    Flags,
    cells_by_part,
    mostly,
    near,
    parts_of,
    without_specks,
)
from napari_evseg.slides.slide import ResampledSlide, Slide
from napari_evseg.slides.survey import CELL_MICRONS, CellMeasures, survey
from src_models.errors import EvsegError
from src_models.support.progress import Fractions
from src_models.windows import Box, Floats, Pixels

GLASS, TISSUE, INK, UNSEEN = range(4)

_SMOOTH, _ROUGH = 6, 14  # The range of green within a cell, on a well lit slide
_ABSORBING, _STAINED, _FAINTLY_STAINED = 0.15, 0.035, 0.012  # Optical density above the glass
_DEEPEST_TINT, _STEP = 0.3, 0.04  # The same: of tinted glass, and of a section's edge
_GRAINY = 4
_FAT_CELLS = 48
_PALE_REACH, _INKED_REACH, _FRINGE = 6, 32, 3  # In cells
_BLACK, _WELL_LIT, _WHITE = 16, 220, 245

BLURRED_PERCENT = 25
"""A scan counts as blurred if this much of its tissue is."""
_MPP, _SIDE, _PLACES = 1.4, 96, 24
_FINE, _COARSE = 1, 3  # The sizes of detail that are compared, in pixels
_LEAST_DETAIL, _SHARP = 1, 0.45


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
    """Return the box around all that was scanned, which may be a small part of a huge canvas."""
    is_seen = (_darkest(cells) < 255) | cells.unreadable
    rows, columns = np.flatnonzero(is_seen.any(1)), np.flatnonzero(is_seen.any(0))
    if not len(rows):
        return None
    box = Box(int(rows[0]), int(columns[0]), int(rows[-1]) + 1, int(columns[-1]) + 1)
    return box.grown(_INKED_REACH) & Box(0, 0, *is_seen.shape)


def _classify(cells: CellMeasures) -> tuple[Pixels, Pixels]:
    """Compute the `kinds` and the `density` of a `TissueMap`."""
    glass = _glass_colour(cells)
    by_value = np.log((glass[:, None] + 1) / (np.arange(256, dtype=np.float32) + 1))
    densities = Densities(*(by_value[c][cells.colour[..., c]] for c in range(3)))
    green, stain = densities.green, densities.stain
    gain = np.float32(max(1, _WELL_LIT / glass.max()))
    texture = cells.texture * gain
    # Some scanners fill what they did not scan with black.
    brightest = _brightest(cells)
    is_black = brightest * gain <= _BLACK
    by_fill = near(without_specks(is_black & (cells.texture <= 1)), 1)
    is_something = (
        (green > _ABSORBING)
        | (stain > _STAINED)
        | (texture > _ROUGH)
        | ((texture > _SMOOTH) & (stain > _FAINTLY_STAINED))
    ) & ~(is_black | (by_fill & (stain <= _STAINED)))
    is_grainy = cells.grain >= _GRAINY
    pen = artifacts.pen_on_glass(densities, cells.detail * gain) & ~by_fill
    inked = (artifacts.inked(densities) | pen) & ~by_fill
    # Thin ink can have the colour of a dye, but has none of the tissue's detail.
    fringe = near(inked, _FRINGE) & ~is_grainy & (green > _FAINTLY_STAINED) & ~by_fill
    is_dyed = (stain > _FAINTLY_STAINED) & (stain > 0.1 * green)
    # An immunostain must reach the model, which then says that it is unfamiliar.
    is_dyed |= densities.is_brown & is_grainy & (texture > _ROUGH)
    stained = without_specks(is_something & is_dyed & ~inked & ~fringe)
    is_grey = artifacts.grey_on_glass(densities, stained)
    stained = without_specks(stained & ~is_grey)
    over_tissue = near(mostly(is_grainy & ~is_grey, 2), 1) & near(stained, _INKED_REACH) & ~pen
    ink = (inked | fringe) & ~over_tissue
    # Fat and mucus hardly take the stain, but never lie far from something that does.
    by_stained = over_tissue | near(stained, _PALE_REACH)
    likely = without_specks(is_something & ~ink & ~is_grey & by_stained)
    fat = _pale_fat(likely, densities, texture) & ~ink & ~is_grey

    shade = by_value[1][cells.shade]
    tissue = _filled(likely & ~_tinted_glass(likely, green, shade, texture) | fat) & ~ink
    tissue &= ~(by_fill & (brightest < ndimage.maximum_filter(brightest, 3) // 3))
    glass_density = np.where(is_black, 0, shade.clip(0, _DEEPEST_TINT))
    tissue = without_specks(
        tissue & (fat | ~_mostly_glass(tissue, green, shade, glass_density, ink))
    )
    tissue &= ~artifacts.printed_dots(tissue)
    kinds = np.select([tissue, ink, cells.unreadable], [TISSUE, INK, UNSEEN], GLASS)
    # What cannot be seen here is tried at full resolution.
    density = np.clip(100 * densities.red * ~ink, 1, 255).astype(np.uint8)
    return kinds.astype(np.uint8), density * (likely | tissue | cells.unreadable)


def _tinted_glass(likely: Flags, green: Floats, shade: Floats, texture: Floats) -> Flags:
    """Flag the cells that are only leaked dye or a shadow.

    Those fade into the clear glass, whereas a section has an edge.
    """
    is_even = (texture <= _SMOOTH) & (green < _DEEPEST_TINT)
    # Only even neighbours count, since the others lie in or at the section.
    lowest = ndimage.minimum_filter(np.where(is_even, shade.clip(0), np.inf), 3)
    parts, count = ndimage.label(is_even & (shade - lowest < _STEP))
    has_clear_glass = np.bincount(parts[~likely], minlength=count + 1) >= SPECK_CELLS
    has_clear_glass[0] = False
    return has_clear_glass[parts]


def _pale_fat(likely: Flags, densities: Densities, texture: Floats) -> Flags:
    """Flag fat that is hardly darker than glass: a net of thin, faint walls, joined to tissue."""
    green = densities.green
    is_wall = (texture > _SMOOTH) & (texture > 255 * green) & (green < _ABSORBING)
    dye = ndimage.uniform_filter((densities.stain - 0.1 * green) * is_wall, 9)
    parts = parts_of(mostly(is_wall, 2) & (dye > 0))
    return (cells_by_part(parts, near(likely, 1)) > 0)[parts]


def _filled(tissue: Flags) -> Flags:
    """Fill in the small holes of the tissue, since those are fat cells and lumens."""
    parts, _ = ndimage.label(np.pad(~tissue, 1, constant_values=True))
    is_small = np.bincount(parts.ravel()) <= _FAT_CELLS
    is_small[parts[0, 0]] = False
    return tissue | is_small[parts[1:-1, 1:-1]]


def _mostly_glass(tissue: Flags, green: Floats, shade: Floats, glass: Floats, ink: Flags) -> Flags:
    """Flag the cells at a section's edge that it covers by less than a third."""
    is_glass = ~tissue & ~ink
    beside = ndimage.minimum_filter(np.where(is_glass, glass, 1), 3)
    at_edge = ndimage.binary_dilation(is_glass)
    return at_edge & (shade - beside < np.maximum(_STEP, 0.4 * (green - beside)))


def _darkest(cells: CellMeasures) -> Pixels:
    return np.minimum.reduce([cells.colour[..., c] for c in range(3)])


def _brightest(cells: CellMeasures) -> Pixels:
    return np.maximum.reduce([cells.colour[..., c] for c in range(3)])


def _glass_colour(cells: CellMeasures) -> NDArray[np.float32]:
    """Estimate the RGB of the glass: plain, nearly neutral and about the brightest, however dim."""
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
    """Raise an `EvsegError` for a grey picture, or one on black as fluorescence is."""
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
    is_section = is_pale.sum() >= max(SPECK_CELLS, 0.6 * (brightest > _BLACK).sum())
    if is_on_black and is_lit.mean() < 0.01 and not is_section:
        looks = "has a black background, as fluorescence has"
    elif (brightest - darkest).max() <= 1 and (cells.texture > _ROUGH).mean() > 0.002:
        looks = "is grey"
    else:
        return
    raise EvsegError(f"{slide.path}: {looks}, so it is not H&E. Choose a brightfield H&E slide.")


def blurred_percent(slide: Slide, kinds: Pixels) -> float:
    """Sample places of the tissue map `kinds`, and return the percentage that lack fine detail.

    It never enlarges the slide, so a sharp scan stays sharp whatever resolution is stated for it.
    """
    mpp = max(_MPP, *slide.known_pixel_size())
    image = ResampledSlide(slide, mpp)
    cells = np.argwhere(ndimage.binary_erosion(kinds == TISSUE))
    is_blurred = []
    for cell in np.random.default_rng(0).choice(cells, min(_PLACES, len(cells)), replace=False):
        row, column = ((cell + 0.5) * CELL_MICRONS / mpp).astype(int).tolist()
        box = Box.cell(row, column).grown(_SIDE // 2) & Box(0, 0, image.height, image.width)
        pixels, unreadable = image.read(box)
        fine, coarse = _detail(pixels, _FINE), _detail(pixels, _COARSE)
        if coarse > _LEAST_DETAIL and not unreadable.any():
            is_blurred.append(fine < _SHARP * coarse)
    return 100 * float(np.mean(is_blurred)) if is_blurred else 0


def _detail(pixels: Pixels, size: int) -> float:
    """Measure the contrast in green of structures of about this many pixels."""
    green = pixels[..., 1].astype(np.float32)
    narrow, wide = (ndimage.gaussian_filter(green, sigma) for sigma in (size, 2 * size))
    return float(np.sqrt(np.square(narrow - wide).mean()))
