"""A first guess of the tissue classes, from the model's reliable statements about mimics."""

import numpy as np
from scipy import ndimage

from napari_evseg.result.errors import Damaged
from napari_evseg.result.evidence import Places
from napari_evseg.result.lessons.cells import ABSENT
from napari_evseg.result.records.lesson import EXAMPLE, FIRST_CLASS, Lesson, SlideExamples, pack
from napari_evseg.result.result import Result
from napari_evseg.result.tissue import sample_cells
from napari_evseg.slides.tissue import TISSUE
from napari_evseg.teaching.steps import apply_lesson, check_teachable
from src_models.errors import EvsegError

NAME = "first guess"
_CELLS_OF_A_CLASS, _LEAST_CELLS = 32, 16
"""A guess weighs as much as two dabs, so that a person's dabs soon outweigh it."""
_EDGE_CELLS = 4
"""So near to glass, the bare edge of any tissue reads as fat."""


def can_guess(result: Result) -> bool:
    try:
        return result.evidence.names_tissue()
    except Damaged:  # The result's warnings tell of that.
        return False


def guess_classes(result: Result, batch: str | None = None) -> None:
    """Add the guess to the result's lesson. It makes no mark, and never changes the tumor."""
    check_teachable(result)
    if not (places := result.evidence.places()) or not places.tissue_classes:
        raise EvsegError(
            f"{result.path}: its model has no reliable statement that names a kind of tissue, so "
            "there is nothing to guess from. Mark each class instead."
        )
    if not (guessed := _guessed(result, places)):
        raise EvsegError(
            f"{result.path}: none of its tissue fits a statement about "
            f"{', '.join(places.tissue_classes)}, so nothing is guessed. Mark each class instead."
        )
    now = result.learner.teaching()
    lesson = now.lesson if now else Lesson.empty(result.provenance.model)
    lesson = lesson if lesson.slides else lesson.named(NAME)
    apply_lesson(result, lesson.grown(guessed), learns=bool(now and now.learns), batch=batch)


def _guessed(result: Result, places: Places) -> SlideExamples | None:
    """For each class, some of the cells outside the tumor where its statement fits best."""
    table, statements = result.learner.cell_table(), list(places.tissue_classes.values())
    confidence = np.zeros((len(table.logits), len(statements)), np.float16)
    for box in places.cells.features.boxes():
        rows = table.index[box.slices]
        confidence[rows[rows != ABSENT]] = places.confidence(box)[..., statements][rows != ABSENT]
    confidence *= (confidence >= places.cuts[statements]) & (table.logits < 0)[:, None]
    cells = places.cells
    is_tissue = (
        sample_cells(result.tissue.cells, cells.whole, cells.features.cell_microns) == TISSUE
    )
    at_edge = table.index[~ndimage.minimum_filter(is_tissue, 2 * _EDGE_CELLS + 1)]
    confidence[at_edge[at_edge != ABSENT]] = 0
    best, rng = confidence.argmax(1), np.random.default_rng(0)
    chosen = {}
    for at, name in enumerate(places.tissue_classes):
        fitting = np.flatnonzero((best == at) & (confidence[:, at] > 0))
        if len(fitting) >= _LEAST_CELLS:
            surer = fitting[confidence[fitting, at] >= np.median(confidence[fitting, at])]
            chosen[name] = rng.choice(surer, _CELLS_OF_A_CLASS)
    if not chosen:
        return None
    examples = np.zeros((_CELLS_OF_A_CLASS, len(chosen)), EXAMPLE)  # The classes take turns.
    examples["label"] = FIRST_CLASS + np.arange(len(chosen))
    examples["features"] = table.features[np.transpose(list(chosen.values()))]
    return SlideExamples(
        slide=result.learner.slide_key,
        source=NAME,
        marks=0,
        classes=tuple(chosen),
        packed=pack(examples),
    )
