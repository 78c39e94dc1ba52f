"""The formats that the Export step offers."""

from typing import NamedTuple

from napari_evseg.exports.export import Options


class Kind(NamedTuple):
    suffix: str
    options: Options = Options()
    description: str = "The export holds the whole mask, with your marks applied."
    word: str = "tumor"
    """What follows the slide's name in the file's."""


GEOJSON, SHEET = "GeoJSON for QuPath (*.geojson)", "Macrodissection sheet (*.pdf)"
_FIGURE = "The tissue with its mask and tumor bed, over a scale bar and a legend."
KINDS = {
    "OME-Zarr (*.ome.zarr)": Kind(".ome.zarr"),
    "OME-Zarr with the slide (*.ome.zarr)": Kind(".ome.zarr", Options(with_image=True)),
    "OME-Zarr 0.5 (*.ome.zarr)": Kind(".ome.zarr", Options(ngff="0.5")),
    "OME-Zarr 0.5 with the slide (*.ome.zarr)": Kind(
        ".ome.zarr", Options(with_image=True, ngff="0.5")
    ),
    "OME-TIFF mask (*.ome.tif)": Kind(".ome.tif"),
    "SpatialData (*.sdata.zarr)": Kind(".sdata.zarr"),
    "SpatialData with the full slide (*.sdata.zarr)": Kind(".sdata.zarr", Options(with_image=True)),
    GEOJSON: Kind(".geojson"),
    "Table of regions (*.csv)": Kind(".csv"),
    "Web page (*.html)": Kind(".html"),
    "Figure (*.png)": Kind(".png", Options(), _FIGURE, "figure"),
    "Figure with the margin (*.png)": Kind(".png", Options(include=["bands"]), _FIGURE, "figure"),
    SHEET: Kind(
        ".pdf",
        Options(),
        "The section at true size, with a smooth outline of the tumor bed to cut along. "
        "Check the bed in the Measure step first, and print at 100%.",
        "macrodissection",
    ),
}
EXTRAS = {
    "tissue": ("Tissue", "The outline of the tissue"),
    "bed": ("Tumor bed", "The outline from the Measure step"),
    "bands": ("Margin", "The centre, the inner margin and the outer margin"),
    "classes": ("Other tissue", "What is of no taught class. Taught classes are always there"),
    "ignore": ("Ignore areas", "The areas that you marked to ignore"),
    "marks": ("My marks", "The areas that you marked, as you drew them"),
}
