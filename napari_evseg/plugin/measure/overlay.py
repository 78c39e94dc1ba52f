"""The bed, its margin and the measured outlines on the canvas, as thin lines at any zoom."""

from typing import Any

import numpy as np
import shapely
from napari.utils.colormaps import Colormap
from PIL import Image, ImageDraw

from napari_evseg.measures.bed import BAND_RGB, BED_RGB
from napari_evseg.measures.record import Measurements
from napari_evseg.plugin.layers import geometry
from napari_evseg.plugin.layers.marks import lazy_pyramid
from napari_evseg.plugin.layers.sources import LayerData
from napari_evseg.results.result import Result
from napari_evseg.shapes.account import plain_name
from src_models.windows import Box, Pixels

_COLOURS = BAND_RGB, (0, 0, 0), BED_RGB, BED_RGB
"""Of the bands, the outlines, the diameter and the bed."""
_WIDTHS = 4, 4, 3, 6
_MOST_NAMES = 1000


def lines_layer(result: Result, measured: Measurements, mask_layer: Any) -> LayerData:
    bed = measured.bed
    outlines = [outline.area for outline, _ in measured.within]
    kinds = _rings([bed.centre, bed.grown]), _rings(outlines), [bed.diameter], _rings([bed.outline])
    trees = [
        shapely.STRtree(shapely.transform(lines, lambda at: result.frame.to_mask(at)[:, ::-1]))
        for lines in kinds
    ]

    def draw(level: int, box: Box) -> Pixels:
        tile, near = Image.new("L", box.shape[::-1]), box.grown(max(_WIDTHS)).scaled(2**level)
        pen, bounds = ImageDraw.Draw(tile), (near.left, near.top, near.right, near.bottom)
        for value, (tree, width) in enumerate(zip(trees, _WIDTHS, strict=True), 1):
            lines = tree.geometries[tree.query(shapely.box(*bounds))]
            for line in shapely.get_parts(shapely.clip_by_rect(lines, *bounds)):
                points = shapely.get_coordinates(line) / 2**level - (box.left, box.top)
                pen.line(points.ravel().tolist(), value, width, joint="curve")
        return np.asarray(tile)

    table = [(0, 0, 0, 0), *((*np.divide(rgb, 255), 1) for rgb in _COLOURS)]
    steps = [0, *((np.arange(len(_COLOURS)) + 0.5) / len(_COLOURS)), 1]
    look = {
        "name": "tumor bed",
        "colormap": Colormap(table, name="evseg bed", controls=steps, interpolation="zero"),
        "contrast_limits": (0, len(_COLOURS)),
        "multiscale": True,
        "cache": False,
    }
    return lazy_pyramid(result, draw), look | geometry.placed_on(mask_layer, 1), "image"


def names_layer(result: Result, measured: Measurements, mask_layer: Any) -> LayerData | None:
    """Each outline's name, so that its row can be found."""
    outlines = [outline for outline, _ in measured.within]
    if not 0 < len(outlines) <= _MOST_NAMES:
        return None
    places = shapely.get_coordinates(shapely.point_on_surface([one.area for one in outlines]))
    look = {
        "name": "outline names",
        "features": {"name": [plain_name(one.name) for one in outlines]},
        "text": {"string": "name", "color": "black", "size": 12},
        "face_color": "transparent",
        "border_color": "transparent",
    }
    return result.frame.to_mask(places) - 0.5, look | geometry.placed_on(mask_layer, 1), "points"


def _rings(areas: list[shapely.Geometry]) -> Any:
    return shapely.get_rings(shapely.get_parts(np.array(areas, object)))
