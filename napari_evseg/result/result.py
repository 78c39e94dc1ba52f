"""A result, as programs and the viewer read it."""

import hashlib
import os
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import dask.array as da
import numpy as np

from napari_evseg.result import legacy, pyramids
from napari_evseg.result import warnings as wording
from napari_evseg.result.damage import can_mend, is_primary, lost_files, mend
from napari_evseg.result.drawing.deriving import is_stale, refresh
from napari_evseg.result.editing import Editor
from napari_evseg.result.errors import Busy, Damaged
from napari_evseg.result.evidence import Evidence
from napari_evseg.result.features import Familiarity, FeatureMap, TissueScores
from napari_evseg.result.lessons.learner import Learner
from napari_evseg.result.mask import Mask
from napari_evseg.result.nuclei import NucleusStore
from napari_evseg.result.opening import locked, open_store
from napari_evseg.result.records.corrections import Corrections
from napari_evseg.result.records.frames import Point
from napari_evseg.result.records.provenance import Derivation, LessonNote
from napari_evseg.result.records.status import Status
from napari_evseg.result.records.windows import State, has_outputs
from napari_evseg.result.region_finding import find_regions
from napari_evseg.result.regions import Regions
from napari_evseg.result.store import layout
from napari_evseg.result.store.store import Store, chunk_name
from napari_evseg.result.tissue import ALL_IGNORED, Tissue
from napari_evseg.slides.example.mark import TITLE
from napari_evseg.slides.slide import Slide
from napari_evseg.slides.tiles import TileCache, TiledArray, release_freed_memory
from napari_evseg.slides.tissue import BLURRED_PERCENT
from src_models.errors import EvsegError
from src_models.support.progress import outcome
from src_models.windows import Box, Pixels

CACHE_BYTES, _MARKS_CACHE_BYTES = 192 * 2**20, 64 * 2**20
MARKS_TILE = 1024
"""Marks are drawn and cached in tiles of this side."""


class ClassMap:
    """Each pixel's tissue class, on the grid of the mask. Get it from `Result.classes`.

    Attributes
    ----------
    legend : tuple of TissueClass
        Each class's `code`, `name` and `rgb`. Code 1 is Tumor, just where the mask is, and 2 is
        Other: tissue of no named class. 0 is glass, not segmented or ignored.
    areas_mm2 : dict
        Each class's area in square millimetres, by its name.
    levels : list of dask.array.Array
        The codes as a pyramid, finest first.
    """

    def __init__(self, store: Store, derivation: Derivation, levels: list[da.Array]) -> None:
        self._store, self.legend, self.levels = store, derivation.legend, levels
        self.areas_mm2 = {
            kind.name: pixels * store.frame.pixel_area_mm2
            for kind, pixels in zip(self.legend, derivation.class_pixels, strict=True)
        }

    def read(self, box: Box, level: int = 0) -> Pixels:
        """Read the codes in a box of one level. It is quicker than computing a dask array."""
        return self._store.read_pixels(pyramids.TISSUE_CLASSES, box, level)


class Result:
    """A segmented slide: its tumor mask, probability, regions and areas.

    Get one from `segment` or `open_result`. It reads its folder on demand, so it follows a run
    that is still writing, and it needs neither the slide nor the model.

    Attributes
    ----------
    path : pathlib.Path
        The result's OME-Zarr folder.
    mpp : float
        Microns per pixel at level 0 of the result's pyramids. This is the model's resolution,
        and not the slide's.
    frame : MaskFrame
        Converts between (x, y) in level-0 pixels of the slide and (row, column) at level 0 of
        the result, with `to_mask` and `to_slide`.
    provenance : Provenance
        The `slide`, `model` and `settings` that the result was made from.

    Notes
    -----
    `mask`, `probability`, `coverage` and `corrections` are pyramids: lists of lazy dask arrays
    (row, column) of uint8, finest first. They all start at the slide's top left corner, and level
    `n` has `mpp * 2**n` microns per pixel. Points and boxes, such as those of `regions`, are x and
    y in level-0 pixels of the slide.

    Examples
    --------
    >>> result = evseg.open_result("case.ome.zarr")
    >>> percent = 100 * result.tumor_area_mm2 / result.tissue_area_mm2
    >>> overview = result.mask[-1].compute()
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self._store = store = open_store(path)
        self.provenance, self.frame, self.mpp = store.provenance, store.frame, store.frame.mpp
        self.grid = store.grid
        """The model's windows, over level 0 of the pyramids."""
        self.shapes = store.shapes
        """The height and width of each level of the pyramids."""
        self.tissue, self.editor = Tissue(store), Editor(store)
        self.learner, self.evidence = Learner(store), Evidence(store)
        self.nuclei = NucleusStore(path, self.provenance.slide)
        self._cache, self.marks_cache = TileCache(CACHE_BYTES), TileCache(_MARKS_CACHE_BYTES)
        self._lost: set[str] = set()
        self._verifying = threading.Lock()

    @property
    def mask(self) -> list[da.Array]:
        """The tumor mask as a pyramid: 1 on tumor and 0 elsewhere.

        It is the probability at `threshold`, with the corrections on top. A 0 means no tumor only
        where `coverage` is 1.
        """
        return self._pyramid(pyramids.TUMOR)

    @property
    def probability(self) -> list[da.Array]:
        """The model's tumor probability as a pyramid, from 0 to 255 for 0 to 1.

        Corrections never change it. It is 0 on glass that was skipped, and where `coverage` is
        not 1.
        """
        return self._pyramid(pyramids.PROBABILITY)

    @property
    def coverage(self) -> list[da.Array]:
        """What was segmented, as a pyramid: 0 not looked at, 1 segmented, 2 unreadable."""
        return self._pyramid(pyramids.COVERAGE)

    @property
    def corrections(self) -> list[da.Array]:
        """What a person marked, as a pyramid: 0 nothing, 1 tumor, 2 not tumor, 3 to ignore."""
        return self.lazy_pyramid(self._marks, MARKS_TILE)

    @property
    def classes(self) -> ClassMap | None:
        """The model's tissue classes, and the marked or taught. None if there is only tumor.

        The map has their `legend` (each with `code`, `name` and `rgb`), their `areas_mm2` by name,
        and `levels`, a pyramid of codes like `mask`.
        """
        if not (derivation := self.derivation).legend:
            return None
        return ClassMap(self._store, derivation, self._pyramid(pyramids.TISSUE_CLASSES))

    @property
    def lesson(self) -> LessonNote | None:
        """The lesson that shaped `mask`, or None if nothing was taught.

        It has a `name` and a `fingerprint`, and counts the `marks` and `slides` that taught it.
        """
        return self.derivation.lesson

    @property
    def version(self) -> str:
        """A short text that changes whenever the mask, the marks, the classes or the lesson do."""
        last = [entry.id for entry in self.read_log().entries[-1:]]
        return hashlib.sha256(repr((self.derivation, last)).encode()).hexdigest()[:16]

    @property
    def threshold(self) -> float:
        """The probability, between 0 and 1, above which `mask` shows tumor."""
        return self.derivation.threshold

    @property
    def tumor_area_mm2(self) -> float:
        """The area of `mask` in square millimetres, corrections included."""
        return self.derivation.tumor_pixels * self.frame.pixel_area_mm2

    @property
    def tissue_area_mm2(self) -> float:
        """The area of the segmented tissue in square millimetres, tumor included.

        Glass, ink and the areas marked to ignore do not count.
        """
        return self.tissue.area_mm2()

    @property
    def unreadable_area_mm2(self) -> float:
        """The area of the slide that could not be decoded, in square millimetres."""
        return self.derivation.unreadable_pixels * self.frame.pixel_area_mm2

    @property
    def finished(self) -> bool:
        """Whether the whole slide has been looked at. If not, `segment` goes on with it."""
        return not (self._store.read_states() == State.PENDING).any()

    @property
    def unreadable_windows(self) -> int:
        """How many of the model's windows held pixels that could not be decoded."""
        return int((self._store.read_states() == State.UNREADABLE).sum())

    @property
    def features(self) -> FeatureMap | None:
        """What the model saw in each cell of tissue, as a vector. None if it gives no features.

        The map's `read()` gives `values` (row, column, 64) and which cells are `present`. Cells are
        `cell_microns` wide, and start at the slide's top left corner.
        """
        return FeatureMap(self._store) if self.provenance.model.feature_side else None

    @property
    def unfamiliarity(self) -> TissueScores | None:
        """How unlike the model's training data the tissue is. None if the model cannot tell.

        Its `values` are (row, column) in cells of 32 microns from the slide's top left corner.
        Above 1 is unfamiliar, and NaN was not judged.
        """
        can_tell = self.provenance.model.knows_familiarity
        return Familiarity(self._store).of_tissue() if can_tell else None

    @property
    def unfamiliar_percent(self) -> float | None:
        """The share of the segmented tissue that is unfamiliar to the model, from 0 to 100.

        It is None if the model cannot tell, or has seen too little tissue.
        """
        return scores.percent if (scores := self.unfamiliarity) else None

    @property
    def likely_mpp(self) -> float | None:
        """The slide's microns per level-0 pixel as the size of its nuclei suggests them.

        It is None if the stated resolution fits the nuclei, or if the model cannot tell.
        """
        can_tell = self.provenance.model.knows_familiarity
        return Familiarity(self._store).likely_mpp() if can_tell else None

    @property
    def damage(self) -> list[str]:
        """The parts of the result, in words, that have lost files which could not be rebuilt."""
        return wording.parts_of(self._lost | self._store.files.refused)

    @property
    def status(self) -> Status:
        """`complete`, or what keeps the result from being that.

        This is any of `damaged`, `unfinished` and `partly unreadable`, joined by ` and `.
        """
        unfinished = unreadable = False
        with suppress(Damaged):
            unfinished, unreadable = not self.finished, bool(self.unreadable_windows)
        return Status.of(damaged=bool(self.damage), unfinished=unfinished, unreadable=unreadable)

    @property
    def warnings(self) -> list[str]:
        """What to know before trusting the numbers, as sentences. The most serious come first."""
        found = [wording.damage_warning(damage)] if (damage := self.damage) else []
        # A check that needs a lost file is left out, and the warning of damage stands for it.
        with suppress(Damaged):
            if not self.finished:
                found.append(wording.UNFINISHED)
            if self.unreadable_windows:
                found.append(wording.unreadable_warning(self.unreadable_area_mm2))
        with suppress(Damaged):
            if self.tissue.is_all_ignored():
                found.append(ALL_IGNORED)
        if (blurred := self.provenance.blurred_percent) >= BLURRED_PERCENT:
            found.append(wording.blur_warning(blurred))
        with suppress(Damaged):
            if (likely := self.likely_mpp) is not None:
                found.append(wording.resolution_warning(self.provenance.slide.mpp, likely))
        with suppress(Damaged):
            if (percent := self.unfamiliar_percent or 0) >= wording.UNFAMILIAR_PERCENT:
                found.append(wording.unfamiliar_warning(percent))
        with suppress(Damaged):
            if not damage:
                areas = self.tumor_area_mm2, self.tissue_area_mm2
                found += wording.unsure_warnings(self.mask_at(), *areas)
        with suppress(Damaged):
            if (lesson := self.derivation.lesson) and lesson.guessed:
                found.append(wording.guess_warning(lesson.guessed))
        return [*found, *self.provenance.slide.notes]

    def regions(self) -> Regions:
        """Find the connected parts of the mask, with the evidence for each if the model gives any.

        Returns
        -------
        Regions
            A sequence of `Region`, largest first. Areas are in square millimetres, and boxes are
            x0, y0, x1, y1 in level-0 pixels of the slide. Ids change with the threshold and with
            corrections.
        """
        self._mend()
        return outcome(find_regions(self.mask_at()))

    def set_threshold(self, threshold: float) -> None:
        """Draw the mask again from the stored probability, and save it. Corrections stay.

        Parameters
        ----------
        threshold : float
            The probability above which a pixel is tumor, between 0 and 1, both excluded.

        Raises
        ------
        EvsegError
            If the threshold is out of range, the folder is read-only, or another program is
            writing the result.
        """
        check_threshold(self.path, threshold)
        self._mend()
        with locked(self.path) as store:
            refresh(store, threshold)

    def verify(self, *, thorough: bool = False) -> frozenset[str]:
        """Look for lost files, and rebuild those that follow from the others.

        What cannot be rebuilt then shows in `damage`, `status` and `warnings`.

        Parameters
        ----------
        thorough : bool, default False
            Read every file to its end, and do not only compare its size.

        Returns
        -------
        frozenset of str
            The files that were rebuilt, by their paths within the result.
        """
        rebuilt = self._mend(thorough=thorough)
        self.read_log()
        _ = self.derivation
        try:
            self.refresh()
        except EvsegError:
            if not self.damage:
                raise
        return rebuilt

    def refresh(self) -> None:
        """Bring the stored mask up to date after an edit or a crash.

        It does nothing while another program is writing the result, since that one does it.
        """
        try:
            self._draw_if_stale()
        except Damaged:
            self._mend()
            self._draw_if_stale()

    def release(self) -> None:
        """Free the cached chunks and the parsed corrections.

        The result and its arrays stay usable, and read from disk again. A result holds no open
        file, so it need not be closed.
        """
        self._cache.clear()
        self.marks_cache.clear()
        self._store.release()
        release_freed_memory()

    def check_segmented_at(self, x: float, y: float) -> None:
        """Make sure that the mask has an answer at a point, so that a 0 there means no tumor.

        Parameters
        ----------
        x, y : float
            The point, in level-0 pixels of the slide.

        Raises
        ------
        EvsegError
            If the point lies outside the slide, or was neither segmented nor marked by a person.
        """
        slide, grid = self.provenance.slide, self.grid
        if not (0 <= x < slide.width and 0 <= y < slide.height):
            raise EvsegError(
                f"{self.path}: {x:g},{y:g} lies outside the slide. "
                f"Give X,Y within {slide.width} x {slide.height} pixels."
            )
        row, column = self.frame.pixel_at(Point(x, y))
        row, column = min(row, grid.height - 1), min(column, grid.width - 1)
        is_drawn = self.read_log().draw(Box.cell(row, column), self.frame.downsample).any()
        if not is_drawn and self.coverage[0][row, column].compute() != pyramids.SEGMENTED:
            raise EvsegError(
                f"{self.path}: {x:g},{y:g} has not been segmented, or could not be read. "
                "Segment the slide again to go on."
            )

    def summary(self, tumor_area_mm2: float | None = None) -> str:
        """Say in a sentence or two how much tumor was found, and what is missing.

        Parameters
        ----------
        tumor_area_mm2 : float, optional
            The area to state in place of the mask's own, in square millimetres. An export that
            leaves out small regions gives its own.

        Returns
        -------
        str
        """
        sentences = [self._findings(tumor_area_mm2)]
        if self.provenance.slide.is_example:
            sentences.insert(0, f"{TITLE.capitalize()}.")
        if self.damage:
            sentences.append("The result is damaged.")
        return " ".join(sentences)

    # The rest is for the other folders of this package, and is not in the manual.

    @property
    def derivation(self) -> Derivation:
        """What the stored mask shows now: its threshold, revision, lesson and pixel counts."""
        return self._store.derivation

    @property
    def is_stale(self) -> bool:
        """Whether the stored mask is half written, or does not show all that the log holds."""
        return is_stale(self._store)

    @property
    def is_complete(self) -> bool:
        """Whether the result is finished, wholly readable and not damaged."""
        with suppress(Damaged):
            return self.finished and not (self.unreadable_windows or self.damage)
        return False

    @property
    def needs_segmenting(self) -> bool:
        """Whether `verify` has found a lost file that takes the slide or the model to make."""
        return any(map(is_primary, self._lost))

    @property
    def segmented_windows(self) -> int:
        """How many windows have been run on pixels that could all be decoded."""
        return int((self._store.read_states() == State.RUN).sum())

    def mask_at(self, threshold: float | None = None, revision: int | None = None) -> Mask:
        """Return the mask at a threshold and a revision of the log. By default, the present one."""
        return Mask(self._store, threshold, revision)

    def read(self, pyramid: str, box: Box | None = None, level: int = 0) -> Pixels:
        """Read a box of one level of a stored pyramid, or all of that level."""
        return self._store.read_pixels(pyramid, box, level)

    def read_log(self) -> Corrections:
        """Return all that the log holds now."""
        return self._store.log.read()

    def read_bed(self) -> dict[str, Any] | None:
        """Return the stored choices for the tumor bed, or None if there are none."""
        return setting.bed if (setting := legacy.bed_setting(self.path, self.read_log())) else None

    def read_runs(self) -> list[dict[str, Any]]:
        """Return the start, device, precision and batch size of each run."""
        return self._store.read_runs()

    def align(self, slide: Slide) -> Slide:
        """Return the result's slide turned as the mask is. That is nearly always `slide` itself."""
        return legacy.aligned(slide, self.provenance.slide.best_fingerprint)

    def lazy_pyramid(self, draw: Callable[[int, Box], Pixels], side: int) -> list[da.Array]:
        """Return levels like the mask's, in tiles that `draw` makes from a level and a box."""

        def tile(level: int, row: int, column: int) -> Pixels:
            box = Box.cell(row, column).scaled(side) & Box(0, 0, *self.shapes[level])
            return draw(level, box)

        return [
            TiledArray(shape, side, partial(tile, level), self).as_dask()
            for level, shape in enumerate(self.shapes)
        ]

    def _findings(self, tumor_area_mm2: float | None) -> str:
        area = self.tumor_area_mm2 if tumor_area_mm2 is None else tumor_area_mm2
        if not area and self.tissue.is_all_ignored():
            return ALL_IGNORED
        states, tissue = self._store.read_states(), self._store.read(layout.TISSUE) > 0
        if not tissue.any() and not area:
            return "No tissue was found."
        if not area and not has_outputs(states).any():
            text = "Nothing has been segmented."
        elif pending := (states[tissue] == State.PENDING).sum():
            share = int(100 * (1 - pending / tissue.sum()))
            text = f"Tumor: {area:.3f} mm² in the {share}% of the tissue that is done."
        else:
            text = f"Tumor: {area:.3f} mm²."
        if unreadable := self.unreadable_windows:
            lost = self.unreadable_area_mm2
            text += f" {lost:.3f} mm² in {unreadable} windows could not be read."
        return text

    def __repr__(self) -> str:
        return f"<Result {self.path}>"

    def _draw_if_stale(self) -> None:
        with suppress(Busy):
            if self.is_stale:
                with locked(self.path, patience=0.1) as store:
                    refresh(store)

    def _mend(self, *, thorough: bool = False) -> frozenset[str]:
        """Look for lost files, derive again what can be, and return what was."""
        store = self._store
        with self._verifying:
            lost = found = lost_files(store, thorough=thorough)
            lacks_checksums = not (
                store.inventory.is_exact or legacy.is_first_format(self.provenance)
            )
            if can_mend(lost) or (thorough and lacks_checksums):
                # Where the result is busy, read-only or full, the loss is only told.
                with suppress(EvsegError), locked(self.path) as writable:
                    store.files.refused |= mend(writable)
                lost = lost_files(store)
            self._lost, store.files.refused = lost, store.files.refused & lost
        return frozenset(found - lost)

    def _marks(self, level: int, box: Box) -> Pixels:
        scale = self.frame.at_level(level).downsample
        return self.read_log().draw_cached(box, scale, self.marks_cache)

    def _pyramid(self, name: str) -> list[da.Array]:
        return self.lazy_pyramid(partial(self._chunk, name), pyramids.CHUNK)

    def _chunk(self, name: str, level: int, box: Box) -> Pixels:
        if not self.path.is_dir():
            raise EvsegError(f"{self.path}: was moved or deleted. Open it again.")
        try:
            return self._stored_chunk(name, level, box)
        except Damaged:
            self._mend()
            return self._stored_chunk(name, level, box)

    def _stored_chunk(self, name: str, level: int, box: Box) -> Pixels:
        chunk = chunk_name(name, box, level)
        if not (version := self._store.version_of(chunk)):
            return np.broadcast_to(np.uint8(0), box.shape)
        # A running engine replaces chunks, so the cache knows them by their file's version.
        return self._cache.get((chunk, version), partial(self.read, name, box, level))


def open_result(path: str | os.PathLike[str]) -> Result:
    """Open a result, finished or not.

    What a crash or a bad copy has lost is rebuilt if it can be. `Result.status` and
    `Result.warnings` tell of the rest.

    Parameters
    ----------
    path : str or os.PathLike
        The `.ome.zarr` folder that `segment` wrote, with this release or an earlier one. It may be
        read-only.

    Returns
    -------
    Result

    Raises
    ------
    EvsegError
        If the path is no result, is of a newer format, or is too damaged to open.
    """
    result = Result(Path(path).expanduser().absolute())
    result.verify()
    return result


def check_threshold(path: object, threshold: float | None) -> None:
    """Refuse a threshold that is out of range. The error begins with `path`."""
    if threshold is not None and not 0 < threshold < 1:
        raise EvsegError(f"{path}: {threshold} is not a threshold. Give one between 0 and 1.")
