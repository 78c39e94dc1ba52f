"""The tumor mask as a function of the probability, a threshold, a lesson and the marks."""

from functools import cached_property

import numpy as np
from scipy import ndimage

from napari_evseg.result import pyramids
from napari_evseg.result.drawing.composing import Composer
from napari_evseg.result.errors import RESTORE, Damaged
from napari_evseg.result.evidence import Evidence
from napari_evseg.result.pyramids import Cell, chunks_of
from napari_evseg.result.records.classes import BACKGROUND, IGNORE, UNLABELLED
from napari_evseg.result.records.provenance import LessonNote
from napari_evseg.result.store.store import Store, chunk_name
from napari_evseg.result.tissue import Flags, Tissue
from src_models.errors import EvsegError
from src_models.windows import Box, Pixels, is_tumor

DOUBT_REACH = 0.15
"""A pixel is doubtful if moving the threshold by this much would change its side."""
_FRINGE_MICRONS, _FRINGE_STEPS = 48, 4


def is_doubtful(probability: Pixels, threshold: float) -> Flags:
    """Flag the stored probabilities that lie near the threshold."""
    lower = max(threshold - DOUBT_REACH, threshold / 2)
    upper = min(threshold + DOUBT_REACH, (1 + threshold) / 2)
    return is_tumor(probability, lower) & ~is_tumor(probability, upper)


class Mask:
    """The finest level of a result's mask, at one threshold and one revision of the corrections.

    Get it from `Result.mask_at`. The revision also says which lesson holds. The mask is read from
    disk if the stored one shows just those. Otherwise it is computed as it is read, and nothing is
    written.
    """

    def __init__(
        self, store: Store, threshold: float | None = None, revision: int | None = None
    ) -> None:
        self._store, self.derivation = store, store.derivation
        self.path, self.provenance = store.path, store.provenance
        self.grid, self.frame, self.shapes = store.grid, store.frame, store.shapes
        self.tissue, self.evidence = Tissue(store), Evidence(store)
        self.threshold = threshold or self.derivation.threshold
        self.corrections = store.log.read()
        if revision is not None:
            self.corrections = self.corrections.at_revision(revision)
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
        """List the chunks that may hold tumor, row by row."""
        boxes = filter(self._may_hold_tumor, chunks_of(self.grid.image))
        return list(map(pyramids.cell_of, boxes))

    def extent(self, cell: Cell) -> Box:
        """Return the pixels of one chunk."""
        return Box.cell(*cell).scaled(pyramids.CHUNK) & self.grid.image

    def read(self, box: Box) -> Flags:
        """Flag the tumor in a box."""
        if self.is_stored:
            return self._store.read_pixels(pyramids.TUMOR, box).view(bool)
        return self.composer.compose(box, with_classes=False).tumor

    def read_classes(self, box: Box) -> Pixels:
        """Return the codes of `legend` in a box. They are Tumor just where `read` is true."""
        if self.is_stored and self.legend:
            return self._store.read_pixels(pyramids.TISSUE_CLASSES, box)
        tumor, classes, _ = self.composer.compose(box)
        return tumor.view(np.uint8) if classes is None else classes

    def read_probability(self, box: Box) -> Pixels:
        """Return the model's probability in a box, from 0 to 255."""
        return self._store.read_pixels(pyramids.PROBABILITY, box)

    def is_judged(self, box: Box) -> Flags:
        """Flag the pixels where a 0 means no tumor, by the model's word or by a person's."""
        labels = self.corrections.draw(box, self.frame.downsample)
        is_segmented = self._store.read_pixels(pyramids.COVERAGE, box) == pyramids.SEGMENTED
        return (is_segmented & (labels != IGNORE)) | (labels == BACKGROUND)

    def near_misses(self, share: float) -> "Mask":
        """Return, as a mask of its own, the unmarked areas that reach a share of the threshold."""
        return _NearMisses(self._store, self, share)

    def doubtful_pixels(self) -> int:
        """Count the tissue that is near the threshold and that nobody has marked.

        Only the chunks that have changed since the last call are read.
        """
        store, corrections, scale = self._store, self.corrections, self.frame.downsample
        known: dict[Box, tuple[object, int]] = store.memo.get("doubt", self.threshold, dict)
        pixels = 0
        for box in chunks_of(self.grid.image):
            if not (file := store.version_of(chunk_name(pyramids.PROBABILITY, box))):
                continue
            is_marked = corrections.touches(box, scale)
            version = file, is_marked and corrections.revision
            if box not in known or known[box][0] != version:
                is_near = is_doubtful(self.read_probability(box), self.threshold)
                is_near &= self.tissue.flags(box)
                if is_marked:
                    is_near &= corrections.draw(box, scale) == UNLABELLED
                known[box] = version, int(np.count_nonzero(is_near))
            pixels += known[box][1]
        return pixels

    def check_unchanged(self) -> None:
        """Raise if the stored mask has been drawn again since this object was made."""
        if self._store.derivation != self.derivation:
            raise EvsegError(f"{self.path}: its mask changed meanwhile. Try again.")

    def check_complete(self, tumor_pixels: int) -> None:
        """Raise if a count of all tumor pixels is not the stored one, as when a chunk is lost."""
        is_settled = self.derivation.whole and self._store.derivation == self.derivation
        if self.is_stored and is_settled and tumor_pixels != self.derivation.tumor_pixels:
            raise Damaged(f"{self.path}: is damaged (a part of its mask is missing). {RESTORE}")

    def _may_hold_tumor(self, box: Box) -> bool:
        if self.is_stored:
            return self._store.has_pixels(pyramids.TUMOR, box)
        return self.composer.may_hold_labels(box)


class _NearMisses(Mask):
    """What lies just under a mask's threshold, is unmarked, and is not merely a fringe."""

    def __init__(self, store: Store, above: Mask, share: float) -> None:
        super().__init__(store, share * above.threshold, above.corrections.revision)
        self._above = above
        self._last: tuple[Box, Flags] | None = None  # Tracing reads it in tiles.

    def read(self, box: Box) -> Flags:
        flags = np.zeros(box.shape, bool)
        for cell in box.coarsened(pyramids.CHUNK).cells():
            extent = self.extent(cell)
            if not (last := self._last) or last[0] != extent:
                last = self._last = extent, self._find_in(extent)
            flags[(extent & box).within(box)] = last[1][(extent & box).within(extent)]
        return flags

    def _find_in(self, box: Box) -> Flags:
        frame, settled = self.frame, self._above.read(box)
        if self.corrections.touches(box, frame.downsample):
            settled = settled | (self.corrections.draw(box, frame.downsample) != UNLABELLED)
        under = super().read(box) & ~settled
        # On every so many pixels: a fringe lies near what is settled, and leads no further.
        step = max(1, round(_FRINGE_MICRONS / _FRINGE_STEPS / frame.mpp))
        is_near = ndimage.maximum_filter(_solid(settled[::step, ::step]), 2 * _FRINGE_STEPS + 3)
        beyond = under[::step, ::step] & ~is_near
        is_kept = ~is_near | ndimage.maximum_filter(_solid(beyond), 2 * _FRINGE_STEPS + 7)
        return under & is_kept.repeat(step, 0).repeat(step, 1)[: box.shape[0], : box.shape[1]]


def _solid(flags: Flags) -> Flags:
    """Erode specks and thin lines away."""
    return ndimage.minimum_filter(flags, 3)
