"""What a result holds of each window. The layout of a record is part of the result format."""

from enum import IntEnum
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_evseg.result.records.provenance import ModelIdentity
from src_models.outputs import output_type
from src_models.windows import Pixels

WindowRecords = NDArray[Any]
"""An array with one record of `record_type` for each window, by row and column."""
BLOCK = 4
"""Windows along a side of a block: the unit of work, and one chunk of `evseg/windows`."""
_FLAG_SIDE = 4
"""A window's unreadable pixels are flagged in squares of this side."""


class State(IntEnum):
    """How far one window has come."""

    PENDING = 0
    GLASS = 1
    RUN = 2
    UNREADABLE = 3
    """Some or all of its pixels could not be decoded. The rest has been run."""


def record_type(model: ModelIdentity, window: int) -> np.dtype[np.void]:
    """Return the fields of a window's record. Its features are kept apart, in the feature map."""
    flag_bytes = -(-(_flags_along(window) ** 2) // 8)
    outputs = output_type(
        window,
        model.text_width,
        familiarity=model.knows_familiarity,
        side=model.output_side,
        tissues=len(model.tissue_classes),
    )
    return np.dtype([("state", "u1"), ("unreadable", "u1", (flag_bytes,)), ("outputs", outputs)])


def has_outputs(states: Pixels) -> NDArray[np.bool_]:
    """Flag the windows that the model has run."""
    return states >= State.RUN


def pack_unreadable(unreadable: NDArray[np.bool_], window: int) -> Pixels:
    """Pack a window's unreadable pixels as bits, one for each small square."""
    side = _flags_along(window)
    padded = np.pad(unreadable, [(0, side * _FLAG_SIDE - size) for size in unreadable.shape])
    return np.packbits(padded.reshape(side, _FLAG_SIDE, side, _FLAG_SIDE).any((1, 3)))


def unpack_unreadable(packed: Pixels, window: int) -> NDArray[np.bool_]:
    """Return a flag for each pixel of a window, from the bits of `pack_unreadable`."""
    side = _flags_along(window)
    flags = np.unpackbits(packed, count=side**2).reshape(side, side).view(bool)
    return flags.repeat(_FLAG_SIDE, 0).repeat(_FLAG_SIDE, 1)[:window, :window]


def _flags_along(window: int) -> int:
    return -(-window // _FLAG_SIDE)
