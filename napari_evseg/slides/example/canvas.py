"""The means of drawing the example: random fields, the two dyes, cell mosaics and nuclei."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import shapely
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFilter
from scipy import ndimage
from scipy.spatial import KDTree

HEIGHT, WIDTH, MPP = 2560, 3584, 0.7
COARSE = 8
"""The plan of the tissue is laid out on cells of this many pixels."""
PLAN_SHAPE = HEIGHT // COARSE, WIDTH // COARSE

Field = NDArray[np.floating]
Places = NDArray[np.float64]
"""(n, 2): x and y in pixels."""


class Canvas:
    """How much haematoxylin and eosin each pixel holds, where 1 is a strong stain."""

    def __init__(self) -> None:
        self.rng = np.random.default_rng(7)
        self.haematoxylin: Field = np.zeros((HEIGHT, WIDTH), np.float32)
        self.eosin: Field = np.zeros((HEIGHT, WIDTH), np.float32)

    def noise(self, microns: float, shape: tuple[int, int] = PLAN_SHAPE) -> Field:
        """Make a smooth random field with a spread of about 1, and hills `microns` wide."""
        knots = [int(side * MPP / microns) + 2 for side in (HEIGHT, WIDTH)]
        return resized(self.rng.standard_normal(knots, np.float32) * 1.2, shape)

    def grain(self, microns: float) -> Field:
        """Make noise for each pixel. It is too fine for anyone to see that it repeats."""
        side = 512
        knots = self.rng.standard_normal((int(side * MPP / microns),) * 2, np.float32) * 1.2
        return np.tile(resized(knots, (side, side)), (HEIGHT // side, WIDTH // side))

    def scatter(self, per_mm2: Field) -> Places:
        """Choose random places, with a density for each cell of the plan."""
        counts = self.rng.poisson(np.maximum(per_mm2, 0) * (COARSE * MPP / 1000) ** 2)
        cells = np.repeat(np.argwhere(counts), counts[counts > 0], axis=0)[:, ::-1]
        return self.rng.permutation(cells + self.rng.random(cells.shape)) * COARSE

    def lay(self, cover: Field, haematoxylin: Field | float, eosin: Field | float) -> None:
        """Put tissue of these dyes over what is there, as far as `cover` goes from 0 to 1."""
        self.haematoxylin += cover * (haematoxylin - self.haematoxylin)
        self.eosin += cover * (eosin - self.eosin)

    def erase(self, cover: Field) -> None:
        kept = 1 - cover
        self.haematoxylin *= kept
        self.eosin *= kept


def resized(field: NDArray[np.floating], shape: tuple[int, int] = (HEIGHT, WIDTH)) -> Field:
    image = Image.fromarray(field.astype(np.float32, copy=False))
    return np.array(image.resize(shape[::-1], Image.Resampling.BICUBIC))


def at(field: NDArray[np.generic], places: Places) -> NDArray[np.float64]:
    """Look up a field of the plan at places in pixels."""
    x, y = np.clip(places // COARSE, 0, np.subtract(PLAN_SHAPE[::-1], 1)).astype(int).T
    return field[y, x].astype(float)


def mosaic(seeds: Places, largest_microns: float) -> NDArray[np.object_]:
    """Make cells that press against each other, as polygons of roughly even size."""
    for _ in range(2):
        cells = shapely.get_parts(shapely.voronoi_polygons(shapely.multipoints(seeds)))
        cells = cells[shapely.length(cells) < 3.5 * largest_microns / MPP]
        seeds = shapely.get_coordinates(shapely.centroid(cells))
    return cells


def painted(
    outlines: Iterable[shapely.Geometry], tones: Iterable[float], edge: int | None = None
) -> Field:
    """Fill polygons with tones between 0 and 1, on a field of 0."""
    image = Image.new("L", (WIDTH, HEIGHT))
    pen = ImageDraw.Draw(image)
    for outline, tone in zip(outlines, tones, strict=False):
        if len(points := shapely.get_coordinates(outline)):
            pen.polygon(points.ravel().tolist(), round(255 * tone), edge)
    return as_field(image)


def as_field(image: Image.Image) -> Field:
    """Convert a grey picture to a field, and soften the hard edges that Pillow draws."""
    softened = image.filter(ImageFilter.BoxBlur(0.45))
    return np.asarray(softened, np.float32) / np.float32(255)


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
    """Drop the places that lie within `microns` of an earlier one."""
    kept = np.ones(len(places), bool)
    for first, second in sorted(KDTree(places).query_pairs(microns / MPP)):
        kept[second] &= ~kept[first]
    return places[kept]


def draw_nuclei(
    canvas: Canvas, places: Places, kind: NucleusKind, angles: NDArray[np.floating] | None = None
) -> None:
    """Draw a nucleus at each place, each with its own size, shape and chromatin."""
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
