"""Finding tissue by words, or by a statement of the bank, as a heat map on the slide."""

from functools import partial

from napari.utils.colormaps import Colormap
from psygnal import Signal
from qtpy.QtCore import Qt
from qtpy.QtGui import QColor
from qtpy.QtWidgets import QLineEdit, QListWidget, QListWidgetItem, QPushButton, QWidget

from napari_evseg.app.qt.layers.geometry import placed_on
from napari_evseg.app.qt.session import Session
from napari_evseg.app.qt.widgets import Line, Note, Room, plain_tip, side_by_side, stack
from napari_evseg.evidence.finding import Found, HeatMap, find, heat_map, is_findable
from napari_evseg.evidence.matching import MAX_PHRASE
from napari_evseg.result.result import Result
from src_models.evseg.evidence.scoring import Scorer

_HINT = "Type what to find, in your own words, and press Enter. Or choose a statement."


class FindTab(QWidget):
    teach_asked = Signal(str)
    """The user wants to teach a class of this name."""

    def __init__(self, session: Session) -> None:
        super().__init__()
        self._workspace, self._layers = session.workspace, session.layers
        self._scorer: Scorer | None = None
        self._name = ""
        self.search = QLineEdit(placeholderText="necrosis, smooth muscle, normal glands…")
        self.search.setToolTip("Synonyms and small typos do not matter")
        self.search.setMaxLength(MAX_PHRASE)
        self.answer, self.heading, self.list = Note(), Line(), QListWidget(wordWrap=True)
        self.heading.setStyleSheet("font-weight: bold;")
        self.list.setToolTip("+ speaks for tumor, and − against. Grey ones are not reliable")
        self.list.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.teach = QPushButton("Teach it as a class", toolTip="With a few dabs, in Correct")
        self.clear = QPushButton("Clear", toolTip="Remove the heat map, and list all statements")
        buttons = side_by_side(self.teach, self.clear)
        stack(self, self.search, buttons, Room(5, self.answer), self.heading, self.list)
        self.search.returnPressed.connect(self._ask_typed)
        self.list.currentRowChanged.connect(self._ask_listed)
        self.teach.clicked.connect(lambda: self.teach_asked.emit(self._name))
        self.clear.clicked.connect(self.reset)

    def set_scorer(self, scorer: Scorer | None) -> None:
        self._scorer = scorer
        self.list.clear()
        for at, statement in enumerate(scorer.statements if scorer else ()):
            sign = "+" if scorer and at < len(scorer.bank.positive) else "−"
            item = QListWidgetItem(f"{sign}  {statement.text}", self.list)
            item.setToolTip(plain_tip(f"Origin: {statement.origin}"))
            if not is_findable(statement):
                item.setForeground(QColor("grey"))
        self.reset()

    def reset(self) -> None:
        self._workspace.tasks.drop("find")
        self.search.clear()
        self.teach.setEnabled(False)
        self._offer([])
        self.answer.say(_HINT if self._scorer else "")
        self._layers.show_overlay("heat", None)

    def _ask_typed(self) -> None:
        self._offer([])
        self._ask(self.search.text(), self.search.text().strip())

    def _ask_listed(self, row: int) -> None:
        if self._scorer and row >= 0:
            statement = self._scorer.statements[row]
            self._ask(statement.text, statement.name or statement.tissue or self._name)

    def _ask(self, phrase: str, name: str) -> None:
        if result := self._workspace.result:
            self._name = name
            self.teach.setEnabled(bool(name))
            self.answer.say("Searching…")
            self._layers.show_overlay("heat", None)
            work = partial(_search, result, phrase)
            self._workspace.tasks.run("find", work, self._show, self.answer.alert)

    def _offer(self, nearest: list[str]) -> None:
        """List only these statements, or all if there are none."""
        self.heading.setText("The nearest that it can judge" if nearest else "All statements")
        self.list.setCurrentRow(-1)
        for row, statement in enumerate(self._scorer.statements if self._scorer else ()):
            self.list.setRowHidden(row, bool(nearest) and statement.text not in nearest)

    def _show(self, answer: tuple[Found, HeatMap | None]) -> None:
        (found, heat), legend, layer = answer, "", None
        if found.nearest and self.list.currentRow() < 0:
            self._offer(found.nearest)
        if heat:
            legend, stops = " Cyan is where it fits.", (0, 0.98 * heat.cut, 0.99 * heat.cut, 1)
            colours = [(0, 0.8, 1, opacity) for opacity in (0, 0, 0.3, 0.6)]
            look = placed_on(self._layers.mask, heat.downsample)
            look |= {"name": "heat map", "contrast_limits": (0, 1)}
            look["colormap"] = Colormap(colours, controls=stops, name=f"evseg fit {heat.cut:.2f}")
            layer = heat.confidence, look, "image"
        self.answer.say(found.message + legend)
        self._layers.show_overlay("heat", layer)


def _search(result: Result, phrase: str) -> tuple[Found, HeatMap | None]:
    found, places = find(result, phrase), result.evidence.places()
    if not (places and found.statement) or found.percent is None:
        return found, None
    texts = [statement.text for statement in places.scorer.statements]
    return found, heat_map(result, places, texts.index(found.statement))
