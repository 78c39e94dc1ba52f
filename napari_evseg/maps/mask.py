"""The tumor mask as a function of the probability, a threshold and the corrections."""

import numpy as np
from numpy.typing import NDArray

from napari_evseg.store import ngff
from napari_evseg.store.classes import TUMOR, UNLABELLED
from napari_evseg.store.faults import RESTORE, Damaged
from napari_evseg.store.log import Corrections
from napari_evseg.store.store import Store, chunk_name
from src_models.errors import EvsegError
from src_models.windows import Box, Pixels, is_tumor

Cell = tuple[int, int]
"""The row and column of a chunk."""


def tumor_in(
    store: Store, box: Box, threshold: float, corrections: Corrections
) -> NDArray[np.bool_]:
    """Compute a box of the mask: the probability at a threshold, with the corrections on top."""
    mask = is_tumor(store.read(store.pyramids[ngff.PROBABILITY][0], box), threshold)
    if corrections.touches(box, store.frame.downsample):
        labels = corrections.draw(box, store.frame.downsample)
        mask = np.where(labels == UNLABELLED, mask, labels == TUMOR)
    return mask


class Mask:
    """The finest level of a result's mask, at one threshold and one revision of the corrections.

    It is read from disk if the stored mask shows just those. Otherwise it is computed as it is
    read, and nothing is written.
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
        self.lesson, self.legend = self.derivation.lesson, self.derivation.legend

    def cells(self) -> list[Cell]:
        """The chunks that may hold tumor, row by row."""
        store, source = self.store, ngff.TUMOR if self.is_stored else ngff.PROBABILITY
        return [
            cell
            for cell in store.grid.image.coarsened(ngff.CHUNK).cells()
            if store.has_chunk(chunk_name(source, 0, *cell))
            or (
                not self.is_stored
                and self.corrections.touches(self.extent(cell), store.frame.downsample)
            )
        ]

    def extent(self, cell: Cell) -> Box:
        """The pixels of one chunk."""
        return Box.cell(*cell).scaled(ngff.CHUNK) & self.store.grid.image

    def read(self, box: Box) -> NDArray[np.bool_]:
        if self.is_stored:
            return self.store.read(self.store.pyramids[ngff.TUMOR][0], box).view(bool)
        return tumor_in(self.store, box, self.threshold, self.corrections)

    def read_classes(self, box: Box) -> Pixels:
        """The codes of `legend` in a box. They are Tumor just where `read` is true."""
        return self.store.read(self.store.pyramids[ngff.TISSUE_CLASSES][0], box)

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
