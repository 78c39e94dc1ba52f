"""The model, resolution and scene with which a run goes on."""

from pathlib import Path
from typing import NamedTuple

from napari_evseg.result.errors import OVERWRITING
from napari_evseg.result.library import is_result_of, model_of, newer_model_note
from napari_evseg.result.store.store import is_result, read_provenance
from napari_evseg.slides.location import Location
from napari_evseg.slides.opening import list_scenes
from napari_evseg.slides.readers.scenes import CHOOSING
from napari_evseg.slides.slide import Slide
from src_models.errors import EvsegError, option
from src_models.evseg.bundle import STARTER, open_bundle

# Which model a run uses: a result that exists goes on with the model that made it.


class ModelChoice(NamedTuple):
    """The name or path of the model to load, and what to tell the user about it."""

    source: str
    note: str = ""
    """Tells of a newer model, and how to get it."""


def choose_model(result: Path, asked: str | None, *, overwrite: bool) -> ModelChoice:
    """Decide which model segments into `result`. `asked` is what the user named, if anything.

    `starter` names the newest starter. A result that an earlier starter made under that name goes
    on all the same, so that a script does not fail when the program is upgraded.
    """
    own = None if overwrite else model_of(result)
    if own is None:
        return ModelChoice(asked or STARTER)
    made_with = read_provenance(result).model
    if asked is not None and not (asked == STARTER and made_with.is_superseded):
        return ModelChoice(asked)
    try:
        is_there = open_bundle(own).fingerprint == made_with.fingerprint
    except EvsegError:
        is_there = False
    if not is_there:
        raise EvsegError(
            f"{result}: was made with another model ({made_with.name}), which is no longer at "
            f"{own}. Say where that model is (--model, or model= in Python), or replace the "
            f"result with one by the starter {OVERWRITING}."
        )
    note = newer_model_note(result)
    keeping = (
        "Overwriting keeps your corrections, and a new result can take them over "
        "(--corrections, or corrections= in Python)."
    )
    return ModelChoice(own, note and f"{result}: {note} {keeping}")


# The resolution with which a result goes on, if the user gives none.


def keep_resolution(slide: Slide, result: Path) -> str:
    """Give the slide the resolution of its result, if `result` is one.

    Returns a sentence for the user if the slide's file states another.
    """
    if not is_result_of(result, slide):
        return ""
    made_from, stated = read_provenance(result).slide, slide.pixel_size
    slide.pixel_size = made_from.pixel_size
    if made_from.in_own_frame(slide).pixel_size != made_from.pixel_size:  # It lay sideways then.
        slide.pixel_size = made_from.mpp_x, made_from.mpp_y
    if stated in (None, slide.pixel_size):
        return ""
    return (
        f"{result}: keeps its resolution of {made_from.mpp:g} microns per pixel, though the "
        f"slide's file states another. To change it, give {option('mpp')} and "
        f"{option('overwrite', True)}."
    )


# Which scene of a file a single result is about, when the user has named none.


def choose_scene(slide: Location, result: Path) -> int | None:
    """The number of the scene that an existing result is of. None for a file with one scan.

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
