"""The bank, and where on the slide a statement matches."""

from functools import partial

import numpy as np
from qtpy.QtCore import Qt
from qtpy.QtWidgets import QLineEdit, QListWidget, QPushButton, QWidget

from napari_evseg.evidence.heat import HeatMap, direction_of, heat_map
from napari_evseg.plugin.layers.geometry import placed_on
from napari_evseg.plugin.session import Session
from napari_evseg.plugin.widgets.controls import Aside, stack
from napari_evseg.worker.client import WORKER
from napari_evseg.worker.messages import EmbedText, Event
from src_models.evidence.bank import MAX_TEXT
from src_models.evidence.scoring import Scorer
from src_models.support.progress import Progress

OUTSIDE = "This statement is outside the trained bank, so its map is a rough guide at best."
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

    def _map_statement(self, row: int) -> None:
        scorer, result = self._scorer, self._workspace.result
        if not scorer or not result or row < 0:
            return
        self.origin.say(f"Origin: {scorer.statements[row].origin}")
        is_positive = row < len(scorer.positive)
        work = partial(heat_map, result.store, scorer.directions[row], is_positive=is_positive)
        self._tasks.run("heat", work, partial(self._show, "heat map"), self.legend.alert)

    def _map_own(self) -> None:
        scorer, result, text = self._scorer, self._workspace.result, self.own.text().strip()
        if not scorer or not result or not text:
            return

        def work() -> HeatMap:
            request = WORKER.request(EmbedText(result.provenance.model.text_encoder, text))
            answer = request.follow(lambda event: self._tasks.post(partial(self._report, event)))
            assert answer
            direction, is_positive = direction_of(scorer, np.array(answer.values, np.float32))
            return heat_map(result.store, direction, is_positive=is_positive)

        self.reset()
        self.origin.alert(OUTSIDE)
        self.legend.say("Loading the text encoder…")
        show = partial(self._show, "heat map (outside the bank)")
        self._tasks.run("heat", work, show, self.legend.alert)

    def _report(self, event: Event) -> None:
        if isinstance(event, Progress) and self._tasks.is_running("heat"):
            self.legend.say(event.text)

    def _show(self, name: str, heat: HeatMap) -> None:
        scores = heat.scores[~np.isnan(heat.scores)]
        if not scores.size:
            self.legend.say("Nothing has been segmented that this statement could describe.")
            self._layers.show_overlay("heat", None)
            return
        # From 0, so that a statement that matches nowhere looks cold everywhere.
        high = max(_LEAST_RANGE, float(np.percentile(scores, 99)))
        self.legend.say(f"Purple is a score of 0 or less, and yellow {high:.2f} or more.")
        look = {"name": name, "colormap": "viridis", "contrast_limits": (0, high), "opacity": 0.9}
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
