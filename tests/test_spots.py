"""Spots and cells, against shapely on known shapes, and their tables as users save them."""

import csv
import warnings

import numpy as np
import pandas as pd
import pytest
import shapely
import synthetic
from known_masks import bed_of, blob, known_result

import napari_evseg as evseg
from napari_evseg.measurements import spot_tables
from napari_evseg.measurements.bed import in_microns

BARCODES = "ACGCCTGACACGCGCT-1", "TACCGATCCAACACTT-1"


@pytest.fixture(scope="module")
def square(tmp_path_factory):
    path = tmp_path_factory.mktemp("spots") / "a.zarr"
    return known_result(path, (2000, 1000), shapely.box(200, 200, 800, 800))


@pytest.fixture
def measured(square, cli, tmp_path):
    def run(text, status=0):
        (tmp_path / "spots.csv").write_bytes(text.encode())
        options = "--spots", tmp_path / "spots.csv", "--out", tmp_path / "out.csv"
        ran = cli("measure", square.path, *options, "--spot-diameter", 55, status=status)
        if status:
            assert not (tmp_path / "out.csv").exists()
            return ran.stderr
        with (tmp_path / "out.csv").open(encoding="utf-8-sig", newline="") as file:
            return list(csv.DictReader(file))

    return run


@pytest.mark.parametrize(("pixel", "diameter"), [((1, 1), 55), ((0.25, 0.4), 300), ((0.5, 0.3), 0)])
def test_spots_agree_with_shapely(tmp_path, pixel, diameter):
    rng = np.random.default_rng(0)
    tumor = blob(rng, 4000, 4000, 450) - blob(rng, 4096, 4096, 90)
    result = known_result(tmp_path / "a.zarr", (5400, 4900), tumor, pixel=pixel)
    places = np.r_[rng.uniform(3400, 4700, (200, 2)), rng.uniform(4060, 4130, (30, 2))]
    found = evseg.measure_spots(result, places / pixel, diameter=diameter)

    centres, mask = shapely.points(places), np.asarray(result.mask[0])
    reach = np.arange(-77, 78)
    for (x, y), percent in zip(places, found["tumor_percent"], strict=True):
        rows, columns = int(y / 2) + reach[:, None], int(x / 2) + reach
        inside = np.hypot(2 * rows + 1 - y, 2 * columns + 1 - x) <= diameter / 2
        inside[77, 77] = True
        assert percent == pytest.approx(100 * mask[rows, columns][inside].mean(), abs=0.006)
    if diameter:
        discs = shapely.buffer(centres, diameter / 2, quad_segs=32)
        shares = 100 * shapely.area(discs & tumor) / shapely.area(discs)
        assert found["tumor_percent"].to_numpy() == pytest.approx(shares, abs=1.5)
    bed = in_microns(bed_of(result).outline, result.provenance.slide)
    signed = shapely.distance(centres, bed.boundary) * np.where(bed.contains(centres), -1, 1)
    assert found["bed_distance_um"].to_numpy() == pytest.approx(signed, abs=0.15)


def test_classes_are_added_and_what_was_not_segmented_is_empty(tmp_path):
    tumor, right = shapely.box(200, 200, 1800, 800), shapely.box(1000, 0, 2000, 1000)
    result = known_result(tmp_path / "a.zarr", (2000, 1000), tumor, pending=right)
    result.editor.mark_area(shapely.box(0, 0, 100, 1000), "background", "", tissue="Stroma")
    result.editor.mark_area(shapely.box(400, 400, 600, 600), "ignore", "")
    names = ["edge", "pending", "ignored", "off"]
    table = pd.DataFrame({"x": [100, 1500, 500, -3], "y": 500}, index=names)
    with pytest.warns(UserWarning) as said:  # noqa: PT030
        found = evseg.measure_spots(result, table, diameter=50)
    assert found.loc["edge"].tolist()[:-1] == [100, 500, 0, 100, 50, 50, 100]
    assert list(found)[4:-1] == ["class_other_percent", "class_stroma_percent", "bed_distance_um"]
    assert found.iloc[1:, 2:].isna().all(axis=None)
    assert "1 of 4 spots, such as row off at x -3, y 500" in str(said[1].message)
    assert "left empty: 2 spots" in str(said[2].message)
    assert list(table) == ["x", "y"]


@pytest.mark.parametrize("header", [",".join(spot_tables.SPACE_RANGER) + "\n", ""])
def test_space_rangers_positions_are_read_as_they_are(measured, header):
    inside, outside = measured(f"{header}{BARCODES[0]},1,0,0,500,700\n{BARCODES[1]},0,1,1,500,1700")
    assert list(inside)[:6] == spot_tables.SPACE_RANGER
    assert (inside["barcode"], inside["tumor_percent"]) == (BARCODES[0], "100.0")
    assert (inside["bed_distance_um"], outside["bed_distance_um"]) == ("-100.0", "900.0")


@pytest.mark.parametrize(
    "text",
    [
        "id,x,y\n007,700.5,500\n",
        "\ufeffMy spots\r\n\r\nid; X (px) ;Y (px)\r\n007;700,5;500\r\n;;\r\n",
        "y\tid\tx\n500\t007\t 700.5 ",
        "id\tx\ty\tnew_x\tnew_y\tpixel_x\tpixel_y\n007\t3\t4\t3.1\t4.1\t700.5\t500",
        "```csv\nid,x,y,x_px,y_px\n007,3,4,700.5,500\n```",
    ],
)
def test_a_table_as_users_save_it_gives_the_same(measured, text):
    (row,) = measured(text)
    assert (row["id"], row["bed_distance_um"]) == ("007", "-99.5")


def test_users_cells_stay_text_and_negative_numbers_stay_numbers(measured):
    (row,) = measured('x,y,note,score,=sum\n1,1,"=1+1,\n腫瘍",-1.5e-3,-x\n')
    assert list(row.values())[2:5] == ["'=1+1,\n腫瘍", "-1.5e-3", "'-x"]
    assert "'=sum" in row


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,b\n1,2", "no columns named x and y"),
        ("x,y\n", "no row under its header"),
        ("x,y\n1,2\n\n3,far", "line 4 has 'far' for y"),
        ("x,y\n1", "no row has a number for both"),
        ("cell_id,x_centroid,y_centroid\na,1,2", "counts in microns"),
        ("Centroid X µm\tCentroid Y µm\n1\t2", "--spot-unit microns"),
        ("x,y\n1,2,3", "line 2 has more cells"),
        ("x;y\n1,234;5", "line 2 has '1,234', whose comma may stand for decimals or for thousands"),
        ('x,y,n\n1,2,"a\n3,4,b', "line 2 opens a quote"),
        ("id,x,y\na,1,2\nb,3,4\nTotal,4,6", "line 4 starts with 'Total', so it seems to sum up"),
        ("id;x;y\na;1;2\nMean (px);1;2", "line 3 starts with 'Mean (px)'"),
        ("x,y,x\n1,2,3", "two columns named x"),
        ("x,y,Tumor_percent\n1,2,3", "named Tumor_percent already"),
        ("x,y\n5000,1", "off the slide, such as line 2 at x 5000, y 1. That usually means other"),
    ],
)
def test_a_bad_table_is_refused_with_its_line(measured, text, message):
    assert message in measured(text, status=1)


def test_limits_and_wrong_usage(square, measured, cli, tmp_path, monkeypatch):
    monkeypatch.setattr(spot_tables, "MAX_SPOTS", 2)
    assert "over 2 rows" in measured("x,y\n1,1\n2,2\n3,3", status=1)
    (file := tmp_path / "spots.csv").write_text("x,y,id\n1,1,01")
    cli("measure", square.path, "--spots", file, status=2)
    with pytest.raises(evseg.EvsegError, match="never replaced"):
        evseg.measure_spots(square, file, diameter=55, out=file)
    with pytest.raises(evseg.EvsegError, match="cannot be -1 microns"):
        evseg.measure_spots(square, file, diameter=-1)
    assert evseg.measure_spots(square, file, diameter=5).iloc[0].tolist()[:4] == [1, 1, "01", 0]


@pytest.fixture(scope="module")
def section(tmp_path_factory):
    """Tissue on glass, at 0.5 microns per pixel."""
    path, tissue = tmp_path_factory.mktemp("section") / "a.zarr", shapely.box(600, 300, 1700, 900)
    return known_result(
        path, (2000, 1200), shapely.box(600, 300, 1000, 900), tissue, pixel=(0.5, 0.5)
    )


def visium():
    """Space Ranger's positions for `section`."""
    row, column = np.argwhere(np.indices((13, 38)).sum(0) % 2 == 0).T
    x, y = 40 + 50 * column, 40 + 86.6 * row
    barcodes = ["".join("ACGT"[n >> 2 * at & 3] for at in range(16)) + "-1" for n in range(len(x))]
    inside = (x > 600) & (x < 1700) & (y > 300) & (y < 900)
    cells = barcodes, inside.astype(int), row, column, np.rint(2 * y), np.rint(2 * x)
    return pd.DataFrame(dict(zip(spot_tables.SPACE_RANGER, cells, strict=True)))


def told(result, spots, diameter=55, **options):
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always", UserWarning)
        found = evseg.measure_spots(result, spots, diameter=diameter, **options)
    return found, " ".join(str(one.message) for one in said if one.category is UserWarning)


@pytest.mark.parametrize("name", ["a.csv", "a.csv.gz", "a.parquet"])
def test_positions_in_any_file_give_the_same_and_an_empty_one_stays_empty(section, tmp_path, name):
    table = visium()
    expected, said = told(section, table)
    assert (said, expected["tumor_percent"].max()) == ("", 100)
    table.iloc[3, 4] = expected.loc[3, "tumor_percent"] = np.nan
    (table.to_parquet if "parquet" in name else table.to_csv)(tmp_path / name, index=False)
    found, said = told(section, tmp_path / name)
    assert said.endswith("Without a position, and so left empty: 1 spot, such as line 5.")
    np.testing.assert_array_equal(found["tumor_percent"], expected["tumor_percent"])
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:20])
    with pytest.raises(evseg.EvsegError, match=name):
        told(section, tmp_path / name)


def test_spots_of_another_frame_or_section_are_told_with_what_would_fit(section):
    table, places = visium(), ["pxl_col_in_fullres", "pxl_row_in_fullres"]
    half = table.assign(**{name: table[name] // 2 for name in places})
    for spots in (half, half[places].to_numpy()):
        assert "and Visium's are 100" in told(section, spots)[1]
        assert "pixels: x and y times 2" in told(section, spots)[1]
    shifted = table.assign(pxl_col_in_fullres=table[places[0]] - 1000)
    assert "with in_tissue 1 lie on tissue" in told(section, shifted)[1]
    second = table.assign(barcode=table["barcode"].str.replace("-1", "-2"))
    assert "several sections" in told(section, pd.concat([table, second]))[1]
    assert "several sections" in told(section, table.assign(sample=table.index % 2))[1]
    joined = np.r_[table[places], table[places] + (30, 50)]
    assert "several sections" in told(section, joined)[1]

    cells = np.random.default_rng(0).uniform((1220, 620), (3380, 1780), (300, 2))
    for right in (cells, cells[cells[:, 0] < 1800], table[places].to_numpy()):
        assert told(section, right, 0)[1] == ""
    assert "if they were in microns" in told(section, cells / 2, 0)[1]
    assert "times 4 would fit" in told(section, cells / 4, 0)[1]
    assert "swapped" in told(section, cells[:, ::-1], 0)[1]


def test_xeniums_microns_are_placed_by_its_alignment(section, cli, tmp_path):
    pixels = np.array([[1500.0, 1000], [3000, 1000]])
    matrix = np.array([[0, -2.35, 9000], [2.35, 0, -400], [0, 0, 1]])
    microns = 0.2125 * (pixels @ matrix[:2, :2].T + matrix[:2, 2])
    pd.DataFrame(microns, columns=["x_centroid", "y_centroid"]).to_csv(tmp_path / "cells.csv.gz")
    np.savetxt(tmp_path / "matrix.csv", matrix, delimiter=",")
    options = "--spots", tmp_path / "cells.csv.gz", "--spot-alignment", tmp_path / "matrix.csv"
    cli("measure", section.path, *options, "--spot-diameter", 0, "--out", tmp_path / "out.csv")
    for found in (
        pd.read_csv(tmp_path / "out.csv"),
        told(section, microns, 0, unit="microns", alignment=matrix)[0],
        told(section, pixels / 2, 0, unit="microns")[0],
    ):
        assert found["bed_distance_um"].tolist() == [-150, 500]
    (again := tmp_path / "again.csv").write_text("0;-2,35;9000;\r\n2,35;0;-400;\r\n0;0;1;\r\n;;;")
    found = told(section, microns, 0, unit="microns", alignment=again)[0]
    assert found["bed_distance_um"].tolist() == [-150, 500]
    with pytest.raises(evseg.EvsegError, match="does not state its unit"):
        told(section, microns, 0, alignment=matrix)
    with pytest.raises(evseg.EvsegError, match="cannot be read as a matrix"):
        told(section, microns, 0, unit="microns", alignment=tmp_path / "out.csv")


def test_spots_on_the_last_row_and_column_are_measured(tmp_path, model):
    pixels = synthetic.paint(synthetic.layout(101, 101, [(0, 0, 101, 101)]))
    slide = synthetic.write_slide(tmp_path / "a.tif", pixels)
    result = evseg.segment(slide, tmp_path / "a.zarr", model=model, mpp=0.64)
    assert result.mask[0].shape[0] * result.frame.downsample[0] < 100.5
    found, _ = told(result, [(50, 100.5), (100.9, 50)], 0)
    assert found["tissue_percent"].tolist() == [100, 100]
