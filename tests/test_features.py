"""What a result keeps beside its mask: the feature map, and how familiar the tissue is."""

import numpy as np
import pytest
import shapely
import synthetic

import napari_evseg as evseg
from napari_evseg.engine.run import run_engine
from napari_evseg.result.library import model_of
from napari_evseg.result.store import layout
from src_models.outputs import FEATURE_SCALE


def altered(monkeypatch, model, change):
    infer = model.infer

    def changed(windows):
        outputs = infer(windows)
        change(outputs, windows)
        return outputs

    monkeypatch.setattr(model, "infer", changed)


def test_each_cell_holds_the_features_of_its_own_place(tmp_path, model, monkeypatch):
    """The picture's colours tell each pixel's place, and are passed on as the features."""
    side = model.config.feature_side
    cell = model.window / side
    centres = ((np.arange(side) + 0.5) * cell).astype(int)

    def colours(outputs, windows):
        outputs["features"][..., :3] = windows[:, centres][:, :, centres] // 2

    altered(monkeypatch, model, colours)
    monkeypatch.setattr(layout, "FEATURE_CHUNK", 8)
    y, x = np.indices((208, 256), np.uint8)
    pixels = np.dstack([y, np.full_like(y, 40), x])
    slide = synthetic.write_slide(tmp_path / "a.tif", pixels, synthetic.MPP)
    features = evseg.segment(slide, tmp_path / "a.zarr", model=model, detect_tissue=False).features
    values, present = features.read()
    assert (features.cell_microns, features.downsample) == (2 * cell, (cell, cell))
    assert present.all()
    places = 2 * FEATURE_SCALE * np.moveaxis(values[..., [0, 2]], -1, 0)
    errors = places - (np.indices(features.shape) + 0.5) * cell
    assert np.abs(errors).max() < cell / 2 + 2  # Windows may start within a cell.
    assert np.abs(errors[:, :4, :4]).max() < 2
    assert sum(features.read(box).present.sum() for box in features.boxes()) == present.size


def test_features_are_stored_once_and_only_for_tissue(result, kinds):
    features = result.features
    present, step = features.read().present, features.downsample[0]
    centres = (((np.arange(count) + 0.5) * step).astype(int) for count in features.shape)
    kind = np.pad(kinds, (0, 30), "edge")[np.ix_(*centres)]
    assert present[kind != synthetic.GLASS].all()
    assert present[kind == synthetic.GLASS].mean() < 0.35
    assert "features" not in result._store.record_type["outputs"].names
    assert model_of(result.path) == result.provenance.model.source


def test_a_region_holds_the_features_of_its_own_windows(tmp_path, slide_path, model, result):
    area = shapely.box(240, 200, 340, 300)
    part = evseg.segment(slide_path, tmp_path / "a.zarr", model=model, region=area).features.read()
    whole = result.features.read()
    assert 0 < part.present.sum() < whole.present.sum() / 2
    difference = part.values[part.present] - whole.values[part.present]
    assert np.abs(difference).max() * FEATURE_SCALE < 1.01


def test_a_batch_spans_blocks_where_the_device_takes_more(
    tmp_path, slide_path, model, result, monkeypatch
):
    sizes = []
    altered(monkeypatch, model, lambda outputs, _: sizes.append(len(outputs)))
    monkeypatch.setattr(model, "batch_size", 64)
    list(run_engine(evseg.open_slide(slide_path), tmp_path / "a.zarr", model))
    assert 48 < max(sizes) <= 64
    batched = evseg.open_result(tmp_path / "a.zarr")
    assert batched.tumor_area_mm2 == pytest.approx(result.tumor_area_mm2, rel=1e-3)


@pytest.mark.parametrize(
    ("tumor_score", "zoom", "percent", "warned"),
    [
        (0.9, 0.1, 0, []),
        (3, -2, 50, ["too small for 2 microns per pixel", "about 8", "unfamiliar", "H&E"]),
        (np.nan, 1, 0, ["too large for 2 microns per pixel", "about 1."]),
    ],
)
def test_unfamiliar_tissue_and_a_wrong_resolution_are_told(
    tmp_path, model, monkeypatch, tumor_score, zoom, percent, warned
):
    def judge(outputs, windows):
        is_tumor = (windows[:, 32, :, 0] < 150).any(1)
        outputs["unfamiliarity"], outputs["zoom"] = np.where(is_tumor, tumor_score, 0.5), zoom

    altered(monkeypatch, model, judge)
    kinds = synthetic.layout(128, 400, [(0, 0, 128, 128)], [(0, 272, 128, 400)])
    slide = synthetic.write_slide(tmp_path / "a.tif", synthetic.paint(kinds), synthetic.MPP)
    result = evseg.segment(slide, tmp_path / "a.zarr", model=model)
    assert result.unfamiliar_percent == pytest.approx(percent, abs=1)
    assert (result.status, bool(result.warnings)) == ("complete", bool(warned))
    assert all(words in " ".join(result.warnings) for words in warned)
    scores = result.unfamiliarity
    places = 4, (np.array([60, 200, 340]) // scores.downsample[1]).astype(int)
    np.testing.assert_allclose(scores.values[places], [0.5, np.nan, tumor_score], rtol=1e-3)
