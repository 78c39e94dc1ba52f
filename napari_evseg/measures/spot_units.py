"""From the unit and the frame of a table of spots to the slide's level-0 pixels."""

import csv
import os
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from napari_evseg.measures.spots import Numbers, Spots
from napari_evseg.store.provenance import SlideIdentity
from src_models.errors import EvsegError, cause_of, option

XENIUM_PIXEL_UM = 0.2125
_MAX_MATRIX_BYTES = 10_000
Alignment = str | os.PathLike[str] | ArrayLike


def in_slide_pixels(
    spots: Spots, slide: SlideIdentity, unit: str | None, alignment: Alignment | None
) -> Spots:
    """`alignment` is Xenium Explorer's matrix, which takes the slide's pixels to Xenium's own."""
    flag = option("unit", flag="--spot-unit")
    if unit not in (None, "pixels", "microns"):
        raise EvsegError(f"{spots.source}: {unit} is no unit. Give {flag} pixels or microns.")
    if alignment is None:
        scale = (slide.mpp_x, slide.mpp_y) if unit == "microns" else (1, 1)
        return replace(spots, centres=spots.centres / scale, in_microns=False) if unit else spots
    if not (unit or spots.in_microns):
        raise EvsegError(
            f"{spots.source}: does not state its unit, which an alignment needs. Give {flag} "
            "microns, as Xenium's cells have, or pixels of Xenium's own picture."
        )
    centres = spots.centres / (1 if unit == "pixels" else XENIUM_PIXEL_UM)
    back = np.linalg.inv(_matrix(alignment))
    return replace(spots, centres=centres @ back[:2, :2].T + back[:2, 2], in_microns=False)


def _matrix(alignment: Alignment) -> Numbers:
    source = Path(alignment).expanduser() if isinstance(alignment, str | os.PathLike) else None
    try:
        if source and source.stat().st_size > _MAX_MATRIX_BYTES:
            raise ValueError("it is too long")
        matrix = np.asarray(_numbers_in(source) if source else alignment, float)
        if matrix.shape != (3, 3) or not np.allclose(matrix[2], (0, 0, 1)):
            raise ValueError("it does not have three rows of three numbers, the last being 0,0,1")
        if not np.isfinite(matrix).all() or np.linalg.matrix_rank(matrix[:2, :2]) < 2:
            raise ValueError("it cannot be inverted")
    except (OSError, ValueError) as error:
        raise EvsegError(
            f"{source or 'The alignment'}: cannot be read as a matrix ({cause_of(error)}). "
            "Give the matrix.csv that Xenium Explorer exports when this slide is aligned."
        ) from error
    return matrix


def _numbers_in(path: Path) -> list[list[float]]:
    """A spreadsheet may have saved it again, with semicolons and decimal commas."""
    text = path.read_text(encoding="utf-8-sig")
    separator = next((one for one in ";\t" if one in text), ",")
    rows = csv.reader(text.splitlines(), delimiter=separator)
    numbers = ([float(cell.replace(",", ".")) for cell in row if cell.strip()] for row in rows)
    return list(filter(None, numbers))
