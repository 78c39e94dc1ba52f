"""The edits that a person makes to a result."""

from collections.abc import Iterable, Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal

import numpy as np
import shapely
from numpy.typing import NDArray
from scipy import ndimage

from napari_evseg.annotations.geometry import area_of, extent_of, outline, rasterise
from napari_evseg.result import ngff
from napari_evseg.result.classes import (
    BACKGROUND,
    FIRST_TISSUE,
    IGNORE,
    Erased,
    Label,
    check_class_count,
)
from napari_evseg.result.derive import refresh
from napari_evseg.result.errors import Damaged
from napari_evseg.result.files import write_file
from napari_evseg.result.frames import Point
from napari_evseg.result.log import (
    SETTINGS_COUNT,
    Change,
    Entry,
    as_bytes,
    keep_beside,
    log_of,
    readable_lines,
)
from napari_evseg.result.mask import Cell, Mask
from napari_evseg.result.store.store import Store, locked
from src_models.errors import EvsegError
from src_models.windows import Box

# The edits that a person makes. Each is saved as geometry before anything is drawn.

Verdict = Label | Erased | Literal["reviewed"]
_TILE = 512


def mark_area(
    store: Store, area: shapely.Geometry, verdict: Verdict, tool: str, tissue: str | None = None
) -> None:
    """Save an edit that gives an area, as x and y in level-0 pixels, a class.

    The verdict `reviewed` fixes the mask there as it is now, and `erased` gives the area back to
    the model. `tool` is noted in the log. `tissue` names the class of an area that is not tumor.
    """
    slide = store.provenance.slide
    area = area_of(area_of(area) & shapely.box(0, 0, slide.width, slide.height))
    if area.is_empty:
        raise EvsegError("That shape encloses no part of the slide.")
    if verdict == "erased":
        marks = (one.area for one in store.log.read().changes if one.label != "erased")
        if not any(map(area.intersects, marks)):
            raise EvsegError("There is no mark of yours there. To remove tumor, mark it Not tumor.")
    if verdict != "reviewed":
        save(store, tool, [Change.of(verdict, area, tissue)])
    elif changes := list(confirmed(Mask(store), area)):
        save(store, tool, changes)
    else:
        raise EvsegError("Nothing there has been segmented, so there is no mask to confirm.")


def mark_region(
    store: Store, x: float, y: float, verdict: Verdict, tissue: str | None = None
) -> None:
    """Save an edit that gives the whole tumor region at a point in level-0 pixels a class."""
    parts = trace_region(Mask(store), Point(x, y))
    label: Label | Erased = "tumor" if verdict == "reviewed" else verdict
    save(store, "region", [Change.of(label, part, tissue) for part in parts])


def trace_region(mask: Mask, point: Point) -> list[shapely.Geometry]:
    """The outline of the tumor region at a point, in pieces, as x and y in level-0 pixels."""
    pixel = Box.cell(*mask.store.frame.pixel_at(point)) & mask.store.grid.image
    if not all(pixel.shape) or not mask.read(pixel).all():
        raise EvsegError("There is no tumor region at that point.")
    return list(_flood(mask, pixel))


def step(store: Store, action: Literal["undo", "redo"]) -> bool:
    """Undo or redo one edit, and return whether there was one."""
    with store.log.held() as corrections:
        is_possible = bool(corrections.done if action == "undo" else corrections.undone)
        if is_possible:
            store.log.append([Entry(action=action)])
    return is_possible


def save(store: Store, tool: str, changes: Iterable[Change]) -> None:
    """Append one edit to the log. The stored mask shows it after `Result.refresh`."""
    edit = Entry(action="edit", tool=tool, changes=tuple(changes))
    with store.log.held() as corrections:
        if named := [change.tissue for change in edit.changes if change.tissue]:
            taught = corrections.teaching.lesson.classes if corrections.teaching else []
            check_class_count([*taught, *corrections.tissues, *named], store.path)
        store.log.append([edit])


def confirmed(mask: Mask, area: shapely.Geometry) -> Iterator[Change]:
    """The mask within an area as changes, so that no later threshold or model alters it."""
    store, scale = mask.store, mask.store.frame.downsample
    for box in (extent_of(area, scale) & store.grid.image).cut(ngff.CHUNK, ngff.CHUNK):
        if (inside := rasterise(area, box, scale)).any():
            tumor = mask.read(box)
            # A mark that names its tissue is not tumor already, and keeps its name.
            is_named = mask.corrections.draw(box, scale, by_tissue=True) >= FIRST_TISSUE
            is_clear = inside & ~tumor & ~is_named & is_judged(mask, box)
            yield from traced("background", is_clear, box, store)
            yield from traced("tumor", inside & tumor, box, store)


def is_judged(mask: Mask, box: Box) -> NDArray[np.bool_]:
    """The pixels where a 0 of the mask means no tumor, by the model's word or a person's."""
    store = mask.store
    labels = mask.corrections.draw(box, store.frame.downsample)
    is_segmented = store.read(store.pyramids[ngff.COVERAGE][0], box) == ngff.SEGMENTED
    return (is_segmented & (labels != IGNORE)) | (labels == BACKGROUND)


def traced(label: Label, flags: NDArray[np.bool_], box: Box, store: Store) -> list[Change]:
    """The flagged pixels of a box as one change, or as none if no pixel is flagged."""
    if not flags.any():
        return []
    return [Change.of(label, outline(flags, box, store.frame.downsample))]


def _flood(mask: Mask, seed: Box) -> Iterator[shapely.Geometry]:
    """A region's outline in each tile that it reaches.

    The cost follows the region, not the slide.
    """
    image = mask.store.grid.image

    def extent(cell: Cell) -> Box:
        return Box.cell(*cell).scaled(_TILE) & image

    @lru_cache(maxsize=64)
    def parts_in(cell: Cell) -> Any:
        return ndimage.label(mask.read(extent(cell)))[0]

    first = seed.top // _TILE, seed.left // _TILE
    reached = {first: {parts_in(first)[seed.within(extent(first))].item()}}
    waiting = {first}
    sides = {(-1, 0): (0, -1), (1, 0): (-1, 0), (0, -1): (0, -1), (0, 1): (-1, 0)}
    while waiting:
        cell = waiting.pop()
        for (down, across), (ours, theirs) in sides.items():
            beside, axis = (cell[0] + down, cell[1] + across), abs(across)
            touching = np.isin(parts_in(cell).take(ours, axis), list(reached[cell]))
            if touching.any() and all(extent(beside).shape):
                found = set(parts_in(beside).take(theirs, axis)[touching].tolist()) - {0}
                if not found <= reached.get(beside, set()):
                    reached[beside] = reached.get(beside, set()) | found
                    waiting.add(beside)
    for cell, numbers in sorted(reached.items()):
        flags = np.isin(parts_in(cell), list(numbers))
        yield outline(flags, extent(cell), mask.store.frame.downsample)


# Saying of a whole slide that it has no tumor.

NO_TUMOR_TOOL = "no tumor"
"""The tool that the log names for such an edit."""


def mark_no_tumor(store: Store) -> None:
    """Mark all of the slide as not tumor, in one edit. Named classes and ignored areas stay."""
    slide = store.provenance.slide
    area = shapely.box(0, 0, slide.width, slide.height)
    for change in store.log.read().changes:
        is_kept = change.label == "ignore" or change.tissue
        area = area - change.area if is_kept else area | change.area
    save(store, NO_TUMOR_TOOL, [Change.of("background", area)])


# Going on with a result whose corrections log is damaged. The old log is kept beside it.


def drop_lost_edits(result: Path) -> str:
    """Go on with the edits that a damaged log still holds. Returns what was done, if anything."""
    log = log_of(result)
    with locked(result) as store, log.lock():
        try:
            log.read()
        except Damaged:
            data = log.content()
        else:
            return ""
        sound, kept = readable_lines(data), ""
        if len(sound) < len(data.splitlines()):
            kept = f" The damaged log is kept as {keep_beside(result, data)}."
        store.derivation = store.derivation.model_copy(
            update={"whole": False, "corrections_revision": 0}
        )
        (result / SETTINGS_COUNT).unlink(missing_ok=True)
        write_file(log.path, as_bytes(sound))
        log.count_settings()
        refresh(store)
        edits = len(log.read().active)
    return f"The mask now shows only the edits that could be read ({edits}).{kept}"
