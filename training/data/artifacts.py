"""Synthetic slide artifacts, strong enough that a person would name them."""

import numpy as np
from numpy.random import Generator

from src_models.windows import Floats, Pixels
from training.data.appearance import as_bytes, blur, compress

FAULTS = ("blur", "compression", "stain", "pen", "fold", "bubble")
_INKS = np.array([(20, 150, 110), (30, 90, 190), (215, 35, 45), (45, 45, 50), (60, 170, 70)]) / 255
_CASTS = np.array([(0.6, 1, 0.65), (1, 0.95, 0.4), (0.45, 0.9, 1), (0.9, 0.7, 0.35)])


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
    """Each pixel's y and x in units of the shorter side, on axes turned and shifted at random."""
    height, width = image.shape[:2]
    y, x = np.indices((height, width)) / min(height, width)
    y, x = y - y.mean() + rng.uniform(-0.2, 0.2), x - x.mean() + rng.uniform(-0.2, 0.2)
    angle = rng.uniform(0, np.pi)
    return y * np.cos(angle) + x * np.sin(angle), x * np.cos(angle) - y * np.sin(angle)


def _across_a_curve(image: Pixels, rng: Generator) -> Floats:
    """Each pixel's signed distance from a random curve through the image."""
    y, x = _coordinates(image, rng)
    ripple = 0.012 * np.sin(x * rng.uniform(8, 25) + rng.uniform(0, 6))
    return np.asarray(y + rng.uniform(-0.5, 0.5) * x**2 + ripple)
