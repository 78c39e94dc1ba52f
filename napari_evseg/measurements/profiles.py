"""Plots of what each band holds, against its distance from the invasive front."""

import numpy as np

from napari_evseg.measurements.colours import kept_apart
from napari_evseg.measurements.plots import Plot, Series
from napari_evseg.measurements.record import Measurements
from napari_evseg.measurements.shapes import other_classes
from napari_evseg.measurements.spot_fit import Numbers
from napari_evseg.result.records.classes import OTHER_CLASS, TUMOR_CLASS
from napari_evseg.result.tissue import percent

NO_PLOT = "There is no invasive front, so nothing is plotted against the distance from it."
_DISTANCE = "µm from the front (negative in the tumor)"
_PAPER, _TUMOR_ON_PAPER, _SPOTS_RGB = (255, 255, 255), (0, 170, 0), (40, 40, 40)
_CELLS_ON_PAPER = {"tumor": (215, 160, 0), "lymphocyte": (0, 160, 190), "other": (125, 125, 125)}
_LEAST_TISSUE_MM2 = 0.002  # Two cells of the tissue map. A share of less would be noise.


def profile_plots(measured: Measurements, spots_um: Numbers | None = None) -> list[Plot]:
    """Plot the shares of area, and the density of any spots at these distances from the front."""
    if not (bands := measured.front.bands):
        return []
    held, middles = measured.in_bands, [(band.from_um + band.to_um) / 2 for band in bands]
    tissue = [mm2 if (mm2 := areas.tissue_mm2 or 0) >= _LEAST_TISSUE_MM2 else 0 for areas in held]
    named = {kind.name: kind.rgb for kind in other_classes(measured.mask) if kind != OTHER_CLASS}
    shares = []
    for name, rgb in kept_apart({TUMOR_CLASS.name: _TUMOR_ON_PAPER} | named, [_PAPER]).items():
        parts = (areas.classes_mm2.get(name, areas.tumor_mm2) for areas in held)
        shares.append(Series(name, rgb, middles, list(map(percent, parts, tissue))))
    plots = [Plot(_DISTANCE, "% of the tissue's area", shares)]
    if measured.census:
        series = []
        for name, rgb in _CELLS_ON_PAPER.items():
            found = [
                areas.cells.density(name) if areas.cells and mm2 else None
                for areas, mm2 in zip(held, tissue, strict=True)
            ]
            values = [one.value if one else None for one in found]
            intervals = [(one.low, one.high) if one else None for one in found]
            series.append(Series(f"{name.capitalize()} cells", rgb, middles, values, intervals))
        plots.insert(0, Plot(_DISTANCE, "Cells per mm² of tissue", series))
    if spots_um is not None:
        edges = [bands[0].from_um, *(band.to_um for band in bands)]
        counts = np.histogram(spots_um[np.isfinite(spots_um)], edges)[0].tolist()
        densities = [
            count / mm2 if mm2 else None for count, mm2 in zip(counts, tissue, strict=True)
        ]
        spots = Series("Your spots", _SPOTS_RGB, middles, densities)
        plots.append(Plot(_DISTANCE, "Spots per mm² of tissue", [spots]))
    return plots
