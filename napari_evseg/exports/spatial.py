"""A SpatialData store, written by that project's own library, which is an optional extra.

Its one coordinate system, `global`, is the slide's level-0 pixels, as Space Ranger's positions are.
"""

import tempfile
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import shapely

from napari_evseg.exports.contents import STAMP_KEY, ExportContents
from napari_evseg.exports.geojson import traced_regions
from napari_evseg.exports.ome import levels_in, write_ome_zarr, write_picture
from napari_evseg.measurements.record import Measurements
from napari_evseg.result import pyramids
from napari_evseg.slides.slide import Slide
from src_models.errors import EvsegError
from src_models.support.progress import Fractions, converted


def check_spatialdata(out: Path) -> None:
    if not find_spec("spatialdata"):
        raise EvsegError(
            f"{out}: SpatialData is written by its own library, which is not installed. "
            'Install it with: pip install "napari-evseg[spatialdata]".'
        )


def write_spatialdata(
    contents: ExportContents,
    path: Path,
    slide: Slide | None,
    measured: Measurements,
    *,
    at_level0: bool,
) -> Fractions[None]:
    """The pyramids are first made as a passing OME-Zarr, so that no level is computed twice."""
    from spatialdata import SpatialData

    on_mask = contents.result.frame.downsample
    names = [
        pyramids.TUMOR,
        pyramids.COVERAGE,
        *[pyramids.TISSUE_CLASSES] * bool(contents.mask.legend),
    ]
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".") as scratch:
        maps, picture = Path(scratch, "maps"), Path(scratch, "picture")
        yield from converted(write_ome_zarr(contents, maps, None, "0.4"), lambda share: share / 4)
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
    """An image, or with no channels labels. Its finest pixel is `scale` level-0 pixels large."""
    import dask.array as da
    from spatialdata.models import Image2DModel, Labels2DModel
    from spatialdata.transformations import Scale, set_transformation
    from xarray import DataTree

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
    """`zones` and `regions`, each with a table. The library takes no element that is empty."""
    bed = measured.bed
    areas = {"slide": shapely.box(0, 0, bed.slide.width, bed.slide.height), "bed": bed.outline}
    areas |= bed.zones
    zones = [row for row in measured.rows() if not areas[str(row["kind"])].is_empty]
    columns = [key for key in zones[0] if key.endswith(("_mm2", "_percent"))]
    shapes, tables = {}, {}
    shapes["zones"], tables["zone_table"] = _annotated(
        "zones",
        [areas[str(row["kind"])] for row in zones],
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
        keys = "area_mm2", "probability", "margin"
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
    """Shapes that are numbered from 1, and the table of their numbers."""
    import pandas as pd
    from anndata import AnnData
    from geopandas import GeoDataFrame
    from spatialdata.models import ShapesModel, TableModel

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
