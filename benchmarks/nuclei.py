"""Scores the nucleus detector on BRCA-M2C, beside a watershed on haematoxylin.

    python benchmarks/nuclei.py CLONE_OF_THE_DATA_SET --split test

The watershed follows QuPath's cell detection: the background is taken off, the stain is smoothed
and cut at a threshold, and touching nuclei are parted. Its settings are the best of a grid on every
fourth training field and the validation split. It has no classes of its own, so a random forest
learns them from each nucleus's size, shape and stain and those of its neighbours, as users do.
"""

import argparse
import warnings
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from PIL.Image import Image
from scipy import ndimage
from scipy.spatial import KDTree
from skimage import color, measure, morphology, segmentation
from sklearn.ensemble import RandomForestClassifier

import napari_evseg as evseg
from src_models.nuclei import MPP
from src_models.nuclei.detector import Detector
from training.nuclei.fields import Field, read_split
from training.nuclei.scoring import RADIUS, score

SIGMAS, THRESHOLDS, LEAST_AREAS = (2, 3, 4), (0.05, 0.1, 0.15, 0.2, 0.3), (20, 40, 60)
"""In pixels of 0.5 microns and in optical density. QuPath's defaults are 3, 0.1 and 40."""
_BACKGROUND_SIDE = 33
Pair = tuple[np.ndarray, np.ndarray]


def stains(image: Image) -> Pair:
    """Return the optical densities of haematoxylin and eosin, and the first less its background."""
    unmixing = np.linalg.inv(
        color.rgb_from_hed / np.linalg.norm(color.rgb_from_hed, axis=1)[:, None]
    )
    dyes = (-np.log10((np.asarray(image, np.float32) + 1) / 256) @ unmixing)[..., :2]
    smooth = ndimage.gaussian_filter(dyes[..., 0], 1)
    return dyes, dyes[..., 0] - ndimage.grey_opening(smooth, _BACKGROUND_SIDE)


def watershed(haematoxylin: np.ndarray, sigma: float, threshold: float) -> Pair:
    """Return the nuclei's labels, and each one's x, y and area."""
    smooth = ndimage.gaussian_filter(haematoxylin, sigma)
    inside = (smooth > threshold) & (ndimage.gaussian_laplace(haematoxylin, sigma) < 0)
    inside = ndimage.binary_fill_holes(inside)
    seeds = ndimage.label(morphology.local_maxima(smooth) & inside)[0]
    labels = segmentation.watershed(-smooth, seeds, mask=inside)
    y, x = np.indices(labels.shape) + 0.5
    area, x, y = (np.bincount(labels.ravel(), w)[1:] for w in (None, x.ravel(), y.ravel()))
    return labels, np.column_stack([x / area, y / area, area])


def described(field: Field, sigma: float, threshold: float, least: int) -> Pair:
    """Return the places of a field's nuclei, and their features."""
    dyes, haematoxylin = stains(field.image)
    labels, found = watershed(haematoxylin, sigma, threshold)
    keys = "area", "eccentricity", "intensity_mean", "intensity_max", "intensity_min"
    own = np.column_stack(list(measure.regionprops_table(labels, dyes, keys).values()))
    places, own = found[found[:, 2] >= least, :2], own[found[:, 2] >= least]
    near = np.exp(-((places[:, None] - places) ** 2).sum(2) / (2 * 40**2))
    return places, np.column_stack([own, near @ own / near.sum(1)[:, None], near.sum(1)])


def baseline(
    training: list[Field], validation: list[Field], fields: list[Field]
) -> list[np.ndarray]:
    tuning = [*training[::4], *validation]
    prepared, scores = [stains(field.image)[1] for field in tuning], {}
    for sigma, threshold in product(SIGMAS, THRESHOLDS):
        found = [watershed(one, sigma, threshold)[1] for one in prepared]
        for least in LEAST_AREAS:
            kept = [nuclei[nuclei[:, 2] >= least] for nuclei in found]
            scores[sigma, threshold, least] = score(kept, [f.dots for f in tuning]).nuclei_f1
    best = max(scores, key=scores.get)
    print(f"The watershed's sigma, threshold and least area: {best}")
    features, kinds = [], []
    for field in training:
        places, own = described(field, *best)
        distance, nearest = KDTree(field.dots[:, :2]).query(places)
        features.append(own[distance <= RADIUS])
        kinds.append(field.dots[nearest[distance <= RADIUS], 2])
    forest = RandomForestClassifier(50, min_samples_leaf=3, class_weight="balanced", random_state=0)
    forest.fit(np.vstack(features), np.concatenate(kinds))
    found = (described(field, *best) for field in fields)
    return [np.column_stack([places, forest.predict(own)]) for places, own in found]


def as_a_user(fields: list[Field]) -> list[np.ndarray]:
    """Segment each field with the starter, and count its cells. Tumor stands for epithelial."""
    model, found = evseg.load_model("starter"), []
    with TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        for number, field in enumerate(fields):
            field.image.save(slide := Path(folder, f"{number}.png"))
            cells = evseg.count_cells(
                evseg.segment(slide, slide.with_suffix(".zarr"), model=model, mpp=MPP)
            )
            kinds = cells["class"].map(["lymphocyte", "tumor", "other"].index)
            found.append(np.column_stack([cells.x, cells.y, kinds]))
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--split", default="val", choices=["val", "test"])
    given = parser.parse_args()
    fields, detector = read_split(given.data, given.split), Detector()
    for name, found in {
        "Detector": [detector.find(np.asarray(field.image)) for field in fields],
        "With the mask": as_a_user(fields),
        "Watershed": baseline(
            read_split(given.data, "train"), read_split(given.data, "val"), fields
        ),
    }.items():
        print(f"{name}: {score(found, [field.dots for field in fields])}")


if __name__ == "__main__":
    main()
