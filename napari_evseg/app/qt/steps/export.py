"""The Export step."""

from dataclasses import replace
from typing import Any

from magicgui.widgets import CheckBox, ComboBox, FloatSpinBox, PushButton
from qtpy.QtWidgets import QGridLayout, QWidget

from napari_evseg.app.qt.preferences import remembered
from napari_evseg.app.qt.session import Session
from napari_evseg.app.qt.widgets import (
    Note,
    ask_where,
    column,
    save,
    scrolled,
    stack,
    with_progress,
)
from napari_evseg.exports.export import Options, export_result
from napari_evseg.exports.formats import EXTRAS, FORMATS, Format, suffixes
from src_models.support.outputs import Outputs


def menu_entries() -> dict[str, tuple[Format, Options]]:
    """Return each format and each of its variants, by its text in the menu."""
    entries = {}
    for format_ in FORMATS:
        for words, settings in {"": {}, **format_.variants}.items():
            title = f"{format_.title} {words}".strip()
            entries[f"{title} (*{format_.suffix})"] = format_, Options(**settings)
    return entries


class ExportStep(QWidget):
    """Lets the user choose a format and its options, and writes the result that is on screen."""

    def __init__(self, session: Session) -> None:
        super().__init__()
        self._workspace = workspace = session.workspace
        self._entries = menu_entries()
        self.kind = ComboBox(label="Format", choices=list(self._entries), tooltip="What to write")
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
        boxes, self._shape_options = QGridLayout(), QWidget()
        for at, box in enumerate(self.extras.values()):
            boxes.addWidget(box.native, *divmod(at, 3))
        parts = Note("Also include:"), column(self.simplify)
        stack(self._shape_options, *parts, margin=0).insertLayout(1, boxes)
        scrolled(self, self._settings, self._shape_options, self.export, self.contents)
        self.kind.changed.connect(self._show)
        self.min_area.changed.connect(lambda mm2: workspace.choose(min_area_mm2=mm2))
        self.export.changed.connect(self._export)
        workspace.changed.connect(self._show)
        workspace.review.listed.connect(self._show)

    def _show(self, _: Any = None) -> None:
        workspace, review = self._workspace, self._workspace.review
        format_, _ = self._entries[self.kind.value]
        self.export.enabled = workspace.result is not None
        self._shape_options.setEnabled(format_.takes_shapes)
        self.min_area.enabled = format_.takes_min_area
        if not workspace.result:
            self.contents.say("Segment a slide, or open a result, to export its mask.")
        elif not (workspace.choices.min_area_mm2 and format_.takes_min_area):
            self.contents.say(format_.description)
        elif review.small and review.findings is not None:
            regions, small = review.findings.regions, review.small
            self.contents.say(
                f"The export holds {len(regions) - small.count:,} of the {len(regions):,} regions, "
                f"with {regions.areas_mm2.sum() - small.area_mm2:.3f} mm² of tumor. They are green "
                "on the slide, and those left out are red."
            )
        else:
            self.contents.say("Finding the small regions…")

    def _export(self) -> None:
        workspace = self._workspace
        if not (result := workspace.result):
            return
        format_, options = self._entries[self.kind.value]
        least_mm2 = workspace.choices.min_area_mm2
        options = replace(options, min_area_mm2=least_mm2, slides=workspace.slide_paths)
        if format_.takes_shapes:
            include = [name for name, box in self.extras.items() if box.value]
            options = replace(options, include=include, simplify_um=self.simplify.value)
        path = ask_where(
            self, result, format_.file_word, self.kind.value, format_.suffix, suffixes()
        )
        if not path:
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
