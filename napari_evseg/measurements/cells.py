"""Adding the numbers of cells to measured areas."""

from collections.abc import Sequence
from dataclasses import replace

import shapely

from napari_evseg.annotations.contents import counted, listed, plain_name
from napari_evseg.cells.census import Census, NoCells, take_census
from napari_evseg.measurements.areas import Areas, stroma_classes
from napari_evseg.measurements.shapes import other_classes
from napari_evseg.measurements.within import Outline
from napari_evseg.result.mask import Mask
from napari_evseg.result.result import Result
from src_models.support.progress import Steps, staged


def census_of(
    result: Result, mask: Mask, not_stroma: Sequence[str] = ()
) -> Steps[tuple[Census | None, list[str]]]:
    """Return the cells of a mask, if the result has any to give, and warnings about them."""
    stroma = stroma_classes(Areas.unknown(mask), not_stroma)
    left_out = [kind.code for kind in other_classes(mask) if kind.name not in stroma]
    try:
        census = yield from staged("Classing the cells", take_census(result, mask, left_out))
    except NoCells as cause:
        return None, [str(cause)]
    return census, census.warnings if census else []


def with_cells(census: Census | None, areas: Areas, shape: shapely.Geometry | None) -> Areas:
    """Give the areas of a shape their cells. With no shape, they are the whole slide's."""
    return (
        replace(areas, cells=census.within(shape, areas.tissue_mm2, areas.tumor_mm2))
        if census
        else areas
    )


def thinly_sampled(census: Census | None, held: Sequence[tuple[Outline, Areas]]) -> list[str]:
    """Name the outlines that have tissue, but too few counted fields for an estimate."""
    names = [plain_name(one.name) for one, areas in held if areas.tissue_mm2 and not areas.cells]
    if not (census and names):
        return []
    return [
        f"The sample of cells has too few fields in {counted(len(names), 'outline{s}')} "
        f"({listed(names)}). Count all cells to get numbers there."
    ]
