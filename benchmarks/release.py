"""`evseg segment` beside an earlier release, and its time and memory on a much larger slide.

python benchmarks/release.py CHECKOUT_OF_THE_EARLIER_RELEASE
"""

import os
import shutil
import statistics
import sys
import tempfile
from pathlib import Path
from typing import Annotated

import typer
from big_slide import write_big_slide
from timing import Measured, measure

import napari_evseg as evseg

SLIDES = {"small": (31_600, 1), "large": (100_000, 15)}
"""Pixels a side, and copies of the sample's tissue."""
THIS_CHECKOUT = Path(__file__).resolve().parents[1]


def segment(checkout: Path, slide: Path) -> Measured:
    """The whole command, from the start of Python on."""
    out = slide.with_suffix(".zarr")
    shutil.rmtree(out, ignore_errors=True)
    os.chdir(checkout)  # `python -m` looks here first.
    measured = measure([sys.executable, "-m", "napari_evseg", "segment", slide, "--out", out])
    files = [path for path in out.rglob("*") if path.is_file()]
    print(
        f"{checkout.name}, {slide.stem}: {measured.seconds:.1f} s, {measured.peak_gb:.2f} GB, "
        f"{evseg.open_result(out).tissue_area_mm2:.1f} mm2, {len(files)} files of "
        f"{sum(path.stat().st_size for path in files) / 1e6:.1f} MB",
        flush=True,
    )
    return measured


def main(
    earlier: Path,
    folder: Annotated[Path | None, typer.Option(help="Keeps the slides between runs.")] = None,
    rounds: int = 3,
) -> None:
    checkouts = earlier.resolve(), THIS_CHECKOUT
    with tempfile.TemporaryDirectory() as scratch:
        paths = {name: Path(folder or scratch, f"{name}.tif").resolve() for name in SLIDES}
        for name, path in paths.items():
            if not path.exists():
                write_big_slide(path, *SLIDES[name])
        times = [[segment(c, paths["small"]).seconds for c in checkouts] for _ in range(rounds)]
        print(f"{statistics.median(old / new for old, new in times):.2f} times as fast")
        segment(THIS_CHECKOUT, paths["large"])


if __name__ == "__main__":
    typer.run(main)
