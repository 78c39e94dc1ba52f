"""Fine-tuning: the dense head alone, and the queries where they are needed."""

import shutil
import threading

import numpy as np
import pytest
import synthetic
import torch
from PIL import Image
from test_stages import with_stages

import napari_evseg as evseg
from napari_evseg.retraining.running import Plan, aged
from src_models.evseg.bundle import open_bundle, work_folder
from src_models.evseg.evidence.bank import Statement
from src_models.evseg.weights import read_weights, trained_tensors
from src_models.support.progress import Progress
from training.data.patches import load_patches
from training.recipe import load_recipe
from training.runs import atlas_fitting
from training.runs.assembly import assemble
from training.runs.job import Job, run_job

STEPS = 100
FINETUNE = 'format_version = 3\nbase = "finetune"\n'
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
def parent(tmp_path_factory, patches, recipe):
    """A grounded model with a dense head."""
    folder = tmp_path_factory.mktemp("parent")
    staged = with_stages(recipe, folder / "staged.toml")
    trained = evseg.train(patches, folder / "model", recipe=staged, mpp=2, device="cpu")
    trained.config.model_copy(update={"grounded": True}).write(folder / "model/config.json")
    return evseg.load_model(folder / "model", device="cpu")


@pytest.fixture(scope="module")
def job(contrary, parent):
    recipe = contrary.with_name("free.toml")
    recipe.write_text(f"{FINETUNE}loss.rehearsal = 0\nschedule.validations = 1")
    usual = {"parent": parent.bundle.folder, "steps": STEPS, "mpp": 2, "device": "cpu"}
    usual["recipe"] = recipe
    return lambda out, **more: Job(contrary, out, **usual | more)


@pytest.fixture(scope="module")
def child(tmp_path_factory, job):
    out, events = tmp_path_factory.mktemp("child") / "child", []
    outcome = run_job(job(out, organ=" LUNG "), events.append)
    return evseg.load_model(out, device="cpu"), outcome, events


def test_the_head_learns_and_all_else_stays_the_parents(parent, child):
    new, outcome, _ = child
    assert "is better" in outcome.verdict
    assert outcome.state.validations
    before, after = read_weights(parent.bundle), read_weights(new.bundle)
    changed = {name for name in before if not torch.equal(before[name], after[name])}
    assert {name.rsplit(".", 1)[0] for name in changed} == {
        f"head.dense.{layer}" for layer in ("reduce", "mix", "classify")
    }
    old, now = (one.infer(WINDOWS) for one in (parent, new))
    for field in ("features", "vectors", "masks"):
        np.testing.assert_array_equal(old[field], now[field])
    assert new.config.grounded
    assert new.precision == parent.precision


def test_rehearsal_holds_the_answers_on_the_parents_tissue(tmp_path, job, parent, child):
    run_job(job(tmp_path / "m", recipe=None))
    old = parent.predict(WINDOWS) > 0.5
    rehearsed, free = (
        ((one.predict(WINDOWS) > 0.5) != old).mean()
        for one in (evseg.load_model(tmp_path / "m"), child[0])
    )
    assert rehearsed < free / 2


def test_the_rehearsed_tokens_have_the_mean_and_spread_of_the_real_ones(tmp_path, parent, patches):
    folder = shutil.copytree(parent.bundle.folder, tmp_path / "copy")
    training = load_patches(patches, mpp=2)
    atlas_fitting.add_atlas(folder, training, [], None, "cpu")
    centre, axes = atlas_fitting.token_distribution(open_bundle(folder))
    tokens = atlas_fitting.WindowSampler(parent.bundle, "cpu").sample(training, 32).tokens
    torch.testing.assert_close(centre, tokens.mean(0), atol=0.01, rtol=0)
    torch.testing.assert_close(axes.T @ axes, tokens.T.cov(), atol=0.03, rtol=0.03)


def changed_parts(before, after):
    old, new = read_weights(before), read_weights(after)
    changed = {n for n in old if not n.startswith("text.") and not torch.equal(old[n], new[n])}
    parts = "adapters.", "head.dense.", "head.decoder."
    return [any(name.startswith(part) for name in changed) for part in parts]


def test_other_statements_train_the_queries_too_and_are_not_called_grounded(tmp_path, job, parent):
    positive = *parent.bank.positive[:5], Statement(text="Nests grow.")
    parent.bank.model_copy(update={"positive": positive}).write(bank := tmp_path / "bank.json")
    outcome = run_job(job(tmp_path / "m", recipe=None, bank=bank, steps=4))
    new = evseg.load_model(tmp_path / "m", device="cpu")
    assert [stage.trains for stage in outcome.recipe.stages] == ["dense", "queries"]
    assert changed_parts(parent.bundle, new.bundle) == [False, True, True]
    assert (new.bank.positive, new.config.grounded) == (positive, False)
    np.testing.assert_array_equal(*(own.infer(WINDOWS)["features"] for own in (parent, new)))


def test_a_parent_with_no_dense_head_and_no_feature_map_trains_its_queries(tmp_path, job, model):
    folder = shutil.copytree(model.bundle.folder, tmp_path / "old")
    changes = {"feature_side": 0, "knows_familiarity": False}
    model.config.model_copy(update=changes).write(folder / "config.json")
    run_job(job(tmp_path / "m", recipe=None, parent=folder, steps=2))
    new = open_bundle(tmp_path / "m")
    assert changed_parts(model.bundle, new) == [False, False, True]
    assert (new.config.architecture, new.config.feature_side) == (model.config.architecture, 6)


def test_keep_parent_moves_back_only_what_its_stage_trained(parent, patches):
    bank = parent.bank.model_copy(update={"positive": parent.bank.positive[:5]})
    bank.write(file := parent.bundle.folder.with_name("fewer.json"))
    training = load_patches(patches, mpp=2)
    assembly = assemble(load_recipe("finetune"), training, [], parent.bundle, file)
    tensors, old = trained_tensors(assembly.network), read_weights(parent.bundle)
    for tensor in tensors.values():
        tensor.data += 1
    assembly.move_back_to_parent()
    for name, kept in (("head.queries", 0.45), ("head.dense.mix.bias", 1)):
        torch.testing.assert_close(tensors[name].data, old[name] + kept)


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


def test_the_encoding_and_each_step_tell_the_time_left(child):
    events = [event for event in child[2] if event.stage.startswith(("Encoding", "Step"))]
    assert len(events) > STEPS
    assert all(event.seconds_left >= 0 for event in events)
    assert (events[-1].fraction, events[-1].seconds_left) == (1, 0)


def test_too_little_time_is_said(cli, tmp_path, parent, contrary):
    options = "--from", parent.bundle.folder, "--mpp", 2, "--minutes", 1e-7
    told = cli("train", contrary, "--out", tmp_path / "m", *options).stderr
    assert "made only 1 step, too few to learn much. Train again" in told
    assert "no better" not in told
    assert "only 1 step" in (tmp_path / "m/README.md").read_text("utf-8")


def test_spare_minutes_are_left_unused(tmp_path, job):
    stage = '[[stages]]\nname = ""\ntrains = "dense"\ndata.replay = 400\nschedule.steps = 3'
    (tmp_path / "r.toml").write_text(f"{FINETUNE}schedule.warmup_steps = 1\n{stage}")
    outcome = run_job(job(tmp_path / "m", recipe=tmp_path / "r.toml", steps=None, minutes=60))
    assert outcome.state.step == 3


def test_a_window_that_the_parent_cannot_encode_is_refused(tmp_path, job):
    (tmp_path / "r.toml").write_text(f"{FINETUNE}window = 96\nstride = 96")
    with pytest.raises(evseg.EvsegError, match="whole windows of 64"):
        run_job(job(tmp_path / "m", recipe=tmp_path / "r.toml"))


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
