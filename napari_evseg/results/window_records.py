"""What `evseg/windows` holds of each window. The layout is part of the result format."""

from enum import IntEnum
from typing import Any

import numpy as np
from numpy.typing import NDArray

from src_models.config import MASK_STRIDE
from src_models.outputs import output_type
from src_models.windows import Pixels

Records = NDArray[Any]


class State(IntEnum):
    PENDING = 0
    GLASS = 1
    RUN = 2
    UNREADABLE = 3
    """In part or in whole. What could be read has been run."""


def record_type(window: int, text_width: int) -> np.dtype[np.void]:
    flag_bytes = -(-((window // MASK_STRIDE) ** 2) // 8)
    outputs = output_type(window, text_width)
    return np.dtype([("state", "u1"), ("unreadable", "u1", (flag_bytes,)), ("outputs", outputs)])


def has_outputs(states: Pixels) -> NDArray[np.bool_]:
    return states >= State.RUN


def pack_unreadable(unreadable: NDArray[np.bool_], window: int) -> Pixels:
    padded = np.pad(unreadable, [(0, window - size) for size in unreadable.shape])
    side = window // MASK_STRIDE
    return np.packbits(padded.reshape(side, MASK_STRIDE, side, MASK_STRIDE).any((1, 3)))


def unpack_unreadable(packed: Pixels, window: int) -> NDArray[np.bool_]:
    side = window // MASK_STRIDE
    flags = np.unpackbits(packed, count=side**2).reshape(side, side).view(bool)
    return flags.repeat(MASK_STRIDE, 0).repeat(MASK_STRIDE, 1)
