"""A SpatialData store, written by that project's own library, which is an optional extra.

Its one coordinate system, `global`, is the slide's level-0 pixels, as Space Ranger's positions are.
"""

import tempfile
from pathlib import Path
from typing import Any

import dask.array as da
import numpy as np
import pandas as pd
import shapely
from anndata import AnnData
from geopandas import GeoDataFrame
from spatialdata import SpatialData
from spatialdata.models import Image2DModel, Labels2DModel, ShapesModel, TableModel
from spatialdata.transformations import Scale, set_transformation
from xarray import DataTree

from napari_evseg.exports.contents import ExportContents
from napari_evseg.exports.export import ExportJob, as_first_step
from napari_evseg.exports.geojson import traced_regions
from napari_evseg.exports.ome import levels_in, write_maps, write_picture
from napari_evseg.measurements.record import Measurements
from napari_evseg.result import pyramids
from napari_evseg.result.targets import STAMP_KEY
from src_models.support.progress import Fractions, converted


def write_spatialdata(job: ExportJob) -> Fractions[None]:
    """Write the store. Pyramids go through a temporary OME-Zarr, so no level is computed twice."""
    contents, path, slide, at_level0 = job.contents, job.path, job.slide, job.options.with_image
    measured = yield from as_first_step(contents.measure())
    on_mask, names = contents.result.frame.downsample, [pyramids.TUMOR, pyramids.COVERAGE]
    if contents.mask.legend:
        names.append(pyramids.TISSUE_CLASSES)
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".") as scratch:
        maps, picture = Path(scratch, "maps"), Path(scratch, "picture")
        yield from converted(write_maps(contents, maps), lambda share: share / 4)
        images = {"probability": _raster(levels_in(maps), on_mask, ["probability"])}
        if slide:
            work = write_picture(contents, picture, slide, at_level0=at_level0)
            yield from converted(work, lambda share: (1 + share) / 4)
            scale = (1, 1) if at_level0 else on_mask
            images["slide"] = _raster(levels_in(picture), scale, ["r", "g", "b"])
        labels = {
            name.removeprefix("labels/"): _raster(levels_in(maps, name), on_mask) for name in names
        }
        shapes, tables = _shapes_and_tables(contents, measured)
        yield 0.6
        attrs = {STAMP_KEY: contents.facts()}
        store = SpatialData(images=images, labels=labels, shapes=shapes, tables=tables, attrs=attrs)
        store.write(path, update_sdata_path=False)


def _raster(
    levels: list[Any], scale: tuple[float, float], channels: list[str] | None = None
) -> Any:
    """Return an image, or labels if there are no channels. `scale` is in level-0 pixels."""
    parsed = {}
    for number, level in enumerate(map(da.from_zarr, levels)):
        if channels:
            planes = level if level.ndim == 3 else level[None]
            image = Image2DModel.parse(planes, dims=("c", "y", "x"), c_coords=channels)
        else:
            image = Labels2DModel.parse(level, dims=("y", "x"))
        parsed[f"scale{number}"] = image.to_dataset(name="image")
    pyramid = DataTree.from_dict(parsed)
    set_transformation(pyramid, {"global": Scale(list(scale), ("y", "x"))}, set_all=True)
    return pyramid


def _shapes_and_tables(
    contents: ExportContents, measured: Measurements
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return `zones` and `regions`, each with a table. The library takes no empty element."""
    areas, zones = [], []
    for place, row in zip(measured.places(), measured.rows(), strict=True):
        if not (place.band or place.outline.area.is_empty):
            areas.append(place.outline.area)
            zones.append(row)
    columns = [key for key in zones[0] if key.endswith(("_mm2", "_percent"))]
    shapes, tables = {}, {}
    shapes["zones"], tables["zone_table"] = _annotated(
        "zones",
        areas,
        [{key: row[key] for key in columns} for row in zones],
        [str(row["name"]) for row in zones],
    )
    polygons = {
        index: shapely.Polygon(rings[0], rings[1:])
        for _, finished in traced_regions(contents)
        for index, rings in finished
    }
    regions = [contents.regions.region(index, 0) for index in range(contents.count)]
    if regions:
        keys = "area_mm2", "probability"
        shapes["regions"], tables["table"] = _annotated(
            "regions",
            [polygons[index] for index in range(contents.count)],
            [{key: getattr(region, key) for key in keys} for region in regions],
            [f"Region {region.id}" for region in regions],
        )
    return shapes, tables


def _annotated(
    element: str, areas: list[shapely.Geometry], rows: list[dict[str, Any]], names: list[str]
) -> tuple[Any, Any]:
    """Return shapes that are numbered from 1, and the table of their numbers."""
    ids = np.arange(1, len(areas) + 1)
    shapes = ShapesModel.parse(GeoDataFrame({"name": names}, geometry=areas, index=ids))
    numbers = pd.DataFrame(rows, index=names, dtype=float)
    # The library takes only letters, digits and a few signs in a column's name.
    plain = numbers.columns.str.replace(r"[^\w.-]", "_", regex=True)
    numbers.columns = [
        f"{name}_{at}" if name in plain[:at] else name for at, name in enumerate(plain)
    ]
    table = AnnData(numbers)
    table.obs = table.obs.assign(region=pd.Categorical([element] * len(ids)), instance_id=ids)
    return shapes, TableModel.parse(table, element, "region", "instance_id")
