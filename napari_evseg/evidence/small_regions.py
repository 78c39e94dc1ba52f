"""Where the regions lie that an export leaves out for their size."""

import zlib
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from napari_evseg.evidence.regions import Regions
from napari_evseg.maps.mask import Cell
from napari_evseg.store import ngff
from src_models.windows import Box


@dataclass(frozen=True, eq=False)
class SmallRegions:
    count: int
    area_mm2: float
    packed: dict[tuple[int, Cell], bytes]
    """For each level of the mask and each chunk of level 0 that holds one, its flagged pixels."""

    def read(self, level: int, box: Box) -> NDArray[np.bool_]:
        """The pixels of a box, on a level of the mask, that belong to a small region."""
        flags, side = np.zeros(box.shape, bool), ngff.CHUNK >> level
        for cell in box.coarsened(side).cells():
            if packed := self.packed.get((level, cell)):
                extent = Box.cell(*cell).scaled(side)
                own = np.frombuffer(zlib.decompress(packed), bool).reshape(side, side)
                flags[(extent & box).within(box)] = own[(extent & box).within(extent)]
        return flags


def find_small_regions(regions: Regions, least_mm2: float) -> SmallRegions:
    kept, packed = regions.count_from(least_mm2), {}
    for cell, indices in regions.indices_in.items():
        if (is_small := indices >= kept).any():
            flags = np.r_[False, is_small][regions.parts_in(cell)]
            flags = np.pad(flags, [(0, ngff.CHUNK - size) for size in flags.shape])
            for level in range(len(regions.mask.store.shapes)):
                packed[level, cell] = zlib.compress(flags.tobytes(), 1)
                flags = flags[::2] | flags[1::2]
                flags = flags[:, ::2] | flags[:, 1::2]
    return SmallRegions(len(regions) - kept, float(regions.areas_mm2[kept:].sum()), packed)
