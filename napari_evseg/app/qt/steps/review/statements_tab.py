"""The bank, and a heat map of where on the slide a statement fits."""

from functools import partial

import numpy as np
from qtpy.QtCore import Qt
from qtpy.QtWidgets import QLineEdit, QListWidget, QPushButton, QWidget

from napari_evseg.app.qt.layers.geometry import placed_on
from napari_evseg.app.qt.session import Session
from napari_evseg.app.qt.widgets import Aside, stack
from napari_evseg.app.worker.client import WORKER
from napari_evseg.app.worker.messages import EmbedText, Event
from napari_evseg.evidence.places import HeatMap, heat_map, nearest_statement
from src_models.evseg.evidence.bank import MAX_TEXT
from src_models.evseg.evidence.readings import track_record
from src_models.evseg.evidence.scoring import Scorer
from src_models.support.progress import Progress
from src_models.windows import Floats

OUTSIDE = "The model cannot judge this statement: it is outside the trained bank."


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
        stack(self, self.search, self.list, self.own, self.origin, self.legend, self.clear)
        self.search.textChanged.connect(self._filter)
        self.list.currentRowChanged.connect(self._map_statement)
        self.own.returnPressed.connect(self._map_own)
        self.clear.clicked.connect(self.reset)

    def set_scorer(self, scorer: Scorer | None) -> None:
        self._scorer = scorer
        self.reset()
        self.list.clear()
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

    def _map_statement(self, row: int, *, lead: str = "") -> None:
        scorer, result = self._scorer, self._workspace.result
        if not scorer or not result or row < 0:
            return
        statement, places = scorer.statements[row], result.evidence.places(scorer)
        record = track_record(statement.reading, is_tumor=False)
        self.origin.say(f"{lead} {record} Origin: {statement.origin}".strip())
        if places and statement.reading and statement.reading.cut:
            show = partial(self._show, statement.reading.cut)
            self._tasks.run("heat", partial(heat_map, places, row), show, self.legend.alert)
        else:
            self._show_nothing()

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
        if not (scorer := self._scorer):
            return
        if (row := nearest_statement(scorer, text, embedding)) is not None:
            self._map_statement(row, lead=f"The bank's nearest is “{scorer.statements[row].text}”")
        else:
            self.origin.alert(OUTSIDE)
            self._show_nothing()

    def _show_nothing(self, why: str = "") -> None:
        self._tasks.drop("heat")
        self.legend.say(why)
        self.clear.setEnabled(False)
        self._layers.show_overlay("heat", None)

    def _report(self, event: Event) -> None:
        if isinstance(event, Progress) and self._tasks.is_running("heat"):
            self.legend.say(event.text)

    def _show(self, cut: float, heat: HeatMap) -> None:
        """Lay a statement's map on the slide. From a confidence of `cut` on, it counts as a fit."""
        judged = heat.confidence[~np.isnan(heat.confidence)]
        if not judged.size:
            self._show_nothing("Nothing has been segmented that this statement could describe.")
            return
        self.legend.say(
            f"Purple is a confidence of 0, and yellow of 1. It reaches {cut:.2f}, which counts as "
            f"a fit, in {(judged >= cut).mean():.0%} of the tissue."
        )
        look = placed_on(self._layers.mask, heat.downsample)
        look |= {"name": "heat map", "colormap": "viridis", "contrast_limits": (0, 1)}
        look["opacity"] = 0.6
        self._layers.show_overlay("heat", (heat.confidence, look, "image"))
        self.clear.setEnabled(True)

    def reset(self) -> None:
        self._tasks.drop("heat")
        self.list.setCurrentRow(-1)
        self.origin.say("")
        self.legend.say("Choose a statement to see where it fits." if self._scorer else "")
        self.clear.setEnabled(False)
        self._layers.show_overlay("heat", None)
