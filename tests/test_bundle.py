import http.server
import json
import os
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
import synthetic
import torch
from safetensors.torch import load_file

import napari_evseg as evseg
from src_models.evseg.bundle import SHIPPED, open_bundle
from src_models.evseg.evidence.bank import MIMIC_FIELD, read_bank
from src_models.evseg.weights import read_weights

WINDOWS = np.stack(
    [synthetic.paint(synthetic.random_layout(np.random.default_rng(n), 64)) for n in range(5)]
)


@pytest.fixture
def folder(tmp_path, model):
    return shutil.copytree(model.bundle.folder, tmp_path / "copy")


def test_a_windows_output_does_not_depend_on_its_batch(model):
    together = model.predict(WINDOWS)
    assert together.shape == (5, 64, 64)
    assert together.min() < 0.05 < 0.95 < together.max()
    np.testing.assert_allclose(model.predict(WINDOWS[3:4])[0], together[3], atol=1.01 / 255)
    assert model.predict(WINDOWS[:0]).shape == (0, 64, 64)
    with pytest.raises(ValueError, match="must be uint8"):
        model.predict(WINDOWS / 255)


@pytest.mark.parametrize("device", [pytest.param("cuda", marks=pytest.mark.cuda), "mps"])
def test_an_accelerator_agrees_with_the_cpu(model, device):
    if not getattr(torch, device).is_available():
        pytest.skip(f"there is no {device} device")
    on_device = evseg.load_model(model.bundle.folder, device=device)
    np.testing.assert_allclose(on_device.predict(WINDOWS), model.predict(WINDOWS), atol=0.03)


def test_a_bundle_holds_only_adapters_head_and_text(folder):
    names = load_file(folder / "model.safetensors").keys()
    assert {name.split(".")[0] for name in names} == {"adapters", "head", "text"}
    assert sum(name.startswith("adapters.") for name in names) == 2 * 6 * 2


def test_the_first_starters_statements_cannot_be_reordered(tmp_path):
    folder = shutil.copytree(SHIPPED["starter-1"], tmp_path / "copy")
    assert read_weights(open_bundle(folder))
    change_json("evidence.json", lambda c: c["negative"].reverse())(folder)
    with pytest.raises(evseg.EvsegError, match="or their order"):
        read_weights(open_bundle(folder))


def test_an_old_bank_gets_its_kinds_from_its_words_once_and_stated_kinds_are_kept(tmp_path):
    negative = [{"text": "Ink is out of focus."}, {"text": "Folded fat.", "field": MIMIC_FIELD}]
    old = {"format_version": 1, "positive": [{"text": "A focus of tumor."}], "negative": negative}
    (path := tmp_path / "bank.json").write_text(json.dumps(old))

    def kinds():
        return [(statement.artifact, statement.tissue) for statement in read_bank(path).statements]

    assert kinds() == [(None, None), ("pen", None), (None, "Fat")]
    read_bank(path).write(path)
    assert json.loads(path.read_text())["format_version"] == 3
    change_json(path.name, lambda c: c["negative"][0].update(artifact=None))(tmp_path)
    change_json(path.name, lambda c: c["negative"][1].update(text="Fettgewebe."))(tmp_path)
    assert kinds() == [(None, None), (None, None), (None, "Fat")]
    change_json(path.name, lambda c: c["negative"][0].update(artifact="dust"))(tmp_path)
    with pytest.raises(evseg.EvsegError, match="artifact: must be one of pen"):
        read_bank(path)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux lists what a process has mapped")
def test_a_loaded_model_keeps_no_file_of_its_bundle_mapped(folder):
    loaded = evseg.load_model(folder, precision="fp32")
    assert str(loaded.bundle.folder) not in Path("/proc/self/maps").read_text()


def change_json(name, change):
    def damage(folder):
        content = json.loads((folder / name).read_text())
        change(content)
        (folder / name).write_text(json.dumps(content))

    return damage


def change_weights(change):
    return lambda folder: (path := folder / "model.safetensors").write_bytes(
        change(path.read_bytes())
    )


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda folder: (folder / "config.json").unlink(), "config.json: cannot be read"),
        (
            lambda folder: (folder / "evidence.json").write_text("{"),
            "evidence.json: cannot be read",
        ),
        (change_weights(lambda data: data[:-999]), "safetensors: is damaged"),
        (change_weights(lambda data: data[:-99] + b"\x01" * 99), "checksum does not match"),
        (change_json("config.json", lambda c: c.update(format_version=9)), "Upgrade"),
        (change_json("config.json", lambda c: c.update(stride=0)), "stride"),
        (change_json("config.json", lambda c: c["architecture"].update(width=64)), "does not fit"),
        (
            change_json("config.json", lambda c: c["architecture"].update(lora_rank=3)),
            "does not fit",
        ),
        (change_json("config.json", lambda c: c["encoder"].update(sha256="0")), "not the encoder"),
        (change_json("evidence.json", lambda c: c["positive"].pop()), "not those that the model"),
        (change_json("evidence.json", lambda c: c["positive"].reverse()), "or their order"),
        (
            change_json("evidence.json", lambda c: c["negative"][2].update(text="")),
            "negative.2.text",
        ),
    ],
)
def test_a_damaged_bundle_is_refused_with_its_cause(folder, damage, message):
    damage(folder)
    with pytest.raises(evseg.EvsegError, match=message):
        evseg.load_model(folder)


def test_a_refused_download_names_the_page_and_the_login(tmp_path, slide_path):
    class Gated(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_error(403)

    with http.server.HTTPServer(("127.0.0.1", 0), Gated) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        hub = {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "HF_HOME": str(tmp_path)}
        command = [
            sys.executable,
            "-m",
            "napari_evseg",
            "segment",
            slide_path,
            "--model",
            "lab/gated",
        ]
        done = subprocess.run(
            command, env=os.environ | hub, cwd=tmp_path, capture_output=True, text=True
        )
        server.shutdown()
    (line,) = done.stderr.splitlines()
    assert done.returncode == 1
    assert "https://huggingface.co/lab/gated" in line
    assert "hf auth login" in line
