"""Telling tissue from glass. In doubt it is tissue, since what is skipped reads as no tumor."""

from collections.abc import Generator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy import ndimage

from napari_evseg.slides.reader import UnreadableArea
from napari_evseg.slides.resampling import Resampled
from napari_evseg.slides.slide import Slide
from src_models.errors import EvsegError
from src_models.windows import Box, Pixels

OVERVIEW_MPP = 8.0
CELL = 4
CELL_MICRONS = OVERVIEW_MPP * CELL
_CELLS_A_READ = 64

_SMOOTH, _ROUGH = 6, 14  # The range of green within a cell
_ABSORBING, _STAINED, _FAINTLY_STAINED = 0.15, 0.035, 0.012  # Optical density above the glass
_SPECK_CELLS = 4
_BLACK = 16


@dataclass(frozen=True)
class Cells:
    colour: Pixels  # (y, x, 3)
    texture: Pixels  # (y, x)
    unreadable: NDArray[np.bool_]


def detect_tissue(slide: Slide) -> Generator[float, None, Pixels]:
    """Yield the share that is read. Return cells of 32 microns: 0 on glass, more where denser."""
    cells = yield from _survey(slide)
    _refuse_other_stains(slide, cells)
    glass = _glass_colour(cells)
    red, green, blue = (
        np.log((glass[c] + 1) / (np.arange(256, dtype=np.float32) + 1))[cells.colour[..., c]]
        for c in range(3)
    )
    # Both dyes absorb green most. Shadows and dust absorb all colours alike.
    stain = green - (red + blue) / 2
    tissue = (
        (green > _ABSORBING)
        | (stain > _STAINED)
        | (cells.texture > _ROUGH)
        | ((cells.texture > _SMOOTH) & (stain > _FAINTLY_STAINED))
    ) & (cells.colour.max(-1) > _BLACK)
    parts, _ = ndimage.label(tissue, np.ones((3, 3)))
    tissue &= (np.bincount(parts.ravel()) >= min(_SPECK_CELLS, tissue.size))[parts]
    # What cannot be seen here is tried at full resolution.
    density = np.clip(100 * red, 1, 255).astype(np.uint8)
    return np.where(tissue | cells.unreadable, density, np.uint8(0))


def _survey(slide: Slide) -> Generator[float, None, Cells]:
    overview = Resampled(slide, OVERVIEW_MPP)
    image = Box(0, 0, overview.height, overview.width)
    shape = image.coarsened(CELL).shape
    white = np.full((*shape, 3), 255, np.uint8)
    cells = Cells(white, np.zeros(shape, np.uint8), np.zeros(shape, bool))
    side = CELL * _CELLS_A_READ
    reads = overview.from_level0(slide.reader.bounds).coarsened(side).cells()
    for done, cell in enumerate(reads, 1):
        box = Box.cell(*cell).scaled(side) & image
        target = box.coarsened(CELL).slices
        try:
            pixels = overview.read(box)
        except UnreadableArea:
            cells.unreadable[target] = True
        else:
            cells.colour[target] = np.asarray(Image.fromarray(pixels).reduce(CELL))
            green = np.pad(pixels[..., 1], [(0, -size % CELL) for size in box.shape], mode="edge")
            members = [green[y::CELL, x::CELL] for y in range(CELL) for x in range(CELL)]
            cells.texture[target] = np.ptp(members, axis=0)
        yield done / len(reads)
    return cells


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
