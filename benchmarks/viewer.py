"""How soon the first tumor shows after a click on Segment, and how long the window stalls.

xvfb-run -s "-screen 0 1440x900x24" python benchmarks/viewer.py
"""

import json
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from big_slide import write_big_slide
from qtpy.QtCore import QEventLoop, QTimer

from napari_evseg.plugin.launch import open_window
from napari_evseg.plugin.preferences import remember_results_folder, results_folder
from napari_evseg.plugin.widgets.table import Column, Table

SIDE = 50_000
LOOK_SECONDS, WATCH_SECONDS, MOVES = 20, 10, 20
TABLE_ROWS = 50_000


def longest_stall(action: Callable[[], object], until: Callable[[], object]) -> float:
    """The longest gap between the ticks of a 10 ms timer, from `action` on."""
    loop, timer, ticks = QEventLoop(), QTimer(interval=10), [time.perf_counter()]

    def tick() -> None:
        ticks.append(time.perf_counter())
        if len(ticks) > 3 and until():
            loop.quit()

    timer.timeout.connect(tick)
    timer.start()
    QTimer.singleShot(0, action)
    loop.exec()
    timer.stop()
    return round(float(np.diff(ticks).max()), 3)


def after(seconds: float) -> Callable[[], bool]:
    end = time.perf_counter() + seconds
    return lambda: time.perf_counter() > end


def measure(folder: Path) -> dict[str, float]:
    write_big_slide(folder / "big.tif", SIDE, copies=9, mpp=0.5)
    panel = open_window()
    viewer = panel.viewer
    viewer.window.resize(1366, 768)
    form, camera = panel.form, viewer.scene.camera
    form.folder.value = folder
    longest_stall(lambda: None, after(2))
    figures = {
        "stall_opening": longest_stall(
            lambda: panel.open(folder / "big.tif"), lambda: panel.choice.slide
        )
    }
    figures["stall_while_looking"] = longest_stall(lambda: None, after(LOOK_SECONDS))

    def shows_tumor() -> bool:
        """The area is written once the layers have been redrawn."""
        return form.area.text().startswith("Tumor") and "0.000" not in form.area.text()

    clicked = time.perf_counter()
    figures["stall_until_first_tumor"] = longest_stall(form.segment.native.click, shows_tumor)
    figures["seconds_to_first_tumor"] = round(time.perf_counter() - clicked, 1)
    figures["stall_while_filling_in"] = longest_stall(lambda: None, after(WATCH_SECONDS))

    rng = np.random.default_rng(0)

    def jump() -> None:
        camera.zoom = float(np.exp(rng.uniform(np.log(0.03), np.log(2))))
        camera.center = tuple(rng.uniform(3000, 20000, 2))

    stalls = [longest_stall(jump, after(1)) for _ in range(MOVES)]
    figures |= {"stall_jumping_median": float(np.median(stalls)), "stall_jumping": max(stalls)}
    figures["stall_cancelling"] = longest_stall(form.cancel.native.click, lambda: not panel.run)

    table = Table()
    table.show()
    columns = [Column(str(n), rng.random(TABLE_ROWS), "{:.2f}".format) for n in range(5)]
    for name, action in (
        ("fill", lambda: table.fill(columns)),
        ("select", lambda: table.choose(TABLE_ROWS - 1)),
        ("sort", lambda: table.sortByColumn(2, table.horizontalHeader().sortIndicatorOrder())),
    ):
        figures[f"stall_table_{name}"] = longest_stall(action, after(0.5))
    viewer.close()
    return figures


if __name__ == "__main__":
    usual_folder = results_folder()
    with tempfile.TemporaryDirectory() as scratch:
        try:
            print(json.dumps(measure(Path(scratch)), indent=1))
        finally:
            remember_results_folder(usual_folder)
