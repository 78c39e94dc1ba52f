"""Makes the atlas slides that the starter learns from, out of their public Deep Zoom tiles.

    python benchmarks/atlas.py LIST CLONES

LIST is a list in training/starter_records/starter-3, and CLONES holds a checkout of each line's
`repository`, at its `commit`, in a folder of the repository's name. Each slide is written where the
list names it, as a pyramidal TIFF in the frame that the outlines count in.
"""

import argparse
import csv
import math
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import tifffile
from PIL import Image

MPP, LEVEL_TOLERANCE = 1.4, 1.05


def joined(descriptor: Path, native_mpp: float) -> Image.Image:
    """The picture at about `MPP`, from the coarsest level that is fine enough."""
    image = ElementTree.parse(descriptor).getroot()
    side, overlap = int(image.attrib["TileSize"]), int(image.attrib["Overlap"])
    full = [int(image[0].attrib[key]) for key in ("Width", "Height")]
    halvings = max(0, int(math.log2(MPP * LEVEL_TOLERANCE / native_mpp)))
    level = (max(full) - 1).bit_length() - halvings
    width, height = (math.ceil(size / 2**halvings) for size in full)
    canvas = Image.new("RGB", (width, height), "white")
    for tile in (descriptor.with_name(f"{descriptor.stem}_files") / str(level)).iterdir():
        x, y = (max(0, int(place) * side - overlap) for place in tile.stem.split("_"))
        canvas.paste(Image.open(tile), (x, y))
    zoom = min(1, native_mpp * 2**halvings / MPP)
    return canvas.resize((round(width * zoom), round(height * zoom)), Image.Resampling.BICUBIC)


def write_pyramid(picture: Image.Image, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with tifffile.TiffWriter(path, bigtiff=True) as file:
        for factor in (1, 4, 16):
            file.write(
                np.asarray(picture.reduce(factor)),
                tile=(256, 256),
                compression="jpeg",
                compressionargs={"level": 89},
                subfiletype=int(factor > 1),
                metadata=None,
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("list", type=Path)
    parser.add_argument("clones", type=Path)
    arguments = parser.parse_args()
    with arguments.list.open(encoding="utf-8") as file:
        for row in csv.DictReader(file):
            clone = arguments.clones / row["repository"].split("/")[1]
            slide = arguments.list.parent / row["slide"]
            if not clone.is_dir():
                print(f"{clone}: is missing. Clone {row['repository']} there.")
            elif not slide.exists():
                write_pyramid(joined(clone / row["tiles"], float(row["native_mpp"])), slide)


if __name__ == "__main__":
    main()
