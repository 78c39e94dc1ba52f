"""What lies under each spot or cell, and whether the spots fit the slide."""

import re
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import shapely
from numpy.typing import NDArray
from scipy.spatial import KDTree

from napari_evseg.annotations.contents import counted
from napari_evseg.measurements.areas import class_column
from napari_evseg.measurements.bed import Bed, in_microns
from napari_evseg.measurements.counting import on_threads
from napari_evseg.measurements.shapes import Count, count_in_discs, other_classes
from napari_evseg.measurements.within import units_hint
from napari_evseg.result.mask import Mask
from napari_evseg.result.result import Result
from napari_evseg.slides.survey import CELL_MICRONS
from napari_evseg.slides.tissue import TISSUE
from src_models.errors import EvsegError, option
from src_models.support.progress import Fractions, Steps, staged

# Whether spots count in the frame of this slide, by their spacing and by where its tissue is.

Numbers = NDArray[np.float64]
Flags = NDArray[np.bool_]
Column = Callable[[str], list[str]]
"""Gives the cells under a heading, or none if the table has no such column."""

_VISIUM_DIAMETER_UM, _VISIUM_SPACING_UM = 55, 100
_HD_BARCODE = re.compile(r"s_(\d+)um_")
_SECTION_COLUMNS = "sample", "sample_id", "section", "library_id", "slide", "orig.ident", "batch"
_FEWEST, _MOST_NEIGHBOURS, _MOST_TRIED = 10, 20_000, 2000
_SPACING_TOLERANCE = 0.1
_GOOD_FIT, _POOR_FIT, _CLEAR_GAIN = 0.85, 0.75, 0.25


def misfits(result: Result, centres: Numbers, column: Column, diameter_um: float) -> list[str]:
    """A sentence for each sign that the spots belong elsewhere, with what would fit."""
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


def _sections(column: Column, barcodes: list[str]) -> str:
    signs = [
        f"its column {name} has several values"
        for name in _SECTION_COLUMNS
        if len(set(column(name))) > 1
    ]
    # Space Ranger gives each section that it joins another number after the barcode.
    bare = [re.sub(r"(?<=[ACGT]{16})-\d+$", "", barcode) for barcode in barcodes if barcode]
    signs += ["barcodes occur more than once"] * (len(set(bare)) < len(bare))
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
        """The share of the spots on tissue, and that times the share of the tissue they span."""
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


# What lies under each spot or cell, and how far it is from the edge of the tumor bed.

MAX_SPOTS, MAX_DIAMETER_UM = 5_000_000, 2000
_SPOTS_A_STEP, _EDGE_STEP_UM = 20_000, 4
_FEW_ON_TISSUE = 0.02


@dataclass(frozen=True)
class Spots:
    """Places to measure at."""

    centres: Numbers
    """(n, 2): x and y in level-0 pixels. NaN where the table gives no position."""
    source: str
    """What a message calls them, such as their file."""
    place_of: Callable[[int], str]
    """What a message calls one of them, such as `line 7`."""
    column: Column
    in_microns: bool = False
    """Whether the headings say so. Then they are not in the slide's frame yet."""


@dataclass(frozen=True)
class SpotMeasures:
    columns: dict[str, Numbers]
    """By heading. NaN is an empty cell."""
    warnings: tuple[str, ...]


def spot_columns(mask: Mask) -> list[str]:
    classes = [class_column(one.name, "percent") for one in other_classes(mask)]
    return ["tumor_percent", "tissue_percent", *classes, "bed_distance_um"]


def check_spots(result: Result, spots: Spots, diameter_um: float) -> list[str]:
    """Refuse what cannot be measured before any slow work, and say what does not fit."""
    if not 0 <= diameter_um <= MAX_DIAMETER_UM:
        raise EvsegError(
            f"{spots.source}: spots cannot be {diameter_um:g} microns across. "
            f"Give {option('diameter', flag='--spot-diameter')} from 0 to {MAX_DIAMETER_UM:,}."
        )
    if spots.in_microns:
        raise EvsegError(
            f"{spots.source}: counts in microns, which may be of another frame than the slide's, "
            "as Xenium's are. Align the slide in Xenium Explorer, and give its matrix with "
            f"{option('alignment', flag='--spot-alignment')}. If they count from the slide's "
            f"corner, give {option('unit', 'microns', flag='--spot-unit')}."
        )
    is_placed = np.isfinite(spots.centres).all(1)
    if not is_placed.any():
        raise EvsegError(f"{spots.source}: no row has a number for both x and y. Fill them in.")
    notes = misfits(result, spots.centres, spots.column, diameter_um)
    if len(off := np.flatnonzero(is_placed & ~_is_on_slide(result, spots.centres))):
        x, y = spots.centres[off[0]]
        first = f"such as {spots.place_of(int(off[0]))} at x {x:.10g}, y {y:.10g}"
        first += f". {units_hint(result)}"
        if len(off) == is_placed.sum():
            raise EvsegError(
                " ".join([f"{spots.source}: all spots lie off the slide, {first}", *notes])
            )
        notes.append(
            f"Off the slide, and so left empty: {len(off):,} of {len(spots.centres):,} spots, "
            + first
        )
    if len(empty := np.flatnonzero(~is_placed)):
        notes.append(
            f"Without a position, and so left empty: {counted(len(empty), 'spot{s}')}, such as "
            f"{spots.place_of(int(empty[0]))}."
        )
    return notes


def measure_at(
    result: Result, mask: Mask, bed: Bed, spots: Spots, diameter_um: float
) -> Steps[SpotMeasures]:
    """Percentages are of the spot's area. They are empty unless half of it was segmented."""
    on_slide = np.flatnonzero(_is_on_slide(result, spots.centres))
    # The mask has whole pixels of its own, so it may end just short of the slide's edge.
    last = mask.frame.to_slide(np.subtract(mask.grid.image.shape, 1e-6))
    work = count_in_discs(mask, np.minimum(spots.centres[on_slide], last), diameter_um)
    counts = yield from staged("Measuring spots", work)
    mask.check_unchanged()
    seen = counts[:, Count.ON_SLIDE] - counts[:, Count.UNSEGMENTED] - counts[:, Count.IGNORED]
    is_known = (seen > 0) & (2 * seen >= counts[:, Count.ON_SLIDE])
    known, counts, seen = on_slide[is_known], counts[is_known], seen[is_known]

    headings = spot_columns(mask)
    values = np.full((len(headings), len(spots.centres)), np.nan)
    for at, column in enumerate((Count.TUMOR, Count.TISSUE, *range(len(Count), counts.shape[1]))):
        values[at, known] = (100 * counts[:, column] / seen).round(2)
    warnings = []
    if bed.parts:
        distances = yield from staged("Measuring distances", _distances(bed, spots.centres[known]))
        values[-1, known] = distances.round(1) + 0.0  # The sum makes 0 of -0.
    else:
        warnings.append("There is no tumor bed, so the distances to its edge are empty.")
    if unknown := len(on_slide) - len(known):
        warnings.append(
            f"Not segmented or marked to ignore, and so left empty: {counted(unknown, 'spot{s}')}."
        )
    if len(known) and (counts[:, Count.TISSUE] > 0).mean() < _FEW_ON_TISSUE:
        warnings.append(f"Hardly any spot lies on tissue. {units_hint(result)}")
    return SpotMeasures(dict(zip(headings, values, strict=True)), tuple(warnings))


def _is_on_slide(result: Result, centres: Numbers) -> NDArray[np.bool_]:
    slide = result.provenance.slide
    return np.asarray(((centres >= 0) & (centres < (slide.width, slide.height))).all(1))


def _distances(bed: Bed, centres: Numbers) -> Fractions[Numbers]:
    """Microns to the nearest edge of the bed: negative inside it, and positive outside."""
    outline = in_microns(bed.outline, bed.slide)
    rings = shapely.segmentize(shapely.get_rings(shapely.get_parts(outline)), _EDGE_STEP_UM)
    points, ring = shapely.get_coordinates(rings, return_index=True)
    # Each ring's last point repeats its first, and so serves only as a neighbour.
    corners = np.flatnonzero(ring[:-1] == ring[1:])
    is_first = np.diff(ring[corners], prepend=-1) > 0
    before = np.where(is_first, np.searchsorted(ring, ring[corners], "right") - 2, corners - 1)
    # A tree of points is ten times as quick as one of edges. The two edges at the nearest point
    # then give the distance.
    tree = KDTree(points[corners], 64, compact_nodes=False, balanced_tree=False)
    places = centres * (bed.slide.mpp_x, bed.slide.mpp_y)
    distances = np.empty(len(places))

    def measure(start: int) -> int:
        part = slice(start, start + _SPOTS_A_STEP)
        at = tree.query(places[part])[1]
        edges = shapely.linestrings(points[np.c_[before[at], corners[at], corners[at] + 1]])
        distances[part] = shapely.distance(shapely.points(places[part]), edges)
        return start

    for start in on_threads(measure, range(0, len(places), _SPOTS_A_STEP)):
        yield start / len(places)
    shapely.prepare(outline)
    return np.where(shapely.contains_xy(outline, places), -distances, distances)
