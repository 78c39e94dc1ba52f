"""Training from whole slides: lists of benign ones, reviewed results, and the panel's button."""

import csv
import json
from dataclasses import replace

import numpy as np
import pytest
import shapely
import synthetic
from PIL import Image

import napari_evseg as evseg
from napari_evseg.retraining.cutting import search
from src_models.support.progress import outcome
from training.data.patches import load_patches
from training.data.sampling import patch_chances
from training.recipe import Sampling

SMALL = "--patch-mpp", 2, "--size", 64


def rows_of(folder):
    with (folder / "patches.csv").open(encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def picture(folder, row, kind):
    return np.asarray(Image.open(folder / row["image"].replace("/image/", f"/{kind}/"))) > 0


def outline(path, name, box=(200, 160, 440, 400)):
    shape = shapely.geometry.mapping(shapely.box(*box))
    feature = {"type": "Feature", "properties": {"classification": {"name": name}}}
    path.write_text(json.dumps([feature | {"geometry": shape}]))


@pytest.fixture(scope="module")
def benign(tmp_path_factory):
    """A slide with one spot that the model takes for tumor."""
    kinds = synthetic.layout(1024, 1280, [(0, 128, 1024, 1152)], [(256, 384, 640, 768)])
    path = tmp_path_factory.mktemp("benign") / "Miller Anna.tif"
    return synthetic.write_slide(path, synthetic.paint(kinds))


def test_a_benign_slide_is_drawn_most_where_the_model_is_wrong(
    cli, tmp_path, benign, model, monkeypatch
):
    # The order follows from the weights, which differ between machines. This one meets only the
    # spot's middle, from which the search must find the rest.
    def ordered(cells, _seed):
        distances = np.abs(np.subtract(cells, (3, 4))).max(1)
        return [cells[at] for at in np.lexsort((-distances, distances > 0))]

    monkeypatch.setattr("napari_evseg.retraining.cutting._shuffled", ordered)
    listed = tmp_path / "slides.csv"
    listed.write_text(f"Slide;Label;Organ;Patient\n{benign};No Tumour;liver;p1\n")
    out = tmp_path / "patches"
    cli("patches", listed, "--out", out, *SMALL, "--most", 32, "--model", model.bundle.folder)
    rows = rows_of(out)
    assert (len(rows), rows[0]["organ"], rows[0]["case"]) == (32, "liver", "p1")
    assert not any(picture(out, row, kind).any() for row in rows for kind in ("mask", "ignore"))
    is_wrong = [384 <= int(row["x"]) < 768 and 256 <= int(row["y"]) < 640 for row in rows]
    assert sum(is_wrong) == 9
    names = {
        row["image"].split("/")[-1] for row, wrong in zip(rows, is_wrong, strict=True) if wrong
    }
    patches = load_patches(out, need_tumor=False)
    is_drawn = [patch.files.image.name in names for patch in patches]
    assert patch_chances(patches, Sampling())[is_drawn].sum() > 0.6


@pytest.mark.parametrize("seed", range(5))
def test_the_search_finds_more_of_a_cluster_than_chance(seed):
    rng = np.random.default_rng(seed)
    cells = [tuple(cell) for cell in rng.permutation(np.argwhere(np.ones((40, 40)))).tolist()]
    wrong = np.zeros((40, 40))
    wrong[5:15, 20:30] = 1
    errors = outcome(search(cells, lambda batch: [wrong[cell] for cell in batch], 200))
    assert (len(errors), sum(errors.values()) > 50) == (200, True)


def test_cases_are_drawn_alike_and_sources_by_their_shares(patches):
    loaded = load_patches(patches, mpp=2)
    cases = [replace(one, case="small" if n < 2 else "large") for n, one in enumerate(loaded)]
    chances = patch_chances(cases, Sampling(organ_balance=0, case_balance=1))
    assert chances[:2].sum() == pytest.approx(0.5)
    sources = [replace(one, source=one.case) for one in cases]
    shares = {"Small": (0, 3), "large": (0, 1)}
    assert patch_chances(sources, Sampling(shares=shares))[:2].sum() == pytest.approx(0.75)
    with pytest.raises(evseg.EvsegError, match="differs in 'large'"):
        patch_chances(sources, Sampling(shares={"small": (1, 1)}))


@pytest.mark.parametrize(
    ("label", "drawn", "cause"),
    [
        ("maybe", None, "'maybe', which is not known"),
        ("no tumor", "Tumor", "outlines tumor"),
        ("benign", "invasive carcinoma", "outlines tumor"),
    ],
)
def test_a_wrong_line_is_refused_before_any_work(
    cli, tmp_path, benign, slide_path, label, drawn, cause
):
    if drawn:
        outline(tmp_path / "drawn.geojson", drawn)
    rows = ["slide,label,outlines", f"{benign},no tumor,", f"{slide_path},{label},"]
    (tmp_path / "slides.csv").write_text("\n".join(rows) + ("drawn.geojson" if drawn else ""))
    for command in ("patches", "train"):
        said = cli(command, tmp_path / "slides.csv", "--out", tmp_path / "out", status=1).stderr
        assert ("line 3 of" in said, cause in said) == (True, True)
    assert not list(tmp_path.glob("out*"))


def test_a_slide_with_no_label_is_never_taken_for_benign(cli, tmp_path, benign, slide_path, model):
    (tmp_path / "slides.csv").write_text(f"slide,label\n{benign},no tumor\n{slide_path},\n")
    options = *SMALL, "--most", 4, "--model", model.bundle.folder
    said = cli("patches", tmp_path / "slides.csv", "--out", tmp_path / "out", *options).stderr
    assert "passed over 1 slide" in said
    assert len({row["case"] for row in rows_of(tmp_path / "out")}) == 1


def test_a_passed_result_gives_its_final_mask(cli, tmp_path, slide_path, model):
    cohort = evseg.Cohort(tmp_path / "results", slides=[slide_path])
    list(cohort.run(model=model))
    result = evseg.open_result(cohort.rows()[0].result)
    result.editor.mark_area(shapely.box(200, 160, 320, 400), "background", "polygon")
    result.editor.mark_area(shapely.box(100, 420, 200, 500), "ignore", "polygon")
    result.refresh()
    arguments = "patches", cohort.folder, "--out", tmp_path / "out", *SMALL
    assert "no slide whose review passed" in cli(*arguments, status=1).stderr
    cohort.review(cohort.rows()[0], "pass")
    cli(*arguments)
    tumor, ignored = np.zeros((2, *result.mask[0].shape), bool)
    for row in rows_of(tmp_path / "out"):
        top, left = int(row["y"]) // 2, int(row["x"]) // 2
        for plane, kind in ((tumor, "mask"), (ignored, "ignore")):
            plane[top : top + 64, left : left + 64] = picture(tmp_path / "out", row, kind)
    np.testing.assert_array_equal(tumor, np.asarray(result.mask[0]) > 0)
    assert (tumor[140, 190], tumor[140, 130]) == (True, False)
    assert (ignored[230, 75], ignored[60, 60]) == (True, False)


def test_no_tumor_is_one_edit_that_spares_what_is_ignored(cli, tmp_path, copy):
    copy.editor.mark_area(shapely.box(100, 420, 200, 500), "ignore", "polygon")
    copy.editor.mark_no_tumor()
    copy.refresh()
    assert (copy.tumor_area_mm2, copy.read_log().has_ignored) == (0, True)
    cli("patches", copy.path, "--out", tmp_path / "out", *SMALL, "--most", 8)
    assert [float(row["weight"]) for row in rows_of(tmp_path / "out")].count(10) >= 4


def test_the_panel_says_that_a_slide_has_no_tumor(viewer, panel, settle, copy):
    viewer.open(copy.path, plugin="napari-evseg")
    settle()
    before = copy.tumor_area_mm2
    for button, area in ((panel.correct.benign, 0), (panel.correct.undo, before)):
        button.native.click()
        settle()
        assert evseg.open_result(copy.path).tumor_area_mm2 == area


def test_training_takes_a_list_and_the_model_names_nobody(cli, tmp_path, benign, slide_path, model):
    outline(tmp_path / "drawn.geojson", "Tumor")
    rows = ["slide,label,outlines", f"{benign},no tumor,", f"{slide_path},tumor,drawn.geojson"]
    (tmp_path / "slides.csv").write_text("\n".join(rows))
    out = tmp_path / "child"
    cli("train", tmp_path / "slides.csv", "--from", model.bundle.folder, "--out", out, "--steps", 2)
    shared = b"".join(file.read_bytes() for file in out.rglob("*") if file.is_file())
    for private in ("Miller", "data:image", str(tmp_path)):
        assert private.encode() not in shared
    assert not list(out.rglob("*tfevents*"))
    assert "Miller Anna" in (tmp_path / "child.work" / "report.html").read_text()
    summary = evseg.evaluate(tmp_path / "child.work" / "patches", model=out)
    assert (summary["overall"]["cases"], summary["overall"]["intervals"]["miou"]) == (2, None)


def test_a_patch_scores_as_its_slide_does_where_the_windows_are_the_same(cli, tmp_path, model):
    kinds = synthetic.layout(256, 256, [(0, 0, 256, 256)], [(40, 40, 180, 150)])
    slide = synthetic.write_slide(tmp_path / "a.tif", synthetic.paint(kinds), synthetic.MPP)
    outline(tmp_path / "a.geojson", "Tumor", (90, 60, 220, 200))
    options = "--patch-mpp", synthetic.MPP, "--size", 256, "--unannotated", "background"
    cli("patches", slide, "--out", tmp_path / "out", *options)
    mask = np.asarray(evseg.segment(slide, tmp_path / "a.zarr", model=model).mask[0]) > 0
    dice = 200 * mask[60:200, 90:220].sum() / (mask.sum() + 140 * 130)
    assert 30 < dice < 60
    scores = evseg.evaluate(tmp_path / "out", model=model.bundle.folder)
    assert scores["overall"]["dice"] == pytest.approx(dice)
