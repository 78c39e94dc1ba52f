"""How far the masks of two results of one slide agree. It is kept in the newer result's cache."""

from contextlib import suppress
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from napari_evseg.cohorts.summary import CACHE, caching
from napari_evseg.maps.mask import Mask
from napari_evseg.results.result import open_result
from src_models.errors import EvsegError
from src_models.support.progress import Fractions
from src_models.support.stored import Document
from src_models.windows import Box

_NAME = f"{CACHE}/overlap.json"


class _Kept(Document):
    mask_states: tuple[str, str]
    shared_area_mm2: float


def shared_area_mm2(old: Path, new: Path, mask_states: tuple[str, str]) -> Fractions[float]:
    """Return the area that is tumor in both. `mask_states` tell whether a kept one holds."""
    with suppress(EvsegError):
        if (kept := _Kept.read(new / _NAME, "")).mask_states == mask_states:
            return kept.shared_area_mm2
    before, after = (Mask(open_result(path).store) for path in (old, new))
    cells, pixels = after.cells(), 0
    for done, cell in enumerate(cells):
        yield done / len(cells)
        box = after.extent(cell)
        if (tumor := after.read(box)).any():
            pixels += int(np.count_nonzero(tumor & _on_grid_of(after, before, box)))
    before.check_unchanged()
    after.check_unchanged()
    area_mm2 = pixels * after.store.frame.pixel_area_mm2
    with caching(new):
        _Kept(mask_states=mask_states, shared_area_mm2=area_mm2).write(new / _NAME)
    return area_mm2


def _on_grid_of(grid: Mask, mask: Mask, box: Box) -> NDArray[np.bool_]:
    """A mask at the centres of another's pixels, since two models may differ in resolution."""
    if (step := grid.store.frame.mpp / mask.store.frame.mpp) == 1:
        return mask.read(box)
    rows, columns = (
        np.minimum(((np.arange(span.start, span.stop) + 0.5) * step).astype(int), limit - 1)
        for span, limit in zip(box.slices, mask.store.grid.image.shape, strict=True)
    )
    around = Box(int(rows[0]), int(columns[0]), int(rows[-1]) + 1, int(columns[-1]) + 1)
    return mask.read(around)[rows - around.top][:, columns - around.left]
