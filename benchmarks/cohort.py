"""A cohort of 2,000 slides: how long its table takes, and how quick the panel stays.

xvfb-run -s "-screen 0 1366x768x24" python benchmarks/cohort.py RESULT [--keep FOLDER]

RESULT is any finished result whose slide is a file at hand. The cohort is made of hard links to one
copy of the two, so the disk's cache is warm. Each time is given by the clock and in CPU seconds.
"""

import argparse
import json
import os
import shutil
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path

import numpy as np
from viewer import after, longest_stall

import napari_evseg as evseg
from napari_evseg.app.qt import preferences
from napari_evseg.app.qt.panel import open_window
from napari_evseg.cohort.folder import CohortFolder
from napari_evseg.cohort.records import StoredSlide

LOOK_SECONDS, STEPS = 3, 8


def make_cohort(result: Path, folder: Path, count: int) -> None:
    slide = Path(evseg.open_result(result).provenance.slide.path)
    first = shutil.copytree(result, folder / "first/a.ome.zarr")
    evseg.Cohort(first.parent).rows()  # It leaves the summary in the result.
    copy = Path(shutil.copy(slide, folder / "first"))
    (folder / "slides").mkdir()
    names = [f"slides/case-{number}{slide.suffix}" for number in range(count)]
    rows = (f"{name},P{number}" for number, name in enumerate(names))
    (folder / "slides.csv").write_text("\n".join(["slide,patient", *rows]))
    stored = CohortFolder(evseg.Cohort(folder / "results", slides=folder / "slides.csv").folder)
    for path in (folder / name for name in names):
        path.hardlink_to(copy)
        linked = folder / f"results/{path.stem}.ome.zarr"
        shutil.copytree(first, linked, copy_function=os.link)
        stored.note_result(StoredSlide(slide=str(path)), "", linked)


def timed(action: Callable[[], object]) -> tuple[float, float]:
    began = np.array([time.perf_counter(), time.process_time()])
    action()
    return tuple(([time.perf_counter(), time.process_time()] - began).round(2).tolist())


def measure_panel(results: Path) -> dict[str, object]:
    panel = open_window()
    panel.viewer.window.resize(1366, 768)
    workspace, cohort, stalls = panel.workspace, panel.cohort.opened, []

    def is_shown() -> bool:
        return bool(cohort.walk.current) and panel.session.layers.mask is not None

    def run(action: Callable[[], object], until: Callable[[], object]) -> tuple[float, float]:
        return timed(lambda: stalls.append(longest_stall(action, until)))

    longest_stall(lambda: None, after(1))
    figures: dict[str, object] = {
        "seconds_to_list": run(lambda: workspace.open(results), lambda: cohort.cards.by_key),
        "seconds_more_to_first_slide": run(lambda: None, is_shown),
    }
    figures["stall_opening"] = max(stalls)
    for name, pause in (("after_a_look", LOOK_SECONDS), ("with_no_pause", 0)):
        seconds, stalls[:] = [], []
        for _ in range(STEPS):
            run(lambda: None, after(pause))
            seconds.append(run(lambda: cohort.walk.judge("pass"), is_shown))
        figures[f"seconds_to_next_slide_{name}_median"] = np.median(seconds, axis=0).tolist()
        figures[f"seconds_to_next_slide_{name}_longest"] = np.max(seconds, axis=0).tolist()
        figures[f"stall_{name}"] = max(stalls)
    longest_stall(lambda: None, after(LOOK_SECONDS))
    figures["seconds_to_sort"] = timed(lambda: cohort.cards.arrange(by=cohort.cards.fields[4]))
    figures["seconds_to_search"] = timed(lambda: cohort.cards.arrange(search="p1"))
    cohort.cards.arrange(search="")
    figures["seconds_to_show_gallery"] = timed(panel.cohort.enlarge.click)
    panel.viewer.close()
    return figures


def measure(result: Path, folder: Path, count: int) -> dict[str, object]:
    if not (results := folder / "results").exists():
        make_cohort(result, folder, count)
    shutil.rmtree(results / "evseg-cohort/reviews", ignore_errors=True)
    preferences.settings_file = lambda: folder / "settings.ini"
    with warnings.catch_warnings(action="ignore"):
        table = timed(lambda: evseg.export(results, folder / "cohort.csv"))
    files = sum(len(names) for *_, names in os.walk(folder / "first/a.ome.zarr"))
    figures = {"slides": count, "files_in_a_result": files, "seconds_for_table": table}
    return figures | measure_panel(results)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("result", type=Path)
    parser.add_argument("--slides", type=int, default=2000)
    parser.add_argument("--keep", type=Path, help="Make the cohort here, or use the one that is.")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = (given.keep or Path(scratch)).absolute()
        for name, figure in measure(given.result, folder, given.slides).items():
            print(f"{name}: {json.dumps(figure)}")
