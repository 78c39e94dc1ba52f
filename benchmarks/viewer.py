"""How soon the first tumor shows, how long the window stalls, and what switching slides leaves.

xvfb-run -s "-screen 0 1440x900x24" python benchmarks/viewer.py
"""

import json
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import psutil
from big_slide import write_big_slide
from qtpy.QtCore import QEventLoop, QTimer

from napari_evseg.app.qt.panel import Panel, open_window
from napari_evseg.app.qt.preferences import recall_choices, remember_choices
from napari_evseg.app.qt.table import Column, Table

SIDE, SLIDES = 50_000, 20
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


def switch_slides(panel: Panel, folder: Path) -> dict[str, float]:
    """Open the slide under twenty names in turn. Each shows the result that was begun."""
    workspace, stalls, held = panel.workspace, [], []
    seconds = []

    def is_shown(path: Path) -> bool:
        is_open = workspace.listed is not None and workspace.listed.name == path.stem
        return is_open and bool(workspace.summary) and not panel.session.layers.is_busy

    for number in range(SLIDES):
        (path := folder / f"{number}.tif").hardlink_to(folder / "big.tif")
        began = time.perf_counter()
        stalls.append(longest_stall(partial(workspace.open, path), partial(is_shown, path)))
        seconds.append(time.perf_counter() - began)
        stalls[-1] = max(stalls[-1], longest_stall(lambda: None, after(0.5)))
        held.append((psutil.Process().memory_info().rss >> 20, len(panel.viewer.layers)))
    return {
        "stall_switching_median": float(np.median(stalls)),
        "seconds_to_switch_median": round(float(np.median(seconds)), 2),
        "stall_switching": max(stalls),
        **dict(zip(("mb_after_first", "layers_after_first"), held[0], strict=True)),
        **dict(zip(("mb_after_last", "layers_after_last"), held[-1], strict=True)),
    }


def measure(folder: Path) -> dict[str, float]:
    write_big_slide(folder / "big.tif", SIDE, copies=9, mpp=0.5)
    panel = open_window()
    viewer = panel.viewer
    viewer.window.resize(1366, 768)
    workspace, camera = panel.workspace, viewer.scene.camera
    workspace.choose(folder=folder, model="starter")
    longest_stall(lambda: None, after(2))
    figures = {
        "stall_opening": longest_stall(
            lambda: workspace.open(folder / "big.tif"), lambda: workspace.slide
        )
    }
    figures["stall_while_looking"] = longest_stall(lambda: None, after(LOOK_SECONDS))

    def shows_tumor() -> bool:
        """The summary is measured after the layers have been redrawn."""
        has_tumor = workspace.summary and workspace.summary.derivation.tumor_pixels
        return bool(has_tumor) and panel.session.layers.mask is not None

    clicked = time.perf_counter()
    figures["stall_until_first_tumor"] = longest_stall(workspace.segment, shows_tumor)
    figures["seconds_to_first_tumor"] = round(time.perf_counter() - clicked, 1)
    figures["stall_while_filling_in"] = longest_stall(lambda: None, after(WATCH_SECONDS))

    rng = np.random.default_rng(0)

    def jump() -> None:
        camera.zoom = float(np.exp(rng.uniform(np.log(0.03), np.log(2))))
        camera.center = tuple(rng.uniform(3000, 20000, 2))

    stalls = [longest_stall(jump, after(1)) for _ in range(MOVES)]
    figures |= {"stall_jumping_median": float(np.median(stalls)), "stall_jumping": max(stalls)}
    figures["stall_cancelling"] = longest_stall(panel.header.stop.click, lambda: not workspace.run)
    figures |= switch_slides(panel, folder)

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
    usual = recall_choices()
    with tempfile.TemporaryDirectory() as scratch:
        try:
            print(json.dumps(measure(Path(scratch)), indent=1))
        finally:
            remember_choices(usual)
