"""The bank, and where on the slide a statement matches."""

from functools import partial
from typing import Any

import numpy as np
from qtpy.QtCore import Qt
from qtpy.QtWidgets import QLineEdit, QListWidget, QPushButton, QWidget

from napari_evseg.evidence.heat import HeatMap, direction_of, heat_map
from napari_evseg.plugin.controls import Note, stack
from napari_evseg.plugin.evidence_context import Shown
from napari_evseg.plugin.layers import placed_on, show_overlay
from napari_evseg.plugin.tasks import Tasks
from napari_evseg.worker.client import WORKER
from src_models.evidence.bank import MAX_TEXT
from src_models.support.progress import Progress

OUTSIDE = "This statement is outside the trained bank, so its map is a rough guide at best."
_LEAST_RANGE = 0.05


class StatementsTab(QWidget):
    def __init__(self, viewer: Any, tasks: Tasks) -> None:
        super().__init__()
        self._viewer, self._tasks = viewer, tasks
        self._shown: Shown | None = None
        self.search = QLineEdit(placeholderText="Search the bank", clearButtonEnabled=True)
        self.search.setToolTip("By wording or by origin")
        self.list = QListWidget(toolTip="+ describes tumor, and − what may mislead")
        self.list.setWordWrap(True)
        self.list.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.own = QLineEdit(placeholderText="Or type a statement, and press Enter")
        self.own.setToolTip("The first one downloads the text encoder")
        self.own.setMaxLength(MAX_TEXT)
        self.origin, self.legend = Note(), Note()
        self.clear = QPushButton("Hide the heat map", toolTip="Remove its layer")
        stack(self, self.search, self.list, self.own, self.origin, self.legend, self.clear)
        self.search.textChanged.connect(self._filter)
        self.list.currentRowChanged.connect(self._map_statement)
        self.own.returnPressed.connect(self._map_own)
        self.clear.clicked.connect(self.reset)

    def set_result(self, shown: Shown | None) -> None:
        self._shown = shown
        self.reset()
        self.list.clear()
        if shown:
            bank = shown.regions.scorer.bank
            self.list.addItems([f"+  {statement.text}" for statement in bank.positive])
            self.list.addItems([f"−  {statement.text}" for statement in bank.negative])
            self._filter()

    def _filter(self) -> None:
        words = self.search.text().casefold().split()
        for row, statement in enumerate(
            self._shown.regions.scorer.statements if self._shown else ()
        ):
            searched = f"{statement.text} {statement.origin}".casefold()
            self.list.setRowHidden(row, not all(word in searched for word in words))

    def _map_statement(self, row: int) -> None:
        if self._shown is None or row < 0:
            return
        scorer, store = self._shown.regions.scorer, self._shown.result.store
        self.origin.say(f"Origin: {scorer.statements[row].origin}")
        is_positive = row < len(scorer.positive)
        work = partial(heat_map, store, scorer.directions[row], is_positive=is_positive)
        self._tasks.run("heat", work, partial(self._show, "heat map"), self.legend.alert)

    def _map_own(self) -> None:
        shown, text = self._shown, self.own.text().strip()
        if shown is None or not text:
            return

        def work() -> HeatMap:
            encoder = shown.result.store.provenance.model.text_encoder
            for answer in WORKER.request("embed", encoder=encoder, text=text):
                if "stage" in answer:
                    self._tasks.post(partial(self._report, Progress(**answer)))
            embedding = np.array(answer["embedding"], np.float32)
            direction, is_positive = direction_of(shown.regions.scorer, embedding)
            return heat_map(shown.result.store, direction, is_positive=is_positive)

        self.reset()
        self.origin.alert(OUTSIDE)
        self.legend.say("Loading the text encoder…")
        show = partial(self._show, "heat map (outside the bank)")
        self._tasks.run("heat", work, show, self.legend.alert)

    def _report(self, event: Progress) -> None:
        if self._tasks.is_running("heat"):
            self.legend.say(event.text)

    def _show(self, name: str, heat: HeatMap) -> None:
        assert self._shown
        scores = heat.scores[~np.isnan(heat.scores)]
        if not scores.size:
            self.legend.say("Nothing has been segmented that this statement could describe.")
            show_overlay(self._viewer, "heat", None)
            return
        # From 0, so that a statement that matches nowhere looks cold everywhere.
        high = max(_LEAST_RANGE, float(np.percentile(scores, 99)))
        self.legend.say(f"Purple is a score of 0 or less, and yellow {high:.2f} or more.")
        look = {"name": name, "colormap": "viridis", "contrast_limits": (0, high), "opacity": 0.9}
        look |= placed_on(self._shown.layer, heat.downsample)
        show_overlay(self._viewer, "heat", (heat.scores, look, "image"))
        self.clear.setEnabled(True)

    def reset(self) -> None:
        self._tasks.drop("heat")
        self.list.setCurrentRow(-1)
        self.origin.say("")
        self.legend.say("Choose a statement to see where it matches." if self._shown else "")
        self.clear.setEnabled(False)
        show_overlay(self._viewer, "heat", None)
