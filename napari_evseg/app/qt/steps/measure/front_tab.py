"""The Front tab: the invasive front's tools and sizes, its length, and its plots."""

from qtpy.QtCore import QByteArray, QSize
from qtpy.QtGui import QPainter
from qtpy.QtSvg import QSvgRenderer
from qtpy.QtWidgets import QLabel, QLineEdit, QPushButton, QSizePolicy, QWidget

from napari_evseg.app.qt.steps.measure.bed_controls import ask_for_outlines, number_box, show_value
from napari_evseg.app.qt.widgets import Note, Room, ask_where, save, scrolled, side_by_side
from napari_evseg.app.workspace.measuring import Measuring
from napari_evseg.app.workspace.on_screen import OnScreen
from napari_evseg.measurements.bed import MAX_MICRONS
from napari_evseg.measurements.plots import Plot, as_svg, check_plot_target, write_plots
from napari_evseg.measurements.profiles import profile_plots
from napari_evseg.measurements.record import Measurements
from napari_evseg.measurements.spot_fit import Numbers
from src_models.support.outputs import Outputs


class PlotView(QWidget):
    """Plots under each other, as wide as the panel."""

    def __init__(self) -> None:
        super().__init__()
        self.plots: list[Plot] = []
        self._drawings: list[QSvgRenderer] = []
        policy = QSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Preferred)
        policy.setHeightForWidth(True)
        self.setSizePolicy(policy)

    def show_plots(self, plots: list[Plot]) -> None:
        self.plots = plots
        self._drawings = [QSvgRenderer(QByteArray(as_svg([plot]).encode())) for plot in plots]
        self.updateGeometry()
        self.update()

    def heightForWidth(self, width: int) -> int:
        return sum(_height(drawing.defaultSize(), width) for drawing in self._drawings)

    def paintEvent(self, _: object) -> None:
        area = self.rect().toRectF()
        with QPainter(self) as painter:
            for drawing in self._drawings:
                area.setHeight(_height(drawing.defaultSize(), self.width()))
                drawing.render(painter, area)
                area.moveTop(area.bottom())


def _height(size: QSize, width: int) -> int:
    return int(size.height() * width / size.width())


class FrontTab(QWidget):
    """Its `draw` button and `text` are worked by the step, which holds the mouse."""

    def __init__(self, screen: OnScreen, measuring: Measuring) -> None:
        super().__init__()
        self._screen, self._measuring = screen, measuring
        self._shown: Measurements | None = None
        tip = "The margin's width on each side of the front"
        self.margin = number_box(" µm", 1, MAX_MICRONS, 100, tip)
        self.bands = QLineEdit(
            toolTip="The bands' widths in µm from the front outwards, such as 50, 100. "
            "The last is repeated to the margin's end"
        )
        self.draw = QPushButton("Draw", checkable=True, toolTip="Draw a stretch of the front")
        self.load = QPushButton("Import…", toolTip="Take the front from an annotation file's lines")
        self.automatic = QPushButton(
            "Automatic", toolTip="Go back to the front that follows the bed"
        )
        self.undo = QPushButton("Undo", toolTip="Take back the last change to the front or its bed")
        self.save = QPushButton("Save plot…", toolTip="Write the plots as SVG")
        self.text, self.plot = Note(), PlotView()
        self.text.setToolTip("The front is black on the slide, and its margin turquoise")
        sizes = QLabel("Margin"), self.margin, QLabel("Bands"), self.bands
        buttons = side_by_side(self.draw, self.load, self.automatic, self.undo, self.save)
        scrolled(
            self, side_by_side(*sizes, stretched=self.bands), buttons, Room(2, self.text), self.plot
        )

        self.margin.valueChanged.connect(lambda value: measuring.set_sizes(band_um=value))
        self.bands.editingFinished.connect(self._set_bands)
        self.load.clicked.connect(self._import)
        self.automatic.clicked.connect(lambda: measuring.make_front_automatic())
        self.undo.clicked.connect(lambda: measuring.undo())
        self.save.clicked.connect(self._save)

    def refresh(self) -> None:
        measuring, measured = self._measuring, self._measuring.measured
        if measured is not self._shown:
            self._shown = measured
            self.plot.show_plots(profile_plots(measured) if measured else [])
        for control in (self.margin, self.bands, self.load):
            control.setEnabled(measured is not None)
        self.undo.setEnabled(measuring.can_undo)
        self.automatic.setEnabled(measured is not None and measured.front.source == "drawn")
        self.save.setEnabled(measuring.is_current and bool(self.plot.plots))
        if measured and measuring.is_current:
            show_value(self.margin, measured.bed.choices.band_um)
            if not self.bands.isModified():
                self.bands.setText(", ".join(f"{um:g}" for um in measured.bed.choices.bands_um))

    def plot_spots(self, distances_um: Numbers) -> None:
        if self._shown:
            self.plot.show_plots(profile_plots(self._shown, distances_um))

    def _set_bands(self) -> None:
        if self.bands.isModified():
            self.bands.setModified(False)
            self._measuring.set_bands(self.bands.text())

    def _import(self) -> None:
        if path := ask_for_outlines(self, "The lines of the invasive front"):
            self._measuring.import_front(path)

    def _save(self) -> None:
        result = self._screen.result
        if not (result and (out := ask_where(self, result, "front", "Plot (*.svg)", ".svg"))):
            return

        def write(overwrite: bool) -> None:
            check_plot_target(out, Outputs(overwrite))
            write_plots(self.plot.plots, out, Outputs(overwrite))
            self._screen.say(f"Saved {out}.")

        save(self._screen, write)
