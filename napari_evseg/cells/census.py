"""A result's nuclei as cells of one mask, and their numbers within any shape.

Where fields were left uncounted, a lattice of probes is classed and tallied just as the nuclei are.
It tells how much of a shape, and of which part of the mask, was seen and how much was not.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import shapely
from numpy.typing import NDArray

from napari_evseg.annotations.contents import counted
from napari_evseg.cells.estimates import (
    ALL,
    CLASSES,
    UNKNOWN,
    CellCounts,
    Fallback,
    Numbers,
    estimate,
)
from napari_evseg.cells.sampling import tissue_squares
from napari_evseg.result import nuclei as stored
from napari_evseg.result import pyramids
from napari_evseg.result.errors import Damaged
from napari_evseg.result.mask import Mask
from napari_evseg.result.nuclei import FIELD_MICRONS, NUCLEUS, Kind, Nuclei, Plan
from napari_evseg.result.records.classes import TUMOR_CLASS
from napari_evseg.result.result import Result
from src_models.errors import EvsegError
from src_models.support.progress import Fractions
from src_models.windows import Pixels

CELL_RGB = dict(zip(CLASSES, [(255, 215, 0), (0, 255, 255), (255, 255, 255)], strict=True))
"""No stain has these colours."""
TUMOR, STROMA, NOT_STROMA, LEFT_OUT = range(4)
"""The parts of the mask. The last is not segmented, or is marked Ignore."""
_PROBE, _PROBES_A_SIDE = len(Kind), 8
_CLASS_OF = np.array([[1, 0, 2, 0], [1, 2, 2, 1], [1, 2, 2, 1]], np.uint8)
"""The class for each part and kind. Only an epithelial nucleus within the mask is tumor."""
_CLASSING = np.eye(len(CLASSES))[_CLASS_OF]
_NUDGE = 0.0013, 0.0007  # So that a cell on the border of two shapes lies in just one.


class NoCells(EvsegError):
    """A count was begun, but gives no numbers. The message is a warning, and names no path."""


@dataclass(frozen=True, eq=False)
class Census:
    """The cells of one mask. Get it from `take_census`."""

    plan: Plan
    side: Numbers
    """A field's width and height in level-0 pixels."""
    weights: stored.Weights
    """They are under 1 for the fields that were not counted."""
    points: Nuclei
    """The nuclei and the probes that count, field by field."""
    parts: Pixels
    unreadable_fields: int

    @property
    def is_sample(self) -> bool:
        return bool((self.weights < 0).any())

    @property
    def source(self) -> str:
        return "imported" if self.plan.imported else "sample" if self.is_sample else "all"

    @property
    def warnings(self) -> list[str]:
        fields = counted(self.unreadable_fields, "field{s}")
        lost = [f"The cells of {fields} could not be read, and are estimated."]
        return [*self.plan.warnings, *(lost if self.unreadable_fields else ())]

    @property
    def counted_percent(self) -> float:
        """The share of the fields with tissue that were counted."""
        return round(100 * float((self.weights > 0).sum() / np.count_nonzero(self.weights)), 1)

    def origin(self) -> str:
        """Say in a sentence where the cells come from."""
        cells = counted(int((self.points["kind"] != _PROBE).sum()), "cell{s}")
        if self.plan.imported:
            return f"{cells} from {self.plan.imported}."
        if not self.is_sample:
            return f"{cells} were counted, in all of the tissue."
        return (
            f"{cells} were counted, in a sample of {self.counted_percent:.3g}% of the tissue. "
            "Brackets hold 95% intervals."
        )

    def method(self) -> str:
        """Say how the cells were counted, as a paper's methods do."""
        if self.plan.imported:
            return "Cells were imported, and counted as tumor only within the mask."
        where = "in all of the tissue"
        if self.is_sample:
            where = (
                f"in a stratified random sample of {FIELD_MICRONS} µm fields, from which totals "
                "and 95% intervals were estimated"
            )
        return (
            "Nuclei were classed as lymphocyte, epithelial or stromal by a U-Net trained on "
            f"BRCA-M2C (Abousamra et al., 2021), {where}; epithelial nuclei within the mask "
            "counted as tumor cells."
        )

    def as_json(self, on_slide: CellCounts | None) -> dict[str, Any]:
        """Return where the cells come from, and the whole slide's numbers."""
        return {
            "source": self.source,
            "counted_tissue_percent": self.counted_percent,
            **(on_slide or UNKNOWN).as_json(),
        }

    def cells(self) -> tuple[NDArray[np.float32], Pixels]:
        """Return each cell's x and y in level-0 pixels, and its index in `CLASSES`."""
        is_cell = self.points["kind"] != _PROBE
        x, y, kind = (self.points[key][is_cell] for key in ("x", "y", "kind"))
        return np.column_stack([x, y]), _CLASS_OF[self.parts[is_cell], kind]

    def within(
        self,
        shape: shapely.Geometry | None,
        tissue_mm2: float | None,
        tumor_mm2: float | None,
        *,
        only_stroma: bool = False,
    ) -> CellCounts | None:
        """Count in a shape of level-0 pixels, or on the whole slide.

        It returns None if the shape is not segmented, or if the sample has too little of it.
        """
        if tissue_mm2 is None:
            return None
        fields, tally = (slice(None), self._tally) if shape is None else self._tally_in(shape)
        if only_stroma:
            tally = tally * (np.arange(LEFT_OUT) == STROMA)[:, None]
        cells = np.einsum("fpk,pkc->fpc", tally[..., :_PROBE], _CLASSING)
        weights = self.weights.flat[self._fields[fields]]
        found = estimate(cells, tally[..., _PROBE], weights, self._fallback, bool(tumor_mm2))
        if not found:
            return None
        counts = dict(zip((*CLASSES, ALL), found[0], strict=True))
        unknown = {} if self.plan.has_classes else {"lymphocyte": None}
        return CellCounts({**counts, **unknown}, found[1], tissue_mm2)

    @cached_property
    def _fields(self) -> NDArray[np.intp]:
        return np.flatnonzero(self.weights)

    @cached_property
    def _starts(self) -> NDArray[np.intp]:
        """Where the points of each field begin, and where the last one's end."""
        return np.append(self.points["field"].searchsorted(self._fields), len(self.points))

    @cached_property
    def _tally(self) -> NDArray[np.intp]:
        """The points by field, part and kind."""
        owners = np.repeat(np.arange(len(self._fields)), np.diff(self._starts))
        return _tallied(owners, self.parts, self.points["kind"], len(self._fields))

    @cached_property
    def _squares(self) -> shapely.STRtree:
        corners = np.argwhere(self.weights)[:, ::-1] * self.side
        return shapely.STRtree(shapely.box(*(corners - 1).T, *(corners + self.side + 1).T))

    def _tally_in(self, shape: shapely.Geometry) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        """Tally the fields that a shape touches. Only those on its edge are taken apart."""
        shapely.prepare(shape)
        fields = self._squares.query(shape, "intersects")
        is_cut = ~shapely.contains_properly(shape, self._squares.geometries[fields])
        cut, tally = fields[is_cut], self._tally[fields]
        lengths = self._starts[cut + 1] - self._starts[cut]
        owners = np.repeat(np.arange(len(cut)), lengths)
        at = np.arange(len(owners)) + (self._starts[cut + 1] - lengths.cumsum())[owners]
        x, y = (self.points[key][at] + np.float64(by) for key, by in zip("xy", _NUDGE, strict=True))
        inside = shapely.contains_xy(shape, x, y)
        at = at[inside]
        tally[is_cut] = _tallied(owners[inside], self.parts[at], self.points["kind"][at], len(cut))
        return fields, tally

    @cached_property
    def _fallback(self) -> Fallback:
        """The slide's densities, with a spread that reaches its most crowded fields."""
        weights = self.weights.flat[self._fields].clip(0)
        totals = np.tensordot(weights, self._tally, 1).astype(float)
        totals[totals[:, _PROBE] < _PROBES_A_SIDE**2] = totals.sum(0)
        density = totals[:, :_PROBE] / np.maximum(totals[:, _PROBE:], 1)
        crowded = self._tally[..., :_PROBE].sum(1).max(0, initial=1) / _PROBES_A_SIDE**2
        spread = crowded / 2 @ _CLASSING
        spread[TUMOR, 0] = max(spread[TUMOR, 0], 0.5)  # A nest may hold a cell for each probe.
        return Fallback(np.einsum("pk,pkc->pc", density, _CLASSING), spread)


def take_census(
    result: Result, mask: Mask, not_stroma: Collection[int] = ()
) -> Fractions[Census | None]:
    """Class a result's nuclei by a mask. Returns None if it has none, and raises `NoCells`.

    `not_stroma` holds the codes of the tissue classes that are left out of the stroma.
    """
    store = result.nuclei
    try:
        if not (plan := store.read_plan()):
            return None
        weights = store.weights(plan)
    except Damaged as error:
        raise NoCells(
            "The cells' files are damaged, so their numbers are left out. Count them again with "
            "`evseg cells --fresh`."
        ) from error
    states, found = np.zeros(weights.shape, np.uint8), []
    for tile in store.tiles:
        states[tile.slices], nuclei = store.read_tile(plan, tile)
        found.append(nuclei)
    if not states[weights > 0].all() or (
        not plan.imported and tissue_squares(result)[weights == 0].any()
    ):
        remedy = "Import them again" if plan.imported else "Count again to go on"
        raise NoCells(
            "The count of cells is unfinished or has lost files, so its numbers are left out. "
            f"{remedy}."
        )
    # A kill may have come between a tile and the plan that tells of it.
    weights[(states == stored.COUNTED) & (weights < 1)] = 1
    weights[is_unreadable := states == stored.UNREADABLE] = stored.NOT_DRAWN
    if (weights < 0).any():
        found.append(_probes(weights, store.side))
    points = np.concatenate(found)
    del found
    parts = yield from _parts_under(mask, points, list(not_stroma))
    kept = np.flatnonzero(parts != LEFT_OUT)
    kept = kept[points["field"][kept].argsort(kind="stable")]
    return Census(plan, store.side, weights, points[kept], parts[kept], int(is_unreadable.sum()))


def _probes(weights: stored.Weights, side: Numbers) -> Nuclei:
    rows, columns = weights.nonzero()
    down, across = (np.indices((_PROBES_A_SIDE,) * 2).reshape(2, -1) + 0.5) / _PROBES_A_SIDE
    probes = np.empty((len(rows), len(down)), NUCLEUS)
    probes["field"], probes["kind"] = np.flatnonzero(weights)[:, None], _PROBE
    probes["x"] = (columns[:, None] + across) * side[0]
    probes["y"] = (rows[:, None] + down) * side[1]
    return probes.ravel()


def _parts_under(mask: Mask, points: Nuclei, not_stroma: Sequence[int]) -> Fractions[Pixels]:
    """Look up each point in the mask. Probes count only on tissue, and nuclei beside it too."""
    rows, columns = (
        np.minimum(points[key] / np.float32(scale), size - 1).astype(np.int32)
        for key, scale, size in zip("yx", mask.frame.downsample, mask.shapes[0], strict=True)
    )
    parts, slide = np.empty(len(points), np.uint8), mask.provenance.slide
    for strip in mask.grid.image.cut(pyramids.CHUNK, mask.grid.width):
        in_strip = np.flatnonzero((rows >= strip.top) & (rows < strip.bottom))
        chunks = columns[in_strip] // pyramids.CHUNK
        for chunk in np.unique(chunks).tolist():
            at, box = in_strip[chunks == chunk], mask.extent((strip.top // pyramids.CHUNK, chunk))
            places = rows[at] - box.top, columns[at] - box.left
            codes, ground = (
                mask.read_classes(box)[places],
                mask.tissue.ground(mask.corrections, box),
            )
            part = np.where(np.isin(codes, not_stroma), NOT_STROMA, STROMA)
            part[(points["kind"][at] == _PROBE) & ~ground.tissue[places]] = LEFT_OUT
            for flags in (ground.unsegmented, ground.ignored):
                if flags is not None:
                    part[flags[places]] = LEFT_OUT
            parts[at] = np.where(codes == TUMOR_CLASS.code, TUMOR, part)
        yield strip.bottom / mask.grid.height
    parts[(points["x"] >= slide.width) | (points["y"] >= slide.height)] = LEFT_OUT
    return parts


def _tallied(
    owners: NDArray[np.intp], parts: Pixels, kinds: Pixels, count: int
) -> NDArray[np.intp]:
    shape = count, LEFT_OUT, _PROBE + 1
    places = owners * (shape[1] * shape[2]) + (parts * shape[2] + kinds)
    return np.bincount(places, minlength=np.prod(shape)).reshape(shape)
