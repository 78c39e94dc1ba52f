"""`evseg measure` on a mask of 100,000 px a side, and on one of a tenth of that area.

python benchmarks/measurements.py [FOLDER]

With FOLDER, the masks are kept there for the next run. Making them takes a few minutes.
"""

import json
import os
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import shapely
from numpy.typing import NDArray
from scipy import ndimage
from timing import measure

import napari_evseg as evseg
from napari_evseg.annotations.geometry import rasterise
from napari_evseg.result import pyramids
from src_models.windows import Box

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from known_masks import blob, disc, known_result

SIDES, SPOTS, OUTLINES = (31_623, 100_000), 500_000, 200
CLASSES = "Stroma", "Lymphocytes", "Necrosis"


def make_mask(path: Path, side: int) -> None:
    """At a micron a pixel: tissue on half the slide, a mass of nests in it, and specks all over."""
    rng = np.random.default_rng(0)
    tissue, mass = (blob(rng, side / 2, side / 2, share * side) for share in (0.4, 0.28))
    field = ndimage.gaussian_filter(
        rng.normal(size=(pyramids.CHUNK, pyramids.CHUNK)), 25, mode="wrap"
    )
    nests, specks = (field > np.quantile(field, share) for share in (0.55, 0.998))

    def tumor(box: Box) -> NDArray[np.bool_]:
        frame, part = shapely.box(box.left, box.top, box.right, box.bottom), box.within(box)
        if not tissue.intersects(frame):
            return np.zeros(box.shape, bool)
        if mass.covers(frame) or not mass.intersects(frame):
            return (nests if mass.covers(frame) else specks)[part]
        return specks[part] | (nests[part] & rasterise(mass, box, (1, 1)))

    known_result(path, (side, side), tumor, tissue, mpp=1)


def with_classes(plain: Path, path: Path, side: int) -> None:
    result = evseg.open_result(shutil.copytree(plain, path))
    for number, name in enumerate(CLASSES):
        area = disc((0.3 + 0.2 * number) * side, side / 2, 0.05 * side)
        result.editor.mark_area(area, "background", "polygon", tissue=name)
    result.refresh()


def write_inputs(folder: Path, side: int) -> tuple[Path, Path]:
    """Outlines and spots, as many for each square millimetre on either mask."""
    rng, share = np.random.default_rng(0), (side / SIDES[-1]) ** 2
    centres = rng.uniform(0.1 * side, 0.9 * side, (round(OUTLINES * share), 2))
    shapes = [shapely.geometry.mapping(blob(rng, x, y, 1000)) for x, y in centres]
    (outlines := folder / "outlines.geojson").write_text(json.dumps(shapes))
    places = rng.uniform(0.1 * side, 0.9 * side, (round(SPOTS * share), 2))
    rows = (f"spot{number},{x:.2f},{y:.2f}\n" for number, (x, y) in enumerate(places))
    (spots := folder / "spots.csv").write_text("id,x,y\n" + "".join(rows))
    return outlines, spots


def main(folder: Path) -> None:
    for side in SIDES:
        plain, classed = folder / f"{side}.zarr", folder / f"{side}-classes.zarr"
        if not plain.exists():
            make_mask(plain, side)
        if not classed.exists():
            with_classes(plain, classed, side)
        outlines, spots = write_inputs(folder, side)
        jobs = {
            "bed, margin, outlines and pieces": ("--within", outlines, "--by", "pieces"),
            "spots": ("--spots", spots, "--spot-diameter", 55, "--out", folder / "out.csv"),
        }
        for path in (plain, classed):
            for name, options in jobs.items():
                before = sum(os.times()[2:4])
                run = measure([sys.executable, "-m", "napari_evseg", "measure", path, *options])
                busy = sum(os.times()[2:4]) - before
                cost = f"{run.seconds:.1f} s ({busy:.1f} s of CPU), {run.peak_gb:.2f} GB"
                print(f"{path.stem}, {name}: {cost}", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        (kept := Path(sys.argv[1] if len(sys.argv) > 1 else scratch)).mkdir(exist_ok=True)
        main(kept)
