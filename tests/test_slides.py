import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
import scanners
import synthetic
import tifffile
import zarr
from PIL import Image

import napari_evseg as evseg
from napari_evseg.slides.readers.ome_zarr import ZarrReader
from napari_evseg.slides.readers.tiff import TiffSlideReader
from napari_evseg.slides.slide import ResampledSlide
from napari_evseg.slides.tiles import TileCache
from src_models.support.progress import outcome
from src_models.windows import Box

PICTURE = synthetic.paint(synthetic.layout(600, 700, [(50, 60, 600, 700)], [(300, 400, 600, 700)]))
OPAQUE = np.dstack([PICTURE, np.full(PICTURE.shape[:2], 255, np.uint8)])
PLANES = np.moveaxis(PICTURE, -1, 0)


def indexed():
    _, first, places = np.unique(PICTURE @ [2**16, 2**8, 1], return_index=True, return_inverse=True)
    image = Image.fromarray(places.reshape(PICTURE.shape[:2]).astype(np.uint8))
    image.putpalette(PICTURE.reshape(-1, 3)[first].tobytes())
    return image


SAVERS = {
    "pyramid.tif": lambda path: synthetic.write_slide(path, PICTURE),
    "strips.TIF": lambda path: tifffile.imwrite(path, PICTURE, compression="lzw"),
    "planar.tif": lambda path: tifffile.imwrite(path, PLANES, photometric="rgb", tile=(64, 64)),
    "planes.tif": lambda path: tifffile.imwrite(path, PLANES, photometric="rgb"),
    "deep.tif": lambda path: tifffile.imwrite(path, PICTURE.astype("u2") * 257, tile=(64, 64)),
    "channels.ome.tif": lambda path: tifffile.imwrite(
        path, PLANES, photometric="minisblack", metadata={"axes": "CYX"}
    ),
    "alpha.tif": lambda path: tifffile.imwrite(path, OPAQUE),
    "cmyk.tif": lambda path: Image.fromarray(PICTURE).convert("CMYK").save(path),
    "Ünï [1] 病理::x.tif": lambda path: Image.fromarray(PICTURE).save(path),
    "big.btf": lambda path: tifffile.imwrite(path, PICTURE, bigtiff=True, compression="zstd"),
    "motorola.tif": lambda path: tifffile.imwrite(path, PICTURE.astype(">u2") * 257, byteorder=">"),
    "packbits.tif": lambda path: tifffile.imwrite(path, PICTURE, compression="packbits"),
    "predicted.tif": lambda path: tifffile.imwrite(
        path, PICTURE, compression="lzw", predictor=True, tile=(128, 128)
    ),
    "jpeg2000.tif": lambda path: tifffile.imwrite(
        path, PICTURE, compression="jpeg2000", compressionargs={"reversible": True}, tile=(256, 256)
    ),
    "palette.tif": lambda path: indexed().save(path),
    "palette.png": lambda path: indexed().save(path),
    "v4.ome.zarr": lambda path: scanners.write_ome_zarr(path, PICTURE, "0.4"),
    "v5.ome.zarr": lambda path: scanners.write_ome_zarr(path, PICTURE, "0.5"),
    "dicom": lambda path: scanners.write_dicom(path, PICTURE),
    "flat.png": lambda path: Image.fromarray(PICTURE).save(path),
    "misnamed.svs": lambda path: Image.fromarray(OPAQUE).save(path, "PNG"),
}


@pytest.mark.parametrize("name", SAVERS)
def test_one_picture_reads_the_same_however_it_was_saved(tmp_path, name):
    SAVERS[name](tmp_path / name)
    with evseg.open_slide(tmp_path / name) as slide:
        np.testing.assert_array_equal(slide.levels[0], PICTURE)


def write_strips(path, rows):
    tifffile.imwrite(path, PICTURE, compression="lzw", rowsperstrip=rows)


def write_large_chunks(path):
    scanners.write_ome_zarr(path, PICTURE, "0.5", steps=(1,))
    zarr.open_group(path).create_array("0", data=PLANES, chunks=(1, 1024, 600), overwrite=True)


@pytest.mark.parametrize(
    ("reader", "write"),
    [
        (TiffSlideReader, partial(write_strips, rows=600)),
        (TiffSlideReader, partial(write_strips, rows=560)),
        (ZarrReader, write_large_chunks),
    ],
)
def test_no_pixel_is_decoded_twice(tmp_path, monkeypatch, reader, write):
    write(tmp_path / "a")
    times, decode = np.zeros(PICTURE.shape[:2], int), reader._decode

    def counting(self, level, box):
        times[box.slices] += 1
        return decode(self, level, box)

    monkeypatch.setattr(reader, "_decode", counting)
    pixels = evseg.open_slide(tmp_path / "a").levels[0].compute(num_workers=4)
    np.testing.assert_array_equal(pixels, PICTURE)
    assert (times == 1).all()


def test_threads_make_different_tiles_side_by_side_and_the_same_tile_once():
    cache, made, both = TileCache(100), [], threading.Barrier(2, timeout=30)

    def make(key):
        made.append(key)
        both.wait()
        return np.full(1, key, np.uint8)

    keys = [1, 1, 1, 2]
    with ThreadPoolExecutor(len(keys)) as pool:
        tiles = list(pool.map(lambda key: cache.get(key, lambda: make(key))[0], keys))
    assert (tiles, sorted(made)) == (keys, [1, 2])


def test_a_strip_that_failed_is_tried_again_by_the_next_run(tmp_path):
    tifffile.imwrite(path := tmp_path / "a.tif", PICTURE, compression="zlib", rowsperstrip=600)
    sound, slide, whole = path.read_bytes(), evseg.open_slide(path), Box(0, 0, 600, 700)
    slide.reader.release()
    path.write_bytes(sound[:1000] + bytes(len(sound) - 1000))
    slide.tiles.read(0, whole)
    assert slide.tiles.has_holes
    path.write_bytes(sound)
    outcome(slide.tiles.prepare())
    np.testing.assert_array_equal(slide.tiles.read(0, whole), PICTURE)


def test_an_image_too_large_for_memory_is_refused_from_its_header(tmp_path):
    Image.fromarray(PICTURE).save(tmp_path / "a.jpg")
    data = (tmp_path / "a.jpg").read_bytes()
    at = data.index(b"\xff\xc0") + 5
    (tmp_path / "a.jpg").write_bytes(data[:at] + (60000).to_bytes(2) * 2 + data[at + 4 :])
    with pytest.raises(evseg.EvsegError, match=r"60000 x 60000.*tiled"):
        evseg.open_slide(tmp_path / "a.jpg")


def test_levels_slice_like_arrays(slide_path, kinds):
    level, whole = evseg.open_slide(slide_path).levels[0], synthetic.paint(kinds)
    for key in (
        np.s_[500:530, 1020:],
        np.s_[::7, 900:3:-5],
        np.s_[600],
        np.s_[3, 1402, 1],
        np.s_[5:5],
    ):
        np.testing.assert_array_equal(level[key].compute(), whole[key])


def test_transparency_is_glass(tmp_path):
    Image.new("RGBA", (40, 40)).save(tmp_path / "clear.png")
    assert evseg.open_slide(tmp_path / "clear.png").levels[0].min().compute() == 255


def test_a_long_flat_image_gets_levels_that_fit_a_texture(tmp_path):
    Image.new("RGB", (20001, 30), (200, 100, 50)).save(tmp_path / "long.png")
    coarsest = evseg.open_slide(tmp_path / "long.png").levels[-1].compute()
    assert coarsest.shape == (2, 1251, 3)
    assert (coarsest == (200, 100, 50)).all()


@pytest.mark.parametrize("mpp", [None, 0.00499, 124, 352.8, 1000])
def test_a_missing_or_implausible_resolution_is_asked_for(tmp_path, mpp):
    path = synthetic.write_slide(tmp_path / "a.tif", PICTURE, mpp=mpp)
    assert evseg.open_slide(path).mpp is None
    with pytest.raises(evseg.EvsegError, match=r"a\.tif.*--mpp"):
        evseg.segment(path, tmp_path / "out.zarr")
    assert evseg.open_slide(path, mpp=0.5).mpp == 0.5


@pytest.mark.parametrize(
    "tail", [b"|MPP = 0.2520", b"|MPP = 0,2520", b"|User = J\xfcrg|MPP = 0.252"]
)
def test_aperio_resolution_survives_commas_and_accents(tmp_path, tail):
    description = b"Aperio Image Library v12\r\n700x600 (256x256) JPEG/RGB Q=70" + tail
    path = synthetic.write_slide(tmp_path / "a.svs", PICTURE, None, (1,), description=description)
    assert evseg.open_slide(path).mpp == 0.252


def test_ome_tiff_gives_its_pyramid_and_physical_size(tmp_path):
    sizes = {f"PhysicalSize{axis}": 250 for axis in "XY"}
    sizes |= {f"PhysicalSize{axis}Unit": "nm" for axis in "XY"}
    with tifffile.TiffWriter(tmp_path / "a.ome.tif") as tiff:
        tiff.write(PICTURE, tile=(64, 64), subifds=1, metadata=sizes)
        tiff.write(PICTURE[::2, ::2], tile=(64, 64), subfiletype=1)
    slide = evseg.open_slide(tmp_path / "a.ome.tif")
    assert (slide.mpp, slide.reader.name) == (0.25, "tiffslide")
    np.testing.assert_array_equal(slide.levels[1], PICTURE[::2, ::2])


@pytest.mark.parametrize("name", ["pyramid.tif", "strips.TIF", "flat.png", "flat.jpg"])
@pytest.mark.parametrize("share", [0.01, 0.5, 0.95])
def test_a_cut_off_file_is_refused_by_name(tmp_path, name, share):
    path = tmp_path / name
    SAVERS.get(name, SAVERS["flat.png"])(path)
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * share)])
    with pytest.raises(evseg.EvsegError, match=rf"{name}: cannot be opened.*Copy it again"):
        evseg.open_slide(path)


def test_a_bad_tile_spoils_no_other_even_across_threads(tmp_path):
    path = synthetic.write_slide(tmp_path / "a.tif", PICTURE)
    synthetic.spoil_tile(path, 4)
    slide = evseg.open_slide(path)
    with pytest.raises(evseg.EvsegError, match="cannot be decoded"):
        slide.levels[0][300:310, 300:310].compute()
    with ThreadPoolExecutor(4) as pool:
        shown = list(pool.map(np.asarray, [slide.display_levels[0]] * 4))
    for pixels in shown:
        differs = (pixels != PICTURE).any(-1)
        assert differs[256:512, 256:512].all()
        assert differs.sum() == 256**2


def test_a_slide_keeps_its_identity_when_renamed(tmp_path, slide_path):
    copy = evseg.open_slide(shutil.copy(slide_path, tmp_path / "other.svs"))
    different = evseg.open_slide(synthetic.write_slide(tmp_path / "case.tif", PICTURE))
    assert copy.fingerprint == evseg.open_slide(slide_path).fingerprint != different.fingerprint


@pytest.mark.parametrize("seed", range(6))
def test_resampling_keeps_the_far_corner_in_place(tmp_path, seed):
    rng = np.random.default_rng(seed)
    height, width = rng.integers(900, 1300, 2)
    size = rng.uniform(0.2, 1.6) * np.array([1, rng.uniform(0.97, 1.03)])
    pixels = np.full((height, width, 3), 255, np.uint8)
    pixels[-90:-30, -100:-40] = 0
    path = synthetic.write_slide(tmp_path / "a.tif", pixels, size, (1, 2, 4))
    image = ResampledSlide(evseg.open_slide(path), 1.4)
    square = 255 - image.read(Box(0, 0, image.height, image.width))[0][..., 0].astype(float)
    centre = (np.indices(square.shape) + 0.5).reshape(2, -1) @ square.ravel() / square.sum()
    np.testing.assert_allclose(centre, np.array([height - 60, width - 70]) * size / 1.4, atol=1)


def test_a_downsample_just_above_two_serves_for_two(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.tif") as tiff:
        tiff.write(PICTURE[:599, :699], tile=(64, 64), metadata=None)
        tiff.write(PICTURE[:598:2, :698:2], tile=(64, 64), subfiletype=1, metadata=None)
    assert ResampledSlide(evseg.open_slide(tmp_path / "a.tif", mpp=0.7), 1.4).level == 1
