"""A tick box that shows what tissue detection finds, as a layer."""

from functools import partial

import numpy as np
from napari.utils.colormaps import DirectLabelColormap
from qtpy.QtWidgets import QCheckBox

from napari_evseg.plugin.layers.geometry import placed_on
from napari_evseg.plugin.session import Session
from napari_evseg.slides.readers.reader import PixelSize
from napari_evseg.slides.survey import CELL_MICRONS
from napari_evseg.slides.tissue import INK, TISSUE, TissueMap, detect_tissue
from napari_evseg.workspace.workspace import ASK_RESOLUTION
from src_models.support.progress import outcome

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
