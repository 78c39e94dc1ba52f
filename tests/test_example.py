"""The drawn example, and the first command, which must end in a mask on any network."""

import functools
import hashlib
import http.server
import os
import shutil
import socket
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
import shapely
import synthetic

import napari_evseg as evseg
from napari_evseg.slides import sample
from napari_evseg.slides.example import drawing
from napari_evseg.slides.example.mark import TITLE

pytestmark = pytest.mark.xdist_group("example")  # So that it is drawn only once.
# As x0, y0, x1, y1.
NESTS, STROMA = (800, 1000, 1500, 1500), (1900, 350, 2200, 600)
FAT, GLASS = (2700, 700, 3100, 1100), (0, 0, 300, 300)


@pytest.fixture(scope="module")
def example():
    return drawing.cached_example()


@pytest.fixture(scope="module")
def segmented(tmp_path_factory, example):
    """By the real model, under a name that does not give it away."""
    folder = tmp_path_factory.mktemp("example")
    return evseg.segment(shutil.copy(example, folder / "case.tif"), folder / "case.ome.zarr")


@pytest.fixture
def no_sample(tmp_path, monkeypatch, example):
    """Gives a local socket that the sample's address leads to. It refuses until it listens."""
    monkeypatch.setenv(sample.FOLDER_VARIABLE, str(tmp_path / "sample"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with socket.socket() as server:
        server.bind(("127.0.0.1", 0))
        monkeypatch.setattr(sample, "URL", f"http://127.0.0.1:{server.getsockname()[1]}/a.jpg")
        yield server


def test_the_command_writes_the_same_calibrated_pyramid_and_spares_other_files(
    tmp_path, cli, example
):
    path = tmp_path / "a.tif"
    path.write_text("my slide")
    assert "--overwrite" in cli("example", "--out", path, status=1).stderr
    assert "ends in .tif" in cli("example", "--out", tmp_path / "a.svs", status=1).stderr
    assert path.read_text() == "my slide"
    assert TITLE in cli("example", "--out", path, "--overwrite").stdout
    assert path.read_bytes() == example.read_bytes()
    with evseg.open_slide(path) as slide:
        assert (slide.mpp, len(slide.reader.shapes)) == (pytest.approx(0.7), 4)
    assert TITLE in cli("info", path).stdout


def test_the_starter_finds_the_nests(segmented):
    """No score: this only shows that a new user's first mask is not empty or all tumor."""
    mask = segmented.mask[0].compute()

    def share(box):
        left, top, right, bottom = np.multiply(box, 0.7 / segmented.mpp).astype(int)
        return mask[top:bottom, left:right].mean()

    assert share(NESTS) > 0.5
    assert max(map(share, (STROMA, FAT, GLASS))) < 0.2


def test_every_export_names_it(tmp_path, segmented):
    assert TITLE in segmented.summary().lower()
    for name in ("a.geojson", "a.csv", "a.html", "a.ome.zarr"):
        path = evseg.export(segmented, tmp_path / name)
        assert TITLE in (path / ".zattrs" if path.is_dir() else path).read_text("utf-8"), name


def test_nothing_trains_on_it(tmp_path, cli, segmented):
    result = evseg.open_result(shutil.copytree(segmented.path, tmp_path / "a.ome.zarr"))
    result.editor.mark_area(shapely.box(*NESTS), "reviewed", "view")
    (tmp_path / "a.json").write_text(shapely.to_geojson(shapely.box(*NESTS)))
    slide = segmented.path.with_name("case.tif")
    for sources in ([result.path], [slide], [slide, tmp_path / "a.json"]):
        told = cli("patches", *sources, "--out", tmp_path / "data", status=1).stderr
        assert f"is the {TITLE}, and nothing is trained on it" in told
    assert not (tmp_path / "data").exists()


@pytest.mark.parametrize("network", ["refuses", "stays silent"])
def test_the_example_stands_in_for_the_sample(no_sample, monkeypatch, capsys, network):
    if network == "stays silent":
        no_sample.listen()
        monkeypatch.setattr(sample, "SILENT_SECONDS", 0.2)
    with sample.open_sample() as slide:
        assert slide.is_example
    assert capsys.readouterr().err.splitlines() == [sample.HOW_TO_GET]


def test_a_sample_that_arrives_is_opened_calibrated(tmp_path, no_sample, monkeypatch):
    served = synthetic.write_slide(tmp_path / "a.jpg", synthetic.paint(synthetic.layout(99, 99)))
    monkeypatch.setattr(sample, "SHA256", hashlib.sha256(served.read_bytes()).hexdigest())
    monkeypatch.setattr(sample, "SILENT_SECONDS", 15)
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        monkeypatch.setattr(sample, "URL", f"http://127.0.0.1:{server.server_port}/a.jpg")
        threading.Thread(target=server.handle_request, daemon=True).start()
        with sample.open_sample() as slide:
            assert (slide.is_example, slide.mpp, slide.width) == (False, sample.MPP, 99)


@pytest.mark.skipif(sys.platform != "linux", reason="Other systems always have a screen")
def test_with_no_screen_view_writes_the_page(tmp_path, no_sample, monkeypatch, cli, segmented):
    for name in ("WAYLAND_DISPLAY", "QT_QPA_PLATFORM"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("DISPLAY", "")
    folder = Path(os.environ["XDG_DATA_HOME"], "napari-evseg/first-look")
    shutil.copytree(segmented.path, folder / f"{TITLE}.ome.zarr")  # It need not run twice.
    (folder / "drawn-example.html").write_text("The page of an earlier release")
    told = cli("view")
    assert sample.HOW_TO_GET in told.stderr
    page = Path(told.stdout.splitlines()[-1].partition(": ")[2]).read_text("utf-8")
    assert "data:image/jpeg" in page
    assert "no screen" in cli("view", segmented.path, status=1).stderr
