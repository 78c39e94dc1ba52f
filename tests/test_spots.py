"""Spots and cells, against shapely on known shapes, and their tables as users save them."""

import csv

import numpy as np
import pandas as pd
import pytest
import shapely
from known_masks import blob, known_result

import napari_evseg as evseg
from napari_evseg.corrections.editing import mark_area
from napari_evseg.measures import spot_table
from napari_evseg.measures.bed import bed_of, in_microns
from src_models.support.progress import outcome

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
    bed = in_microns(outcome(bed_of(result)).outline, result.provenance.slide)
    signed = shapely.distance(centres, bed.boundary) * np.where(bed.contains(centres), -1, 1)
    assert found["bed_distance_um"].to_numpy() == pytest.approx(signed, abs=0.15)


def test_classes_are_added_and_what_was_not_segmented_is_empty(tmp_path):
    tumor, right = shapely.box(200, 200, 1800, 800), shapely.box(1000, 0, 2000, 1000)
    result = known_result(tmp_path / "a.zarr", (2000, 1000), tumor, pending=right)
    mark_area(result.store, shapely.box(0, 0, 100, 1000), "background", "", tissue="Stroma")
    mark_area(result.store, shapely.box(400, 400, 600, 600), "ignore", "")
    names = ["edge", "pending", "ignored", "off"]
    table = pd.DataFrame({"x": [100, 1500, 500, -3], "y": 500}, index=names)
    with pytest.warns(UserWarning) as said:  # noqa: PT030
        found = evseg.measure_spots(result, table, diameter=50)
    assert found.loc["edge"].tolist() == [100, 500, 0, 100, 50, 50, 100]
    assert list(found)[4:] == ["class_other_percent", "class_stroma_percent", "bed_distance_um"]
    assert found.iloc[1:, 2:].isna().all(axis=None)
    assert "1 of 4 spots, such as row off at x -3, y 500" in str(said[1].message)
    assert "left empty: 2 spots" in str(said[2].message)
    assert list(table) == ["x", "y"]


@pytest.mark.parametrize("header", [",".join(spot_table.SPACE_RANGER) + "\n", ""])
def test_space_rangers_positions_are_read_as_they_are(measured, header):
    inside, outside = measured(f"{header}{BARCODES[0]},1,0,0,500,700\n{BARCODES[1]},0,1,1,500,1700")
    assert list(inside)[:6] == spot_table.SPACE_RANGER
    assert (inside["barcode"], inside["tumor_percent"]) == (BARCODES[0], "100.0")
    assert (inside["bed_distance_um"], outside["bed_distance_um"]) == ("-100.0", "900.0")


@pytest.mark.parametrize(
    "text",
    [
        "id,x,y\n007,700.5,500\n",
        "\ufeffMy spots\r\n\r\nid; X (px) ;Y (px)\r\n007;700,5;500\r\n;;\r\n",
        "y\tid\tx\n500\t007\t 700.5 ",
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
        ("x,y\n1,2\n\n3,NaN", "line 4 has 'NaN' for y"),
        ("x,y\n1", "line 2 has nothing for y"),
        ("x,y\n1,2,3", "line 2 has more cells"),
        ("x;y\n1,234;5", "line 2 has '1,234', whose comma may mark decimals or thousands"),
        ('x,y,n\n1,2,"a\n3,4,b', "line 2 has a quote"),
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
    monkeypatch.setattr(spot_table, "MAX_SPOTS", 2)
    assert "over 2 rows" in measured("x,y\n1,1\n2,2\n3,3", status=1)
    (file := tmp_path / "spots.csv").write_text("x,y,id\n1,1,01")
    cli("measure", square.path, "--spots", file, status=2)
    with pytest.raises(evseg.EvsegError, match="never replaced"):
        evseg.measure_spots(square, file, diameter=55, out=file)
    with pytest.raises(evseg.EvsegError, match="cannot be -1 microns"):
        evseg.measure_spots(square, file, diameter=-1)
    assert evseg.measure_spots(square, file, diameter=5).iloc[0].tolist()[:4] == [1, 1, "01", 0]
