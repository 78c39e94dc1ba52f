"""Augmentations that change how a crop looks and leave its labels alone."""

import io
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from PIL import Image, ImageFilter

from src_models.windows import Floats, Pixels
from training.recipe import Augmentation

# Optical densities of hematoxylin and eosin (Ruifrok and Johnston, 2001), and their normal.
_HEMATOXYLIN, _EOSIN = np.array([0.65, 0.70, 0.29]), np.array([0.07, 0.99, 0.11])
_NORMAL = np.cross(_HEMATOXYLIN, _EOSIN)
_STAINS = np.array([_HEMATOXYLIN, _EOSIN, _NORMAL / np.linalg.norm(_NORMAL)])


class FieldColours(NamedTuple):
    """A whole field's colours, as optical densities of red, green and blue."""

    white: Floats
    tissue: Floats
    """The density of the darker half of the field, less that of the white."""


def colours_of(image: Pixels) -> FieldColours:
    step = max(1, min(image.shape[:2]) // 48)
    density = optical_density(image[::step, ::step]).reshape(-1, 3)
    total = density.sum(1)
    palest, median = np.quantile(total, [0.01, 0.5])
    white = density[total <= palest].mean(0)
    return FieldColours(white, np.maximum(density[total >= median].mean(0) - white, 0.03))


def white_balanced(image: Pixels, own: FieldColours) -> Pixels:
    """Remove the lamp's colour cast, which in camera pictures often goes with the label."""
    return as_bytes(image * np.exp(own.white - 0.06))


def recolour(image: Pixels, own: FieldColours, other: FieldColours) -> Pixels:
    """Give an image the white and the hue of another field.

    Density says something about the tissue, so it moves only part of the way.
    """
    denser = other.tissue.sum() / own.tissue.sum()
    gain = np.clip(other.tissue / own.tissue / denser, 0.5, 2) * np.clip(denser**0.5, 0.6, 1.7)
    return as_bytes(256 * np.exp((own.white - optical_density(image)) * gain - other.white) - 1)


def degrade(image: Pixels, chances: Augmentation, rng: Generator) -> Pixels:
    """Add mild scanner faults at random. If none is drawn, `image` itself is returned."""
    if rng.random() < chances.photometric:
        image = distort_photometrically(image, rng)
    if rng.random() < chances.blur:
        image = blur(image, rng.uniform(0.3, 1.3))
    elif chances.sharpen and rng.random() < chances.sharpen:
        mask = ImageFilter.UnsharpMask(rng.uniform(0.7, 2), int(rng.integers(40, 160)), 0)
        image = np.asarray(Image.fromarray(image).filter(mask))
    if rng.random() < chances.compression:
        image = compress(image, int(rng.integers(30, 90)))
    return image


def restain(image: Pixels, rng: Generator) -> Pixels:
    """Imitate another lab's dyes, section thickness and glass."""
    density = optical_density(image)
    strengths = np.exp(rng.normal(-0.1, 0.22) + rng.normal(0, [0.18, 0.35, 0.3]))
    dyes = strengths[:, None] * (_STAINS + rng.normal(0, 0.06, (3, 3)))
    glass = rng.random() * rng.uniform(0, 0.2) + rng.normal(0, 0.025, 3)
    density = density @ (np.linalg.inv(_STAINS) @ dyes).astype(np.float32) + np.float32(glass)
    return as_bytes(256 * np.exp(-density) - 1)


def distort_photometrically(image: Pixels, rng: Generator) -> Pixels:
    """Change brightness, contrast, saturation and hue at even odds, as mmsegmentation does."""
    brightness, contrast, saturation, hue, contrast_first = rng.random(5) < 0.5
    gain = rng.uniform(0.5, 1.5) if contrast else 1.0
    if brightness:
        image = as_bytes(image + rng.uniform(-32, 32))
    if contrast_first:
        image = as_bytes(image * gain)
    if saturation or hue:
        hsv = np.array(Image.fromarray(image).convert("HSV"))
        if saturation:
            hsv[..., 1] = as_bytes(hsv[..., 1] * rng.uniform(0.5, 1.5))
        if hue:  # 18 on OpenCV's circle of 180
            hsv[..., 0] += np.uint8(round(rng.uniform(-18, 18) * 256 / 180) % 256)
        size = hsv.shape[1], hsv.shape[0]
        image = np.asarray(Image.frombytes("HSV", size, hsv.tobytes()).convert("RGB"))
    return image if contrast_first else as_bytes(image * gain)


def blur(image: Pixels, sigma: float) -> Pixels:
    return np.asarray(Image.fromarray(image).filter(ImageFilter.GaussianBlur(sigma)))


def compress(image: Pixels, quality: int) -> Pixels:
    buffer = io.BytesIO()
    Image.fromarray(image).save(buffer, "JPEG", quality=quality)
    return np.asarray(Image.open(buffer))


def optical_density(image: Pixels) -> Floats:
    return -np.log((image.astype(np.float32) + 1) / 256)


def as_bytes(values: np.ndarray) -> Pixels:
    rounded: Pixels = np.clip(np.rint(values), 0, 255).astype(np.uint8)
    return rounded
