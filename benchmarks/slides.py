"""A model's masks on real slides: what it calls tumor, and whether a flip or a shift changes that.

python benchmarks/slides.py SLIDES --out runs

SLIDES holds the sample with its labels.png, CMU-1-Small-Region.svs and TCGA-CR-7395-01A-01-TS1.svs.
"""

import argparse
from pathlib import Path

import numpy as np
import tifffile
from PIL import Image

import napari_evseg as evseg
from napari_evseg.result.result import Result
from napari_evseg.slides import sample
from src_models.evseg.inference.model import Model

SKIN, SQUAMOUS, SQUAMOUS_MPP = "CMU-1-Small-Region.svs", "TCGA-CR-7395-01A-01-TS1.svs", 1.0
SAMPLE_CLASSES = {"invasive cancer": 1, "connective tissue": 2, "fat": 3, "glands": 4}
SHIFT = 97  # in the model's pixels: about half a stride, and no whole number of tokens


def grid_ratio(result: Result) -> float:
    """The mask's borders in the overlaps of windows, against those elsewhere. 1 shows no grid."""
    grid, mask = result.grid, np.asarray(result.mask[0])
    inside, outside = [], []
    for axis in (0, 1):
        borders = (np.diff(mask, axis=axis) != 0).sum(1 - axis)
        in_overlap = np.arange(len(borders)) % grid.stride < grid.window % grid.stride
        inside.append(borders[in_overlap])
        outside.append(borders[~in_overlap])
    return float(np.concatenate(inside).mean() / np.concatenate(outside).mean())


def describe(name: str, result: Result) -> None:
    print(
        f"{name}: {result.tumor_area_mm2 / result.tissue_area_mm2:.1%} of "
        f"{result.tissue_area_mm2:.1f} mm2 is tumor; grid ratio {grid_ratio(result):.2f}; "
        f"unfamiliar {result.unfamiliar_percent}%; likely mpp {result.likely_mpp}"
    )


def agreement(path: Path, mpp: float, model: Model, out: Path) -> dict[str, float]:
    """Dice between the mask of a picture and those of its flipped and its shifted copy."""
    picture = Image.fromarray(evseg.open_slide(path).levels[0].compute())
    size = [round(side * mpp / model.mpp) for side in picture.size]
    pixels = np.asarray(picture.resize(size, Image.Resampling.BILINEAR))

    def mask(name: str, shown: np.ndarray) -> np.ndarray:
        copy = out / f"{path.stem}-{name}.tif"
        tifffile.imwrite(copy, shown, tile=(256, 256), photometric="rgb")
        slide = evseg.open_slide(copy, mpp=model.mpp)
        return np.asarray(evseg.segment(slide, copy.with_suffix(".zarr"), model=model).mask[0]) > 0

    plain = mask("plain", pixels)
    pairs = {
        "flipped": (plain, mask("flipped", pixels[:, ::-1])[:, ::-1]),
        "shifted": (plain[SHIFT:, SHIFT:], mask("shifted", pixels[SHIFT:, SHIFT:])),
    }
    return {
        name: round(float(2 * (a & b).sum() / (a.sum() + b.sum())), 3)
        for name, (a, b) in pairs.items()
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("slides", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--model", default="starter")
    arguments = parser.parse_args()
    model, out = evseg.load_model(arguments.model), arguments.out
    out.mkdir(parents=True, exist_ok=True)

    def segment(name: str, mpp: float | None) -> Result:
        slide = evseg.open_slide(arguments.slides / name, mpp=mpp)
        result = evseg.segment(slide, out / f"{Path(name).stem}.ome.zarr", model=model)
        describe(name, result)
        return result

    mask = np.asarray(segment(sample.NAME, sample.MPP).mask[0]) > 0
    labels = Image.open((arguments.slides / sample.NAME).with_suffix(".labels.png"))
    classes = np.asarray(labels.resize(mask.shape[::-1], Image.Resampling.NEAREST))
    for name, value in SAMPLE_CLASSES.items():
        print(f"  {name}: {mask[classes == value].mean():.1%}")
    print("  Dice:", agreement(arguments.slides / sample.NAME, sample.MPP, model, out))
    segment(SQUAMOUS, SQUAMOUS_MPP)
    print("  Dice:", agreement(arguments.slides / SQUAMOUS, SQUAMOUS_MPP, model, out))
    segment(SKIN, None)


if __name__ == "__main__":
    main()
