"""The table of regions with their verdicts, and the evidence of the one that is selected."""

import numpy as np
from numpy.typing import NDArray
from qtpy.QtWidgets import QPushButton, QSizePolicy, QWidget

from napari_evseg.app.qt.layers.looks import frame_layer
from napari_evseg.app.qt.session import Session
from napari_evseg.app.qt.steps.review.evidence_view import EvidenceView, share_height, share_text
from napari_evseg.app.qt.table import Column, Table, number
from napari_evseg.app.qt.widgets import plain_tip, side_by_side, stack
from napari_evseg.app.workspace.review import CloserLook, example_box
from napari_evseg.evidence.review import Findings, Standing, objections
from napari_evseg.evidence.wording import (
    NO_EVIDENCE,
    is_calibrated,
    is_unfamiliar,
    likeness_text,
    short_name,
)
from napari_evseg.result.records.frames import Point
from napari_evseg.result.regions import Regions


class RegionsTab(QWidget):
    def __init__(self, session: Session) -> None:
        super().__init__()
        self._workspace = workspace = session.workspace
        self._review, self._layers = workspace.review, session.layers
        self.look = CloserLook(workspace, workspace.review)
        self.table, self.details = Table(), EvidenceView()
        self.only_spot = QPushButton("Only the spot", checkable=True)
        self.only_spot.setToolTip("The evidence of the spot that you clicked, not of its region")
        self.reject_alike = QPushButton()
        self.reject_alike.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)
        self.table.setToolTip("Click a row to go there, or a heading to sort")
        self.next = QPushButton("Review next")
        self.next.setToolTip("Go to the likeliest mistake, or to tumor that may be missed")
        self.accept = QPushButton("Accept (A)", toolTip="Mark it as tumor, and go on")
        self.reject = QPushButton("Reject (R)", toolTip="Mark it as not tumor, and go on")
        self.undo = QPushButton("Undo", toolTip="Take the last edit back (Ctrl+Z)")
        buttons = side_by_side(self.next, self.accept, self.reject, self.undo)
        more = side_by_side(self.reject_alike, self.only_spot, stretched=self.reject_alike)
        layout = stack(self, buttons, more, self.table, self.details, margin=2)
        share_height(layout, self.table, self.details)
        self.reject_alike.clicked.connect(lambda: self._review.reject_alike())
        self.next.clicked.connect(lambda: self._review.visit_next())
        self.accept.clicked.connect(lambda: self._review.judge("tumor"))
        self.reject.clicked.connect(lambda: self._review.judge("background"))
        self.undo.clicked.connect(lambda: workspace.editing.undo())
        self.table.picked.connect(lambda index: self._review.visit(index))
        self._review.listed.connect(self._fill)
        self._review.selected.connect(self._describe)
        self.look.changed.connect(self._describe)
        self.only_spot.toggled.connect(lambda _: self._describe())
        self.details.spot_asked.connect(self._go_to_spot)
        self._fill()

    def click(self, point: Point) -> None:
        self._review.select_at(point)
        self.look.look_at(point)

    def _fill(self) -> None:
        findings = self._review.findings
        self.next.setEnabled(bool(findings))
        self.details.set_scorer(None)
        if findings is not None and is_calibrated(findings.regions):
            self.details.set_scorer(findings.regions.scorer)
        self.table.fill(_columns(findings) if findings else [])
        self.table.stretch_only(4)
        self._describe()

    def _describe(self) -> None:
        finding = self._review.selection
        for button in (self.accept, self.reject):
            button.setEnabled(finding is not None)
        self.table.choose(self._review.index)
        spot, region = self.look.spot, finding and finding.region
        self.only_spot.setEnabled(bool(spot and finding))
        self._offer_rejecting()
        has_evidence = region and region.positive
        is_spot = spot and (self.only_spot.isChecked() or not has_evidence)
        self._mark(Point(spot.x, spot.y) if spot and is_spot else None)
        if spot and is_spot:
            kind = "tumor" if spot.is_tumor else "not tumor"
            self.details.set(
                f"This spot: {kind}, probability {spot.probability:.2f}",
                *(spot.positive, spot.negative, spot.warning),
                examples=self.look.spot_examples,
                is_unfamiliar=bool(spot.is_unfamiliar),
                is_tumor=spot.is_tumor,
            )
        elif finding is None:
            clickable = "any tissue" if self.details.statements else "a region"
            how = f"Click Review next, a row, or {clickable} on the slide."
            self.details.set(self._tally(), remark=how if self._review.findings is not None else "")
        elif region:
            name = f"Region {region.id}"
            if finding.standing is Standing.MISSED:
                name = "Tumor may be missed here"
            more = likeness_text(region.resembles) if region.resembles else ""
            if self.details.statements and not has_evidence:
                more = NO_EVIDENCE
            self.details.set(
                f"{name}: {region.area_mm2:.4f} mm², probability {region.probability:.2f}",
                *(region.positive, region.negative, region.warning),
                remark=more,
                figures=share_text,
                examples=self.look.examples,
                is_unfamiliar=is_unfamiliar(region.unfamiliar_percent),
            )
        else:
            self.details.set(f"You {finding.standing} this area, of {finding.area_mm2:.4f} mm².")

    def _offer_rejecting(self) -> None:
        text, tip = "Reject all alike", "All regions that share this one's best statement against"
        if alike := self._review.alike:
            text = f"Reject all {alike.regions:,} alike, {alike.area_mm2:.3f} mm²"
            tip = f"All regions with no verdict that look like {alike.name}, as one edit"
        self.reject_alike.setEnabled(alike is not None)
        self.reject_alike.setText(text)
        self.reject_alike.setToolTip(plain_tip(tip))

    def _go_to_spot(self, point: Point) -> None:
        self._layers.show_bounds((*point, point.x + 1, point.y + 1))
        self._mark(point)

    def _mark(self, point: Point | None) -> None:
        """Frame a spot on the canvas, or none."""
        result, frame = self._workspace.result, None
        if point and result:
            frame = frame_layer(example_box(result.frame, point), "spot")
        self._layers.show_on_mask("spot", frame)

    def _tally(self) -> str:
        findings = self._review.findings
        if findings is None:
            return "Finding regions…" if self._workspace.result else ""
        if not findings:
            return "The mask holds no tumor."
        left = len(findings.to_review(self._workspace.choices.min_area_mm2))
        return f"Regions: {len(findings.regions):,}. Left to review: {left:,}."


def _columns(findings: Findings) -> list[Column]:
    regions, outside = findings.regions, findings.outside
    blank = np.full(len(outside), np.nan)
    doubts = [1 - (finding.region.doubt or 0) if finding.region else np.nan for finding in outside]
    probabilities = [
        finding.region.probability if finding.region else np.nan for finding in outside
    ]
    against = [Column("Against", np.r_[_against(regions), [""] * len(outside)])]
    return [
        Column("Region", np.r_[np.arange(1, len(regions) + 1), blank], number("{:.0f}")),
        Column(
            "mm²",
            np.r_[regions.areas_mm2, [finding.area_mm2 for finding in outside]],
            "{:.4f}".format,
        ),
        Column("Prob.", np.r_[regions.probabilities, probabilities], number("{:.2f}")),
        Column("Doubt", np.r_[regions.doubts, doubts], number("{:.2f}")),
        *(against if regions.has_evidence else ()),
        Column(
            "Verdict", np.array([*findings.standings, *(finding.standing for finding in outside)])
        ),
    ]


def _against(regions: Regions) -> NDArray[np.str_]:
    """Name the benign tissue that each region looks like, or else warn of an artifact."""
    statements = regions.scorer.statements if regions.has_evidence else ()
    names = np.array([*map(short_name, statements), ""])[objections(regions)]
    return np.where((names == "") & regions.warns, "artifact?", names)
