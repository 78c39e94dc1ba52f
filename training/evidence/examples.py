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
_CELLS_A_VIEW, _LEAST_CELLS = 8, 3
_ONE_VIEW_MM2 = 0.2  # One view of so small a patch serves all its marks.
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
    is_called: bool
    """Whether the model calls them tumor."""


@dataclass(frozen=True)
class Source:
    """A part of a patch with what is claimed of it. Only a mimic's claim is not about its tumor."""

    patch: Patch
    claims: tuple[Claim, ...]
    """Those about a small patch, one part of a large patch, or the classes of one map."""


def sources_of(claims: list[Claim], patches: list[Patch]) -> list[Source]:
    """List the marked parts of `patches`, and a sample of those whose tissue has a claim."""
    claims = [claim for claim in claims if not claim.subject.only_for_testing]
    by_name = {patch_key(patch.name): patch for patch in patches}
    marked = defaultdict(list)
    for claim in claims:
        if patch := by_name.get(patch_key(claim.subject.patch)):
            marked[patch, patch.area_mm2 > _ONE_VIEW_MM2 and claim.subject.box].append(claim)
    sources = [Source(patch, tuple(own)) for (patch, _), own in marked.items()]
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
        """Yield the examples in one view, which may get another lab's stain and another zoom.

        Of each marked area, what the model calls tumor and what it does not are examples apart.
        """
        patch, (window, planes) = source.patch, self._view(source, rng, restained)
        cells, probability, is_tissue = self._run(window)
        is_called = probability >= self.model.config.threshold
        in_tumor, *in_areas = map(self._shares, planes)
        for claim, share in zip(source.claims, in_areas, strict=True):
            truth, is_true = claim.truth.copy(), claim.truth == TRUE
            truth[self.is_artifact & ~is_true] = FALSE
            if restained:  # Another lab's stain may well look tinted.
                truth[self._named("cast")] = UNSURE
            chosen = share > _MOSTLY
            if not (claim.subject.map or is_true[self.is_fat].any()):  # Fat is as empty as glass.
                chosen &= is_tissue
            is_about_mimic = is_true.any() and not is_true[: len(self.model.bank.positive)].any()
            if patch.holds_tumor and not (claim.subject.map or is_about_mimic) and chosen.any():
                likeliest = probability >= min(0.5, float(np.median(probability[chosen])))
                chosen &= in_tumor > 0.5 if patch.label == Label.MASK else likeliest
            for part in (chosen & is_called, chosen & ~is_called):
                yield from self._example(cells[part], probability[part], truth, patch, rng)

    def spoilt(self, source: Source, number: int, rng: Generator) -> Iterator[Example]:
        """Yield the example in a view that has had the next kind of artifact added."""
        fault = _FAULTS_IN_TURN[number % len(_FAULTS_IN_TURN)]
        # Artifacts are drawn to the size of the picture, so small ones get narrow folds.
        side = int(rng.integers(self.model.window // 3, self.model.window + 1))
        clean = self._view(source, rng, fault != "stain" and rng.random() < 0.5)[0][:side, :side]
        window, name = add_artifact(np.ascontiguousarray(clean), fault, rng)
        cells, probability, is_tissue = self._run(window)
        change = np.abs(window.astype(np.float32) - clean).mean(-1)
        chosen = self._shares(change) > _LEAST_CHANGE if fault in ("pen", "fold") else is_tissue
        if fault == "bubble":
            chosen = self._shares(change > 2) > 0.5
        truth = np.where(self.is_artifact, FALSE, UNSURE).astype(np.int8)
        truth[self._named("cast", "fading", "blur")] = UNSURE  # Other artifacts bring these along.
        truth[self._named(name)] = TRUE
        yield from self._example(cells[chosen], probability[chosen], truth, source.patch, rng)

    def _named(self, *artifacts: str) -> list[bool]:
        return [name in artifacts for name in self.artifacts]

    def _view(self, source: Source, rng: Generator, restained: bool) -> tuple[Pixels, list[Pixels]]:
        """Cut at most one window around a source's first area, at the model's resolution.

        It comes with the planes of `_decoded`.
        """
        picture, planes, colours = self._decoded(source)
        zoom = _WIDEST_ZOOM ** rng.uniform(-1, 1) if restained else 1
        picture = resampled(picture, zoom * source.patch.mpp / self.model.mpp)
        planes = [resized_labels(plane, picture.size) for plane in planes]
        side, turns = self.model.window, int(rng.integers(4))
        y, x = (_start_around(planes[1].max(axis), side, rng) for axis in (1, 0))
        image, *planes = (
            np.rot90(plane[y : y + side, x : x + side], turns)
            for plane in (np.asarray(picture), *planes)
        )
        if restained:
            image = degrade(restain(white_balanced(image, colours), rng), _MILD_FAULTS, rng)
        return image, planes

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

    def _example(
        self, cells: Floats, probability: Floats, truth: Truth, patch: Patch, rng: Generator
    ) -> Iterator[Example]:
        if len(cells) >= _LEAST_CELLS:
            is_called = bool(probability.mean() >= self.model.config.threshold)
            yield Example(rng.permutation(cells)[:_CELLS_A_VIEW], truth, patch, is_called)


def _start_around(is_marked: Pixels, side: int, rng: Generator) -> int:
    """Draw a window's start along one axis, so that it holds as much as it can of a marked span."""
    first, end = is_marked.argmax(), len(is_marked) - is_marked[::-1].argmax()
    low, high = np.clip(sorted((first, end - side)), 0, max(0, len(is_marked) - side))
    return int(rng.integers(low, high, endpoint=True))


def _decoded(source: Source) -> tuple[Image.Image, list[Pixels], FieldColours]:
    """Read a source's picture, planes that flag its tumor and each claim's area, and colours."""
    patch = source.patch
    picture, labels = patch.read()
    planes = [np.uint8(1) * (labels == TUMOR)]
    for claim in source.claims:
        subject = claim.subject
        x0, y0, x1, y1 = subject.box or (0, 0, *picture.size)
        if not (x0 < x1 <= picture.width and y0 < y1 <= picture.height):
            raise EvsegError(
                f"{claim.where}: its box does not lie within {patch.name}, of "
                f"{picture.width} x {picture.height} pixels. Give x0, y0, x1, y1."
            )
        planes.append(np.zeros_like(planes[0]))
        planes[-1][y0:y1, x0:x1] = 1
        if subject.map:
            planes[-1] &= _read_map(patch, subject.map, picture.size) == subject.value
    return picture, planes, colours_of(np.asarray(picture))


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
