"""Recipes with stages: the encoder with its dense head, then the queries on cached features."""

import shutil
import threading

import numpy as np
import pytest
import synthetic
import torch
from safetensors.torch import load_file
from test_weak_labels import write_classes

import napari_evseg as evseg
from src_models.evseg.bundle import open_bundle
from src_models.evseg.inference.predictor import Predictor
from src_models.evseg.network.decoder import Prediction
from src_models.evseg.network.segmenter import mixed_logit
from src_models.evseg.weights import load_network
from training.losses.dense import cut_anew, disagreement, restained, targets_cut_anew
from training.losses.objective import DenseObjective
from training.losses.segmentation import Targets
from training.runs.job import Job, run_job

STAGES = """
[[stages]]
name = "first"
trains = "dense"
schedule = { steps = 30 }
[[stages]]
name = "second"
trains = "dense"
schedule = { steps = 6 }
loss = { steadiness = 5, steady_stain = 0.5 }
[[stages]]
name = "queries"
trains = "queries"
schedule = { steps = 10 }
data = { replay = 16 }
"""


def with_stages(recipe, path, stages=STAGES):
    sizes = "[architecture]\nencoder_blocks = 1\nencoder_zoom = 1.3\ndense_share = 0.8"
    path.write_text(recipe.read_text().replace("[architecture]", sizes) + stages)
    return path


@pytest.fixture(scope="module")
def job(tmp_path_factory, patches, recipe):
    folder = tmp_path_factory.mktemp("staged")
    data = [patches, write_classes(folder / "fields")]
    staged = with_stages(recipe, folder / "staged.toml")
    return lambda out, **more: Job(
        data, out, **{"recipe": staged, "mpp": 2, "device": "cpu"} | more
    )


@pytest.fixture(scope="module")
def staged(tmp_path_factory, job):
    out = tmp_path_factory.mktemp("staged") / "model"
    assert run_job(job(out)).summary["overall"]["miou"] > 80
    return out


def test_the_fast_form_of_a_staged_model_is_the_plain_one(staged):
    model = evseg.load_model(staged, device="cpu", precision="fp32")
    windows = synthetic.paint(synthetic.random_layout(np.random.default_rng(0), 64))[None]
    plain = Predictor(load_network(model.bundle), model.config).predict(windows)
    np.testing.assert_allclose(model.predict(windows), plain, atol=0.01)
    adapters = [name for name in load_file(staged / "model.safetensors") if "adapters" in name]
    assert {name.split(".")[1] for name in adapters} == {"0"}


def test_an_enlarged_window_gives_more_tokens_and_another_fingerprint(tmp_path, staged):
    plain = shutil.copytree(staged, tmp_path / "plain")
    config = plain / "config.json"
    config.write_text(config.read_text().replace('"encoder_zoom": 1.3', '"encoder_zoom": 1'))
    bundles, window = [open_bundle(plain), open_bundle(staged)], torch.zeros(1, 64, 64, 3).byte()
    few, many = (load_network(bundle).encoder(window)[0].shape[-1] for bundle in bundles)
    assert many == round(1.3 * few) > few
    assert bundles[0].fingerprint != bundles[1].fingerprint


def test_a_run_that_stops_in_each_stage_ends_as_an_unbroken_one(tmp_path, job, staged):
    for last_step in (33, 40):
        stop, steps = threading.Event(), []

        def watch(state, stop=stop, steps=steps, last_step=last_step):
            steps.append(state.step)
            if state.step == last_step:
                stop.set()

        with pytest.raises(KeyboardInterrupt):
            run_job(job(tmp_path), watch=watch, stop=stop)
    assert steps == list(range(35, 42))
    run_job(job(tmp_path))
    ours, theirs = (load_file(folder / "model.safetensors") for folder in (tmp_path, staged))
    torch.testing.assert_close(ours, theirs, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("stages", "cause"),
    [
        ('[[stages]]\nname = "a"\ntrains = "dense"', "No stage of the recipe trains the queries"),
        ('[[stages]]\nname = "a"\ntrains = "queries"', "Name one with --from"),
        ('[[stages]]\nname = "a"\ndata = { replay = 8 }', 'needs trains = "queries"'),
        ('[[stages]]\nname = "a"\ndata = { validation = 0.3 }', "no stage may set it"),
        (STAGES + '[[stages]]\nname = "a"\ntrains = "dense"\ndata.replay = 8', "must come first"),
    ],
)
def test_stages_that_cannot_work_are_refused(tmp_path, recipe, job, stages, cause):
    with pytest.raises(evseg.EvsegError, match=cause):
        run_job(job(tmp_path / "m", recipe=with_stages(recipe, tmp_path / "r.toml", stages)))


def test_too_little_memory_says_what_to_change(tmp_path, job, monkeypatch):
    def exhausted(*_):
        raise torch.OutOfMemoryError("CUDA out of memory")

    monkeypatch.setattr(DenseObjective, "forward", exhausted)
    with pytest.raises(evseg.EvsegError, match=r"too little memory.*batch_size"):
        run_job(job(tmp_path))


def test_no_query_outvotes_a_sure_dense_head():
    all_tumor = Prediction(torch.tensor([[[-30.0, 30, 0]]]), torch.full((1, 1, 2, 2), 30.0))
    assert (mixed_logit(all_tumor, None, 0) > 20).all()
    assert (mixed_logit(all_tumor, torch.full((1, 2, 2), -1.5), 0.8) < 0).all()


def test_a_left_out_name_that_fits_no_patch_is_refused(tmp_path, recipe, job):
    stages = STAGES.replace("replay = 16", 'leave_out = ["typo.png"]')
    with pytest.raises(evseg.EvsegError, match=r"no patch is named 'typo\.png'"):
        run_job(job(tmp_path / "m", recipe=with_stages(recipe, tmp_path / "r.toml", stages)))


@pytest.mark.parametrize("axis", [1, 2])
def test_labels_follow_their_pixels_when_crops_are_cut_anew(axis):
    labels = torch.randint(2, (3, 8, 8), generator=torch.Generator().manual_seed(0)).byte()
    cut = cut_anew(labels, 3, axis)
    ring = torch.cat(list(labels), axis - 1).roll(-3, axis - 1)
    assert torch.equal(torch.cat(list(cut), axis - 1), ring)
    moved = targets_cut_anew(Targets.from_labels(labels, (8, 8)), 3, axis)
    assert torch.equal(moved.masks, Targets.from_labels(cut, (8, 8)).masks)


def test_steadiness_costs_nothing_where_the_views_agree_and_restains_only_its_share():
    logits = torch.linspace(-4, 4, 16).view(1, 4, 4)
    assert disagreement(logits, logits) == pytest.approx(0, abs=1e-6)
    assert disagreement(-logits, logits) > 1
    torch.manual_seed(0)
    images = torch.full((200, 4, 4, 3), 120, dtype=torch.uint8)
    is_changed = (restained(images, 0.3) != images).flatten(1).any(1)
    assert is_changed.float().mean() == pytest.approx(0.3, abs=0.1)
