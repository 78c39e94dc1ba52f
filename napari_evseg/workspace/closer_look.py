"""The evidence of the spot that was clicked, and the best examples in the selected region."""

from functools import partial
from typing import NamedTuple

from psygnal import Signal

from napari_evseg.evidence.regions import Regions
from napari_evseg.evidence.spots import Spot, best_spots, spot_at
from napari_evseg.evidence.wording import only_shown
from napari_evseg.maps.mask import Mask
from napari_evseg.slides.slide import Slide
from napari_evseg.store.frames import MaskFrame, Point
from napari_evseg.workspace.on_screen import OnScreen
from napari_evseg.workspace.review import Review
from src_models.windows import Box, Pixels

EXAMPLE_MICRONS = 100


class Example(NamedTuple):
    """Where a statement fits a region best."""

    point: Point
    pixels: Pixels | None
    """None while the slide is not open."""


class CloserLook:
    changed = Signal()
    """There is another `spot`, or other `examples`."""

    def __init__(self, screen: OnScreen, review: Review) -> None:
        self._screen, self._review = screen, review
        self.spot: Spot | None = None
        self.examples: dict[str, Example] = {}
        """By the texts of the selected region's shown statements."""
        self._selection = review.selection
        screen.switched.connect(self._forget)
        screen.mask_changed.connect(self._forget)
        review.selected.connect(self._follow_selection)

    def look_at(self, point: Point | None) -> None:
        self._screen.tasks.drop("spot")
        self._show_spot(None)
        if point and (result := self._screen.result):
            self._screen.tasks.run(
                "spot", lambda: spot_at(Mask(result.store), point), self._show_spot
            )

    def _forget(self) -> None:
        self.look_at(None)

    def _show_spot(self, spot: Spot | None) -> None:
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
        if (
            findings
            and index is not None
            and index < len(findings.regions)
            and findings.regions.fit
        ):
            work = partial(_examples, findings.regions, index, screen.slide)
            # It fails if the mask has just changed, and then the findings are listed again.
            screen.tasks.run("examples", work, self._show_examples, lambda _: None)
        self.changed.emit()

    def _show_examples(self, examples: dict[str, Example]) -> None:
        self.examples = examples
        self.changed.emit()


def example_box(frame: MaskFrame, point: Point) -> Box:
    """The mask's pixels that an example shows."""
    return Box.cell(*frame.pixel_at(point)).grown(round(EXAMPLE_MICRONS / 2 / frame.mpp))


def _examples(regions: Regions, index: int, slide: Slide | None) -> dict[str, Example]:
    store, region, spots = regions.mask.store, regions[index], best_spots(regions, index)
    examples, (y, x) = {}, store.frame.downsample
    for statement in only_shown(region.positive + region.negative):
        point = spots[statement["text"]]
        box = example_box(store.frame, point).divided(1 / y, 1 / x)
        pixels = slide.tiles.read(0, box & Box(0, 0, slide.height, slide.width)) if slide else None
        examples[statement["text"]] = Example(point, pixels)
    return examples
