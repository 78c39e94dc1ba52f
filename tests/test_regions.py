import json
import shutil

import numpy as np
import pytest
import synthetic
from known_masks import draw_probability
from scipy import ndimage

import napari_evseg as evseg
from napari_evseg.result import pyramids
from src_models.evseg.evidence.bank import Bank, Statement
from src_models.evseg.evidence.scoring import Scorer, means, pool_evidence
from src_models.outputs import output_type
from src_models.windows import WindowGrid


@pytest.fixture
def scorer():
    texts = {
        "positive": ["Glands fuse.", "Sheets grow."],
        "negative": ["It is blurred.", "Seams show."],
    }
    bank = Bank(**{kind: [Statement(text=text) for text in texts[kind]] for kind in texts})
    return Scorer(bank, np.eye(4, dtype=np.float32)[:2], np.eye(4, dtype=np.float32)[2:], 0.1)


def test_scores_are_cosines_above_the_banks_mean_and_the_margin_is_eq_16(scorer):
    vector = np.array([0.8, 0, 0.6, 0], np.float32)
    np.testing.assert_allclose(scorer.scores(vector), [0.4, -0.4, 0.3, -0.3], atol=1e-6)
    assert scorer.margins(vector) == pytest.approx(
        0.1 * np.log((np.exp(8) + 1) / (np.exp(6) + 1)), abs=1e-6
    )


def test_only_an_artifact_that_stands_out_gives_a_warning(scorer):
    vectors = np.array([[0, 0, 0.5, 0], [0, 0, 0.15, 0], [0, 0, 0, 0.9]], np.float32)
    warnings = [scorer.explain(row)["warning"] for row in scorer.scores(vectors)]
    assert warnings == ["blur", None, None]


def test_queries_count_by_how_much_of_a_region_they_drew(scorer):
    (output,) = np.zeros(1, output_type(32, 4))
    output["vectors"][:] = np.eye(4)
    output["classes"][:, 1] = 0.75, 0.25, 0, 0
    output["masks"][0, :2] = output["masks"][1:] = 255
    parts = np.zeros((32, 32), np.int32)
    parts[:8], parts[24:] = 1, 2
    grid = WindowGrid(32, 32, 32, 32)
    _, scores = means(pool_evidence(grid, grid.image, parts, [((0, 0), output)], scorer))
    np.testing.assert_allclose(scores, [[0.25, -0.25, 0, 0], [-0.5, 0.5, 0, 0]], atol=1e-6)


def test_regions_have_their_place_and_a_score_for_every_statement(result):
    first, second = result.regions()[:2]
    np.testing.assert_allclose(first.bbox, (200, 160, 440, 400), atol=8)
    np.testing.assert_allclose(second.bbox, (1200, 840, 1403, 1001), atol=8)
    assert first.area_mm2 == pytest.approx(0.24**2, rel=0.06)
    assert first.probability > 0.7
    assert (len(first.positive), len(first.negative)) == (96, 24)
    assert first.positive == sorted(first.positive, key=lambda one: -one["score"])


@pytest.mark.parametrize("seed", range(4))
def test_regions_found_by_chunk_are_those_of_the_whole_mask(tmp_path, model, monkeypatch, seed):
    monkeypatch.setattr(pyramids, "CHUNK", 32)
    blank = synthetic.write_slide(tmp_path / "a.tif", synthetic.paint(synthetic.layout(200, 260)))
    drawn = evseg.segment(blank, tmp_path / "a.zarr", model=model)
    rng = np.random.default_rng(seed)
    mask = ndimage.gaussian_filter(rng.normal(size=(100, 130)), seed) > 0
    mask[32:64, 32:64] = False
    probability = (mask * rng.integers(128, 256, mask.shape)).astype(np.uint8)
    draw_probability(drawn.path, probability)

    regions, (labels, count) = drawn.regions(), ndimage.label(mask)
    assert len(regions) == count
    assert (np.diff(regions.areas_mm2) <= 0).all()
    for y, x in rng.integers(mask.shape, size=(40, 2)):
        region = regions.at(2 * x + 1, 2 * y + 1)
        assert (region is not None) == mask[y, x]
        if region:
            rows, columns = np.nonzero(labels == labels[y, x])
            corners = columns.min(), rows.min(), columns.max() + 1, rows.max() + 1
            assert region.bbox == tuple(2 * np.array(corners))
            assert region.area_mm2 == pytest.approx(len(rows) * 4e-6)
            assert region.probability == pytest.approx(
                probability[rows, columns].mean() / 255, abs=1e-4
            )
            assert (region.margin, region.positive) == (None, [])  # No query drew it.


def test_evidence_needs_no_model_and_no_slide(tmp_path, slide_path, model, result, cli):
    folder = shutil.copytree(model.bundle.folder, tmp_path / "model")
    slide = shutil.copy(slide_path, tmp_path / "slide.tif")
    evseg.segment(slide, tmp_path / "a.zarr", model=folder)
    shutil.rmtree(folder)
    slide.unlink()
    listed = json.loads(cli("evidence", tmp_path / "a.zarr", "--json").stdout)["regions"]
    assert listed == [vars(one) | {"bbox": list(one.bbox)} for one in result.regions()]


def test_the_command_finds_a_point_and_lists_no_uncalibrated_statement(result, cli):
    outcome = cli("evidence", result.path, "--at", "1350,950")
    assert outcome.stdout.startswith("Region 2: ")
    assert "not calibrated, so none is shown" in outcome.stderr
    assert not any(
        statement.text in outcome.stdout for statement in result.regions().scorer.statements
    )
    assert json.loads(cli("evidence", result.path, "--at", "9,9", "--json").stdout)["regions"] == []
    assert "outside the slide" in cli("evidence", result.path, "--at", "5000,9", status=1).stderr
    cli("evidence", result.path, "--at", "here", status=2)
