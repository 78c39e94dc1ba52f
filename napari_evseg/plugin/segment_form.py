"""The Segment panel's controls, with no behaviour of their own."""

from pathlib import Path
from typing import Any

from magicgui.widgets import (
    CheckBox,
    ComboBox,
    Container,
    FileEdit,
    FloatSlider,
    LineEdit,
    ProgressBar,
    PushButton,
)
from qtpy.QtWidgets import QComboBox, QWidget

from napari_evseg.plugin.controls import Note, stack
from napari_evseg.preferences import results_folder
from src_models.bundle import STARTER

WHOLE_SLIDE, CURRENT_VIEW, DRAWN_SHAPES = "Whole slide", "Current view", "Drawn shapes"
PROGRESS_STEPS = 1000


class SegmentForm:
    def __init__(self, parent: QWidget, slide_choices: Any) -> None:
        self.open = PushButton(text="Open slide…", tooltip="A whole-slide image, JPEG, PNG or TIFF")
        self.slide = ComboBox(label="Slide", choices=slide_choices, tooltip="The layer to segment")
        self.resolution = LineEdit(
            label="µm per pixel", tooltip="Of the slide: about 0.25 at 40x, and 0.5 at 20x"
        )
        self.resolution.native.setPlaceholderText("unknown: type it")
        self.model = LineEdit(
            value=STARTER, tooltip="starter, a model's folder or a Hugging Face id"
        )
        self.browse = PushButton(text="…", tooltip="Choose a model's folder")
        self.scope = ComboBox(
            label="Scope",
            choices=[WHOLE_SLIDE, CURRENT_VIEW, DRAWN_SHAPES],
            tooltip="The part of the slide to segment",
        )
        self.folder = FileEdit(
            label="Results", mode="d", value=results_folder(), tooltip="Where results are kept"
        )
        self.folder.choose_btn.text = "…"
        self.segment = PushButton(text="Segment", tooltip="Start, or go on where a run stopped")
        self.cancel = PushButton(
            text="Cancel", enabled=False, tooltip="Stop, and keep what is done"
        )
        self.progress = ProgressBar(max=PROGRESS_STEPS, value=0)
        self.offer = PushButton(text="Show its earlier result")
        self.threshold = FloatSlider(
            label="Threshold",
            min=0.01,
            max=0.99,
            step=0.01,
            value=0.5,
            tooltip="The probability above which a pixel is tumor",
        )
        self.probability = CheckBox(text="Show probability")
        self.evidence = PushButton(text="Show evidence", tooltip="Why a region was called tumor")
        self.status, self.area = Note("Open a slide to begin."), Note()

        model_row = _row(self.model, self.browse, label="Model")
        self.settings = _column(self.slide, self.resolution, model_row, self.scope, self.folder)
        self.display = _column(self.threshold)
        self._rows = _row(self.segment, self.cancel), _row(self.probability, self.evidence)
        self.slide.native.setSizeAdjustPolicy(
            QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon
        )
        self.folder.line_edit.min_width = 80
        self.browse.max_width = self.folder.choose_btn.max_width = 32
        stack(
            parent,
            self.open,
            self.settings,
            self._rows[0],
            self.progress,
            self.status,
            self.offer,
            self.display,
            self.area,
            self._rows[1],
        ).addStretch()
        self.offer.hide()

    @property
    def results_folder(self) -> Path:
        return Path(self.folder.value).expanduser().absolute()


def _row(*widgets: Any, label: str = "") -> Any:
    row = Container(widgets=widgets, layout="horizontal", labels=False, label=label)
    row.margins = (0, 0, 0, 0)
    return row


def _column(*widgets: Any) -> Any:
    column = Container(widgets=widgets)
    column.margins = (0, 0, 0, 0)
    return column
