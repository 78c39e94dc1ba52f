"""Our engine beside MONAI's and TIAToolbox's, with the same weights, windows and tissue.

python benchmarks/peers.py --tiatoolbox OTHER_ENVIRONMENT/bin/python
"""

import json
import shutil
import statistics
import sys
import tempfile
from itertools import product
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer
from big_slide import write_big_slide
from PIL import Image
from timing import measure

import napari_evseg as evseg
from napari_evseg.slides.survey import CELL_MICRONS
from napari_evseg.slides.tissue import detect_tissue
from src_models.support.progress import outcome

SLIDES = {"tuning": (16_000, 1), "main": (31_600, 1)}
"""Pixels a side, and copies of the sample's tissue."""
BATCHES, WORKERS = (4, 16), {"monai": (0, 16), "tiatoolbox": (0, 1)}


class Arena:
    def __init__(self, folder: Path, pythons: dict[str, object]) -> None:
        self.folder, self.pythons, self.tissue_mm2 = folder, pythons, {}
        for name, (side, copies) in SLIDES.items():
            slide, tissue = folder / f"{name}.tif", folder / f"{name}.png"
            if not tissue.exists():
                found = outcome(
                    detect_tissue(evseg.open_slide(write_big_slide(slide, side, copies)))
                )
                Image.fromarray(found.density > 0).convert("RGB").save(tissue)
            cells = np.count_nonzero(np.asarray(Image.open(tissue))[..., 0])
            self.tissue_mm2[name] = cells * (CELL_MICRONS / 1000) ** 2

    def run(self, slide: str, engine: str, network: str, **settings: int) -> dict[str, float]:
        out = self.folder / "result.zarr"
        shutil.rmtree(out, ignore_errors=True)
        files = {"slide": f"{slide}.tif", "tissue": f"{slide}.png", "out": out.name}
        task: dict[str, Any] = {"engine": engine, "network": network, **settings}
        task |= {key: str(self.folder / name) for key, name in files.items()}
        script = Path(__file__).with_name("contender.py")
        measured = measure([self.pythons.get(engine, sys.executable), script, json.dumps(task)])
        figures = json.loads(measured.output.splitlines()[-1]) | {"peak_gb": measured.peak_gb}
        figures["tissue_mm2"] = self.tissue_mm2[slide]
        figures["mm2_a_second"] = figures["tissue_mm2"] / figures["seconds"]
        figures["files"] = sum(path.is_file() for path in out.rglob("*"))
        print(slide, engine, network, settings, _line(figures), file=sys.stderr)
        return figures

    def tune(self, engine: str) -> dict[str, int]:
        options = [{"batch": b, "workers": w} for b, w in product(BATCHES, WORKERS[engine])]
        return min(options, key=lambda one: self.run("tuning", engine, "predict", **one)["seconds"])


def main(
    tiatoolbox: Annotated[Path | None, typer.Option(help="A Python that has TIAToolbox.")] = None,
    folder: Annotated[Path | None, typer.Option(help="Keeps the slides between runs.")] = None,
    rounds: int = 3,
    tune: Annotated[
        bool, typer.Option(help="Try the peers' batch sizes and workers first.")
    ] = True,
) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        arena = Arena(folder or Path(scratch), {"tiatoolbox": tiatoolbox})
        tuned = {
            peer: arena.tune(peer) if tune else {"batch": 4, "workers": WORKERS[peer][-1]}
            for peer in ["monai"] + ["tiatoolbox"] * bool(tiatoolbox)
        }
        runs = [("main", "ours", "own", {})]
        runs += [("main", peer, "predict", tuned[peer]) for peer in tuned]
        runs += [("main", "monai-zarr", "predict", tuned["monai"])]
        measured = [[arena.run(*run[:3], **run[3]) for run in runs] for _ in range(rounds)]
        print(f"Medians of {rounds} rounds")
        for run, repeats in zip(runs, zip(*measured, strict=True), strict=True):
            print(*run, _line({k: statistics.median(r[k] for r in repeats) for k in repeats[0]}))
        for arguments in (["--help"], ["info", arena.folder / "main.tif"]):
            command = [sys.executable, "-m", "napari_evseg", *arguments]
            seconds = statistics.median(measure(command).seconds for _ in range(5))
            print(f"evseg {arguments[0]}: {seconds:.2f} s")


def _line(figures: dict[str, float]) -> str:
    return ", ".join(f"{name} {value:.4g}" for name, value in figures.items())


if __name__ == "__main__":
    typer.run(main)
