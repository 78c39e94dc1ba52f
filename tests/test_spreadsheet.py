from datetime import date, datetime

import openpyxl
import pytest

from src_models.errors import EvsegError
from src_models.support.spreadsheet import read_rows


@pytest.fixture
def read(tmp_path):
    def rows(text):
        (tmp_path / "list.csv").write_text(text, "utf-8")
        return read_rows(tmp_path / "list.csv", ("slide", "mpp"), {"file name": "slide"})

    return rows


@pytest.mark.parametrize(
    "header",
    [
        "slide,mpp (um/px)",
        "Slide,Pixel size",
        "File_Name,pixel_size_µm",
        "slide:,Resolution [microns per pixel]",
        "slide,µm/px",
        "slide,microns_per_pixel",
    ],
)
def test_columns_are_found_however_they_are_headed(read, header):
    assert read(f"{header}\na.svs,0.5")[0].cells == {"slide": "a.svs", "mpp": "0.5"}


@pytest.mark.parametrize("heading", ["pixel size (nm)", "resolution (dpi)", "openslide.mpp-x"])
def test_a_resolution_of_doubtful_meaning_is_refused_unless_mpp_is_there_too(read, heading):
    with pytest.raises(EvsegError, match="on line 1 may be a resolution"):
        read(f"slide,{heading}\na.svs,1")
    (row,) = read(f"slide,{heading},mpp\na.svs,1,0.5")
    assert (row.cells["mpp"], row.others) == ("0.5", {heading: "1"})


@pytest.mark.parametrize(
    "rows",
    [
        '"b.svs,1,\nc.svs,1,\n',
        '"b.svs,1,',
        '"b.svs,1,\n"c.svs",1,\n',
        '"b.svs\nc.svs"\n',
        'b.svs,1,"as above\nc.svs,1,\n',
        'b.svs,1,"\nc.svs,1,"\n',
        '"b.svs,1,\n' + "c.svs,1,\n" * 20_000,
    ],
    ids=range(7),
)
def test_an_unclosed_quote_is_refused_with_its_line(read, rows):
    with pytest.raises(EvsegError, match="line 4 opens a quote"):
        read(f'slide,mpp,note\na.svs,1,"two\nlines"\n{rows}')


def test_line_breaks_in_a_note_and_a_repeated_header_cost_no_row(read):
    rows = read('slide,note\na.svs,"pale,\nfolded, 5"" wide"\nslide,note\n"b.svs" ,\u200b\n')
    assert [(row.line, row.cells["slide"], row.others["note"]) for row in rows] == [
        (2, "a.svs", 'pale, folded, 5" wide'),
        (5, "b.svs", ""),
    ]


def test_a_second_sheet_of_slides_is_not_passed_over(tmp_path):
    book = openpyxl.Workbook()
    for name in ("Batch 1", "Batch 2"):
        sheet = book.create_sheet(name)
        sheet.append(["slide"])
        sheet.append([f"{name}.svs"])
    book.save(tmp_path / "list.xlsx")
    with pytest.raises(EvsegError, match="'Batch 1' and 'Batch 2'"):
        read_rows(tmp_path / "list.xlsx", ("slide",))


SHOWN = [
    *((123, "000000", "000123"), (210045, '"H"00-0000', "H21-0045"), (7, r"\P\-000", "P-007")),
    *((1234567, "000", "1234567"), (12.1, "0.00", "12.10"), (0.2527, "0.00", "0.2527")),
    *((5, "General", "5"), (0.1 + 0.2, "General", "0.3"), (1e15, "General", "1000000000000000")),
    *(
        (0.45, "0%", "45%"),
        (-1234.5, "#,##0.00_);[Red](#,##0.00)", "-1234.50"),
        (5, "0.0E+00", "5"),
    ),
    *((45, '"S"General', "S45"), ("17", '"T-"@', "T-17"), ("007", "000000", "007")),
    *((210045, "00\\/0000", "21/0045"), (True, "General", "TRUE"), (0, "000", "000")),
    (date(2021, 3, 4), "dd/mm/yyyy", "2021-03-04"),
    (datetime(2021, 3, 4, 9, 30), "m/d/yy h:mm", "2021-03-04 09:30:00"),
]


def workbook(path, rows, formats=(), merged=()):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    for line, number_format in enumerate(formats, 2):
        book.active.cell(line, 2).number_format = number_format
    for block in merged:
        book.active.merge_cells(block)
    book.save(path)
    return read_rows(path, ("slide",))


def test_excels_cells_are_read_as_the_sheet_shows_them(tmp_path):
    values, formats, expected = zip(*SHOWN, strict=True)
    rows = workbook(
        tmp_path / "a.xlsx", [("slide", "id"), *(("a", one) for one in values)], formats
    )
    assert tuple(row.others["id"] for row in rows) == expected


def test_a_merged_cell_counts_for_each_of_its_rows(tmp_path):
    rows = [["My study"], ["slide", "patient"], [None, "id"], ["a", "P1"], ["b"], ["c", "P2"]]
    found = workbook(tmp_path / "a.xlsx", rows, merged=("A1:B1", "A2:A3", "B4:B5"))
    patients = {row.cells["slide"]: row.others["patient"] for row in found}
    assert patients == {"a": "P1", "b": "P1", "c": "P2"}


@pytest.mark.parametrize(("value", "number_format"), [("=1+1", "0"), (5, "[<10]000;0")])
def test_a_cell_that_cannot_be_shown_is_refused_by_name(tmp_path, value, number_format):
    with pytest.raises(EvsegError, match="the cell B2 of the sheet 'Sheet'"):
        workbook(tmp_path / "a.xlsx", [("slide", "id"), ("a", value)], [number_format])
