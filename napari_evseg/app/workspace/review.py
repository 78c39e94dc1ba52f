"""The regions of the result on screen, the selected one, and the evidence of a clicked spot."""

import time
from collections import defaultdict
from collections.abc import Mapping
from functools import partial
from typing import NamedTuple

import shapely
from psygnal import Signal

from napari_evseg.app.workspace.editing import Editing, judged_text
from napari_evseg.app.workspace.on_screen import OnScreen
from napari_evseg.evidence.places import Spot, best_spots, spot_at
from napari_evseg.evidence.review import (
    MISSED_SHARE,
    Finding,
    Findings,
    SmallRegions,
    Standing,
    find_small_regions,
    list_findings,
    objections,
    reject_sharing,
)
from napari_evseg.evidence.wording import Listed, only_shown, short_name
from napari_evseg.result.editing import REGION_TOOL, trace_region
from napari_evseg.result.records.classes import Label
from napari_evseg.result.records.corrections import Change
from napari_evseg.result.records.frames import MaskFrame, Point
from napari_evseg.result.regions import Regions
from napari_evseg.result.result import Result
from napari_evseg.slides.slide import Slide
from src_models.errors import EvsegError
from src_models.windows import Box, Pixels

ALL_SEEN = "You have been through every region that has no verdict."
_PAUSE_SECONDS = 2


class Alike(NamedTuple):
    """The regions with no verdict that share a statement against tumor."""

    statement: int
    name: str
    regions: int
    area_mm2: float


class Review:
    """Lists the findings of the result on screen, and walks through them by their doubt."""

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
        """Say whether the regions are on show. Finding them is slow, so it is done only then."""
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
                work = partial(_shape_of, self.selection, screen.result)
                # It fails if the mask has just changed, and then the findings are listed again.
                screen.tasks.run("outline", work, self._show_outline, lambda _: None)
        self.selected.emit()

    def select_at(self, point: Point) -> None:
        try:
            self.select(self.findings.index_at(point) if self.findings else None)
        except EvsegError:  # The mask has changed there.
            self.select(None)

    def visit(self, index: int) -> None:
        """Select a finding, and move the camera to it."""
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

    @property
    def alike(self) -> Alike | None:
        """The selected region's best statement against tumor, and the regions that share it."""
        findings, index = self.findings, self.index
        if findings is None or index is None or index >= len(findings.regions):
            return None
        regions, statement = findings.regions, int(objections(findings.regions)[index])
        if statement < 0 or not len(sharing := findings.sharing(statement)):
            return None
        name = short_name(regions.scorer.statements[statement])
        return Alike(statement, name, len(sharing), float(regions.areas_mm2[sharing].sum()))

    def reject_alike(self) -> None:
        """Reject the regions of `alike` in one edit, and go on to the next finding."""
        if not (findings := self.findings) or not (alike := self.alike):
            return
        self._seen |= set(map(findings.point_of, findings.sharing(alike.statement).tolist()))
        self.visit_next()
        text = f"Rejected all regions like {alike.name}. Undo brings them back."
        self._editing.submit(partial(reject_sharing, findings, alike.statement), text)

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


def _pieces_of(finding: Finding, result: Result) -> list[shapely.Geometry]:
    """Return a finding's outline, in level-0 pixels, as a piece for each chunk of the mask."""
    mask = result.mask_at()
    if finding.standing is Standing.MISSED:
        mask = mask.near_misses(MISSED_SHARE)
    return list(finding.shape.geoms) if finding.shape else trace_region(mask, finding.point)


def _shape_of(finding: Finding, result: Result) -> shapely.Geometry:
    """Return a finding's outline. Merging its pieces would be slow, and would look the same."""
    return shapely.multipolygons(shapely.get_parts(_pieces_of(finding, result)))


def _judge(finding: Finding, label: Label, result: Result) -> None:
    result.editor.save(
        REGION_TOOL, [Change.of(label, piece) for piece in _pieces_of(finding, result)]
    )


EXAMPLE_MICRONS = 140


class Example(NamedTuple):
    """The spot of a region that a statement fits best, with a picture of it."""

    point: Point
    pixels: Pixels | None
    """None while the slide is not open."""


class CloserLook:
    """Finds the evidence of a clicked spot, and examples of the selected region's statements."""

    changed = Signal()
    """There is another `spot`, or other `examples`."""

    def __init__(self, screen: OnScreen, review: Review) -> None:
        self._screen, self._review = screen, review
        self.spot: Spot | None = None
        self.spot_examples: dict[str, Example] = {}
        self.examples: dict[str, Example] = {}
        """By the texts of the selected region's shown statements."""
        self._selection = review.selection
        screen.switched.connect(self._forget)
        screen.mask_changed.connect(self._forget)
        review.selected.connect(self._follow_selection)

    def look_at(self, point: Point | None) -> None:
        """Find the evidence at a point, or with None forget the spot."""
        self._screen.tasks.drop("spot")
        self._show_spot((None, {}))
        if point and (result := self._screen.result):
            work = partial(_spot_at, result, point, self._screen.slide)
            self._screen.tasks.run("spot", work, self._show_spot)

    def _forget(self) -> None:
        self.look_at(None)

    def _show_spot(self, found: tuple[Spot | None, dict[str, Example]]) -> None:
        spot, self.spot_examples = found
        if spot != self.spot:
            self.spot = spot
            self.changed.emit()

    def _follow_selection(self) -> None:
        review, screen = self._review, self._screen
        if review.selection == self._selection:
            return
        self._selection, self.examples = review.selection, {}
        screen.tasks.drop("examples", "spot")
        self.spot = None
        findings, index = review.findings, review.index
        regions = findings.regions if findings else None
        if regions and regions.fit and index is not None and index < len(regions):
            work = partial(_examples, regions, index, screen.slide)
            # It fails if the mask has just changed, and then the findings are listed again.
            screen.tasks.run("examples", work, self._show_examples, lambda _: None)
        self.changed.emit()

    def _show_examples(self, examples: dict[str, Example]) -> None:
        self.examples = examples
        self.changed.emit()


def example_box(frame: MaskFrame, point: Point) -> Box:
    """Return the box of the mask's pixels that the picture of a spot shows."""
    return Box.cell(*frame.pixel_at(point)).grown(round(EXAMPLE_MICRONS / 2 / frame.mpp))


def examples_at(
    spots: Mapping[str, Point], statements: list[Listed], frame: MaskFrame, slide: Slide | None
) -> dict[str, Example]:
    """Picture those of an area's statements that are shown, each at its spot."""
    examples, (y, x) = {}, frame.downsample
    for statement in only_shown(statements):
        point = spots[statement["text"]]
        box = example_box(frame, point).divided(1 / y, 1 / x)
        pixels = slide.tiles.read(0, box & Box(0, 0, slide.height, slide.width)) if slide else None
        examples[statement["text"]] = Example(point, pixels)
    return examples


def _examples(regions: Regions, index: int, slide: Slide | None) -> dict[str, Example]:
    region, spots = regions[index], best_spots(regions, index)
    return examples_at(spots, region.positive + region.negative, regions.mask.frame, slide)


def _spot_at(
    result: Result, point: Point, slide: Slide | None
) -> tuple[Spot | None, dict[str, Example]]:
    spot = spot_at(result.mask_at(), point)
    statements = spot.positive + spot.negative if spot else []
    return spot, examples_at(defaultdict(lambda: point), statements, result.frame, slide)
