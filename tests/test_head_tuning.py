"""Retraining the dense head alone, and what a run says of its pace."""

import shutil
import threading
from types import SimpleNamespace

import numpy as np
import pytest
import synthetic
import torch
from PIL import Image

import napari_evseg as evseg
from napari_evseg.retraining.running import Plan, aged
from src_models.evseg.bundle import open_bundle, work_folder
from src_models.evseg.weights import read_weights
from src_models.support.progress import Progress
from training.data.patches import load_patches
from training.runs import atlas_fitting, budget
from training.runs.budget import Forecast, Pace
from training.runs.job import Job, run_job

STEPS = 100
WINDOWS = np.stack(
    [synthetic.paint(synthetic.random_layout(np.random.default_rng(n), 64)) for n in range(50, 62)]
)


@pytest.fixture(scope="module")
def contrary(tmp_path_factory, patches):
    """Patches in which the stroma is the tumor, and the parent's tumor is not."""
    data = shutil.copytree(patches / "colon", tmp_path_factory.mktemp("contrary") / "data")
    for path in data.glob("image/*.png"):
        pixels = np.asarray(Image.open(path))[::-1]  # A parent's own pictures are never kept out.
        Image.fromarray(pixels).save(path)
        red, green = pixels[..., 0], pixels[..., 1]
        Image.fromarray(np.uint8((red > 150) & (green < 200))).save(data / "mask" / path.name)
    rows = [f"{number}.png,<b>slide {number // 2}" for number in range(10)]
    (data / "patches.csv").write_text("\n".join(["image,case", *rows]))
    return data


@pytest.fixture(scope="module")
def job(contrary, model):
    recipe = contrary.with_name("free.toml")
    recipe.write_text('base = "finetune-head"\n[loss]\nrehearsal = 0\n[schedule]\nvalidations = 1')
    usual = {"parent": model.bundle.folder, "steps": STEPS, "mpp": 2, "device": "cpu"}
    usual["recipe"] = recipe
    return lambda out, **more: Job(contrary, out, **usual | more)


@pytest.fixture(scope="module")
def child(tmp_path_factory, job):
    out, events = tmp_path_factory.mktemp("child") / "child", []
    outcome = run_job(job(out, organ=" LUNG "), events.append)
    return evseg.load_model(out, device="cpu"), outcome, events


def test_the_head_learns_and_all_else_stays_the_parents(model, child):
    new, outcome, _ = child
    assert "is better" in outcome.verdict
    assert outcome.state.validations
    before, after = read_weights(model.bundle), read_weights(new.bundle)
    torch.testing.assert_close({name: after[name] for name in before}, before, rtol=0, atol=0)
    old, now = (one.infer(WINDOWS) for one in (model, new))
    for field in ("features", "vectors", "masks"):
        np.testing.assert_array_equal(old[field], now[field])
    assert new.precision == model.precision


def test_rehearsal_holds_the_answers_on_the_parents_tissue(tmp_path, job, model, child):
    run_job(job(tmp_path / "m", recipe=None))
    old = model.predict(WINDOWS) > 0.5
    rehearsed, free = (
        ((one.predict(WINDOWS) > 0.5) != old).mean()
        for one in (evseg.load_model(tmp_path / "m"), child[0])
    )
    assert rehearsed < free / 2


def test_remembered_tokens_have_the_mean_and_spread_of_the_real_ones(tmp_path, model, patches):
    folder = shutil.copytree(model.bundle.folder, tmp_path / "old")
    changes = {"feature_side": 0, "knows_familiarity": False}
    model.config.model_copy(update=changes).write(folder / "config.json")
    bundle, training = open_bundle(folder), load_patches(patches, mpp=2)
    assert atlas_fitting.remembered_tokens(bundle) is None
    assert evseg.train(patches, tmp_path / "m", parent=folder, steps=2, mpp=2).config.feature_side
    atlas_fitting.write_lone_projection(bundle, training, 20)
    assert open_bundle(folder).fingerprint == bundle.fingerprint
    centre, axes = atlas_fitting.remembered_tokens(bundle)
    tokens = atlas_fitting.WindowSampler(bundle, "cpu").sample(training, 20).tokens
    torch.testing.assert_close(centre, tokens.mean(0), atol=0.01, rtol=0)
    torch.testing.assert_close(axes.T @ axes, tokens.T.cov(), atol=0.03, rtol=0.03)
    assert atlas_fitting.remembered_tokens(open_bundle("starter-1"))[1].shape == (64, 1536)


def test_a_stopped_run_ends_as_an_unbroken_one(tmp_path, job, child):
    stop = threading.Event()
    with pytest.raises(KeyboardInterrupt):
        run_job(job(tmp_path, organ="lung"), watch=lambda s: s.step > 5 and stop.set(), stop=stop)
    run_job(job(tmp_path, organ="lung"))
    ours, theirs = read_weights(open_bundle(tmp_path)), read_weights(child[0].bundle)
    torch.testing.assert_close(ours, theirs, rtol=0, atol=0)


def test_a_child_is_retrained_in_turn_and_by_its_own_recipe(tmp_path, job, child):
    folder = child[0].bundle.folder
    run_job(job(tmp_path / "a", parent=folder, steps=1))
    run_job(job(tmp_path / "b", recipe=folder / "recipe.toml", steps=1))
    old, new = (read_weights(open_bundle(one)) for one in (folder, tmp_path / "a"))
    torch.testing.assert_close(new, old, atol=0.01, rtol=0)


def test_the_card_names_the_organ_and_only_the_report_the_slides(child):
    new, outcome, _ = child
    card = (new.bundle.folder / "README.md").read_text("utf-8")
    report = (work_folder(new.bundle.folder) / "report.html").read_text("utf-8")
    learnt, kept_out = (line for line in report.splitlines() if line.startswith("<p><b>"))
    assert "| Organs | colon, lung |" in card
    assert (learnt.count("slide"), kept_out.count("slide")) == (4, 1)
    name = outcome.validation[0].case.removeprefix("<b>")
    assert (f"&lt;b&gt;{name} (2)" in kept_out, name in card) == (True, False)


def test_the_forecast_comes_before_the_first_step_and_a_time_left_after_it(child):
    events = child[2]
    (told,) = (place for place, event in enumerate(events) if event.note)
    assert "100 steps will take about" in events[told].note
    assert not any(event.stage.startswith("Step") for event in events[:told])
    assert all(event.seconds_left is not None for event in events[told:])


@pytest.mark.parametrize("name", ["finetune-head", "finetune"])
def test_too_little_time_is_said_before_and_after(cli, tmp_path, model, contrary, name):
    options = "--from", model.bundle.folder, "--mpp", 2, "--minutes", 1e-5, "--recipe", name
    told = cli("train", contrary, "--out", tmp_path, *options).stderr
    assert "will buy only about 1 step, too few" in told
    assert "made only 1 step, too few to learn much. Train again with" in told
    assert "no better" not in told


@pytest.mark.parametrize(
    ("lines", "cause"),
    [("window = 96\nstride = 96", "whole windows of 64"), ("[data]\nmodel_labels = true", "only")],
)
def test_a_recipe_that_cached_tokens_cannot_serve_is_refused(tmp_path, job, lines, cause):
    (tmp_path / "r.toml").write_text(f'base = "finetune-head"\n{lines}')
    with pytest.raises(evseg.EvsegError, match=cause):
        run_job(job(tmp_path / "m", recipe=tmp_path / "r.toml"))


def test_the_pace_follows_a_machine_that_gets_busy(monkeypatch):
    times = iter(np.cumsum([0] + [0.1] * 1000 + [5] * 5))
    monkeypatch.setattr(budget, "time", SimpleNamespace(monotonic=lambda: next(times)))
    measured = Pace()
    seconds = [measured.count() for _ in range(1005)]
    assert (seconds[999], seconds[-1]) == pytest.approx((0.1, 5))
    assert "Train again with 32 minutes" in Forecast(2, 2, 600, 5, 100).shortfall(2)


def test_a_score_on_the_way_does_not_count_as_a_slow_step(monkeypatch):
    times = iter([0, 0.1, 14.1, 14.2])
    monkeypatch.setattr(budget, "time", SimpleNamespace(monotonic=lambda: next(times)))
    measured = Pace()
    measured.count()
    measured.skip()
    assert measured.count() == pytest.approx(0.1)


def test_a_time_left_counts_down_and_is_withdrawn_when_it_is_overdue():
    event = Progress("Step 2", 0.9, 15)
    assert aged(event, 10).text == "Step 2: 5 s left"
    assert aged(event, 60).text == "Step 2 (slower than expected)…"


def test_a_name_is_a_folder_that_holds_no_other_model(tmp_path, model):
    plan = Plan(out=tmp_path / "model", parent="starter", minutes=1)
    assert plan.named("  Brüst  v1.2 ").out == tmp_path / "Brüst v1.2"
    assert plan.named("").out.name.startswith("model-")
    for name in ("../up", "a:b", "NUL", "end.", "a.work", "x" * 61):
        with pytest.raises(evseg.EvsegError, match="cannot be the name"):
            plan.named(name)
    shutil.copytree(model.bundle.folder, tmp_path / "old")
    with pytest.raises(evseg.EvsegError, match="is a model already"):
        plan.named("old")
    (tmp_path / "old" / "config.json").unlink()
    with pytest.raises(evseg.EvsegError, match="is a stopped run"):
        plan.named("old")
