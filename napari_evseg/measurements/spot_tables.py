"""Tables of spots or cells, from files and from pandas."""

import csv
import gzip
import math
import os
import re
import zlib
from array import array
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import replace
from functools import cached_property, partial
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from napari_evseg.annotations.contents import plain_name
from napari_evseg.measurements.spots import MAX_SPOTS, Numbers, Spots
from napari_evseg.result.records.provenance import SlideIdentity
from src_models.errors import EvsegError, cause_of, option
from src_models.support.spreadsheet import TOTAL, keyword

if TYPE_CHECKING:
    import pandas as pd

# Tables of spots or cells. A file is read row by row, twice, so only its places are held.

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
_MAX_BYTES, _HEADER_WITHIN_LINES = 2**31, 100


class PlaceColumns(NamedTuple):
    """The columns of x and y, and whether their headings say that they hold microns."""

    places: tuple[int, int]
    in_microns: bool


class SpotTable:
    """A CSV file, also gzipped, or a Parquet file, with a position in each row."""

    def __init__(self, path: Path) -> None:
        self.path = path
        if path.suffix.lower() in (".xlsx", ".h5ad"):
            raise EvsegError(
                f"{path}: is no CSV or Parquet file. Save it as CSV, or pass it to measure_spots "
                "in Python as a pandas table."
            )
        for self._delimiter in ",;\t|":
            if self._find_header():
                return
        list(islice(self._records(",", strict=True), _HEADER_WITHIN_LINES))  # A stray quote?
        raise EvsegError(
            f"{path}: has no columns named x and y. Give them in level-0 pixels of the slide, "
            "or give Space Ranger's tissue_positions.csv as it is."
        )

    def read(self) -> Spots:
        places, lines = array("d"), array("q")
        doubtful, has_decimal_comma = "", False
        for line, cells in self._rows():
            if cells[0][:1].isalpha() and TOTAL.fullmatch(keyword(cells[0])):
                raise EvsegError(
                    f"{self.path}: line {line} starts with {plain_name(cells[0])!r}, so it seems "
                    "to sum up the other lines. Remove it, or rename it if it is a spot."
                )
            for column in self.place_columns:
                text = cells[column].strip()
                if "," in text:
                    if not _MAYBE_THOUSANDS.fullmatch(text):
                        has_decimal_comma = True
                    elif not doubtful:
                        doubtful = f"line {line} has {text!r}"
                places.append(self._number(text, line, column))
            lines.append(line)
            if len(lines) > MAX_SPOTS:
                raise self._too_large()
        if doubtful and not has_decimal_comma:
            raise EvsegError(
                f"{self.path}: {doubtful}, whose comma may mark decimals or thousands. "
                "Save the numbers with a decimal point and no separator of thousands."
            )
        if not lines:
            raise EvsegError(f"{self.path}: has no row under its header. Give a row for each spot.")
        return Spots(
            np.reshape(places, (-1, 2)),
            str(self.path),
            lambda at: f"line {lines[at]}",
            self._column,
            self._in_microns,
        )

    def rows(self) -> Iterator[list[str]]:
        """Each spot's cells as they were typed, but for a decimal point in x and y."""
        for _, cells in self._rows():
            for column in self.place_columns:
                cells[column] = cells[column].strip().replace(",", ".")
            yield cells

    def _column(self, name: str) -> list[str]:
        for at, heading in enumerate(self.headings):
            if keyword(heading) == name:
                return [cells[at] for _, cells in self._rows()]
        return []

    def _find_header(self) -> bool:
        """Titles and comments may stand above it."""
        with closing(self._records(self._delimiter, strict=False)) as records:
            for line, cells in islice(records, _HEADER_WITHIN_LINES):
                self._header, self._header_line = cells, line
                if len(cells) == len(SPACE_RANGER) and _BARCODE.fullmatch(cells[0].strip()):
                    self._header, self._header_line = SPACE_RANGER, line - 1
                self.headings = [heading.strip() for heading in self._header]
                if columns := place_columns(self.headings, f"{self.path}, line {line}"):
                    self.place_columns, self._in_microns = columns
                    return True
        return False

    def _rows(self) -> Iterator[tuple[int, list[str]]]:
        width = len(self._header)
        for line, cells in self._records(self._delimiter, strict=True):
            # Joined files repeat their header.
            if line <= self._header_line or cells == self._header or not "".join(cells).strip():
                continue
            if len(cells) == 1 and cells[0].startswith(("#", "```")):  # A remark
                continue
            if len(cells) != width:
                if "".join(cells[width:]).strip():
                    raise EvsegError(
                        f"{self.path}: line {line} has more cells than the header. "
                        "Put quotes around cells that hold the separator."
                    )
                cells = (cells + [""] * width)[:width]
            yield line, cells

    def _records(self, delimiter: str, *, strict: bool) -> Generator[tuple[int, list[str]]]:
        line = 1
        try:
            if self.path.stat().st_size > _MAX_BYTES:
                raise self._too_large()
            if self.path.suffix.lower() == ".parquet":
                yield 1, list(map(str, self._parquet.columns))
                yield from enumerate(cells_of(self._parquet), 2)
                return
            opened = gzip.open if self.path.suffix.lower() == ".gz" else open
            with opened(self.path, "rt", encoding="utf-8-sig", newline="") as file:
                reader = csv.reader(file, delimiter=delimiter, skipinitialspace=True, strict=strict)
                for cells in reader:
                    yield line, cells
                    line = reader.line_num + 1
        except csv.Error:
            if strict:
                raise EvsegError(
                    f'{self.path}: line {line} has a quote (") that does not close its cell. '
                    "Close the quote, or remove it."
                ) from None
        except (OSError, ValueError, EOFError, zlib.error, ImportError) as error:
            remedy = "Check the path." if getattr(error, "errno", 0) else "Save it as CSV in UTF-8."
            raise EvsegError(
                f"{self.path}: cannot be read ({cause_of(error)}). {remedy}"
            ) from error

    @cached_property
    def _parquet(self) -> "pd.DataFrame":
        import pandas as pd
        from pyarrow.parquet import read_metadata

        if read_metadata(self.path).num_rows > MAX_SPOTS:
            raise self._too_large()
        table = pd.read_parquet(self.path)
        return table.reset_index() if table.index.name else table

    def _number(self, text: str, line: int, column: int) -> float:
        if text.lower() in _MISSING:
            return math.nan
        try:
            if math.isfinite(number := float(text.replace(",", "."))):
                return number
        except ValueError:
            pass
        raise EvsegError(
            f"{self.path}: line {line} has {plain_name(text)!r} for {self.headings[column]}. "
            "Give a plain number of level-0 pixels, or remove the line."
        )

    def _too_large(self) -> EvsegError:
        return EvsegError(
            f"{self.path}: has over {MAX_SPOTS:,} rows or {_MAX_BYTES >> 30} GB. Split the table."
        )


def place_columns(headings: list[str], source: str) -> PlaceColumns | None:
    """Which columns hold x and y, if any do."""
    words = [" ".join(re.findall(r"[^\W_]+", keyword(heading))) for heading in headings]
    for pattern in (*_IN_PIXELS, *_IN_MICRONS):
        axes = [match["axis"] if (match := re.fullmatch(pattern, one)) else "" for one in words]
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


def cells_of(table: "pd.DataFrame") -> Iterator[list[str]]:
    for row in table.astype(object).where(table.notna(), "").itertuples(index=False):
        yield list(map(str, row))


# Spots as pandas tables, for programs.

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


# From the unit and the frame of a table of spots to the slide's level-0 pixels.

XENIUM_PIXEL_UM = 0.2125
_MAX_MATRIX_BYTES = 10_000
Alignment = str | os.PathLike[str] | ArrayLike


def in_slide_pixels(
    spots: Spots, slide: SlideIdentity, unit: str | None, alignment: Alignment | None
) -> Spots:
    """`alignment` is Xenium Explorer's matrix, which takes the slide's pixels to Xenium's own."""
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
    """A spreadsheet may have saved it again, with semicolons and decimal commas."""
    text = path.read_text(encoding="utf-8-sig")
    separator = next((one for one in ";\t" if one in text), ",")
    rows = csv.reader(text.splitlines(), delimiter=separator)
    numbers = ([float(cell.replace(",", ".")) for cell in row if cell.strip()] for row in rows)
    return list(filter(None, numbers))
