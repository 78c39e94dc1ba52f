"""Reading CSV and Excel files by column name, and making text safe to write into a cell.

Every cell is read as text, so `007` stays `007`. Text files must be UTF-8. pandas and openpyxl are
imported only when a file is read.
"""

from __future__ import annotations

import csv
import gzip
import heapq
import re
import unicodedata
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import chain, islice
from pathlib import Path
from typing import IO, TYPE_CHECKING, NamedTuple
from zipfile import BadZipFile

import numpy as np

from src_models.errors import EvsegError, cause_of

if TYPE_CHECKING:
    import pandas as pd

RESOLUTION = "mpp"
"""The column of microns per pixel. Many other headings are taken to mean it."""
TOTAL = re.compile(r"((grand |sub-?)?totals?|sum|count|mean|average)([\s:(][^./\\]*)?")
"""Matches the `keyword` of the first cell in a row that sums up those above it."""

_MICRONS = r"([uμ]m|microns?|micromet(er|re)s?)"
_UNIT = rf"(mpp|{_MICRONS}( (per )?(px|pix|pixel))?)"
_SIZE = r"(mpp|resolution|(pixel|px) ?(size|spacing|width))"
_RESOLUTION = re.compile(rf"{_SIZE}( (in )?{_UNIT})?|{_MICRONS} ?(per ?)?(px|pixel)")
_LIKE_A_RESOLUTION = re.compile(rf"\b({_SIZE}|{_MICRONS} (per )?(px|pixel))\b")
_INVISIBLE = str.maketrans("", "", "\0\u200b\ufeff")
_FILE_NAME = re.compile(r'\w\.[a-zA-Z]\w{1,7}[\s"]*$')
_SEPARATORS = ",;\t|"
_HEADER_WITHIN_LINES, _ROWS_A_CHUNK = 1000, 50_000
_SPARE_COLUMNS = 4  # A typed row may end in a few separators too many.

IsHeader = Callable[[list[str]], bool]


@dataclass(frozen=True)
class Row:
    """One row of a table: its line in the file, and the cells of the columns asked for."""

    line: int
    cells: dict[str, str]
    others: dict[str, str] = field(default_factory=dict)
    """The cells of the columns that were not asked for, by their headings."""


class _Record(NamedTuple):
    """The cells of one row as they stand in the file."""

    line: int
    cells: list[str]
    merged: Collection[int] = ()
    """The places of a sheet's cells that are merged with the one above them."""


@dataclass(frozen=True)
class CsvTable:
    """A CSV file of any length, also gzipped, whose header has been found."""

    path: Path
    separator: str
    line: int
    """The line on which the table starts, from 1. Titles and comments may stand above it."""
    headings: list[str]

    @classmethod
    def find(cls, path: Path, is_header: IsHeader) -> CsvTable | None:
        """Find the first row that `is_header` accepts, when split at any usual separator."""
        with _reading(path), _open_text(path) as file:
            head = list(islice(file, _HEADER_WITHIN_LINES))

        def starts(separator: str) -> Iterator[CsvTable]:
            return (cls(path, separator, row.line, row.cells) for row in _split(head, separator))

        tables = heapq.merge(*map(starts, _SEPARATORS), key=lambda table: table.line)
        return next((table for table in tables if is_header(table.headings)), None)

    def chunks(self) -> Iterator[pd.DataFrame]:
        """Yield the rows as tables of text, indexed by line, with columns numbered from 0.

        Empty rows are left out, and so are those that equal `headings`, as joined files repeat
        them. A row with too many cells or a stray quote raises an `EvsegError`.
        """
        line, width = self.line, len(self.headings)
        for chunk in self._parse():
            cells = chunk.to_numpy()
            texts = list(map(self.separator.join, cells[:, :width].tolist()))
            heights = np.array([text.count("\n") + 1 for text in texts], int)
            chunk.index = lines = line + heights.cumsum() - heights
            line += int(heights.sum())
            for at in np.flatnonzero((heights > 1) | (cells[:, width:] != "").any(1)):
                if heights[at] > 1 and self._swallows_rows(cells[at, :width].tolist()):
                    raise self._stray_quote(lines[at])
                if "".join(cells[at, width:]).translate(_INVISIBLE).strip():
                    raise self._too_many_cells(lines[at])
            header, blank = self.separator.join(self.headings), f"{self.separator} \t\n"
            kept = [at for at, text in enumerate(texts) if text != header and text.strip(blank)]
            yield chunk.iloc[kept, :width]

    def _parse(self) -> Iterator[pd.DataFrame]:
        import pandas as pd

        with _reading(self.path), _open_text(self.path) as file:
            for _ in range(self.line - 1):  # pandas' own skiprows would follow quotes.
                file.readline()
            try:
                yield from pd.read_csv(
                    file,
                    sep=self.separator,
                    names=range(len(self.headings) + _SPARE_COLUMNS),
                    index_col=False,
                    dtype=object,
                    na_filter=False,
                    skipinitialspace=True,
                    skip_blank_lines=False,
                    chunksize=_ROWS_A_CHUNK,
                )
            except pd.errors.ParserError:
                self._refuse_faulty_line()
                raise

    def _refuse_faulty_line(self) -> None:
        """Raise for the line at which pandas gave up. Its own error counts rows, and not lines."""
        with _open_text(self.path) as file:
            # The empty line is the last row, unless an open quote swallows it.
            lines = chain(islice(file, self.line - 1, None), ["\n"])
            for row in _split(lines, self.separator, self.line):
                if len(row.cells) > len(self.headings) + _SPARE_COLUMNS:
                    raise self._too_many_cells(row.line) from None
        if row.cells:
            raise self._stray_quote(row.line) from None

    def _swallows_rows(self, cells: list[str]) -> bool:
        """Whether a row with line breaks may be several rows, which two stray quotes have joined.

        That is so if a quote is left over, if each line is as wide as the header, or if the lines
        name files in the same column.
        """
        lines = [line.split(self.separator) for line in self.separator.join(cells).split("\n")]
        first, *later = (
            {at for at, cell in enumerate(line) if _FILE_NAME.search(cell)} for line in lines
        )
        return (
            any(cell.endswith('"') and cell.count('"') % 2 for cell in cells)
            or all(len(line) == len(cells) for line in lines)
            or any(first & columns for columns in later)
        )

    def _stray_quote(self, line: int) -> EvsegError:
        return EvsegError(
            f'{self.path}: line {line} opens a quote (") that runs on into the lines below, so '
            "they would be lost. Close or remove the quote, or put its cell on one line."
        )

    def _too_many_cells(self, line: int) -> EvsegError:
        return EvsegError(
            f"{self.path}: line {line} has more cells than the header. "
            "Put quotes around cells that hold the separator."
        )


def read_rows(
    path: Path,
    columns: Sequence[str],
    synonyms: Mapping[str, str] | None = None,
    verbatim: str | None = None,
    *,
    keep_unnamed: bool = False,
    last_resorts: Sequence[str] = (),
    max_rows: int = 10_000_000,
) -> list[Row]:
    """Read the rows under the header, which must have the first of `columns`.

    Rows that leave that column empty are dropped, unless `keep_unnamed` is set. `synonyms` maps
    other headings to columns, and the first of `last_resorts` that is there stands in for a missing
    first column. Runs of white space become one space, except in the column `verbatim`.
    """

    def places_in(headings: list[str]) -> dict[str, list[int]]:
        places = _find_columns(headings, columns, synonyms or {})
        if stand_ins := list(_find_columns(headings, last_resorts, {}).values()):
            places.setdefault(columns[0], stand_ins[0])
        return places

    find_tables = _in_workbook if path.suffix.lower() == ".xlsx" else _in_csv
    tables = {}
    for name, header, records in find_tables(path, lambda cells: columns[0] in places_in(cells)):
        places = _checked_places(path, header, places_in(header.cells), columns)
        if len(below := list(islice(records, max_rows + 1))) > max_rows:
            raise EvsegError(f"{path}: has over {max_rows:,} rows. Give a part of it.")
        tables[name] = list(_rows(header.cells, places, below, columns, verbatim))
    if not tables:
        raise EvsegError(
            f"{path}: has no column named {columns[0]}. "
            f"Save it in UTF-8, with the header {','.join(columns)}."
        )
    filled = {name: rows for name, rows in tables.items() if rows}
    if len(filled) > 1:
        raise EvsegError(
            f"{path}: the sheets {' and '.join(map(repr, filled))} each have a column named "
            f"{columns[0]}. Put the rows on one sheet, or save the right one as CSV."
        )
    return [
        row for rows in filled.values() for row in rows if keep_unnamed or row.cells[columns[0]]
    ]


def keyword(text: object) -> str:
    """Normalise a typed word for comparison: no letter case, outer spaces or final full stop."""
    return unicodedata.normalize("NFKC", str(text)).strip().rstrip(".").casefold()


def as_cell(text: str) -> str:
    """Put an apostrophe before text that a spreadsheet would otherwise run as a formula."""
    is_formula = text.lstrip().startswith(("=", "+", "-", "@")) or text.startswith(("\t", "\r"))
    return f"'{text}" if is_formula else text


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    """Turn a failure to read inside the block into an error that names `path` and a remedy."""
    try:
        yield
    except UnicodeDecodeError:
        with _open_text(path, errors="replace") as file:
            line = next((n for n, text in enumerate(file, 1) if "\ufffd" in text), 1)
        raise EvsegError(
            f"{path}: line {line} is not UTF-8 text. Save it as CSV in UTF-8, which Excel calls "
            '"CSV UTF-8".'
        ) from None
    except (OSError, ValueError, KeyError, EOFError, zlib.error, BadZipFile) as error:
        remedy = "Check the path." if getattr(error, "errno", 0) else "Save it as CSV in UTF-8."
        raise EvsegError(f"{path}: cannot be read ({cause_of(error)}). {remedy}") from error


def _open_text(path: Path, errors: str = "strict") -> IO[str]:
    opened = gzip.open if path.suffix.lower() == ".gz" else open
    return opened(path, "rt", encoding="utf-8-sig", errors=errors)


def _split(lines: Iterable[str], separator: str, first_line: int = 1) -> Iterator[_Record]:
    """Split lines into rows. A cell that outgrows the csv module's limit ends them."""
    reader, line = csv.reader(lines, delimiter=separator, skipinitialspace=True), first_line
    try:
        for cells in reader:
            yield _Record(line, cells)
            line = first_line + reader.line_num
    except csv.Error:
        yield _Record(line, [""])


def _in_csv(path: Path, is_header: IsHeader) -> Iterator[tuple[str, _Record, Iterator[_Record]]]:
    """Yield the name, the header and the rows of a text file's table, if it has one."""
    if table := CsvTable.find(path, is_header):
        rows = chain.from_iterable(chunk.itertuples(name=None) for chunk in table.chunks())
        records = (_Record(line, cells) for line, *cells in rows)
        yield path.name, _Record(table.line, table.headings), records


def _in_workbook(
    path: Path, is_header: IsHeader
) -> Iterator[tuple[str, _Record, Iterator[_Record]]]:
    """Yield the name, the header and the rows of each sheet that has a header."""
    from src_models.support.workbook import sheets_as_shown

    with _reading(path):
        sheets = [(title, list(rows)) for title, rows in sheets_as_shown(path)]
    for title, rows in sheets:
        records = (_Record(line, *row) for line, row in enumerate(rows, 1) if any(row[0]))
        if header := next((record for record in records if is_header(record.cells)), None):
            yield title, header, records


def _find_columns(
    headings: list[str], columns: Sequence[str], synonyms: Mapping[str, str]
) -> dict[str, list[int]]:
    """Find where each column is. Looser spellings count only if no heading has one of its names."""
    exact = [synonyms.get(name, name) for name in map(keyword, headings)]
    plain_synonyms = {_words(name): column for name, column in synonyms.items()}
    loose = [
        RESOLUTION if _RESOLUTION.fullmatch(words) else plain_synonyms.get(words, words)
        for words in map(_words, headings)
    ]
    places = {}
    for column in columns:
        for names, wanted in ((loose, _words(column)), (exact, column)):
            if found := [place for place, name in enumerate(names) if name in (wanted, column)]:
                places[column] = found
    return places


def _words(heading: str) -> str:
    return " ".join(re.findall(r"[^\W_]+", keyword(heading)))


def _checked_places(
    path: Path, header: _Record, places: Mapping[str, list[int]], columns: Sequence[str]
) -> dict[str, int]:
    """Return each column's one place. Refuse a repeated column, or a resolution of unknown unit."""
    for column, found in places.items():
        if len(found) > 1:
            first, second = (header.cells[place].strip() for place in found[:2])
            raise EvsegError(
                f"{path}: has two columns named {column} ({first!r} and {second!r} on line "
                f"{header.line}). Keep one, or rename the other."
            )
    if RESOLUTION in columns and RESOLUTION not in places:
        for heading in header.cells:
            if _LIKE_A_RESOLUTION.search(_words(heading)):
                raise EvsegError(
                    f"{path}: the column {heading.strip()!r} on line {header.line} may be a "
                    "resolution. If it holds microns per pixel, name it mpp. If not, add a column "
                    "named mpp, which may stay empty."
                )
    return {column: found[0] for column, found in places.items()}


def _rows(
    headings: list[str],
    places: Mapping[str, int],
    records: Sequence[_Record],
    columns: Sequence[str],
    verbatim: str | None,
) -> Iterator[Row]:
    """Tidy the cells under a header, and sort them into the asked columns and the others."""
    others, key = _other_headings(headings, set(places.values())), places[columns[0]]
    for record in records:
        typed = [cell.translate(_INVISIBLE) for cell in record.cells]
        cells = [" ".join(unicodedata.normalize("NFC", cell).split()) for cell in typed]
        # Joined files repeat their header, and a sheet's may be two rows high.
        is_header = typed == headings or (key in record.merged and typed[key] == headings[key])
        if any(cells) and not is_header:
            named = dict.fromkeys(columns, "") | {
                name: typed[place].strip() if name == verbatim else cells[place]
                for name, place in places.items()
            }
            filled = (place for place in others if headings[place].strip() or cells[place])
            yield Row(record.line, named, {others[place]: cells[place] for place in filled})


def _other_headings(headings: list[str], taken: set[int]) -> dict[int, str]:
    """Give each other column a heading of its own, also if the file's is empty or repeated."""
    others: dict[int, str] = {}
    for place, typed in enumerate(headings):
        if place not in taken:
            heading = first = " ".join(typed.split()) or f"column {place + 1}"
            number = 1
            while heading in others.values():
                number += 1
                heading = f"{first} ({number})"
            others[place] = heading
    return others
