"""An annotation file as shapes layers, one for each class."""

from collections import defaultdict
from itertools import cycle
from pathlib import Path
from typing import Any

import napari
import numpy as np
import shapely
from napari.utils import notifications

from napari_evseg.plugin.layers.geometry import placed_on
from napari_evseg.plugin.layers.sources import LayerData, is_slide, source_of
from napari_evseg.shapes.annotations import read_annotation_file
from napari_evseg.shapes.frame import Frame
from napari_evseg.slides.slide import Slide
from src_models.errors import EvsegError
from src_models.support.progress import Progress, Steps

MAX_SHAPES, MAX_VERTICES, MAX_CLASSES = 20_000, 1_000_000, 16
_COLOURS = ("#ffd000", "#00b0ff", "#ff5030", "#a060ff", "#00d0b0", "#ff70d0")


def place_for_annotations() -> tuple[Frame, dict[str, Any]]:
    """The frame and the transform of the selected slide, or else of the topmost."""
    viewer = napari.current_viewer()
    layers = [*viewer.layers, *viewer.layers.selection] if viewer else []
    if not (slides := [layer for layer in layers if is_slide(layer) and layer.visible]):
        return Frame(), {}
    source = source_of(slides[-1])
    return Frame.of(source) if isinstance(source, Slide) else Frame(), placed_on(slides[-1], 1)


def annotation_layers(path: Path, frame: Frame, place: dict[str, Any]) -> Steps[list[LayerData]]:
    yield Progress("Reading annotations")
    file = read_annotation_file(path, frame)
    annotations = file.annotations
    areas = [one.area for one in annotations]
    shapes, vertices = shapely.get_num_geometries(areas), shapely.get_num_coordinates(areas)
    if shapes.sum() > MAX_SHAPES or vertices.sum() > MAX_VERTICES:
        raise EvsegError(
            f"{path}: has over {MAX_SHAPES:,} shapes or {MAX_VERTICES:,} vertices, too many for a "
            "shapes layer. Give it to `evseg segment --region`, or export fewer."
        )
    names = [one.names.group if one.label or one.names.aliases else "" for one in annotations]
    has_few_classes = len(set(names)) <= MAX_CLASSES
    classes: dict[str, list[shapely.Polygon]] = defaultdict(list)
    for name, area in zip(names, areas, strict=True):
        classes[name * has_few_classes] += shapely.get_parts(area).tolist()
    # napari shows only the first words until the notice is unfolded.
    account = " ".join([*file.warnings, file.what_was_read(), f"The file is {path.name}."])
    if not has_few_classes:
        account += f" There are over {MAX_CLASSES} classes, so all are shown in one layer."
    tell = notifications.show_warning if file.warnings else notifications.show_info
    tell(account.replace("<", "‹"))  # Or napari would take a class's name for HTML.
    look = place | {"shape_type": "polygon", "edge_width": 0, "opacity": 0.4}
    look["metadata"] = {"annotations": account}
    return [
        (
            [_as_path(polygon) for polygon in polygons],
            look | {"name": f"{path.stem} {name}".strip(), "face_color": colour},
            "shapes",
        )
        for (name, polygons), colour in zip(classes.items(), cycle(_COLOURS))
    ]


def _as_path(polygon: shapely.Polygon) -> np.ndarray:
    """napari finds a hole by the edge to it that is walked both ways."""
    shell, *holes = map(shapely.get_coordinates, shapely.get_rings(polygon))
    walks = [part for hole in holes for part in (hole, shell[:1])]
    return np.vstack([shell, *walks])[:-1, ::-1] - 0.5
