"""Tables of spots or cells, from files and from pandas, and their places on the slide."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from napari_evseg.annotations.contents import plain_name
from napari_evseg.measurements.spot_fit import Numbers
from napari_evseg.measurements.spots import MAX_SPOTS, Spots
from napari_evseg.result.records.provenance import SlideIdentity
from src_models.errors import EvsegError, cause_of, option
from src_models.support.spreadsheet import TOTAL, CsvTable, keyword

Alignment = str | os.PathLike[str] | ArrayLike
XENIUM_PIXEL_UM = 0.2125
SPACE_RANGER = [
    *("barcode", "in_tissue", "array_row", "array_col"),
    *("pxl_row_in_fullres", "pxl_col_in_fullres"),
]
"""The columns of tissue_positions.csv. Before its version 2, Space Ranger wrote no header."""
_XY = r"(?P<axis>[xy])"
_PIXELS, _MICRONS = r"(?:px|pxl|pixels?)", r"(?:[uμ]m|microns?)"
# Patterns for the words of a heading. The first kind that has both axes counts, so that pixels go
# before a plain x and y, which beside them are places in an array.
_IN_PIXELS = (
    r"pxl (?P<axis>col|row) in fullres",
    rf"(?:centroid )?{_XY} (?:centroid )?{_PIXELS}",
    rf"{_PIXELS} {_XY}",
    _XY,
)
_IN_MICRONS = rf"(?:centroid )?{_XY} {_MICRONS}", rf"{_XY} (?:centroid|location)"
_MISSING = "", "na", "n/a", "#n/a", "nan", "none", "null"
_BARCODE = re.compile(r"[ACGT]{16}-\d+")
_MAYBE_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")
_MAX_BYTES, _MAX_MATRIX_BYTES, _ROWS_A_CHUNK = 2**31, 10_000, 50_000
_SOURCE = "The table of spots"


class PlaceColumns(NamedTuple):
    """The columns of x and y, and whether their headings say that they hold microns."""

    places: tuple[int, int]
    in_microns: bool


class SpotTable:
    """A CSV file, also gzipped, or a Parquet file, with a position in each row.

    A CSV file is read in chunks each time that its cells are wanted, so only its places are held.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        if path.suffix.lower() in (".xlsx", ".h5ad"):
            raise EvsegError(
                f"{path}: is no CSV or Parquet file. Save it as CSV, or pass it to measure_spots "
                "in Python as a pandas table."
            )
        if os.path.isfile(path) and path.stat().st_size > _MAX_BYTES:
            raise self._too_large()
        self._table = (
            self._read_parquet() if path.suffix.lower() == ".parquet" else self._find_csv()
        )
        named = self._table.headings if isinstance(self._table, CsvTable) else self._table
        self.headings = [] if named is None else [str(heading).strip() for heading in named]
        if not (columns := place_columns(self.headings, str(path))):
            raise EvsegError(
                f"{path}: has no columns named x and y. Give them in level-0 pixels of the slide, "
                "or give Space Ranger's tissue_positions.csv as it is."
            )
        self.place_columns, self._in_microns = columns

    def read(self) -> Spots:
        """Read the places, and refuse a row that is no spot or a number that is ambiguous."""
        places, lines, count = [], [], 0
        ambiguous, has_decimal_comma = "", False
        for chunk in self._chunks():
            if (count := count + len(chunk)) > MAX_SPOTS:
                raise self._too_large()
            self._refuse_totals(chunk[0])
            texts = [chunk[column].str.strip() for column in self.place_columns]
            for cells in texts:
                for line, text in cells[cells.str.contains(",", regex=False)].items():
                    if has_decimal_comma := has_decimal_comma or not _MAYBE_THOUSANDS.fullmatch(
                        text
                    ):
                        break
                    ambiguous = ambiguous or f"line {line} has {text!r}"
            places.append(np.column_stack([self._numbers(cells) for cells in texts]))
            lines.append(chunk.index.to_numpy())
        if ambiguous and not has_decimal_comma:
            raise EvsegError(
                f"{self.path}: {ambiguous}, whose comma may stand for decimals or for thousands. "
                "Save the numbers with a decimal point and no separator of thousands."
            )
        if not count:
            raise EvsegError(f"{self.path}: has no row under its header. Give a row for each spot.")
        line_of = np.concatenate(lines)
        return Spots(
            np.concatenate(places),
            str(self.path),
            lambda at: f"line {line_of[at]}",
            self._column,
            self._in_microns,
        )

    def rows(self) -> Iterator[list[str]]:
        """Yield each spot's cells as they were typed, but with a decimal point in x and y."""
        for chunk in self._chunks():
            for cells in chunk.to_numpy().tolist():
                for column in self.place_columns:
                    cells[column] = cells[column].strip().replace(",", ".")
                yield cells

    def _column(self, name: str) -> list[str]:
        for at, heading in enumerate(self.headings):
            if keyword(heading) == name:
                return [cell for chunk in self._chunks() for cell in chunk[at].tolist()]
        return []

    def _chunks(self) -> Iterator[pd.DataFrame]:
        """Yield the spots' rows as text, indexed by their lines, with columns numbered from 0."""
        if isinstance(table := self._table, pd.DataFrame):
            for start in range(0, len(table), _ROWS_A_CHUNK):
                cells = list(cells_of(table.iloc[start : start + _ROWS_A_CHUNK]))
                yield pd.DataFrame(cells, index=np.arange(len(cells)) + start + 2, dtype=object)
        elif table:
            for chunk in filter(len, table.chunks()):
                remarks = chunk[chunk[0].str.startswith(("#", "```"))]
                yield chunk.drop(remarks.index[(remarks.iloc[:, 1:] == "").all(axis=1)])

    def _find_csv(self) -> CsvTable | None:
        def is_header(cells: list[str]) -> bool:
            headings = [cell.strip() for cell in cells]
            return _is_space_rangers(cells) or bool(place_columns(headings, str(self.path)))

        table = CsvTable.find(self.path, is_header)
        if table and _is_space_rangers(table.headings):  # That row is a spot, and stays one.
            return replace(table, headings=SPACE_RANGER)
        return table

    def _read_parquet(self) -> pd.DataFrame:
        try:
            from pyarrow.parquet import read_metadata

            if read_metadata(self.path).num_rows > MAX_SPOTS:
                raise self._too_large()
            table = pd.read_parquet(self.path)
        except (OSError, ValueError, ImportError) as error:
            remedy = "Check the path." if getattr(error, "errno", 0) else "Save it as CSV in UTF-8."
            raise EvsegError(
                f"{self.path}: cannot be read ({cause_of(error)}). {remedy}"
            ) from error
        return table.reset_index() if table.index.name else table

    def _refuse_totals(self, first_cells: "pd.Series[str]") -> None:
        for line, text in first_cells.items():
            if text[:1].isalpha() and TOTAL.fullmatch(keyword(text)):
                raise EvsegError(
                    f"{self.path}: line {line} starts with {plain_name(text)!r}, so it seems "
                    "to sum up the other lines. Remove it, or rename it if it is a spot."
                )

    def _numbers(self, cells: "pd.Series[str]") -> Numbers:
        """Parse one column of a chunk. A cell that is empty or says NA gives NaN."""
        numbers: Numbers = pd.to_numeric(cells.str.replace(",", "."), "coerce").to_numpy(float)
        for line, text in cells[~np.isfinite(numbers)].items():
            if text.lower() not in _MISSING:
                raise EvsegError(
                    f"{self.path}: line {line} has {plain_name(text)!r} for "
                    f"{self.headings[cells.name]}. Give a plain number of level-0 pixels, or "
                    "remove the line."
                )
        return numbers

    def _too_large(self) -> EvsegError:
        return EvsegError(
            f"{self.path}: has over {MAX_SPOTS:,} rows or {_MAX_BYTES >> 30} GB. Split the table."
        )


def _is_space_rangers(cells: list[str]) -> bool:
    return len(cells) == len(SPACE_RANGER) and bool(_BARCODE.fullmatch(cells[0].strip()))


def place_columns(headings: list[str], source: str) -> PlaceColumns | None:
    """Find the columns that hold x and y, if any do."""
    words = [" ".join(re.findall(r"[^\W_]+", keyword(heading))) for heading in headings]
    for pattern in (*_IN_PIXELS, *_IN_MICRONS):
        axes = [match["axis"] if (match := re.fullmatch(pattern, text)) else "" for text in words]
        axes = [{"col": "x", "row": "y"}.get(axis, axis) for axis in axes]
        if "x" in axes and "y" in axes:
            # R heads its row names X, so the exact spelling goes first.
            is_exact = pattern == _XY and "x" in headings and "y" in headings
            names = headings if is_exact else axes
            if repeated := [name for name in "xy" if names.count(name) > 1]:
                raise EvsegError(
                    f"{source}: has two columns named {repeated[0]}. Keep one, or rename the other."
                )
            return PlaceColumns((names.index("x"), names.index("y")), pattern in _IN_MICRONS)
    return None


def cells_of(table: pd.DataFrame) -> Iterator[list[str]]:
    """Yield a table's rows as text, with "" for what is missing."""
    for row in table.astype(object).where(table.notna(), "").itertuples(index=False):
        yield list(map(str, row))


def as_frame(spots: Any) -> tuple[pd.DataFrame, Spots, Callable[[], Iterable[list[str]]]]:
    """Turn a file, a table or an array into a table, its places, and a reader of its rows."""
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


def in_slide_pixels(
    spots: Spots, slide: SlideIdentity, unit: str | None, alignment: Alignment | None
) -> Spots:
    """Convert spots from the unit and the frame of their table to the slide's level-0 pixels.

    `alignment` is Xenium Explorer's matrix, which takes the slide's pixels to Xenium's own.
    """
    flag = option("unit", flag="--spot-unit")
    if unit not in (None, "pixels", "microns"):
        raise EvsegError(f"{spots.source}: {unit} is no unit. Give {flag} pixels or microns.")
    if alignment is None:
        scale = (slide.mpp_x, slide.mpp_y) if unit == "microns" else (1, 1)
        return replace(spots, centres=spots.centres / scale, in_microns=False) if unit else spots
    if not (unit or spots.in_microns):
        raise EvsegError(
            f"{spots.source}: does not state its unit, which an alignment needs. Give {flag} "
            "microns, as Xenium's cells have, or pixels of Xenium's own picture."
        )
    centres = spots.centres / (1 if unit == "pixels" else XENIUM_PIXEL_UM)
    back = np.linalg.inv(_matrix(alignment))
    return replace(spots, centres=centres @ back[:2, :2].T + back[:2, 2], in_microns=False)


def _matrix(alignment: Alignment) -> Numbers:
    source = Path(alignment).expanduser() if isinstance(alignment, str | os.PathLike) else None
    try:
        if source and source.stat().st_size > _MAX_MATRIX_BYTES:
            raise ValueError("it is too long")
        matrix = np.asarray(_numbers_in(source) if source else alignment, float)
        if matrix.shape != (3, 3) or not np.allclose(matrix[2], (0, 0, 1)):
            raise ValueError("it does not have three rows of three numbers, the last being 0,0,1")
        if not np.isfinite(matrix).all() or np.linalg.matrix_rank(matrix[:2, :2]) < 2:
            raise ValueError("it cannot be inverted")
    except (OSError, ValueError) as error:
        raise EvsegError(
            f"{source or 'The alignment'}: cannot be read as a matrix ({cause_of(error)}). "
            "Give the matrix.csv that Xenium Explorer exports when this slide is aligned."
        ) from error
    return matrix


def _numbers_in(path: Path) -> list[list[float]]:
    """Read a matrix, which a spreadsheet may have saved again with decimal commas."""

    def numbers(cells: Iterable[str]) -> list[float]:
        return [float(cell.replace(",", ".")) for cell in cells if cell.strip()]

    def is_first_row(cells: list[str]) -> bool:
        with suppress(ValueError):
            return len(numbers(cells)) == 3
        return False

    if not (table := CsvTable.find(path, is_first_row)):
        return []
    # With no headings to match, the first row is read as one of numbers.
    chunks = replace(table, headings=[""] * len(table.headings)).chunks()
    return [numbers(cells) for chunk in chunks for cells in chunk.to_numpy().tolist()]
