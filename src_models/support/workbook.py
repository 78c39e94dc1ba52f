"""The cells of an Excel file as its sheets show them.

An id is often a number with a format, such as 123 shown as 000123. pandas and openpyxl give only
the number, so the format is applied here.
"""

import re
from collections.abc import Iterator
from datetime import datetime
from decimal import Decimal
from pathlib import Path
from typing import Any

from openpyxl import load_workbook

from src_models.errors import EvsegError

Rows = Iterator[tuple[list[str], set[int]]]
"""Each row's cells, and the places of those that are merged with the one above."""
_PART = re.compile(r'"[^"]*"|\\.|[_*].|\[[^]]*]|(?i:general)|.')
_DIGITS = ("0", "#", "?")


def sheets_as_shown(path: Path) -> Iterator[tuple[str, Rows]]:
    """Yield each sheet's title and rows. A merged cell counts for each of its rows."""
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
                cells.append(_shown(cell.value, cell.number_format))
            except ValueError as error:
                raise EvsegError(
                    f"{path}: the cell {cell.coordinate} of the sheet {sheet.title!r} {error}. "
                    "Open the file in Excel, and save the sheet as CSV in UTF-8."
                ) from None
        yield cells, {place for place in range(len(row)) if (line, place + 1) in tops}


def _shown(value: object, number_format: str) -> str:
    """Format a value. Dates become 2021-03-04, and numbers are neither rounded nor grouped."""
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
    text = _number(Decimal(f"{abs(value):.15g}"), sections[0]).strip()
    return f"-{text}" if value < 0 else text


def _number(value: Decimal, parts: list[str]) -> str:
    """Set the digits of a number, which has no sign, into the parts of its format."""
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
    if decimals:
        texts[slots[-1]] += f".{decimals}"
    return "".join(texts)


def _literal(part: str) -> str:
    """Return what a part of a format prints as it stands. Colours and padding print nothing."""
    if part[0] in '"\\':
        return part[1:].removesuffix('"')
    if part.startswith("[$"):
        return part[2:-1].partition("-")[0]
    return "" if len(part) > 1 else part
