"""Nothing gets out: no telemetry, no token, and no folder's name in a file that is passed on."""

import csv
import json
import os
import shutil
import socket
import subprocess
import sys
from types import SimpleNamespace

import huggingface_hub
import pytest
import shapely
import synthetic
from servers import serving

import napari_evseg as evseg
from napari_evseg.app.workspace.opening import ListedSlide
from napari_evseg.app.workspace.wording import slide_names
from src_models.evseg.bundle import open_bundle
from src_models.evseg.encoders.checkpoint import Checkpoint

# Python's own connections are refused and noted. ONNX Runtime's are not Python's, but it sends only
# what it has first put into its store.
WATCHED = """
import os, sys

def watch(event, arguments):
    if event in ("socket.connect", "socket.sendto", "socket.getaddrinfo", "socket.gethostbyname"):
        print("CONNECTION", event, flush=True)
        raise OSError("no connection is allowed")

sys.addaudithook(watch)
import napari_evseg as evseg

assert os.environ["ORT_DISABLE_TELEMETRY"] == os.environ["HF_HUB_DISABLE_TELEMETRY"] == "1"
assert "onnxruntime" not in sys.modules
result = evseg.segment("a.tif", "a.ome.zarr", mpp=1.4)
evseg.teach(result, marks="marks.geojson", save="a.lesson.json")
evseg.measure(result)
for suffix in ("geojson", "html", "pdf"):
    evseg.export(result, f"out.{suffix}")
"""


def small_slide(path, width=200):
    path.parent.mkdir(parents=True, exist_ok=True)
    kinds = synthetic.layout(256, 256, [(16, 16, 240, width)], [(32, 32, 120, 100)])
    return synthetic.write_slide(path, synthetic.paint(kinds))


def files_with(folder, *words):
    files = (path for path in folder.rglob("*") if path.is_file())
    return [path.name for path in files if any(w.encode() in path.read_bytes() for w in words)]


def test_with_the_model_cached_nothing_connects_and_no_telemetry_is_stored(tmp_path):
    encoder = open_bundle("starter").config.encoder
    Checkpoint.find(encoder.vision, encoder.revision)
    Checkpoint.find(encoder.text, encoder.text_revision)
    small_slide(tmp_path / "a.tif")
    boxes = {"Tumor": (40, 40, 90, 110), "Stroma": (110, 140, 190, 230)}
    features = [
        {
            "type": "Feature",
            "geometry": shapely.box(*box).__geo_interface__,
            "properties": {"name": name},
        }
        for name, box in boxes.items()
    ]
    (tmp_path / "marks.geojson").write_text(json.dumps(features))
    (home := tmp_path / "home").mkdir()
    folders = ["HOME", "USERPROFILE", "LOCALAPPDATA", "TMPDIR"]
    folders += [f"XDG_{kind}_HOME" for kind in ("CACHE", "DATA", "STATE")]
    # ONNX Runtime keeps quiet by itself where it sees that it runs in a CI.
    kept = "PATH", "PYTHONPATH", "SYSTEMROOT", "OMP_NUM_THREADS", "LD_LIBRARY_PATH"
    environment = {name: os.environ[name] for name in kept if name in os.environ}
    environment |= dict.fromkeys(folders, str(home))
    environment["HF_HUB_CACHE"] = huggingface_hub.constants.HF_HUB_CACHE
    command = [sys.executable, "-c", WATCHED]
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, ""), done.stderr
    stored = {path.relative_to(home).parts[0] for path in home.rglob("*") if path.is_file()}
    assert stored <= {"napari-evseg"}


def test_offline_with_no_encoder_the_remedy_is_named_after_one_try(tmp_path, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("time.sleep", lambda _: pytest.fail("It waits to try again."))
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        endpoint = f"http://127.0.0.1:{deaf.getsockname()[1]}"
        monkeypatch.setattr(huggingface_hub.constants, "ENDPOINT", endpoint)
        with pytest.raises(evseg.EvsegError, match="run `evseg download`") as caught:
            Checkpoint.find("lab/encoder", "0" * 40)
    assert "login" not in str(caught.value)


def test_the_panel_tells_urls_of_one_name_apart_without_their_secrets():
    slides = [ListedSlide("get", f"http://127.0.0.1/get?file={n}&token=MADEUP") for n in (1, 2)]
    first, second = slide_names(SimpleNamespace(slides=slides))
    assert (first != second, "MADEUP" in first + second) == (True, False)


def test_urls_keep_their_own_rows_and_their_secrets(tmp_path, cli, model):
    for n in range(3):
        small_slide(tmp_path / f"p{n}.tif", 130 + 50 * n)
    out, said = tmp_path / "results", ""
    with serving(
        tmp_path, refusal=lambda how, path: 503 * (how == "GET" and "p2" in path)
    ) as server:
        urls = [f"{server.url}/get?file=p{n}.tif&sig=MADEUP%2Fa%3D&se=0%3A0" for n in range(3)]
        rows = (f"{url},P{n}" for n, url in enumerate(urls))
        (tmp_path / "list.csv").write_text("\n".join(["slide,patient", *rows, f",{urls[0]}"]))
        options = "--model", model.bundle.folder, "--out"
        said += cli("segment", tmp_path / "list.csv", *options, out, status=3).output
        for url in urls[:2]:
            cli("segment", url, *options, tmp_path / "one by one")
    said += cli("export", out, status=3).output
    assert ("503" in said, "MADEUP" in said, files_with(out, "MADEUP")) == (True, False, [])
    areas = {row.columns["patient"]: row.tissue_area_mm2 for row in evseg.Cohort(out).rows()}
    assert (len(areas), areas["P0"] < areas["P1"], areas["P2"]) == (3, True, None)
    apart = {row.tissue_area_mm2 for row in evseg.Cohort(tmp_path / "one by one").rows()}
    assert apart == {areas["P0"], areas["P1"]}


def test_a_cohorts_exports_hold_no_folders_name(tmp_path, cli, model, monkeypatch):
    monkeypatch.chdir(tmp_path)
    small_slide(tmp_path / "DOE. JANE/a.tif"), small_slide(tmp_path / "DOE, JO/c.tif", 150)
    cut = small_slide(tmp_path / "DOE, JO/b.tif", 170)
    cut.write_bytes(cut.read_bytes()[:3000])
    (tmp_path / "DOE, JO/list.csv").write_text("slide\nb.tif\nc.tif\ngone.tif")
    bundle = shutil.copytree(model.bundle.folder, tmp_path / "DOE models/tiny")
    options = "--out", "DOE results", "--model", bundle
    cli("segment", "DOE. JANE", "DOE, JO/list.csv", *options, status=3)
    (tmp_path / "DOE results/c.ome.zarr/.zattrs").write_text("{")
    cli("export", "DOE results", "--format", "geojson,csv,html,ome-zarr,ome-tiff", status=3)
    out = tmp_path / "DOE results/exports"
    assert files_with(out, "DOE.", "DOE,", "DOE ", tmp_path.name) == []
    with (out / "cohort.csv").open(encoding="utf-8-sig") as file:
        rows = {row["slide_path"]: row["message"] for row in csv.DictReader(file)}
    assert ("cut off" in rows["b.tif"], "line 4 of list.csv" in rows["gone.tif"]) == (True, True)
