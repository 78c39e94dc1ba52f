"""Labelled patches laid out side by side as a slide, and its result."""

import csv
import math
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import tifffile
from PIL import Image

import napari_evseg as evseg

MPP, MARGIN, GLASS = 1.4, 56, 243
UNKNOWN = 255
Row = dict[str, str]


class Layout(NamedTuple):
    """A segmented slide. Its arrays are on the grid of the mask."""

    result: Path
    pixels: np.ndarray
    truth: np.ndarray
    """Each pixel's label, or UNKNOWN."""


def rows_of(folder: Path) -> list[Row]:
    with (folder / "patches.csv").open(encoding="utf-8") as file:
        return [row | {"path": str(folder / row["image"])} for row in csv.DictReader(file)]


def tumor_of(row: Row, size: tuple[int, int]) -> np.ndarray:
    """A patch's mask. A field that has only a label is taken to be that throughout."""
    image = Path(row["path"])
    mask, ignore = (image.parents[1] / kind / f"{image.stem}.png" for kind in ("mask", "ignore"))
    if not mask.exists():
        return np.full(size[::-1], row["label"] != "no tumor", np.uint8)
    tumor = _flags(mask, size).astype(np.uint8)
    return np.where(_flags(ignore, size), UNKNOWN, tumor) if ignore.exists() else tumor


def laid_out(
    folder: Path,
    name: str,
    rows: list[Row],
    truth_of: Callable[[Row, tuple[int, int]], np.ndarray] = tumor_of,
    features: str | None = None,
) -> Layout:
    """Patches touch, as tissue does, and glass lies around them. A kept result is used again."""
    pictures = []
    for row in rows:
        picture, scale = Image.open(row["path"]).convert("RGB"), float(row["mpp"]) / MPP
        size = round(picture.width * scale), round(picture.height * scale)
        pictures.append(picture.resize(size, Image.Resampling.LANCZOS))
    width = math.sqrt(sum(picture.width * picture.height for picture in pictures))
    corners, top, left, bottom, right = [], MARGIN, MARGIN, 0, 0
    for picture in pictures:
        if left > width:
            top, left = bottom, MARGIN
        corners.append((top, left))
        left += picture.width
        bottom, right = max(bottom, top + picture.height), max(right, left)
    pixels = np.full((bottom + MARGIN, right + MARGIN, 3), GLASS, np.uint8)
    truth = np.full(pixels.shape[:2], UNKNOWN, np.uint8)
    for row, picture, (top, left) in zip(rows, pictures, corners, strict=True):
        place = np.s_[top : top + picture.height, left : left + picture.width]
        pixels[place], truth[place] = picture, truth_of(row, picture.size)
    slide, result = folder / f"{name}.tif", _result_path(folder, name, features)
    if not _is_finished(result):
        tifffile.imwrite(slide, pixels, tile=(256, 256), photometric="rgb", metadata=None)
        evseg.segment(evseg.open_slide(slide, mpp=MPP), result, features=features)
    return Layout(result, pixels, truth)


def sample(folder: Path, data: Path, features: str | None = None) -> Layout:
    """The sample, with its creators' rough regions: the invasive cancer counts as tumor."""
    slide, result = data / "slides/BT10737_D2_HE.jpg", _result_path(folder, "sample", features)
    if not _is_finished(result):
        evseg.segment(evseg.open_slide(slide, mpp=0.69), result, features=features)
    size = evseg.open_result(result).mask[0].shape[::-1]
    Image.MAX_IMAGE_PIXELS = None
    picture = Image.open(slide)
    picture.draft("RGB", size)
    regions = Image.open(slide.with_suffix(".labels.png")).resize(size, Image.Resampling.NEAREST)
    truth = np.where(np.asarray(regions) == UNKNOWN, UNKNOWN, np.asarray(regions) == 1)
    return Layout(result, np.asarray(picture.resize(size)), truth.astype(np.uint8))


def _result_path(folder: Path, name: str, features: str | None) -> Path:
    return folder / (f"{name}-{Path(features).name}.ome.zarr" if features else f"{name}.ome.zarr")


def _is_finished(result: Path) -> bool:
    return result.exists() and evseg.open_result(result).finished


def _flags(path: Path, size: tuple[int, int]) -> np.ndarray:
    return np.asarray(Image.open(path).convert("L").resize(size, Image.Resampling.NEAREST)) > 0
