"""`evseg cells` beside `evseg segment`, on 180 mm2 of the sample's tissue at 0.25 microns.

python benchmarks/cells_speed.py FOLDER [--everything]
"""

import sys
from pathlib import Path

import typer
from big_slide import write_big_slide
from release import SLIDES
from timing import measure


def main(folder: Path, everything: bool = False) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    slide, out = folder / "large.tif", folder / "large.zarr"
    if not slide.exists():
        write_big_slide(slide, *SLIDES["large"])
    commands = [["segment", slide, "--out", out, "--overwrite"], ["cells", out, "--fresh"]]
    for command in (*commands, ["measure", out], *[["cells", out, "--all"]] * everything):
        run = measure([sys.executable, "-m", "napari_evseg", *command])
        print(f"{command[0]} {command[-1]}: {run.seconds:.0f} s, {run.peak_gb:.2f} GB", flush=True)


if __name__ == "__main__":
    typer.run(main)
