import gzip
import subprocess
import sys
from dataclasses import replace
from datetime import date, datetime

import openpyxl
import pandas as pd
import pytest

from src_models.errors import EvsegError
from src_models.support import spreadsheet
from src_models.support.spreadsheet import CsvTable, read_rows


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
        'b,1,"\nc,1,"\n',
        'b,1,"as above\nc\nd,1,"fine"\n',
    ],
    ids=range(9),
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


@pytest.mark.parametrize(
    "text",
    [
        "slide,mpp,id\na.svs,0.5,007\nb.svs,,NA",
        "\ufeffsep=;\r\nslide;mpp;id\r\na.svs;0.5;007\r\n;;\r\nb.svs;;NA\r\n",
        'Scans, "batch" 2\r\rslide\t"Pixel size\r(um)"\tid\ra.svs\t0.5\t007\t\t\rb.svs\t\tNA\r',
        "id | slide | mpp\n007 | a.svs | 0.5\nNA | b.svs\n",
    ],
)
def test_a_list_as_people_save_it_gives_the_same_text(read, text):
    assert [(*row.cells.values(), row.others["id"]) for row in read(text)] == [
        ("a.svs", "0.5", "007"),
        ("b.svs", "", "NA"),
    ]


def test_a_note_with_commas_is_not_taken_for_the_header(read):
    rows = read("slide;note\na.svs;folded, slide, rescanned\nb.svs;\n")
    assert [row.cells["slide"] for row in rows] == ["a.svs", "b.svs"]


@pytest.mark.parametrize("extra", [",5", ",,,,,,,,5"])
def test_a_row_with_too_many_cells_is_refused_with_its_line(read, extra):
    with pytest.raises(EvsegError, match="line 6 has more cells"):
        read(f'Title\nslide,note\n\na.svs,"two\nlines"\nb.svs,0{extra}\n')


def test_an_unclosed_quote_in_the_header_is_refused(read):
    with pytest.raises(EvsegError, match="line 1 opens a quote"):
        read('slide,"note\na.svs,pale\n')


@pytest.mark.parametrize(("encoding", "line"), [("utf-16", 1), ("cp1252", 3)])
def test_another_encoding_is_refused_with_its_line(tmp_path, encoding, line):
    (tmp_path / "a.csv").write_text("slide\na.svs\nJürg.svs\n", encoding)
    with pytest.raises(EvsegError, match=f"line {line} is not UTF-8"):
        read_rows(tmp_path / "a.csv", ("slide",))


def test_a_long_table_keeps_its_lines_across_chunks_and_may_lack_a_header(tmp_path, monkeypatch):
    monkeypatch.setattr(spreadsheet, "_ROWS_A_CHUNK", 2)
    path = tmp_path / "a.csv.gz"
    path.write_bytes(gzip.compress(b'# Spots\nx;y\n01;"a\nb"\n\n\n\nx;y\n2,5\n3;4\n'))
    table = CsvTable.find(path, lambda cells: "x" in cells)
    rows = pd.concat(table.chunks()).itertuples(name=None)
    assert list(rows) == [(3, "01", "a\nb"), (9, "2,5", ""), (10, "3", "4")]
    renamed = replace(table, headings=["left", "top"])
    assert pd.concat(renamed.chunks()).index.tolist() == [2, 3, 8, 9, 10]
    path.write_bytes(path.read_bytes()[:-12])
    with pytest.raises(EvsegError, match=r"a\.csv\.gz: cannot be read"):
        list(table.chunks())


def test_importing_the_commands_imports_no_spreadsheet_library():
    code = "import sys, napari_evseg.cli, src_models.support.spreadsheet; print(*sys.modules)"
    imported = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"pandas", "openpyxl"} & set(imported)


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
        tmp_path / "a.xlsx", [("slide", "id"), *(("a", value) for value in values)], formats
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
