"""The findings of the result on screen, the one that is selected, and the walk through them."""

import time
from functools import partial

import shapely
from psygnal import Signal

from napari_evseg.corrections.editing import save, trace_region
from napari_evseg.evidence.findings import (
    REGION_TOOL,
    Finding,
    Findings,
    Standing,
    lenient,
    list_findings,
)
from napari_evseg.evidence.small_regions import SmallRegions, find_small_regions
from napari_evseg.maps.mask import Mask
from napari_evseg.results.result import Result
from napari_evseg.store.classes import Label
from napari_evseg.store.frames import Point
from napari_evseg.store.log import Change
from napari_evseg.store.store import Store
from napari_evseg.workspace.editing import Editing, judged_text
from napari_evseg.workspace.on_screen import OnScreen
from src_models.errors import EvsegError

ALL_SEEN = "You have been through every region that has no verdict."
_PAUSE_SECONDS = 2


class Review:
    listed = Signal()
    """There are new `findings` and `small` regions, or none."""
    selected = Signal()
    """There is another `selection`, or its `outline` has been traced."""
    visited = Signal(Finding)
    """The camera should go there."""

    def __init__(self, screen: OnScreen, editing: Editing) -> None:
        self._screen, self._editing = screen, editing
        self.findings: Findings | None = None
        self.small: SmallRegions | None = None
        """The regions under the smallest area to export, if one is set."""
        self.index: int | None = None
        self.selection: Finding | None = None
        self.outline: shapely.Geometry | None = None
        self._seen: set[Point] = set()
        self._is_open, self._is_stale, self._least_mm2 = False, True, screen.choices.min_area_mm2
        screen.switched.connect(self._reset)
        screen.mask_changed.connect(self._outdate)
        screen.changed.connect(self._follow_least_area)

    def set_open(self, is_open: bool) -> None:
        """Finding regions takes time, so it is done only while they are shown."""
        self._is_open = is_open
        if not is_open:
            self.select(None)
        self._screen.tasks.after(("findings",), self._list)

    def select(self, index: int | None) -> None:
        screen, before = self._screen, self.selection
        self.index = index
        self.selection = None if index is None or self.findings is None else self.findings[index]
        if self.selection != before or self.outline is None:
            self.outline = None
            screen.tasks.drop("outline")
            if self.selection and screen.result:
                work = partial(_shape_of, self.selection, screen.result.store)
                # It fails if the mask has just changed, and then the findings are listed again.
                screen.tasks.run("outline", work, self._show_outline, lambda _: None)
        self.selected.emit()

    def select_at(self, point: Point) -> None:
        try:
            self.select(self.findings.index_at(point) if self.findings else None)
        except EvsegError:  # The mask has changed there.
            self.select(None)

    def visit(self, index: int) -> None:
        self.select(index)
        if self.selection:
            self._seen.add(self.selection.point)
            self.visited.emit(self.selection)

    def visit_next(self) -> None:
        """Go to the most doubtful finding that has not been seen. After the last, start again."""
        findings = self.findings
        queue = findings.to_review(self._least_mm2) if findings else []
        unseen = (at for at in queue if findings and findings.point_of(at) not in self._seen)
        if (index := next(unseen, None)) is not None:
            self.visit(index)
        else:
            self._seen.clear()
            self.select(None)
            self._screen.say(ALL_SEEN)

    def judge(self, label: Label) -> None:
        """Give the selection a verdict, and go on to the next finding."""
        if not (finding := self.selection):
            return
        self._seen.add(finding.point)
        self.visit_next()
        text = judged_text(label) + ("" if self.selection else f" {ALL_SEEN}")
        self._editing.submit(partial(_judge, finding, label), text)

    def _show_outline(self, outline: shapely.Geometry) -> None:
        self.outline = outline
        self.selected.emit()

    def _reset(self) -> None:
        self._screen.tasks.drop("findings")
        self.findings, self.small, self._seen = None, None, set()
        self.select(None)
        self.listed.emit()
        self._outdate()

    def _outdate(self) -> None:
        self._is_stale = True
        self._screen.tasks.after(("findings", "edit"), self._list)

    def _follow_least_area(self) -> None:
        if self._least_mm2 != (least_mm2 := self._screen.choices.min_area_mm2):
            self._least_mm2, self.small = least_mm2, None
            self.listed.emit()
            self._outdate()

    def _list(self) -> None:
        screen, result = self._screen, self._screen.result
        if not result or not self._is_stale or not (self._is_open or self._least_mm2):
            return
        self._is_stale = False
        pause = _PAUSE_SECONDS if screen.is_filling_in and self.findings is not None else 0
        work = partial(_examine, result, self._least_mm2, pause)
        screen.tasks.run("findings", work, self._show, self._fail)

    def _show(self, found: tuple[Findings, SmallRegions | None]) -> None:
        self.findings, self.small = found
        selection, self.index = self.selection, None
        self.listed.emit()
        if selection:  # It may have grown or gone, and its number may have changed.
            self.select_at(selection.point)

    def _fail(self, error: str) -> None:
        screen = self._screen
        if not (self._is_stale or screen.is_filling_in or self._editing.is_busy):
            screen.alert(error)


def _examine(
    result: Result, least_mm2: float, pause: float
) -> tuple[Findings, SmallRegions | None]:
    time.sleep(pause)  # A run needs the processor more.
    regions = result.regions()
    return list_findings(regions), find_small_regions(regions, least_mm2) if least_mm2 else None


def _pieces_of(finding: Finding, store: Store) -> list[shapely.Geometry]:
    mask = lenient(Mask(store)) if finding.standing is Standing.MISSED else Mask(store)
    return list(finding.shape.geoms) if finding.shape else trace_region(mask, finding.point)


def _shape_of(finding: Finding, store: Store) -> shapely.Geometry:
    """The pieces are not merged, which would be slow and would draw the same pixels."""
    return shapely.multipolygons(shapely.get_parts(_pieces_of(finding, store)))


def _judge(finding: Finding, label: Label, store: Store) -> None:
    save(store, REGION_TOOL, [Change.of(label, piece) for piece in _pieces_of(finding, store)])
