"""How much of the tissue a model calls unfamiliar, in pictures that it should not be trusted on.

python benchmarks/unfamiliar.py SLIDES

SLIDES is the folder of slides.py. The immunostain and the photographs come with scikit-image.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import skimage.data
import tifffile
from PIL import Image
from slides import SKIN

import napari_evseg as evseg
from napari_evseg.slides import sample

IMMUNOSTAIN_MPPS = (0.5, 1.0)  # Its own is not known.
PHOTOGRAPHS, PHOTOGRAPH_MPP = ("coffee", "astronaut", "chelsea", "rocket"), 1.4
SKIN_MPP, OFF_BY = 0.499, 4
MASS = 0, 5500, 4000, 9500  # of the sample, as left, top, right, bottom


def pictures(slides: Path) -> list[tuple[str, np.ndarray, float]]:
    """List the pictures, each with its name and the microns per pixel that are stated for it."""
    skin = evseg.open_slide(slides / SKIN).levels[0].compute()
    mass = np.asarray(
        Image.fromarray(evseg.open_slide(slides / sample.NAME).levels[0].compute()).crop(MASS)
    )
    found = [("immunostain", skimage.data.immunohistochemistry(), mpp) for mpp in IMMUNOSTAIN_MPPS]
    found += [(name, getattr(skimage.data, name)(), PHOTOGRAPH_MPP) for name in PHOTOGRAPHS]
    for name, pixels, mpp in (("skin", skin, SKIN_MPP), ("sample", mass, sample.MPP)):
        for factor in (1, 1 / OFF_BY, OFF_BY):
            # Half is plenty where the stated resolution makes it larger.
            part = pixels[len(pixels) // 4 :][: len(pixels) // 2] if factor > 1 else pixels
            found.append((f"{name}, resolution times {factor:g}", part, mpp * factor))
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("slides", type=Path)
    parser.add_argument("--model", default="starter")
    arguments = parser.parse_args()
    model = evseg.load_model(arguments.model)
    print("| Picture | Stated mpp | Unfamiliar, % | Likely mpp |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        for number, (name, pixels, mpp) in enumerate(pictures(arguments.slides)):
            path = Path(scratch, f"{number}.tif")
            tifffile.imwrite(path, pixels, tile=(256, 256), photometric="rgb")
            try:
                slide = evseg.open_slide(path, mpp=mpp)
                result = evseg.segment(slide, path.with_suffix(".zarr"), model=model)
                print(f"| {name} | {mpp:g} | {result.unfamiliar_percent} | {result.likely_mpp} |")
            except evseg.EvsegError as error:
                print(f"| {name} | {mpp:g} | refused: {error} | |")


if __name__ == "__main__":
    main()
