"""Spots as pandas tables, for programs."""

import os
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from napari_evseg.measures.spot_table import SpotTable, cells_of, place_columns
from napari_evseg.measures.spots import MAX_SPOTS, Spots
from src_models.errors import EvsegError
from src_models.support.spreadsheet import keyword

_SOURCE = "The table of spots"


def as_frame(spots: Any) -> tuple[pd.DataFrame, Spots, Callable[[], Iterable[list[str]]]]:
    """A file, a table or an array as a table, with its places and a way to its cells as text."""
    if isinstance(spots, str | os.PathLike):
        file = SpotTable(Path(spots).expanduser())
        places, table = file.read(), pd.DataFrame(file.rows(), columns=file.headings)
        for column, values in zip(file.place_columns, places.centres.T, strict=True):
            table.isetitem(column, values)
        return table, places, file.rows
    if not isinstance(spots, pd.DataFrame):
        if (array := np.asarray(spots)).ndim != 2 or array.shape[1] != 2:
            raise EvsegError(f"{_SOURCE}: has the shape {array.shape}. Give (n, 2): x and y.")
        spots = pd.DataFrame(array, columns=["x", "y"])
    return spots, _places(spots), partial(cells_of, spots)


def _places(table: pd.DataFrame) -> Spots:
    if not (columns := place_columns(list(map(str, table.columns)), _SOURCE)):
        raise EvsegError(f"{_SOURCE}: has no columns named x and y. Give them in level-0 pixels.")
    if not 0 < len(table) <= MAX_SPOTS:
        raise EvsegError(f"{_SOURCE}: has {len(table):,} rows. Give 1 to {MAX_SPOTS:,}.")
    given = table.iloc[:, list(columns.places)]
    centres = given.apply(pd.to_numeric, errors="coerce").to_numpy(float, na_value=np.nan)
    if len(faulty := np.flatnonzero((~np.isfinite(centres) & given.notna().to_numpy()).any(1))):
        raise EvsegError(
            f"{_SOURCE}: row {table.index[faulty[0]]} has no number for x or y. "
            "Give level-0 pixels, or remove the row."
        )

    def column(name: str) -> list[str]:
        for at, heading in enumerate(table.columns):
            if keyword(heading) == name:
                return list(map(str, table.iloc[:, at]))
        return []

    return Spots(centres, _SOURCE, lambda at: f"row {table.index[at]}", column, columns.in_microns)
