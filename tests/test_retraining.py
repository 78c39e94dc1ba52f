import json
from dataclasses import replace

import numpy as np
import pytest
import scanners
import shapely
import synthetic
from test_corrections import IN_TUMOR, feature

from napari_evseg.retraining.amounts import of_patches, of_results
from training.data.labels import IGNORED
from training.data.patches import load_patches
from training.data.split import split_by_case
from training.runs.report import judge
from training.scores.evaluation import ScoredPatch

SMALL = "--patch-mpp", 2, "--size", 96


def mosaic(folder):
    """The patches put back in their places: the pixels, and the labels."""
    pixels, labels = np.zeros((768, 768, 3), np.uint8), np.full((768, 768), IGNORED)
    for patch in load_patches(folder, need_tumor=False):
        top, left = (96 * int(part) for part in patch.files.image.stem.split("_")[-2:])
        image, own = patch.read()
        place = np.s_[top : top + image.height, left : left + image.width]
        pixels[place], labels[place] = image, own
    return pixels, labels


def test_only_what_a_person_labelled_becomes_a_label(tmp_path, copy, cli):
    out = tmp_path / "data"
    assert "no tissue is labelled" in cli("patches", copy.path, "--out", out, status=1).stderr
    copy.editor.mark_region(1350, 950, "background")
    copy.editor.mark_area(shapely.box(100, 100, 400, 400), "reviewed", "view")
    copy.editor.mark_area(IN_TUMOR, "ignore", "brush")
    cli("patches", copy.path, "--out", out, *SMALL)
    pixels, labels = mosaic(out)
    expected = np.array([IGNORED, 1, 0, IGNORED])[copy.corrections[0].compute()]
    np.testing.assert_array_equal(labels[:500, :701], expected)
    np.testing.assert_allclose(pixels[labels == 1].mean(0), synthetic.COLOURS[2], atol=6)
    assert {(p.mpp, p.case[:5]) for p in load_patches(out)} == {(2, "case-")}
    measured, cut = of_results([copy.path]), of_patches(out, None, None)
    assert vars(measured) == pytest.approx(vars(cut), rel=0.05)
    assert "too little" in measured.warning()
    assert "--overwrite" in cli("patches", copy.path, "--out", out, status=1).stderr
    cli("patches", copy.path, "--out", tmp_path, "--overwrite", status=1)


@pytest.mark.parametrize(("unannotated", "rest"), [("ignore", IGNORED), ("background", 0)])
def test_the_user_says_what_classes_and_unannotated_tissue_are(tmp_path, cli, unannotated, rest):
    pixels = synthetic.paint(synthetic.layout(600, 600, [(0, 0, 600, 600)]))
    slide = scanners.write_scn(tmp_path / "a.scn", pixels, (400, 200), (1000, 1200))
    shapes = {"Necrosis": (140, 140, 160, 160), "Tumor: G3": (100, 100, 200, 200)}
    shapes |= {"Ignore*": (300, 100, 340, 140), "Fold": (300, 300, 340, 340)}
    features = [feature(shapely.box(*bounds), name) for name, bounds in shapes.items()]
    (tmp_path / "A.geojson").write_text(json.dumps(features))
    arguments = "patches", slide, "--out", tmp_path / "data", *SMALL
    assert "Fold, Ignore*, Necrosis" in cli(*arguments, status=1).stderr
    arguments += "--unannotated", unannotated, "--ignore-class", "fold", "--tumor-class"
    assert "no annotation has the class Tumr" in cli(*arguments, "Tumr", status=1).stderr
    cli(*arguments, "tumor")
    labels = mosaic(tmp_path / "data")[1][100:, 200:]
    places = {(60, 60): 1, (75, 75): 0, (60, 160): IGNORED, (160, 160): IGNORED, (250, 250): rest}
    assert {place: labels[place] for place in places} == places


def test_with_one_slide_areas_of_both_classes_are_kept_out(tmp_path, copy, cli):
    copy.editor.mark_area(shapely.box(0, 0, 1403, 1001), "reviewed", "view")
    cli("patches", copy.path, "--out", tmp_path / "data", "--patch-mpp", 2, "--size", 32)
    training, validation = split_by_case(load_patches(tmp_path / "data"), 0.15)
    assert not {p.area for p in training} & {p.area for p in validation}
    assert {p.tumor_pixels > 0 for p in validation} == {True, False}
    assert 0.1 < len(validation) / len(training) < 0.4


def test_one_class_alone_is_warned_of(copy):
    copy.editor.mark_region(1350, 950, "background")
    assert "No tumor is labelled" in of_results([copy.path]).warning()
    copy.editor.mark_area(shapely.box(0, 0, 1403, 1001), "tumor", "polygon")
    assert "Only one class" in of_results([copy.path]).warning()


def test_a_model_that_is_no_better_is_called_so(patches):
    patch = load_patches(patches, mpp=2)[0]
    poor, good = ([ScoredPatch(patch, np.array([[n, 100 - n], [0, 100]]))] for n in (50, 90))
    assert [judge(*pair)[0] for pair in ((poor, good), (good, good), (good, poor))] == [1, 0, 0]
    assert "no better" in judge(good, poor)[1]
    assert "mIoU 58.3 before and 90.5 now" in judge(poor, good)[1]
    known = [ScoredPatch(replace(patch, case="P1"), good[0].counts)]
    verdicts = judge(good, good)[1], judge(known, known)[1]
    assert ["patients are unknown" in verdict for verdict in verdicts] == [True, False]
