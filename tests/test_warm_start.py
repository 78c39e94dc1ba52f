"""What the worker does while the user looks at the slide."""

import json
import os
import shutil
from types import SimpleNamespace

import pytest
import synthetic
from screen import PATIENCE

from napari_evseg.app.worker import client
from napari_evseg.app.worker.messages import (
    Forecast,
    PrepareModel,
    PrepareSlide,
    Segment,
    SlideFile,
    Started,
    decode,
    encode,
)
from napari_evseg.app.worker.ready import ReadyModel
from napari_evseg.app.worker.server import Services
from napari_evseg.app.workspace.runs import DONE
from napari_evseg.app.workspace.wording import READY
from napari_evseg.slides import tissue
from src_models.evseg.inference import model as models
from src_models.interface import request_model
from src_models.support import hub
from src_models.support.progress import Progress, outcome


@pytest.fixture
def small(tmp_path):
    def write(tumor_width):
        kinds = synthetic.layout(120, 120, [(0, 0, 120, 120)], [(0, 0, 120, tumor_width)])
        return str(synthetic.write_slide(tmp_path / "a.tif", synthetic.paint(kinds)))

    return write


def test_a_click_finds_the_model_and_the_tissue_ready_unless_the_file_changed(
    tmp_path, small, model, monkeypatch
):
    services, surveys, survey = Services(), [], tissue.survey
    monkeypatch.setattr(tissue, "survey", lambda slide: surveys.append(1) or survey(slide))
    slide = SlideFile(small(60), None, (1, 1))
    chosen = request_model(model.bundle.folder, device="cpu")
    assert outcome(services.do(PrepareModel(chosen))) == Forecast()
    outcome(services.do(PrepareSlide(slide)))
    monkeypatch.setattr(models, "Model", None)
    services._model.load(chosen).device_note = "The GPU is too old."

    def segment():
        events = list(services.do(Segment(slide, chosen, tmp_path / "results")))
        assert Progress("Starting", note="The GPU is too old.") in events
        return next(event.result for event in events if isinstance(event, Started))

    first = segment()
    assert len(surveys) == 1
    small(120)
    assert segment() != first
    assert len(surveys) == 2


def test_nothing_is_downloaded_before_the_click(tmp_path, model, monkeypatch):
    monkeypatch.setattr(hub, "snapshot_download", pytest.fail)
    folder = shutil.copytree(model.bundle.folder, tmp_path / "model")
    (folder / "calibration.safetensors").unlink()  # A cached 8-bit graph would need no encoder.
    config = json.loads((folder / "config.json").read_text())
    config["encoder"]["vision"] = "nobody/encoder"
    (folder / "config.json").write_text(json.dumps(config))
    assert ReadyModel().prepare(request_model(folder)).download == "nobody/encoder"
    assert ReadyModel().prepare(request_model("nobody/model")).download == "nobody/model"


def test_the_panel_is_silent_until_the_click_and_passes_its_device(
    qtbot, panel, opened, segment, tmp_path, model
):
    panel.segment.model.value = str(tmp_path)
    panel.workspace.poll()
    qtbot.waitUntil(lambda: not panel.workspace.warm_up.is_busy, timeout=PATIENCE)
    assert panel.header.status.text() == READY
    assert client.WORKER.pid

    panel.segment.model.value = str(model.bundle.folder)
    panel.segment.device.set_choice("Absent", "cuda:99")
    panel.segment.device.value = "cuda:99"
    assert "cuda:99: this device" in segment()
    panel.segment.device.value = "cpu"
    assert segment() == DONE


def test_a_job_crosses_the_pipe_whole_whatever_its_files_are_called(tmp_path):
    name = os.fsdecode(b"caf\xe9 \n.svs")
    job = Segment(SlideFile(name, 2, (0.25, 0.5)), request_model("starter"), tmp_path / name)
    assert encode(7, job).count(b"\n") == 1
    assert decode(encode(7, job)) == (7, job)


def test_a_restart_keeps_the_log_of_the_crash(monkeypatch):
    def crash(*_, stderr, **__):
        stderr.write(b"The cause\n")
        return SimpleNamespace()

    monkeypatch.setattr(client.subprocess, "Popen", crash)
    monkeypatch.setattr(client._Connection, "_listen", lambda _: None)
    logs = [client._Connection("crashing").log for _ in range(2)]
    assert logs[0].read_text().count("The cause") == 2
