"""Does the evidence explain tumor, expose false tumor and name organs, on slides it never saw?

    python benchmarks/false_regions.py ATLAS_SLIDES SAMPLE --out runs

ATLAS_SLIDES holds the atlas's slides at 1.4 microns, and SAMPLE is the sample slide, with its
labels.png beside it. A region on a benign slide is false. One in a box that a model drew within a
tumor is true, and the sample's regions go by its pathologist's labels.
"""

import argparse
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import shapely
from numpy.typing import NDArray
from PIL import Image

import napari_evseg as evseg
from napari_evseg.evidence.finding import find
from napari_evseg.slides import sample
from src_models.evseg.evidence.scoring import LEAST_AREA_MM2
from training.evidence.fitting import auroc

BENIGN = {
    "BS20_HE": [],
    "BS21_HE": [],
    "ischemic-colitis_HE": [],
    "molluscum-contagiosum_HE": [],
    "BS7_HE": [],
    "gallbladder-adenomyoma_HE": [(2500, 1000, 7500, 6000)],
    "ectopic-adrenal_HE": [(12000, 2000, 16000, 7000)],
}
TUMOR = {
    "abdominal-mesothelioma_HE": [(10200, 6000, 13200, 10900)],
    "carcinogenesis_HE": [(1400, 0, 2100, 1400), (2100, 700, 3050, 1400), (6400, 4100, 7500, 5100)],
    "pancreaticadenocarcinoma_z_0": [(15800, 8000, 21000, 13400), (7400, 9800, 11800, 14400)],
}
"""The boxes that are segmented, as x0, y0, x1, y1. With none, the whole slide is."""
ORGANS = (
    "liver",
    "pancreas",
    "adrenal cortex",
    "kidney tubules",
    "gastric glands",
    "necrosis",
)
CANCER, OTHER, LABEL_PIXELS = 1, (2, 3, 4), 8


class Case(NamedTuple):
    """A segmented slide, with the indices of its regions that are known to be true and false."""

    name: str
    slide: evseg.Slide
    result: evseg.Result
    true: NDArray[np.intp]
    false: NDArray[np.intp]


def cases(atlas: Path, sample_path: Path, model: str, out: Path) -> Iterator[Case]:
    loaded, none = evseg.load_model(model), np.arange(0)
    out.mkdir(parents=True, exist_ok=True)
    for name, boxes in (BENIGN | TUMOR).items():
        slide = evseg.open_slide(atlas / f"{name}.tif", mpp=1.4)
        area = shapely.union_all([shapely.box(*box) for box in boxes]) if boxes else None
        result = evseg.segment(slide, out / f"{name}.ome.zarr", model=loaded, region=area)
        counted = np.arange(result.regions().count_from(LEAST_AREA_MM2))
        yield Case(name, slide, result, *((counted, none) if name in TUMOR else (none, counted)))
    slide = evseg.open_slide(sample_path, mpp=sample.MPP)
    result = evseg.segment(slide, out / "sample.ome.zarr", model=loaded)
    regions, labels = result.regions(), np.array(Image.open(sample_path.with_suffix(".labels.png")))
    mask = Image.fromarray(np.asarray(result.mask[0]))
    labels *= np.asarray(mask.resize(labels.shape[::-1], Image.Resampling.NEAREST)) > 0
    boxes = regions.boxes_level0[: regions.count_from(LEAST_AREA_MM2)] // LABEL_PIXELS
    under = [labels[y0 : y1 + 1, x0 : x1 + 1] for x0, y0, x1, y1 in boxes]
    cancer, other = np.transpose([((b == CANCER).sum(), np.isin(b, OTHER).sum()) for b in under])
    yield Case("sample", slide, result, *map(np.flatnonzero, (cancer > other, other > cancer)))


def named_percents(result: evseg.Result) -> str:
    """Say on how much of the segmented tissue each of `ORGANS` is named."""
    return ", ".join(f"{organ} {find(result, organ).percent:.1f}%" for organ in ORGANS)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("atlas", type=Path)
    parser.add_argument("sample", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--model", default="starter")
    given, tables = parser.parse_args(), []
    warnings.simplefilter("ignore")
    for name, _, result, true, false in cases(given.atlas, given.sample, given.model, given.out):
        regions = result.regions()
        is_for = regions.strengths[:, : len(regions.scorer.bank.positive)].any(1)
        columns = regions.areas_mm2, regions.probabilities, regions.doubts, regions.against > 0
        table = np.c_[np.isin(range(len(regions)), false), *columns, is_for]
        tables.append(table[np.r_[true, false]])
        print(f"{name}: {len(true)} true and {len(false)} false regions; {named_percents(result)}")
    is_false, areas, probabilities, doubts, is_against, is_for = np.concatenate(tables).T
    for kind, own in (("true", is_false == 0), ("false", is_false == 1)):
        shares = (np.average(flags[own], weights=areas[own]) for flags in (is_for, is_against))
        print(f"{own.sum()} {kind} regions, of {areas[own].sum():.2f} mm2")
        print("  area with a reason for: {:.0%}, against: {:.0%}".format(*shares))
    for name, scores in (("doubt", doubts), ("probability alone", -probabilities)):
        print(f"AUROC of {name}: {auroc(scores, is_false):.3f}")


if __name__ == "__main__":
    main()
