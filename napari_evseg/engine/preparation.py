"""Making the result that a run writes to, unless it can go on with the one that is there."""

import tempfile
from pathlib import Path

import numpy as np

from napari_evseg.engine.choosing import Choice
from napari_evseg.engine.planning import tissue_by_window
from napari_evseg.result.library import is_result
from napari_evseg.result.records.corrections import Corrections
from napari_evseg.result.result import Result
from napari_evseg.result.writing import EmptyResult, start_result
from napari_evseg.slides.slide import ResampledSlide
from napari_evseg.slides.tissue import blurred_percent, detect_tissue
from src_models.errors import EvsegError, writing
from src_models.interface import LoadedModel
from src_models.support.progress import Progress, Steps, staged
from src_models.support.stored import clear_dead_drafts


def check_output(out: Path) -> None:
    """Fail before any slow work if the result cannot go there."""
    with writing(out):
        clear_dead_drafts(out)
        if out.exists() and not is_result(out) and (out.is_file() or any(out.iterdir())):
            raise EvsegError(
                f"{out}: exists and is not a result, so it is never replaced. "
                "Choose another path (--out)."
            )
        out.parent.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=out if out.exists() else out.parent).close()


def prepare_result(
    choice: Choice, model: LoadedModel, carried: Corrections | None, *, overwrite: bool
) -> Steps[None]:
    """Make an empty result where there is none, and in place of one that has lost a primary file.

    The corrections of a result that is replaced are kept. A new one starts with those `carried`.
    """
    out, slide = choice.out, choice.slide
    existing = Result(out) if is_result(out) and not overwrite else None
    if existing:
        existing.verify(thorough=True)
        if existing.is_complete:
            return
    yield from staged("Building a pyramid", slide.tiles.prepare())
    if existing:
        if not existing.needs_segmenting:
            return
        overwrite, lost = True, ", ".join(existing.damage)
        note = f"{out}: had lost files of {lost}, so it is segmented again. Its corrections stay."
        yield Progress("Starting", note=note)

    empty = yield from _survey(choice, model)
    if note := start_result(out, empty, slide, carried, overwrite=overwrite):
        yield Progress("Finding tissue", 1, note=note)


def _survey(choice: Choice, model: LoadedModel) -> Steps[EmptyResult]:
    """Find the slide's tissue, and how much of it is blurred."""
    slide, provenance = choice.slide, choice.provenance
    grid, settings = provenance.grid, provenance.settings
    found = yield from staged("Finding tissue", detect_tissue(slide))
    densities = tissue_by_window(found.density, grid, settings.mpp)
    if not settings.detect_tissue:
        scanned = ResampledSlide(slide, settings.mpp).from_level0(slide.reader.bounds)
        windows = grid.touching(scanned).slices
        densities[windows] = np.maximum(densities[windows], 1)
    blurred = blurred_percent(slide, found.kinds)
    provenance = provenance.model_copy(update={"blurred_percent": blurred})
    return EmptyResult(provenance, model.spec.threshold, densities, found.kinds, model.scorer)
