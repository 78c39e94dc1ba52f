"""Storing cells that the user already has, in place of the detector's."""

import os
import re
from collections import Counter
from collections.abc import Mapping
from itertools import compress
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np

from napari_evseg.annotations.contents import class_key, counted, listed, plain_name
from napari_evseg.annotations.files import refuse_other_formats
from napari_evseg.cells.estimates import CLASSES
from napari_evseg.cells.files import SUFFIXES, GivenCells, read_cells
from napari_evseg.cells.sampling import tissue_squares
from napari_evseg.measurements.spot_tables import SpotTable, as_frame
from napari_evseg.measurements.within import units_hint
from napari_evseg.result.nuclei import COUNTED, NUCLEUS, Kind, Plan
from napari_evseg.result.records.provenance import SlideIdentity
from napari_evseg.result.result import Result
from src_models.errors import EvsegError, option
from src_models.support.progress import Progress, Steps

_KINDS = dict(zip(CLASSES, (Kind.EPITHELIAL, Kind.LYMPHOCYTE, Kind.STROMAL), strict=True))
_UNCLASSED = (
    r"|nucle(i|us)|cells?|detection|path\w+object|unclassified|positive|negative|[\d.+]+|nan?"
)
_MEANINGS = {
    "other": r"\b(non|not|benign|normal|endothel|stroma)|fibro|macroph",
    "lymphocyte": r"lymph|immun|inflam|\b(s?tils?|[tb][ -]?cells?)\b",
    "tumor": r"tumor|neopla|epithel|cancer|carcinom|malignan",
}
"""What class names mean. The first that fits counts."""
_CLASS_HEADINGS = "classification", "class", "cell type", "cell_type", "type", "name"
_MOSTLY_TISSUE, _LEAST_COVERED, _MOST_OFF = 12, 0.5, 0.1


def import_cells(
    result: Result, source: Any, classes: Mapping[str, str] | None = None
) -> Steps[list[str]]:
    """Store the cells of a file, a pandas table or an array, and return what the user should know.

    `classes` says which of `CLASSES` a class name of the source means.
    """
    yield Progress("Reading the cells")
    store, slide = result.nuclei, result.provenance.slide
    path = Path(source).expanduser() if isinstance(source, str | os.PathLike) else None
    called = path or "The table of cells"
    if unknown := set((classes or {}).values()) - set(CLASSES):
        raise EvsegError(f"{called}: {listed(unknown)} is no class. Give {listed(CLASSES)}.")
    if path and path.suffix.lower() in (".qpdata", ".qpproj"):
        refuse_other_formats(path)
    is_table = not path or path.name.lower().endswith((".csv.gz", ".tsv.gz", ".txt.gz"))
    if path and not is_table and path.suffix.lower() in SUFFIXES:
        given = read_cells(path, slide)
    else:
        given = _from_table(path or source, slide)
    if not len(given.places):
        raise EvsegError(f"{called}: holds no cells. Export the detections, not the annotations.")
    is_on = ((given.places >= 0) & (given.places < (slide.width, slide.height))).all(1)
    off = counted(int((~is_on).sum()), "cell{s}")
    if 1 - is_on.mean() > _MOST_OFF:
        raise EvsegError(f"{called}: has {off} off the slide. {units_hint(slide)}")
    meanings = {name: _meaning(name, classes or {}) for name in set(given.names)}
    # A cell of no class is left to the mask.
    kinds = {name: _KINDS[meaning or "tumor"] for name, meaning in meanings.items()}
    nuclei = np.empty(len(given.places), NUCLEUS)
    nuclei["kind"] = [kinds[name] for name in given.names] or Kind.EPITHELIAL
    nuclei, places = nuclei[is_on], given.places[is_on]
    nuclei["x"], nuclei["y"] = places.T
    columns, rows = (places // store.side).astype(int).T
    nuclei["field"] = rows * store.grid.right + columns

    has_cells, tissue = np.zeros(store.grid.shape, bool), tissue_squares(result)
    has_cells[rows, columns] = True
    is_full, warnings = tissue >= _MOSTLY_TISSUE, []
    if is_full.any() and (covered := has_cells[is_full].mean()) < _LEAST_COVERED:
        warnings.append(
            f"The imported cells lie on only {covered:.0%} of the tissue. The rest counts as "
            "empty, so densities hold only where the cells were detected."
        )
    if not any(meanings.values()):
        warnings.append(
            "The imported cells have no classes, so all within the mask count as tumor, and "
            "lymphocytes are not told apart."
        )
    plan = Plan(
        imported=plain_name(path.name) if path else "a table",
        has_classes="lymphocyte" in meanings.values(),
        warnings=tuple(warnings),
    ).with_weights((has_cells | (tissue > 0)).astype(np.int32))
    with store.locked():
        for done, tile in enumerate(store.tiles):
            if tile.left == 0:
                yield Progress("Storing the cells", done / len(store.tiles))
                in_row = np.flatnonzero((rows >= tile.top) & (rows < tile.bottom))
            own = in_row[(columns[in_row] >= tile.left) & (columns[in_row] < tile.right)]
            if len(own) or tissue[tile.slices].any():
                store.write_tile(plan, tile, np.full(tile.shape, COUNTED, np.uint8), nuclei[own])
        store.write_plan(plan)
    notes = [*given.notes, *([f"Left out, as off the slide: {off}."] if not is_on.all() else [])]
    if read := [
        f"{plain_name(name)} as {meanings[name] or 'no class'} ({count:,})"
        for name, count in Counter(given.names).most_common(12)
        if name
    ]:
        notes.append(f"Read {', '.join(read)}. Change that with {option('classes')}.")
    return notes


def _meaning(name: str, given: Mapping[str, str]) -> str | None:
    """Return which of `CLASSES` a name means, or None if it names no kind of cell."""
    key = class_key(name)
    if chosen := [meaning for other, meaning in given.items() if class_key(other) == key]:
        return chosen[0]
    if re.fullmatch(_UNCLASSED, key):
        return None
    if re.search(r"\btils?\b|lymphoc", key) and not key.startswith("no"):  # As "Stromal TILs".
        return "lymphocyte"
    return next((meaning for meaning, words in _MEANINGS.items() if re.search(words, key)), "other")


def _from_table(source: Any, slide: SlideIdentity) -> GivenCells:
    """Read a table with x and y, such as QuPath's measurements of one image or of a project."""
    spots = SpotTable(source).read() if isinstance(source, Path) else as_frame(source)[1]
    places = spots.centres / ((slide.mpp_x, slide.mpp_y) if spots.in_microns else 1)
    names = next(filter(None, map(spots.column, _CLASS_HEADINGS)), [])
    kept = np.ones(len(places), bool)
    if images := spots.column("image"):  # QuPath's, which counts from the scanned area's corner.
        places, stem = places + slide.origin, PureWindowsPath(slide.name).stem
        if len(all_images := set(images)) > 1:
            ours = {name for name in all_images if re.match(rf"{re.escape(stem)}(\.| - |$)", name)}
            if len(ours) != 1:
                raise EvsegError(
                    f"{spots.source}: has the cells of several images, and "
                    f"{len(ours) or 'none'} of them are named {stem}. Export one image alone."
                )
            kept = np.array([image in ours for image in images])
    if objects := spots.column("object type"):
        kept &= [kind.lower() in ("cell", "detection") for kind in objects]
    return GivenCells(places[kept], list(compress(names, kept)))
