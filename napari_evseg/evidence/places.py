"""Where statements fit: at one spot, within a region, and under a query."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from napari_evseg.result.evidence import Places
from napari_evseg.result.mask import Mask
from napari_evseg.result.pyramids import Indices, cells_under, pick
from napari_evseg.result.records.frames import Point
from napari_evseg.result.regions import Regions
from napari_evseg.result.result import Result
from src_models.config import MASK_STRIDE, NO_OBJECT
from src_models.evseg.evidence.readings import Fit
from src_models.outputs import QUERY_MASK_STRIDE, as_fractions
from src_models.windows import Box, Floats, Pixels

_MOSTLY = 0.9


@dataclass(frozen=True)
class Spot:
    """What the model makes of one cell of tissue, whether it is tumor or not."""

    x: float
    y: float
    is_tumor: bool
    probability: float
    is_unfamiliar: bool | None
    """None if the model cannot tell."""
    positive: list[dict[str, Any]]
    """As for a `Region`. Outside the mask, none of these is shown."""
    negative: list[dict[str, Any]]
    warning: str | None


def spot_at(mask: Mask, point: Point) -> Spot | None:
    """Return the evidence at a point of the slide.

    It is None on glass, where nothing was segmented, and without calibrated statements.
    """
    places, pixel = mask.evidence.places(), Box.cell(*mask.frame.pixel_at(point)) & mask.grid.image
    if not places or not all(pixel.shape) or not all((cell := places.cells.at(point)).shape):
        return None
    confidence = places.confidence(cell)[0]
    if np.isnan(confidence).all():
        return None
    is_tumor, unfamiliarity = bool(mask.read(pixel).item()), places.cells.unfamiliarity(cell).item()
    probability = mask.read_probability(pixel).item() / 255
    scores = places.scorer.scores(_query_vector(mask, pixel))
    fit = places.reader_for(is_tumor=is_tumor).fit_of(confidence)
    return Spot(
        *point,
        is_tumor,
        round(probability, 4),
        None if np.isnan(unfamiliarity) else unfamiliarity > 1,
        **places.scorer.explain(scores, fit=fit, is_tumor=is_tumor),
    )


def best_spots(regions: Regions, index: int) -> dict[str, Point]:
    """Return the point of a region that each statement fits best, by the statement's text."""
    if not (places := regions.mask.evidence.places(regions.scorer)):
        return {}
    statements = places.scorer.statements
    best, spots = np.full(len(statements), -np.inf), dict[str, Point]()
    for chunk, indices in regions.indices_in.items():
        if not (is_own := indices == index).any():
            continue
        own = np.r_[False, is_own][regions.parts_in(chunk)].astype(np.int32)
        cells, pixels = places.cells.overlap(regions.mask.extent(chunk), own)
        confidence = places.confidence(cells).reshape(-1, len(statements))[pixels.indices]
        # A cell at the region's rim shows mostly something else.
        values = confidence + np.minimum(pixels.data / places.cells.pixels**2, _MOSTLY)[:, None]
        values = np.nan_to_num(values, nan=-np.inf)
        for at in np.flatnonzero(values.max(0) > best).tolist():
            row, column = divmod(int(pixels.indices[values[:, at].argmax()]), cells.shape[1])
            best[at] = values[:, at].max()
            spots[statements[at].text] = places.cells.centre_of(
                cells.top + row, cells.left + column
            )
    return spots


@dataclass(frozen=True, eq=False)
class UnderWindow:
    """The statements' confidences under one window, on the grid of its queries' masks."""

    places: Places
    confidence: Floats
    rows: Indices
    columns: Indices
    """The cell under each row and each column of that grid."""

    @classmethod
    def of(cls, result: Result, extent: Box) -> Self | None:
        """Judge the statements under a window. Returns None if they are not calibrated."""
        if not (places := result.evidence.places()):
            return None
        cells = cells_under(extent, 1, places.cells.pixels, places.cells.whole.shape)
        rows, columns = (along[::MASK_STRIDE] for along in cells)
        return cls(places, pick(places.confidence, rows, columns), rows, columns)

    def fit_of(self, mask: Pixels, *, is_tumor: bool) -> Fit:
        """Return how the statements fit the area of a query's mask, which runs from 0 to 255."""
        reader = self.places.reader_for(is_tumor=is_tumor)
        return reader.fit_of(self.confidence[self._inside(mask)])

    def best_spots(self, mask: Pixels) -> dict[str, Point]:
        """Return the point of a query's mask that each statement fits best, by its text."""
        values = np.nan_to_num(self.confidence) + self._inside(mask)[..., None]
        best = np.divmod(values.reshape(-1, values.shape[-1]).argmax(0), values.shape[1])
        return {
            statement.text: self.places.cells.centre_of(self.rows[y], self.columns[x])
            for statement, y, x in zip(self.places.scorer.statements, *best, strict=True)
        }

    def _inside(self, mask: Pixels) -> NDArray[np.bool_]:
        return mask[: len(self.rows), : len(self.columns)] > 127


def _query_vector(mask: Mask, pixel: Box) -> Floats:
    """Return the vector of the stored query that draws most of a pixel."""
    grid = mask.grid
    window = Box.cell(*grid.nearest(pixel.top + 0.5, pixel.left + 0.5))
    outputs, extent = mask.evidence.queries(window)[0, 0], grid.extent(window)
    row, column = (span.start // QUERY_MASK_STRIDE for span in pixel.within(extent))
    claims = outputs["classes"][:, :NO_OBJECT].sum(-1) * as_fractions(
        outputs["masks"][:, row, column]
    )
    return np.asarray(outputs["vectors"][claims.argmax()], np.float32)
