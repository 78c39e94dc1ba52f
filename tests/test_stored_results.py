"""The results of every release open whole. These tests need neither torch nor conftest.py."""

import errno
import hashlib
import json
import shutil
from pathlib import Path

import filelock
import numpy as np
import pytest
import tifffile
import zarr
from harming import contents_of, harm_each_file

import napari_evseg as evseg
from napari_evseg.measurements.bed import bed_version
from napari_evseg.result.library import (
    model_of,
    path_by_name,
    results_of,
    slide_of,
)
from napari_evseg.slides.slide import Slide
from src_models.evseg.bundle import open_bundle

ARCHIVES = sorted(Path(__file__).with_name("stored").glob("*.zip"))
RESULT = Path("case.ome.zarr")


@pytest.fixture(autouse=True, params=ARCHIVES, ids=lambda archive: archive.stem)
def unpacked(request, tmp_path, monkeypatch):
    for archive in (request.param, *request.param.parent.glob(f"additions/{request.param.name}")):
        shutil.unpack_archive(archive, tmp_path)
    monkeypatch.chdir(tmp_path)
    return request.param.stem


def test_a_read_only_result_keeps_its_regions_and_their_evidence(monkeypatch, unpacked):
    def refuse(*_, **__):
        raise OSError(errno.EROFS, "Read-only file system")

    monkeypatch.setattr(filelock.FileLock, "acquire", refuse)
    expected, before = json.loads(Path("expected.json").read_text()), contents_of(RESULT)
    result = evseg.open_result(RESULT)
    assert result.status == "complete"
    for region, stored in zip(result.regions(), expected, strict=True):
        assert region.area_mm2 == pytest.approx(stored["area_mm2"])
        assert region.margin == pytest.approx(stored["margin"], abs=1e-3)
        assert stored["positive"][0].items() <= region.positive[0].items()
    if unpacked == "format-1":
        assert (result.features, result.unfamiliar_percent, result.warnings) == (None, None, [])
    else:
        assert result.features.read().present.mean() > 0.7
        assert 0 <= result.unfamiliar_percent <= 100
    assert contents_of(RESULT) == before


@pytest.mark.parametrize(("name", "status"), [("case", "complete"), ("begun", "unfinished")])
def test_every_level_reads_as_it_was_stored_and_no_file_is_missed(name, status):
    path = Path(f"{name}.ome.zarr")
    before, stored = contents_of(path), zarr.open_group(path, mode="r")
    result = evseg.open_result(path)
    assert (result.verify(thorough=True), result.status) == (frozenset(), status)
    pyramids = {"": result.probability, "labels/tumor/": result.mask}
    for prefix, pyramid in (pyramids | {"labels/coverage/": result.coverage}).items():
        for level, values in enumerate(pyramid):
            np.testing.assert_array_equal(values, stored[f"{prefix}{level}"][:])
    pixels = np.count_nonzero(stored["labels/tumor/0"][:])
    assert result.tumor_area_mm2 == pytest.approx(pixels * 4e-6)
    assert contents_of(path) == before


def test_a_result_exports_the_outlines_that_its_release_did():
    def outlines(name):
        return [one["geometry"] for one in json.loads(Path(name).read_bytes())["features"]]

    evseg.export(RESULT, "again.geojson")
    assert outlines("again.geojson") == outlines("case.geojson")


def test_corrections_survive_a_new_threshold_and_can_be_redone():
    result = evseg.open_result(RESULT)
    result.set_threshold(0.6)
    places = 60, [132, 57, 167, 22]
    assert np.asarray(result.corrections[0])[places].tolist() == [1, 2, 3, 0]
    assert result.editor.redo()
    result.refresh()
    assert np.asarray(result.mask[0])[places].tolist() == [1, 0, 0, 1]


@pytest.mark.parametrize("unpacked", ARCHIVES[:1], indirect=True)
def test_each_file_of_a_first_release_result_is_deleted_or_cut_in_turn(tmp_path):
    incomplete = harm_each_file(RESULT, tmp_path, seed=1)
    assert {"evseg/windows/0/0/0", "evseg/cells/0/0", "evseg/bank/positive/0/0"} <= set(incomplete)
    assert [name for name in incomplete if not name.startswith("evseg/")] == [
        ".zattrs",
        "labels/tumor/.zattrs",
    ]


@pytest.mark.parametrize("unpacked", ARCHIVES[:1], indirect=True)
def test_a_restored_tissue_map_counts_again_while_the_damaged_result_is_open(tmp_path):
    cells = shutil.copytree(RESULT, tmp_path / "b.zarr") / "evseg/cells/0/0"
    kept = cells.rename(tmp_path / "kept")
    damaged, tissue = evseg.open_result("b.zarr"), evseg.open_result(RESULT).tissue_area_mm2
    assert damaged.status == "damaged"
    with pytest.raises(evseg.EvsegError, match="evseg/cells/0/0 is missing"):
        _ = damaged.tissue_area_mm2
    kept.rename(cells)
    assert evseg.open_result("b.zarr").tissue_area_mm2 == tissue


@pytest.mark.parametrize("unpacked", ARCHIVES[:1], indirect=True)
def test_a_first_release_result_has_checksums_once_it_is_written_to():
    evseg.open_result(RESULT).set_threshold(0.6)
    data = bytearray((RESULT / "evseg/windows/0/0/0").read_bytes())
    data[-9] ^= 1
    (RESULT / "evseg/windows/0/0/0").write_bytes(data)
    (result := evseg.open_result(RESULT)).verify(thorough=True)
    assert result.damage == ["the model's outputs (evseg/windows/0/0/0)"]


@pytest.mark.parametrize("unpacked", ARCHIVES[1:2], indirect=True)
def test_a_bed_in_its_own_file_keeps_the_version_that_verdicts_know():
    digest = hashlib.sha256((RESULT / "evseg/bed.json").read_bytes()).hexdigest()
    assert bed_version(evseg.open_result(RESULT)) == digest[:16]


def test_a_result_finds_its_slide_also_after_that_is_de_identified(tmp_path):
    with evseg.open_slide("case.tif") as slide:
        assert path_by_name(tmp_path, slide) == tmp_path / RESULT
    slide_of(RESULT).close()
    with tifffile.TiffFile("case.tif", mode="r+b") as tiff:
        tiff.pages[0].tags["Software"].overwrite("a tool that removes the names of patients")
    with slide_of(RESULT) as slide:
        assert tmp_path / RESULT in results_of(tmp_path, slide)


def test_a_result_of_the_first_starter_names_that_model_as_it_is_called_today():
    attributes = json.loads((RESULT / ".zattrs").read_text())
    fingerprint = open_bundle("starter-1").fingerprint
    attributes["evseg"]["model"] |= {"name": "starter", "source": "starter"}
    attributes["evseg"]["model"]["fingerprint"] = fingerprint
    (RESULT / ".zattrs").write_text(json.dumps(attributes))
    assert open_bundle(model_of(RESULT)).fingerprint == fingerprint
    assert model_of(Path("model")) is None
    assert evseg.open_result(RESULT).provenance.model.name == "starter-1"


@pytest.mark.parametrize("unpacked", ARCHIVES[:1], indirect=True)
def test_a_result_of_a_picture_that_was_misread_then_says_so(monkeypatch):
    monkeypatch.setattr(Slide, "misread_at_first", "its red and blue were swapped")
    slide_of(RESULT).close()
    (warning,) = evseg.open_result(RESULT).warnings
    assert "misread picture: its red and blue were swapped. Segment" in warning


@pytest.mark.parametrize("unpacked", ARCHIVES[1:], indirect=True)  # The first had no readings.
def test_stored_readings_show_what_they_showed():
    expected = json.loads(Path("read/expected.json").read_text())
    assert expected["shown"]
    first = evseg.open_result("read/case.ome.zarr").regions()[0].positive[0]
    assert first == pytest.approx(expected, abs=2e-3)


@pytest.mark.parametrize("unpacked", ARCHIVES[2:], indirect=True)
def test_stored_cells_and_outlines_are_there():
    result = evseg.open_result("counted/case.ome.zarr")
    counts = evseg.measure(result)["cells"]["counts"]
    assert counts == {"tumor": 1, "lymphocyte": 1, "other": 1, "all": 3}
    assert [outline.area.area for outline in result.read_log().outlines] == [140**2]
