"""The model's queries for one window: each proposes a mask, and has evidence of its own."""

from functools import partial

import numpy as np
from napari.utils.colormaps import Colormap
from qtpy.QtWidgets import QWidget

from napari_evseg.app.qt.layers.geometry import placed_on
from napari_evseg.app.qt.session import Session
from napari_evseg.app.qt.steps.review.evidence_view import EvidenceView, frame_around
from napari_evseg.app.qt.table import Column, Table
from napari_evseg.app.qt.widgets import stack
from napari_evseg.app.worker.client import WORKER
from napari_evseg.app.worker.messages import InspectWindow, Query, WindowQueries
from napari_evseg.evidence.spots import UnderWindow
from napari_evseg.result.records.frames import Point
from src_models.config import MASK_STRIDE
from src_models.evseg.evidence.scoring import Scorer
from src_models.windows import Box

_HINT = (
    "The model looks at the slide in small squares, and proposes several masks for each. "
    "These proposals are its queries. Click the slide to see them."
)


class QueriesTab(QWidget):
    def __init__(self, session: Session) -> None:
        super().__init__()
        self._workspace, self._layers = session.workspace, session.layers
        self._scorer: Scorer | None = None
        self.queries: list[Query] = []
        self._extent = Box(0, 0, 0, 0)
        self._under: UnderWindow | None = None
        self.table, self.details = Table(), EvidenceView()
        self.table.setToolTip("Click a query to see its mask and its evidence")
        layout = stack(self, self.table, self.details, margin=2)
        layout.setStretchFactor(self.table, 2)
        layout.setStretchFactor(self.details, 4)
        self.table.picked.connect(self._select)

    def set_scorer(self, scorer: Scorer | None) -> None:
        self._scorer, self.details.readings = scorer, scorer.bank.readings if scorer else {}
        self.reset()

    def reset(self) -> None:
        self.queries = []
        self._workspace.tasks.drop("queries")
        self.table.fill([])
        self.details.set(_HINT if self._scorer else "")
        for role in ("query", "window"):
            self._layers.show_overlay(role, None)

    def click(self, point: Point) -> None:
        workspace, result = self._workspace, self._workspace.result
        if not result or not self._scorer:
            return
        row, column = result.frame.pixel_at(point)
        if 0 <= row < result.provenance.height and 0 <= column < result.provenance.width:
            self.details.set("Running the model on this square…")
            job = InspectWindow(result.path, workspace.slide_paths, row, column)

            def work() -> tuple[WindowQueries, UnderWindow | None]:
                answer = WORKER.request(job).follow()
                assert answer
                return answer, UnderWindow.of(result, answer.extent)

            show = partial(self._list, row, column)
            workspace.tasks.run("queries", work, show, self.details.heading.alert)

    def _list(self, row: int, column: int, found: tuple[WindowQueries, UnderWindow | None]) -> None:
        answer, self._under = found
        self.queries, self._extent = queries, extent = answer.queries, answer.extent
        labels = np.array([query.label for query in queries])
        confidences = np.array([query.confidence for query in queries])
        masks = np.array([query.mask for query in queries]) / 255
        self.table.fill(
            [
                Column("Query", np.array([query.number for query in queries])),
                Column("Class", labels),
                Column("Confidence", confidences, "{:.2f}".format),
                Column("Covers", masks.mean((1, 2)), "{:.0%}".format),
            ]
        )
        self._layers.show_overlay("window", frame_around(self._layers.mask, extent, "window"))
        at_click = masks[
            :, (row - extent.top) // MASK_STRIDE, (column - extent.left) // MASK_STRIDE
        ]
        drawing = int((at_click * confidences * (labels != "no object")).argmax())
        self.table.choose(drawing)
        self._select(drawing)

    def _select(self, place: int) -> None:
        query, scorer, extent = self.queries[place], self._scorer, self._extent
        assert scorer
        vector = np.array(query.vector, np.float32)
        mask, is_tumor = np.array(query.mask, np.uint8), query.label == "tumor"
        fit = self._under.fit_of(mask) if self._under else None
        evidence = scorer.explain(scorer.scores(vector), fit=fit, is_tumor=is_tumor)
        weighed = zip(scorer.bank.positive, query.attention or (), strict=False)
        ranked = sorted(weighed, key=lambda pair: pair[1], reverse=True)
        self.details.set(
            f"Query {query.number}: {query.label}, confidence {query.confidence:.2f}, "
            f"margin {scorer.margins(vector):.2f}",
            # Only a query that draws tumor was trained on the statements about tumor.
            evidence["positive"] if is_tumor else (),
            evidence["negative"],
            evidence["warning"],
            attention=[{"text": one.text, "score": weight} for one, weight in ranked if is_tumor],
            is_tumor=is_tumor,
        )
        rows, columns = (-(-size // MASK_STRIDE) for size in extent.shape)
        look = {
            "name": "query mask",
            "colormap": Colormap([(0, 0.8, 1, 0), (0, 0.8, 1, 0.7)], name="evseg query"),
            "contrast_limits": (0, 255),
            "interpolation2d": "linear",
            **placed_on(self._layers.mask, MASK_STRIDE, (extent.top, extent.left)),
        }
        self._layers.show_overlay("query", (mask[:rows, :columns], look, "image"))
