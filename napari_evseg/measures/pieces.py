"""Finding the separate pieces of tissue on a slide, and the cores of a tissue microarray."""

import numpy as np
import shapely
from numpy.typing import NDArray

from napari_evseg.measures.bed import in_pixels
from napari_evseg.measures.cores import microarray_of
from napari_evseg.measures.record import Outline
from napari_evseg.measures.tissue_pieces import SMALLEST_PIECE_MM2, piece_outlines
from napari_evseg.results.result import Result
from napari_evseg.shapes.account import counted
from napari_evseg.shapes.raster import area_of
from src_models.errors import EvsegError

Found = tuple[list[Outline], list[str]]
"""Outlines, and what the user should know of them."""


def find_pieces(result: Result) -> Found:
    """Number the pieces of tissue as one reads a page."""
    parts = piece_outlines(result.store)
    is_piece = shapely.area(parts) >= SMALLEST_PIECE_MM2 * 1e6
    rows: list[list[shapely.Polygon]] = []
    for piece in sorted(parts[is_piece], key=lambda one: one.bounds[1]):
        if not rows or piece.centroid.y > rows[-1][0].bounds[3]:
            rows.append([])
        rows[-1].append(piece)
    ordered = (piece for row in rows for piece in sorted(row, key=lambda one: one.centroid.x))
    named = {f"Piece {number}": piece for number, piece in enumerate(ordered, 1)}
    return _found(result, named, parts[~is_piece], f"under {SMALLEST_PIECE_MM2} mm²")


def find_cores(result: Result) -> Found:
    """Name the cores by row and column, from A1 at the top left. Other tissue is numbered."""
    if not (array := microarray_of(piece_outlines(result.store))):
        raise EvsegError(
            f"{result.path}: its tissue does not lie in rows and columns of cores. "
            "Measure it by pieces, or outline the cores yourself."
        )
    others = {f"Off grid {number}": piece for number, piece in enumerate(array.off_grid, 1)}
    crumbs = np.array(array.crumbs, object)
    outlines, notes = _found(result, array.cores | others, crumbs, "too small to be cores")
    if others:
        pieces = counted(len(others), "piece{s}")
        notes.append(f"Outside the rows and columns: {pieces} of tissue, named Off grid.")
    if array.doubts:
        notes += [*array.doubts, "Compare the cores' names with the array's map."]
    return outlines, [" ".join(notes)] if notes else []


def _found(
    result: Result, named_um: dict[str, shapely.Geometry], crumbs: NDArray[np.object_], why: str
) -> Found:
    slide = result.provenance.slide
    whole = shapely.box(0, 0, slide.width, slide.height)
    outlines = [
        Outline(name, area_of(area_of(in_pixels(area, slide)) & whole))
        for name, area in named_um.items()
    ]
    notes = [f"Left out as {why}: {counted(len(crumbs), 'crumb{s}')} of tissue."] * bool(
        len(crumbs)
    )
    return outlines, notes if outlines else [*notes, "No piece of tissue was found."]
