"""The model's queries for one window: each proposes a mask, and has evidence of its own."""

from functools import partial

import numpy as np
from napari.utils.colormaps import Colormap
from qtpy.QtWidgets import QCheckBox, QWidget

from napari_evseg.app.qt.layers.geometry import placed_on
from napari_evseg.app.qt.layers.looks import frame_layer
from napari_evseg.app.qt.session import Session
from napari_evseg.app.qt.steps.review.evidence_view import EvidenceView, share_height, share_text
from napari_evseg.app.qt.table import Column, Table, number
from napari_evseg.app.qt.widgets import stack
from napari_evseg.app.worker.client import WORKER
from napari_evseg.app.worker.messages import InspectWindow, Query, WindowQueries
from napari_evseg.app.workspace.review import Example, examples_at
from napari_evseg.evidence.places import UnderWindow
from napari_evseg.evidence.wording import Listed
from napari_evseg.result.records.frames import Point
from src_models.config import MASK_STRIDE
from src_models.evseg.evidence.scoring import Scorer
from src_models.windows import Box, Floats, Pixels

_HINT = "Click the slide to see the masks that the model proposes there."
UNGROUNDED = "Trained without grounding: do not trust its scores."


class QueriesTab(QWidget):
    """Runs the model on the window that is clicked. Only this tab shows the paper's raw scores."""

    def __init__(self, session: Session) -> None:
        super().__init__()
        self._workspace, self._layers = session.workspace, session.layers
        self._scorer: Scorer | None = None
        self.queries: list[Query] = []
        self._extent = Box(0, 0, 0, 0)
        self._under: UnderWindow | None = None
        self.table, self.details, self.scores = Table(), EvidenceView(), Table()
        self.table.setToolTip("Click a query to see its mask and its evidence")
        self.scores.setToolTip(
            "The paper's score and the attention of Eq. 11, whether a statement fits or not. "
            "Only a query that draws tumor was trained on the statements marked +"
        )
        self.every = QCheckBox("List all statements", toolTip="Also those that do not fit")
        self.details.layout().addWidget(self.scores, 1)
        layout = stack(self, self.table, self.every, self.details, margin=2)
        share_height(layout, self.table, self.details)
        self.table.picked.connect(self._select)
        self.every.toggled.connect(self._list_every)
        self.details.spot_asked.connect(
            lambda point: self._layers.show_bounds((*point, point.x + 1, point.y + 1))
        )
        self._list_every(False)

    def set_scorer(self, scorer: Scorer | None, *, is_calibrated: bool) -> None:
        self._scorer = scorer
        self.details.set_scorer(scorer if is_calibrated else None)
        self.every.setChecked(not is_calibrated)
        self.every.setEnabled(is_calibrated)
        self.reset()

    def reset(self) -> None:
        self.queries = []
        self._workspace.tasks.drop("queries", "query pictures")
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
            self.reset()
            self._say("Running the model on this square…")
            job = InspectWindow(result.path, workspace.slide_paths, row, column)

            def work() -> tuple[WindowQueries, UnderWindow | None]:
                answer = WORKER.request(job).follow()
                assert answer
                return answer, UnderWindow.of(result, answer.extent)

            show = partial(self._list, row, column)
            workspace.tasks.run("queries", work, show, self._fail)

    def _say(self, text: str) -> None:
        self.details.set(text)
        self.scores.fill([])

    def _fail(self, error: str) -> None:
        self.reset()
        self._workspace.alert(error)

    def _list_every(self, is_on: bool) -> None:
        self.details.body.setVisible(not is_on)
        self.scores.setVisible(is_on)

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
        under, tasks, slide = self._under, self._workspace.tasks, self._workspace.slide
        scores = scorer.scores(vector)
        fit = under.fit_of(mask, is_tumor=is_tumor) if under else None
        evidence = scorer.explain(scores, fit=fit, is_tumor=is_tumor)
        texts = [statement.text for statement in scorer.statements]
        attention = dict(zip(texts, query.attention or (), strict=False))
        heading = (
            f"Query {query.number}: {query.label}, confidence {query.confidence:.2f}, "
            f"margin {scorer.margins(vector):.2f}"
        )
        remark = "" if result.provenance.model.grounded else UNGROUNDED
        figures = partial(_figures, attention)

        def show(examples: dict[str, Example]) -> None:
            self.details.set(
                heading,
                **evidence,
                remark=remark,
                figures=figures,
                examples=examples,
                is_tumor=is_tumor,
            )

        show({})
        if under:
            listed = evidence["positive"] + evidence["negative"]
            work = partial(examples_at, under.best_spots(mask), listed, result.frame, slide)
            tasks.run("query pictures", work, show)
        shares = None
        if under and fit:
            is_reliable = under.places.reader_for(is_tumor=is_tumor).is_reliable
            shares = np.where(is_reliable, fit.share, np.float32(np.nan))
        weights = np.array([attention.get(text, np.nan) for text in texts])
        self._list_scores(scorer, scores, shares, weights)

    def _list_scores(
        self, scorer: Scorer, scores: Floats, shares: Floats | None, weights: Floats
    ) -> None:
        order, positives = np.argsort(-scores), len(scorer.positive)
        names = [
            f"{'+' if at < positives else '−'} {statement.label}"
            for at, statement in enumerate(scorer.statements)
        ]
        columns = [
            Column("Statement", np.array(names)[order]),
            Column("Score", scores[order], "{:+.3f}".format),
            Column("Attention", weights[order], number("{:.0%}")),
        ]
        if shares is not None:
            columns.append(Column("Fits", shares[order], number("{:.0%}")))
        self.scores.fill(columns)
        self.scores.stretch_only(0)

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


def _figures(attention: dict[str, float], statement: Listed) -> str:
    weight = attention.get(statement["text"])
    attended = "" if weight is None else f"\nAttention {weight:.0%}"
    return f"{share_text(statement)}\nScore {statement['score']:+.3f}{attended}"
