"""The controls that filter and sort the gallery."""

from qtpy.QtWidgets import QLineEdit, QPushButton, QWidget

from napari_evseg.cohorts.reviewing.gallery import FILTERS, SUSPECT
from napari_evseg.plugin.widgets.controls import narrow_list, set_choices, side_by_side, stack
from napari_evseg.workspace.study.roll import Roll


class Arranging(QWidget):
    def __init__(self, roll: Roll) -> None:
        super().__init__()
        self._roll = roll
        self.filter, self.order = narrow_list("Which slides to show"), narrow_list("Their order")
        self.reverse = QPushButton("↑↓", checkable=True, toolTip="Reverse the order")
        self.search = QLineEdit(placeholderText="Find", toolTip="A name, a note or your own cells")
        line = side_by_side(self.filter, self.order, self.reverse, self.search)
        for place, stretch in enumerate((5, 6, 0, 4)):
            line.layout().setStretch(place, stretch)
        self.search.setMinimumWidth(40)
        stack(self, line, margin=0)
        self.filter.activated.connect(lambda at: roll.arrange(filter=list(FILTERS)[at]))
        self.order.activated.connect(lambda at: roll.arrange(by=roll.fields[at], descending=False))
        self.reverse.clicked.connect(lambda is_on: roll.arrange(descending=is_on))
        self.search.textEdited.connect(lambda text: roll.arrange(search=text))
        roll.arranged.connect(self._show)
        self._show()

    def _show(self) -> None:
        view, fields = self._roll.view, self._roll.fields
        set_choices(self.filter, [(name, name) for name in FILTERS], view.filter)
        titles = ("Suspect first" if one is SUSPECT else f"By {one.title}" for one in fields)
        set_choices(self.order, list(zip(titles, fields, strict=True)), view.by)
        for box in (self.filter, self.order):
            box.view().setMinimumWidth(box.view().sizeHintForColumn(0) + 30)
        self.reverse.setChecked(view.descending)
        if self.search.text() != view.search:
            self.search.setText(view.search)
