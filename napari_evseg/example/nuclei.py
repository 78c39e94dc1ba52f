"""Drawing nuclei, each with its own size, shape and chromatin."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage
from scipy.spatial import KDTree

from napari_evseg.example.canvas import HEIGHT, MPP, WIDTH, Canvas, Places


@dataclass(frozen=True)
class NucleusKind:
    """How the nuclei of one kind of cell look."""

    microns: float
    """The usual radius."""
    variety: float
    """How much radii differ, as a share."""
    elongation: tuple[float, float]
    darkness: tuple[float, float]
    irregularity: float
    nucleoli: bool = False


MALIGNANT = NucleusKind(4.9, 0.2, (1.0, 1.65), (0.3, 1.0), 0.06, nucleoli=True)
LYMPHOCYTE = NucleusKind(2.7, 0.14, (1.0, 1.25), (0.95, 1.55), 0.04)
FIBROBLAST = NucleusKind(2.8, 0.27, (2.2, 5.0), (0.55, 1.3), 0.12)
RED_CELL = NucleusKind(2.9, 0.08, (1.0, 1.7), (1.5, 2.1), 0.04)
"""Its darkness is eosin."""


def spaced(places: Places, microns: float) -> Places:
    """The places without those that lie within `microns` of an earlier one."""
    kept = np.ones(len(places), bool)
    for first, second in sorted(KDTree(places).query_pairs(microns / MPP)):
        kept[second] &= ~kept[first]
    return places[kept]


def draw_nuclei(
    canvas: Canvas, places: Places, kind: NucleusKind, angles: NDArray[np.floating] | None = None
) -> None:
    rng, count = canvas.rng, len(places)

    def each(values: NDArray[np.floating]) -> NDArray[np.float32]:
        return values.astype(np.float32)[:, None, None]

    radii = kind.microns / MPP * np.exp(kind.variety * rng.standard_normal(count).clip(-2, 2.4))
    stretch = np.sqrt(rng.uniform(*kind.elongation, count))
    turn = rng.uniform(0, np.pi, count) if angles is None else angles + rng.normal(0, 0.25, count)
    reach = int(np.percentile(radii * stretch, 99.8)) + 3
    down, across = np.ogrid[-reach : reach + 1, -reach : reach + 1]
    x, y = across.astype(np.float32) - each(places[:, 0] % 1), down.astype(np.float32)
    cosine, sine = each(np.cos(turn)), each(np.sin(turn))
    u = (x * cosine + y * sine) / each(radii * stretch)
    v = (y * cosine - x * sine) / each(radii / stretch)
    # Bending and tapering an ellipse gives kidneys, pears and commas.
    bend, taper = (each(rng.normal(0, 2.5 * kind.irregularity, count)) for _ in range(2))
    v = (v + bend * u * u) * np.maximum(1 + taper * u, 0.5)
    clumps = ndimage.gaussian_filter(rng.standard_normal((64, *u.shape[1:])), (0, 0.75, 0.75))
    chromatin = (clumps / clumps.std()).astype(np.float32)[rng.integers(0, 64, count)]
    distance = np.sqrt(u * u + v * v) + 0.4 * kind.irregularity * chromatin
    depth = (1 - distance) * each(radii / stretch)
    # A nucleus that the knife only grazed is faint and blurred.
    share = each(np.minimum(1, rng.uniform(0.4, 2.6, count)))
    cover = np.clip(0.8 * share * depth + 0.5, 0, 1) * share

    low, high = kind.darkness
    darkness = each(low + (high - low) * rng.random(count) ** 1.7)
    # Chromatin gathers at the membrane, which shows most in pale nuclei.
    dye = darkness + 0.17 * chromatin + (0.55 - 0.3 * darkness) * np.clip(1.5 - 0.6 * depth, 0, 1)
    if kind.nucleoli:
        off_u, off_v = (each(rng.normal(0, 0.22, count)) for _ in range(2))
        size = each(rng.uniform(0.015, 0.07, count))
        dye += 0.85 * np.clip(1.3 - ((u - off_u) ** 2 + (v - off_v) ** 2) / size, 0, 1)
    main, other, beside = canvas.haematoxylin, canvas.eosin, 0.3
    if kind is RED_CELL:
        main, other, beside = other, main, 0.0
    for n, (column, row) in enumerate(places.astype(int).tolist()):
        if reach <= row < HEIGHT - reach and reach <= column < WIDTH - reach:
            box = slice(row - reach, row + reach + 1), slice(column - reach, column + reach + 1)
            main[box] += cover[n] * (dye[n] - 0.75 * main[box])
            other[box] += cover[n] * (beside - other[box])
