"""The probability, the coverage and the model's classes, as pure functions of the windows."""

from collections.abc import Iterator

import numpy as np

from napari_evseg.result import pyramids
from napari_evseg.result.blas import one_blas_thread
from napari_evseg.result.drawing.deriving import deriving
from napari_evseg.result.features import Familiarity, Scores
from napari_evseg.result.pyramids import Cell, Map
from napari_evseg.result.records.windows import State, WindowRecords, has_outputs, unpack_unreadable
from napari_evseg.result.store import layout
from napari_evseg.result.store.store import Store
from napari_evseg.result.tissue import Tissue
from napari_evseg.slides.tissue import INK
from src_models.outputs import as_fractions
from src_models.windows import Box, Pixels, blend

_BLENDED_SIDE = 1024
"""Blending takes 16 bytes a pixel, so a chunk is blended in parts."""
_HALF = 127


def paint(store: Store, states: Pixels, boxes: list[Box], saved: Pixels, each: Map = map) -> None:
    """Paint some boxes of level 0, no two in one chunk, and derive all that follows from them.

    The states in `saved` are stored last, so that a crash only repeats this step. `each` may
    spread the chunks over threads.
    """
    knows_familiarity = store.provenance.model.knows_familiarity

    def paint_box(box: Box) -> tuple[Box, Scores] | None:
        windows = store.grid.touching(box)
        pixels, records = painted(store, states, box)
        for name, values in pixels.items():
            deriver.write(name, box, values)
        if records is None or not knows_familiarity:
            return None
        return windows, Familiarity.scores_in(records)

    with deriving(store, each) as deriver:
        scored = list(filter(None, each(paint_box, boxes)))
    if knows_familiarity:
        Familiarity(store).save(states, scored)
    store.write_states(saved)


def painted(
    store: Store, states: Pixels, box: Box
) -> tuple[dict[str, Pixels], WindowRecords | None]:
    """Compute a box of each painted pyramid. Also return the records under it, if it has any."""
    windows = store.grid.touching(box)
    pixels = {
        name: np.zeros(box.shape, np.uint8) for name in layout.painted_names(store.provenance)
    }
    pixels[pyramids.COVERAGE] = coverage = coverage_in(store, states, box)
    if not has_outputs(states[windows.slices]).any():
        return pixels, None
    records = store.read_windows(windows)
    for part, ran in _parts_with_outputs(store, states, box):
        inside, outputs = part.within(box), records["outputs"]
        own = {(y, x): outputs[y - windows.top, x - windows.left] for y, x in ran}
        is_segmented = coverage[inside] == pyramids.SEGMENTED
        pixels[pyramids.PROBABILITY][inside] = _probability(store, part, own) * is_segmented
        if pyramids.MODEL_CLASSES in pixels:
            pixels[pyramids.MODEL_CLASSES][inside] = _likeliest(store, part, own) * is_segmented
    return pixels, records


def _parts_with_outputs(
    store: Store, states: Pixels, box: Box
) -> Iterator[tuple[Box, list[list[int]]]]:
    """Cut a box for blending. Each part has the rows and columns of the windows run on it."""
    for part in box.cut(_BLENDED_SIDE, _BLENDED_SIDE):
        near = store.grid.touching(part)
        if len(ran := np.argwhere(has_outputs(states[near.slices]))):
            yield part, np.add(ran, (near.top, near.left)).tolist()


def _probability(store: Store, box: Box, outputs: dict[Cell, np.void]) -> Pixels:
    """Blend the windows' probability of tumor, which is 0 on ink and off the tissue."""
    blended = _blended(store, box, {cell: own["probability"] for cell, own in outputs.items()})
    tissue = Tissue(store)
    blended *= tissue.open_to_tumor(box)
    if store.provenance.settings.detect_tissue:
        blended *= tissue.kinds(box) != INK
    return blended


def _likeliest(store: Store, box: Box, outputs: dict[Cell, np.void]) -> Pixels:
    """Number each pixel by the likeliest of the model's tissue classes, from 1.

    Classes that do not exclude each other may all be absent, so there a class needs a half.
    """
    model, numbers = store.provenance.model, np.zeros(box.shape, np.uint8)
    best = np.full(box.shape, 0 if model.exclusive else _HALF, np.uint8)
    for index in range(len(model.tissue_classes)):
        blended = _blended(
            store, box, {cell: own["tissues"][index] for cell, own in outputs.items()}
        )
        np.copyto(numbers, index + 1, where=blended > best)
        np.maximum(best, blended, out=best)
    return numbers


def _blended(store: Store, box: Box, planes: dict[Cell, Pixels]) -> Pixels:
    placed = ((cell, as_fractions(plane)) for cell, plane in planes.items())
    with one_blas_thread():
        return blend(store.grid, box, placed, store.provenance.settings.blending)


def coverage_in(store: Store, states: Pixels, box: Box) -> Pixels:
    """Compute the coverage of a box. A pixel is segmented only once no window on it is pending."""
    grid, windows = store.grid, store.grid.touching(box)
    coverage = np.full(box.shape, pyramids.SEGMENTED, np.uint8)

    def extents(state: State) -> list[tuple[int, int, Box]]:
        places = np.argwhere(states[windows.slices] == state).tolist()
        return [(y, x, grid.extent(Box.cell(windows.top + y, windows.left + x))) for y, x in places]

    if damaged := extents(State.UNREADABLE):
        packed = store.read_windows(windows)["unreadable"]
        for y, x, extent in damaged:
            shared = extent & box
            lost = unpack_unreadable(packed[y, x], grid.window)[shared.within(extent)]
            coverage[shared.within(box)][lost] = pyramids.UNREADABLE
    for _, _, extent in extents(State.PENDING):
        coverage[(extent & box).within(box)] = pyramids.NOT_LOOKED_AT
    return coverage
