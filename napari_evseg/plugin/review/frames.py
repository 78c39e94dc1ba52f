"""A frame around a part of the slide."""

from typing import Any

import numpy as np

from napari_evseg.plugin.layers.geometry import placed_on
from src_models.windows import Box


def frame_around(mask: Any, box: Box, name: str) -> tuple[Any, dict[str, Any], str]:
    """A layer that frames a box of the `mask` layer's pixels.

    It is made of vectors, since a shape would count as an area that the user has drawn.
    """
    corners = np.array([(0, 0), (0, 1), (1, 1), (1, 0)]) * box.shape + (box.top, box.left) - 0.5
    sides = np.stack([corners, np.roll(corners, -1, axis=0) - corners], axis=1)
    look = {"name": name, "edge_color": "cyan", "edge_width": 2, "vector_style": "line"}
    return sides, look | {"opacity": 1} | placed_on(mask, 1), "vectors"
