"""An encoder's features beside another model's mask. `test_timm_and_wsinfer.py` has timm's."""

import json
import pickle
import shutil

import checkpoints
import foreign
import huggingface_hub
import numpy as np
import pytest
import synthetic
import torch
import transformers
from foreign import OwnModel

from src_models.errors import EvsegError
from src_models.evseg.bundle import open_bundle
from src_models.features.encoders import PRESETS, Encoder, find_encoder
from src_models.features.projection import fit_projection
from src_models.interface import ModelSpec, load_model, request_model
from src_models.support.downloads import no_downloads
from src_models.support.trust import NeedsTrust
from src_models.windows import Box

WINDOWS = foreign.pictures(3)


@pytest.fixture(scope="module")
def encoder(encoders):
    """It reads a window of 128 microns as 2 x 2 tiles of 64 pixels."""
    return f"{encoders['encoder']}@1.0"


@pytest.fixture(scope="module")
def taught(encoder):
    return load_model(OwnModel(), features=encoder, device="cpu", precision="fp32")


def finer(windows, side=128):
    return windows.repeat(side // 64, 1).repeat(side // 64, 2)


def test_the_segmenters_outputs_stay_and_only_the_features_change(model, encoder):
    wrapped = load_model(model, features=encoder, device="cpu")
    ours, theirs = model.infer(WINDOWS), wrapped.infer(WINDOWS, finer(WINDOWS))
    assert ours.dtype.names == theirs.dtype.names
    for name in ours.dtype.names:
        assert (ours[name].tobytes() == theirs[name].tobytes()) == (name != "features")
    assert np.array_equal(wrapped.predict(WINDOWS), model.predict(WINDOWS))
    spec = wrapped.spec
    assert spec.segmenter_fingerprint == model.spec.fingerprint != spec.fingerprint
    assert spec.features.identity != model.spec.features.identity
    assert load_model(wrapped) is wrapped
    assert pickle.loads(pickle.dumps(request_model(wrapped).pinned())).describe() == spec
    with pytest.raises(ValueError, match=r"detail must be uint8 \(n, 128, 128, 3\)"):
        wrapped.infer(WINDOWS)


def test_the_probes_of_statements_never_meet_other_features(model, encoder, monkeypatch):
    bank = open_bundle("starter").bank
    monkeypatch.setattr(model, "scorer", type(model.scorer)(bank, None, None, 0.1))
    scorer = load_model(model, features=encoder, device="cpu").scorer
    assert (model.scorer.reader is None, scorer.reader) == (False, None)
    assert len(scorer.statements) == len(bank.statements)


def test_each_cell_shows_its_own_place_whatever_the_batch(taught):
    kinds = synthetic.layout(128, 128, [(0, 0, 128, 128)], [(0, 86, 42, 128)])
    detail = np.stack([synthetic.paint(kinds), *finer(WINDOWS[1:])])
    features = taught.segment(WINDOWS, detail).features
    assert features.shape == (3, 6, 6, 64)
    is_like_the_corner = features[0] @ features[0, 0, 5] > features[0] @ features[0, 5, 0]
    assert np.argwhere(is_like_the_corner).tolist() == [[0, 4], [0, 5], [1, 4], [1, 5]]
    taught.batch_size = 1
    np.testing.assert_allclose(taught.segment(WINDOWS, detail).features, features, atol=1e-3)


def test_the_same_encoder_gives_the_same_features_anywhere(tmp_path, encoders, taught):
    copy = shutil.copytree(encoders["encoder"], tmp_path / "copy")
    other = load_model(
        foreign.write_onnx(tmp_path / "a.onnx"), features=f"{copy}@1", precision="fp32"
    )
    assert other.spec.features == taught.spec.features
    assert other.spec.fingerprint != taught.spec.fingerprint
    first, second = (model.segment(WINDOWS, finer(WINDOWS)).features for model in (taught, other))
    np.testing.assert_allclose(first, second, atol=0.01)
    assert request_model(OwnModel(), features=copy).describe().features != taught.spec.features


def test_rounding_barely_moves_the_projection_though_no_direction_stands_out():
    generator = torch.Generator().manual_seed(0)
    tokens, noise = torch.randn(2, 32, 4, 4, 96, generator=generator)
    encoder = Encoder("", "", 96, 1, 8, tile=32, mpp=2.5)
    exact, rounded = (
        fit_projection(encoder, lambda _, t=t: t + 1) for t in (tokens, tokens + noise / 100)
    )
    assert (exact - rounded).norm() < 0.02 * exact.norm()


def test_every_preset_sees_the_starters_window_at_its_own_resolution():
    spec = open_bundle("starter").spec
    for preset in PRESETS.values():
        wrapped = preset.added_to(spec, [])
        assert wrapped.detail_mpp == pytest.approx(preset.mpp, rel=0.04)
        assert preset.tiling(spec).side % preset.patch == 0
        assert wrapped.features.side == 16
    wrapped = PRESETS["midnight"].added_to(spec, [])
    assert wrapped.detail_extent(2, 0) == Box(1024, 0, 1024 + 630, 630)  # 364 of 224 pixels down


def test_the_cost_is_known_before_any_download(tmp_path, monkeypatch, encoder):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    with no_downloads():
        cost = request_model("starter", features="Owkin/Phikon", device="cpu").cost()
    assert cost.download_bytes == pytest.approx(346e6, rel=0.03)
    assert cost.seconds_per_mm2 > 0
    assert "of phikon" in str(cost)
    assert "a download of about 340 MB" in str(cost)
    assert "download" not in str(request_model("starter", features=encoder).cost())
    assert request_model("starter").cost() is None


def test_midnights_layout_with_registers_runs_in_half_precision_too(tmp_path):
    sizes = {"hidden_size": 48, "num_attention_heads": 2, "num_hidden_layers": 1, "image_size": 56}
    config = transformers.Dinov2WithRegistersConfig(**sizes, patch_size=14, use_swiglu_ffn=True)
    transformers.Dinov2WithRegistersModel(config).save_pretrained(tmp_path)
    exact, half = (
        load_model(OwnModel(), features=f"{tmp_path}@1", device="cpu", precision=precision)
        for precision in ("fp32", "bf16")
    )
    reads = WINDOWS[:1], foreign.pictures(1, exact.spec.detail_side)
    likeness = (exact.segment(*reads).features * half.segment(*reads).features).sum(-1) / 25
    assert likeness.min() > 0.98


def test_conchs_pickled_weights_need_the_users_word(tmp_path, monkeypatch):
    monkeypatch.setattr("platformdirs.user_config_path", lambda *_, **__: tmp_path / "config")
    checkpoints.write_conch(tmp_path / "weights", depth=1)
    with pytest.raises(NeedsTrust, match=r"pytorch_model\.bin"):
        load_model(OwnModel(), features=tmp_path / "weights")
    model = load_model(OwnModel(), features=tmp_path / "weights", trust=True)
    features = model.segment(WINDOWS[:1], foreign.pictures(1, 224)).features
    assert features.std((0, 1, 2)).min() > 0


def test_what_cannot_give_features_is_refused_before_its_download(tmp_path, monkeypatch):
    large = OwnModel()
    large.spec = ModelSpec(name="large", fingerprint="", classes=["tumor"], mpp=8, window=512)
    with no_downloads(), pytest.raises(EvsegError, match=r"8,192 pixels.*--features phikon@1\.1"):
        load_model(large, features="phikon")
    for name, cause in (("fikon", "Choose phikon"), ("phikon@0", "after the @")):
        with pytest.raises(EvsegError, match=cause):
            find_encoder(name)
    for config in ({"model_type": "resnet"}, {"model_type": "dinov2", "auto_map": {}}):
        (tmp_path / "config.json").write_text(json.dumps(config))
        with pytest.raises(
            EvsegError, match="no vision transformer that runs without its own code"
        ):
            find_encoder(str(tmp_path))
    monkeypatch.setattr("src_models.features.encoders.find_spec", lambda _: None)
    with pytest.raises(EvsegError, match=r"napari-evseg\[timm\]"):
        find_encoder("uni")
