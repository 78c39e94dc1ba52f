"""GeoJSON export and edits, on the mask of a slide of 100,000 px a side.

xvfb-run -s "-screen 0 1440x900x24" python benchmarks/results.py
"""

import shutil
import statistics
import sys
import tempfile
import time
from collections import defaultdict
from functools import partial
from pathlib import Path

import numpy as np
import shapely
from big_slide import write_big_slide
from measuring import measure
from qtpy.QtCore import QEventLoop, QTimer

import napari_evseg as evseg
from napari_evseg.app.qt.napari_private import canvas_widget
from napari_evseg.app.qt.panel import open_window
from napari_evseg.result import pyramids
from napari_evseg.result.drawing.deriving import deriving
from napari_evseg.result.opening import locked

SIDE, REGIONS, EDITS = 100_000, (1_000, 10_000, 100_000), 15
CELL = 48  # In the mask's pixels. A region fills most of one.


def scatter_regions(path: Path, count: int) -> None:
    """Lobed rings, at random cells of a grid."""
    y, x = np.indices((CELL, CELL)) - CELL / 2
    radius = np.hypot(y, x)
    ring = (radius > 5) & (radius < 17 + 5 * np.sin(5 * np.arctan2(y, x)))
    with locked(path) as store, deriving(store) as deriver:
        cells = np.zeros(store.grid.image.coarsened(CELL).shape, np.uint8)
        cells.flat[np.random.default_rng(0).choice(cells.size, count, replace=False)] = 200
        for box in store.grid.image.cut(pyramids.CHUNK, pyramids.CHUNK):
            around = box.coarsened(CELL)
            drawn = np.kron(cells[around.slices], ring)
            deriver.write(pyramids.PROBABILITY, box, drawn[box.within(around.scaled(CELL))])


def time_edits(path: Path) -> dict[str, list[float]]:
    """From the request until the canvas shows the new labels, and until it shows the new mask."""
    panel = open_window()
    viewer, workspace, loop = panel.viewer, panel.workspace, QEventLoop()
    viewer.window.resize(1366, 768)
    viewer.open(path, plugin="napari-evseg")
    editing = workspace.editing
    painted: dict[str, float] = {}

    def paint(layer: str) -> None:
        canvas_widget(viewer).repaint()
        painted.setdefault(layer, time.perf_counter())

    workspace.marks_changed.connect(partial(paint, "labels"))
    workspace.mask_changed.connect(partial(paint, "mask"))
    workspace.mask_changed.connect(lambda: loop.quit())
    regions, camera = evseg.open_result(path).regions(), viewer.scene.camera
    seconds: dict[str, list[float]] = defaultdict(list)
    for index in range(EDITS):
        x, y = regions.point_in(index)
        camera.center, camera.zoom = (
            viewer.layers[0].data_to_world((y, x)),
            (0.1, 0.5, 2)[index % 3],
        )
        stroke = shapely.LineString([(x, y + 300), (x + 1500, y + 900)]).buffer(100)
        for name, edit in (
            ("reject", partial(editing.judge, regions.point_in(index), "background")),
            ("brush", partial(editing.mark, stroke, "tumor", "brush")),
            ("undo", editing.undo),
        ):
            QTimer.singleShot(500, loop.quit)
            loop.exec()
            painted.clear()
            started = time.perf_counter()
            edit()
            loop.exec()
            for layer, moment in painted.items():
                seconds[f"{name}, {layer}"].append(moment - started)
    viewer.close()
    return seconds


def main(folder: Path) -> None:
    slide = write_big_slide(folder / "slide.tif", SIDE, copies=0)
    blank = evseg.segment(slide, folder / "blank.zarr").path
    for count in REGIONS:
        path = shutil.copytree(blank, folder / f"{count}.zarr")
        scatter_regions(path, count)
        arguments = "export", path, "--out", folder / "a.geojson"
        seconds, peak_gb, said = measure([sys.executable, "-m", "napari_evseg", *arguments])
        print(f"GeoJSON in {seconds:.1f} s and {peak_gb:.2f} GB of{said.partition(':')[2]}", end="")
    for name, times in time_edits(folder / f"{REGIONS[1]}.zarr").items():
        print(f"{name}: median {statistics.median(times):.3f} s, longest {max(times):.3f} s")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
