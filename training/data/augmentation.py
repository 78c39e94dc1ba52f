"""Augmentations: other stains and scanners, slide artifacts, and crops of several pieces.

The artifacts are synthetic, and strong enough that a person would name them. Only joining pieces
changes the labels.
"""

import io
import math
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from PIL import Image, ImageFilter

from src_models.config import TUMOR
from src_models.windows import Floats, Pixels
from training.data.labels import IGNORED, SOMEWHERE
from training.recipe import Augmentation

# Optical densities of hematoxylin and eosin (Ruifrok and Johnston, 2001), and their normal.
_HEMATOXYLIN, _EOSIN = np.array([0.65, 0.70, 0.29]), np.array([0.07, 0.99, 0.11])
_NORMAL = np.cross(_HEMATOXYLIN, _EOSIN)
_STAINS = np.array([_HEMATOXYLIN, _EOSIN, _NORMAL / np.linalg.norm(_NORMAL)])
FAULTS = ("blur", "compression", "stain", "pen", "fold", "bubble")
_INKS = np.array([(20, 150, 110), (30, 90, 190), (215, 35, 45), (45, 45, 50), (60, 170, 70)]) / 255
_CASTS = np.array([(0.6, 1, 0.65), (1, 0.95, 0.4), (0.45, 0.9, 1), (0.9, 0.7, 0.35)])
_NEST_GRAINS = 4, 8


class FieldColours(NamedTuple):
    """A whole field's colours, as optical densities of red, green and blue."""

    white: Floats
    tissue: Floats
    """The density of the darker half of the field, less that of the white."""


def colours_of(image: Pixels) -> FieldColours:
    """Measure the colours of a field's glass and of its tissue."""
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


def add_artifact(image: Pixels, fault: str, rng: Generator) -> tuple[Pixels, str]:
    """Spoil an image at the model's resolution with one of `FAULTS`.

    Returns the image, and the one of `ARTIFACTS` that it now shows.
    """
    match fault:
        case "blur":
            return blur(image, rng.uniform(1, 3)), fault
        case "compression":
            return compress(image, int(rng.integers(4, 13))), fault
        case "stain":
            return _misstain(image, rng)
    return {"pen": _draw_pen, "fold": _fold, "bubble": _trap_bubble}[fault](image, rng), fault


def _misstain(image: Pixels, rng: Generator) -> tuple[Pixels, str]:
    light = (image + 1.0) / 256
    if rng.random() < 0.5:
        # To a set density: a dark section at a third of its own would look normal.
        strength = min(0.35, rng.uniform(0.08, 0.2) / max(-np.log(light).mean(), 1e-3))
        return as_bytes(255 * light**strength), "fading"
    tinted = light ** rng.uniform(0.6, 1) * rng.choice(_CASTS) ** rng.uniform(0.9, 1.3)
    return as_bytes(255 * tinted), "cast"


def _draw_pen(image: Pixels, rng: Generator) -> Pixels:
    # A felt tip is wider than a window's half.
    across = np.abs(_across_a_curve(image, rng))
    cover = np.clip((rng.uniform(0.2, 0.5) - across) / rng.uniform(0.03, 0.1), 0, 1)[..., None]
    ink = np.clip(rng.choice(_INKS) + rng.normal(0, 0.04, 3), 0.03, 1)
    haze = rng.uniform(0, 0.4) * cover
    return as_bytes((image * (1 - haze) + 160 * haze) * ink ** (cover * rng.uniform(0.7, 1.3)))


def _fold(image: Pixels, rng: Generator) -> Pixels:
    across = np.abs(_across_a_curve(image, rng))
    band = np.clip((rng.uniform(0.06, 0.16) - across) / 0.012, 0, 1)[..., None]
    # Three layers of the section lie on each other, the added ones out of focus.
    layers = [np.roll(image[::-1], rng.integers(10, 60, 2), (0, 1)) for _ in range(2)]
    added = np.prod([(blur(layer, 1.2) + 1.0) / 256 for layer in layers], axis=0)
    return as_bytes(image * added ** (band * rng.uniform(0.6, 1)))


def _trap_bubble(image: Pixels, rng: Generator) -> Pixels:
    y, x = _coordinates(image, rng)
    outside = (np.hypot(y * rng.uniform(0.85, 1.15), x) - rng.uniform(0.2, 0.42))[..., None]
    inside = np.clip(-outside / 0.02, 0, 1)
    hazy = 0.6 * blur(image, rng.uniform(0.5, 1.2)) + 0.4 * image.mean(-1, keepdims=True)
    rim = rng.uniform(0.7, 0.95) * np.exp(-((outside / rng.uniform(0.012, 0.035)) ** 2))
    return as_bytes((image * (1 - inside) + hazy * inside) * (1 - rim))


def _coordinates(image: Pixels, rng: Generator) -> tuple[Floats, Floats]:
    """Return each pixel's y and x in units of the shorter side, on randomly placed axes."""
    height, width = image.shape[:2]
    y, x = np.indices((height, width)) / min(height, width)
    y, x = y - y.mean() + rng.uniform(-0.2, 0.2), x - x.mean() + rng.uniform(-0.2, 0.2)
    angle = rng.uniform(0, np.pi)
    return y * np.cos(angle) + x * np.sin(angle), x * np.cos(angle) - y * np.sin(angle)


def _across_a_curve(image: Pixels, rng: Generator) -> Floats:
    """Return each pixel's signed distance from a random curve through the image."""
    y, x = _coordinates(image, rng)
    ripple = 0.012 * np.sin(x * rng.uniform(8, 25) + rng.uniform(0, 6))
    return np.asarray(y + rng.uniform(-0.5, 0.5) * x**2 + ripple)


def blob(side: int, rng: Generator, grain: int = 3) -> NDArray[np.bool_]:
    """Draw a random shape over 20% to 60% of a square. A finer grain gives islands."""
    noise = Image.fromarray(rng.normal(size=(grain, grain)).astype(np.float32))
    field = np.asarray(noise.resize((side, side), Image.Resampling.BICUBIC))
    return np.asarray(field > np.quantile(field, rng.uniform(0.4, 0.8)))


def nests(side: int, rng: Generator) -> NDArray[np.bool_]:
    """Draw a random shape of several islands, like nests of tumor."""
    return blob(side, rng, int(rng.integers(*_NEST_GRAINS)))


def inlaid_labels(host: Pixels, guest: Pixels, inlay: NDArray[np.bool_]) -> Pixels:
    """Return the labels of `host`, with those of `guest` inside `inlay`.

    An area with tumor somewhere that loses over half of itself may have lost its tumor, so the rest
    of it is ignored.
    """
    guest = _renumbered(guest, int(host[host != IGNORED].max(initial=TUMOR)) - TUMOR)
    joined = np.where(inlay, guest, host)
    before, after = (np.bincount(np.ravel(maps), minlength=256) for maps in ([host, guest], joined))
    is_lost = (2 * after < before) & (np.arange(256) >= SOMEWHERE)
    return np.where(is_lost[joined], np.uint8(IGNORED), joined)


def tiled(pieces: list[tuple[Pixels, Pixels]], side: int, rng: Generator) -> tuple[Pixels, Pixels]:
    """Join equal squares and their labels into a grid, rolled so that its seams lie anywhere."""
    count, shift = math.isqrt(len(pieces)), rng.integers(side, size=2)

    def grid(squares: list[Pixels]) -> Pixels:
        rows = [np.hstack(squares[start : start + count]) for start in range(0, count**2, count)]
        return np.roll(np.vstack(rows)[:side, :side], shift, (0, 1))

    numbered = [_renumbered(labels, place) for place, (_, labels) in enumerate(pieces)]
    return grid([image for image, _ in pieces]), grid(numbered)


def _renumbered(labels: Pixels, offset: int) -> Pixels:
    """Raise the numbers of the areas with tumor somewhere, so that no other field shares them."""
    is_area = (labels >= SOMEWHERE) & (labels != IGNORED)
    return labels + is_area * np.uint8(max(0, offset))


def in_hue_of(image: Pixels, host: Pixels) -> Pixels:
    """Give an image the hue of `host` at its own density, so that colour does not show the seam."""
    density = optical_density(image)
    own, wanted = (values.mean((0, 1)) + 0.02 for values in (density, optical_density(host)))
    return as_bytes(256 * np.exp(-density * (wanted / wanted.sum()) / (own / own.sum())) - 1)
