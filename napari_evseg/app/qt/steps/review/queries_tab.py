"""The model's queries for one window: each proposes a mask, and has evidence of its own."""

from collections.abc import Iterable
from functools import partial

import numpy as np
from napari.utils.colormaps import Colormap
from qtpy.QtWidgets import QWidget

from napari_evseg.app.qt.layers.geometry import placed_on
from napari_evseg.app.qt.layers.looks import frame_layer
from napari_evseg.app.qt.session import Session
from napari_evseg.app.qt.steps.review.evidence_view import EvidenceView, confidence_text
from napari_evseg.app.qt.table import Column, Table
from napari_evseg.app.qt.widgets import Note, stack
from napari_evseg.app.worker.client import WORKER
from napari_evseg.app.worker.messages import InspectWindow, Query, WindowQueries
from napari_evseg.evidence.places import UnderWindow
from napari_evseg.evidence.wording import Listed
from napari_evseg.result.records.frames import Point
from src_models.config import MASK_STRIDE
from src_models.evseg.evidence.scoring import Scorer
from src_models.windows import Box, Pixels

_HINT = (
    "The model looks at the slide in small squares, and proposes several masks for each. "
    "These proposals are its queries. Click the slide to see them."
)


UNGROUNDED = "This model was trained without grounding, so its scores are not to be trusted."
_RANKED = 3


class Ranking(QWidget):
    """The few statements that have the highest value of one of the paper's numbers."""

    def __init__(self, title: str, tooltip: str) -> None:
        super().__init__(toolTip=tooltip)
        heading, self.lines = Note(title), Note()
        heading.setStyleSheet("font-weight: bold;")
        stack(self, heading, self.lines, margin=0).setSpacing(2)

    def set(self, values: Iterable[tuple[float, str]], form: str = "+.3f") -> None:
        """Rank pairs of a value and a statement's text. With none, the widget hides."""
        best = sorted(values, reverse=True)[:_RANKED]
        self.lines.say("\n".join(f"{value:{form}}  {text}" for value, text in best))
        self.setVisible(bool(best))


class QueriesTab(QWidget):
    """Runs the model on the window that is clicked. Only this tab shows the paper's raw scores."""

    def __init__(self, session: Session) -> None:
        super().__init__()
        self._workspace, self._layers = session.workspace, session.layers
        self._scorer: Scorer | None = None
        self.queries: list[Query] = []
        self._extent = Box(0, 0, 0, 0)
        self._under: UnderWindow | None = None
        uncalibrated = "Similarities to the query's vector, whether the statements fit or not"
        self.positive = Ranking("Best raw scores of the positive statements", uncalibrated)
        self.negative = Ranking("Best raw scores of the negative statements", uncalibrated)
        self.attention = Ranking("Statements that it attends to", "The weights of Eq. 11")
        self._rankings = self.positive, self.negative, self.attention
        self.table, self.details = Table(), EvidenceView(*self._rankings)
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
        self._say(_HINT if self._scorer else "")
        for role in ("query", "window"):
            self._layers.show_overlay(role, None)

    def click(self, point: Point) -> None:
        workspace, result = self._workspace, self._workspace.result
        if not result or not self._scorer:
            return
        row, column = result.frame.pixel_at(point)
        if 0 <= row < result.provenance.height and 0 <= column < result.provenance.width:
            self._say("Running the model on this square…")
            job = InspectWindow(result.path, workspace.slide_paths, row, column)

            def work() -> tuple[WindowQueries, UnderWindow | None]:
                answer = WORKER.request(job).follow()
                assert answer
                return answer, UnderWindow.of(result, answer.extent)

            show = partial(self._list, row, column)
            workspace.tasks.run("queries", work, show, self.details.heading.alert)

    def _say(self, text: str) -> None:
        self.details.set(text)
        for ranking in self._rankings:
            ranking.set(())

    def _list(self, row: int, column: int, found: tuple[WindowQueries, UnderWindow | None]) -> None:
        """List a window's queries, and select the one that draws most of the clicked pixel."""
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
        self._layers.show_on_mask("window", frame_layer(extent, "window"))
        at_click = masks[
            :, (row - extent.top) // MASK_STRIDE, (column - extent.left) // MASK_STRIDE
        ]
        drawing = int((at_click * confidences * (labels != "no object")).argmax())
        self.table.choose(drawing)
        self._select(drawing)

    def _select(self, place: int) -> None:
        query = self.queries[place]
        mask = np.array(query.mask, np.uint8)
        self._describe(query, mask)
        self._draw(mask)

    def _describe(self, query: Query, mask: Pixels) -> None:
        scorer, result = self._scorer, self._workspace.result
        assert scorer
        assert result
        vector, is_tumor = np.array(query.vector, np.float32), query.label == "tumor"
        fit = self._under.fit_of(mask) if self._under else None
        evidence = scorer.explain(scorer.scores(vector), fit=fit, is_tumor=is_tumor)
        # Only a query that draws tumor was trained on the statements about tumor.
        positive, negative = evidence["positive"] if is_tumor else [], evidence["negative"]
        heading = (
            f"Query {query.number}: {query.label}, confidence {query.confidence:.2f}, "
            f"margin {scorer.margins(vector):.2f}"
        )
        self.details.set(
            heading if result.provenance.model.grounded else f"{heading}. {UNGROUNDED}",
            *(positive, negative, evidence["warning"]),
            figures=_score_text,
            is_tumor=is_tumor,
        )
        for ranking, statements in ((self.positive, positive), (self.negative, negative)):
            ranking.set((listed["score"], listed["text"]) for listed in statements)
        weights = query.attention if is_tumor and query.attention else ()
        texts = (statement.text for statement in scorer.bank.positive)
        self.attention.set(zip(weights, texts, strict=False), ".0%")

    def _draw(self, mask: Pixels) -> None:
        extent = self._extent
        rows, columns = (-(-size // MASK_STRIDE) for size in extent.shape)
        look = {
            "name": "query mask",
            "colormap": Colormap([(0, 0.8, 1, 0), (0, 0.8, 1, 0.7)], name="evseg query"),
            "contrast_limits": (0, 255),
            "interpolation2d": "linear",
            **placed_on(self._layers.mask, MASK_STRIDE, (extent.top, extent.left)),
        }
        self._layers.show_overlay("query", (mask[:rows, :columns], look, "image"))


def _score_text(statement: Listed) -> str:
    return f"{confidence_text(statement)} Raw score {statement['score']:+.3f}."
