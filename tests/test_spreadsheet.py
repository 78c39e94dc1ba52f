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
