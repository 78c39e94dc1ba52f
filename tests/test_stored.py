"""What users stored with a release must work with today's models, commands and training."""

import json
import shutil
import tomllib
from pathlib import Path

import numpy as np
import pytest
import shapely
import synthetic
from test_stored_results import ARCHIVES, unpacked  # noqa: F401

import napari_evseg as evseg
from napari_evseg.result.library import model_of
from napari_evseg.result.records.windows import State
from src_models.evseg.evidence.bank import read_bank
from training.recipe import load_recipe


def test_an_export_comes_back_with_no_edits(cli):
    log = Path("case.ome.zarr/evseg/corrections.jsonl")
    before = log.read_bytes()
    cli("correct", "case.ome.zarr", "case.geojson", "--apply")
    assert log.read_bytes() == before


def test_an_unfinished_result_goes_on_with_its_bundle_to_the_stored_probability():
    begun = evseg.open_result("begun.ome.zarr")
    assert begun.status == "unfinished"
    before = begun._store.read_windows(begun.grid.windows)
    was_run = before["state"] == State.RUN
    assert 0 < was_run.mean() < 0.5

    model = evseg.load_model(model_of(begun.path), device="cpu", precision="fp32")
    done = evseg.segment("case.tif", begun.path, model=model)
    stored = evseg.open_result("case.ome.zarr")
    assert done.status == "complete"
    after = done._store.read_windows(done.grid.windows)
    assert after[was_run].tobytes() == before[was_run].tobytes()
    difference = np.asarray(done.probability[0], int) - np.asarray(stored.probability[0])
    assert np.abs(difference).max() <= 3


def test_the_command_takes_an_unfinished_result_to_its_end_with_no_model_named(cli):
    evseg.open_result("begun.ome.zarr").editor.mark_area(shapely.box(300, 0, 340, 10), "tumor", "")
    cli("segment", "case.tif", "--out", "begun.ome.zarr", "--device", "cpu")
    done, stored = evseg.open_result("begun.ome.zarr"), evseg.open_result("case.ome.zarr")
    assert (done.status, done.verify(thorough=True)) == ("complete", frozenset())
    assert (np.asarray(done.coverage[0]) == 1).all()
    marked = np.asarray(done.corrections[0]) == 1
    assert marked.sum() == 100
    assert synthetic.iou(done.mask[0], marked | (np.asarray(stored.probability[0]) > 127)) > 0.97


def test_a_result_that_lost_its_outputs_is_segmented_again_and_keeps_its_edits():
    stored = evseg.open_result("case.ome.zarr")
    area, edits = stored.tumor_area_mm2, stored.read_log().active
    Path("case.ome.zarr/evseg/windows/0/0/0").unlink()
    model = evseg.load_model("model", device="cpu", precision="fp32")
    again = evseg.segment("case.tif", "case.ome.zarr", model=model)
    assert (again.status, again.read_log().active) == ("complete", edits)
    assert again.tumor_area_mm2 == pytest.approx(area, rel=0.01)


def test_a_folder_of_results_with_no_list_opens_as_a_cohort():
    shutil.rmtree("begun.ome.zarr")
    (row,) = evseg.Cohort(".").rows()
    areas = [region["area_mm2"] for region in json.loads(Path("expected.json").read_text())]
    assert (row.slide, row.status, row.edits >= 3) == ("case.tif", "complete", True)
    assert (row.regions, row.tumor_area_mm2) == (len(areas), pytest.approx(sum(areas), abs=1e-6))
    assert row.thumbnail().shape == (192, 256, 3)


@pytest.mark.parametrize("unpacked", ARCHIVES[1:], indirect=True)  # The first stored no list.
def test_a_cohort_keeps_its_rows_its_verdicts_and_the_users_columns():
    rows = evseg.Cohort("cohort").rows()
    assert [(row.slide, row.status, row.columns["patient"]) for row in rows] == [
        ("case.tif", "complete", "007"),
        ("later.tif", "pending", "P3"),
        ("lost.tif", "failed", "P2"),
    ]
    assert (rows[0].review, rows[0].review_note) == ("pass", "Looks right")
    area = evseg.open_result(rows[0].result).tumor_area_mm2
    assert rows[0].tumor_area_mm2 == pytest.approx(area, abs=1e-6)


def test_a_bank_and_recipes_keep_every_value_and_still_train(patches):
    def holds(read, stored):
        if isinstance(stored, list):
            return len(read) == len(stored) and all(map(holds, read, stored))
        if not isinstance(stored, dict):
            return read == stored
        return all(holds(read[k], v) for k, v in stored.items() if k != "format_version")

    for file in (Path("recipe.toml"), Path("model/recipe.toml")):
        stored = tomllib.loads(file.read_text().replace('bank = "starter-1"', 'bank = "paper"'))
        for retired in ("loss.parent_evidence", "augmentation.solid", "data.model_labels"):
            table, key = retired.split(".")
            assert not stored[table].pop(key, None)
        assert holds(load_recipe(file).model_dump(mode="json"), stored)
    bank = read_bank(Path("bank.json"))
    assert holds(bank.model_dump(mode="json"), json.loads(Path("bank.json").read_bytes()))
    options = {"recipe": "recipe.toml", "parent": "model", "bank": "bank.json", "device": "cpu"}
    assert evseg.train(patches, "child", mpp=2, steps=1, **options).bank == bank
