"""Evidence at close range: of one spot, under one query, and where a region fits best."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from napari_evseg.result.mask import Mask
from napari_evseg.result.pyramids import cells_under, pick
from napari_evseg.result.records.frames import Point
from napari_evseg.result.regions import Regions
from napari_evseg.result.result import Result
from src_models.config import MASK_STRIDE, NO_OBJECT
from src_models.evseg.evidence.readings import Fit, Reader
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
    """None on glass, where nothing was segmented, and for a model with no evidence by place."""
    places, pixel = mask.evidence.places(), Box.cell(*mask.frame.pixel_at(point)) & mask.grid.image
    if not places or not all(pixel.shape) or not all((cell := places.cells.at(point)).shape):
        return None
    confidence = places.confidence(cell)[0]
    if np.isnan(confidence).all():
        return None
    is_tumor, unfamiliarity = bool(mask.read(pixel).item()), places.cells.unfamiliarity(cell).item()
    probability = mask.read_probability(pixel).item() / 255
    scores, fit = places.scorer.scores(_query_vector(mask, pixel)), places.reader.fit_of(confidence)
    return Spot(
        *point,
        is_tumor,
        round(probability, 4),
        None if np.isnan(unfamiliarity) else unfamiliarity > 1,
        **places.scorer.explain(scores, fit=fit, is_tumor=is_tumor),
    )


def best_spots(regions: Regions, index: int) -> dict[str, Point]:
    """For the text of each statement, the place in a region where it fits best."""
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

    reader: Reader
    confidence: Floats

    @classmethod
    def of(cls, result: Result, extent: Box) -> Self | None:
        if not (places := result.evidence.places()):
            return None
        rows, columns = cells_under(extent, 1, places.cells.pixels, places.cells.whole.shape)
        confidence = pick(places.confidence, rows[::MASK_STRIDE], columns[::MASK_STRIDE])
        return cls(places.reader, confidence)

    def fit_of(self, mask: Pixels) -> Fit:
        """How the statements fit the area that a query draws, given its mask from 0 to 255."""
        rows, columns = self.confidence.shape[:2]
        return self.reader.fit_of(self.confidence[mask[:rows, :columns] > 127])


def _query_vector(mask: Mask, pixel: Box) -> Floats:
    """The vector of the stored query that draws most of a pixel."""
    grid = mask.grid
    window = Box.cell(*grid.nearest(pixel.top + 0.5, pixel.left + 0.5))
    outputs, extent = mask.evidence.queries(window)[0, 0], grid.extent(window)
    row, column = (span.start // QUERY_MASK_STRIDE for span in pixel.within(extent))
    claims = outputs["classes"][:, :NO_OBJECT].sum(-1) * as_fractions(
        outputs["masks"][:, row, column]
    )
    return np.asarray(outputs["vectors"][claims.argmax()], np.float32)
