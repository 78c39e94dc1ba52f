"""The Segment step: the resolution, the model and its features, and the button."""

from functools import partial
from pathlib import Path

import numpy as np
import shapely
from magicgui.widgets import CheckBox, ComboBox, Container, FileEdit, LineEdit, PushButton, Widget
from napari.utils.colormaps import DirectLabelColormap
from qtpy.QtWidgets import QCheckBox, QFileDialog, QMenu, QWidget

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
from src_models.features.encoders import PRESETS
from src_models.support.progress import outcome

WHOLE_SLIDE, CURRENT_VIEW, DRAWN_SHAPES = "Whole slide", "Current view", "Drawn shapes"
_OWN_FEATURES = "the model's own"
_MODEL_FILES = "bioimage.io packages and ONNX files (*.zip *.yaml *.onnx)"
_COLOURS = {None: (0, 0, 0, 0), TISSUE: (0, 0.9, 1, 1), INK: (1, 0.9, 0, 1)}


class TissuePreview(QCheckBox):
    """A tick box that shows what tissue detection finds, as a layer."""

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


def _with_menu(field: LineEdit, menu: QMenu, label: str, tooltip: str) -> Container[Widget]:
    """Return a row of a text field and a button that opens a menu of what it could hold."""
    button = PushButton(text="…", tooltip=tooltip)
    button.max_width = 32
    native = button.native
    button.changed.connect(lambda: menu.popup(native.mapToGlobal(native.rect().bottomLeft())))
    return row(field, button, label=label)


class SegmentStep(QWidget):
    """Shows the workspace's choices, changes them, and starts a run."""

    def __init__(self, session: Session) -> None:
        super().__init__()
        self._session, self._workspace = session, session.workspace
        choices = self._workspace.choices
        self.scene = widgets.narrow_list("Which scan to show, of a file that holds several")
        self.scene.setPlaceholderText("Scene")
        self.resolution = LineEdit(
            label="µm per pixel", tooltip="Of the slide: about 0.25 at 40x, and 0.5 at 20x"
        )
        self.resolution.native.setPlaceholderText("unknown")
        self.model = LineEdit(
            tooltip="starter, a model's folder or Hugging Face id, a bioimage.io package or "
            "bioimage.io/NAME, or an ONNX file"
        )
        self.tumor_class = LineEdit(
            label="Tumor class", tooltip="The model's classes that count as tumor, with commas"
        )
        self.tumor_class.native.setPlaceholderText("the one named tumor")
        self.features = LineEdit(
            tooltip="An encoder whose features teaching and Find similar use. The mask stays the "
            "model's"
        )
        self.features.native.setPlaceholderText(_OWN_FEATURES)
        self.menu, self.encoders = self._menu_of_models(), self._menu_of_encoders()
        self.scope = ComboBox(
            label="Scope",
            choices=[WHOLE_SLIDE, CURRENT_VIEW, DRAWN_SHAPES],
            tooltip="The part of the slide to segment",
        )
        self.start = PushButton(text="Segment", tooltip="Start, or go on where a run stopped")
        self.start.native.setStyleSheet("font-weight: bold; padding: 8px;")
        self.plan, self.cost = Aside(), Aside()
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
        scale = row(self.resolution, label=self.resolution.label)
        scale.native.layout().addWidget(self.scene, 1)
        self.resolution.max_width = 90
        self._usual = column(
            scale,
            _with_menu(self.model, self.menu, "Model", "Choose a model"),
            self.tumor_class,
            _with_menu(self.features, self.encoders, "Features", "Choose an encoder"),
            self.scope,
        )
        self._rare = column(self.device, self.folder, self.detect)
        rare = widgets.folded("More settings", self._rare, self.tissue)
        widgets.scrolled(self, self._usual, self.start, widgets.Room(6, self.cost, self.plan), rare)

        self.scene.activated.connect(self._open_scene)
        self.resolution.native.editingFinished.connect(self._take_resolution)
        self._typed = {
            "model": self.model,
            "tumor_class": self.tumor_class,
            "features": self.features,
        }
        for choice, field in self._typed.items():
            field.changed.connect(partial(self._take_text, choice))
        self.device.changed.connect(partial(self._choose, "device"))
        self.detect.changed.connect(partial(self._choose, "detect_tissue"))
        self.folder.line_edit.native.editingFinished.connect(self._take_folder)
        self.folder.choose_btn.changed.connect(self._take_folder)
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
        self.scene.setEnabled(bool(scenes))

    def _show(self) -> None:
        workspace, choices = self._workspace, self._workspace.choices
        for choice, field in self._typed.items():
            chosen = getattr(choices, choice)
            if _meant_by(choice, field.value) != chosen or not field.native.hasFocus():
                with field.changed.blocked():
                    field.value = chosen
        self.tumor_class.enabled = choices.model not in SHIPPED
        if choices.folder != self._shown_folder:
            self.folder.value = self._shown_folder = choices.folder
        is_idle = workspace.run is None
        for part in (self._usual, self._rare, self.start):
            part.native.setEnabled(is_idle)
        self.cost.say(workspace.warm_up.forecast.cost if is_idle else "")
        self.plan.say(plan_of(workspace))
        self._tell_view()

    def _tell_view(self, _: object = None) -> None:
        workspace, layer = self._workspace, self._session.slides.layer
        if workspace.run and layer is not None:
            workspace.run.look_at(geometry.visible_box(self._session.viewer, layer))

    def _take_folder(self) -> None:
        self._workspace.choose(folder=Path(self.folder.value).expanduser().absolute())

    def _take_resolution(self) -> bool:
        """Use the typed resolution, and return whether it is one. The file's keeps its digits."""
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

    def _menu_of_models(self) -> QMenu:
        menu = QMenu(self)
        for name in SHIPPED:
            text = name if name == STARTER else f"{name}, of an earlier release"
            menu.addAction(text, partial(self._workspace.choose, model=name))
        menu.addAction("A model's folder…", partial(self._choose_folder, "model", "a model's"))
        menu.addAction("A bioimage.io package or an ONNX file…", self._choose_file)
        return menu

    def _menu_of_encoders(self) -> QMenu:
        menu = QMenu(self)
        menu.addAction(_OWN_FEATURES.capitalize(), partial(self._choose, "features", ""))
        for name in PRESETS:
            menu.addAction(name, partial(self._choose, "features", name))
        menu.addAction(
            "An encoder's folder…", partial(self._choose_folder, "features", "an encoder's")
        )
        return menu

    def _choose(self, choice: str, value: object) -> None:
        self._workspace.choose(**{choice: value})

    def _take_text(self, choice: str, text: str) -> None:
        self._choose(choice, _meant_by(choice, text))

    def _choose_folder(self, choice: str, whose: str) -> None:
        if path := QFileDialog.getExistingDirectory(self, f"Choose {whose} folder"):
            self._choose(choice, path)

    def _choose_file(self) -> None:
        if path := QFileDialog.getOpenFileName(self, "Choose a model", "", _MODEL_FILES)[0]:
            self._choose("model", path)


def _meant_by(choice: str, text: str) -> str:
    """Return what is typed in a field without its quotes. An empty Model means the starter."""
    return text.strip().strip('"') or (STARTER if choice == "model" else "")


def _as_text(size: PixelSize | None) -> str:
    return f"{sum(size) / 2:.5g}" if size else ""
