"""From a result's marks to the examples of a lesson."""

import numpy as np
import shapely
from numpy.typing import NDArray

from napari_evseg.annotations.geometry import extent_of, rasterise
from napari_evseg.result.lesson import (
    AS_NOT_TUMOR,
    AS_TUMOR,
    EXAMPLE,
    FIRST_CLASS,
    MAX_EXAMPLES,
    OWN_MARKS,
    PLACE,
    Lesson,
    SlideExamples,
    Teaching,
    pack,
)
from napari_evseg.result.lessons.cells import ABSENT, CellTable, cell_table
from napari_evseg.result.log import Change, Corrections
from napari_evseg.result.store.store import Store
from src_models.windows import Box

Numbers = NDArray[np.intp]
FILE_TOOL = "marks file"
"""The tool of an edit that holds a whole file's marks."""
_NOTHING = 255
_NEWEST_MARKS, _CELLS_OF_NEWEST = 4, 16


def teaching_in(store: Store, corrections: Corrections) -> Teaching | None:
    """How the result is taught. A lesson that came along from another model's result is void."""
    teaching, model = corrections.teaching, store.provenance.model
    is_ours = teaching and model.feature_side and teaching.lesson.model == model.fingerprint
    return teaching if is_ours else None


def slide_key(store: Store) -> str:
    return store.provenance.slide.best_fingerprint[-16:]


def lesson_in(store: Store, corrections: Corrections) -> Lesson | None:
    """The lesson that shapes the mask: the one that was given, and what its own marks add."""
    if not (teaching := teaching_in(store, corrections)):
        return None
    lesson = given = teaching.lesson
    if teaching.learns:
        own = own_examples(store, corrections)
        lesson = given.grown(own) if own else given.without(_source(corrections))
        if lesson.fingerprint != given.fingerprint and not given.name.endswith(OWN_MARKS):
            lesson = lesson.named(f"{given.name[:40]} + {OWN_MARKS}")
    return lesson if lesson.slides else None


def own_examples(store: Store, corrections: Corrections) -> SlideExamples | None:
    """What the marks teach. None if none of them lies on segmented tissue."""
    if not corrections.changes:
        return None
    table = cell_table(store)
    key = table, corrections.revision, corrections.entries[-1].id
    return store.memo.get("examples", key, lambda: _examples(store, table, corrections))


def mark_numbers(corrections: Corrections) -> Numbers:
    """Which mark each change belongs to. An edit is one mark, unless it came from a file."""
    starts = [
        place == 0 or edit.tool == FILE_TOOL
        for edit in corrections.active
        for place in range(len(edit.changes))
    ]
    return np.cumsum(starts, dtype=np.intp) - 1


def owners_of_cells(store: Store, table: CellTable, corrections: Corrections) -> NDArray[np.int32]:
    """For each cell, the place in `corrections.changes` of the top one on it, or ABSENT."""
    known: dict[str, Numbers] = store.memo.get("cells of marks", None, dict)
    owners, small = np.full(table.index.shape, ABSENT, np.int32), []
    for place, change in enumerate(corrections.changes):
        if (cells := known.get(change.wkb)) is None:
            cells = known[change.wkb] = _cells_in(change, table)
        owners.flat[cells] = place
        if not len(cells) and change.label in ("tumor", "background"):
            small.append(place)
    if small:  # A mark that holds no cell's centre teaches the cell that it lies in.
        places = np.array(small)
        points = shapely.point_on_surface(corrections.index.geometries[places])
        point, other = corrections.index.query(points, predicate="intersects")
        is_on_top = ~np.isin(np.arange(len(places)), point[other > places[point]])
        spots = shapely.get_coordinates(points[is_on_top])[:, ::-1] // table.downsample
        spots = spots.astype(int).clip(0, np.subtract(owners.shape, 1))
        np.maximum.at(owners, tuple(spots.T), places[is_on_top])
    return owners


def _cells_in(change: Change, table: CellTable) -> Numbers:
    box = extent_of(change.area, table.downsample) & Box(0, 0, *table.index.shape)
    rows, columns = np.nonzero(rasterise(change.area, box, table.downsample))
    return (rows + box.top) * table.index.shape[1] + columns + box.left


def _examples(store: Store, table: CellTable, corrections: Corrections) -> SlideExamples | None:
    classes = corrections.tissues
    by_kind: dict[tuple[str, str | None], int] = {
        ("tumor", None): AS_TUMOR,
        ("background", None): AS_NOT_TUMOR,
        **{("background", name): FIRST_CLASS + at for at, name in enumerate(classes)},
    }
    taught_as = np.array(
        [by_kind.get((one.label, one.tissue), _NOTHING) for one in corrections.changes] + [_NOTHING]
    )
    owners = owners_of_cells(store, table, corrections).ravel()
    cells = np.flatnonzero(owners != ABSENT)
    cells = cells[(table.index.flat[cells] != ABSENT) & (taught_as[owners[cells]] != _NOTHING)]
    if not len(cells):
        return None
    labels, marks = taught_as[owners[cells]], mark_numbers(corrections)[owners[cells]]
    chosen = _fair_sample(cells, labels, marks)
    examples, rows = np.zeros(len(chosen), EXAMPLE), table.index.flat[cells[chosen]]
    examples["label"], examples["logit"] = labels[chosen], table.logits[rows]
    examples["features"] = table.features[rows]
    count = int(np.count_nonzero(np.bincount(marks)))
    slide, source = slide_key(store), _source(corrections)
    places = np.zeros(len(chosen), PLACE)
    places["row"], places["column"] = np.divmod(cells[chosen], table.index.shape[1])
    return SlideExamples(
        slide=slide,
        source=source,
        marks=count,
        classes=classes,
        packed=pack(examples),
        packed_places=pack(places),
    )


def _source(corrections: Corrections) -> str:
    return next((entry.id for entry in corrections.entries if entry.changes), "")


def _fair_sample(cells: Numbers, labels: Numbers, marks: Numbers) -> Numbers:
    """The places of the cells to keep, best first.

    Classes take turns, and a mark counts by the root of its area, so that a large one does not
    drown the dabs. A cell's luck is fixed, so that a new mark leaves most of the sample as it was.
    """
    mixed = cells.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    luck = (mixed ^ (mixed >> np.uint64(29))) * np.uint64(0xBF58476D1CE4E5B9) / 2.0**64
    sizes = np.bincount(marks)[marks]
    waits = luck * np.sqrt(sizes)
    # Among thousands of marks, the one that was just made must still be heard.
    is_new = (marks > marks.max() - _NEWEST_MARKS) & (luck * sizes < _CELLS_OF_NEWEST)
    waits[is_new] = luck[is_new] - 1
    queues = []
    for label in np.flatnonzero(np.bincount(labels)):
        places = np.flatnonzero(labels == label)
        if len(places) > MAX_EXAMPLES:
            places = places[np.argpartition(waits[places], MAX_EXAMPLES)[:MAX_EXAMPLES]]
        queues.append(places[np.argsort(waits[places], kind="stable")])
    turns = np.concatenate([np.arange(len(queue)) for queue in queues])
    return np.concatenate(queues)[np.argsort(turns, kind="stable")[:MAX_EXAMPLES]]
