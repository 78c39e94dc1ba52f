"""The resolution with which a result goes on, if the user gives none."""

from pathlib import Path

from napari_evseg.results.library import is_result_of
from napari_evseg.slides.slide import Slide
from napari_evseg.store.store import read_provenance
from src_models.errors import option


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
