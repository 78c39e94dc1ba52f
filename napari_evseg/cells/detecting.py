"""Finding the nuclei of a result's slide, field by field. A stopped count goes on where it was."""

import hashlib
import os
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from napari_evseg.cells import sampling
from napari_evseg.result.errors import Damaged
from napari_evseg.result.library import read_provenance, slide_of
from napari_evseg.result.nuclei import (
    COUNTED,
    FIELD_MICRONS,
    NOT_DRAWN,
    NUCLEUS,
    UNREADABLE,
    Kind,
    Nuclei,
    Plan,
    Weights,
)
from napari_evseg.result.result import Result
from napari_evseg.result.tissue import Flags, sample_cells
from napari_evseg.slides.slide import ResampledSlide, Slide
from napari_evseg.slides.tiles import release_freed_memory
from napari_evseg.slides.tissue import INK
from src_models.errors import EvsegError, option
from src_models.nuclei import MPP, WEIGHTS
from src_models.support.progress import Fractions, Progress, Steps, staged
from src_models.windows import Box

COARSEST_MPP, FEWEST_FIELDS = 0.75, 100
_SIDE, _HALO = round(FIELD_MICRONS / MPP), 32
_MOST_THREADS, _CACHE_BYTES = 8, 64 * 2**20


@dataclass(frozen=True)
class CountRequest:
    """What to count. With nothing given, it is the usual sample, or what was begun before."""

    everything: bool = False
    fields: int | None = None
    seed: int | None = None
    fresh: bool = False
    """Whether to forget the cells that the result holds."""
    slides: Sequence[str | os.PathLike[str]] = ()
    """Where the slide may be, if it has moved."""
    device: str | None = None


def detect_cells(result: Result, request: CountRequest) -> Steps[None]:
    """Count the fields that are still missing. If none is, it needs neither slide nor torch."""
    store = result.nuclei
    if request.fields is not None and request.fields < FEWEST_FIELDS:
        raise EvsegError(
            f"{result.path}: {request.fields} fields are too few for an interval. "
            f"Give {option('fields')} of at least {FEWEST_FIELDS}."
        )
    if not _planned(result, request):
        return
    if (mpp := max(result.provenance.slide.pixel_size)) > COARSEST_MPP:
        raise EvsegError(
            f"{result.path}: its slide has {mpp:.3g} microns per pixel, which is too coarse to "
            f"tell nuclei apart. Cells need {COARSEST_MPP} or finer, as a 20x scan has."
        )
    yield Progress("Opening the slide")
    if not (slide := slide_of(result.path, request.slides)):
        raise EvsegError(
            f"{result.provenance.slide.path}: the slide is not there any more, and counting cells "
            f"needs it. Open it, or say where it is with {option('slide')}."
        )
    with slide, store.locked():
        if planned := _planned(result, request):  # Again, now that no other count can change it.
            work = _count(result, result.align(slide), *planned, request)
            yield from staged("Counting cells", work)


def in_the_way(result: Result) -> str:
    """Say why the detector cannot add to the stored cells, or return an empty string if it can."""
    try:
        if plan := result.nuclei.read_plan():
            result.nuclei.weights(plan)
    except Damaged:
        return "has lost the record of its cells"
    if plan and plan.imported:
        return f"holds the cells of {plan.imported}"
    return "holds another release's cells" if plan and plan.detector != _fingerprint() else ""


def _fingerprint() -> str:
    return hashlib.sha256(WEIGHTS.read_bytes()).hexdigest()[:16]


def _planned(result: Result, request: CountRequest) -> tuple[Plan, Weights] | None:
    """Return the plan to follow, or None if the stored cells are all that is asked for."""
    store = result.nuclei
    if not request.fresh and (finding := in_the_way(result)):
        if request.everything or request.fields or request.seed is not None:
            raise EvsegError(
                f"{result.path}: {finding}. To count anew, add {option('fresh', True)}."
            )
        return None
    plan = None if request.fresh else store.read_plan()
    weights = store.weights(plan) if plan else np.zeros(store.grid.shape, np.int32)
    is_new, plan = not plan, plan or Plan(detector=_fingerprint(), sample=(sampling.FIELDS, 0))
    before, states = weights.copy(), store.states(plan)
    tumor = sampling.tumor_fields(result)
    frame = (sampling.tissue_squares(result) > 0) | tumor | (weights != 0)
    if not frame.any():
        raise EvsegError(f"{result.path}: has no segmented tissue, so it has no cells to count.")
    size, seed = plan.sample
    sample = request.fields or size, seed if request.seed is None else request.seed
    if sample != plan.sample:  # What is counted stays, and stands for itself alone.
        weights = (states > 0).astype(np.int32)
    weights += sampling.draw(frame & (weights == 0), tumor, *sample)
    is_estimate = request.everything and (weights == NOT_DRAWN).any()
    if not (is_new or is_estimate) and states[weights > 0].all() and (weights == before).all():
        return None
    return plan.model_copy(update={"sample": sample}), weights


def _count(
    result: Result, slide: Slide, plan: Plan, weights: Weights, request: CountRequest
) -> Fractions[None]:
    """Count the sample, and only then the rest, so that a stopped count still has its estimate."""
    import torch

    from src_models.nuclei.detector import GLASS, MOST_DOUBT, Detector
    from src_models.support.devices import Lanes

    store, pixels = result.nuclei, ResampledSlide(slide, MPP)
    slide.tiles.limit_cache(_CACHE_BYTES)
    lanes = Lanes([Detector(device=request.device)] * min(torch.get_num_threads(), _MOST_THREADS))

    def find(detector: Detector, field: tuple[int, int]) -> Nuclei | None:
        own = Box.cell(*field).scaled(_SIDE)
        around = own.grown(_HALO)
        picture = np.full((*around.shape, 3), GLASS, np.uint8)
        seen = around & Box(0, 0, pixels.height, pixels.width)
        picture[seen.within(around)], unreadable = pixels.read(seen)
        if unreadable[(own & seen).within(seen)].any():
            return None
        x, y, kind, doubt = (detector.find(picture) - (_HALO, _HALO, 0, 0)).T
        # Epithelial matters only within the mask, which speaks for it. Outside, it counts as other.
        leaning = np.where(kind == Kind.LYMPHOCYTE, Kind.DOUBTFUL, Kind.EPITHELIAL)
        kind = np.where(doubt < MOST_DOUBT, leaning, kind)
        height, width = (own & seen).shape
        kept = (x >= 0) & (x < width) & (y >= 0) & (y < height)
        ground = sample_cells(result.tissue.cells, own, MPP)
        kept[kept] = ground[y[kept].astype(int), x[kept].astype(int)] != INK
        found = np.empty(kept.sum(), NUCLEUS)
        found["field"], found["kind"] = field[0] * store.grid.right + field[1], kind[kept]
        found["x"] = (x[kept] + own.left) * pixels.downsample[1]
        found["y"] = (y[kept] + own.top) * pixels.downsample[0]
        return found

    store.write_plan(plan.with_weights(weights))
    rounds: list[Flags] = [weights > 0, weights != 0][: 1 + request.everything]
    done, total = 0, np.count_nonzero(rounds[-1] & (store.states(plan) == 0))
    for wanted in rounds:
        for tile in filter(lambda tile: wanted[tile.slices].any(), store.tiles):
            states, nuclei = store.read_tile(plan, tile)
            parts, missing = [nuclei], np.argwhere(wanted[tile.slices] & (states == 0))
            for start in range(0, len(missing), step := 4 * lanes.count):
                yield done / total
                places = missing[start : start + step]
                answers = lanes.map(find, np.add(places, (tile.top, tile.left)).tolist())
                states[*places.T] = [UNREADABLE if one is None else COUNTED for one in answers]
                parts += [one for one in answers if one is not None]
                done += len(places)
            slide.check_unchanged()
            if read_provenance(result.path).created != result.provenance.created:
                raise EvsegError(f"{result.path}: was replaced meanwhile. Count its cells again.")
            if len(missing):
                store.write_tile(plan, tile, states, np.concatenate(parts))
            if wanted is not rounds[0]:
                weights[tile.slices] = wanted[tile.slices]
                release_freed_memory()
            store.write_plan(plan.with_weights(weights))
