"""The one interface, with the paper's model and with a user's own object behind it."""

import json
import pickle
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import foreign
import huggingface_hub
import numpy as np
import pytest
from foreign import OwnModel

from src_models.errors import EvsegError
from src_models.interface import LoadedModel, ModelSource, Prediction, load_model, request_model
from src_models.spec import FeatureSpec, ModelSpec, as_records

WINDOWS = foreign.pictures(3)


def own_model(segment=None, **changes):
    model = OwnModel()
    model.spec = ModelSpec(**OwnModel.spec.model_dump() | changes)
    model.segment = segment or model.segment
    return model


def test_the_papers_model_gives_the_same_bytes_through_the_interface(model):
    loaded = load_model(model.bundle.folder, device="cpu")
    assert isinstance(loaded, LoadedModel)
    assert loaded.spec == request_model(model.bundle.folder).describe()
    spec, prediction = loaded.spec, loaded.segment(WINDOWS)
    assert (spec.classes, spec.tissue_classes) == (("background", "tumor"), ())
    assert prediction.probabilities.shape == (3, 2, 16, 16)
    assert as_records(spec, prediction).tobytes() == model.infer(WINDOWS).tobytes()
    assert load_model(loaded) is loaded
    with pytest.raises(EvsegError, match="are settled"):
        load_model(loaded, tumor_class="background")


def test_any_model_is_described_without_torch(tmp_path, encoders):
    models = (
        "starter",
        foreign.write_onnx(tmp_path / "a.onnx"),
        foreign.write_wsinfer(tmp_path / "b"),
    )
    script = """
import sys
from src_models.interface import request_model
print([request_model(name, features=sys.argv[1]).describe().window for name in sys.argv[2:]])
print("torch" in sys.modules)
"""
    command = [sys.executable, "-c", script, encoders["encoder"], *models]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.stdout.splitlines() == ["[224, 64, 32]", "False"], done.stderr


def test_a_pinned_request_is_small_and_loads_only_the_same_model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    foreign.write_onnx(tmp_path / "a.onnx")
    loaded = load_model("a.onnx", tumor_class=["Stroma", "tumor"])
    sent = pickle.dumps(request_model(loaded).pinned())
    stored = ModelSource.model_validate_json(loaded.spec.source.model_dump_json())
    monkeypatch.chdir(tmp_path.parent)
    assert len(sent) < 1000
    assert pickle.loads(sent).load().spec == loaded.spec == request_model(stored).describe()
    assert len({pickle.loads(sent), pickle.loads(sent)}) == 1
    foreign.write_onnx(tmp_path / "a.onnx", std=[1, 1, 1])
    with pytest.raises(EvsegError, match="is another model"):
        pickle.loads(sent).load()


def test_a_users_own_object_gets_records_and_travels_to_a_worker():
    loaded, wanted = load_model(OwnModel()), foreign.probabilities_of(WINDOWS)
    assert (loaded.stride, loaded.spec.tissue_classes) == (56, ("background", "stroma"))
    np.testing.assert_allclose(loaded.predict(WINDOWS), wanted[:, 2], atol=1e-6)
    records = loaded.infer(WINDOWS)
    assert records.dtype.names == ("probability", "tissues")
    np.testing.assert_allclose(records["tissues"], 255 * wanted[:, :2], atol=0.501)
    assert loaded.predict(WINDOWS[:0]).shape == (0, 64, 64)
    with pytest.raises(ValueError, match="must be uint8"):
        loaded.predict(WINDOWS / 255)
    there = pickle.loads(pickle.dumps(request_model(loaded).pinned())).load()
    assert (there.spec, there.infer(WINDOWS).tobytes()) == (loaded.spec, records.tobytes())
    with pytest.raises(EvsegError, match="Give that object again"):
        load_model(loaded.spec.source)


@pytest.mark.parametrize(("exclusive", "tumor"), [(True, 0.7), (False, 0.4)])
def test_several_classes_may_be_tumor(exclusive, tumor):
    def segment(windows):
        return Prediction(np.tile([0.3, 0.3, 0.4], (len(windows), 1))[..., None, None])

    classes = "benign", "grade3", "grade4or5"
    model = own_model(segment, classes=classes, output_side=1, exclusive=exclusive)
    with pytest.raises(EvsegError, match=r"no class named tumor.*benign, grade3.*--tumor-class"):
        load_model(model)
    with pytest.raises(EvsegError, match="no class named grade5"):
        load_model(model, tumor_class=["grade3", "grade5"])
    both, worst = (load_model(model, tumor_class=names) for names in (classes[1:], classes[2]))
    np.testing.assert_allclose(both.predict(WINDOWS), np.full((3, 64, 64), tumor), atol=1e-6)
    assert both.spec.fingerprint != worst.spec.fingerprint


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (own_model(lambda w: Prediction(foreign.logits_of(w))), "no probabilities"),
        (own_model(lambda w: Prediction(np.full((1, 3, 64, 64), np.nan))), "not numbers"),
        (own_model(lambda w: Prediction(np.zeros((1, 3, 60, 60)))), r"shape \(1, 3, 60, 60\)"),
        (own_model(foreign.probabilities_of), "not a Prediction"),
        (own_model(lambda w: 1 / 0), "failed on a window .division by zero"),
        (own_model(features=FeatureSpec(identity="a", side=4)), "features of shape"),
        (own_model(knows_familiarity=True), "promises"),
        (object(), "is no model"),
    ],
)
def test_a_model_that_breaks_its_spec_is_refused_when_it_is_loaded(model, cause):
    with pytest.raises(EvsegError, match=cause):
        load_model(model)


def test_a_window_never_depends_on_its_batch_and_one_thread_calls_the_model():
    threads = set()

    def by_the_batchs_mean(windows):
        threads.add(threading.get_ident())
        return Prediction(foreign.probabilities_of(windows - windows.mean() + 180))

    sound, mixing = own_model(), own_model(by_the_batchs_mean)
    sound.batch_size = mixing.batch_size = 8
    loaded = load_model(mixing)
    assert (load_model(sound).batch_size, loaded.batch_size) == (8, 1)
    with ThreadPoolExecutor(3) as pool:
        alone = np.concatenate(list(pool.map(loaded.predict, WINDOWS[:, None])))
    assert (np.array_equal(loaded.predict(WINDOWS), alone), len(threads)) == (True, 1)


def test_an_encoder_is_refused_as_a_model_before_its_weights_are_downloaded(tmp_path, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    for name in ("facebook/dinov2-base", "phikon", "MahmoodLab/CONCH"):
        with pytest.raises(EvsegError, match=f"no segmenter.*--features {name}"):
            load_model(name)
    assert sum(path.stat().st_size for path in tmp_path.rglob("*") if path.is_file()) < 1e5


def test_what_is_no_model_gets_the_kinds_that_are(tmp_path):
    (tmp_path / "weights.pt").touch()
    for name in ("affable-shark", tmp_path / "weights.pt"):
        with pytest.raises(EvsegError, match=r"bioimage\.io/NAME.*\.onnx"):
            load_model(name)
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "segformer"}))
    with pytest.raises(EvsegError, match="export it to ONNX"):
        load_model(tmp_path)
