"""What needs torchvision. `.ci/torchvision` runs this in an environment of its own."""

import json
from dataclasses import replace

import foreign
import numpy as np
import pandas as pd
import pytest
import synthetic
import torch
from foreign import OwnModel
from PIL import Image
from safetensors.torch import save_file

from src_models.errors import EvsegError
from src_models.features.encoders import PRESETS, find_encoder
from src_models.features.network import TokenNetwork, build_timm
from src_models.interface import load_model
from src_models.windows import RESAMPLING

timm = pytest.importorskip("timm")
SWIGLU = {"mlp_layer": timm.layers.SwiGLUPacked, "act_layer": torch.nn.SiLU}
# How each is built by its makers' instructions, and how many parameters it has.
MAKERS = {
    "uni": ("vit_large_patch16_224", {}, 303e6),
    "uni2-h": (
        "vit_giant_patch14_224",
        {"mlp_ratio": 2.66667 * 2, "no_embed_class": True, "reg_tokens": 8, **SWIGLU},
        681e6,
    ),
    "virchow2": (
        "vit_huge_patch14_224",
        {"mlp_ratio": 5.3375, "reg_tokens": 4, "global_pool": "", **SWIGLU},
        632e6,
    ),
    "h-optimus-0": ("vit_giant_patch14_reg4_dinov2", {"global_pool": "token"}, 1135e6),
}
SMALL = {"embed_dim": 48, "depth": 2, "num_heads": 2}


def write_vit(folder, architecture, **arguments):
    torch.manual_seed(0)
    vit = timm.create_model(architecture, **SMALL, **arguments).eval()
    for values in vit.parameters():
        values.data += 0.05 * torch.randn_like(values)
    save_file(vit.state_dict(), folder / "model.safetensors")
    return vit


@pytest.mark.parametrize("name", MAKERS)
@torch.no_grad()
def test_a_preset_loads_its_makers_layout_and_leaves_out_the_registers(tmp_path, monkeypatch, name):
    preset, (architecture, arguments, parameters) = PRESETS[name], MAKERS[name]
    count = sum(values.numel() for values in build_timm(preset).parameters())
    assert count == pytest.approx(parameters, rel=0.005)
    assert count == pytest.approx(12 * preset.width**2 * preset.depth, rel=0.01)

    vit = write_vit(
        tmp_path, architecture, img_size=224, init_values=1e-5, num_classes=0, **arguments
    )
    small = replace(preset, repository=str(tmp_path), timm=preset.timm | SMALL)
    tiles = torch.tensor(foreign.pictures(2, 224))
    mean, std = map(torch.tensor, preset.statistics)
    pixels = ((tiles / 255 - mean) / std).permute(0, 3, 1, 2)
    wanted = torch.nn.functional.normalize(vit.forward_features(pixels), dim=-1)
    ours = TokenNetwork(small, torch.device("cpu"), "fp32")(tiles).flatten(1, 2)
    torch.testing.assert_close(ours, wanted[:, vit.num_prefix_tokens :], atol=1e-4, rtol=0)

    monkeypatch.setitem(PRESETS, name, small)
    model = load_model(OwnModel(), features=f"{name}@1", device="cpu")
    prediction = model.segment(foreign.pictures(1), foreign.pictures(1, model.spec.detail_side))
    assert prediction.features.shape == (1, 6, 6, 64)


def test_any_vit_of_timm_is_built_from_its_config_and_loaded_strictly(tmp_path):
    write_vit(tmp_path, "vit_small_patch16_224", reg_tokens=2)
    config = {"architecture": "vit_small_patch16_224", "model_args": SMALL | {"reg_tokens": 2}}
    config["pretrained_cfg"] = {"mean": [0.5] * 3, "std": [0.25] * 3}
    (tmp_path / "config.json").write_text(json.dumps(config))
    assert (find_encoder(str(tmp_path)).width, find_encoder(str(tmp_path)).patch) == (48, 16)
    model = load_model(OwnModel(), features=tmp_path, device="cpu")
    assert model.infer(foreign.pictures(1), foreign.pictures(1, 256))["features"].any()
    with pytest.raises(EvsegError, match="no segmenter"):
        load_model(tmp_path)
    (tmp_path / "config.json").write_text(json.dumps(config | {"model_args": SMALL}))
    with pytest.raises(EvsegError, match="disagree about reg_token"):
        load_model(OwnModel(), features=tmp_path)


@pytest.mark.parametrize("size", [32, 96])
def test_our_probabilities_are_those_of_wsinfers_own_run(tmp_path, monkeypatch, size):
    monkeypatch.setenv("HOME", str(tmp_path))  # It makes a folder there when it is imported.
    monkeypatch.setenv("WSINFER_FORCE_CPU", "1")
    monkeypatch.setattr("zarr.storage.KVStore", dict, raising=False)  # It patches that of zarr 2.
    h5py = pytest.importorskip("h5py")
    pytest.importorskip("wsinfer")
    from wsinfer.modellib.models import LocalModelTorchScript
    from wsinfer.modellib.run_inference import run_inference
    from wsinfer_zoo.client import ModelConfiguration

    folder, (picture,) = foreign.write_wsinfer(tmp_path / "model", size), foreign.pictures(1, 256)
    corners = [(x, y) for y in range(0, 256, 64) for x in range(0, 256, 64)]
    for name in ("slides", "patches"):
        (tmp_path / name).mkdir()
    synthetic.write_slide(tmp_path / "slides/a.tif", picture)
    with h5py.File(tmp_path / "patches/a.h5", "w") as file:
        file.create_dataset("coords", data=corners).attrs.update(patch_level=0, patch_size=64)
    config = ModelConfiguration.from_dict(json.loads((folder / "config.json").read_text()))
    stored = LocalModelTorchScript(config, str(folder / "torchscript_model.pt"))
    assert run_inference(tmp_path / "slides", tmp_path, stored) == ([], [])
    theirs = pd.read_csv(tmp_path / "model-outputs-csv/a.csv").filter(like="prob_").to_numpy()

    model = load_model(folder, trust=True, device="cpu")
    assert model.window * model.mpp == 64
    patches = (Image.fromarray(picture[y : y + 64, x : x + 64]) for x, y in corners)
    windows = np.stack([patch.resize((model.window,) * 2, RESAMPLING) for patch in patches])
    np.testing.assert_allclose(model.segment(windows).probabilities[..., 0, 0], theirs, atol=1e-5)
    assert set(theirs.argmax(1)) == {0, 1, 2}
