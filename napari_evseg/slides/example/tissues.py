"""Where each kind of tissue lies in the drawn example, and how it is drawn."""

from dataclasses import dataclass
from itertools import repeat

import numpy as np
import shapely
from PIL import Image, ImageDraw
from scipy import ndimage
from scipy.spatial import KDTree
from shapely import affinity

from napari_evseg.slides.example.canvas import (
    COARSE,
    FIBROBLAST,
    HEIGHT,
    LYMPHOCYTE,
    MALIGNANT,
    MPP,
    PLAN_SHAPE,
    RED_CELL,
    WIDTH,
    Canvas,
    Field,
    Places,
    as_field,
    at,
    draw_nuclei,
    mosaic,
    painted,
    resized,
    spaced,
)

_CELL_MICRONS = COARSE * MPP
_FIBRE_STEPS, _STEP_PIXELS = 14, 6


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
    """Map lobules that are parted by winding septa, and break up into cords at the front."""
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
    """Map the collagen's direction: around the nests and the tumor, and along the edge."""

    def along(field: Field, smoothing: float) -> np.ndarray:
        down, across = np.gradient(ndimage.gaussian_filter(field, smoothing))
        return -((across + 1j * down) ** 2) / _CELL_MICRONS**2  # Twice the angle has no sign.

    doubled = 5 * along(nests, 1.5) * np.exp(-np.abs(nests) / 28)
    doubled += 0.6 * along(tumor, 16) + along(section, 5) * np.exp(-np.abs(section) / 60)
    doubled += 0.3 * (canvas.noise(170) + 1j * canvas.noise(170))
    return (np.angle(ndimage.gaussian_filter(doubled, 2)) / 2).astype(np.float32)


def draw_stroma(canvas: Canvas, plan: Plan) -> None:
    """Draw bundles of wavy collagen with clefts between them, and spindle cells along them."""
    rng, image = canvas.rng, Image.new("L", (WIDTH, HEIGHT), 95)
    pen, inside = ImageDraw.Draw(image), (plan.section > -30).astype(np.float32)
    looseness = np.clip(0.7 + 0.55 * canvas.noise(150), 0.05, 2)
    # For each layer: fibres a mm2, their widths in pixels, and their tones.
    for density, widths, tones in (
        (inside * 3000, (6, 15), (70, 215)),
        (inside * 9000, (2, 4), (70, 215)),
        (inside * 3200 * looseness, (1, 6), (0, 40)),
        (inside * 6000, (1, 3), (60, 220)),
    ):
        paths = _fibres(canvas, plan, canvas.scatter(density))
        least, most = np.transpose([tones, widths])
        looks = rng.integers(least, most, (len(paths), 2)).tolist()
        for path, (tone, width) in zip(paths, looks, strict=True):
            pen.line(path, tone, width)
    collagen = as_field(image) * (1 + 0.13 * canvas.grain(1.4) + 0.1 * canvas.grain(5))
    # Near a carcinoma the stroma is paler and bluer.
    reaction = np.clip((plan.tumor + 160) / 220, 0, 1) * np.clip(0.8 + canvas.noise(200) / 3, 0, 1)
    canvas.eosin = collagen * resized(1.0 - 0.35 * reaction + 0.11 * canvas.noise(110))
    canvas.haematoxylin = np.sqrt(collagen) * resized(0.1 + 0.13 * reaction)

    cells = (650 + 2100 * reaction) * np.exp(0.35 * canvas.noise(120)) * inside
    places = spaced(canvas.scatter(cells * (plan.nests < 0)), 8)
    draw_nuclei(canvas, places, FIBROBLAST, at(plan.flow, places))


def _fibres(canvas: Canvas, plan: Plan, starts: Places) -> list[list[float]]:
    """Trace paths that follow the flow. Neighbours are crimped in step, as in a real bundle."""
    crimp = 0.5 * canvas.noise(14) * np.clip(0.9 + 0.5 * canvas.noise(200), 0.2, 1.6)
    flow, path = plan.flow + crimp, [starts]
    heading = at(flow, starts) + np.pi * canvas.rng.integers(0, 2, len(starts))
    own = canvas.rng.normal(0, 0.08, len(starts))
    for _ in range(_FIBRE_STEPS):
        heading += 0.7 * ((at(flow, path[-1]) + own - heading + np.pi / 2) % np.pi - np.pi / 2)
        path.append(path[-1] + _STEP_PIXELS * np.column_stack([np.cos(heading), np.sin(heading)]))
    return np.hstack(path).tolist()


def draw_tumor(canvas: Canvas, plan: Plan) -> None:
    """Draw crowded cells with large nuclei of many sizes, a few glands, and shrinkage clefts."""
    rng = canvas.rng
    crowding = 6000 * np.exp(0.1 * canvas.noise(160))
    cells = mosaic(canvas.scatter(crowding * (plan.nests > -45)), 34)
    centres = shapely.get_coordinates(shapely.centroid(cells))
    tones = np.clip(rng.normal(0.6, 0.1, len(cells)), 0.2, 1)
    tones[rng.random(len(cells)) < 0.04] = 0.2
    cytoplasm = painted(cells, tones, edge=80) + 0.075 * canvas.grain(1.4)
    cytoplasm += 0.06 * canvas.grain(4)
    depth = resized(plan.nests + 1.3 * canvas.noise(14))
    cleft = resized(np.clip(2.6 * canvas.noise(60) - 0.4, -2, 5))
    canvas.erase(0.9 * np.clip(depth + cleft, 0, 1))
    blueness = resized(0.47 + 0.05 * canvas.noise(140))
    canvas.lay(np.clip(depth, 0, 1), cytoplasm * blueness, 0.7 * cytoplasm)

    glands = spaced(canvas.scatter(70 * (plan.nests > 26).astype(np.float32)), 70)
    lumens = _ovals(canvas, glands, rng.uniform(4, 15, len(glands)), rng.uniform(0, 3, len(glands)))
    is_clear = shapely.distance(shapely.points(centres), shapely.union_all(lumens)) > 4 / MPP
    places = centres[(at(plan.nests, centres) > 2.5) & is_clear]
    places += rng.normal(0, 1.6, places.shape)
    draw_nuclei(canvas, places[rng.random(len(places)) < 0.93], MALIGNANT)
    canvas.erase(painted(lumens, rng.uniform(0.75, 1, len(lumens))))


def draw_lymphocytes(canvas: Canvas, plan: Plan) -> None:
    """Draw an aggregate that thins out into the stroma, and a sprinkling at the tumor's front."""
    dense = 1 / (1 + np.exp(np.clip(-plan.lymphoid / 20, -30, 30)))
    ground = 1 + 0.4 * canvas.grain(3)
    canvas.lay(resized(0.9 * dense), 0.26 * ground, 0.25 * ground)
    front = np.exp(-((plan.tumor / 130) ** 2) + 0.9 * canvas.noise(110))
    sprinkled = (110 + 650 * front) * np.where(plan.nests < 0, 1, 0.25)
    crowd = 75_000 * dense**1.6 * np.exp(0.3 * canvas.noise(45))
    places = canvas.scatter((crowd + sprinkled) * (plan.section > 0))
    draw_nuclei(canvas, spaced(places, 4.9), LYMPHOCYTE)


def draw_vessels(canvas: Canvas, plan: Plan) -> None:
    """Draw small vessels with a wall, flat lining cells and some blood."""
    rng = canvas.rng
    room = (plan.nests < -32) & (plan.section > 60) & (plan.fat < -40) & (plan.lymphoid < -30)
    places = spaced(canvas.scatter(34 * room.astype(np.float32)), 110)
    radii = 5 + 17 * rng.random(len(places)) ** 2
    lumens = _ovals(canvas, places, radii, at(plan.flow, places))
    walls = painted(shapely.buffer(lumens, (2 + radii / 3) / MPP), repeat(0.8))
    canvas.lay(walls, 0.2, 0.55 + 0.1 * canvas.grain(2))
    canvas.erase(painted(lumens, repeat(0.97)))
    lining, angles, blood = [], [], []
    for lumen in lumens:
        ring = lumen.buffer(1.5 / MPP).exterior
        for along in np.arange(0, ring.length, 22 / MPP) + rng.uniform(0, 12):
            here, ahead = (np.array(ring.interpolate(along + d).coords[0]) for d in (-3, 3))
            lining.append((here + ahead) / 2)
            angles.append(np.arctan2(*(ahead - here)[::-1]))
        tried = rng.uniform(lumen.bounds[:2], lumen.bounds[2:], (int(lumen.area / 35), 2))
        blood.append(tried[shapely.contains_xy(lumen.buffer(-3), *tried.T)])
    draw_nuclei(canvas, spaced(np.vstack(blood), 4), RED_CELL)
    draw_nuclei(canvas, np.array(lining), FIBROBLAST, np.array(angles))


def draw_fat(canvas: Canvas, plan: Plan) -> None:
    """Draw empty cells with thin walls, in lobules and straying into the stroma."""
    rng = canvas.rng
    cells = mosaic(canvas.scatter(400 * (plan.fat > -330).astype(np.float32)), 130)
    centres = shapely.get_coordinates(shapely.centroid(cells))
    depth = at(plan.fat, centres) + rng.normal(0, 28, len(cells))
    cells, depth = cells[depth > 0], depth[depth > 0]
    walls = rng.uniform(0.55, 1.2, len(cells)) + 2.5 * np.exp(-depth / 40)
    rounding = np.sqrt(shapely.area(cells)) * (0.26 + 0.12 * np.exp(-depth / 60))
    drops = shapely.buffer(shapely.buffer(cells, -rounding - walls / MPP), rounding, quad_segs=6)
    canvas.erase(painted(drops, repeat(1)))
    rims = shapely.get_exterior_ring(cells[rng.random(len(cells)) < 0.45])
    along = rng.uniform(0, shapely.length(rims) - 4)
    here, ahead = (
        shapely.get_coordinates(shapely.line_interpolate_point(rims, along + d)) for d in (0, 4)
    )
    draw_nuclei(canvas, here, FIBROBLAST, np.arctan2(*(ahead - here).T[::-1]))


def _ovals(
    canvas: Canvas, places: Places, microns: Places, angles: Places
) -> list[shapely.Polygon]:
    """Make uneven ovals at these places, with these radii in microns."""
    ovals, turn = [], np.linspace(0, 2 * np.pi, 28, endpoint=False)
    for place, radius, angle in zip(places, microns / MPP, angles, strict=True):
        phases, stretch = canvas.rng.uniform(0, 7, 2), canvas.rng.uniform(1.05, 1.7)
        reach = radius * (
            1 + 0.1 * np.sin(3 * turn + phases[0]) + np.sin(5 * turn + phases[1]) / 25
        )
        ring = np.column_stack([reach * np.cos(turn) * stretch, reach * np.sin(turn) / stretch])
        ovals.append(affinity.rotate(shapely.Polygon(ring + place), angle, use_radians=True))
    return ovals
