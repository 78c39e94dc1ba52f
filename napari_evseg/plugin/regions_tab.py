"""The table of regions, and the evidence of the one that is selected."""

from typing import Any

import numpy as np
from qtpy.QtWidgets import QPushButton, QWidget

from napari_evseg.evidence.regions import Regions
from napari_evseg.evidence.wording import NO_EVIDENCE
from napari_evseg.plugin.bars import Details
from napari_evseg.plugin.controls import stack
from napari_evseg.plugin.evidence_context import Shown
from napari_evseg.plugin.geometry import show_box
from napari_evseg.plugin.layers import show_overlay
from napari_evseg.plugin.table import Column, Table
from src_models.windows import Box

_HINT = "Click a region on the slide, or a row."


class RegionsTab(QWidget):
    def __init__(self, viewer: Any) -> None:
        super().__init__()
        self._viewer = viewer
        self._shown: Shown | None = None
        self._reviewed = 0
        self.table, self.details = Table(), Details("")
        self.review = QPushButton("Review next")
        self.review.setToolTip("Step through the regions, the most doubtful first")
        layout = stack(self, self.table, self.review, self.details)
        layout.setStretchFactor(self.table, 2)
        layout.setStretchFactor(self.details, 5)
        self.table.picked.connect(self._go_to)
        self.review.clicked.connect(self._review_next)

    def set_result(self, shown: Shown | None) -> None:
        selected = self._successor(shown)
        self._shown, self._reviewed = shown, 0
        self.review.setEnabled(bool(shown and shown.regions))
        self.table.fill(_columns(shown.regions) if shown else [])
        self._select(selected)

    def _successor(self, shown: Shown | None) -> int | None:
        """As a run goes on, the selected region may grow and change its number."""
        old, chosen = self._shown, self.table.chosen
        if not shown or not old or chosen is None or shown.layer is not old.layer:
            return None
        box, boxes = old.regions.boxes_level0[chosen], shown.regions.boxes_level0
        around = np.flatnonzero(((boxes[:, :2] <= box[:2]) & (boxes[:, 2:] >= box[2:])).all(1))
        return int(around[-1]) if len(around) else None

    def click(self, y: float, x: float) -> None:
        """At a point in the result's pixels."""
        if self._shown:
            down_y, down_x = self._shown.result.store.provenance.downsample
            self._select(self._shown.regions.index_at(x * down_x, y * down_y))

    def _review_next(self) -> None:
        if self._shown:
            queue = self._shown.regions.by_doubt()
            self._go_to(int(queue[self._reviewed % len(queue)]))
            self._reviewed += 1

    def _go_to(self, index: int) -> None:
        if shown := self._shown:
            self._select(index)
            box, reach = shown.box_of(index), shown.result.store.grid.window // 2
            around = Box(box.top - reach, box.left - reach, box.bottom + reach, box.right + reach)
            show_box(self._viewer, shown.layer, around, 0.9)

    def _select(self, index: int | None) -> None:
        shown = self._shown
        self.table.choose(index)
        if shown is None or index is None:
            is_empty = shown is not None and not shown.regions
            self.details.set("The mask holds no tumor." if is_empty else _HINT if shown else "")
            show_overlay(self._viewer, "selection", None)
            return
        region = shown.regions[index]
        margin = f". {NO_EVIDENCE}" if region.margin is None else f", margin {region.margin:.2f}"
        self.details.set(
            f"Region {region.id}: {region.area_mm2:.4f} mm², "
            f"probability {region.probability:.2f}{margin}",
            region.positive,
            region.negative,
            region.warning,
        )
        frame = shown.frame(shown.box_of(index), "selected region", "yellow")
        show_overlay(self._viewer, "selection", frame)


def _columns(regions: Regions) -> list[Column]:
    return [
        Column("Region", np.arange(1, len(regions) + 1)),
        Column("mm²", regions.areas_mm2, "{:.4f}".format),
        Column("Prob.", regions.probabilities, "{:.2f}".format),
        Column("Margin", regions.margins, lambda value: "" if np.isnan(value) else f"{value:.2f}"),
        Column(
            "Artifact", regions.scorer.warns(regions.scores), lambda warns: "maybe" * bool(warns)
        ),
    ]
