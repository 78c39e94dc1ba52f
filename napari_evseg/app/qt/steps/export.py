"""The Export step."""

from dataclasses import replace
from typing import Any, NamedTuple

from magicgui.widgets import CheckBox, ComboBox, FloatSpinBox, PushButton
from qtpy.QtWidgets import QWidget

from napari_evseg.app.qt.preferences import remembered
from napari_evseg.app.qt.session import Session
from napari_evseg.app.qt.widgets import (
    Note,
    ask_where,
    column,
    save,
    scrolled,
    side_by_side,
    stack,
    with_progress,
)
from napari_evseg.exports.export import FORMATS, Options, export_result
from src_models.support.outputs import Outputs

# The formats that the Export step offers.


class Kind(NamedTuple):
    suffix: str
    options: Options = Options()
    description: str = "The export holds the whole mask, with your marks applied."
    word: str = "tumor"
    """What follows the slide's name in the file's."""


GEOJSON, SHEET = "GeoJSON for QuPath (*.geojson)", "Macrodissection sheet (*.pdf)"
_FIGURE = "The tissue with its mask and tumor bed, over a scale bar and a legend."
KINDS = {
    "OME-Zarr (*.ome.zarr)": Kind(".ome.zarr"),
    "OME-Zarr with the slide (*.ome.zarr)": Kind(".ome.zarr", Options(with_image=True)),
    "OME-Zarr 0.5 (*.ome.zarr)": Kind(".ome.zarr", Options(ngff="0.5")),
    "OME-Zarr 0.5 with the slide (*.ome.zarr)": Kind(
        ".ome.zarr", Options(with_image=True, ngff="0.5")
    ),
    "OME-TIFF mask (*.ome.tif)": Kind(".ome.tif"),
    "SpatialData (*.sdata.zarr)": Kind(".sdata.zarr"),
    "SpatialData with the full slide (*.sdata.zarr)": Kind(".sdata.zarr", Options(with_image=True)),
    GEOJSON: Kind(".geojson"),
    "Table of regions (*.csv)": Kind(".csv"),
    "Web page (*.html)": Kind(".html"),
    "Figure (*.png)": Kind(".png", Options(), _FIGURE, "figure"),
    "Figure with the margin (*.png)": Kind(".png", Options(include=["bands"]), _FIGURE, "figure"),
    SHEET: Kind(
        ".pdf",
        Options(),
        "The section at true size, with a smooth outline of the tumor bed to cut along. "
        "Check the bed in the Measure step first, and print at 100%.",
        "macrodissection",
    ),
}
EXTRAS = {
    "tissue": ("Tissue", "The outline of the tissue"),
    "bed": ("Tumor bed", "The outline from the Measure step"),
    "bands": ("Margin", "The centre, the inner margin and the outer margin"),
    "classes": ("Other tissue", "What is of no taught class. Taught classes are always there"),
    "ignore": ("Ignore areas", "The areas that you marked to ignore"),
    "marks": ("My marks", "The areas that you marked, as you drew them"),
}


# The Export step.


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
