"""Reading CSV and Excel files by column name, and making text safe to write into a cell."""

import csv
import re
import unicodedata
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from decimal import Decimal
from itertools import islice
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

from openpyxl import load_workbook

from src_models.errors import EvsegError, cause_of

# The cells of an Excel file as its sheets show them. An id is often a number with a format.

Rows = Iterator[tuple[list[str], set[int]]]
"""Each row's cells, and the places of those that are merged with the one above."""
_PART = re.compile(r'"[^"]*"|\\.|[_*].|\[[^]]*]|(?i:general)|.')
_DIGITS = ("0", "#", "?")


def sheets_as_shown(path: Path) -> Iterator[tuple[str, Rows]]:
    book = computed = load_workbook(path)
    if any(cell.data_type == "f" for sheet in book for row in sheet.rows for cell in row):
        computed = load_workbook(path, data_only=True)
    for sheet in computed:
        yield sheet.title, _sheet_rows(path, sheet, book[sheet.title])


def _sheet_rows(path: Path, sheet: Any, with_formulas: Any) -> Rows:
    tops = {
        (row, block.min_col): block.min_row
        for block in sheet.merged_cells.ranges
        for row in range(block.min_row + 1, block.max_row + 1)
    }
    for line, row in enumerate(sheet.rows, 1):
        cells = []
        for column in range(1, len(row) + 1):
            cell = sheet.cell(tops.get((line, column), line), column)
            is_formula = with_formulas.cell(cell.row, column).data_type == "f"
            try:
                if is_formula and cell.value is None and cell.data_type == "n":
                    raise ValueError("has a formula that was never computed")
                cells.append(shown(cell.value, cell.number_format))
            except ValueError as error:
                raise EvsegError(
                    f"{path}: the cell {cell.coordinate} of the sheet {sheet.title!r} {error}. "
                    "Open the file in Excel, and save the sheet as CSV in UTF-8."
                ) from None
        yield cells, {place for place in range(len(row)) if (line, place + 1) in tops}


def shown(value: object, number_format: str) -> str:
    """Dates are given as 2021-03-04. Numbers are never rounded, and get no thousands' marks."""
    if value is None or isinstance(value, bool):
        return "" if value is None else str(value).upper()
    sections: list[list[str]] = [[]]
    for part in _PART.findall(number_format):
        if part == ";":
            sections.append([])
        else:
            sections[-1].append(part)
    if isinstance(value, datetime):
        has_time = any(part in ("h", "H") for part in sections[0])
        return str(value if has_time and value.time() != datetime.min.time() else value.date())
    if isinstance(value, str):
        parts = sections[-1] if "@" in sections[-1] else ["@"]
        return "".join(value if part == "@" else _literal(part) for part in parts)
    if not isinstance(value, int | float):
        return str(value)
    if any(re.match(r"\[[<>=]", part) for parts in sections for part in parts):
        raise ValueError(f"has the number format {number_format!r}, which cannot be followed")
    return "-" * (value < 0) + _number(Decimal(f"{abs(value):.15g}"), sections[0]).strip()


def _number(value: Decimal, parts: list[str]) -> str:
    plain = f"{(value * 100 ** parts.count('%')).normalize():f}"
    places = [at for at, part in enumerate(parts) if part in _DIGITS]
    if not places:
        whole = ("general", "@")
        return (
            "".join(plain if part.lower() in whole else _literal(part) for part in parts) or plain
        )
    if re.search(r"[0#?][eE][+-][0#]|\?/[?\d]", "".join(parts)):  # Powers of ten, or a fraction
        return plain
    digits, _, decimals = plain.partition(".")
    point = parts.index(".") if "." in parts else len(parts)
    decimals = decimals.ljust(parts[point:].count("0"), "0")
    texts = ["" if part in (*_DIGITS, ".", ",") else _literal(part) for part in parts]
    slots = [at for at in places if at < point] or [point]
    digits = digits.zfill(parts[:point].count("0"))
    for at in reversed(slots[1:]):
        digits, texts[at] = digits[:-1], digits[-1:]
    texts[slots[0]] = digits
    texts[slots[-1]] += f".{decimals}" * bool(decimals)
    return "".join(texts)


def _literal(part: str) -> str:
    """What a part of a format prints as it stands. Colours and padding print nothing."""
    if part[0] in '"\\':
        return part[1:].removesuffix('"')
    if part.startswith("[$"):
        return part[2:-1].partition("-")[0]
    return "" if len(part) > 1 else part


# Reading CSV and Excel files by column name, and making text safe to write into a cell.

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


@dataclass(frozen=True)
class Row:
    """One row of a table: its line in the file, and the cells of the columns asked for."""

    line: int
    cells: dict[str, str]
    others: dict[str, str] = field(default_factory=dict)
    """The cells of the columns that were not asked for, by their headings."""


@dataclass(frozen=True)
class _Record:
    """The cells of one row as the parser found them, before the header is known."""

    line: int
    cells: list[str]
    stray_quote: bool = False
    """Whether a quote opens here, and runs on into the lines below without closing properly."""
    later_lines: Sequence[list[str]] = ()
    """The further lines of a record with a line break in a cell, split as if they were rows."""
    merged: Collection[int] = ()
    """The places of a sheet's cells that are merged with the one above them."""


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
    is_workbook, tables = path.suffix.lower() == ".xlsx", {}
    try:
        for name, records in _sheets(path) if is_workbook else _splittings(path):
            # Titles and comments may stand above the header.
            for record in records:
                places = _find_columns(record.cells, columns, synonyms or {})
                if stand_ins := list(_find_columns(record.cells, last_resorts, {}).values()):
                    places.setdefault(columns[0], stand_ins[0])
                if columns[0] in places:
                    _check_header(path, record, places, columns)
                    at = {column: found[0] for column, found in places.items()}
                    filled_in = (one for one in records if one.stray_quote or any(one.cells))
                    if len(below := list(islice(filled_in, max_rows + 1))) > max_rows:
                        raise EvsegError(f"{path}: has over {max_rows:,} rows. Give a part of it.")
                    tables[name] = list(_rows(path, record.cells, at, below, columns, verbatim))
            if tables and not is_workbook:
                break
    except (OSError, ValueError, KeyError, csv.Error, BadZipFile) as error:
        raise EvsegError(
            f"{path}: cannot be read ({cause_of(error)}). Save it as CSV in UTF-8."
        ) from error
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


def _sheets(path: Path) -> Iterator[tuple[str, Iterator[_Record]]]:

    for title, rows in sheets_as_shown(path):
        yield title, (_Record(n, cells, merged=merged) for n, (cells, merged) in enumerate(rows, 1))


def _splittings(path: Path) -> Iterator[tuple[str, Iterator[_Record]]]:
    """The text, split by each usual separator."""
    # The empty lines at the end make every unclosed quote span lines, also on the last one.
    lines = [f"{line}\n" for line in (*path.read_text(encoding="utf-8-sig").split("\n"), "")]
    for delimiter in ",;\t|":
        yield delimiter, _records(lines, delimiter)


def _records(lines: list[str], delimiter: str) -> Iterator[_Record]:
    reader, start = csv.reader(lines, delimiter=delimiter, skipinitialspace=True), 0
    try:
        for cells in reader:
            own, is_stray = lines[start : reader.line_num], False
            if len(own) > 1:
                try:
                    list(csv.reader(own, reader.dialect, strict=True))
                except csv.Error:
                    is_stray = True
            yield _Record(start + 1, cells, is_stray, [line.split(delimiter) for line in own[1:]])
            start = reader.line_num
    except csv.Error:  # The cell has outgrown the library's limit.
        yield _Record(start + 1, [], stray_quote=True)


def _find_columns(
    headings: list[str], columns: Sequence[str], synonyms: Mapping[str, str]
) -> dict[str, list[int]]:
    """Where each column is. Looser spellings count only if no heading has one of its names."""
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


def _check_header(
    path: Path, header: _Record, places: Mapping[str, list[int]], columns: Sequence[str]
) -> None:
    if header.stray_quote:
        raise _unclosed_quote(path, header)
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


def _rows(
    path: Path,
    headings: list[str],
    places: Mapping[str, int],
    records: Sequence[_Record],
    columns: Sequence[str],
    verbatim: str | None,
) -> Iterator[Row]:
    others, key = _other_headings(headings, set(places.values())), places[columns[0]]
    for record in records:
        if record.stray_quote or _swallows_rows(record, key, len(headings)):
            raise _unclosed_quote(path, record)
        typed = [cell.translate(_INVISIBLE) for cell in record.cells]
        typed += [""] * (len(headings) - len(typed))
        cells = [" ".join(unicodedata.normalize("NFC", cell).split()) for cell in typed]
        if any(cells[len(headings) :]):
            raise EvsegError(
                f"{path}: line {record.line} has more cells than the header. "
                "Put quotes around cells that hold the separator."
            )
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


def _swallows_rows(record: _Record, key: int, width: int) -> bool:
    """Whether a cell with line breaks seems to hold whole rows, each of which names a file.

    Two stray quotes make one valid cell of all the rows between them.
    """
    is_in_key = "\n" in "".join(record.cells[key : key + 1])
    return any(
        _FILE_NAME.search("".join(cells[key : key + 1])) and (is_in_key or len(cells) == width)
        for cells in record.later_lines
    )


def _unclosed_quote(path: Path, record: _Record) -> EvsegError:
    return EvsegError(
        f'{path}: line {record.line} opens a quote (") that it does not close, so the lines '
        "below would be lost. Close the quote, or remove it."
    )


def as_cell(text: str) -> str:
    """Put an apostrophe before text that a spreadsheet would otherwise run as a formula."""
    is_formula = text.lstrip().startswith(("=", "+", "-", "@")) or text.startswith(("\t", "\r"))
    return f"'{text}" if is_formula else text
