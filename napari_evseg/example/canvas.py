"""The means of drawing: smooth random fields, cell mosaics, and a section's two dyes."""

from collections.abc import Iterable

import numpy as np
import shapely
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFilter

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
        """A smooth random field with a spread of about 1, and hills about `microns` wide."""
        knots = [int(side * MPP / microns) + 2 for side in (HEIGHT, WIDTH)]
        return resized(self.rng.standard_normal(knots, np.float32) * 1.2, shape)

    def grain(self, microns: float) -> Field:
        """As `noise`, for each pixel. It is too fine for anyone to see that it repeats."""
        side = 512
        knots = self.rng.standard_normal((int(side * MPP / microns),) * 2, np.float32) * 1.2
        return np.tile(resized(knots, (side, side)), (HEIGHT // side, WIDTH // side))

    def scatter(self, per_mm2: Field) -> Places:
        """Random places, with a density for each cell of the plan."""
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
    """A field of the plan, at places in pixels."""
    x, y = np.clip(places // COARSE, 0, np.subtract(PLAN_SHAPE[::-1], 1)).astype(int).T
    return field[y, x].astype(float)


def mosaic(seeds: Places, largest_microns: float) -> NDArray[np.object_]:
    """Cells that press against each other, as polygons of roughly even size."""
    for _ in range(2):
        cells = shapely.get_parts(shapely.voronoi_polygons(shapely.multipoints(seeds)))
        cells = cells[shapely.length(cells) < 3.5 * largest_microns / MPP]
        seeds = shapely.get_coordinates(shapely.centroid(cells))
    return cells


def painted(
    outlines: Iterable[shapely.Geometry], tones: Iterable[float], edge: int | None = None
) -> Field:
    """Polygons filled with tones between 0 and 1, on 0."""
    image = Image.new("L", (WIDTH, HEIGHT))
    pen = ImageDraw.Draw(image)
    for outline, tone in zip(outlines, tones, strict=False):
        if len(points := shapely.get_coordinates(outline)):
            pen.polygon(points.ravel().tolist(), round(255 * tone), edge)
    return as_field(image)


def as_field(image: Image.Image) -> Field:
    """Softened, since Pillow draws hard edges."""
    softened = image.filter(ImageFilter.BoxBlur(0.45))
    return np.asarray(softened, np.float32) / np.float32(255)
