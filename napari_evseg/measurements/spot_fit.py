"""Whether spots count in the frame of this slide, by their spacing and by where its tissue is."""

import re
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree

from napari_evseg.result.result import Result
from napari_evseg.slides.survey import CELL_MICRONS
from napari_evseg.slides.tissue import TISSUE

Numbers = NDArray[np.float64]
Flags = NDArray[np.bool_]
ReadColumn = Callable[[str], list[str]]
"""Gives the cells under a heading, or none if the table has no such column."""

_VISIUM_DIAMETER_UM, _VISIUM_SPACING_UM = 55, 100
_HD_BARCODE = re.compile(r"s_(\d+)um_")
_SECTION_COLUMNS = "sample", "sample_id", "section", "library_id", "slide", "orig.ident", "batch"
_FEWEST, _MOST_NEIGHBOURS, _MOST_TRIED = 10, 20_000, 2000
_SPACING_TOLERANCE = 0.1
_GOOD_FIT, _POOR_FIT, _CLEAR_GAIN = 0.85, 0.75, 0.25


def misfits(result: Result, centres: Numbers, column: ReadColumn, diameter_um: float) -> list[str]:
    """Return a sentence for each sign that the spots belong elsewhere, with what would fit."""
    is_placed = np.isfinite(centres).all(1)
    if is_placed.sum() < _FEWEST:
        return []
    stated = np.array(
        [cell.strip().lower() in ("1", "1.0", "true") for cell in column("in_tissue")]
    )
    in_tissue = stated[is_placed] if stated.any() else None
    slide, barcodes = result.provenance.slide, column("barcode")
    microns = centres[is_placed] * (slide.mpp_x, slide.mpp_y)
    spacing_um = None
    if barcodes and (hd := _HD_BARCODE.match(barcodes[0])):
        spacing_um = float(hd[1])
    elif barcodes and diameter_um and column("array_row"):
        spacing_um = _VISIUM_SPACING_UM
    found = (
        _sections(column, barcodes),
        _spacing(microns, diameter_um, spacing_um, slide.mpp),
        _fit(result, microns, in_tissue),
    )
    return list(filter(None, found))


def _sections(column: ReadColumn, barcodes: list[str]) -> str:
    signs = [
        f"its column {name} has several values"
        for name in _SECTION_COLUMNS
        if len(set(column(name))) > 1
    ]
    # Space Ranger gives each section that it joins another number after the barcode.
    bare = [re.sub(r"(?<=[ACGT]{16})-\d+$", "", barcode) for barcode in barcodes if barcode]
    if len(set(bare)) < len(bare):
        signs.append("barcodes occur more than once")
    if not signs:
        return ""
    return (
        f"The table seems to hold several sections, since {signs[0]}. All its spots were measured "
        "on this slide. Keep only the rows that belong to it."
    )


def _spacing(microns: Numbers, diameter_um: float, known_um: float | None, mpp: float) -> str:
    if len(microns) > _MOST_NEIGHBOURS:
        from_middle = np.abs(microns - np.median(microns, 0)).max(1)
        microns = microns[np.argpartition(from_middle, _MOST_NEIGHBOURS)[:_MOST_NEIGHBOURS]]
    microns = np.unique(microns, axis=0)
    nearest, sixth = KDTree(microns).query(microns, [2, 7])[0].T
    if not np.isfinite(spacing := float(np.median(nearest))):
        return ""
    slack = 0.03 * spacing + min(1.5 * mpp, 0.1 * spacing)  # Positions are rounded to pixels.
    is_grid = np.mean(np.abs(nearest - spacing) < slack) > 0.8
    is_honeycomb = is_grid and np.mean(sixth - spacing < 2 * slack) > 0.2
    if is_honeycomb and diameter_um == _VISIUM_DIAMETER_UM:
        known_um = known_um or _VISIUM_SPACING_UM
    apart = f"Neighbouring spots are {spacing:.3g} microns apart"
    if known_um and is_grid and abs(known_um / spacing - 1) > _SPACING_TOLERANCE:
        return (
            f"{apart}, and Visium's are {known_um:g}, so the numbers are probably wrong. The table "
            f"may count in another picture's pixels: x and y times {known_um / spacing:.3g} would "
            "fit. Or the slide's resolution is wrong."
        )
    is_visium = known_um or diameter_um == _VISIUM_DIAMETER_UM
    if (is_grid or is_visium) and spacing < (1 - _SPACING_TOLERANCE) * diameter_um:
        return (
            f"{apart}, so spots of {diameter_um:g} microns overlap. Unless you meant that, the "
            "table counts in another picture's pixels, or holds several sections."
        )
    return ""


def _fit(result: Result, microns: Numbers, in_tissue: Flags | None) -> str:
    """Try other scales. One fits if the spots that should lie on tissue do, and span most of it."""
    tissue, mpp = result.tissue.cells == TISSUE, result.provenance.slide.mpp
    cells = (microns if in_tissue is None else microns[in_tissue])[:, ::-1] / CELL_MICRONS
    cells = np.random.default_rng(0).permutation(cells)[:_MOST_TRIED]
    padded, summed = np.pad(tissue, 1), np.pad(tissue.cumsum(0).cumsum(1), (1, 0))

    def rated(places: Numbers) -> tuple[float, float]:
        """Return the share of spots on tissue, and that times the share of tissue they span."""
        on = padded[tuple(np.floor(places + 1).clip(0, np.add(tissue.shape, 1)).astype(int).T)]
        corners = np.array([places.min(0), places.max(0) + 1]).clip(0, tissue.shape).astype(int)
        spanned = np.diff(np.diff(summed[np.ix_(*corners.T)]), axis=0).item()
        return float(on.mean()), float(on.mean() * spanned / max(1, summed[-1, -1]))

    share, score = rated(cells)
    if share >= _GOOD_FIT:
        return ""
    tried = {
        "They would fit if they were in microns (--spot-unit microns).": cells / mpp,
        "They would fit if x and y were swapped.": cells[:, ::-1],
    }
    for scale in (*2.0 ** np.arange(-5, 6), *np.geomspace(1 / 32, 32, 350)):
        tried.setdefault(f"Their x and y times {scale:.3g} would fit.", cells * scale)
    ratings = {advice: rated(places) for advice, places in tried.items()}
    scores = {advice: rating for advice, (on, rating) in ratings.items() if on >= _GOOD_FIT}
    best = max(scores.values(), default=0)
    which = "spots" if in_tissue is None else "spots with in_tissue 1"
    fact = f"Only {share:.0%} of the {which} lie on tissue."
    if best > score + _CLEAR_GAIN:  # Of those that fit about as well, the simplest comes first.
        return f"{fact} {next(advice for advice in scores if scores[advice] > best - 0.1)}"
    if in_tissue is not None and share < _POOR_FIT:
        return f"{fact} Check that the table was made from this very picture."
    return ""
