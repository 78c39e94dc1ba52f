"""How soon the view and the whole slide follow a dab, on 200 mm² of tissue.

xvfb-run -a -s "-screen 0 1366x768x24" python benchmarks/teaching_speed.py DATA [--keep FOLDER]

The result is the sample's densest tissue many times over, with no slide under it. With
--no-window, the same steps are timed in processor seconds, with no viewer.
"""

import argparse
import shutil
import statistics
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import shapely
from layouts import sample
from scipy import ndimage
from timing import measure

import napari_evseg as evseg
from napari_evseg.result import pyramids
from napari_evseg.result.drawing.deriving import deriving
from napari_evseg.result.opening import locked, open_store
from napari_evseg.result.records.classes import USUAL_CLASSES
from napari_evseg.result.records.corrections import Change, Entry
from napari_evseg.result.records.windows import State
from napari_evseg.result.store import layout
from napari_evseg.result.writing import EmptyResult, create_result
from napari_evseg.slides.survey import CELL_MICRONS
from napari_evseg.slides.tissue import TISSUE
from napari_evseg.teaching.aids import View, preview
from napari_evseg.teaching.steps import set_learning
from src_models.windows import Box

TISSUE_MM2, MARKS, DABS, BLOCK_CELLS = 200, (20, 5000), 3, 104
OLD_MARKS, NEW_DABS = np.random.default_rng(0), np.random.default_rng(1)


def write_large_result(source: Path, path: Path) -> None:
    """A round section, so that the slide has glass too."""
    small = evseg.open_result(source)
    store, cell = open_store(source), round(small.features.cell_microns / small.mpp)
    stored = store.read(layout.FEATURES)
    density = ndimage.uniform_filter(stored.any(-1).astype(float), BLOCK_CELLS, mode="constant")
    top, left = np.subtract(np.unravel_index(density.argmax(), density.shape), BLOCK_CELLS // 2)
    block = Box(top, left, top + BLOCK_CELLS, left + BLOCK_CELLS)
    features, probability = stored[block.slices], small.probability[0][block.scaled(cell).slices]
    features[..., 0] += ~features.any(-1)
    probability, radius_microns = probability.compute(), 1000 * np.sqrt(TISSUE_MM2 / np.pi)
    side = round(2.2 * radius_microns / small.mpp)
    width = round(side * small.frame.downsample[0])
    slide = small.provenance.slide.model_copy(
        update={"height": width, "width": width, "path": "large.tif", "pixel_fingerprint": "0"}
    )
    made = small.provenance.model_copy(update={"height": side, "width": side, "slide": slide})

    def is_tissue(box: Box, microns: float) -> np.ndarray:
        y, x = ((axis + 0.5) * microns - side * small.mpp / 2 for axis in np.ogrid[box.slices])
        return y * y < radius_microns**2 - x * x

    def repeated(values: np.ndarray, box: Box) -> np.ndarray:
        rows, columns = (np.arange(span.start, span.stop) % len(values) for span in box.slices)
        return values[rows][:, columns]

    count = int(np.ceil(side * small.mpp / CELL_MICRONS))
    cells = is_tissue(Box(0, 0, count, count), CELL_MICRONS) * np.uint8(TISSUE)
    windows = np.ones(made.grid.windows.shape, np.uint8)
    create_result(path, EmptyResult(made, 0.5, windows, cells, small.evidence.scorer()))
    with locked(path) as large, deriving(large) as deriver:
        array = large.array(layout.FEATURES)
        for box in Box(0, 0, *array.shape[:2]).cut(layout.FEATURE_CHUNK, layout.FEATURE_CHUNK):
            array[box.slices] = (
                repeated(features, box) * is_tissue(box, cell * small.mpp)[..., None]
            )
        for box in made.grid.image.cut(pyramids.CHUNK, pyramids.CHUNK):
            deriver.write(
                pyramids.PROBABILITY, box, repeated(probability, box) * is_tissue(box, small.mpp)
            )
            deriver.write(pyramids.COVERAGE, box, np.full(box.shape, pyramids.SEGMENTED, np.uint8))
        large.write_states(windows * State.RUN)


def dab(result: evseg.Result, rng: np.random.Generator = NEW_DABS) -> shapely.Geometry:
    slide = result.provenance.slide
    return shapely.Point(rng.uniform(0.2, 0.8, 2) * slide.width).buffer(45 / slide.mpp)


def marked_copy(large: Path, count: int, scratch: Path) -> Path:
    """Each mark is an edit of its own: tumor, or one of five classes."""
    result = evseg.open_result(shutil.copytree(large, scratch / f"{count}.ome.zarr"))
    kinds = [("tumor", None), *(("background", kind.name) for kind in USUAL_CLASSES)]
    changes = (
        Change.of(kinds[n % 6][0], dab(result, OLD_MARKS), kinds[n % 6][1]) for n in range(count)
    )
    store = open_store(result.path)
    with store.log.held():
        store.append_to_log([Entry(action="edit", tool="brush", changes=(c,)) for c in changes])
    set_learning(result, True)
    result.refresh()
    return result.path


def without_window(result: evseg.Result) -> tuple[list[float], list[float]]:
    """Views of 1,100 x 1,400 pixels, which is the most that a canvas of half that size reads."""
    shown = []
    for level, (height, width) in list(enumerate(result.shapes))[::2]:
        box = Box(height // 2, width // 2, height // 2, width // 2).grown(550)
        view = View(
            level,
            Box(box.top - 150, box.left, box.bottom + 150, box.right) & Box(0, 0, height, width),
        )
        preview(result, view)
        started = time.process_time()
        result.editor.mark_area(dab(result), "tumor", "brush")
        preview(result, view)
        shown.append(time.process_time() - started)
    result.refresh()
    return shown, [time.process_time() - started]


def in_window(result: evseg.Result) -> tuple[list[float], list[float]]:
    """From the dab until the canvas has been painted, at three magnifications."""
    from qtpy.QtWidgets import QApplication

    from napari_evseg.app.qt.napari_private import canvas_widget
    from napari_evseg.app.qt.panel import open_window

    panel = open_window()
    viewer, workspace, painted = panel.viewer, panel.workspace, []
    workspace.warm_up.wish = lambda *_: None  # Teaching needs no model.
    viewer.window.resize(1366, 768)

    def paint() -> None:
        canvas_widget(viewer).repaint()
        painted.append(time.perf_counter())

    def settle(seconds: float = 0) -> None:
        end, topics = time.perf_counter() + seconds, ("open", "result", "summary", "cells")
        while (
            time.perf_counter() < end
            or workspace.editing.is_busy
            or workspace.tasks.is_running(*topics)
        ):
            QApplication.processEvents()
            time.sleep(0.002)

    workspace.editing.redrawing.previewed.connect(paint)
    workspace.open(result.path)
    panel.show_step("Correct")
    settle(3)
    shown, whole, camera = [], [], viewer.scene.camera
    for number in range(DABS):
        area = dab(result)
        centre = np.multiply(area.centroid.coords[0][::-1], result.provenance.slide.mpp)
        camera.center, camera.zoom = tuple(centre), (0.03, 0.2, 1)[number % 3]
        settle(1.5)
        painted.clear()
        started = time.perf_counter()
        workspace.editing.mark(area, "tumor", "brush")
        settle()
        shown.append(painted[0] - started)
        whole.append(time.perf_counter() - started)
    viewer.close()
    return shown, whole


def time_dabs(result: evseg.Result, has_window: bool) -> None:
    marks = len(result.read_log().active)
    shown, whole = (in_window if has_window else without_window)(result)
    print(
        f"{result.tissue_area_mm2:.0f} mm2, {marks} marks: the view in "
        f"{statistics.median(shown):.2f} s (longest {max(shown):.2f}), the whole slide in "
        f"{statistics.median(whole):.1f} s (longest {max(whole):.1f})"
    )


def main(options: argparse.Namespace, scratch: Path) -> None:
    if options.marked:
        time_dabs(evseg.open_result(options.marked), not options.no_window)
        return
    (folder := options.keep or scratch).mkdir(parents=True, exist_ok=True)
    if not (large := folder / "large.ome.zarr").exists():
        write_large_result(sample(folder, options.data).result, large)
    for count in options.marks:  # A process for each, so that its peak memory is its own.
        marked = marked_copy(large, count, scratch)
        measured = measure([sys.executable, *sys.argv, "--marked", str(marked)])
        print(f"{measured.output.strip()}; {measured.peak_gb:.2f} GB")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--keep", type=Path)
    parser.add_argument("--marks", type=int, nargs="+", default=MARKS)
    parser.add_argument("--marked", type=Path, help=argparse.SUPPRESS)
    parser.add_argument("--no-window", action="store_true")
    with tempfile.TemporaryDirectory() as scratch:
        main(parser.parse_args(), Path(scratch))
