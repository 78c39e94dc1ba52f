"""The Segment step: the model, the resolution and the button."""

from functools import partial
from pathlib import Path

import numpy as np
import shapely
from magicgui.widgets import CheckBox, ComboBox, FileEdit, LineEdit, PushButton
from napari.utils.colormaps import DirectLabelColormap
from qtpy.QtWidgets import QCheckBox, QFileDialog, QLabel, QMenu, QWidget

from napari_evseg.app.qt import widgets
from napari_evseg.app.qt.layers import geometry
from napari_evseg.app.qt.layers.geometry import placed_on
from napari_evseg.app.qt.session import Session
from napari_evseg.app.qt.widgets import Aside, column, row
from napari_evseg.app.workspace.wording import plan_of
from napari_evseg.app.workspace.workspace import ASK_RESOLUTION
from napari_evseg.slides.readers.reader import PixelSize
from napari_evseg.slides.survey import CELL_MICRONS
from napari_evseg.slides.tissue import INK, TISSUE, TissueMap, detect_tissue
from src_models.config import MAX_MPP, MIN_MPP
from src_models.evseg.bundle import SHIPPED, STARTER
from src_models.support.progress import outcome

# A tick box that shows what tissue detection finds, as a layer.

_COLOURS = {None: (0, 0, 0, 0), TISSUE: (0, 0.9, 1, 1), INK: (1, 0.9, 0, 1)}


class TissuePreview(QCheckBox):
    def __init__(self, session: Session) -> None:
        super().__init__("Show the tissue that is found", toolTip="Tissue is cyan, and ink yellow")
        self._session, self._workspace = session, session.workspace
        self.toggled.connect(self._toggle)
        self._workspace.switched.connect(self._untick)

    def _untick(self) -> None:
        self.setChecked(False)

    def _toggle(self, is_wanted: bool) -> None:
        workspace, listed = self._workspace, self._workspace.listed
        workspace.tasks.drop("tissue")
        self._session.layers.show_overlay("tissue", None)
        if not is_wanted:
            workspace.say("")
        elif not listed or self._session.slides.layer is None:
            self._refuse("No slide is open. Open one first.")
        elif not (size := listed.pixel_size):
            self._refuse(f"{listed.name}: its resolution is unknown. {ASK_RESOLUTION}")
        else:
            frame = workspace.slide.fingerprint if workspace.slide else None

            def work() -> TissueMap:
                with listed.open() as own:  # The one on screen may be closed meanwhile.
                    slide = own.in_frame_of(frame) if frame else own
                    slide.pixel_size = size
                    return outcome(detect_tissue(slide))

            workspace.tasks.run("tissue", work, partial(self._show, size), self._refuse)
            workspace.say("Finding tissue…")

    def _show(self, size: PixelSize, found: TissueMap) -> None:
        look = {"name": "tissue", "colormap": DirectLabelColormap(color_dict=_COLOURS)}
        look |= placed_on(self._session.slides.layer, CELL_MICRONS / np.array(size))
        self._session.layers.show_overlay(
            "tissue", (found.kinds, look | {"opacity": 0.35}, "labels")
        )
        area = (found.kinds == TISSUE).sum() * (CELL_MICRONS / 1000) ** 2
        self._workspace.say(f"Tissue is cyan ({area:.2f} mm²), and ink yellow.")

    def _refuse(self, error: str) -> None:
        self._untick()
        self._workspace.alert(error)


# The Segment step: the model, the resolution and the button.

WHOLE_SLIDE, CURRENT_VIEW, DRAWN_SHAPES = "Whole slide", "Current view", "Drawn shapes"


class SegmentStep(QWidget):
    def __init__(self, session: Session) -> None:
        super().__init__()
        self._session, self._workspace = session, session.workspace
        choices = self._workspace.choices
        self.scene = widgets.narrow_list("This file holds several scans")
        self._scene_line = widgets.side_by_side(QLabel("Scene"), self.scene, stretched=self.scene)
        self.resolution = LineEdit(
            label="µm per pixel", tooltip="Of the slide: about 0.25 at 40x, and 0.5 at 20x"
        )
        self.resolution.native.setPlaceholderText("unknown")
        self.model = LineEdit(tooltip="starter, starter-2, a model's folder or a Hugging Face id")
        self.browse = PushButton(text="…", tooltip="Choose a model")
        self.browse.max_width = 32
        self.menu = QMenu(self)
        for name in SHIPPED:
            text = name if name == STARTER else f"{name}, of an earlier release"
            self.menu.addAction(text, partial(self._workspace.choose, model=name))
        self.menu.addAction("A model's folder…", self._browse)
        self.scope = ComboBox(
            label="Scope",
            choices=[WHOLE_SLIDE, CURRENT_VIEW, DRAWN_SHAPES],
            tooltip="The part of the slide to segment",
        )
        self.start = PushButton(text="Segment", tooltip="Start, or go on where a run stopped")
        self.start.native.setStyleSheet("font-weight: bold; padding: 8px;")
        self.plan = Aside()
        self.device = widgets.device_chooser()
        self.device.value = choices.device if choices.device in self.device.choices else "auto"
        self.folder = FileEdit(label="Results", mode="d", tooltip="Where results are kept")
        widgets.narrow_chooser(self.folder)
        self.detect = CheckBox(
            text="Skip glass and ink",
            value=choices.detect_tissue,
            tooltip="Untick if faint tissue is left out",
        )
        self.tissue = TissuePreview(session)
        self._usual = column(
            self.resolution, row(self.model, self.browse, label="Model"), self.scope
        )
        self._rare = column(self.device, self.folder, self.detect)
        rare = widgets.folded("More settings", self._rare, self.tissue)
        widgets.scrolled(self, self._scene_line, self._usual, self.start, self.plan, rare)

        self.scene.activated.connect(self._open_scene)
        self.resolution.native.editingFinished.connect(self._take_resolution)
        for field in (self.model, self.device, self.detect):
            field.changed.connect(self._take_choices)
        self.folder.line_edit.native.editingFinished.connect(self._take_folder)
        self.folder.choose_btn.changed.connect(self._take_folder)
        self.browse.changed.connect(self._show_menu)
        self.start.changed.connect(lambda: self._segment())
        self._workspace.switched.connect(self._show_slide)
        self._workspace.changed.connect(self._show)
        session.viewer.scene.camera.events.connect(self._tell_view)
        self._shown_folder: Path | None = None
        self._show_slide()

    def _show_slide(self) -> None:
        listed, slide = self._workspace.listed, self._workspace.slide
        self.resolution.value = _as_text(listed.pixel_size if listed else None)
        scenes = [(str(scene), scene.number) for scene in slide.scenes] if slide else []
        widgets.set_choices(self.scene, scenes, slide and slide.series)
        self._scene_line.setVisible(bool(scenes))

    def _show(self) -> None:
        workspace, choices = self._workspace, self._workspace.choices
        if _model_in(self.model.value) != choices.model or not self.model.native.hasFocus():
            with self.model.changed.blocked():
                self.model.value = choices.model
        if choices.folder != self._shown_folder:
            self.folder.value = self._shown_folder = choices.folder
        is_idle = workspace.run is None
        for part in (self._usual, self._rare, self.start):
            part.native.setEnabled(is_idle)
        self.plan.say(plan_of(workspace))
        self._tell_view()

    def _tell_view(self, _: object = None) -> None:
        workspace, layer = self._workspace, self._session.slides.layer
        if workspace.run and layer is not None:
            workspace.run.look_at(geometry.visible_box(self._session.viewer, layer))

    def _take_choices(self) -> None:
        self._workspace.choose(
            model=_model_in(self.model.value),
            device=self.device.value,
            detect_tissue=self.detect.value,
        )

    def _take_folder(self) -> None:
        self._workspace.choose(folder=Path(self.folder.value).expanduser().absolute())

    def _take_resolution(self) -> bool:
        """Whether what is typed can be used. The file's own keeps its digits, and its y and x."""
        listed, typed = self._workspace.listed, self.resolution.value.strip()
        if not listed or typed == _as_text(listed.pixel_size):
            return True
        try:
            mpp = float(typed.replace(",", "."))
        except ValueError:
            mpp = 0
        if not MIN_MPP <= mpp <= MAX_MPP:
            cause = f"{typed} is no slide's resolution" if typed else "its resolution is missing"
            self._workspace.alert(f"{listed.name}: {cause}. {ASK_RESOLUTION}")
            return False
        own = self._workspace.slide.pixel_size if self._workspace.slide else None
        self._workspace.set_resolution(own if own and typed == _as_text(own) else (mpp, mpp))
        return True

    def _segment(self) -> None:
        self._session.slides.follow_viewer()
        self._take_folder()
        if self._take_resolution():
            self._workspace.segment(self._region)

    def _region(self) -> shapely.Geometry | None:
        viewer, layer = self._session.viewer, self._session.slides.layer
        if self.scope.value == CURRENT_VIEW:
            seen = geometry.visible_box(viewer, layer)
            return shapely.box(seen.left, seen.top, seen.right, seen.bottom)
        return geometry.drawn_region(viewer, layer) if self.scope.value == DRAWN_SHAPES else None

    def _open_scene(self, place: int) -> None:
        if slide := self._workspace.slide:
            self._workspace.open(slide.path, slide.scenes[place].number)

    def _show_menu(self) -> None:
        button = self.browse.native
        self.menu.popup(button.mapToGlobal(button.rect().bottomLeft()))

    def _browse(self) -> None:
        if path := QFileDialog.getExistingDirectory(self, "Choose a model's folder"):
            self._workspace.choose(model=path)


def _model_in(text: str) -> str:
    return text.strip().strip('"') or STARTER


def _as_text(size: PixelSize | None) -> str:
    return f"{sum(size) / 2:.5g}" if size else ""
