"""The edits that a person makes to a result. Each is saved as geometry before it is drawn."""

from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Any, Literal

import numpy as np
import shapely
from numpy.typing import NDArray
from scipy import ndimage

from napari_evseg.annotations.geometry import area_of, extent_of, outline, rasterise
from napari_evseg.result.damage import mend
from napari_evseg.result.drawing.deriving import refresh
from napari_evseg.result.errors import Damaged
from napari_evseg.result.mask import Mask
from napari_evseg.result.opening import locked
from napari_evseg.result.pyramids import Cell, chunks_of
from napari_evseg.result.records.classes import FIRST_TISSUE, Erased, Label, check_class_count
from napari_evseg.result.records.corrections import Change, Entry, Line, Setting
from napari_evseg.result.records.frames import MaskFrame, Point
from napari_evseg.result.records.lesson import Teaching
from napari_evseg.result.store.log import as_bytes, keep_beside, readable_lines
from napari_evseg.result.store.store import Store
from src_models.errors import EvsegError
from src_models.windows import Box

Verdict = Label | Erased | Literal["reviewed"]
REGION_TOOL, NO_TUMOR_TOOL, TEACH_TOOL = "region", "no tumor", "teach"
"""The tools that the log names for a whole region, a whole slide, and a change of teaching."""
_TILE = 512


class Editor:
    """Adds a person's decisions to a result's log. Get it from `Result.editor`.

    The stored mask shows them after `Result.refresh`. A read-only result raises `ReadOnly`.
    """

    def __init__(self, store: Store) -> None:
        self._store = store

    def mark_area(
        self, area: shapely.Geometry, verdict: Verdict, tool: str, tissue: str | None = None
    ) -> None:
        """Save an edit that gives an area, as x and y in level-0 pixels, a class.

        The verdict `reviewed` fixes the mask there as it is now, and `erased` gives the area back
        to the model. `tool` is noted in the log. `tissue` names the class of what is not tumor.
        """
        area = area_of(area_of(area) & self._whole_slide())
        if area.is_empty:
            raise EvsegError("That shape encloses no part of the slide.")
        if verdict == "erased":
            changes = self._store.log.read().changes
            if not any(area.intersects(mark.area) for mark in changes if mark.label != "erased"):
                raise EvsegError(
                    "There is no mark of yours there. To remove tumor, mark it Not tumor."
                )
        if verdict != "reviewed":
            self.save(tool, [Change.of(verdict, area, tissue)])
        elif changes := list(confirmed(Mask(self._store), area)):
            self.save(tool, changes)
        else:
            raise EvsegError("Nothing there has been segmented, so there is no mask to confirm.")

    def mark_region(self, x: float, y: float, verdict: Verdict, tissue: str | None = None) -> None:
        """Save an edit that gives the whole tumor region at a point in level-0 pixels a class."""
        parts = trace_region(Mask(self._store), Point(x, y))
        label: Label | Erased = "tumor" if verdict == "reviewed" else verdict
        self.save(REGION_TOOL, [Change.of(label, part, tissue) for part in parts])

    def mark_no_tumor(self) -> None:
        """Mark all of the slide as not tumor, in one edit. Named classes and ignored areas stay."""
        area = self._whole_slide()
        for change in self._store.log.read().changes:
            is_kept = change.label == "ignore" or change.tissue
            area = area - change.area if is_kept else area | change.area
        self.save(NO_TUMOR_TOOL, [Change.of("background", area)])

    def save(self, tool: str, changes: Iterable[Change]) -> None:
        """Save these changes as one edit."""
        edit = Entry(action="edit", tool=tool, changes=tuple(changes))
        with self._store.log.held() as corrections:
            if named := [change.tissue for change in edit.changes if change.tissue]:
                taught = corrections.teaching.lesson.classes if corrections.teaching else []
                check_class_count([*taught, *corrections.tissues, *named], self._store.path)
            self._store.append_to_log([edit])

    def undo(self) -> bool:
        """Take the last edit back, and return whether there was one."""
        return self._step("undo")

    def redo(self) -> bool:
        """Bring the last undone edit back, and return whether there was one."""
        return self._step("redo")

    def set_teaching(self, teaching: Teaching, batch: str | None = None) -> None:
        """Save how the result is taught from now on, as an edit that belongs to `batch`."""
        self._append(Entry(action="edit", tool=TEACH_TOOL, teaching=teaching, batch=batch))

    def set_bed(self, bed: dict[str, Any]) -> None:
        """Save the choices for the tumor bed, which `Result.read_bed` gives back."""
        self._append(Setting(bed=bed))

    def set_outlines(self, outlines: tuple[Change, ...]) -> None:
        """Save the outlines that the mask is scored against. With none, it is not scored."""
        self._append(Setting(outlines=outlines))

    def drop_lost_edits(self) -> str:
        """Go on with the edits that a damaged log still holds, and say what was done, if anything.

        A log that has lines which cannot be read is kept beside the result.
        """
        path, log = self._store.path, self._store.log
        with locked(path) as store, log.lock():
            try:
                log.read()
            except Damaged:
                data = log.content()
            else:
                return ""
            sound, kept = readable_lines(data), ""
            if len(sound) < len(data.splitlines()):
                kept = f" The damaged log is kept as {keep_beside(path, data)}."
            undrawn = {"whole": False, "corrections_revision": 0}
            store.derivation = store.derivation.model_copy(update=undrawn)
            log.replace(as_bytes(sound))
            mend(store)
            refresh(store)
            edits = len(log.read().active)
        return f"The mask now shows only the edits that could be read ({edits}).{kept}"

    def _step(self, action: Literal["undo", "redo"]) -> bool:
        with self._store.log.held() as corrections:
            is_possible = bool(corrections.done if action == "undo" else corrections.undone)
            if is_possible:
                self._store.append_to_log([Entry(action=action)])
        return is_possible

    def _append(self, line: Line) -> None:
        with self._store.log.held():
            self._store.append_to_log([line])

    def _whole_slide(self) -> shapely.Geometry:
        slide = self._store.provenance.slide
        return shapely.box(0, 0, slide.width, slide.height)


def trace_region(mask: Mask, point: Point) -> list[shapely.Geometry]:
    """Outline the tumor region at a point, in pieces, as x and y in level-0 pixels."""
    pixel = Box.cell(*mask.frame.pixel_at(point)) & mask.grid.image
    if not all(pixel.shape) or not mask.read(pixel).all():
        raise EvsegError("There is no tumor region at that point.")
    return list(_flood(mask, pixel))


def confirmed(mask: Mask, area: shapely.Geometry) -> Iterator[Change]:
    """Yield the mask within an area as changes, so that no later threshold or model alters it."""
    scale = mask.frame.downsample
    for box in chunks_of(extent_of(area, scale) & mask.grid.image):
        if (inside := rasterise(area, box, scale)).any():
            tumor = mask.read(box)
            # A mark that names its tissue is not tumor already, and keeps its name.
            is_named = mask.corrections.draw(box, scale, by_tissue=True) >= FIRST_TISSUE
            is_clear = inside & ~tumor & ~is_named & mask.is_judged(box)
            yield from traced("background", is_clear, box, mask.frame)
            yield from traced("tumor", inside & tumor, box, mask.frame)


def traced(label: Label, flags: NDArray[np.bool_], box: Box, frame: MaskFrame) -> list[Change]:
    """Return the flagged pixels of a box as one change, or as none if no pixel is flagged."""
    if not flags.any():
        return []
    return [Change.of(label, outline(flags, box, frame.downsample))]


def _flood(mask: Mask, seed: Box) -> Iterator[shapely.Geometry]:
    """Yield a region's outline in each tile that it reaches.

    The cost follows the region, not the slide.
    """
    image = mask.grid.image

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
        yield outline(flags, extent(cell), mask.frame.downsample)
