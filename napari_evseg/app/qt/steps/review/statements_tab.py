"""The bank, and where on the slide a statement matches."""

from functools import partial

import numpy as np
from qtpy.QtCore import Qt
from qtpy.QtWidgets import QCheckBox, QLineEdit, QListWidget, QPushButton, QWidget

from napari_evseg.app.qt.layers.geometry import placed_on
from napari_evseg.app.qt.session import Session
from napari_evseg.app.qt.widgets import Aside, side_by_side, stack
from napari_evseg.app.worker.client import WORKER
from napari_evseg.app.worker.messages import EmbedText, Event
from napari_evseg.evidence.heat import (
    HeatMap,
    confidence_map,
    direction_of,
    heat_map,
    nearest_statement,
)
from src_models.evseg.evidence.bank import MAX_TEXT
from src_models.evseg.evidence.readings import track_record
from src_models.evseg.evidence.scoring import Scorer
from src_models.support.progress import Progress
from src_models.windows import Floats

OUTSIDE = "The model cannot judge this statement: it is outside the trained bank."
ROUGH = "Its raw scores are a rough guide at best."
SEE_RAW = "Tick Raw scores to see a map all the same."
_LEAST_RANGE = 0.05


class StatementsTab(QWidget):
    def __init__(self, session: Session) -> None:
        super().__init__()
        self._workspace, self._layers = session.workspace, session.layers
        self._tasks = session.workspace.tasks
        self._scorer: Scorer | None = None
        self.search = QLineEdit(placeholderText="Search the bank", clearButtonEnabled=True)
        self.search.setToolTip("By wording or by origin")
        self.list = QListWidget(toolTip="+ describes tumor, and − what may mislead")
        self.list.setWordWrap(True)
        self.list.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.own = QLineEdit(placeholderText="Or type a statement, and press Enter")
        self.own.setToolTip("The first one downloads the text encoder")
        self.own.setMaxLength(MAX_TEXT)
        self.origin, self.legend = Aside(), Aside()
        self.clear = QPushButton("Hide the heat map", toolTip="Remove its layer")
        self.raw = QCheckBox("Raw scores", toolTip="The queries' similarities, uncalibrated")
        footer = side_by_side(self.raw, self.clear, stretched=self.clear)
        stack(self, self.search, self.list, self.own, self.origin, self.legend, footer)
        self.raw.toggled.connect(self._map_again)
        self.search.textChanged.connect(self._filter)
        self.list.currentRowChanged.connect(self._map_statement)
        self.own.returnPressed.connect(self._map_own)
        self.clear.clicked.connect(self.reset)

    def set_scorer(self, scorer: Scorer | None) -> None:
        self._scorer = scorer
        self.reset()
        self.list.clear()
        self.raw.setVisible(bool(scorer and scorer.reader))
        if scorer:
            bank = scorer.bank
            self.list.addItems([f"+  {statement.text}" for statement in bank.positive])
            self.list.addItems([f"−  {statement.text}" for statement in bank.negative])
            self._filter()

    def _filter(self) -> None:
        words = self.search.text().casefold().split()
        for row, statement in enumerate(self._scorer.statements if self._scorer else ()):
            searched = f"{statement.text} {statement.origin}".casefold()
            self.list.setRowHidden(row, not all(word in searched for word in words))

    @property
    def _is_raw(self) -> bool:
        return self.raw.isChecked() or not (self._scorer and self._scorer.reader)

    def _map_again(self) -> None:
        if (row := self.list.currentRow()) >= 0:
            self._map_statement(row)
        else:
            self._map_own()

    def _map_statement(self, row: int, *, lead: str = "") -> None:
        scorer, result = self._scorer, self._workspace.result
        if not scorer or not result or row < 0:
            return
        statement, is_positive = scorer.statements[row], row < len(scorer.positive)
        record = track_record(statement.reading) if scorer.reader else ""
        self.origin.say(" ".join(filter(None, (lead, record, f"Origin: {statement.origin}"))))
        if self._is_raw:
            work = partial(heat_map, result, scorer.directions[row], is_positive=is_positive)
            self._tasks.run("heat", work, partial(self._show, "heat map", None), self.legend.alert)
        elif (
            statement.reading
            and statement.reading.cut
            and (places := result.evidence.places(scorer))
        ):
            show = partial(self._show, "heat map", statement.reading.cut)
            self._tasks.run("heat", partial(confidence_map, places, row), show, self.legend.alert)
        else:
            self._show_nothing(SEE_RAW)

    def _map_own(self) -> None:
        result, text = self._workspace.result, self.own.text().strip()
        if not self._scorer or not result or not text:
            return

        def work() -> Floats:
            request = WORKER.request(EmbedText(result.provenance.model.text_encoder, text))
            answer = request.follow(lambda event: self._tasks.post(partial(self._report, event)))
            assert answer
            return np.array(answer.values, np.float32)

        self.reset()
        self.legend.say("Loading the text encoder…")
        self._tasks.run("heat", work, partial(self._map_embedded, text), self.legend.alert)

    def _map_embedded(self, text: str, embedding: Floats) -> None:
        scorer, result = self._scorer, self._workspace.result
        if not scorer or not result:
            return
        if self._is_raw:
            self.origin.alert(f"{OUTSIDE} {ROUGH}")
            direction, is_positive = direction_of(scorer, embedding)
            work = partial(heat_map, result, direction, is_positive=is_positive)
            show = partial(self._show, "heat map (outside the bank)", None)
            self._tasks.run("heat", work, show, self.legend.alert)
        elif (row := nearest_statement(scorer, text, embedding)) is not None:
            self._map_statement(row, lead=f"The bank's nearest is “{scorer.statements[row].text}”")
        else:
            self.origin.alert(OUTSIDE)
            self._show_nothing(SEE_RAW)

    def _show_nothing(self, why: str) -> None:
        self._tasks.drop("heat")
        self.legend.say(why)
        self._layers.show_overlay("heat", None)

    def _report(self, event: Event) -> None:
        if isinstance(event, Progress) and self._tasks.is_running("heat"):
            self.legend.say(event.text)

    def _show(self, name: str, cut: float | None, heat: HeatMap) -> None:
        """A map of confidences has the `cut` of its statement, and one of raw scores has none."""
        scores = heat.scores[~np.isnan(heat.scores)]
        if not scores.size:
            self._show_nothing("Nothing has been segmented that this statement could describe.")
            return
        # From 0, so that a statement that matches nowhere looks cold everywhere.
        high = 1 if cut else max(_LEAST_RANGE, float(np.percentile(scores, 99)))
        self.legend.say(
            f"Purple is a confidence of 0, and yellow of 1. It reaches {cut:.2f}, which counts as "
            f"a fit, in {(scores >= cut).mean():.0%} of the tissue."
            if cut
            else f"Purple is a score of 0 or less, and yellow {high:.2f} or more."
        )
        look = {"name": name, "colormap": "viridis", "contrast_limits": (0, high), "opacity": 0.6}
        look |= placed_on(self._layers.mask, heat.downsample)
        self._layers.show_overlay("heat", (heat.scores, look, "image"))
        self.clear.setEnabled(True)

    def reset(self) -> None:
        self._tasks.drop("heat")
        self.list.setCurrentRow(-1)
        self.origin.say("")
        self.legend.say("Choose a statement to see where it matches." if self._scorer else "")
        self.clear.setEnabled(False)
        self._layers.show_overlay("heat", None)
