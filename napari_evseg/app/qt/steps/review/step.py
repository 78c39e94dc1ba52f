"""The Review step: the regions with their verdicts, and two closer looks at the evidence."""

from typing import Any

from qtpy.QtWidgets import QTabWidget, QWidget

from napari_evseg.app.qt.input import Pointer
from napari_evseg.app.qt.session import Session
from napari_evseg.app.qt.steps.review.find_tab import FindTab
from napari_evseg.app.qt.steps.review.queries_tab import QueriesTab
from napari_evseg.app.qt.steps.review.regions_tab import RegionsTab
from napari_evseg.app.qt.widgets import Note, Room, stack
from napari_evseg.evidence.wording import caveat_of, is_calibrated
from napari_evseg.result.records.frames import Point
from src_models.evseg.evidence.scoring import Scorer

_NO_RESULT = "Segment a slide, or open a result, to review its regions."


class ReviewStep(QWidget):
    """Holds the tabs of Review. A tab is disabled if the result lacks what it shows."""

    def __init__(self, session: Session, pointer: Pointer) -> None:
        super().__init__()
        self._workspace = workspace = session.workspace
        self.regions = RegionsTab(session)
        self.queries, self.find = QueriesTab(session), FindTab(session)
        self.tabs, self.caveat = QTabWidget(usesScrollButtons=False), Note()
        for tab, title, tip in (
            (self.regions, "Regions", "Each region, with its verdict and its evidence"),
            (self.find, "Find", "Find tissue by words"),
            (self.queries, "Queries", "The masks that the model proposes for one small square"),
        ):
            self.tabs.setTabToolTip(self.tabs.addTab(tab, title), tip)
        stack(self, self.tabs, Room(3, self.caveat), margin=2).setStretchFactor(self.tabs, 1)
        self.tabs.currentChanged.connect(self._clear_canvas)
        pointer.clicked.connect(self._click)
        workspace.switched.connect(self._begin)
        workspace.review.listed.connect(self._show_model)
        self._knows_model = False
        self._begin()

    def showEvent(self, _: Any) -> None:
        self._workspace.review.set_open(True)

    def hideEvent(self, event: Any) -> None:
        if not event.spontaneous():
            self._workspace.review.set_open(False)
            self._clear_canvas()

    def _clear_canvas(self) -> None:
        """Drop the overlays and the selection, or A and R would judge a region that is not seen."""
        self.queries.reset()
        self.find.reset()
        self.regions.look.look_at(None)
        self._workspace.review.select(None)

    def _click(self, point: Point) -> None:
        if self.queries.isVisible():
            self.queries.click(point)
        elif self.regions.isVisible():
            self.regions.click(point)

    def _begin(self) -> None:
        result, self._knows_model = self._workspace.result, False
        self.tabs.setEnabled(result is not None)
        self.caveat.say("" if result else _NO_RESULT)
        self._set_scorer(None, is_calibrated=False)

    def _show_model(self) -> None:
        """Offer what the result's model gives. Its bank is read with the first list of regions."""
        findings = self._workspace.review.findings
        if findings is None or self._knows_model:
            return
        self._knows_model, regions = True, findings.regions
        scorer = regions.scorer if regions.has_evidence else None
        self.caveat.say(caveat_of(regions))
        self._set_scorer(scorer, is_calibrated=is_calibrated(regions))
        for tab, is_offered in ((self.find, is_calibrated(regions)), (self.queries, scorer)):
            if not is_offered and self.tabs.currentWidget() is tab:
                self.tabs.setCurrentWidget(self.regions)
            self.tabs.setTabEnabled(self.tabs.indexOf(tab), bool(is_offered))

    def _set_scorer(self, scorer: Scorer | None, *, is_calibrated: bool) -> None:
        self.queries.set_scorer(scorer, is_calibrated=is_calibrated)
        self.find.set_scorer(scorer)
