"""The Export step."""

from typing import Any

from magicgui.widgets import ComboBox, FloatSpinBox, PushButton
from qtpy.QtWidgets import QWidget

from napari_evseg.plugin.io.writer import KINDS, ask_and_export
from napari_evseg.plugin.preferences import remembered
from napari_evseg.plugin.session import Session
from napari_evseg.plugin.widgets.controls import Note, column, scrolled
from src_models.errors import EvsegError


class ExportStep(QWidget):
    def __init__(self, session: Session) -> None:
        super().__init__()
        self._workspace = workspace = session.workspace
        self.kind = ComboBox(label="Format", choices=list(KINDS), tooltip="What to write")
        self.kind.min_width = 120
        remembered("export/kind", self.kind)
        self.min_area = FloatSpinBox(
            label="Smallest region", max=1000, step=0.001, tooltip="Smaller ones are left out"
        )
        self.min_area.native.setDecimals(4)
        self.min_area.native.setSuffix(" mm²")
        self.min_area.native.setKeyboardTracking(False)
        self.min_area.value = workspace.choices.min_area_mm2
        self.export = PushButton(text="Export…", tooltip="Choose where to write it")
        self.contents = Note()
        self._settings = column(self.kind, self.min_area)
        scrolled(self, self._settings, self.contents, self.export)
        self.min_area.changed.connect(lambda mm2: workspace.choose(min_area_mm2=mm2))
        self.export.changed.connect(self._export)
        workspace.changed.connect(self._show)
        workspace.review.listed.connect(self._show)

    def _show(self, _: Any = None) -> None:
        workspace, review = self._workspace, self._workspace.review
        self.export.enabled = workspace.result is not None
        if not workspace.result:
            self.contents.say("Segment a slide, or open a result, to export its mask.")
        elif not workspace.choices.min_area_mm2:
            self.contents.say("The export holds the whole mask, with your marks applied.")
        elif review.small and review.findings is not None:
            regions, small = review.findings.regions, review.small
            self.contents.say(
                f"The export holds {len(regions) - small.count:,} of the {len(regions):,} regions, "
                f"with {regions.areas_mm2.sum() - small.area_mm2:.3f} mm² of tumor. They are green "
                "on the slide, and those left out are black."
            )
        else:
            self.contents.say("Finding the small regions…")

    def _export(self) -> None:
        workspace = self._workspace
        if not (result := workspace.result):
            return
        choices = self.kind.value, workspace.choices.min_area_mm2, workspace.slide_paths
        try:
            written = ask_and_export(self, result, *choices)
        except EvsegError as error:
            workspace.alert(str(error))
            return
        if written:
            path, exported = written
            text = " ".join([f"Exported {path}: {exported.summary}", *exported.warnings])
            workspace.say(text, is_alert=bool(exported.warnings))
