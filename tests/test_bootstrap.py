"""bootstrap.py on computers that cannot be had here: their facts and failures are injected."""

import importlib.util
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest


@pytest.fixture
def computer(tmp_path, monkeypatch):
    """Gives the script as it finds a computer, with the commands that it ran in `ran`."""

    def make(
        system="linux", python=(3, 12), machine="x86_64", version="2.36", gpu="", failing="nothing"
    ):
        path = Path(__file__).parents[1] / "bootstrap.py"
        script = importlib.util.module_from_spec(importlib.util.spec_from_file_location("b", path))
        script.__spec__.loader.exec_module(script)
        script.ran = []

        def call(command, **_):
            script.ran.append(" ".join(map(str, command)))
            return int(failing in script.ran[-1])

        def check_call(command, **_):
            if call(command):
                raise subprocess.CalledProcessError(1, command)

        def run(command, **_):
            if command[0] == "nvidia-smi" and not gpu:
                raise FileNotFoundError
            return SimpleNamespace(stdout=gpu)

        def like(module, **changes):
            return SimpleNamespace(**vars(module) | changes)

        script.subprocess = like(subprocess, call=call, check_call=check_call, run=run)
        script.sys = like(script.sys, platform=system, version_info=python)
        script.platform = like(
            script.platform,
            machine=lambda: machine,
            mac_ver=lambda: (version,),
            libc_ver=lambda: ("glibc" if system == "linux" else "", version),
        )
        script.os = like(script.os, geteuid=lambda: 1000)
        script.shutil = like(script.shutil, which=lambda _: system == "linux")
        script.venv = like(script.venv, create=lambda folder, **_: folder.mkdir(exist_ok=True))
        script.ENVIRONMENT = tmp_path / "venv"
        return script

    for name in ("EVSEG_USE_UV", "DISPLAY", "WAYLAND_DISPLAY"):
        monkeypatch.delenv(name, raising=False)
    return make


@pytest.mark.parametrize(
    ("facts", "said"),
    [
        ({"python": (3, 9)}, "Install Python 3.11"),
        ({"system": "darwin", "version": "15.1"}, "Intel Mac"),
        ({"system": "darwin", "machine": "arm64", "version": "13.6.1"}, "macOS 14"),
        ({"version": "2.17"}, "glibc 2.28"),
    ],
)
def test_what_a_computer_lacks_is_said_before_anything_is_installed(computer, facts, said):
    script = computer(**facts)
    with pytest.raises(SystemExit, match=said):
        script.main("view")
    assert script.ran == []


@pytest.mark.parametrize(
    ("facts", "torch"),
    [
        ({}, "torch==2.13.0"),
        ({"python": (3, 15)}, "torch>=2.13.0"),
        ({"system": "darwin", "machine": "arm64", "version": "14.0"}, "torch==2.13.0"),
        ({"system": "win32"}, "torch==2.13.0"),
        ({"system": "win32", "gpu": "8.9, 581.29"}, "whl/cu130"),
        ({"system": "win32", "gpu": "8.9, 560.94"}, "whl/cu126"),
        ({"gpu": "7.0, 580.65.06\n7.0, 580.65.06"}, "whl/cu126"),
        ({"gpu": "9.0, 580.65.06"}, "torch==2.13.0"),
    ],
)
def test_each_computer_gets_a_torch_that_runs_on_it_and_only_once(computer, facts, torch):
    script = computer(**facts)
    script.main("view")
    first, _project, view = script.ran
    assert first.partition(" --retries")[0].endswith(torch)
    script.main("view")
    assert script.ran[3:] == [view]


def test_view_goes_on_without_the_gpu_index_or_the_system_libraries(computer, capsys, monkeypatch):
    script = computer("win32", gpu="8.9, 581.29", failing="--index-url")
    script.main("view")
    assert script.ran[1].endswith("torch==2.13.0")
    assert "the CPU will be used" in capsys.readouterr().out

    monkeypatch.setenv("DISPLAY", ":0")
    script = computer(failing="apt-get")
    script.main("view")
    assert script.ran[-1].endswith("evseg view")
    with pytest.raises(SystemExit, match="Ask an administrator to run: sudo apt-get install"):
        script.main("test")


def test_a_failed_installation_is_tried_again(computer):
    with pytest.raises(SystemExit, match="The installation failed"):
        computer(failing="--editable").main("view")
    script = computer()
    script.main("view")
    assert any("--editable" in command for command in script.ran)
