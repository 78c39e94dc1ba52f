"""`evseg evaluate`: from a patch folder and a model to the figures."""

import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from src_models.errors import EvsegError
from src_models.evseg.inference.model import load_model
from src_models.support.progress import Progress, Report
from training.data.labels import name_key
from training.data.patch import Patch, resampled
from training.data.patches import Folders, Values, as_folders, folder_names, load_patches
from training.data.split import read_split, split_by_case
from training.evidence.claims import read_marks
from training.evidence.measures import EvidenceMeasures
from training.scores.evaluation import ScoredPatch, Summary, mask_of, summarise


def evaluate(
    data: Folders,
    model: str | Path,
    *,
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
    predictor = load_model(model, device=device, precision=precision)
    split = read_split(predictor.bundle)
    if validation is not None:
        kept_out = split.validation_units(patches) if split else set()
        stored = [patch for patch in patches if patch.unit in kept_out]
        patches = stored or split_by_case(patches, validation, split)[1]
    if not patches:
        raise EvsegError(f"{where}: has too few cases to keep any for validation. Add some.")
    measures = EvidenceMeasures(predictor, records) if evidence or records else None

    if measures and records:
        marked = everything
        marks = read_marks(records, predictor.bank, marked)
        # Marks are made on training patches, which usually lie beside the test patches.
        beside = as_folders(data)[0].resolve().with_name("train")
        if not marks.truth and beside.is_dir():
            marked = load(beside)
            marks = read_marks(records, predictor.bank, marked)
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
        image = np.asarray(resampled(picture, patch.mpp / predictor.mpp))
        segmented = predictor.segment_image(image)
        mask = mask_of(segmented, picture.size, predictor.config.threshold)
        scored.append(ScoredPatch.of(patch, labels, mask))
        if predictor.config.knows_familiarity:
            distances = segmented.outputs["unfamiliarity"]
            unfamiliar += [(distances > 1).mean()] if np.isfinite(distances).any() else []
        if measures:
            measures.add(patch, image, segmented, labels)
    summary = summarise(scored, predictor.config.source_organs)
    trained = split.trained_units(patches) if split else set()
    summary["trained_on"] = sum(patch.unit in trained for patch in patches) if split else None
    summary["unfamiliar_percent"] = 100 * float(np.mean(unfamiliar)) if unfamiliar else None
    return summary | ({"evidence": measures.summary()} if measures else {})


def _with_progress(patches: list[Patch], stage: str, report: Report) -> Iterator[Patch]:
    started, total, done = time.monotonic(), sum(patch.area_mm2 for patch in patches), 0.0
    for patch in patches:
        yield patch
        done += patch.area_mm2
        report(
            Progress(stage, done / total, max(0, (time.monotonic() - started) * (total / done - 1)))
        )
