"""Cuts the fields that the starter's marks are about out of the atlas slides, as a patch folder.

    python benchmarks/marked_fields.py MARKS OUT

MARKS is a file in training/starter_records/starter-3, beside the bank and the lists whose slides
`atlas.py` has made. A marked field's name gives its slide, and the x and y of its centre.
"""

import argparse
import csv
from collections import defaultdict
from functools import cache
from pathlib import Path

import numpy as np
import tifffile
import zarr
from PIL import Image

from src_models.evseg.evidence.bank import read_bank
from training.data.labels import Label
from training.evidence.claims import TRUE, read_claims

FOLDER, SIDE = "marked", 304
WEIGHT = 1e-4  # They are there for the probes. Their labels are too rough to train the mask on.


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("marks", type=Path)
    parser.add_argument("out", type=Path)
    marks, out = vars(parser.parse_args()).values()
    records = marks.parent
    slides, bank = {}, read_bank(records / "bank.json")
    for listing in records.glob("*.csv"):
        with listing.open(encoding="utf-8") as file:
            slides |= {Path(row["slide"]).stem: row for row in csv.DictReader(file)}
    holds_tumor: dict[Path, bool] = defaultdict(bool)
    for claim in read_claims(marks, bank):
        if (field := Path(claim.subject.patch)).parent.name == FOLDER:
            holds_tumor[field] |= TRUE in claim.truth[: len(bank.positive)]

    @cache
    def opened(slide: str) -> zarr.Array:  # type: ignore[type-arg]
        store = tifffile.imread(records / slides[slide]["slide"], key=0, level=0, aszarr=True)
        return zarr.open_array(store, mode="r")

    (images := out / FOLDER / "image").mkdir(parents=True, exist_ok=True)
    with (out / "patches.csv").open("w", encoding="utf-8", newline="") as file:
        table = csv.writer(file)
        table.writerow(["image", "organ", "case", "mpp", "source", "label", "weight"])
        for field, is_tumor in holds_tumor.items():
            slide, *centre = field.stem.rsplit("_", 2)
            if not (image := images / field.name).exists():
                x, y = (int(place) - SIDE // 2 for place in centre)
                pixels = np.asarray(opened(slide)[y : y + SIDE, x : x + SIDE])
                Image.fromarray(pixels).save(image, quality=95, subsampling=0)
            facts = [slides[slide][key] for key in ("organ", "case", "mpp", "source")]
            label = Label.SOMEWHERE if is_tumor else Label.NO_TUMOR
            table.writerow([image.relative_to(out).as_posix(), *facts, label, WEIGHT])


if __name__ == "__main__":
    main()
