"""The Segment panel's controls, with no behaviour of their own."""

from pathlib import Path
from typing import Any

from magicgui.widgets import (
    CheckBox,
    ComboBox,
    FileEdit,
    FloatSlider,
    FloatSpinBox,
    LineEdit,
    ProgressBar,
    PushButton,
)
from qtpy.QtWidgets import QComboBox, QWidget

from napari_evseg.plugin.controls import (
    PROGRESS_STEPS,
    Aside,
    Note,
    column,
    device_chooser,
    narrow_chooser,
    row,
    scrolled,
)
from napari_evseg.plugin.preferences import remembered, results_folder
from src_models.bundles.bundle import STARTER

WHOLE_SLIDE, CURRENT_VIEW, DRAWN_SHAPES = "Whole slide", "Current view", "Drawn shapes"
BEGIN = "Open a slide to begin, or try the sample."
DONE = "Done. Next, read the evidence, correct the mask or export it."


class SegmentForm:
    def __init__(self, parent: QWidget, slide_choices: Any) -> None:
        self.open = PushButton(text="Open slide…", tooltip="A whole-slide image, JPEG, PNG or TIFF")
        self.open_folder = PushButton(text="Open folder…", tooltip="OME-Zarr, DICOM or a result")
        self.sample = PushButton(text="Sample", tooltip="A breast cancer section: a 4 MB download")
        self.slide = ComboBox(label="Slide", choices=slide_choices, tooltip="The layer to segment")
        self.scenes: list[tuple[str, int]] = []
        self.scene = ComboBox(
            label="Scene", choices=lambda _: self.scenes, tooltip="This file holds several scans"
        )
        self.resolution = LineEdit(
            label="µm per pixel", tooltip="Of the slide: about 0.25 at 40x, and 0.5 at 20x"
        )
        self.resolution.native.setPlaceholderText("unknown: type it")
        self.model = LineEdit(
            value=STARTER, tooltip="starter, starter-1, a model's folder or a Hugging Face id"
        )
        self.browse = PushButton(text="…", tooltip="Choose a model")
        self.device = device_chooser()
        self.renew = PushButton(
            text="Segment with the newer starter", tooltip="The present result is kept"
        )
        self.scope = ComboBox(
            label="Scope",
            choices=[WHOLE_SLIDE, CURRENT_VIEW, DRAWN_SHAPES],
            tooltip="The part of the slide to segment",
        )
        self.folder = FileEdit(
            label="Results", mode="d", value=results_folder(), tooltip="Where results are kept"
        )
        narrow_chooser(self.folder)
        self.segment = PushButton(text="Segment", tooltip="Start, or go on where a run stopped")
        self.segment.native.setStyleSheet("font-weight: bold;")
        self.cancel = PushButton(
            text="Cancel", enabled=False, tooltip="Stop, and keep what is done"
        )
        self.progress = ProgressBar(max=PROGRESS_STEPS, value=0)
        self.offer = PushButton(text="Show its earlier result", tooltip="From the results folder")
        self.threshold = FloatSlider(
            label="Threshold",
            min=0.01,
            max=0.99,
            step=0.01,
            value=0.5,
            tooltip="The probability above which a pixel is tumor",
        )
        self.probability = CheckBox(
            text="Probability", tooltip="Show the model's tumor probability"
        )
        self.outline = CheckBox(text="Outline", tooltip="Show only the mask's border")
        self.detect = CheckBox(
            text="Skip glass and ink", value=True, tooltip="Untick if faint tissue is left out"
        )
        self.tissue = CheckBox(text="Tissue", tooltip="Show what tissue detection finds")
        self.evidence = PushButton(text="Evidence", tooltip="Why a region was called tumor")
        self.correct = PushButton(text="Correct", tooltip="Change the mask by hand")
        self.train = PushButton(text="Train", tooltip="Retrain the model on your corrections")
        self.min_area = FloatSpinBox(min=0, max=1000, step=0.001, tooltip="The smallest to export")
        self.min_area.native.setDecimals(4)
        self.min_area.native.setPrefix("regions from ")
        self.min_area.native.setSuffix(" mm²")
        self.export = PushButton(text="Export…", tooltip="As OME-Zarr, GeoJSON, CSV or HTML")
        self.status, self.area = Note(BEGIN), Note()
        self.warnings = Aside()
        """Why the mask should not be taken on trust."""
        self.legend, self.notes, self.newer, self.download = (Aside() for _ in range(4))

        self.opening = row(self.open, self.open_folder, self.sample)
        model_row = row(self.model, self.browse, label="Model")
        self.settings = column(
            self.slide,
            self.scene,
            self.resolution,
            model_row,
            self.device,
            self.scope,
            self.folder,
            self.detect,
        )
        self.display = column(self.threshold)
        self._rows = (
            row(self.segment, self.cancel),
            row(self.outline, self.probability, self.tissue),
            row(self.evidence, self.correct, self.train),
            row(self.export, self.min_area),
        )
        for names in (self.slide, self.scene):
            names.native.setSizeAdjustPolicy(
                QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon
            )
        self.browse.max_width = self.folder.choose_btn.max_width
        for name in ("device", "detect", "outline", "min_area"):
            remembered(f"segment/{name}", getattr(self, name))
        scrolled(
            parent,
            self.opening,
            self.settings,
            self._rows[0],
            self.progress,
            self.status,
            self.warnings,
            self.legend,
            self.notes,
            self.download,
            self.offer,
            self.newer,
            self.renew,
            self.display,
            self.area,
            *self._rows[1:],
        )
        for control in (self.offer, self.renew, self.scene):
            control.hide()

    @property
    def model_source(self) -> str:
        return self.model.value.strip().strip('"') or STARTER

    @property
    def results_folder(self) -> Path:
        return Path(self.folder.value).expanduser().absolute()
