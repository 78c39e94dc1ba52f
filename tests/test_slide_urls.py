"""A slide at a URL is the slide at its path."""

import itertools
import traceback

import imagecodecs
import numpy as np
import pytest
import scanners
import synthetic
import tifffile
from PIL import Image
from servers import serving

import napari_evseg as evseg
from napari_evseg.slides.readers.reader import SlideChanged
from src_models.windows import Box

PICTURE = synthetic.paint(synthetic.layout(300, 400, [(50, 60, 300, 400)]))


@pytest.fixture
def server(tmp_path):
    with serving(tmp_path) as server:
        yield server


def without_a_chunk(path):
    scanners.write_ome_zarr(path, PICTURE, "0.5", steps=(1,))
    (path / "0/c/0/1/1").unlink()


SAVERS = {
    "a.tif": lambda path: synthetic.write_slide(path, PICTURE),
    "jpeg.tif": lambda path: synthetic.write_slide(path, PICTURE, compression="jpeg"),
    "strips.tif": lambda path: tifffile.imwrite(path, PICTURE.astype("u2") << 4),
    "a.ome.tif": lambda path: scanners.write_ome_tiff(
        path, [("label", PICTURE[::-1], None), ("scan", PICTURE, 1)]
    ),
    "a.png": lambda path: Image.fromarray(PICTURE).save(path),
    "a.jpg": lambda path: Image.fromarray(PICTURE).save(path),
    "v4.ome.zarr": lambda path: scanners.write_ome_zarr(path, PICTURE, "0.4"),
    "v5.ome.zarr": lambda path: scanners.write_ome_zarr(path, PICTURE, "0.5"),
    "gap.zarr": without_a_chunk,
    "scenes.zarr": lambda path: scanners.write_bioformats2raw(path, [("", PICTURE, 1)] * 2),
}


@pytest.mark.parametrize("name", SAVERS)
def test_a_slide_at_a_url_is_the_same_slide(tmp_path, server, name):
    SAVERS[name](tmp_path / name)
    remote, local = evseg.open_slide(f"{server.url}/{name}"), evseg.open_slide(tmp_path / name)
    with remote, local:
        np.testing.assert_array_equal(remote.levels[0], local.levels[0])
        for fact in ("fingerprint", "first_fingerprint", "mpp", "notes", "scenes", "shapes"):
            assert getattr(remote, fact) == getattr(local, fact)


@pytest.mark.parametrize("step", [1, 2])
def test_ycbcr_jpeg_2000_has_its_true_colour_at_a_url(tmp_path, server, step):
    grey = np.full((128, 128, 3), (200, 128, 128), np.uint8)
    tile = bytearray(imagecodecs.jpeg2k_encode(grey, codecformat="j2k", mct=False))
    # Each component's three bytes hold its depth, then its steps along x and y.
    first_component = tile.index(b"\xff\x51") + 40
    tile[first_component + 4 : first_component + 9 : 3] = step, step
    options = {"shape": (128, 128, 3), "dtype": "u1", "tile": (128, 128), "compression": 33003}
    page = iter([bytes(tile)]), options | {"description": "Aperio Image Library\n|MPP = 1"}
    scanners.write_pages(tmp_path / "a.svs", page)
    for place in (tmp_path / "a.svs", f"{server.url}/a.svs"):
        assert (evseg.open_slide(place).levels[0].compute() == 200).all()


@pytest.mark.parametrize("name", ["luna-1065626.svs", "TCGA-CR-7395-01A-01-TS1.svs"])
def test_real_jpeg_2000_slides_are_the_same_at_a_url(real_data, name):
    with serving(real_data / "slides") as server:
        places = real_data / "slides" / name, f"{server.url}/{name}"
        local, remote = map(evseg.open_slide, places)
        box = Box(1536, 1536, 2048, 2048)
        assert np.abs(local.tiles.read(0, box).astype(int) - remote.tiles.read(0, box)).mean() < 2
        assert local.fingerprint == remote.fingerprint


@pytest.mark.parametrize("compression", [None, "packbits"])
def test_knowing_a_slide_takes_a_small_part_of_its_file(tmp_path, server, compression):
    tile = np.random.default_rng(0).integers(0, 256, (128, 128, 3), np.uint8)
    options = {"tile": (128, 128), "compression": compression}
    finest = (tile for _ in range(40**2)), options | {"shape": (5120, 5120, 3), "dtype": "u1"}
    coarse = np.tile(tile, (3, 3, 1))[:320, :320], options | {"subfiletype": 1}
    path = scanners.write_pages(tmp_path / "a.tif", finest, coarse)
    assert evseg.open_slide(f"{server.url}/a.tif").fingerprint == evseg.open_slide(path).fingerprint
    assert 0 < server.sent < 0.1 * path.stat().st_size


def test_a_slide_that_is_replaced_on_its_server_is_noticed(tmp_path, server):
    synthetic.write_slide(tmp_path / "a.tif", PICTURE)
    slide = evseg.open_slide(f"{server.url}/a.tif")
    slide.check_unchanged()
    synthetic.write_slide(tmp_path / "a.tif", PICTURE[:200])
    with pytest.raises(SlideChanged, match="overwritten"):
        slide.check_unchanged()


def test_a_server_without_ranges_is_named_as_the_cause(tmp_path):
    synthetic.write_slide(tmp_path / "a.tif", np.tile(PICTURE, (2, 2, 1)), compression=None)
    with serving(tmp_path, ranges=False) as server, pytest.raises(evseg.EvsegError) as caught:
        evseg.open_slide(f"{server.url}/a.tif")
    assert "does not send parts of a file). Download it first" in str(caught.value)


QUERY = "se=2027-01-01T00%3A00%3A00Z&sig=MADEUP%2fa%2Bb%3D%7E/"


@pytest.mark.parametrize("name", ["a.tif", "a.png", "v4.ome.zarr", "v5.ome.zarr"])
def test_a_query_is_sent_as_it_is_spelt_with_every_request(tmp_path, name):
    SAVERS[name](tmp_path / f"a b%-{name}")
    with serving(
        tmp_path, refusal=lambda _, path: 403 * (not path.endswith(f"?{QUERY}"))
    ) as server:
        with evseg.open_slide(f"{server.url}/a b%-{name}?{QUERY}") as slide:
            np.testing.assert_array_equal(slide.levels[0], PICTURE)
        with pytest.raises(evseg.EvsegError, match="answered 403, Forbidden"):
            evseg.open_slide(f"{server.url}/{name}?sig=other")


@pytest.mark.parametrize("name", ["a.tif", "v5.ome.zarr"])
def test_a_proxy_is_used(tmp_path, server, monkeypatch, name):
    SAVERS[name](tmp_path / name)
    for variable in ("no_proxy", "NO_PROXY", "http_proxy"):
        monkeypatch.delenv(variable, raising=False)
    monkeypatch.setenv("HTTP_PROXY", server.url)
    with serving(tmp_path, refusal=lambda *_: 403) as direct:
        np.testing.assert_array_equal(evseg.open_slide(f"{direct.url}/{name}").levels[0], PICTURE)


@pytest.mark.parametrize("name", ["a.tif", "a.png", "v5.ome.zarr"])
def test_no_refusal_shows_the_secret_whenever_it_comes(tmp_path, name):
    SAVERS[name](tmp_path / name)
    for answered in (0, 1, 3):
        asked = itertools.count()
        refusal = lambda *_, asked=asked, n=answered: 503 * (next(asked) >= n)  # noqa: E731
        with serving(tmp_path, refusal=refusal) as server:
            url = server.url.replace("//", "//me:MADEUP@") + f"/{name}?{QUERY}"
            with pytest.raises(evseg.EvsegError, match="503") as caught:
                evseg.open_slide(url).levels[0].compute()
        assert "MADEUP" not in "".join(traceback.format_exception(caught.value))
