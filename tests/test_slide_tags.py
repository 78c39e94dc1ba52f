"""What a file says about its pixels, and the gaps in them."""

import zlib

import imagecodecs
import numpy as np
import pytest
import scanners
import synthetic
import tifffile
import zarr
from PIL import Image, ImageOps
from scanners import resolution

import napari_evseg as evseg
from napari_evseg.slides.readers.reader import microns_in
from napari_evseg.slides.readers.tiff import PageValues
from napari_evseg.slides.tissue import TISSUE, detect_tissue
from src_models.support.progress import outcome
from src_models.windows import Box

PICTURE = synthetic.paint(synthetic.layout(300, 400, [(50, 60, 300, 400)], [(200, 0, 300, 90)]))
PLANES = np.moveaxis(PICTURE, -1, 0)


def pixels_of(slide, level=0):
    return slide.tiles.read(level, Box(0, 0, *slide.shapes[level]))


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("name", ["a.tif", "a.png", "a.jpg"])
def test_a_picture_is_turned_as_photo_viewers_turn_it(tmp_path, name, orientation):
    stored, path = Image.fromarray(PICTURE), tmp_path / name
    stored.getexif()[274] = orientation
    if name == "a.tif":
        tags = [(274, "H", 1, orientation)]
        synthetic.write_slide(path, PICTURE, (1, 2), tile=(64, 64), extratags=tags)
    else:
        stored.save(path, exif=stored.getexif(), dpi=(12700, 25400))
        stored = Image.open(path)
    upright = ImageOps.exif_transpose(stored)
    with evseg.open_slide(path) as slide:
        part = Box(13, 101, 250, 290)
        np.testing.assert_array_equal(slide.reader.read(0, part), np.array(upright)[part.slices])
        assert slide.pixel_size == pytest.approx((2, 1) if orientation > 4 else (1, 2))
        assert len(slide.notes) == (orientation > 1)
        if name == "a.tif":
            np.testing.assert_array_equal(pixels_of(slide, 1), upright.reduce(4))
        as_first = slide.in_frame_of(slide.first_fingerprint)
        np.testing.assert_array_equal(pixels_of(as_first), stored)
        assert as_first.pixel_size == pytest.approx((1, 2))
        assert as_first.in_frame_of(slide.fingerprint) is slide
        assert (as_first.fingerprint == slide.fingerprint) == (orientation == 1)


DEEP = {
    "plain.tif": lambda path, values, bits: tifffile.imwrite(path, values),
    "tagged.tif": lambda path, values, bits: tifffile.imwrite(
        path, values, tile=(64, 64), extratags=[(281, "H", 3, [2**bits - 1] * 3)]
    ),
    "stated.ome.tif": lambda path, values, bits: tifffile.imwrite(
        path, values, metadata={"SignificantBits": bits}
    ),
    "understated.ome.tif": lambda path, values, bits: tifffile.imwrite(
        path, values, metadata={"SignificantBits": 8}
    ),
    "unstated.ome.tif": lambda path, values, bits: tifffile.imwrite(path, values),
    "a.png": lambda path, values, bits: path.write_bytes(imagecodecs.png_encode(values, level=1)),
    "a.zarr": lambda path, values, bits: scanners.write_ome_zarr(path, values, "0.4"),
}


@pytest.mark.parametrize("bits", [8, 12, 14, 16])
@pytest.mark.parametrize("name", DEEP)
def test_any_depth_in_16_bits_gives_the_8_bit_picture(tmp_path, name, bits):
    DEEP[name](tmp_path / name, PICTURE.astype("u2") << (bits - 8), bits)
    with evseg.open_slide(tmp_path / name) as slide:
        np.testing.assert_array_equal(pixels_of(slide), PICTURE)
        if name in ("plain.tif", "a.png", "a.zarr"):
            assert [f"only {bits} bits" in note for note in slide.notes] == [True] * (bits < 16)


def test_a_stated_depth_is_not_brightened(tmp_path):
    DEEP["tagged.tif"](tmp_path / "a.tif", PICTURE.astype("u2") << 4, 14)
    np.testing.assert_array_equal(pixels_of(evseg.open_slide(tmp_path / "a.tif")), PICTURE >> 2)


def write_channels(path, order, names, colours):
    if path.suffix == ".zarr":
        omero = [{"label": n, "color": f"{c:06x}"} for n, c in zip(names, colours, strict=True)]
        return scanners.write_ome_zarr(path, PICTURE[..., order], "0.4", steps=(1,), omero=omero)
    packed = [int(np.uint32(colour << 8 | 255).view(np.int32)) for colour in colours]
    metadata = {"axes": "CYX", "Channel": {"Name": names, "Color": packed}}
    tifffile.imwrite(path, PLANES[order], photometric="minisblack", metadata=metadata)
    return path


@pytest.mark.parametrize("name", ["a.ome.tif", "a.zarr"])
@pytest.mark.parametrize("order", [[2, 1, 0], [1, 2, 0]])
def test_channels_take_their_colours_from_their_names_or_colours(tmp_path, name, order):
    names, colours = np.array(["Red", "GREEN", "TL blue"]), np.array([0xFF0000, 0xFF00, 0xFF])
    stated = [(names[order], [0xFFFFFF] * 3), (names[order], colours), ("012", colours[order])]
    for n, (said, shown) in enumerate(stated):
        path = write_channels(tmp_path / f"{n}{name}", order, list(map(str, said)), shown)
        np.testing.assert_array_equal(pixels_of(evseg.open_slide(path)), PICTURE)
    with pytest.raises(evseg.EvsegError, match="but coloured in another order"):
        evseg.open_slide(write_channels(tmp_path / name, order, names.tolist(), colours[order]))


def test_units_are_read_as_tools_spell_them(tmp_path):
    for unit in ("µm", "μm", "um", "UM", "Âµm", "microns", "Micrometre", "\\u00B5m", "micrometers"):
        assert microns_in(unit) == 1
    assert [microns_in(unit) for unit in ("pixel", None, "", "nanometers")] == [0, 0, 0, 1e-3]
    sizes = {"PhysicalSizeX": 5e-7, "PhysicalSizeXUnit": "m"}
    tifffile.imwrite(tmp_path / "a.ome.tif", PICTURE, metadata=sizes)
    imagej = {"imagej": True, "resolution": (2, 2), "metadata": {"unit": "microns"}}
    tifffile.imwrite(tmp_path / "a.tif", PICTURE, **imagej)
    scanners.write_ome_zarr(tmp_path / "a.zarr", PICTURE, "0.4", 0.5, unit="µm", steps=(1,))
    assert [evseg.open_slide(path).mpp for path in tmp_path.iterdir()] == pytest.approx([0.5] * 3)


@pytest.mark.parametrize("layout", ["ZYXS", "ZCYX", "CZYX", "imagej", "zarr"])
def test_a_stack_gives_its_middle_plane_with_a_note(tmp_path, layout):
    stack, path = np.stack([PICTURE // 2] * 5), tmp_path / "a.tif"
    stack[2] = PICTURE
    if layout == "zarr":
        path = scanners.write_ome_zarr(tmp_path / "a.zarr", stack, "0.5", steps=(1,))
    elif layout == "imagej":
        tifffile.imwrite(path, stack, imagej=True, metadata={"axes": "ZYXS"})
    else:
        values = stack.transpose(["ZYXC".index(axis) for axis in layout.replace("S", "C")])
        photometric = "rgb" if "S" in layout else "minisblack"
        tifffile.imwrite(path, values, ome=True, photometric=photometric, metadata={"axes": layout})
    slide = evseg.open_slide(path)
    np.testing.assert_array_equal(pixels_of(slide), PICTURE)
    assert slide.notes == ["It has 5 focal planes. The middle one, number 3, is used."]


@pytest.mark.parametrize("container", ["dicom", "tiff", "zarr"])
def test_levels_padded_to_whole_tiles_keep_the_tissue_in_place(tmp_path, container):
    kinds = synthetic.layout(640, 768, [(320, 448, 576, 704)])
    fine, coarse = synthetic.paint(kinds), np.full((256, 256, 3), 243, np.uint8)
    coarse[:160, :192] = Image.fromarray(fine).reduce(4)
    path = tmp_path / container
    if container == "dicom":
        scanners.write_dicom(path, fine, series="1.2")
        scanners.write_dicom(path, coarse, series="1.2", mpp=4, name="level-1")
    elif container == "tiff":
        tiled = {"tile": (128, 128)}
        reduced = tiled | resolution(4) | {"subfiletype": 1}
        scanners.write_pages(path, (fine, tiled | resolution(1)), (coarse, reduced))
    else:
        level = zarr.open_group(scanners.write_ome_zarr(path, fine, "0.4"))["1"]
        level.resize((3, 256, 256))
    slide = evseg.open_slide(path)
    assert (slide.downsamples(1), bool(slide.misread_at_first)) == ((4, 4), True)
    np.testing.assert_array_equal(outcome(detect_tissue(slide)).kinds == TISSUE, kinds[::32, ::32])


def write_sparse(path, side, stored, description):
    """Tiles of 256 pixels that `stored` has no place for are empty. It maps steps to tiles."""
    with tifffile.TiffWriter(path, bigtiff=True) as tiff:
        for step, tiles in stored.items():
            count = -(-side // step // 256)
            cells = np.ndindex(count, count)
            tiff.write(
                (zlib.compress(tiles[at]) if at in tiles else b"" for at in cells),
                shape=(side // step, side // step, 3),
                dtype=np.uint8,
                tile=(256, 256),
                compression="zlib",
                description=description,
                metadata=None,
                subfiletype=step > 1 and not description,
            )
    return path


SECTION = synthetic.paint(np.ones((256, 256), np.uint8))
APERIO = "Aperio Image Library\n|MPP = 2"


def test_empty_edge_tiles_give_a_generic_tiff_no_offset(tmp_path):
    slide = evseg.open_slide(write_sparse(tmp_path / "a.tif", 768, {1: {(1, 2): SECTION}}, ""))
    assert (slide.origin_level0, pixels_of(slide)[:256].min()) == ((0, 0), 255)
    np.testing.assert_array_equal(pixels_of(slide)[256:512, 512:], SECTION)


def test_empty_glass_tiles_are_not_even_looked_at(tmp_path, monkeypatch):
    coarse = np.full((256, 256, 3), 255, np.uint8)
    coarse[:64, :64] = SECTION[::4, ::4]
    stored = {1: {(40, 80): SECTION}, 4: {(10, 20): coarse}}
    slide = evseg.open_slide(write_sparse(tmp_path / "a.svs", 32768, stored, APERIO))
    boxes, read = [], PageValues.read
    monkeypatch.setattr(PageValues, "read", lambda *a: boxes.append(a[1]) or read(*a))
    assert (outcome(detect_tissue(slide)).kinds == TISSUE).sum() == 16**2
    assert pixels_of(slide, len(slide.shapes) - 1).min() < 200
    assert sum(np.prod(box.shape) for box in boxes) < 0.1 * 8192**2


def test_a_tile_that_only_one_level_has_is_never_glass(tmp_path):
    slide = evseg.open_slide(
        write_sparse(tmp_path / "a.svs", 1024, {1: {(1, 1): SECTION}, 4: {(0, 0): SECTION}}, APERIO)
    )
    with pytest.raises(evseg.EvsegError, match="empty where the overview shows tissue"):
        slide.levels[0][:8, :8].compute()
    stored = {1: {(0, 0): SECTION, (1, 5): SECTION}, 4: {(0, 0): SECTION}}
    slide = evseg.open_slide(write_sparse(tmp_path / "b.svs", 2048, stored, APERIO))
    expected = Image.fromarray(SECTION).reduce(4)
    np.testing.assert_allclose(pixels_of(slide, 1)[64:128, 320:384], expected, atol=1)


@pytest.mark.parametrize("fill", [0, 255])
@pytest.mark.parametrize("level", [0, 1])
def test_a_lost_chunk_is_unreadable_where_another_level_shows_tissue(tmp_path, fill, level):
    path = scanners.write_ome_zarr(tmp_path / "a.zarr", PICTURE, "0.5", steps=(1, 2), fill=fill)
    (path / f"{level}/c/0/1/1").unlink()
    slide = evseg.open_slide(path)
    pixels_of(slide, level)
    whole = Box(0, 0, *slide.shapes[level])
    assert slide.tiles.holes(level, whole) == [Box(128, 128, 256, 256) & whole]


def test_chunks_that_may_be_the_writers_fill_are_counted_in_a_note(tmp_path):
    path = scanners.write_ome_zarr(tmp_path / "a.zarr", PICTURE, "0.5", steps=(1,))
    assert evseg.open_slide(path).notes == []
    for column in range(3):
        (path / f"0/c/0/1/{column}").unlink()
    slide = evseg.open_slide(path)
    assert pixels_of(slide)[128:256, :384].min() == 255
    assert "Chunks are missing: 3 of 12 (25%) at level 0" in slide.notes[0]


def test_one_lost_colour_is_unreadable_even_with_no_other_level(tmp_path):
    path = scanners.write_ome_zarr(tmp_path / "a.zarr", PICTURE, "0.5", steps=(1,))
    zarr.open_group(path).create_array("0", data=PLANES, chunks=(1, 128, 128), overwrite=True)
    (path / "0/c/1/0/0").unlink()
    with pytest.raises(evseg.EvsegError, match=r"x 0, y 0 \(a chunk is missing"):
        evseg.open_slide(path).levels[0].compute()
