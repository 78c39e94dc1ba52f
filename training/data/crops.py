"""The stream of training crops. Each batch is a pure function of its number, so runs resume."""

import math
from collections import defaultdict
from typing import NamedTuple

import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from src_models.config import TUMOR
from src_models.evseg.evidence.bank import ARTIFACTS
from src_models.windows import RESAMPLING, Pixels
from training.data.augmentation import (
    FAULTS,
    add_artifact,
    blob,
    degrade,
    in_hue_of,
    inlaid_labels,
    nests,
    recolour,
    restain,
    tiled,
    white_balanced,
)
from training.data.cache import PatchCache
from training.data.labels import IGNORED, SOMEWHERE
from training.data.patch import Marks, Patch
from training.data.sampling import patch_chances
from training.recipe import Recipe, Stage

UNCLEAR, CLEAN = -1, len(ARTIFACTS)
_MOST_TILES = 4  # along a side


class WeakArea(NamedTuple):
    """An area of a crop that is only known to hold tumor somewhere."""

    crop: int
    label: int
    pixels: int


def weak_areas(labels: Tensor) -> tuple[WeakArea, ...]:
    """List such areas in a batch's labels while they are on the CPU, so no loss waits for a GPU."""
    sizes = np.array([np.bincount(crop.ravel(), minlength=IGNORED + 1) for crop in labels.numpy()])
    sizes[:, :SOMEWHERE] = sizes[:, IGNORED] = 0
    found = np.argwhere(sizes).tolist()
    return tuple(WeakArea(crop, label, int(sizes[crop, label])) for crop, label in found)


class Batch(NamedTuple):
    """The crops of one mini-batch, with all that the losses need to know of them."""

    images: Tensor  # uint8 (batch, y, x, 3)
    labels: Tensor  # uint8 (batch, y, x): 0, 1, IGNORED, or an area's number from SOMEWHERE on
    organs: Tensor  # (batch,), indices into the sorted organs
    marks: Tensor  # bool (batch, positive statements); all False if the patch has none
    artifacts: Tensor  # (batch,), indices into ARTIFACTS, or CLEAN or UNCLEAR
    areas: tuple[WeakArea, ...]
    features: tuple[Tensor, ...] = ()  # cached outputs of the encoder, in place of the images

    def to(self, device: torch.device) -> "Batch":
        images, labels, organs, marks, artifacts = (part.to(device) for part in self[:5])
        features = tuple(part.to(device) for part in self.features)
        return Batch(images, labels, organs, marks, artifacts, self.areas, features)


class Crops:
    """Makes the augmented batches of one stage.

    `mpp` is the model's resolution. Each `seed` gives other crops.
    """

    def __init__(
        self, fields: PatchCache, recipe: Recipe, stage: Stage, mpp: float, marks: Marks, seed: int
    ) -> None:
        self.fields, self.patches, self.marks = fields, fields.patches, marks
        self.stage, self.side, self.mpp, self.seed = stage, recipe.crop_side(stage), mpp, seed
        self.organs = sorted({patch.organ for patch in self.patches})
        chances = patch_chances(self.patches, stage.data, marks.truth)
        self._cumulative = np.cumsum(chances)
        places = defaultdict(list)
        for place, patch in enumerate(self.patches):
            places[patch.organ, patch.source].append(place)
        self._alike = {key: (own, np.cumsum(chances[own])) for key, own in places.items()}

    def batch(self, number: int, size: int | None = None) -> Batch:
        crops = [
            self._sample(np.random.default_rng([self.seed, number, place]))
            for place in range(size or self.stage.schedule.batch_size)
        ]
        parts = (torch.from_numpy(np.stack(part)) for part in zip(*crops, strict=True))
        images, labels, organs, marks, artifacts = parts
        return Batch(images, labels, organs, marks, artifacts, weak_areas(labels))

    def _sample(self, rng: Generator) -> tuple[Pixels, Pixels, int, NDArray[np.bool_], int]:
        """Draw one crop's image, labels, organ, marks and artifact, as `Batch` describes them."""
        chances = self.stage.augmentation
        is_dense_on_pictures = self.stage.trains == "dense" and self.stage.trains_adapters
        may_be_spoilt = self.stage.loss.grounding or is_dense_on_pictures
        is_spoilt = may_be_spoilt and rng.random() < chances.artifact
        patch = self._choose(rng)
        unmarked = np.zeros_like(self.marks.known)
        marks = self.marks.truth.get(patch.name, unmarked)
        image, labels, is_clean = self._crop(patch, is_spoilt, rng)
        if rng.random() < chances.mosaic:
            # With two tissues in one crop, neither its colour nor its source tells the label.
            other_image, other_labels, other_is_clean = self._crop(
                self._choose(rng), is_spoilt, rng
            )
            if _happens(chances.nests, rng):
                inlay, other_image = nests(self.side, rng), in_hue_of(other_image, image)
            else:
                inlay = blob(self.side, rng)
            image = np.where(inlay[..., None], other_image, image)
            labels = inlaid_labels(labels, other_labels, inlay)
            is_clean &= other_is_clean
            marks = unmarked if (labels[inlay] == TUMOR).any() else marks
        artifact = CLEAN if is_clean else UNCLEAR
        if is_spoilt:
            image, name = add_artifact(image, FAULTS[rng.integers(len(FAULTS))], rng)
            artifact = ARTIFACTS.index(name)
        return image, labels, self.organs.index(patch.organ), marks, artifact

    def _choose(self, rng: Generator) -> Patch:
        return self.patches[_draw(self._cumulative, rng)]

    def _crop(self, patch: Patch, is_spoilt: bool, rng: Generator) -> tuple[Pixels, Pixels, bool]:
        """Return an augmented crop, its labels, and whether it is free of added faults."""
        chances = self.stage.augmentation
        scale = chances.scale ** rng.uniform(-1, 1)
        field = self.fields[patch]
        fitting = round(self.side / (min(field.labels.shape) * field.mpp / self.mpp * scale))
        if fitting > 1 and _happens(chances.tiling, rng):
            image, labels = self._tile(patch, min(fitting, _MOST_TILES), scale, rng)
        else:
            angle = rng.uniform(-np.pi / 4, np.pi / 4) if rng.random() < chances.rotation else 0
            image, labels = self._piece(patch, self.side, scale, angle, rng)
        if rng.random() < chances.stain:
            image = restain(image, rng)
        if is_spoilt:  # `_sample` adds one artifact, which other faults would blur.
            return image, labels, False
        image = np.ascontiguousarray(image)
        degraded = degrade(image, chances, rng)
        return degraded, labels, degraded is image

    def _tile(
        self, first: Patch, count: int, scale: float, rng: Generator
    ) -> tuple[Pixels, Pixels]:
        """Fill a crop with small fields of one source, `count` along each side."""
        places, cumulative = self._alike[first.organ, first.source]
        others = [self.patches[places[_draw(cumulative, rng)]] for _ in range(count**2 - 1)]
        side = -(-self.side // count)
        pieces = [self._piece(patch, side, scale, 0, rng) for patch in (first, *others)]
        return tiled(pieces, self.side, rng)

    def _piece(
        self, patch: Patch, side: int, scale: float, angle: float, rng: Generator
    ) -> tuple[Pixels, Pixels]:
        """Return a square of a patch, turned, flipped and recoloured, with its labels."""
        chances, field = self.stage.augmentation, self.fields[patch]
        zoom = field.mpp / self.mpp * scale
        image, labels = cut_out(field.image, field.labels, side, angle, rng, zoom)
        if rng.random() < chances.flip:
            image, labels = image[:, ::-1], labels[:, ::-1]
        if rng.random() < chances.quarter_turns:
            turns = int(rng.integers(4))
            image, labels = np.rot90(image, turns), np.rot90(labels, turns)
        if _happens(chances.recolour, rng):
            image = recolour(image, field.colours, self.fields[self._choose(rng)].colours)
        elif _happens(chances.white_balance, rng):
            image = white_balanced(image, field.colours)
        return image, labels


def _draw(cumulative: NDArray[np.float64], rng: Generator) -> int:
    """Draw a random index, given the running totals of the chances."""
    return int(np.searchsorted(cumulative, rng.random() * cumulative[-1]))


def _happens(chance: float, rng: Generator) -> bool:
    """Return True with the given chance.

    A chance of 0 draws no random number, so an augmentation that is off leaves the others alone.
    """
    return chance > 0 and rng.random() < chance


def cut_out(
    image: Pixels, labels: Pixels, side: int, angle: float, rng: Generator, zoom: float = 1
) -> tuple[Pixels, Pixels]:
    """Cut a random square out of the zoomed field, turned by `angle`.

    Outside the field it is mirrored, and its labels are ignored.
    """
    sizes = [max(1, round(size * zoom)) for size in labels.shape]
    # A turned square needs a larger upright one around it.
    margin = math.ceil(side * (abs(math.cos(angle)) + abs(math.sin(angle)) - 1) / 2)
    corner = [int(rng.integers(max(0, size - side) + 1)) for size in sizes]
    if angle:  # It turns about the middle of its part of the field.
        corner = [
            start - max(0, side - size) // 2 for start, size in zip(corner, sizes, strict=True)
        ]
    wanted = [(start - margin, start + side + margin) for start in corner]
    inside = [(max(0, a), min(size, b)) for (a, b), size in zip(wanted, sizes, strict=True)]
    missing = [(a - first, last - b) for (a, b), (first, last) in zip(inside, wanted, strict=True)]
    image = _zoomed_part(image, sizes, inside, RESAMPLING)
    labels = _zoomed_part(labels, sizes, inside, Image.Resampling.NEAREST)
    image = np.pad(image, [*missing, (0, 0)], mode="symmetric")
    labels = np.pad(labels, missing, constant_values=IGNORED)
    if not angle:
        return image, labels
    square = margin, margin, margin + side, margin + side
    return (
        np.asarray(Image.fromarray(image).rotate(math.degrees(angle), RESAMPLING).crop(square)),
        np.asarray(Image.fromarray(labels).rotate(math.degrees(angle)).crop(square)),
    )


def _zoomed_part(
    whole: Pixels, sizes: list[int], spans: list[tuple[int, int]], resampling: Image.Resampling
) -> Pixels:
    """Return the rows and columns `spans` of `whole` as if it had been resized to `sizes`."""
    slices, bounds = [], []
    for own, size, (first, last) in zip(whole.shape, sizes, spans, strict=False):
        reach = math.ceil(own / size) + 1  # of the resampling filter
        start = max(0, first * own // size - reach)
        slices.append(slice(start, last * own // size + reach + 1))
        bounds.append((first * own / size - start, last * own / size - start))
    (top, bottom), (left, right) = bounds
    height, width = (last - first for first, last in spans)
    part = Image.fromarray(whole[tuple(slices)])
    return np.asarray(part.resize((width, height), resampling, (left, top, right, bottom)))
