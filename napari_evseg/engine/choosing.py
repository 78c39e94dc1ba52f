"""Which result a run goes on with. Commands, the Python API, cohorts and the panel all ask here.

What the user leaves out is first taken from the slide's current result: its scene, its resolution
and its model. `choose_result` then says where that slide, model and settings are written.
"""

import os
from collections.abc import Sequence
from dataclasses import replace
from enum import Enum, auto
from pathlib import Path
from typing import NamedTuple

from napari_evseg.result.carrying import aligned_with_work
from napari_evseg.result.errors import OVERWRITING
from napari_evseg.result.library import (
    find_provenance,
    is_result,
    is_result_of,
    mismatch,
    path_by_settings,
    read_provenance,
    take_resolution,
)
from napari_evseg.result.records.provenance import (
    ModelIdentity,
    Provenance,
    Settings,
    SlideIdentity,
    timestamp,
)
from napari_evseg.slides.identity import place_on_glass
from napari_evseg.slides.location import Location
from napari_evseg.slides.opening import list_scenes
from napari_evseg.slides.readers.scenes import CHOOSING
from napari_evseg.slides.slide import ResampledSlide, Slide
from src_models.errors import EvsegError, option
from src_models.evseg.bundle import STARTER
from src_models.interface import LoadedModel, ModelRequest, ModelSource
from src_models.support.release import SOFTWARE

MAX_SIDE_MM = 300


class Beside(Enum):
    """When a run writes beside a result that is of other work. Otherwise it is refused."""

    NEVER = auto()
    """The user has named the result."""
    FOR_ANOTHER_MODEL = auto()
    """In a cohort, whose table compares the results of two models."""
    ALWAYS = auto()
    """In the panel, which lists all results of a slide."""


class Choice(NamedTuple):
    """The result that a run writes to."""

    out: Path
    slide: Slide
    """The slide, turned as it is for that result."""
    provenance: Provenance
    """What the result would record, if it were made now."""
    corrections: Path | None
    """The result or log whose decisions it takes over."""
    kept: Provenance | None = None
    """The current result, if the run writes beside it."""


def choose_result(
    slide: Slide,
    model: LoadedModel,
    folder: Path,
    candidates: Sequence[Path],
    *,
    beside: Beside = Beside.NEVER,
    detect_tissue: bool = True,
    overwrite: bool = False,
    corrections: Path | None = None,
) -> Choice:
    """Decide which result this slide, model and settings go on with.

    The first of `candidates` is the current result, or the path for a new one. The run goes there
    if that is of the same work, does not exist, or is to be overwritten. Otherwise it stays as it
    is: the run is refused, or takes its marks over into the first candidate that fits, or else
    into a new result in `folder`.
    """
    current = next(iter(candidates), None)
    slide = aligned_with_work(slide, current, corrections, overwrite=overwrite)
    made = read_provenance(current) if current and is_result(current) and not overwrite else None
    if made and beside is Beside.FOR_ANOTHER_MODEL:
        # As with the resolution, leaving an option out does not fail a cohort that had it.
        detect_tissue &= made.settings.detect_tissue
    wanted = provenance_for(slide, model, detect_tissue)
    if not current:
        return Choice(path_by_settings(folder, slide, wanted), slide, wanted, corrections)
    if not made or not (difference := mismatch(current, wanted, slide)):
        return Choice(current, slide, wanted, corrections)

    has_other_model = made.model.fingerprint != wanted.model.fingerprint
    has_other_model &= made.slide.matches(slide)
    if beside is Beside.NEVER or (beside is Beside.FOR_ANOTHER_MODEL and not has_other_model):
        hint = " To go on with its own model, leave --model out (model= in Python)."
        if made.model.source == wanted.model.source:
            hint = f"{hint[:-1]}, and {option('tumor_class')} and {option('features')} too."
        raise EvsegError(
            f"{current}: was made with {difference}. Choose another path (--out), or replace it "
            f"{OVERWRITING}.{hint if has_other_model else ''}"
        )
    if beside is Beside.FOR_ANOTHER_MODEL and made.slide.pixel_size != slide.pixel_size:
        raise EvsegError(
            f"{current}: was made at another slide resolution ({made.slide.mpp:g} microns per "
            f"pixel), so a result by another model could not be compared with it. Give "
            f"{option('mpp')}, or replace it with {option('overwrite', True)}."
        )
    fitting = (path for path in candidates[1:] if not mismatch(path, wanted, slide))
    out = next(fitting, None) or path_by_settings(folder, slide, wanted)
    return Choice(out, slide, wanted, corrections or current, made)


def provenance_for(slide: Slide, model: LoadedModel, detect_tissue: bool) -> Provenance:
    """Return what a result of this slide and model would record, if it were made now."""
    spec, image = model.spec, ResampledSlide(slide, model.spec.mpp)
    if max(image.height, image.width) * spec.mpp > MAX_SIDE_MM * 1000:
        raise EvsegError(
            f"{slide.path}: at {slide.mpp:g} microns per pixel it would be over "
            f"{MAX_SIDE_MM} mm long. Give the right resolution (--mpp, or mpp= in Python)."
        )
    mpp_y, mpp_x = slide.known_pixel_size()
    return Provenance(
        slide=SlideIdentity(
            path=str(slide.path).encode(errors="replace").decode(),
            fingerprint=slide.fingerprint,
            pixel_fingerprint=slide.fingerprint,
            height=slide.height,
            width=slide.width,
            mpp_y=mpp_y,
            mpp_x=mpp_x,
            origin=slide.origin_level0,
            scene=slide.series,
            notes=tuple(slide.notes),
            is_example=slide.is_example,
            on_glass_nm=place_on_glass(slide.path),
        ),
        model=ModelIdentity.of(spec),
        settings=Settings(
            mpp=spec.mpp,
            window=spec.window,
            stride=spec.stride,
            blending=spec.blending,
            detect_tissue=detect_tissue,
        ),
        height=image.height,
        width=image.width,
        keeps_to_tissue=detect_tissue,
        created=timestamp(),
        software=SOFTWARE,
    )


def model_for(request: ModelRequest, result: Path, *, overwrite: bool) -> tuple[ModelRequest, str]:
    """Complete a request that names no model, and return any note for the user. Nothing is loaded.

    A result goes on with the model that made it. A new one gets the starter, and so does one that
    is overwritten, unless the request changes only its tumor classes or its features.
    """
    asked = request.source
    if asked.location or request.given is not None:
        return request, ""
    has_changes = bool(asked.tumor_classes or asked.features)
    if (overwrite and not has_changes) or not (made := find_provenance(result)):
        return replace(request, source=asked.model_copy(update={"location": STARTER})), ""
    own = made.model
    if not own.source:
        raise EvsegError(
            f"{result}: was made with a Python object ({own.name}). Give that again (model= in "
            f"Python), or replace the result with one by the starter {OVERWRITING}."
        )
    if os.path.isabs(own.source) and not os.path.exists(own.source):
        raise EvsegError(
            f"{result}: was made with another model ({own.name}), which is no longer at "
            f"{own.source}. Say where that model is (--model, or model= in Python), or replace "
            f"the result with one by the starter {OVERWRITING}."
        )
    source = ModelSource(
        location=own.source,
        tumor_classes=asked.tumor_classes or own.tumor_classes,
        features=asked.features or own.encoder,
    )
    request = replace(request, source=source, fingerprint="" if has_changes else own.fingerprint)
    note = (
        f"{result}: goes on with {own.name}, the model that made it. To use the newer {STARTER}, "
        "overwrite it, which keeps your corrections, or let a new result take them over "
        "(--corrections, or corrections= in Python)."
    )
    return request, note if own.is_superseded and not overwrite else ""


def keep_resolution(slide: Slide, result: Path) -> str:
    """Give the slide the resolution of `result`, if that is a result of it.

    Returns a sentence for the user if the slide's file states another.
    """
    if not is_result_of(result, slide):
        return ""
    stated = slide.pixel_size
    take_resolution(slide, result)
    if stated in (None, slide.pixel_size):
        return ""
    return (
        f"{result}: keeps its resolution of {slide.mpp:g} microns per pixel, though the "
        f"slide's file states another. To change it, give {option('mpp')} and "
        f"{option('overwrite', True)}."
    )


def default_scene(slide: Location, result: Path) -> int | None:
    """Return the number of the scene that `result` is of. None for a file with one scan.

    A new result of a file with several is refused, since it would silently leave the others out.
    """
    scenes = list_scenes(slide)
    if not scenes:
        return None
    if is_result(result):
        return read_provenance(result).slide.scene
    raise EvsegError(
        f"{slide}: holds {len(scenes)} scenes ({'; '.join(map(str, scenes[:8]))}), and a result "
        f"is of one. Choose it {CHOOSING}, or segment them all into a folder of results."
    )
