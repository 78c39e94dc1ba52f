"""A picture that is stored on its side or mirrored, as it is meant to be seen."""

import numpy as np

from napari_evseg.slides.readers.reader import Reader
from src_models.windows import Box, Pixels

# Whether to swap the axes, and then whether to reverse the rows and the columns.
ORIENTATIONS = {
    1: (False, False, False),
    2: (False, False, True),
    3: (False, True, True),
    4: (False, True, False),
    5: (True, False, False),
    6: (True, False, True),
    7: (True, True, True),
    8: (True, True, False),
}


def valid_orientation(tag: object) -> int:
    return int(tag) if isinstance(tag, int) and tag in ORIENTATIONS else 1


class TurnedReader(Reader):
    """Another reader's picture, turned or mirrored by a TIFF orientation number."""

    def __init__(self, stored: Reader, orientation: int) -> None:
        self._stored, self.name = stored, stored.name
        self._swaps, self._flips_rows, self._flips_columns = ORIENTATIONS[orientation]
        self.shapes, self.tile_shapes = stored.shapes, stored.tile_shapes
        self.stated_sizes = stored.stated_sizes
        if self._swaps:
            self.shapes = [(x, y) for y, x in self.shapes]
            self.tile_shapes = [(x, y) for y, x in self.tile_shapes]
            self.stated_sizes = [(x, y) for y, x in self.stated_sizes]
        self.bounds = self._flipped(0, self._swapped(stored.bounds))

    def read(self, level: int, box: Box) -> Pixels:
        pixels = self._stored.read(level, self._swapped(self._flipped(level, box)))
        pixels = pixels.swapaxes(0, 1) if self._swaps else pixels
        rows, columns = (-1 if flips else 1 for flips in (self._flips_rows, self._flips_columns))
        return np.ascontiguousarray(pixels[::rows, ::columns])

    def holds(self, box: Box) -> bool:
        return self._stored.holds(self._swapped(self._flipped(0, box & Box(0, 0, *self.shapes[0]))))

    def release(self) -> None:
        self._stored.release()

    def close(self) -> None:
        self._stored.close()

    def _swapped(self, box: Box) -> Box:
        return Box(box.left, box.top, box.right, box.bottom) if self._swaps else box

    def _flipped(self, level: int, box: Box) -> Box:
        height, width = self.shapes[level]
        if self._flips_rows:
            box = Box(height - box.bottom, box.left, height - box.top, box.right)
        if self._flips_columns:
            box = Box(box.top, width - box.right, box.bottom, width - box.left)
        return box
