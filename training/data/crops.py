"""The stream of training crops. Each batch is a pure function of its number, so runs resume."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import NDArray
from torch import Tensor

from src_models.config import TUMOR
from src_models.evidence.artifacts import ARTIFACTS
from src_models.windows import Pixels
from training.data.appearance import degrade, recolour, restain, white_balanced
from training.data.artifacts import FAULTS, add_artifact
from training.data.cache import PatchCache
from training.data.cutting import cut_out
from training.data.marks import Marks
from training.data.mosaics import blob, in_hue_of, inlaid_labels, nests, solidified, tiled
from training.data.patch import Patch
from training.data.sampling import patch_chances
from training.recipe import Recipe, Stage

UNCLEAR, CLEAN = -1, len(ARTIFACTS)
_MOST_TILES = 4  # along a side


class Batch(NamedTuple):
    images: Tensor  # uint8 (batch, y, x, 3)
    labels: Tensor  # uint8 (batch, y, x): 0, 1, IGNORED, or an area's number from SOMEWHERE on
    organs: Tensor  # (batch,), indices into the sorted organs
    marks: Tensor  # bool (batch, positive statements); all False if the patch has none
    artifacts: Tensor  # (batch,), indices into ARTIFACTS, or CLEAN or UNCLEAR
    features: tuple[Tensor, ...] = ()  # the encoder's cached maps, which stand in for the images

    def to(self, device: torch.device) -> "Batch":
        images, labels, organs, marks, artifacts = (part.to(device) for part in self[:5])
        features = tuple(part.to(device) for part in self.features)
        return Batch(images, labels, organs, marks, artifacts, features)


class Crops:
    """`mpp` is the model's resolution. Stages with another `seed` get other crops."""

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
        return Batch(images, labels, organs, marks, artifacts)

    def _sample(self, rng: Generator) -> tuple[Pixels, Pixels, int, NDArray[np.bool_], int]:
        chances = self.stage.augmentation
        may_be_spoilt = self.stage.loss.grounding or self.stage.trains == "encoder"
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
        chances = self.stage.augmentation
        scale = chances.scale ** rng.uniform(-1, 1)
        field = self.fields[patch]
        fitting = round(self.side / (min(field.labels.shape) * field.mpp / self.mpp * scale))
        if fitting > 1 and _happens(chances.tiling, rng):
            image, labels = self._tile(patch, min(fitting, _MOST_TILES), scale, rng)
        else:
            angle = rng.uniform(-np.pi / 4, np.pi / 4) if rng.random() < chances.rotation else 0
            image, labels = self._piece(patch, self.side, scale, angle, rng)
        if _happens(chances.solid, rng):
            image, labels = solidified(image, labels, rng)
        if rng.random() < chances.stain:
            image = restain(image, rng)
        if is_spoilt:  # Its one artifact comes later.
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
    return int(np.searchsorted(cumulative, rng.random() * cumulative[-1]))


def _happens(chance: float, rng: Generator) -> bool:
    """Draws no number if it is off, so that the other augmentations stay as they are."""
    return chance > 0 and rng.random() < chance
