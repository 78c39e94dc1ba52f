"""Other people's segmenters. `test_timm_and_wsinfer.py` compares ours with WSInfer's own run."""

import pickle
import shutil
import socket

import foreign
import huggingface_hub
import numpy as np
import pytest
import synthetic
import torch
from bioimageio import core, spec
from servers import serving

from src_models.errors import EvsegError
from src_models.interface import load_model, request_model
from src_models.support.downloads import NotDownloaded, no_downloads
from src_models.support.trust import NeedsTrust

WINDOWS = foreign.pictures(3)
EXPECTED = foreign.probabilities_of(WINDOWS)


@pytest.fixture(autouse=True)
def own_folders(tmp_path, monkeypatch):
    """No test knows what another has trusted or downloaded."""
    monkeypatch.setattr("platformdirs.user_config_path", lambda *_, **__: tmp_path / "config")
    monkeypatch.setattr("platformdirs.user_cache_path", lambda *_, **__: tmp_path / "cache")


@pytest.fixture(autouse=True)
def hosts(monkeypatch):
    """Only the test's own server may be reached."""
    asked, look_up = [], socket.getaddrinfo

    def watched(host, *arguments, **options):
        asked.append(host)
        if host != "127.0.0.1":
            raise OSError("no connection is allowed")
        return look_up(host, *arguments, **options)

    monkeypatch.setattr(socket, "getaddrinfo", watched)
    yield asked
    assert set(asked) <= {"127.0.0.1"}


def probabilities(path, windows=WINDOWS, **options):
    return load_model(path, **options).segment(windows).probabilities


@pytest.mark.parametrize("network", [{}, {"channels_last": True}, {"external": True}])
def test_an_onnx_file_runs_with_the_settings_beside_it(tmp_path, network):
    path = foreign.write_onnx(tmp_path / "colours.onnx", network)
    np.testing.assert_allclose(probabilities(path), EXPECTED, atol=1e-4)


def test_an_onnx_classifier_gives_one_answer_a_window(tmp_path):
    changes = {"white": 255, "mean": list(255 * foreign.MEAN), "std": list(255 * foreign.STD)}
    changes |= {"classes": ["a", "b", "c"], "tumor_classes": ["c"]}
    model = load_model(foreign.write_onnx(tmp_path / "a.onnx", {"per_patch": True}, **changes))
    plain = np.stack([synthetic.paint(np.full((64, 64), kind)) for kind in range(3)])
    assert (model.spec.output_side, model.stride) == (1, 64)
    assert model.infer(plain)["probability"].ravel().tolist() == [0, 0, 255]


def test_the_error_for_missing_settings_shows_an_example_that_works(tmp_path):
    path = foreign.write_network(tmp_path / "a.onnx")
    with pytest.raises(EvsegError, match=r"a\.toml: is missing") as caught:
        load_model(path)
    example = str(caught.value).partition("each on a line: ")[2].replace("; ", "\n")
    path.with_suffix(".toml").write_text(example.replace('"tumor"', '"stroma", "tumor"'))
    assert load_model(path).spec.mpp == 0.5


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"mpp": None}, r"a\.toml: .*mpp: Field required"),
        ({"mpp": 500}, r"a\.toml: .*mpp: .* 20"),
        ({"window": None}, "states no size"),
        ({"std": None}, "either mean and std, or prepare"),
        ({"strides": 3}, "strides: unknown key"),
        ({"classes": ["tumor"]}, "always 1"),
        ({"classes": ["other", "tumor"]}, r"shape \(1, 3, 64, 64\), and not \(1, 2, 64, 64\)"),
        ({"activation": "none"}, "no probabilities"),
        ({"mean": None, "std": None, "prepare": "gone.py"}, r"gone\.py: is missing"),
    ],
)
def test_wrong_onnx_settings_are_refused_with_the_cause(tmp_path, changes, cause):
    with pytest.raises(EvsegError, match=cause):
        load_model(foreign.write_onnx(tmp_path / "a.onnx", **changes))


def test_an_onnx_model_is_known_by_all_its_files_and_by_no_path(tmp_path):
    (tmp_path / "first").mkdir()
    path = foreign.write_onnx(tmp_path / "first/a.onnx", {"external": True})
    copy = shutil.copytree(path.parent, tmp_path / "second") / path.name
    (path.parent / "a.toml").write_text((path.parent / "a.toml").read_text() + "\n# A remark")
    fingerprint = request_model(path).describe().fingerprint
    assert request_model(copy).describe().fingerprint == fingerprint
    (data := copy.with_name("a.onnx.data")).write_bytes(bytes(data.stat().st_size))
    assert request_model(copy).describe().fingerprint != fingerprint
    assert "runs on the CPU" in load_model(path, device="cuda:1").device_note
    with pytest.raises(EvsegError, match="Leave out --precision"):
        load_model(path, precision="int8")
    path.write_bytes(b"not a network")
    with pytest.raises(EvsegError, match=r"a\.onnx: cannot be used"):
        load_model(path)


def test_code_runs_only_with_the_users_word_which_holds_for_that_content(tmp_path):
    path = foreign.write_onnx(tmp_path / "a.onnx", mean=None, std=None, prepare="stain.py")
    code, ran = tmp_path / "stain.py", tmp_path / "ran"
    code.write_text(
        f"open({str(ran)!r}, 'w').close()\n"
        f"mean, std = {foreign.MEAN.tolist()}, {foreign.STD.tolist()}\n"
        "def prepare(window): return (window / 255 - mean) / std"
    )
    assert request_model(path).describe().window == 64
    for step in (request_model(path).load, request_model(path).pinned):
        with pytest.raises(NeedsTrust, match=r"stain\.py: can run any code.*--trust") as caught:
            step()
    assert (pickle.loads(pickle.dumps(caught.value)).files, ran.exists()) == ((str(code),), False)
    np.testing.assert_allclose(probabilities(path, trust=True), EXPECTED, atol=1e-4)
    for_a_worker = request_model(load_model(path)).pinned()
    shutil.rmtree(tmp_path / "config")  # The worker's machine has no record.
    assert for_a_worker.load().spec.name == "a"

    ran.unlink()
    code.write_text(code.read_text() + "\n")
    with pytest.raises(NeedsTrust):
        load_model(path)
    with pytest.raises(EvsegError, match="is another model"):
        for_a_worker.load()
    assert not ran.exists()


def test_a_wsinfer_model_needs_trust_and_gives_one_answer_a_patch(tmp_path):
    folder = foreign.write_wsinfer(tmp_path / "colours")
    with pytest.raises(NeedsTrust, match=r"torchscript_model\.pt"):
        load_model(folder)
    model = load_model(folder, trust=True, device="cpu")
    assert (model.window, model.stride, model.mpp) == (32, 32, 2)
    assert (model.spec.tumor_classes, model.spec.tissue_classes) == (
        ("Tumor",),
        ("Other", "Stroma"),
    )
    plain = np.stack([synthetic.paint(np.full((32, 32), kind)) for kind in range(3)])
    assert model.segment(plain).probabilities.argmax(1).ravel().tolist() == [0, 1, 2]
    assert model.predict(plain).round().mean((1, 2)).tolist() == [0, 0, 1]


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"spacing_um_px": 0}, "states no resolution"),
        ({"class_names": ["benign", "grade3", "grade4or5"]}, "no class named tumor"),
        ({"transform": [{"name": "ToTensor"}, {"name": "Resize"}]}, "in that order"),
        ({"transform": [{"name": "CenterCrop"}]}, "transform.0.name"),
    ],
)
def test_a_wsinfer_model_is_refused_before_its_weights_are_needed(tmp_path, changes, cause):
    folder = foreign.write_wsinfer(tmp_path / "colours", **changes)
    (folder / "torchscript_model.pt").unlink()
    with pytest.raises(EvsegError, match=cause):
        load_model(folder)


def test_a_wsinfer_model_in_the_hubs_cache_loads_by_name_and_offline(tmp_path, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    with no_downloads(), pytest.raises(NotDownloaded) as caught:
        load_model("lab/colours")
    assert caught.value.name == "lab/colours"
    cached = tmp_path / "models--lab--colours"
    foreign.write_wsinfer(cached / "snapshots" / ("a" * 40))
    (cached / "refs").mkdir()
    (cached / "refs/main").write_text("a" * 40)
    assert load_model("lab/colours", trust=True).spec.source.location == "lab/colours"


def by_core(path, window):
    description = spec.load_model_description(path, perform_io_checks=False)
    pixels = np.moveaxis(window[None], 3, 1).astype(np.float32)
    return core.predict(model=description, inputs=pixels).members["output"].to_numpy()


def test_a_bioimageio_package_gives_what_its_own_library_gives(tmp_path, hosts):
    def with_links(description, _):
        description["authors"] = [{"name": "A. Maker", "github_user": "nobody-of-this-name"}]
        description["cite"] = [{"text": "A paper", "url": "https://example.invalid/paper"}]
        description["covers"] = ["https://example.invalid/cover.png"]

    paths = [foreign.write_bioimageio(tmp_path / name, with_links) for name in ("a.zip", "b")]
    models = [load_model(path) for path in (*paths, paths[1] / "rdf.yaml")]
    assert hosts == []
    assert len({model.spec.fingerprint for model in models}) == 1
    assert [model.spec.name for model in models] == ["a", "b", "Three colours"]
    assert (models[0].spec.classes, models[0].mpp, models[0].window) == (foreign.CLASSES, 2, 64)
    ours = models[0].segment(WINDOWS).probabilities
    np.testing.assert_allclose(ours[2:], by_core(paths[0], WINDOWS[2]), atol=1e-6)
    np.testing.assert_allclose(ours, EXPECTED, atol=1e-4)


@pytest.mark.parametrize("axes", [["batch", "y", "x"], ["y", "x"]])
def test_statistics_of_a_data_set_or_a_sample_are_those_of_the_window_alone(tmp_path, axes):
    def normalised(description, _):
        step = {"id": "zero_mean_unit_variance", "kwargs": {"axes": axes}}
        description["inputs"][0]["preprocessing"] = [step]
        del description["outputs"][0]["test_tensor"]

    path = foreign.write_bioimageio(tmp_path / "a", normalised)
    windows = np.stack([WINDOWS[0] // 2, WINDOWS[1]])
    np.testing.assert_allclose(
        probabilities(path, windows)[1:], by_core(path, windows[1]), atol=1e-5
    )


def gives_logits(description, folder):
    logits = foreign.logits_of(foreign.pictures(1))
    description["outputs"][0]["postprocessing"] = [
        {"id": "scale_linear", "kwargs": {"offset": -50}}
    ]
    np.save(folder / "output.npy", logits - 50)


def takes_fractions(description, folder):
    normal = {"mean": foreign.MEAN.tolist(), "std": foreign.STD.tolist()}
    description["inputs"][0]["preprocessing"][0]["kwargs"] |= normal
    np.save(folder / "input.npy", np.load(folder / "input.npy") / 255)


def has_channels_last(description, folder):
    foreign.write_network(folder / "weights.onnx", channels_last=True)
    for tensor in (*description["inputs"], *description["outputs"]):
        tensor["axes"].append(tensor["axes"].pop(1))
        file = folder / tensor["test_tensor"]["source"]
        np.save(file, np.moveaxis(np.load(file), 1, 3))


@pytest.mark.parametrize("change", [gives_logits, takes_fractions, has_channels_last])
def test_a_packages_own_conventions_are_followed(tmp_path, change):
    path = foreign.write_bioimageio(tmp_path / "a", change)
    np.testing.assert_allclose(probabilities(path), EXPECTED, atol=1e-3)


def test_a_free_size_a_halo_and_a_smaller_output_decide_the_windows(tmp_path):
    def change(description, _):
        (taken,), (given,) = description["inputs"], description["outputs"]
        for axis, other in zip(taken["axes"][2:], given["axes"][2:], strict=True):
            axis |= {"size": {"min": 64, "step": 100}, "unit": "nanometer", "scale": 500}
            other |= {"halo": 20, "unit": "nanometer", "scale": 500}

    model = load_model(foreign.write_bioimageio(tmp_path / "a", change, rim=1))
    assert (model.mpp, model.window, model.stride) == (0.5, 262, 262 - 2 * 21)
    picture, inside = foreign.pictures(1, 262), np.s_[..., 1:-1, 1:-1]
    ours = model.segment(picture).probabilities
    np.testing.assert_allclose(ours[inside], foreign.probabilities_of(picture)[inside], atol=1e-4)


def as_torchscript(description, folder):
    foreign.write_traced(folder / "weights.pt", foreign.torch_network())
    description["weights"] = {"torchscript": {"source": "weights.pt", "pytorch_version": "2.6"}}


def as_state_dict(description, folder):
    torch.save(foreign.torch_network().state_dict(), folder / "weights.pt")
    sizes = {"in_channels": 3, "out_channels": 3, "kernel_size": 3, "padding": 1}
    call = {"import_from": "torch.nn", "callable": "Conv2d", "kwargs": sizes}
    weights = {"source": "weights.pt", "pytorch_version": "2.6", "architecture": call}
    description["weights"] = {"pytorch_state_dict": weights}


def with_own_step(description, folder):
    (folder / "step.py").write_text("def make(): return lambda values: values")
    description["format_version"] = "0.5.12"
    step = {"id": "custom", "source": "step.py", "callable": "make"}
    description["outputs"][0]["postprocessing"].append(step)


@pytest.mark.parametrize(
    ("change", "files"),
    [
        (as_torchscript, ["weights.pt"]),
        (as_state_dict, ["weights.pt", "rdf.yaml"]),
        (with_own_step, ["step.py", "rdf.yaml"]),
    ],
)
def test_a_package_that_holds_code_needs_the_users_word(tmp_path, change, files):
    path = foreign.write_bioimageio(tmp_path / "a.zip", change)
    with pytest.raises(NeedsTrust) as caught:
        load_model(path)
    assert caught.value.files == tuple(f"{path}/{name}" for name in files)
    np.testing.assert_allclose(probabilities(path, trust=True, device="cpu"), EXPECTED, atol=1e-4)


def without_units(description, _):
    for tensor in (*description["inputs"], *description["outputs"]):
        for axis in tensor["axes"][2:]:
            del axis["unit"]


def without_tumor(description, _):
    description["outputs"][0]["axes"][1]["channel_names"] = ["a", "b", "c"]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda d, _: d.pop("name"), "no valid bioimage.io package: name"),
        (lambda d, _: d.update(format_version="0.4.10"), "states no resolution"),
        (without_units, "states no resolution"),
        (without_tumor, "no class named tumor"),
        (lambda d, _: d["inputs"][0].update(output_of="another"), "output of another model"),
        (lambda d, _: d["weights"]["onnx"].update(sha256="0" * 64), "checksum"),
        (lambda _, at: (at / "weights.onnx").unlink(), r"lacks weights\.onnx"),
        (
            lambda d, _: d["weights"]["onnx"].update(source="https://example.invalid/w.onnx"),
            "lacks",
        ),
        (
            lambda _, at: np.save(at / "output.npy", np.load(at / "output.npy")[:, ::-1]),
            "other outputs than its own test tensors .*% of the values differ",
        ),
    ],
)
def test_a_faulty_package_is_refused_with_the_cause(tmp_path, hosts, change, cause):
    with pytest.raises(EvsegError, match=cause) as caught:
        load_model(foreign.write_bioimageio(tmp_path / "a.zip", change))
    assert (len(str(caught.value).splitlines()), hosts) == (1, [])


def test_a_package_is_downloaded_by_name_after_its_checks_and_then_loads_offline(
    tmp_path, monkeypatch
):
    asked = []
    with serving(tmp_path, refusal=lambda _, path: asked.append(path)) as zoo:

        def elsewhere(description, _):
            description["weights"]["onnx"]["source"] = f"{zoo.url}/calm-cat/weights.onnx"
            without_tumor(description, _)

        pattern = zoo.url + "/{bioimageio_id}/rdf.yaml"
        monkeypatch.setattr(spec.settings, "collection_http_pattern", pattern)
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        folder = foreign.write_bioimageio(tmp_path / "calm-cat", elsewhere)
        with pytest.raises(EvsegError, match="no class named tumor"):
            load_model("bioimage.io/calm-cat")
        assert asked == ["/calm-cat/rdf.yaml"]
        with pytest.raises(EvsegError, match=r"could not be downloaded .404"):
            load_model("bioimage.io/lost-dog")
        whole = (folder / "weights.onnx").read_bytes()
        (folder / "weights.onnx").write_bytes(whole[:-9])
        with pytest.raises(EvsegError, match="checksum"):
            load_model("bioimage.io/calm-cat", tumor_class="c")
        (folder / "weights.onnx").write_bytes(whole)
        first = load_model("bioimage.io/calm-cat", tumor_class="c")
    with no_downloads():
        again = load_model(first.spec.source)
    assert again.spec == first.spec
    np.testing.assert_allclose(again.predict(WINDOWS), EXPECTED[:, 2], atol=1e-4)
