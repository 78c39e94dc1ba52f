"""What the evidence viewer's tabs have in common."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from napari_evseg.evidence.regions import Regions
from napari_evseg.plugin.layers import LayerData, placed_on
from napari_evseg.results.result import Result
from src_models.windows import Box


@dataclass(frozen=True)
class Shown:
    """A result on screen, as it was when its regions were found."""

    result: Result
    layer: Any
    regions: Regions

    def box_of(self, index: int) -> Box:
        """A region's bounds, in the pixels of `layer`."""
        x0, y0, x1, y1 = self.regions.boxes_level0[index]
        y, x = self.result.store.provenance.downsample
        return Box(*np.rint([y0 / y, x0 / x, y1 / y, x1 / x]).astype(int).tolist())

    def frame(self, box: Box, name: str, colour: str) -> LayerData:
        """A rectangle around some of `layer`'s pixels. Not a shape, which would count as drawn."""
        corners = np.array([(0, 0), (0, 1), (1, 1), (1, 0)]) * box.shape + (box.top, box.left) - 0.5
        sides = np.stack([corners, np.roll(corners, -1, axis=0) - corners], axis=1)
        width = max(*box.shape, self.result.store.grid.window) / 120
        look = {"name": name, "edge_color": colour, "edge_width": width, "vector_style": "line"}
        return sides, look | {"opacity": 1} | placed_on(self.layer, 1), "vectors"
