"""What a result has been taught, and how its own marks become the examples of a lesson."""

import numpy as np
import shapely
from numpy.typing import NDArray

from napari_evseg.annotations.geometry import extent_of, rasterise
from napari_evseg.result.lessons.cells import ABSENT, CellTable, cell_table
from napari_evseg.result.lessons.kernel import KernelFit, TaughtMap
from napari_evseg.result.records.corrections import Change, Corrections
from napari_evseg.result.records.lesson import (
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
from napari_evseg.result.store.store import Store
from src_models.windows import Box

Numbers = NDArray[np.intp]
FILE_TOOL = "marks file"
"""The tool of an edit that holds a whole file's marks."""
_NOTHING = 255
_NEWEST_MARKS, _CELLS_OF_NEWEST = 4, 16


def _mark_numbers(corrections: Corrections) -> Numbers:
    """Number the mark of each change. An edit is one mark, unless it came from a file."""
    starts = [
        place == 0 or edit.tool == FILE_TOOL
        for edit in corrections.active
        for place in range(len(edit.changes))
    ]
    return np.cumsum(starts, dtype=np.intp) - 1


def _owners_of_cells(
    table: CellTable, corrections: Corrections, known: dict[str, Numbers]
) -> NDArray[np.int32]:
    """Return, for each cell, the place in `corrections.changes` of the top one on it, or ABSENT.

    `known` caches the cells of each change.
    """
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


def _sample_examples(
    table: CellTable, corrections: Corrections, owners: NDArray[np.int32], slide: str
) -> SlideExamples | None:
    """Sample the marked cells of the slide with this key. None if no mark lies on its tissue."""
    classes = corrections.tissues
    by_kind: dict[tuple[str, str | None], int] = {
        ("tumor", None): AS_TUMOR,
        ("background", None): AS_NOT_TUMOR,
        **{("background", name): FIRST_CLASS + at for at, name in enumerate(classes)},
    }
    kinds = ((change.label, change.tissue) for change in corrections.changes)
    taught_as = np.array([*(by_kind.get(kind, _NOTHING) for kind in kinds), _NOTHING])
    owners = owners.ravel()
    cells = np.flatnonzero(owners != ABSENT)
    cells = cells[(table.index.flat[cells] != ABSENT) & (taught_as[owners[cells]] != _NOTHING)]
    if not len(cells):
        return None
    labels, marks = taught_as[owners[cells]], _mark_numbers(corrections)[owners[cells]]
    chosen = _fair_sample(cells, labels, marks)
    examples, rows = np.zeros(len(chosen), EXAMPLE), table.index.flat[cells[chosen]]
    examples["label"], examples["logit"] = labels[chosen], table.logits[rows]
    examples["features"] = table.features[rows]
    count = int(np.count_nonzero(np.bincount(marks)))
    places = np.zeros(len(chosen), PLACE)
    places["row"], places["column"] = np.divmod(cells[chosen], table.index.shape[1])
    return SlideExamples(
        slide=slide,
        source=_source_of(corrections),
        marks=count,
        classes=classes,
        packed=pack(examples),
        packed_places=pack(places),
    )


def _source_of(corrections: Corrections) -> str:
    """Return the id of a log's first mark, by which a lesson knows that log's examples."""
    return next((entry.id for entry in corrections.entries if entry.changes), "")


def _fair_sample(cells: Numbers, labels: Numbers, marks: Numbers) -> Numbers:
    """Return the places of the cells to keep, best first.

    Classes take turns, and a mark counts by the root of its area, so that a large one does not
    drown the dabs. A cell's priority is a hash of its place, so that a new mark leaves most of the
    sample as it was.
    """
    mixed = cells.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    priority = (mixed ^ (mixed >> np.uint64(29))) * np.uint64(0xBF58476D1CE4E5B9) / 2.0**64
    sizes = np.bincount(marks)[marks]
    waits = priority * np.sqrt(sizes)
    # Among thousands of marks, the one that was just made must still be heard.
    is_new = (marks > marks.max() - _NEWEST_MARKS) & (priority * sizes < _CELLS_OF_NEWEST)
    waits[is_new] = priority[is_new] - 1
    queues = []
    for label in np.flatnonzero(np.bincount(labels)):
        places = np.flatnonzero(labels == label)
        if len(places) > MAX_EXAMPLES:
            places = places[np.argpartition(waits[places], MAX_EXAMPLES)[:MAX_EXAMPLES]]
        queues.append(places[np.argsort(waits[places], kind="stable")])
    turns = np.concatenate([np.arange(len(queue)) for queue in queues])
    return np.concatenate(queues)[np.argsort(turns, kind="stable")[:MAX_EXAMPLES]]


class Learner:
    """The lessons of one result. Get it from `Result.learner`.

    Where a method takes `corrections`, they are by default the log as it is now.
    """

    def __init__(self, store: Store) -> None:
        self._store = store
        self.slide_key = store.provenance.slide.best_fingerprint[-16:]
        """What a lesson calls this slide."""

    def teaching(self, corrections: Corrections | None = None) -> Teaching | None:
        """Return how the result is taught. A lesson that came from another model is void."""
        teaching = (corrections or self._store.log.read()).teaching
        model = self._store.provenance.model
        is_ours = teaching and model.feature_side and teaching.lesson.model == model.fingerprint
        return teaching if is_ours else None

    def lesson(self, corrections: Corrections | None = None) -> Lesson | None:
        """Return the lesson that shapes the mask: the given one, and what its own marks add."""
        corrections = corrections or self._store.log.read()
        if not (teaching := self.teaching(corrections)):
            return None
        lesson = given = teaching.lesson
        if teaching.learns:
            own = self.own_examples(corrections)
            lesson = given.grown(own) if own else given.without(_source_of(corrections))
            if lesson.fingerprint != given.fingerprint and not given.name.endswith(OWN_MARKS):
                lesson = lesson.named(f"{given.name[:40]} + {OWN_MARKS}")
        return lesson if lesson.slides else None

    def own_examples(self, corrections: Corrections | None = None) -> SlideExamples | None:
        """Return what the marks teach. None if none of them lies on segmented tissue."""
        marks = corrections or self._store.log.read()
        if not marks.changes:
            return None
        table = self.cell_table()

        def sample() -> SlideExamples | None:
            owners = self.owners_of_cells(table, marks)
            return _sample_examples(table, marks, owners, self.slide_key)

        key = table, marks.revision, marks.entries[-1].id
        return self._store.memo.get("examples", key, sample)

    def cell_table(self) -> CellTable:
        """Return all cells of the feature map, which the result must have."""
        return cell_table(self._store)

    def owners_of_cells(self, table: CellTable, corrections: Corrections) -> NDArray[np.int32]:
        """Return, for each cell, the place in `corrections.changes` of the top one, or ABSENT."""
        known: dict[str, Numbers] = self._store.memo.get("cells of marks", None, dict)
        return _owners_of_cells(table, corrections, known)

    def taught_map(self, lesson: Lesson) -> TaughtMap:
        """Fit a lesson, and return its scores on this slide. The last one is kept."""
        table = self.cell_table()
        key = table, lesson.fingerprint
        return self._store.memo.get(
            "taught", key, lambda: TaughtMap(table, KernelFit(lesson, self.slide_key, table.centre))
        )
