"""The table of regions with their verdicts, and the evidence of the one that is selected."""

from collections.abc import Callable

import numpy as np
from qtpy.QtWidgets import QPushButton, QWidget

from napari_evseg.app.qt.layers.looks import frame_layer
from napari_evseg.app.qt.session import Session
from napari_evseg.app.qt.steps.review.evidence_view import EvidenceView, confidence_text
from napari_evseg.app.qt.table import Column, Table
from napari_evseg.app.qt.widgets import side_by_side, stack
from napari_evseg.app.workspace.review import CloserLook, example_box
from napari_evseg.evidence.review import Findings, Standing
from napari_evseg.evidence.wording import NO_EVIDENCE, Listed, is_calibrated, is_unfamiliar
from napari_evseg.result.records.frames import Point


class RegionsTab(QWidget):
    def __init__(self, session: Session) -> None:
        super().__init__()
        self._workspace = workspace = session.workspace
        self._review, self._layers = workspace.review, session.layers
        self.look = CloserLook(workspace, workspace.review)
        self.table, self.details = Table(), EvidenceView()
        self.only_spot = QPushButton("Only the spot that I clicked", checkable=True)
        self.only_spot.setToolTip("The evidence of that spot, in place of the whole region's")
        self.table.setToolTip("Click a row to go there, or a heading to sort")
        self.next = QPushButton("Review next")
        self.next.setToolTip("Go to the most doubtful region, or to tumor that may be missed")
        self.accept = QPushButton("Accept (A)", toolTip="Mark it as tumor, and go on")
        self.reject = QPushButton("Reject (R)", toolTip="Mark it as not tumor, and go on")
        self.undo = QPushButton("Undo", toolTip="Take the last edit back (Ctrl+Z)")
        buttons = side_by_side(self.next, self.accept, self.reject, self.undo)
        layout = stack(self, buttons, self.table, self.details, self.only_spot, margin=2)
        layout.setStretchFactor(self.table, 1)
        layout.setStretchFactor(self.details, 4)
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
        self.details.readings = {}
        if findings is not None and is_calibrated(findings.regions):
            self.details.readings = findings.regions.scorer.bank.readings
        self.table.fill(_columns(findings) if findings else [])
        self._describe()

    def _describe(self) -> None:
        finding = self._review.selection
        for button in (self.accept, self.reject):
            button.setEnabled(finding is not None)
        self.table.choose(self._review.index)
        spot, region = self.look.spot, finding and finding.region
        self.only_spot.setVisible(bool(spot and finding))
        has_evidence = region and region.positive
        is_spot = spot and (self.only_spot.isChecked() or not has_evidence)
        self._mark(Point(spot.x, spot.y) if spot and is_spot else None)
        if spot and is_spot:
            kind = "tumor" if spot.is_tumor else "not tumor"
            self.details.set(
                f"This spot: {kind}, probability {spot.probability:.2f}",
                *(spot.positive, spot.negative, spot.warning),
                is_unfamiliar=bool(spot.is_unfamiliar),
                is_tumor=spot.is_tumor,
            )
        elif finding is None:
            self.details.set(self._hint())
        elif region:
            lack = f". {NO_EVIDENCE}" if self.details.readings and not has_evidence else ""
            name = f"Region {region.id}"
            if finding.standing is Standing.MISSED:
                name = "Tumor may be missed here"
            self.details.set(
                f"{name}: {region.area_mm2:.4f} mm², probability {region.probability:.2f}{lack}",
                *(region.positive, region.negative, region.warning),
                figures=_share_text,
                is_unfamiliar=is_unfamiliar(region.unfamiliar_percent),
            )
            for row in self.details.rows:
                if example := self.look.examples.get(row.statement):
                    row.show_picture(example.pixels)
        else:
            self.details.set(f"You {finding.standing} this region, of {finding.area_mm2:.4f} mm².")

    def _go_to_spot(self, statement: str) -> None:
        if example := self.look.examples.get(statement):
            x, y = example.point
            self._layers.show_bounds((x, y, x + 1, y + 1))
            self._mark(example.point)

    def _mark(self, point: Point | None) -> None:
        """Frame a spot on the canvas, or none."""
        result, frame = self._workspace.result, None
        if point and result:
            frame = frame_layer(example_box(result.frame, point), "spot")
        self._layers.show_on_mask("spot", frame)

    def _hint(self) -> str:
        findings = self._review.findings
        if findings is None:
            return "Finding regions…" if self._workspace.result else ""
        if not findings:
            return "The mask holds no tumor."
        left = len(findings.to_review(self._workspace.choices.min_area_mm2))
        clickable = "any tissue" if self.details.readings else "a region"
        return (
            f"Regions: {len(findings.regions):,}. Left to review: {left:,}, with likely missed "
            f"tumor and without specks. Click Review next, a row, or {clickable} on the slide."
        )


def _share_text(statement: Listed) -> str:
    return f"Fits {statement['share']:.0%} of the region. {confidence_text(statement)}"


def _columns(findings: Findings) -> list[Column]:
    regions, outside = findings.regions, findings.outside
    blank = np.full(len(outside), np.nan)
    doubts = [1 - (finding.region.doubt or 0) if finding.region else np.nan for finding in outside]
    probabilities = [
        finding.region.probability if finding.region else np.nan for finding in outside
    ]
    warns = [bool(finding.region and finding.region.warning) for finding in outside]
    artifacts = [Column("Artifact", np.r_[regions.warns, warns], _maybe)]
    return [
        Column("Region", np.r_[np.arange(1, len(regions) + 1), blank], _number("{:.0f}")),
        Column(
            "mm²",
            np.r_[regions.areas_mm2, [finding.area_mm2 for finding in outside]],
            "{:.4f}".format,
        ),
        Column("Prob.", np.r_[regions.probabilities, probabilities], _number("{:.2f}")),
        Column("Doubt", np.r_[regions.doubts, doubts], _number("{:.2f}")),
        *(artifacts if regions.has_evidence else ()),
        Column(
            "Verdict", np.array([*findings.standings, *(finding.standing for finding in outside)])
        ),
    ]


def _number(pattern: str) -> Callable[[float], str]:
    return lambda value: "" if np.isnan(value) else pattern.format(value)


def _maybe(warns: float) -> str:
    return "maybe" if warns else ""
