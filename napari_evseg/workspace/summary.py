"""The numbers and warnings of a result, measured off the window's thread."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from napari_evseg.maps.examples import teaching_in
from napari_evseg.measures.areas import stored_areas
from napari_evseg.results.result import Result
from napari_evseg.store.provenance import Derivation
from napari_evseg.teaching.guessing import can_guess

Version = tuple[Derivation, int]
"""What the mask shows, and how many steps of correcting are saved. Any change changes it."""


@dataclass(frozen=True, eq=False)
class Summary:
    version: Version
    areas: str
    """Tissue, tumor and tumor percent, or why there are none."""
    status: str
    is_finished: bool
    warnings: list[str]
    unfamiliar: NDArray[np.bool_] | None
    """The cells of the tissue map that are unfamiliar to the model, if any is."""
    edits: int
    learns: bool
    """Whether Teach is on."""
    can_guess: bool
    """Whether the model's statements can give a first guess of the classes."""

    @property
    def threshold(self) -> float:
        return self.version[0].threshold


def version_of(result: Result) -> Version:
    return result.store.derivation, result.store.log.read().revision


def summarise(result: Result) -> Summary:
    version, is_finished = version_of(result), result.finished
    held, areas = stored_areas(result.store, version[0]), result.summary()
    if tissue := held.tissue_mm2:
        areas = f"Tissue {tissue:.2f} mm² · Tumor {held.tumor_mm2:.3f} mm²"
        areas += f" · {held.tumor_percent:.1f}%"
        areas += "" if is_finished else " so far"
    scores = result.unfamiliarity
    unfamiliar = scores.unfamiliar if scores and scores.unfamiliar.any() else None
    corrections = result.store.log.read()
    teaching = teaching_in(result.store, corrections)
    return Summary(
        version,
        areas,
        result.status,
        is_finished,
        result.warnings,
        unfamiliar,
        edits=len(corrections.active),
        learns=bool(teaching and teaching.learns),
        can_guess=can_guess(result.store),
    )
