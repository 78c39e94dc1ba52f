"""The formats of an export. The command, Python, cohorts and the panel all follow this list.

Writers are named and not imported, so that `evseg --help` loads none of their libraries.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import Any

from src_models.errors import EvsegError, option


@dataclass(frozen=True)
class Format:
    """One kind of file that a result can be exported as."""

    name: str
    """What `--format` calls it."""
    title: str
    """What menus and messages call it."""
    suffix: str
    writer: str
    """`module:function`. It takes an `ExportJob`, and yields the fraction that is done."""
    other_suffixes: tuple[str, ...] = ()
    is_folder: bool = False
    shows_slide: bool = False
    """Whether the writer gets the slide, if that can be found."""
    takes_image: bool = False
    """Whether `with_image` adds the slide in full, which must then be found."""
    takes_shapes: bool = False
    """Whether it takes all `EXTRAS`, and can be simplified."""
    takes_min_area: bool = True
    library: str = ""
    """An optional library that the writer needs. Our extra of the same name installs it."""
    description: str = "The export holds the whole mask, with your marks applied."
    variants: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    """Further entries of the panel's menu: the words after the title, and their `Options`."""
    file_word: str = "tumor"
    """What follows the slide's name in the file name that the panel suggests."""
    cohort_infix: str = ""

    @property
    def cohort_suffix(self) -> str:
        """What follows a result's name in a cohort's folder of exports."""
        return self.cohort_infix + self.suffix


FORMATS = [
    Format(
        "ome-zarr",
        "OME-Zarr",
        ".ome.zarr",
        "napari_evseg.exports.ome:write_ome_zarr",
        other_suffixes=(".zarr",),
        is_folder=True,
        takes_image=True,
        variants={
            "with the slide": {"with_image": True},
            "0.5": {"ngff": "0.5"},
            "0.5 with the slide": {"ngff": "0.5", "with_image": True},
        },
    ),
    Format(
        "ome-tiff",
        "OME-TIFF mask",
        ".ome.tif",
        "napari_evseg.exports.ome:write_ome_tiff",
        other_suffixes=(".tif", ".tiff"),
    ),
    Format(
        "spatialdata",
        "SpatialData",
        ".sdata.zarr",
        "napari_evseg.exports.spatial:write_spatialdata",
        is_folder=True,
        shows_slide=True,
        takes_image=True,
        library="spatialdata",
        variants={"with the full slide": {"with_image": True}},
    ),
    Format(
        "geojson",
        "GeoJSON for QuPath",
        ".geojson",
        "napari_evseg.exports.geojson:write_geojson",
        takes_shapes=True,
    ),
    Format(
        "csv",
        "Table of regions",
        ".csv",
        "napari_evseg.exports.table:write_table",
        cohort_infix=".regions",
    ),
    Format("html", "Web page", ".html", "napari_evseg.exports.page:write_page", shows_slide=True),
    Format(
        "png",
        "Figure",
        ".png",
        "napari_evseg.exports.figure:write_figure",
        shows_slide=True,
        description="The tissue with its mask and tumor bed, over a scale bar and a legend.",
        variants={"with the margin": {"include": ["bands"]}},
        file_word="figure",
    ),
    Format(
        "pdf",
        "Macrodissection sheet",
        ".pdf",
        "napari_evseg.exports.sheet:write_sheet",
        shows_slide=True,
        takes_min_area=False,  # A blade takes the small regions too.
        description="The section at true size, with a smooth outline of the tumor bed to cut "
        "along. Check the bed in the Measure step first, and print at 100%.",
        file_word="macrodissection",
    ),
]

EXTRAS = {
    "tissue": ("Tissue", "The outline of the tissue"),
    "bed": ("Tumor bed", "The outline from the Measure step"),
    "front": ("Front", "The invasive front, as lines"),
    "bands": ("Margin", "The centre, the inner margin and the outer margin"),
    "classes": ("Other tissue", "What is of no named class. Named classes are always there"),
    "ignore": ("Ignore areas", "The areas that you marked to ignore"),
    "marks": ("My marks", "The areas that you marked, as you drew them"),
}
"""The shapes that `--include` adds to the tumor, each with the panel's label and tooltip."""


def format_named(name: str) -> Format:
    """Return the format that `--format` calls `name`."""
    for format_ in FORMATS:
        if format_.name == name:
            return format_
    raise EvsegError(f"{name}: is not a format. Choose from: {name_list()}, none.")


def suffixes() -> dict[str, Format]:
    """Return the format of every suffix that names one."""
    return {
        end: format_ for format_ in FORMATS for end in (format_.suffix, *format_.other_suffixes)
    }


def format_at(path: PurePath) -> Format | None:
    """Return the format that a path's suffix names, if any. The longest suffix counts."""
    matching = [suffix for suffix in suffixes() if path.name.lower().endswith(suffix)]
    return suffixes()[max(matching, key=len)] if matching else None


def name_list() -> str:
    """List the formats' names, for a help text or a message."""
    return ", ".join(format_.name for format_ in FORMATS)


def suffix_list() -> str:
    """List the formats' suffixes with their titles, for a help text or a message."""
    *first, last = (f"{format_.suffix} ({format_.title})" for format_ in FORMATS)
    return f"{', '.join(first)} or {last}"


def extras_in(texts: Iterable[str]) -> set[str]:
    """Return the `EXTRAS` that a user has named, with commas or spaces between them."""
    names = {name for text in texts for name in text.lower().replace(",", " ").split()}
    if unknown := sorted(names - {*EXTRAS, "all"}):
        raise EvsegError(
            f"{unknown[0]}: cannot be included. Give {option('include')} any of: "
            f"{', '.join(EXTRAS)}, or all."
        )
    return set(EXTRAS) if "all" in names else names
