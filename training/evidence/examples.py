"""Examples for the statements' probes: cells of a feature map, with what is true of them."""

import hashlib
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import NDArray
from PIL import Image

from src_models.config import TUMOR
from src_models.errors import EvsegError, cause_of
from src_models.evseg.atlas import tissue_cells
from src_models.evseg.evidence.readings import Reader, surroundings
from src_models.evseg.inference.model import Model
from src_models.outputs import FEATURE_SCALE, coarse_probability
from src_models.windows import Floats, Pixels, pad_to_window
from training.data.augmentation import (
    FAULTS,
    FieldColours,
    add_artifact,
    colours_of,
    degrade,
    restain,
    white_balanced,
)
from training.data.labels import Label
from training.data.patch import Patch, resampled, resized_labels
from training.evidence.claims import FALSE, TRUE, UNSURE, Claim, Truth, patch_key
from training.evidence.sheets import take_turns
from training.recipe import Augmentation

MOST_OF_A_TISSUE = 24
"""The most patches of one source that stand for a class of tissue."""
_CELLS_A_VIEW, _LEAST_CELLS = 24, 3
_MOSTLY = 0.7
_WIDEST_ZOOM = 1.35
_MILD_FAULTS = Augmentation(photometric=0, blur=0, sharpen=0.2, compression=0.2)
_FAULTS_IN_TURN = *FAULTS, "stain", "fold"  # The first makes two artifacts, and folds are faint.
_LEAST_CHANGE = 22  # in grey levels, for an artifact that covers only a part


class Example(NamedTuple):
    """Some cells of one view of a patch, which share their truth."""

    cells: Floats
    """The `surroundings` of each."""
    truth: Truth
    patch: Patch


@dataclass(frozen=True)
class Source:
    """A part of a patch with what is claimed of it. A patch with tumor is judged on its tumor."""

    patch: Patch
    claims: tuple[Claim, ...]
    """Either one claim, or those about the classes of one map."""


def sources_of(claims: list[Claim], patches: list[Patch]) -> list[Source]:
    """List the marked parts of `patches`, and a sample of those whose tissue has a claim."""
    claims = [claim for claim in claims if not claim.subject.only_for_testing]
    by_name = {patch_key(patch.name): patch for patch in patches}
    marked = [(by_name.get(patch_key(claim.subject.patch)), claim) for claim in claims]
    sources = [Source(patch, (claim,)) for patch, claim in marked if patch]
    others = {patch.name for patch in patches} - {source.patch.name for source in sources}
    shuffled = sorted(patches, key=lambda patch: hashlib.sha256(patch.name.encode()).digest())
    maps = defaultdict(list)
    for claim in (claim for claim in claims if not claim.subject.patch):
        covered = take_turns(filter(claim.subject.covers, shuffled), lambda patch: patch.unit)
        by_source: dict[str, list[Source]] = defaultdict(list)
        for patch in covered:
            if claim.subject.map:
                maps[patch].append(claim)
            elif patch.name in others and len(by_source[patch.source]) < MOST_OF_A_TISSUE:
                by_source[patch.source].append(Source(patch, (claim,)))
        sources += [source for own in by_source.values() for source in own]
    return sources + [Source(patch, tuple(own)) for patch, own in maps.items()]


class ExampleMaker:
    """Makes examples by running a model on views of patches."""

    def __init__(self, model: Model) -> None:
        self.model, self.side = model, model.config.feature_side
        reader = Reader(model.bank)
        self.artifacts, self.is_artifact = reader.artifacts, reader.is_artifact
        self._decoded = lru_cache(maxsize=1)(_decoded)  # A source's views follow one another.
        self.is_fat = np.array([entry.tissue == "Fat" for entry in model.bank.statements])

    def examples(self, source: Source, rng: Generator, *, restained: bool) -> Iterator[Example]:
        """Yield the examples in one view, which may get another lab's stain and another zoom."""
        subject = source.claims[0].subject
        window, labels = self._view(source, rng, restained)
        cells, probability, is_tissue = self._run(window)
        shares = self._shares(np.ones_like(labels, bool))
        for claim in source.claims:
            truth = claim.truth.copy()
            truth[self.is_artifact] = FALSE
            if restained:  # Another lab's stain may well look tinted.
                truth[self._named("cast")] = UNSURE
            if subject.map:
                chosen = self._shares(labels == claim.subject.value) > _MOSTLY
            elif source.patch.label == Label.MASK and source.patch.holds_tumor:
                chosen = (self._shares(labels == TUMOR) > 0.5) & is_tissue
            else:  # Fat is as empty as glass.
                chosen = (shares > _MOSTLY) & (is_tissue | (truth[self.is_fat] == TRUE).any())
                if source.patch.holds_tumor and chosen.any():
                    chosen &= probability >= min(0.5, np.median(probability[chosen]))
            yield from self._example(cells[chosen], truth, source.patch, rng)

    def spoilt(self, source: Source, number: int, rng: Generator) -> Iterator[Example]:
        """Yield the example in a view that has had the next kind of artifact added."""
        fault = _FAULTS_IN_TURN[number % len(_FAULTS_IN_TURN)]
        # Artifacts are drawn to the size of the picture, so small ones get narrow folds.
        side = int(rng.integers(self.model.window // 3, self.model.window + 1))
        clean = self._view(source, rng, fault != "stain" and rng.random() < 0.5)[0][:side, :side]
        window, name = add_artifact(np.ascontiguousarray(clean), fault, rng)
        cells, _, is_tissue = self._run(window)
        change = np.abs(window.astype(np.float32) - clean).mean(-1)
        chosen = self._shares(change) > _LEAST_CHANGE if fault in ("pen", "fold") else is_tissue
        if fault == "bubble":
            chosen = self._shares(change > 2) > 0.5
        truth = np.where(self.is_artifact, FALSE, UNSURE).astype(np.int8)
        truth[self._named("cast", "fading", "blur")] = UNSURE  # Other artifacts bring these along.
        truth[self._named(name)] = TRUE
        yield from self._example(cells[chosen], truth, source.patch, rng)

    def _named(self, *artifacts: str) -> list[bool]:
        return [name in artifacts for name in self.artifacts]

    def _view(self, source: Source, rng: Generator, restained: bool) -> tuple[Pixels, Pixels]:
        """Cut at most one window from a source at the model's resolution, with labels or map."""
        patch, (picture, labels, colours) = source.patch, self._decoded(source)
        zoom = _WIDEST_ZOOM ** rng.uniform(-1, 1) if restained else 1
        picture = resampled(picture, zoom * patch.mpp / self.model.mpp)
        image, labels = np.asarray(picture), resized_labels(labels, picture.size)
        side, turns = self.model.window, int(rng.integers(4))
        y, x = (int(rng.integers(max(0, size - side) + 1)) for size in labels.shape)
        image, labels = (
            np.rot90(plane[y : y + side, x : x + side], turns) for plane in (image, labels)
        )
        if restained:
            image = degrade(restain(white_balanced(image, colours), rng), _MILD_FAULTS, rng)
        return image, labels

    def _run(self, image: Pixels) -> tuple[Floats, Floats, NDArray[np.bool_]]:
        """Return each cell's surroundings, its tumor probability, and whether it is tissue."""
        window = pad_to_window(np.ascontiguousarray(image), self.model.window)
        outputs = self.model.segment_image(window).outputs
        values = np.divide(outputs["features"][0], FEATURE_SCALE, dtype=np.float32)
        is_tissue = tissue_cells(torch.tensor(window[None]), self.side)[0].numpy()
        probability = _coarsened(coarse_probability(outputs)[0], self.side)
        return surroundings(values, np.ones_like(is_tissue)), probability, is_tissue

    def _shares(self, values: NDArray[np.generic]) -> Floats:
        """Average a view's `values` over each cell. Beyond the view they are 0."""
        missing = [(0, self.model.window - size) for size in values.shape]
        return _coarsened(np.pad(values.astype(np.float32), missing), self.side)

    @staticmethod
    def _example(cells: Floats, truth: Truth, patch: Patch, rng: Generator) -> Iterator[Example]:
        if len(cells) >= _LEAST_CELLS:
            yield Example(rng.permutation(cells)[:_CELLS_A_VIEW], truth, patch)


def _decoded(source: Source) -> tuple[Image.Image, Pixels, FieldColours]:
    """Read a source's part of its patch with its labels or map, and the whole patch's colours."""
    patch, subject = source.patch, source.claims[0].subject
    picture, labels = patch.read()
    colours = colours_of(np.asarray(picture))
    if subject.map:
        labels = _read_map(patch, subject.map, picture.size)
    if box := subject.box:
        if not (box[0] < box[2] <= picture.width and box[1] < box[3] <= picture.height):
            raise EvsegError(
                f"{source.claims[0].where}: its box does not lie within {patch.name}, of "
                f"{picture.width} x {picture.height} pixels. Give x0, y0, x1, y1."
            )
        picture, labels = picture.crop(box), labels[box[1] : box[3], box[0] : box[2]]
    return picture, labels, colours


def _coarsened(values: Floats, side: int) -> Floats:
    return np.asarray(Image.fromarray(values).resize((side, side), Image.Resampling.BOX))


def _read_map(patch: Patch, folder: str, size: tuple[int, int]) -> Pixels:
    path = patch.files.folder / folder / f"{patch.files.image.stem}.png"
    try:
        with Image.open(path) as classes:
            if classes.size != size or len(classes.getbands()) > 1:
                raise ValueError("it needs one number a pixel, and the size of its image")
            return np.asarray(classes)
    except (OSError, ValueError) as error:
        raise EvsegError(
            f"{path}: is not a usable map of classes ({cause_of(error)}). Save it as a PNG."
        ) from error
