"""What a model gives beside its mask: features, and how unfamiliar a window is."""

import shutil

import numpy as np
import pytest
import synthetic
import torch
from PIL import Image

import napari_evseg as evseg
from src_models.evseg.atlas import HUES, WindowSummary
from src_models.evseg.bundle import ATLAS
from src_models.evseg.weights import read_tensors, write_tensors
from src_models.outputs import FEATURE_WIDTH
from training.runs.atlas_fitting import WindowSample, cross_validated_distances

KINDS = [synthetic.random_layout(np.random.default_rng(seed), 64) for seed in range(50, 66)]
WINDOWS = np.stack([synthetic.paint(kinds) for kinds in KINDS])


def browned(pixels):
    return np.ascontiguousarray(pixels[..., [0, 2, 1]])


def unfamiliar_share(model, windows):
    return (model.infer(windows)["unfamiliarity"] > 1).mean()


def test_like_tissue_has_like_features(model):
    stroma, tumor, more_tumor = model.infer(
        np.stack(
            [synthetic.paint(np.full((64, 64), kind), seed) for seed, kind in enumerate((1, 2, 2))]
        )
    )["features"].astype(float)
    assert tumor.shape == (6, 6, FEATURE_WIDTH)  # 128 microns, in cells of about 20
    assert np.abs(tumor).max() < 127
    assert np.abs(tumor - more_tumor).mean() < np.abs(tumor - stroma).mean() / 2


def test_glass_is_not_judged(model):
    (glass,) = model.infer(synthetic.paint(np.zeros((64, 64), np.uint8))[None])
    assert np.isnan([glass["unfamiliarity"], glass["zoom"]]).all()


def test_another_stain_is_unfamiliar_until_it_is_trained_on(tmp_path, model, patches):
    assert unfamiliar_share(model, WINDOWS) < 0.3
    assert unfamiliar_share(model, browned(WINDOWS)) == 1
    data = shutil.copytree(patches, tmp_path / "brown")
    for path in data.glob("*/image/*.png"):
        Image.fromarray(browned(np.asarray(Image.open(path)))).save(path)
    child = evseg.train(data, tmp_path / "child", parent=model.bundle.folder, steps=3, mpp=2)
    assert unfamiliar_share(child, browned(WINDOWS)) < 0.3
    assert unfamiliar_share(child, WINDOWS) < 0.3
    before, after = (one.infer(WINDOWS)["features"].astype(float) for one in (model, child))
    assert np.abs(after - before).mean() < 0.2 * np.abs(before).mean()


def test_an_atlas_belongs_to_its_model(tmp_path, model):
    folder = shutil.copytree(model.bundle.folder, tmp_path / "copy")
    tensors = read_tensors(folder / ATLAS)[0]
    write_tensors(tensors | {"cuts": 2 * tensors["cuts"]}, folder / ATLAS)
    assert evseg.load_model(folder).bundle.fingerprint != model.bundle.fingerprint
    del tensors["to_zoom"]
    write_tensors(tensors, folder / ATLAS)
    with pytest.raises(evseg.EvsegError, match=r"atlas\.safetensors: does not fit"):
        evseg.load_model(folder)
    (folder / ATLAS).unlink()
    with pytest.raises(evseg.EvsegError, match=r"atlas\.safetensors: cannot be read"):
        evseg.load_model(folder)


@pytest.mark.parametrize(("cases", "windows", "is_far"), [(10, 200, 1), (1, 200, 0), (1, 1, 0)])
def test_the_cuts_come_from_cases_that_the_description_has_not_seen(cases, windows, is_far):
    """Each case has a look and a hue of its own, which only its own windows explain."""
    torch.manual_seed(0)
    case, everywhere = torch.arange(windows) % cases, torch.ones(windows, dtype=torch.bool)
    looks = 10 * torch.eye(100)[case] + 0.01 * torch.randn(windows, 100)
    summary = WindowSummary(looks, torch.eye(HUES)[case], everywhere)
    known = WindowSample(summary, looks, torch.zeros(windows), case, ~everywhere)
    look, hue, _ = cross_validated_distances(known, known).T
    assert (look > 5).tolist() == (hue > 1).tolist() == [is_far] * windows
