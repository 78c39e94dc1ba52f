"""Where each kind of tissue lies in the drawn example."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from napari_evseg.example.canvas import COARSE, MPP, PLAN_SHAPE, Canvas, Field

_CELL_MICRONS = COARSE * MPP


@dataclass(frozen=True)
class Plan:
    """Maps of the tissues. The first five give the depth inside in microns, negative outside."""

    section: Field
    tumor: Field
    """The nests together with the stroma between them."""
    nests: Field
    lymphoid: Field
    fat: Field
    flow: Field
    """The direction of the collagen, in radians."""


def lay_out(canvas: Canvas) -> Plan:
    y, x = np.indices(PLAN_SHAPE) * _CELL_MICRONS

    def blob(centre: tuple[int, int], radii: tuple[int, int], rough: float) -> Field:
        across, down = (x - centre[0]) / radii[0], (y - centre[1]) / radii[1]
        depth = (1 - np.hypot(across, down)) * min(radii)
        bumps = canvas.noise(380) + 0.4 * canvas.noise(130) + 0.12 * canvas.noise(40)
        return depth + rough * bumps

    section = np.maximum(blob((1000, 850), (890, 730), 26), blob((1650, 850), (750, 680), 26))
    tumor = blob((830, 850), (610, 520), 34)
    lymphoid = blob((1700, 1170), (210, 150), 16)
    fat = np.minimum(blob((2130, 540), (500, 440), 55), -lymphoid - 90)
    nests = _nests(canvas, np.minimum(tumor, section - 50))
    return Plan(section, tumor, nests, lymphoid, fat, _flow(canvas, nests, tumor, section))


def _nests(canvas: Canvas, tumor: Field) -> Field:
    """Lobules that are parted by winding septa, and break up into cords at the invasive front."""
    front = np.clip(1 - tumor / 240, 0, 1.6)
    seeds = canvas.scatter(20 + 55 * np.minimum(front, 1) ** 2) * MPP
    warp = [38 * canvas.noise(230) + 9 * canvas.noise(65) for _ in "xy"]
    places = np.moveaxis(np.indices(PLAN_SHAPE)[::-1] * _CELL_MICRONS + warp, 0, -1)
    nearest = KDTree(seeds).query(places, 2)[0]
    septum = (13 + 17 * front) * np.exp(0.55 * canvas.noise(150))
    cords = canvas.noise(75) + 0.4 * canvas.noise(33)
    inside = (nearest[..., 1] - nearest[..., 0] > septum) & (cords > -2.6 + 2.2 * front)
    inside = ndimage.gaussian_filter((inside & (tumor > -70)).astype(float), 1.5) > 0.55
    depth = ndimage.distance_transform_edt(inside) - ndimage.distance_transform_edt(~inside)
    return ndimage.gaussian_filter(depth * _CELL_MICRONS, 1).astype(np.float32)


def _flow(canvas: Canvas, nests: Field, tumor: Field, section: Field) -> Field:
    """Collagen runs around the nests, around the whole tumor, and along the section's edge."""

    def along(field: Field, smoothing: float) -> np.ndarray:
        down, across = np.gradient(ndimage.gaussian_filter(field, smoothing))
        return -((across + 1j * down) ** 2) / _CELL_MICRONS**2  # Twice the angle has no sign.

    doubled = 5 * along(nests, 1.5) * np.exp(-np.abs(nests) / 28)
    doubled += 0.6 * along(tumor, 16) + along(section, 5) * np.exp(-np.abs(section) / 60)
    doubled += 0.3 * (canvas.noise(170) + 1j * canvas.noise(170))
    return (np.angle(ndimage.gaussian_filter(doubled, 2)) / 2).astype(np.float32)
