"""The tissue classes of a result, as programs read them."""

import dask.array as da

from napari_evseg.store import ngff
from napari_evseg.store.provenance import Derivation
from napari_evseg.store.store import Store
from src_models.windows import Box, Pixels


class ClassMap:
    """Each pixel's tissue class, on the grid of the mask. Get it from `Result.classes`.

    Attributes
    ----------
    legend : tuple of TissueClass
        Each class's `code`, `name` and `rgb`. Code 1 is Tumor, just where the mask is, and 2 is
        Other: tissue that resembles no mark. 0 is glass, not segmented or ignored.
    areas_mm2 : dict
        Each class's area in square millimetres, by its name.
    levels : list of dask.array.Array
        The codes as a pyramid, finest first.
    """

    def __init__(self, store: Store, derivation: Derivation, levels: list[da.Array]) -> None:
        self._store, self.legend, self.levels = store, derivation.legend, levels
        self.areas_mm2 = {
            one.name: pixels * store.frame.pixel_area_mm2
            for one, pixels in zip(self.legend, derivation.class_pixels, strict=True)
        }

    def read(self, box: Box, level: int = 0) -> Pixels:
        """The codes in a box of one level's pixels. It is quicker than computing a dask array."""
        return self._store.read(self._store.pyramids[ngff.TISSUE_CLASSES][level], box)
