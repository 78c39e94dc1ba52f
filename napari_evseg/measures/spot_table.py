"""Tables of spots or cells. A file is read row by row, twice, so only its places are held."""

import csv
import math
import re
from array import array
from collections.abc import Generator, Iterator
from contextlib import closing
from itertools import islice
from pathlib import Path

import numpy as np

from napari_evseg.measures.spots import MAX_SPOTS, Spots
from napari_evseg.shapes.account import plain_name
from src_models.errors import EvsegError, cause_of
from src_models.support.spreadsheet import TOTAL, keyword

SPACE_RANGER = [
    *("barcode", "in_tissue", "array_row", "array_col"),
    *("pxl_row_in_fullres", "pxl_col_in_fullres"),
]
"""The columns of tissue_positions.csv. Before its version 2, Space Ranger wrote no header."""
_PLACES = ("pxl_col_in_fullres", "pxl_row_in_fullres"), ("x", "y")
_PIXELS = re.compile(r"[\s_]*[(\[]?(px|pixels?)[)\]]?$")
_BARCODE = re.compile(r"[ACGT]{16}-\d+")
_MAYBE_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")
_MAX_BYTES, _HEADER_WITHIN_LINES = 2**31, 100


class SpotTable:
    """A CSV file with x and y in level-0 pixels, or Space Ranger's positions."""

    def __init__(self, path: Path) -> None:
        self.path = path
        if path.suffix.lower() in (".parquet", ".xlsx", ".h5ad", ".gz"):
            raise EvsegError(
                f"{path}: is not a CSV file. Save it as one, or pass it to measure_spots in "
                "Python as a pandas table."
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
        return Spots(np.reshape(places, (-1, 2)), str(self.path), lambda at: f"line {lines[at]}")

    def rows(self) -> Iterator[list[str]]:
        """Each spot's cells as they were typed, but for a decimal point in x and y."""
        for _, cells in self._rows():
            for column in self.place_columns:
                cells[column] = cells[column].strip().replace(",", ".")
            yield cells

    def _find_header(self) -> bool:
        """Titles and comments may stand above it."""
        with closing(self._records(self._delimiter, strict=False)) as records:
            for line, cells in islice(records, _HEADER_WITHIN_LINES):
                self._header, self._header_line = cells, line
                if len(cells) == len(SPACE_RANGER) and _BARCODE.fullmatch(cells[0].strip()):
                    self._header, self._header_line = SPACE_RANGER, line - 1
                self.headings = [heading.strip() for heading in self._header]
                if columns := place_columns(self.headings, f"{self.path}, line {line}"):
                    self.place_columns = columns
                    return True
        return False

    def _rows(self) -> Iterator[tuple[int, list[str]]]:
        width = len(self._header)
        for line, cells in self._records(self._delimiter, strict=True):
            # Joined files repeat their header.
            if line <= self._header_line or cells == self._header or not "".join(cells).strip():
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
            with self.path.open(encoding="utf-8-sig", newline="") as file:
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
        except (OSError, ValueError) as error:
            remedy = "Check the path." if isinstance(error, OSError) else "Save it as CSV in UTF-8."
            raise EvsegError(
                f"{self.path}: cannot be read ({cause_of(error)}). {remedy}"
            ) from error

    def _number(self, text: str, line: int, column: int) -> float:
        try:
            if math.isfinite(number := float(text.replace(",", "."))):
                return number
        except ValueError:
            pass
        found = repr(plain_name(text)) if text else "nothing"
        raise EvsegError(
            f"{self.path}: line {line} has {found} for {self.headings[column]}. "
            "Give a plain number of level-0 pixels, or remove the line."
        )

    def _too_large(self) -> EvsegError:
        return EvsegError(
            f"{self.path}: has over {MAX_SPOTS:,} rows or {_MAX_BYTES >> 30} GB. Split the table."
        )


def place_columns(headings: list[str], source: str) -> tuple[int, int] | None:
    """Which columns hold x and y, if any do."""
    keys = [_PIXELS.sub("", keyword(heading)) for heading in headings]
    for x, y in _PLACES:
        if x in keys and y in keys:
            # R heads its row names X, so the exact spelling goes first.
            names = headings if x in headings and y in headings else keys
            if repeated := [name for name in (x, y) if names.count(name) > 1]:
                raise EvsegError(
                    f"{source}: has two columns named {repeated[0]}. Keep one, or rename the other."
                )
            return names.index(x), names.index(y)
    return None
