"""Slides that do not fit into memory, or that another program would place otherwise."""

import json
import zlib

import imagecodecs
import numpy as np
import openslide
import pytest
import synthetic
import tifffile

import napari_evseg as evseg


def test_a_picture_that_does_not_fit_says_how_much_memory_it_needs(
    tmp_path, cli, model, monkeypatch
):
    def chunk(kind, data=b""):
        return len(data).to_bytes(4) + kind + data + zlib.crc32(kind + data).to_bytes(4)

    header = chunk(b"IHDR", (31_000).to_bytes(4) * 2 + b"\x08\x02\0\0\0")
    png = b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", zlib.compress(b"")) + chunk(b"IEND")
    (tmp_path / "a.png").write_bytes(png)
    monkeypatch.setattr("distributed.system.memory_limit", lambda: 3e9)
    options = "--mpp", 0.5, "--out", tmp_path / "out", "--model", model.bundle.folder
    said = cli("segment", tmp_path / "a.png", *options, status=1).stderr
    assert "a.png: needs 3.8 GB of free memory" in said


def test_the_export_of_a_tiff_without_its_first_tiles_records_its_origin_and_warns(tmp_path, model):
    pixels = synthetic.paint(synthetic.layout(128, 128, [(0, 0, 128, 128)], [(30, 30, 90, 90)]))
    places = np.ndindex(3, 4)
    tiles = (imagecodecs.zlib_encode(pixels) if y >= 1 and x >= 2 else b"" for y, x in places)
    options = {"tile": (128, 128), "compression": "zlib", "photometric": "rgb", "metadata": None}
    tifffile.imwrite(path := tmp_path / "a.tif", tiles, shape=(384, 512, 3), dtype="u1", **options)
    with openslide.OpenSlide(path) as slide:
        x, y = (slide.properties[f"openslide.bounds-{axis}"] for axis in "xy")
    with pytest.warns(UserWarning, match="may count from"):
        result = evseg.segment(path, tmp_path / "a.zarr", model=model, mpp=1)
    with pytest.warns(UserWarning, match=f"may count from x {x}, y {y}"):
        exported = evseg.export(result, tmp_path / "a.geojson")
    assert '"origin":[0,0]' in json.dumps(json.loads(exported.read_text()), separators=(",", ":"))
