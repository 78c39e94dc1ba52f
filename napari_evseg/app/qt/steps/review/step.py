"""The Review step: the regions with their verdicts, and three closer looks at the evidence."""

from typing import Any

from qtpy.QtWidgets import QTabWidget, QWidget

from napari_evseg.app.qt.input import Pointer
from napari_evseg.app.qt.session import Session
from napari_evseg.app.qt.steps.review.bank_tab import BankTab
from napari_evseg.app.qt.steps.review.queries_tab import QueriesTab
from napari_evseg.app.qt.steps.review.regions_tab import RegionsTab
from napari_evseg.app.qt.steps.review.statements_tab import StatementsTab
from napari_evseg.app.qt.widgets import Note, stack
from napari_evseg.evidence.wording import caveat
from napari_evseg.result.records.frames import Point


class ReviewStep(QWidget):
    def __init__(self, session: Session, pointer: Pointer) -> None:
        super().__init__()
        self._workspace = workspace = session.workspace
        self.regions, self.bank = RegionsTab(session), BankTab(workspace)
        self.queries, self.statements = QueriesTab(session), StatementsTab(session)
        self.tabs, self.caveat = QTabWidget(usesScrollButtons=False), Note()
        for tab, title, tip in (
            (self.regions, "Regions", "The statements that each region matches"),
            (self.statements, "Statements", "Where on the slide a statement matches"),
            (self.queries, "Queries", "The masks that the model proposes for one small square"),
            (self.bank, "Edit bank", "Change the statements, to retrain with them"),
        ):
            self.tabs.setTabToolTip(self.tabs.addTab(tab, title), tip)
        stack(self, self.tabs, self.caveat, margin=2).setStretchFactor(self.tabs, 1)
        self.tabs.currentChanged.connect(self._clear_canvas)
        pointer.clicked.connect(self._click)
        workspace.switched.connect(self._begin)
        workspace.review.listed.connect(self._show_bank)
        self._has_bank = False
        self._begin()

    def showEvent(self, _: Any) -> None:
        self._workspace.review.set_open(True)

    def hideEvent(self, event: Any) -> None:
        if not event.spontaneous():
            self._workspace.review.set_open(False)
            self._clear_canvas()

    def _clear_canvas(self) -> None:
        """One tab's overlays would hide the next one's, and A or R would judge an unseen region."""
        self.queries.reset()
        self.statements.reset()
        self.regions.look.look_at(None)
        self._workspace.review.select(None)

    def _click(self, point: Point) -> None:
        if self.queries.isVisible():
            self.queries.click(point)
        elif self.regions.isVisible():
            self.regions.click(point)

    def _begin(self) -> None:
        result, self._has_bank = self._workspace.result, False
        self.tabs.setEnabled(result is not None)
        self.caveat.say(
            "" if result else "Segment a slide, or open a result, to review its regions."
        )
        for tab in (self.queries, self.statements, self.bank):
            tab.set_scorer(None)

    def _show_bank(self) -> None:
        findings = self._workspace.review.findings
        if findings is not None and not self._has_bank:
            self._has_bank = True
            grounded = findings.regions.mask.provenance.model.grounded
            self.caveat.say(caveat(findings.regions.scorer.bank, grounded=grounded))
            for tab in (self.queries, self.statements, self.bank):
                tab.set_scorer(findings.regions.scorer)
