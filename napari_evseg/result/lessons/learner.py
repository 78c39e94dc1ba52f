"""What a result has been taught, and what its own marks teach."""

import numpy as np
from numpy.typing import NDArray

from napari_evseg.result.lessons import examples
from napari_evseg.result.lessons.cells import CellTable, cell_table
from napari_evseg.result.lessons.kernel import Fit, TaughtMap
from napari_evseg.result.records.corrections import Corrections
from napari_evseg.result.records.lesson import OWN_MARKS, Lesson, SlideExamples, Teaching
from napari_evseg.result.store.store import Store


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
            lesson = given.grown(own) if own else given.without(examples.source_of(corrections))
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
            return examples.sample_examples(table, marks, owners, self.slide_key)

        key = table, marks.revision, marks.entries[-1].id
        return self._store.memo.get("examples", key, sample)

    def cell_table(self) -> CellTable:
        """Return all cells of the feature map, which the result must have."""
        return cell_table(self._store)

    def owners_of_cells(self, table: CellTable, corrections: Corrections) -> NDArray[np.int32]:
        """Return, for each cell, the place in `corrections.changes` of the top one, or ABSENT."""
        known: dict[str, examples.Numbers] = self._store.memo.get("cells of marks", None, dict)
        return examples.owners_of_cells(table, corrections, known)

    def taught_map(self, lesson: Lesson) -> TaughtMap:
        """Fit a lesson, and return its scores on this slide. The last one is kept."""
        table = self.cell_table()
        key = table, lesson.fingerprint
        return self._store.memo.get(
            "taught", key, lambda: TaughtMap(table, Fit(lesson, self.slide_key))
        )
