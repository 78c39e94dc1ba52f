"""`evseg evaluate`: from a patch folder and a model to the figures."""

import time
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from src_models.errors import EvsegError, option
from src_models.evseg.inference.model import Model
from src_models.evseg.inference.predictor import SegmentedImage
from src_models.interface import LoadedModel, ModelLike, load_model
from src_models.support.progress import Progress, Report
from src_models.windows import Box, Floats, Pixels, WindowGrid, blend, pad_to_window
from training.data.labels import name_key
from training.data.patch import Patch, resampled
from training.data.patches import Folders, Values, as_folders, folder_names, load_patches
from training.data.split import read_split, split_by_case
from training.evidence.claims import read_marks
from training.evidence.measures import EvidenceMeasures
from training.scores.evaluation import ScoredPatch, Summary, mask_of, summarise


def evaluate(
    data: Folders,
    model: ModelLike,
    *,
    tumor_class: str | Sequence[str] | None = None,
    trust: bool = False,
    mpp: float | None = None,
    tumor_values: Values = None,
    ignore_values: Values = None,
    half: str | None = None,
    validation: float | None = None,
    evidence: bool = False,
    records: Path | None = None,
    device: str | None = None,
    precision: str = "auto",
    report: Report = lambda *_: None,
) -> Summary:
    """Score a model on patch folders. The arguments are the options of `evseg evaluate`."""
    report(Progress("Checking the patches"))
    load = partial(load_patches, mpp=mpp, tumor_values=tumor_values, ignore_values=ignore_values)
    everything, where = load(data, need_tumor=False), folder_names(data)
    patches = [patch for patch in everything if not half or name_key(patch.half) == name_key(half)]
    if not patches:
        raise EvsegError(f"{where}: no patch has {half!r} in its half column. Check the spelling.")
    loaded = load_model(
        model, tumor_class=tumor_class, trust=trust, device=device, precision=precision
    )
    spec, ours = loaded.spec, loaded if isinstance(loaded, Model) else None
    if (evidence or records) and not ours:
        raise EvsegError(
            f"{spec.name}: has no evidence to measure. Leave out {option('evidence', True)} and "
            f"{option('records')}."
        )
    split = read_split(ours.bundle) if ours else None
    if validation is not None:
        kept_out = split.validation_units(patches) if split else set()
        stored = [patch for patch in patches if patch.unit in kept_out]
        patches = stored or split_by_case(patches, validation, split)[1]
    if not patches:
        raise EvsegError(f"{where}: has too few cases to keep any for validation. Add some.")
    measures = EvidenceMeasures(ours, records) if ours and (evidence or records) else None

    if ours and measures and records:
        marked = everything
        marks = read_marks(records, ours.bank, marked)
        # Marks are made on training patches, which usually lie beside the test patches.
        beside = as_folders(data)[0].resolve().with_name("train")
        if not marks.truth and beside.is_dir():
            marked = load(beside)
            marks = read_marks(records, ours.bank, marked)
        marks = marks.of(marked, held_out=True)
        if not marks.truth:
            raise EvsegError(
                f"{records}: marks no case of {where} that is kept out of grounding. "
                f"Name patches as {patches[0].name}, and mark more cases."
            )
        for patch in _with_progress([p for p in marked if p.name in marks.truth], "Marks", report):
            measures.add_marked(patch, marks)

    scored, unfamiliar = [], []
    for patch in _with_progress(patches, "Scoring", report):
        picture, labels = patch.read()
        image = np.asarray(resampled(picture, patch.mpp / spec.mpp))
        segmented = ours.segment_image(image) if ours else _segment_image(loaded, image)
        mask = mask_of(segmented, picture.size, spec.threshold)
        scored.append(ScoredPatch.of(patch, labels, mask))
        if ours and spec.knows_familiarity:
            distances = segmented.outputs["unfamiliarity"]
            unfamiliar += [(distances > 1).mean()] if np.isfinite(distances).any() else []
        if measures:
            measures.add(patch, image, segmented, labels)
    summary = summarise(scored, ours.config.source_organs if ours else ())
    trained = split.trained_units(patches) if split else set()
    summary["trained_on"] = sum(patch.unit in trained for patch in patches) if split else None
    summary["unfamiliar_percent"] = 100 * float(np.mean(unfamiliar)) if unfamiliar else None
    return summary | ({"evidence": measures.summary()} if measures else {})


def _segment_image(model: LoadedModel, image: Pixels) -> SegmentedImage:
    """Blend any model's tumor probability over an image, and keep none of its other outputs."""
    spec = model.spec
    grid = WindowGrid(image.shape[0], image.shape[1], spec.window, spec.stride)

    def predict(cell: tuple[int, int]) -> Floats:
        window = pad_to_window(image[grid.extent(Box.cell(*cell)).slices], spec.window)
        return model.predict(window[None])[0]

    placed = ((cell, predict(cell)) for cell in grid.windows.cells())
    probability = blend(grid, grid.image, placed, spec.blending)
    return SegmentedImage(grid, np.zeros(0, spec.output_type), probability)


def _with_progress(patches: list[Patch], stage: str, report: Report) -> Iterator[Patch]:
    started, total, done = time.monotonic(), sum(patch.area_mm2 for patch in patches), 0.0
    for patch in patches:
        yield patch
        done += patch.area_mm2
        report(
            Progress(stage, done / total, max(0, (time.monotonic() - started) * (total / done - 1)))
        )
