"""A model's masks on whole slides, through `evseg segment`.

python benchmarks/slides.py --out runs --skin CMU-1-Small-Region.svs --patches TEST_PATCHES
"""

import argparse
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import numpy as np
import tifffile
from PIL import Image

import napari_evseg as evseg
from napari_evseg import sample
from napari_evseg.results.result import Result
from training.data.labels import IGNORED
from training.data.patch import Patch, resampled
from training.data.patches import load_patches
from training.metrics import confusion, scores

SAMPLE_BOXES = {"mass": (1400, 6700, 2884, 8184), "fat": (5000, 6000, 6500, 7500)}
SLIDE_MPP, SLIDE_WIDTH, GLASS = 1.0, 7000, 243


def segment(slide: Path, arguments: argparse.Namespace, *more: object) -> Result:
    out = arguments.out / f"{slide.stem}.ome.zarr"
    options = "--out", out, "--model", arguments.model, *more
    command = sys.executable, "-m", "napari_evseg", "segment", slide, *options
    subprocess.run([str(part) for part in command], check=True, stdout=sys.stderr)
    return evseg.open_result(out)


def grid_ratio(result: Result) -> float:
    """The mask's borders in the overlaps of windows, against those elsewhere. 1 shows no grid."""
    grid, mask = result.store.grid, np.asarray(result.mask[0])
    inside, outside = [], []
    for axis in (0, 1):
        borders = (np.diff(mask, axis=axis) != 0).sum(1 - axis)
        in_overlap = np.arange(len(borders)) % grid.stride < grid.window % grid.stride
        inside.append(borders[in_overlap])
        outside.append(borders[~in_overlap])
    return float(np.concatenate(inside).mean() / np.concatenate(outside).mean())


def lay_out(patches: list[Patch], path: Path) -> tuple[np.ndarray, list[tuple[slice, slice]]]:
    """Write the patches edge to edge, in rows, as a slide. Gives its labels and their places."""
    pieces, places, top, left, bottom = [], [], 0, 0, 0
    for patch in patches:
        image, labels = patch.read()
        image = resampled(image, patch.mpp / SLIDE_MPP)
        pieces.append((image, Image.fromarray(labels).resize(image.size, Image.Resampling.NEAREST)))
        if left + image.width > SLIDE_WIDTH:
            top, left = bottom, 0
        places.append((slice(top, top + image.height), slice(left, left + image.width)))
        left, bottom = left + image.width, max(bottom, top + image.height)
    pixels = np.full((bottom, SLIDE_WIDTH, 3), GLASS, np.uint8)
    truth = np.full(pixels.shape[:2], IGNORED, np.uint8)
    for place, (image, mask) in zip(places, pieces, strict=True):
        pixels[place], truth[place] = image, mask
    tifffile.imwrite(path, pixels, tile=(256, 256), compression="zlib", photometric="rgb")
    return truth, places


def score_as_slide(folder: Path, arguments: argparse.Namespace) -> dict[str, float]:
    patches, slide = load_patches(folder), arguments.out / "patches.tif"
    truth, places = lay_out(patches, slide)
    result = segment(slide, arguments, "--mpp", SLIDE_MPP)
    covered = 0, 0, *(size * SLIDE_MPP / result.mpp for size in truth.shape[::-1])
    padded = Image.fromarray(np.pad(np.asarray(result.mask[0]), (0, 1), mode="edge"))
    mask = np.asarray(padded.resize(truth.shape[::-1], Image.Resampling.NEAREST, covered)) > 0
    seen = evseg.load_model(arguments.model).config.source_organs
    counts: dict[str, np.ndarray] = defaultdict(lambda: np.zeros((2, 2)))
    for patch, place in zip(patches, places, strict=True):
        for group in [patch.organ] + ["seen"] * (patch.organ in seen):
            # Each patch weighs as it does at its own size.
            counts[group] += confusion(truth[place], mask[place]) * (SLIDE_MPP / patch.mpp) ** 2
    return {group: float(scores(total)["miou"]) for group, total in counts.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--model", default="starter")
    parser.add_argument("--skin", type=Path, help="A slide with no tumor")
    parser.add_argument("--patches", type=Path, help="A patch folder, to score as one slide")
    arguments = parser.parse_args()
    arguments.out.mkdir(parents=True, exist_ok=True)

    result = segment(sample.fetch_sample(), arguments, "--mpp", sample.MPP)
    for name, box in SAMPLE_BOXES.items():
        left, top, right, bottom = np.rint(np.multiply(box, sample.MPP / result.mpp)).astype(int)
        print(f"Sample, {name}: {result.mask[0][top:bottom, left:right].mean().compute():.1%}")
    print(f"Sample, grid ratio: {grid_ratio(result):.2f}")
    if arguments.skin:
        result = segment(arguments.skin, arguments)
        print(f"Skin: {result.tumor_area_mm2 / result.tissue_area_mm2:.1%} of the tissue")
    if arguments.patches:
        for group, miou in score_as_slide(arguments.patches, arguments).items():
            print(f"Patches as a slide, {group}: {miou:.1f} mIoU")


if __name__ == "__main__":
    main()
