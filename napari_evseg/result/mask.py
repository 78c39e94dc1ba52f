"""The tumor mask as a function of the probability, a threshold, a lesson and the marks."""

from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from napari_evseg.result import ngff
from napari_evseg.result.composing import Composer
from napari_evseg.result.errors import RESTORE, Damaged
from napari_evseg.result.log import Corrections
from napari_evseg.result.provenance import LessonNote
from napari_evseg.result.store.store import Store, chunk_name
from src_models.errors import EvsegError
from src_models.windows import Box, Pixels

Cell = tuple[int, int]
"""The row and column of a chunk."""


class Mask:
    """The finest level of a result's mask, at one threshold and one revision of the corrections.

    The revision also says which lesson holds. The mask is read from disk if the stored one shows
    just those. Otherwise it is computed as it is read, and nothing is written.
    """

    def __init__(
        self, store: Store, threshold: float | None = None, revision: int | None = None
    ) -> None:
        self.store, self.derivation = store, store.derivation
        self.threshold = threshold or self.derivation.threshold
        self.corrections = store.log.read()
        if revision is not None:
            self.corrections = Corrections(self.corrections.entries[:revision])
        shown = self.derivation.threshold, self.derivation.corrections_revision
        self.is_stored = (self.threshold, self.corrections.revision) == shown
        self.composer = Composer(store, self.threshold, self.corrections)
        self.legend = self.composer.legend
        """The classes that `read_classes` gives. It is empty if there are none."""

    @cached_property
    def lesson(self) -> LessonNote | None:
        """The lesson that shapes this mask."""
        if self.is_stored:
            return self.derivation.lesson
        return lesson.note if (lesson := self.composer.lesson) else None

    def cells(self) -> list[Cell]:
        """The chunks that may hold tumor, row by row."""
        return list(
            filter(self._may_hold_tumor, self.store.grid.image.coarsened(ngff.CHUNK).cells())
        )

    def extent(self, cell: Cell) -> Box:
        """The pixels of one chunk."""
        return Box.cell(*cell).scaled(ngff.CHUNK) & self.store.grid.image

    def read(self, box: Box) -> NDArray[np.bool_]:
        if self.is_stored:
            return self.store.read(self.store.pyramids[ngff.TUMOR][0], box).view(bool)
        return self.composer.compose(box, with_classes=False).tumor

    def read_classes(self, box: Box) -> Pixels:
        """The codes of `legend` in a box. They are Tumor just where `read` is true."""
        if self.is_stored and self.legend:
            return self.store.read(self.store.pyramids[ngff.TISSUE_CLASSES][0], box)
        tumor, classes, _ = self.composer.compose(box)
        return tumor.view(np.uint8) if classes is None else classes

    def check_unchanged(self) -> None:
        """Raise if the stored mask has been drawn again since this object was made."""
        if self.store.derivation != self.derivation:
            raise EvsegError(f"{self.store.path}: its mask changed meanwhile. Try again.")

    def check_complete(self, tumor_pixels: int) -> None:
        """Raise if a count of all tumor pixels is not the stored one, as when a chunk is lost."""
        is_settled = self.derivation.whole and self.store.derivation == self.derivation
        if self.is_stored and is_settled and tumor_pixels != self.derivation.tumor_pixels:
            raise Damaged(
                f"{self.store.path}: is damaged (a part of its mask is missing). {RESTORE}"
            )

    def _may_hold_tumor(self, cell: Cell) -> bool:
        store, box = self.store, self.extent(cell)
        if self.is_stored:
            return store.has_chunk(chunk_name(ngff.TUMOR, 0, *cell))
        return (
            store.has_chunk(chunk_name(ngff.PROBABILITY, 0, *cell))
            or self.corrections.touches(box, store.frame.downsample)
            or self.composer.may_hold_tissue(box)
        )
