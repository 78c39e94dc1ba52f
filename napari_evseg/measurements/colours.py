"""Keeping the colours of one figure apart."""

from collections.abc import Iterable, Mapping
from itertools import product

import numpy as np

from napari_evseg.result.records.classes import Colour

LEAST_DIFFERENCE = 130
_SPARE = np.array(list(product(range(0, 256, 51), repeat=3)))
_GLASS_AND_STAINS = (255, 255, 255), (235, 170, 205), (110, 60, 150)


def differences(colours: Iterable[Colour], others: Iterable[Colour]) -> np.ndarray:
    """Return how unlike each pair looks. The eye is keenest for green, and least for blue."""
    steps = np.reshape(list(colours), (-1, 1, 3)) - np.reshape(list(others), (1, -1, 3))
    return np.asarray(np.sqrt(np.square(steps) @ (3, 4, 2)))


def kept_apart(wanted: Mapping[str, Colour], taken: Iterable[Colour]) -> dict[str, Colour]:
    """Give each thing its own colour, or a spare one if that is too like one already in use."""
    used, chosen = list(taken), dict[str, Colour]()
    for name, rgb in wanted.items():
        if (differences([rgb], used) >= LEAST_DIFFERENCE).all():
            chosen[name] = rgb
            used.append(rgb)
    for name in (name for name in wanted if name not in chosen):
        room = differences(_SPARE, [*used, *_GLASS_AND_STAINS]).min(1)
        red, green, blue = _SPARE[room.argmax()].tolist()
        chosen[name] = red, green, blue
        used.append(chosen[name])
    return {name: chosen[name] for name in wanted}
