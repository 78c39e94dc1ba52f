"""The fields of BRCA-M2C, and random crops of them that imitate other labs and scanners."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from PIL import Image, ImageDraw, ImageFilter

from src_models.nuclei.network import STRIDE
from src_models.windows import Floats, Pixels
from training.data import augmentation
from training.data.labels import IGNORED

SIDE = 128
_SPREAD = 3.0  # Of the bell around a dot, in pixels. People's dots stray about this far.
_KIND_RADIUS = 6.0


class Field(NamedTuple):
    image: Image.Image
    dots: Floats
    """Rows of x, y and kind: 0 lymphocyte, 1 epithelial, 2 stromal."""


def read_split(folder: Path, split: str) -> list[Field]:
    """Read the official split `train`, `val` or `test` from a copy of the data set."""
    fields = []
    for name in (folder / f"brca_ds_{split}.txt").read_text().split():
        rows = np.loadtxt(folder / "labels" / f"{Path(name).stem}_gt_class_coords.txt", ndmin=2)
        dots = (rows[:, [1, 0, 2]] + (0.5, 0.5, -1)).astype(np.float32)
        fields.append(Field(Image.open(folder / "images" / name).convert("RGB"), dots))
    return fields


def crop(field: Field, rng: Generator) -> tuple[Pixels, Floats, Pixels]:
    """Return a turned, stretched and spoiled crop, with its maps of centres and of kinds."""
    # Some crops are drawn out, since the nuclei of columnar cells are longer than the breast's.
    drawn_out = rng.normal(0, 0.2 if rng.random() < 0.25 else 0.06)
    stretch = np.exp(rng.normal(0.02, 0.12) + np.array([drawn_out, -drawn_out]))
    to_field = _turn(rng) * stretch * (rng.choice([-1, 1]), 1) @ _turn(rng)
    # The corners may overhang, so that the rim of a field is used too. They become glass.
    origin = rng.uniform(40, np.array(field.image.size) - 40) - to_field @ (SIDE / 2, SIDE / 2)
    image = field.image.transform(
        (SIDE, SIDE),
        Image.Transform.AFFINE,
        np.column_stack([to_field, origin]).ravel().tolist(),
        Image.Resampling.BICUBIC,
        fillcolor=(240, 238, 242),
    )
    places = (field.dots[:, :2] - origin) @ np.linalg.inv(to_field).T
    near = (np.abs(places - SIDE / 2) < SIDE / 2 + 8).all(1)
    if rng.random() < 0.12:
        _bleed(image, places[near], rng)
    return _spoiled(np.asarray(image), rng), *_targets(places[near], field.dots[near, 2])


def _turn(rng: Generator) -> Floats:
    angle = rng.uniform(0, 2 * np.pi)
    return np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])


def _bleed(image: Image.Image, nuclei: Floats, rng: Generator) -> None:
    """Draw red blood cells between the nuclei. The fields have few, and other organs have many."""
    cover = Image.new("L", image.size)
    pen = ImageDraw.Draw(cover)
    for place in rng.normal(rng.uniform(0, SIDE, 2), rng.uniform(10, 40), (rng.integers(40), 2)):
        if np.hypot(*(nuclei - place).T).min(initial=99) > 13:
            radii = rng.uniform(3, 6.5, 2)
            pen.ellipse([*place - radii, *place + radii], int(rng.integers(170, 255)), 200)
    red = rng.integers((165, 25, 55), (235, 85, 125)).tolist()
    image.paste(tuple(red), mask=cover.filter(ImageFilter.GaussianBlur(0.7)))


def _targets(places: Floats, kinds: Floats) -> tuple[Floats, Pixels]:
    # One dot far away stands in where there is none.
    places, kinds = np.vstack([places, (-99, -99)]).astype(np.float32), np.append(kinds, 0)
    steps = np.arange(STRIDE / 2, SIDE, STRIDE, dtype=np.float32)[:, None]
    squared = (steps - places[:, 1])[:, None] ** 2 + (steps - places[:, 0])[None] ** 2
    nearest = squared.argmin(2)
    least = np.take_along_axis(squared, nearest[..., None], 2)[..., 0]
    kind = np.where(least < _KIND_RADIUS**2, kinds[nearest], IGNORED).astype(np.uint8)
    return np.exp(-least / (2 * _SPREAD**2)), kind


def _spoiled(image: Pixels, rng: Generator) -> Pixels:
    if rng.random() < 0.8:
        image = augmentation.restain(image, rng)
    if rng.random() < 0.2:
        image = augmentation.distort_photometrically(image, rng)
    if rng.random() < 0.35:
        image = augmentation.blur(image, rng.uniform(0.4, 1.4))
    elif rng.random() < 0.4:
        mask = ImageFilter.UnsharpMask(rng.uniform(0.7, 2), int(rng.integers(40, 160)), 0)
        image = np.asarray(Image.fromarray(image).filter(mask))
    if rng.random() < 0.4:
        image = augmentation.compress(image, int(rng.integers(30, 90)))
    return image
