"""The sizes that shape the tumor bed, and the buttons that change its outline."""

from functools import partial
from pathlib import Path

from qtpy.QtWidgets import QDoubleSpinBox, QFileDialog, QLabel, QMenu, QPushButton, QWidget

from napari_evseg.annotations.files import SUFFIXES
from napari_evseg.app.qt.widgets import button_text, side_by_side, stack
from napari_evseg.app.workspace.measuring import BedTool, Measuring
from napari_evseg.measurements.areas import stroma_classes
from napari_evseg.measurements.bed import MAX_MICRONS, MAX_SPECK_MM2, BedChoices

_TOOLS: dict[BedTool, tuple[str, str]] = {
    "add": ("Add", "Outline an area to add it to the bed"),
    "cut": ("Cut out", "Outline an area to cut it out of the bed"),
    "redraw": ("Redraw", "Outline a new bed, which replaces this one"),
}
_SIZES = {
    "gap_um": ("Gap", " µm", 0, MAX_MICRONS, 100, "The bed joins tumor across gaps up to this"),
    "speck_mm2": ("Speck", " mm²", 0, MAX_SPECK_MM2, 0.01, "The bed leaves out smaller parts"),
}


def ask_for_outlines(parent: QWidget, title: str) -> Path | None:
    kinds = f"Annotations ({' '.join(f'*{suffix}' for suffix in SUFFIXES)})"
    name = QFileDialog.getOpenFileName(parent, title, "", kinds)[0]
    return Path(name) if name else None


def number_box(suffix: str, least: float, most: float, step: float, tooltip: str) -> QDoubleSpinBox:
    box = QDoubleSpinBox(suffix=suffix, toolTip=tooltip, keyboardTracking=False)
    box.setDecimals(0 if step >= 1 else 2)
    box.setRange(least, most)
    box.setSingleStep(step)
    box.setButtonSymbols(QDoubleSpinBox.ButtonSymbols.NoButtons)
    box.setStyleSheet("min-width: 58px; padding: 1px 2px;")
    return box


def show_value(box: QDoubleSpinBox, value: float) -> None:
    """Set a box without its signal, and leave alone what the user is typing into it."""
    if box.value() != value:
        box.blockSignals(True)
        box.setValue(value)
        box.blockSignals(False)


class BedControls(QWidget):
    """The bed's sizes, its tools and the menu of what is not stroma."""

    def __init__(self, measuring: Measuring) -> None:
        super().__init__()
        self._measuring = measuring
        self.sizes = {key: number_box(*box) for key, (_, *box) in _SIZES.items()}  # type: ignore[arg-type]
        self.tools: dict[str, QPushButton] = {
            tool: QPushButton(text, checkable=True, toolTip=hint)
            for tool, (text, hint) in _TOOLS.items()
        }
        self.load = QPushButton("Import…", toolTip="Take the bed from an annotation file")
        self.automatic = QPushButton(
            "Automatic", toolTip="Go back to the bed that follows the mask"
        )
        self.undo = QPushButton("Undo", toolTip="Take back the last change to the bed or its front")
        self.not_stroma = QPushButton(
            "Not stroma", toolTip="The classes that the tumor-stroma ratio leaves out"
        )
        self.left_out = QMenu(self)
        self.left_out.aboutToShow.connect(self._list_classes)
        self.not_stroma.setMenu(self.left_out)
        labelled = (
            part for key, box in self.sizes.items() for part in (QLabel(_SIZES[key][0]), box)
        )
        buttons = side_by_side(*self.tools.values(), self.load, self.automatic, self.undo)
        stack(self, side_by_side(*labelled, self.not_stroma), buttons, margin=0)
        for key, box in self.sizes.items():
            box.valueChanged.connect(partial(self._set_size, key))
        self.load.clicked.connect(self._import)
        self.automatic.clicked.connect(lambda: measuring.make_automatic())
        self.undo.clicked.connect(lambda: measuring.undo())

    def refresh(self) -> None:
        measured = self._measuring.measured
        self.setEnabled(measured is not None)
        self.undo.setEnabled(self._measuring.can_undo)
        if not measured or not self._measuring.is_current:
            return
        is_automatic = measured.bed.source == "automatic"
        self.automatic.setEnabled(not is_automatic)
        for key, box in self.sizes.items():
            box.setEnabled(is_automatic)
            show_value(box, getattr(measured.bed.choices, key))

    def _list_classes(self) -> None:
        self.left_out.clear()
        if not (measured := self._measuring.measured):
            return
        chosen = measured.bed.choices.not_stroma
        usual, counted = BedChoices().not_stroma, stroma_classes(measured.on_slide, chosen)
        for name in dict.fromkeys((*usual, *chosen, *counted)):
            toggled = (
                [other for other in chosen if other != name] if name in chosen else [*chosen, name]
            )
            choose = partial(self._measuring.set_not_stroma, toggled)
            action = self.left_out.addAction(button_text(name), choose)
            action.setCheckable(True)
            action.setChecked(name in chosen)

    def _set_size(self, key: str, value: float) -> None:
        self._measuring.set_sizes(**{key: value})

    def _import(self) -> None:
        if path := ask_for_outlines(self, "The outline of the tumor bed"):
            self._measuring.import_bed(path)
