"""Reading the annotation files of QuPath, ASAP, ImageScope, HALO and NDP.view."""

from __future__ import annotations

import gzip
import json
import os
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING
from xml.etree import ElementTree
from zlib import error as ZlibError

import shapely

from napari_evseg.annotations.collector import ShapeCollector
from napari_evseg.annotations.contents import AnnotationFile, Frame, Omission, united
from napari_evseg.annotations.geojson import read_qupath
from napari_evseg.annotations.outlines import Tangled
from napari_evseg.annotations.xml_formats import read_asap, read_layers, read_ndpa
from src_models.errors import EvsegError, cause_of

if TYPE_CHECKING:
    from napari_evseg.slides.slide import Slide

MAX_BYTES, MAX_VERTICES, MAX_XML_DEPTH = 256 * 2**20, 10_000_000, 12
_XML_SUFFIXES = (".xml", ".ndpa", ".annotations")
SUFFIXES = (".geojson", ".json", ".geojson.gz", ".json.gz", *_XML_SUFFIXES)
_XML_READERS = {"ASAP_Annotations": read_asap, "Annotations": read_layers, "annotations": read_ndpa}
_OTHER_FORMATS = {
    ".qpdata": "In QuPath, choose File > Export objects as GeoJSON.",
    ".qpproj": "In QuPath, open each image and choose File > Export objects as GeoJSON.",
    ".roi": "Import it into QuPath, and export it from there as GeoJSON.",
    **dict.fromkeys(
        (".csv", ".tsv", ".xlsx"),
        "A table of corners does not say in which frame it counts. Export the outlines as GeoJSON, "
        "in level-0 pixels of the slide.",
    ),
    ".mld": "Convert Visiopharm's file to GeoJSON first.",
}
_MACHINE_MADE = {Omission.DETECTION, Omission.ANALYSIS, Omission.CORE}
_MALFORMED = (
    *(EOFError, ZlibError, gzip.BadGzipFile, ElementTree.ParseError, shapely.errors.ShapelyError),
    *(ValueError, TypeError, LookupError, AttributeError, RecursionError, OverflowError),
)


class OffTheSlide(EvsegError):
    """All the shapes of an annotation file lie outside the slide."""


def read_annotation_file(
    path: str | os.PathLike[str],
    slide: Slide | Frame,
    *,
    as_labels: bool = False,
    as_lines: bool = False,
    remedy: str = "Outline an area, and export it again.",
    dab_microns: float = 0,
) -> AnnotationFile:
    """Read a file's areas onto a slide, and account for the rest. A file with no area is refused.

    Detections and analysis layers are a program's work, so they are never read `as_labels`.
    Otherwise they are read where the file holds nothing else. With `dab_microns`, points and open
    lines are areas of that width. `as_lines` asks for `open_lines`, and refuses no file for
    lacking areas.
    """
    path = Path(path).expanduser()
    frame = slide if isinstance(slide, Frame) else Frame.of(slide)
    try:
        read_into = _parse(path)
        shapes = ShapeCollector(path, frame, dab_microns=dab_microns)
        shapes.keeps_lines = as_lines
        read_into(shapes)
        file = shapes.finished()
        if as_lines:
            return file
        reasons = {reason for reason, _ in file.left_out}
        if not file.annotations and not as_labels and reasons & _MACHINE_MADE:
            read_into(shapes := ShapeCollector(path, frame, with_machine_made=True))
            shapes.notes.append("The file holds no drawn outline, so a program's shapes are used.")
            file = shapes.finished()
    except Tangled as error:
        raise EvsegError(f"{path}: {error}. Draw it again, or export less.") from error
    except _MALFORMED as error:
        raise EvsegError(
            f"{path}: cannot be read as annotations ({_cause(error)}). "
            "Export them again from QuPath as GeoJSON, or from ASAP, ImageScope, HALO or NDP.view."
        ) from error
    except OSError as error:
        raise EvsegError(
            f"{path}: cannot be read ({cause_of(error)}). Check the path and its permissions."
        ) from error
    if file.annotations:
        return file
    if any(reason is Omission.OUTSIDE for reason, _ in file.left_out):
        raise OffTheSlide(
            f"{path}: its shapes lie outside {Path(str(frame.slide)).name}. "
            "Give the annotations of that slide."
        )
    raise EvsegError(
        " ".join([f"{path}: holds no closed shape that a person drew.", *file.warnings, remedy])
    )


def read_region(
    path: str | os.PathLike[str], slide: Slide | Frame, say: Callable[[str], None] | None = None
) -> shapely.Geometry:
    """Read all of a file's areas as one geometry, as x and y in level-0 pixels.

    `say` is told what was read. Without it, what was left out is a Python warning.
    """
    file = read_annotation_file(path, slide)
    if say:
        say(f"{path}: {file.summary()}".replace("²", "2"))
    elif file.warnings:
        warnings.warn(" ".join([f"{path}:", *file.warnings]), stacklevel=3)
    return united([annotation.area for annotation in file.annotations])


def refuse_other_formats(path: str | os.PathLike[str]) -> None:
    """Raise an `EvsegError` that says what to do with a known format that we cannot read."""
    if remedy := _OTHER_FORMATS.get(Path(path).suffix.lower()):
        raise EvsegError(f"{path}: is a kind of annotation file that cannot be read. {remedy}")


def _parse(path: Path) -> Callable[[ShapeCollector], None]:
    """Parse a file, and return the function that adds its shapes to a collector."""
    refuse_other_formats(path)
    with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rb") as file:
        data = file.read(MAX_BYTES + 1)
    is_xml = path.suffix.lower() in _XML_SUFFIXES
    items = data.count(b"<") - data.count(b"</") if is_xml else data.count(b"[")
    if len(data) > MAX_BYTES or items > MAX_VERTICES:
        raise EvsegError(
            f"{path}: has more than {MAX_BYTES >> 20} MB or {MAX_VERTICES:,} vertices. "
            "Export the annotations alone, without detected cells."
        )
    if not is_xml:
        return partial(read_qupath, json.loads(data))
    root = ElementTree.fromstring(data)
    if root.tag not in _XML_READERS:
        raise ValueError(f"it starts with <{root.tag}>")
    if root.find("/".join("*" * MAX_XML_DEPTH)) is not None:
        raise RecursionError
    return partial(_XML_READERS[root.tag], root)


def _cause(error: BaseException) -> str:
    if isinstance(error, RecursionError):
        return "it is nested too deeply"
    if isinstance(error, json.JSONDecodeError):
        return f"it is not GeoJSON from line {error.lineno} on"
    return f"it lacks {error}" if isinstance(error, KeyError) else cause_of(error)[:120]
