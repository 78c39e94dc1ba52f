"""The Export step."""

from dataclasses import replace
from typing import Any

from magicgui.widgets import CheckBox, ComboBox, FloatSpinBox, PushButton
from qtpy.QtWidgets import QWidget

from napari_evseg.exports.export import FORMATS, export_result
from napari_evseg.plugin.export.kinds import EXTRAS, GEOJSON, KINDS, SHEET
from napari_evseg.plugin.export.saving import ask_where, save
from napari_evseg.plugin.preferences import remembered
from napari_evseg.plugin.session import Session
from napari_evseg.plugin.widgets.controls import Note, column, scrolled, side_by_side, stack
from napari_evseg.plugin.widgets.waiting import with_progress
from src_models.support.outputs import Outputs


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
        self.extras = {name: _extra_box(name, text, tip) for name, (text, tip) in EXTRAS.items()}
        self.simplify = FloatSpinBox(
            label="Simplify by", max=1000, step=1, tooltip="0 keeps the mask's exact edges"
        )
        self.simplify.native.setDecimals(1)
        self.simplify.native.setSuffix(" µm")
        self._simplifying, boxes = column(self.simplify), list(self.extras.values())
        self._for_geojson = QWidget()
        rows = side_by_side(*boxes[:3]), side_by_side(*boxes[3:])
        stack(self._for_geojson, Note("Also include:"), *rows, self._simplifying, margin=0)
        scrolled(self, self._settings, self._for_geojson, self.contents, self.export)
        self.kind.changed.connect(self._show)
        self.min_area.changed.connect(lambda mm2: workspace.choose(min_area_mm2=mm2))
        self.export.changed.connect(self._export)
        workspace.changed.connect(self._show)
        workspace.review.listed.connect(self._show)

    def _show(self, _: Any = None) -> None:
        workspace, review = self._workspace, self._workspace.review
        self.export.enabled = workspace.result is not None
        self._for_geojson.setVisible(self.kind.value == GEOJSON)
        self.min_area.enabled = self.kind.value != SHEET
        if not workspace.result:
            self.contents.say("Segment a slide, or open a result, to export its mask.")
        elif not workspace.choices.min_area_mm2 or self.kind.value == SHEET:
            self.contents.say(KINDS[self.kind.value].description)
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
        kind, least_mm2 = KINDS[self.kind.value], workspace.choices.min_area_mm2
        options = replace(kind.options, min_area_mm2=least_mm2, slides=workspace.slide_paths)
        if self.kind.value == GEOJSON:
            include = [name for name, box in self.extras.items() if box.value]
            options = replace(options, include=include, simplify_um=self.simplify.value)
        if not (path := ask_where(self, result, kind.word, self.kind.value, kind.suffix, FORMATS)):
            return

        def write(overwrite: bool) -> None:
            work = export_result(result, path, replace(options, outputs=Outputs(overwrite)))
            exported = with_progress(path.name, work)
            text = " ".join([f"Exported {path}: {exported.summary}", *exported.warnings])
            workspace.say(text, is_alert=bool(exported.warnings))

        save(workspace, write)


def _extra_box(name: str, text: str, tooltip: str) -> Any:
    box = CheckBox(text=text, tooltip=tooltip)
    remembered(f"export/{name}", box)
    return box
