"""What napari's File menu calls to open slides, results and annotations, and to save a result."""

import os
from collections import defaultdict
from collections.abc import Callable
from itertools import cycle
from pathlib import Path
from typing import Any

import napari
import numpy as np
import shapely
from napari.utils import notifications

from napari_evseg.annotations.contents import Frame
from napari_evseg.annotations.files import SUFFIXES, read_annotation_file
from napari_evseg.app.qt.layers.geometry import (
    MIN_AREA,
    LayerData,
    is_slide,
    placed_on,
    prepare_for_layers,
    source_of,
)
from napari_evseg.app.qt.layers.looks import result_layers, slide_layer
from napari_evseg.app.qt.widgets import with_progress
from napari_evseg.app.workspace.opening import open_path
from napari_evseg.exports.export import Exported, Options, export_result
from napari_evseg.result.library import is_result
from napari_evseg.result.result import Result
from napari_evseg.slides import sample
from napari_evseg.slides.location import locate
from napari_evseg.slides.opening import is_slide_folder
from napari_evseg.slides.slide import Slide
from napari_evseg.slides.tiles import owner_of
from src_models.errors import EvsegError
from src_models.support.outputs import InTheWay
from src_models.support.progress import Progress, Steps

MAX_SHAPES, MAX_VERTICES, MAX_CLASSES = 20_000, 1_000_000, 16
_COLOURS = ("#ffd000", "#00b0ff", "#ff5030", "#a060ff", "#00d0b0", "#ff70d0")

Paths = str | list[str]


def place_for_annotations() -> tuple[Frame, dict[str, Any]]:
    """Return the frame and the transform of the selected slide, or else of the topmost."""
    viewer = napari.current_viewer()
    layers = [*viewer.layers, *viewer.layers.selection] if viewer else []
    if not (slides := [layer for layer in layers if is_slide(layer) and layer.visible]):
        return Frame(), {}
    source = source_of(slides[-1])
    return Frame.of(source) if isinstance(source, Slide) else Frame(), placed_on(slides[-1], 1)


def annotation_layers(path: Path, frame: Frame, place: dict[str, Any]) -> Steps[list[LayerData]]:
    """Read an annotation file as shapes layers, with a layer for each class."""
    yield Progress("Reading annotations")
    file = read_annotation_file(path, frame)
    annotations = file.annotations
    areas = [shape.area for shape in annotations]
    shapes, vertices = shapely.get_num_geometries(areas), shapely.get_num_coordinates(areas)
    if shapes.sum() > MAX_SHAPES or vertices.sum() > MAX_VERTICES:
        raise EvsegError(
            f"{path}: has over {MAX_SHAPES:,} shapes or {MAX_VERTICES:,} vertices, too many for a "
            "shapes layer. Give it to `evseg segment --region`, or export fewer."
        )
    names = [
        shape.names.group if shape.label or shape.names.aliases else "" for shape in annotations
    ]
    has_few_classes = len(set(names)) <= MAX_CLASSES
    classes: dict[str, list[shapely.Polygon]] = defaultdict(list)
    for name, area in zip(names, areas, strict=True):
        classes[name if has_few_classes else ""] += shapely.get_parts(area).tolist()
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
    """Join a polygon's rings into one path. napari knows a hole by an edge that is walked twice."""
    shell, *holes = map(shapely.get_coordinates, shapely.get_rings(polygon))
    walks = [part for hole in holes for part in (hole, shell[:1])]
    return np.vstack([shell, *walks])[:-1, ::-1] - 0.5


def get_reader(path: Paths) -> Callable[[Paths], list[LayerData]] | None:
    """Return a reader, unless one of the paths is a folder that is no slide and no result."""
    folders = filter(Path.is_dir, map(Path, _listed(path)))
    if not all(is_result(folder) or is_slide_folder(folder) for folder in folders):
        return None
    return lambda paths: [layer for path in _listed(paths) for layer in _read(path)]


def read_sample() -> list[LayerData]:
    return with_progress(sample.NAME, _layers(None))


def _read(path: str) -> list[LayerData]:
    if path.lower().endswith(SUFFIXES):
        reading = annotation_layers(Path(path), *place_for_annotations())
        return with_progress(Path(path).name, reading)
    return with_progress(locate(path).name, _layers(path))


def _layers(path: str | None) -> Steps[list[LayerData]]:
    prepare_for_layers()
    slide, result = yield from open_path(path)
    return [*([slide_layer(slide)] if slide else []), *(result_layers(result) if result else [])]


def _listed(paths: Paths) -> list[str]:
    return [os.fspath(path) for path in (paths if isinstance(paths, list) else [paths])]


def write_layers(path: str, layers: list[LayerData], ngff: str = "0.4") -> list[str]:
    """Export the result that the layers show, with the slide too if its layer is among them."""
    owners = [owner_of(data[0] if look.get("multiscale") else data) for data, look, _ in layers]
    ours = [
        (owner, look)
        for owner, (_, look, _) in zip(owners, layers, strict=True)
        if isinstance(owner, Result)
    ]
    if len({result.path for result, _ in ours}) != 1:
        raise EvsegError(f"{path}: EvSeg saves one result. Select its tumor layer, and save that.")
    with_image = any(
        look.get("rgb") or isinstance(owner, Slide)
        for owner, (_, look, _) in zip(owners, layers, strict=True)
    )
    min_area_mm2 = max(look["metadata"].get(MIN_AREA, 0) for _, look in ours)
    options = Options(
        min_area_mm2=min_area_mm2, with_image=with_image, ngff=ngff, slides=_open_slides()
    )
    exported = _export(ours[0][0], Path(path), options)
    for warning in exported.warnings:
        notifications.show_warning(warning.replace("<", "‹"))
    return [path]


def write_layers_05(path: str, layers: list[LayerData]) -> list[str]:
    return write_layers(path, layers, "0.5")


def _export(result: Result, path: Path, options: Options) -> Exported:
    try:
        return with_progress(path.name, export_result(result, path.absolute(), options))
    except InTheWay as refusal:  # napari does not tell whether anyone has agreed to replace it.
        remedy = "Choose another name, or replace it from the Export step."
        raise EvsegError(f"{refusal.finding} {remedy}") from None


def _open_slides() -> list[str]:
    """List where the viewer's slides are now, which may not be where a result remembers them."""
    viewer: Any = napari.current_viewer()
    found = [
        source.path if isinstance(source := source_of(layer), Slide) else layer.source.path
        for layer in (viewer.layers if viewer else ())
    ]
    return [os.fspath(path) for path in found if path]
