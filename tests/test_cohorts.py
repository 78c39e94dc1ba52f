import csv
import json
import shutil

import pytest
import scanners
import shapely
import synthetic

import napari_evseg as evseg
from napari_evseg.cohort.listing import list_slides
from napari_evseg.engine import blocks


@pytest.fixture
def slides(tmp_path):
    """Two namesakes, a slide with no resolution, glass alone, and a broken file."""
    folder = tmp_path / "slides"
    for name, width, mpp in (("a/case.tif", 100, 1), ("b/CASE.TIF", 200, 1), ("=glass.tif", 0, 1)):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        kinds = synthetic.layout(200, 200, tumor=[(0, 0, 200, width)])
        synthetic.write_slide(folder / name, synthetic.paint(kinds), mpp)
    (folder / "broken.svs").write_bytes(b"junk")
    for ignored in ("._case.tif", "notes.txt", "Thumbs.db"):
        (folder / ignored).write_bytes(b"junk")
    return folder


@pytest.fixture
def segment(cli, model):
    return lambda *arguments, status=0: cli(
        "segment", *arguments, "--model", model.bundle.folder, status=status
    )


def table_in(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return {row["slide"]: row for row in csv.DictReader(file)}


def test_a_folder_is_segmented_once_and_its_table_follows_corrections(
    slides, segment, cli, monkeypatch
):
    out = slides / "results"
    assert "Slides done: 3. Failed: 1." in segment(slides, "--out", out, status=3).stderr
    cli("export", out, "--format", "geojson, ome-zarr,csv", status=3)
    table = table_in(out / "exports" / "cohort.csv")
    statuses = {"'=glass.tif": "no tissue", "broken.svs": "failed"}
    statuses |= dict.fromkeys(("case.tif", "CASE.TIF"), "complete")
    assert {name: row["status"] for name, row in table.items()} == statuses
    assert table["broken.svs"]["tumor_area_mm2"] == table["'=glass.tif"]["tumor_percent"] == ""
    row = table["CASE.TIF"]
    assert float(row["tumor_area_mm2"]) == pytest.approx(0.04, rel=0.1)
    assert (float(row["tumor_percent"]) > 90, row["regions"], row["model"]) == (True, "1", "tiny")
    exported = out / "exports" / row["result"].replace(".ome.zarr", ".geojson")
    assert len(json.loads(exported.read_text())["features"]) == 1

    shutil.copy(slides / "=glass.tif", slides / "broken.svs")
    monkeypatch.setattr(blocks, "run_block", None)
    assert "Slides done: 4. Failed: 0." in segment(slides, "--out", out).stderr
    editor = evseg.open_result(out / row["result"]).editor
    editor.mark_area(shapely.box(0, 0, 200, 150), "background", "polygon")
    after = table_in(evseg.export(out, slides.with_name("table.csv")))
    assert float(after["CASE.TIF"]["tumor_area_mm2"]) == pytest.approx(0.01, rel=0.1)
    assert (after["CASE.TIF"]["edits"], after["broken.svs"]["status"]) == ("1", "no tissue")


def test_a_damaged_or_unfinished_result_never_reads_as_free_of_tumor(
    tmp_path, copy, slide_path, model, cli
):
    evseg.segment(slide_path, tmp_path / "part.zarr", model=model, region=shapely.box(0, 0, 9, 9))
    (copy.path / ".zattrs").write_text("{")
    cli("export", tmp_path, "--out", tmp_path / "table.csv", status=3)
    table = table_in(tmp_path / "table.csv")
    assert [row["status"] for row in table.values()] == ["unfinished", "failed"]
    assert "damaged" in table["copy.ome.zarr"]["message"]
    assert "--format" in cli("export", tmp_path, "--out", tmp_path / "a.html", status=1).stderr


@pytest.mark.parametrize("shards", [("1/2", "2/2"), ("1/2", "0/2")])
def test_shards_share_the_slides_and_name_them_as_one_run_does(tmp_path, slides, segment, shards):
    (slides / "broken.svs").unlink()
    outs = [tmp_path / f"out-{number}" for number in range(3)]
    for out, shard in zip(outs, (*shards, "1/1"), strict=True):
        segment(slides, "--out", out, "--shard", shard)
    first, second, whole = ([path.name for path in out.glob("*.zarr")] for out in outs)
    assert sorted(first + second) == sorted(whole)
    assert len({name.casefold() for name in whole}) == 3
    segment(slides, "--shard", "3/2", status=2)


@pytest.mark.parametrize(
    "text",
    [
        "slide,mpp\na/case  1.tif,0.5\nb/CASE.TIF,\n",
        "\ufeffStudy 7\r\nID;Path ; MPP\r\n1; a\\case  1.tif ;0,5 µm\r\n\r\n2;b/CASE.TIF;NA\r\n",
        'File\tresolution\n"a/case  1.tif"\t.50\nb/CASE.TIF\t\nb/../b/CASE.TIF\t\n',
    ],
)
def test_a_list_means_the_same_however_it_was_saved(slides, text):
    (slides / "list.CSV").write_text(text, encoding="utf-8", newline="")
    listed = [(one.place, one.mpp) for one in list_slides([str(slides / "list.CSV")])]
    assert listed == [(slides / "a/case  1.tif", 0.5), (slides / "b/CASE.TIF", None)]


def test_a_lists_resolution_is_used_and_a_bad_one_costs_only_its_slide(tmp_path, slides, segment):
    (slides / "list.csv").write_text("slide,mpp\na/case.tif,2\nb/CASE.TIF,20x\nlost.svs,1\n")
    told = segment(slides / "list.csv", "--out", tmp_path / "out", status=3).stderr
    assert all(cause in told for cause in ("line 3", "'20x'", "lost.svs: does not exist"))
    (result,) = map(evseg.open_result, tmp_path.glob("out/*.zarr"))
    assert result.provenance.slide.mpp_x == 2


def test_slides_that_are_folders_are_found_and_an_empty_folder_is_refused(tmp_path, segment):
    assert "holds no slide" in segment(tmp_path, status=1).stderr
    picture = synthetic.paint(synthetic.layout(300, 300))
    scanners.write_dicom(tmp_path / "series", picture)
    scanners.write_ome_zarr(tmp_path / "z.ome.zarr", picture, "0.4")
    (tmp_path / "loop").symlink_to(tmp_path)
    assert [one.place.name for one in list_slides([str(tmp_path)])] == ["series", "z.ome.zarr"]


def test_download_names_what_to_copy(cli, model):
    assert "HF_HUB_CACHE" in cli("download", model.bundle.folder).stdout
    assert "neither a folder" in cli("download", "nothing", status=1).stderr
