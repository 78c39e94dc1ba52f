import ast
import contextvars
import functools
import hashlib
import http.server
import inspect
import os
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import huggingface_hub
import pytest
from validators import assert_valid_ome_zarr

import napari_evseg as evseg
from napari_evseg.retraining.training_access import import_training
from napari_evseg.slides import sample
from src_models.evseg.bundle import SHIPPED
from src_models.evseg.encoders.checkpoint import Checkpoint
from src_models.support.progress import LISTENER, Progress, outcome, with_downloads
from training import facade

ROOT = Path(__file__).parents[1]


def python(*arguments, **options):
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_manifests_are_equal():
    assert (ROOT / "napari.yaml").read_text() == (ROOT / "napari_evseg/napari.yaml").read_text()


def test_every_public_name_is_there_and_documented():
    assert all(getattr(evseg, name).__doc__ for name in evseg.__all__)


def test_the_public_functions_and_the_cohort_describe_each_argument():
    names = "segment", "export", "load_model", "train", "evaluate", "Cohort"
    for one in (*(getattr(evseg, name) for name in names), evseg.Cohort.run):
        section = inspect.getdoc(one).split("Parameters\n----------\n")[1].split("\n\n")[0]
        described = ", ".join(line for line in section.splitlines() if not line.startswith(" "))
        assert described.split(", ") == [
            p for p in inspect.signature(one).parameters if p != "self"
        ]


def test_the_training_facade_has_its_names_and_imports_torch_only_for_those_that_need_it():
    training = import_training()
    assert all(callable(getattr(training, name)) for name in facade.MODULES)
    script = """
import sys
from napari_evseg.retraining.training_access import import_training
import_training().app, import_training().load_patches
print("torch" in sys.modules)
"""
    assert python("-c", script).strip() == "False"


def test_the_starter_is_small():
    assert sum(path.stat().st_size for path in SHIPPED["starter"].iterdir()) < 16e6


def test_import_discovery_help_and_evidence_need_neither_torch_nor_training(result):
    script = f"""
import sys, napari_evseg, npe2
from napari_evseg.cli import app
npe2.PluginManifest.from_distribution("napari-evseg").validate_imports()
app(["--help"], standalone_mode=False)
app(["evidence", {str(result.path)!r}], standalone_mode=False)
print(sorted({{"torch", "training"}} & set(sys.modules)))
"""
    assert python("-c", script).splitlines()[-1] == "[]"


def test_the_commands_help_imports_no_large_library():
    script = """
import sys
from napari_evseg.cli import app
app(["segment", "--help"], standalone_mode=False)
large = {"dask", "huggingface_hub", "pandas", "reportlab", "scipy", "shapely", "torch", "zarr"}
print(sorted(large & set(sys.modules)))
"""
    assert python("-c", script).splitlines()[-1] == "[]"


@pytest.mark.parametrize("script", sorted(ROOT.glob("benchmarks/*.py")), ids=lambda path: path.name)
def test_a_benchmark_imports_only_names_that_exist(script):
    for node in ast.walk(ast.parse(script.read_text("utf-8"))):
        if isinstance(node, ast.ImportFrom) and (ROOT / node.module.split(".")[0]).is_dir():
            exec(ast.unparse(node), {})


def test_a_users_own_training_module_is_named_and_never_run(tmp_path):
    (tmp_path / "training.py").write_text("raise SystemExit('it ran')")
    script = "import napari_evseg as e\ntry: e.train('a', 'b')\nexcept e.EvsegError as x: print(x)"
    assert "training.py: shadows" in python("-c", script, cwd=tmp_path)


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_segments_real_slides(tmp_path, real_data, source):
    checkout = tmp_path / "checkout"
    left_out = shutil.ignore_patterns(".*", "__pycache__", "docs", "site")
    shutil.copytree(ROOT, checkout, ignore=left_out)
    local = "--no-deps", "--no-index", "--no-build-isolation"
    if source == "wheel":
        python("-m", "pip", "wheel", *local, "--wheel-dir", tmp_path, checkout)
        package = next(tmp_path.glob("*.whl"))
    else:
        author = "-c", "user.name=test", "-c", "user.email=test@example.org"
        for command in (["init", "-q"], ["add", "."], [*author, "commit", "-qm", "Test"]):
            subprocess.run(["git", *command], cwd=checkout, check=True)
        package = f"git+{checkout.as_uri()}"
    python("-m", "pip", "install", *local, "--target", tmp_path / "site", package)

    outside = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(tmp_path / "site")}}
    assert str(tmp_path) in python("-c", "import src_models; print(src_models.__file__)", **outside)
    slide = real_data / "slides" / "CMU-1-Small-Region.svs"
    python(tmp_path / "site/bin/evseg", "segment", slide, "--out", "skin.ome.zarr", **outside)
    assert_valid_ome_zarr(tmp_path / "skin.ome.zarr")
    assert evseg.open_result(tmp_path / "skin.ome.zarr").finished
    for data in ("recipes/paper.toml", "runs/templates/report.html", "evidence/instruction.md"):
        assert (tmp_path / "site/training" / data).exists()
    python(tmp_path / "site/bin/evseg", "export", "skin.ome.zarr", "--out", "a.html", **outside)


def reports_of(work):
    heard, context = [], contextvars.copy_context()
    context.run(LISTENER.set, heard.append)
    context.run(work)
    return heard


def test_a_first_download_of_an_encoder_shows_its_size_and_progress(tmp_path, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    find = functools.partial(Checkpoint.find, "facebook/dinov2-small")
    texts, fractions = zip(*((one.stage, one.fraction) for one in reports_of(find)), strict=True)
    assert set(texts) == {"Downloading facebook/dinov2-small (88 MB)"}
    assert list(fractions) == sorted(fractions)
    assert (fractions[0] < 0.5, fractions[-1]) == (True, pytest.approx(1, abs=0.01))
    assert reports_of(find) == []


def test_slow_work_passes_on_what_it_downloads():
    is_heard = threading.Event()

    def work():
        LISTENER.get()(Progress("Downloading it (5 MB)", 0.4, 3))
        return is_heard.wait(30)

    def hear(event):
        if (event.text, event.fraction) == ("Downloading it (5 MB): 3 s left", 0.4):
            is_heard.set()

    assert outcome(with_downloads("Loading", work), hear)


def test_the_sample_is_downloaded_once_and_checked(tmp_path, monkeypatch):
    pixels = bytes(3_000_000)
    (tmp_path / "slide.jpg").write_bytes(pixels)
    monkeypatch.setenv(sample.FOLDER_VARIABLE, str(tmp_path / "cache"))
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    digest = hashlib.sha256(pixels).hexdigest()

    def fetch(url, sha256):
        monkeypatch.setattr(sample, "URL", url)
        monkeypatch.setattr(sample, "SHA256", sha256)
        return sample.fetch_sample()

    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/slide.jpg"
        for bad in ((url + ".gone", digest), (url, "0" * 64)):
            with pytest.raises(evseg.EvsegError, match="could not be downloaded"):
                fetch(*bad)
        last = reports_of(lambda: fetch(url, digest))[-1]
        assert (last.stage, last.fraction) == ("Downloading the sample (3 MB)", 1)
        server.shutdown()
    assert fetch(url, digest).read_bytes() == pixels
