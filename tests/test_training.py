import shutil
import signal
import subprocess
import sys
import time

import pytest
import synthetic
import tomli_w
import torch
from checkpoints import write_conch
from safetensors import safe_open
from safetensors.torch import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import napari_evseg as evseg
from src_models.evseg.bundle import work_folder
from src_models.evseg.evidence.bank import Bank, Statement
from training.losses.objective import Objective
from training.recipe import load_recipe
from training.runs import trainer
from training.runs.job import Job, run_job

# As on a server without them: importing any of these fails.
BARE = """
import runpy, sys
sys.modules.update(dict.fromkeys(["napari", "napari_evseg", "zarr", "dask", "qtpy", "openslide"]))
runpy.run_module("training", run_name="__main__")
"""
STEPS = 16


@pytest.fixture(scope="module")
def full_recipe(tmp_path_factory, encoders):
    """With all that draws random numbers."""
    changes = {
        "style": 1,
        "points": 64,
        "grounding": "true",
        "accumulation": 2,
        "checkpoint_seconds": 0,
    }
    return synthetic.write_recipe(
        tmp_path_factory.mktemp("full") / "full.toml", encoders, **changes
    )


@pytest.fixture(scope="module")
def uninterrupted(tmp_path_factory, patches, full_recipe):
    out = tmp_path_factory.mktemp("uninterrupted") / "model"
    return evseg.train(patches, out, recipe=full_recipe, steps=STEPS, mpp=2, device="cpu")


def command(patches, recipe, out):
    options = {"--out": out, "--recipe": recipe, "--steps": STEPS, "--mpp": 2, "--device": "cpu"}
    return ["train", str(patches), *(str(part) for pair in options.items() for part in pair)]


def weights(folder):
    return load_file(folder / "model.safetensors")


def test_a_run_leaves_a_card_a_report_and_logs(model):
    folder = model.bundle.folder
    assert "not for diagnosis" in (folder / "README.md").read_text()
    report = (work_folder(folder) / "report.html").read_text()
    assert report.count("<polyline") == 2
    assert report.count("data:image/jpeg") == 8
    assert "4 validation patches" in report
    assert len(EventAccumulator(str(work_folder(folder) / "logs")).Reload().Scalars("loss")) == 100
    assert load_recipe(folder / "recipe.toml").window == 64
    assert not (folder / "checkpoint.safetensors").exists()


def test_a_run_goes_on_after_ctrl_c_and_a_kill_on_a_bare_server(
    tmp_path, patches, full_recipe, uninterrupted
):
    out = tmp_path / "model"
    checkpoint, arguments = out / "checkpoint.safetensors", command(patches, full_recipe, out)
    for stop, status in ((signal.SIGINT, 130), (signal.SIGKILL, -signal.SIGKILL)):
        before = checkpoint.exists() and checkpoint.stat().st_mtime_ns
        with subprocess.Popen([sys.executable, "-c", BARE, *arguments]) as process:
            while process.poll() is None and before == (
                checkpoint.exists() and checkpoint.stat().st_mtime_ns
            ):
                time.sleep(0.005)
            process.send_signal(stop)
        assert process.returncode == status
    with pytest.raises(evseg.EvsegError, match="unfinished run with other"):
        evseg.train(patches, out, recipe=full_recipe, steps=STEPS + 1, mpp=2)
    subprocess.run([sys.executable, "-c", BARE, *arguments], check=True)
    torch.testing.assert_close(weights(out), weights(uninterrupted.bundle.folder), rtol=0, atol=0)
    scoring = [sys.executable, "-c", BARE, "evaluate", patches, "--model", out, "--mpp", "2"]
    assert "Overall" in subprocess.check_output(scoring, text=True)


def test_two_processes_train_what_one_does(tmp_path, patches, full_recipe, uninterrupted):
    launch = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--local-addr=127.0.0.1",
    ]
    launch += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "-m", "training"]
    subprocess.run(
        [*launch, *command(patches, full_recipe, tmp_path / "model")], check=True, timeout=300
    )
    ours, theirs = weights(tmp_path / "model"), weights(uninterrupted.bundle.folder)
    assert torch.cat([(ours[name] - theirs[name]).flatten() for name in ours]).abs().median() < 1e-4


def test_mixed_precision_learns_after_a_run_in_fp32(tmp_path, patches, recipe, model, monkeypatch):
    kinds, terms = set(), Objective._terms

    def noting(objective, output, batch):
        kinds.add(output.predictions[-1].masks.dtype)
        return terms(objective, output, batch)

    monkeypatch.setattr(Objective, "_terms", noting)
    half = tmp_path / "half.toml"
    half.write_text(recipe.read_text().replace('"fp32"', '"bf16"'))
    evseg.train(patches, tmp_path / "m", recipe=half, steps=STEPS, mpp=2, device="cpu")
    losses = EventAccumulator(str(tmp_path / "m.work" / "logs")).Reload().Scalars("loss")
    assert losses[-1].value < 0.8 * losses[0].value
    assert kinds == {torch.bfloat16}


def test_a_loss_that_is_not_finite_keeps_the_last_good_checkpoint(
    tmp_path, patches, full_recipe, monkeypatch
):
    calls, forward = iter(range(6)), Objective.forward

    def diverging(objective, batch):
        factor = torch.nan if next(calls, None) is None else 1
        return {name: term * factor for name, term in forward(objective, batch).items()}

    monkeypatch.setattr(Objective, "forward", diverging)
    with pytest.raises(evseg.EvsegError, match="not finite at step 4"):
        evseg.train(patches, tmp_path, recipe=full_recipe, mpp=2, device="cpu")
    with safe_open(tmp_path / "checkpoint.safetensors", "pt") as file:
        assert '"step": 3' in file.metadata()["state"]
    assert all(
        value.isfinite().all() for value in load_file(tmp_path / "checkpoint.safetensors").values()
    )
    assert not (tmp_path / "config.json").exists()


def test_nothing_is_overwritten_silently(cli, tmp_path, patches, recipe, model):
    out = shutil.copytree(model.bundle.folder, tmp_path / "model")
    assert "already holds a model" in cli(*command(patches, recipe, out), status=1).stderr
    assert (
        "holds other files"
        in cli(*command(patches, recipe, tmp_path), "--overwrite", status=1).stderr
    )

    def interrupt(event):
        if event.fraction:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run_job(Job(patches, out, recipe, mpp=2, overwrite=True, device="cpu"), interrupt)
    assert evseg.load_model(out).bundle.fingerprint == model.bundle.fingerprint
    cli(*command(patches, recipe, out), "--overwrite")
    assert evseg.load_model(out).bundle.fingerprint != model.bundle.fingerprint


def test_minutes_end_the_schedule_with_a_finished_model(tmp_path, patches, recipe):
    outcome = run_job(Job(patches, tmp_path, recipe, minutes=0.02, mpp=2, device="cpu"))
    assert outcome.state.progress == 1
    assert evseg.load_model(tmp_path).window == 64


def test_a_child_keeps_its_parents_network_and_takes_a_new_bank(cli, tmp_path, model):
    data = synthetic.write_patches(tmp_path / "data", ["<i>skin"], count=3, side=50)
    bank = Bank(
        positive=[Statement(text="Nests grow.")], negative=[Statement(text="It is blurred.")]
    )
    bank.write(tmp_path / "bank.json")
    arguments = (
        "train",
        data,
        "--from",
        model.bundle.folder,
        "--mpp",
        2,
        "--steps",
        2,
        "--device",
        "cpu",
    )
    cli(*arguments, "--out", tmp_path / "child", "--bank", tmp_path / "bank.json")
    child = evseg.load_model(tmp_path / "child")
    assert (child.config.parent, child.window) == ("tiny", 64)
    assert child.config.source_organs == ("<i>skin", "colon", "lung")
    assert (child.bank.positive, child.bank.templates) == (bank.positive, model.bank.templates)
    torch.testing.assert_close(
        child.network.head.queries, model.network.head.queries, atol=2e-3, rtol=0
    )
    assert "<i>" not in (tmp_path / "child.work" / "report.html").read_text()
    refused = cli(*arguments, "--out", tmp_path / "other", "--recipe", "paper", status=1)
    assert "differs from the recipe in" in refused.stderr
    finetuning = *arguments, "--out", tmp_path / "other", "--recipe", "finetune"
    refused = cli(*finetuning, "--encoder", "dinov2-small", status=1)
    assert "Use the recipe finetune with no --encoder" in refused.stderr
    cli(*finetuning)


@pytest.mark.parametrize("row", range(1, 5))
def test_the_ablations_train_and_load(tmp_path, patches, recipe, row):
    ablation, tiny = (
        load_recipe(f"ablation-{row}"),
        load_recipe(recipe).model_dump(exclude_none=True),
    )
    tiny["architecture"] |= ablation.architecture.model_dump(include={"booster", "recalibration"})
    tiny["loss"] = ablation.loss.model_dump()
    (tmp_path / "row.toml").write_text(tomli_w.dumps(tiny))
    head = evseg.train(
        patches, tmp_path / "m", recipe=tmp_path / "row.toml", steps=1, mpp=2, device="cpu"
    ).network.head
    assert (head.booster is not None, head.recalibration is not None) == (row > 1, row > 2)
    logged = EventAccumulator(str(tmp_path / "m.work" / "logs")).Reload().Tags()["scalars"]
    assert ("match" in logged) == (row == 3)


def test_the_papers_network_has_its_size_and_trains_at_448_px(tmp_path, monkeypatch):
    write_conch(tmp_path / "conch", width=768, depth=12, grid=28)
    data = synthetic.write_patches(tmp_path / "data", ["colorectum", "pancreas", "stomach"], 1, 300)
    # One window a step, and as few as can be for the closing work, to keep the test short.
    monkeypatch.setattr("training.runs.job.MAX_SCORED_TRAINING_PATCHES", 1)
    monkeypatch.setattr("training.runs.calibrating.MOST_WINDOWS", 1)
    monkeypatch.setattr("training.runs.atlas_fitting.MOST_KNOWN", 2)
    text = 'base = "paper"\n[schedule]\nbatch_size = 1\naccumulation = 1\nvalidations = 0'
    (tmp_path / "short.toml").write_text(text)
    changed, run = {}, trainer.Trainer.run

    def watched(self, should_stop):
        network = self.predictor.network
        before = {name: value.clone() for name, value in network.named_parameters()}
        yield from run(self, should_stop)
        changed.update({n: not torch.equal(v, before[n]) for n, v in network.named_parameters()})
        assert sum(value.numel() for value in before.values()) == pytest.approx(
            110.727e6, rel=0.005
        )

    monkeypatch.setattr(trainer.Trainer, "run", watched)
    options = {
        "recipe": tmp_path / "short.toml",
        "encoder": str(tmp_path / "conch"),
        "device": "cpu",
    }
    run_job(Job(data, tmp_path / "model", steps=2, mpp=0.5, **options))
    assert changed == {name: name.startswith("head.") or "lora_" in name for name in changed}
    saved = weights(tmp_path / "model")
    assert {name.split(".")[0] for name in saved} == {"adapters", "head", "text"}
    assert saved["text.templates"].shape == (48, 512)


def test_a_recipes_threshold_is_the_models_and_its_childs(tmp_path, patches, recipe):
    (tmp_path / "low.toml").write_text("threshold = 0.3\n" + recipe.read_text())
    options = {"mpp": 2, "steps": 1, "device": "cpu"}
    parent = evseg.train(patches, tmp_path / "a", recipe=tmp_path / "low.toml", **options)
    child = evseg.train(patches, tmp_path / "b", parent=tmp_path / "a", **options)
    assert parent.config.threshold == child.config.threshold == 0.3
