"""The table of regions with their verdicts, and the evidence of the one that is selected."""

from collections.abc import Callable

import numpy as np
from qtpy.QtWidgets import QPushButton, QWidget

from napari_evseg.evidence.findings import Finding, Findings, Standing
from napari_evseg.evidence.wording import NO_EVIDENCE
from napari_evseg.plugin.widgets.bars import Details
from napari_evseg.plugin.widgets.controls import side_by_side, stack
from napari_evseg.plugin.widgets.table import Column, Table
from napari_evseg.workspace.workspace import Workspace


class RegionsTab(QWidget):
    def __init__(self, workspace: Workspace) -> None:
        super().__init__()
        self._workspace, self._review = workspace, workspace.review
        self.table, self.details = Table(), Details("")
        self.table.setToolTip("Click a row to go there, or a heading to sort")
        self.next = QPushButton("Review next")
        self.next.setToolTip("Go to the most doubtful region, or to tumor that may be missed")
        self.accept = QPushButton("Accept (A)", toolTip="Mark it as tumor, and go on")
        self.reject = QPushButton("Reject (R)", toolTip="Mark it as not tumor, and go on")
        self.undo = QPushButton("Undo", toolTip="Take the last edit back (Ctrl+Z)")
        buttons = side_by_side(self.next, self.accept, self.reject, self.undo)
        layout = stack(self, buttons, self.table, self.details, margin=2)
        layout.setStretchFactor(self.table, 2)
        layout.setStretchFactor(self.details, 4)
        self.next.clicked.connect(lambda: self._review.visit_next())
        self.accept.clicked.connect(lambda: self._review.judge("tumor"))
        self.reject.clicked.connect(lambda: self._review.judge("background"))
        self.undo.clicked.connect(lambda: workspace.editing.undo())
        self.table.picked.connect(lambda index: self._review.visit(index))
        self._review.listed.connect(self._fill)
        self._review.selected.connect(self._describe)
        self._fill()

    def _fill(self) -> None:
        findings = self._review.findings
        self.next.setEnabled(bool(findings))
        self.table.fill(_columns(findings) if findings else [])
        self._describe()

    def _describe(self) -> None:
        finding = self._review.selection
        for button in (self.accept, self.reject):
            button.setEnabled(finding is not None)
        self.table.choose(self._review.index)
        if finding is None:
            self.details.set(self._hint())
        elif region := finding.region:
            self.details.set(_heading(finding), region.positive, region.negative, region.warning)
        else:
            self.details.set(f"You {finding.standing} this region, of {finding.area_mm2:.4f} mm².")

    def _hint(self) -> str:
        findings = self._review.findings
        if findings is None:
            return "Finding regions…" if self._workspace.result else ""
        if not findings:
            return "The mask holds no tumor."
        left = len(findings.to_review(self._workspace.choices.min_area_mm2))
        return (
            f"Regions: {len(findings.regions):,}. Left to review: {left:,}, with likely missed "
            "tumor and without specks. Click Review next, a row, or a region on the slide."
        )


def _heading(finding: Finding) -> str:
    region = finding.region
    assert region
    name = (
        "Tumor may be missed here" if finding.standing is Standing.MISSED else f"Region {region.id}"
    )
    margin = f". {NO_EVIDENCE}" if region.margin is None else f", margin {region.margin:.2f}"
    return f"{name}: {region.area_mm2:.4f} mm², probability {region.probability:.2f}{margin}"


def _columns(findings: Findings) -> list[Column]:
    regions, outside = findings.regions, findings.outside
    blank = np.full(len(outside), np.nan)
    probabilities = [one.region.probability if one.region else np.nan for one in outside]
    warns = [bool(one.region and one.region.warning) for one in outside]
    return [
        Column("Region", np.r_[np.arange(1, len(regions) + 1), blank], _number("{:.0f}")),
        Column("mm²", np.r_[regions.areas_mm2, [one.area_mm2 for one in outside]], "{:.4f}".format),
        Column("Prob.", np.r_[regions.probabilities, probabilities], _number("{:.2f}")),
        Column("Artifact", np.r_[regions.scorer.warns(regions.scores), warns], _maybe),
        Column("Verdict", np.array([*findings.standings, *(one.standing for one in outside)])),
    ]


def _number(pattern: str) -> Callable[[float], str]:
    return lambda value: "" if np.isnan(value) else pattern.format(value)


def _maybe(warns: float) -> str:
    return "maybe" if warns else ""
