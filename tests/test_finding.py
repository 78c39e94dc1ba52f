"""Finding tissue by words in results and cohorts, and rejecting regions by their evidence."""

import json
import shutil

import numpy as np
import pytest
import shapely
from known_masks import draw_probability
from reading import FALSE_REGIONS, GLANDS, SHEETS, STROMA, with_readings

import napari_evseg as evseg
from napari_evseg.evidence import finding
from napari_evseg.evidence.review import Standing, list_findings, objections, reject_sharing
from napari_evseg.result.store import layout


@pytest.fixture
def read(copy):
    with_readings(copy.path)
    return evseg.open_result(copy.path)


def test_the_percent_is_of_the_counted_tissue_and_follows_marks(cli, read, monkeypatch):
    tumor = 100 * read.tumor_area_mm2 / read.tissue_area_mm2
    answer = json.loads(cli("evidence", read.path, "--find", "fibrosis", "--json").stdout)
    assert (answer["statement"], answer["nearest"]) == (STROMA, [])
    assert answer["percent"] == pytest.approx(100 - tumor, abs=5)
    with monkeypatch.context() as patch:
        patch.delattr(finding, "_judge")  # Another phrase needs no second pass.
        assert finding.find(read, SHEETS).percent == pytest.approx(tumor, abs=5)
    for region in read.regions():
        read.editor.mark_area(shapely.box(*region.bbox), "ignore", "test")
    read.refresh()
    assert finding.find(read, SHEETS).percent < 3


def test_a_statement_that_holds_only_within_tumor_is_sought_only_there(read):
    path = read.path / layout.BANK / ".zattrs"
    bank = json.loads(path.read_text())
    bank["negative"][5]["reading"]["cut"] = None
    path.write_text(json.dumps(bank))
    found = finding.find(read, STROMA)
    assert (found.percent < 5, "only within the tumor" in found.message) == (True, True)


def test_what_cannot_be_judged_has_no_percent_and_is_no_dead_end(cli, read, result):
    unreliable, unknown = (finding.find(read, phrase) for phrase in (GLANDS, "amyloid"))
    assert (unreliable.statement, unknown.statement) == (GLANDS, None)
    for found in (unreliable, unknown):
        assert (found.percent, len(found.nearest), GLANDS in found.nearest) == (None, 3, False)
        assert found.message.startswith(finding.CANNOT_JUDGE)
        assert found.message.endswith(finding.TEACH_IT)
    assert unknown.nearest[0] in cli("evidence", read.path, "--find", "amyloid").stdout
    uncalibrated = finding.find(result, "glands")
    assert (uncalibrated.percent, "not calibrated" in uncalibrated.message) == (None, True)


def test_bad_input_gets_one_line(cli, read, foreign_result):
    for path, phrase, complaint in (
        (read.path, "", "empty"),
        (read.path.parent, " ", "empty"),
        (foreign_result.path, "necrosis", "has no evidence"),
    ):
        (line,) = cli("evidence", path, "--find", phrase, status=1).stderr.splitlines()
        assert complaint in line


def test_a_folder_has_a_row_for_each_slide_and_no_failure_reads_as_none_found(cli, read, tmp_path):
    for name in ("later.tif", "other.tif"):
        (tmp_path / name).touch()
    cohort = evseg.Cohort(tmp_path, slides=[tmp_path / "later.tif", tmp_path / "other.tif"])
    shutil.copytree(read.path, broken := tmp_path / "broken.ome.zarr")
    (broken / ".zattrs").write_text("{")
    rows = json.loads(cli("evidence", tmp_path, "--find", "collagen", "--json").stdout)
    assert rows == cohort.find("collagen")
    share = finding.find(read, STROMA).percent
    assert [(row["status"], row["percent"]) for row in rows] == [
        *(("failed", None), ("complete", share), ("pending", None), ("pending", None))
    ]
    printed = cli("evidence", tmp_path, "--find", "collagen").stdout.splitlines()
    assert (STROMA in printed[0], printed[1].split()) == (True, [f"{share:.1f}%", "case.tif"])
    cohort.review("case.tif", "fail")
    assert {row["percent"] for row in cohort.find("collagen")} == {None}


def test_refuted_regions_come_first_and_go_in_one_edit_that_spares_verdicts(read):
    for box in FALSE_REGIONS:
        draw_probability(read.path, np.full(box.shape, 255, np.uint8), box)
    findings, before = list_findings(read.regions()), read.tumor_area_mm2
    (statement,) = set(objections(findings.regions).tolist()) - {-1}
    kept, false = findings.sharing(statement).tolist()
    assert set(findings.to_review()[:2]) == {kept, false}

    read.editor.mark_region(*findings.point_of(kept), "tumor")
    assert reject_sharing(findings, statement, read)
    read.refresh()
    assert read.tumor_area_mm2 == pytest.approx(before - findings[false].area_mm2)
    after = list_findings(read.regions())
    assert after[after.index_at(findings.point_of(false))].standing is Standing.REJECTED
    assert (reject_sharing(after, statement, read), len(read.read_log().active)) == (False, 2)
