"""Which picture in a file is the slide."""

import json
import shutil

import numpy as np
import pytest
import scanners
import synthetic
import tifffile
import zarr
from scanners import resolution

import napari_evseg as evseg
from napari_evseg.slides.opening import find_slide, list_scenes
from napari_evseg.slides.readers import vendors

SCAN = synthetic.paint(synthetic.layout(300, 400, [(50, 60, 300, 400)]))
OTHER = synthetic.paint(synthetic.layout(200, 150, tumor=[(20, 20, 120, 120)]))
LABEL = np.full((420, 420, 3), (250, 250, 0), np.uint8)  # Larger than the scan.
TILED = {"tile": (64, 64)}


def write_generic(path, pictures):
    pages = (
        (pixels, TILED | (resolution(mpp) if mpp else {}) | {"extratags": [(285, "s", 0, name)]})
        for name, pixels, mpp in pictures
    )
    return scanners.write_pages(path, *pages)


CONTAINERS = [scanners.write_ome_tiff, scanners.write_bioformats2raw, write_generic]


@pytest.mark.parametrize("write", CONTAINERS)
@pytest.mark.parametrize(
    ("names", "label_mpp"),
    [(("label", "overview"), 1), (("a.czi - label image", "Macro"), None), (("", ""), 12)],
)
def test_the_scan_is_found_behind_a_label_and_an_overview(tmp_path, write, names, label_mpp):
    pictures = [(names[0], LABEL, label_mpp), (names[1], SCAN[::4, ::4], 4), ("20x", SCAN, 1)]
    path = write(tmp_path / "a", pictures)
    with evseg.open_slide(path) as slide:
        np.testing.assert_array_equal(slide.levels[0], SCAN)
        assert (slide.mpp, slide.series, slide.scenes, list_scenes(path)) == (1, None, [], [])
        assert ["420 x 420" in note for note in slide.notes] == [True] * (not names[0])
    with pytest.raises(evseg.EvsegError, match="holds one scan, and no scene 2"):
        evseg.open_slide(path, series=2)


@pytest.mark.parametrize("write", CONTAINERS)
def test_each_scene_is_a_slide_and_is_found_again_without_the_others(tmp_path, write):
    pictures = [("label", LABEL, None), ("Left", OTHER, 1), ("Right", SCAN, 1)]
    path = write(tmp_path / "a", pictures)
    assert list(map(str, list_scenes(path))) == [
        "1: Left, 150 x 200 pixels",
        "2: Right, 400 x 300 pixels",
    ]
    first = evseg.open_slide(path)
    np.testing.assert_array_equal(first.levels[0], OTHER)
    assert "2 scenes" in first.notes[0]
    for series in (2, "2", "right"):
        second = evseg.open_slide(path, series=series)
        np.testing.assert_array_equal(second.levels[0], SCAN)
        assert (second.series, second.scene_name) == (2, "Right")
    assert not first.matches(second.fingerprint)
    assert find_slide(path, second.fingerprint).series == 2
    assert find_slide(write(tmp_path / "b", pictures[2:]), second.fingerprint)
    assert find_slide(tmp_path / "b", first.fingerprint) is None
    with pytest.raises(evseg.EvsegError, match=r"has no scene 0.*1: Left.*2: Right"):
        evseg.open_slide(path, series=0)


@pytest.mark.parametrize("write", CONTAINERS)
def test_a_label_alone_is_never_opened(tmp_path, write):
    with pytest.raises(evseg.EvsegError, match="only a label or an overview"):
        evseg.open_slide(write(tmp_path / "a", [("label", LABEL, 1)]))


def test_scenes_of_one_size_keep_their_own_levels_and_fingerprints(tmp_path):
    scenes = SCAN, SCAN[::-1]
    pages = [
        (pixels[::step, ::step], TILED | {"subfiletype": step > 1})
        for pixels in scenes
        for step in (1, 2)
    ]
    path = scanners.write_pages(tmp_path / "a.tif", *pages)
    first, second = (evseg.open_slide(path, series=n) for n in (1, 2))
    np.testing.assert_array_equal(second.levels[1], scenes[1][::2, ::2])
    assert first.matches(first.first_fingerprint)
    assert not second.matches(first.first_fingerprint)


def test_a_scene_at_another_magnification_is_no_overview(tmp_path):
    path = scanners.write_ome_tiff(tmp_path / "a", [("", OTHER, 1), ("", SCAN, 0.25)])
    assert [evseg.open_slide(path, series=n).mpp for n in (1, 2)] == [1, 0.25]


@pytest.mark.parametrize("label_first", [False, True])
def test_a_label_is_never_taken_for_a_level(tmp_path, label_first):
    aperio = "Aperio Image Library\n"
    scan = SCAN, TILED | {"description": f"{aperio}400x300|MPP = 0.5"}
    label = LABEL[:75, :100], TILED | {"description": f"{aperio}label 100x75", "subfiletype": 1}
    pages = (label, scan) if label_first else (scan, label)
    slide = evseg.open_slide(scanners.write_pages(tmp_path / "a.svs", *pages))
    assert (slide.shapes, slide.mpp, slide.scenes) == ([(300, 400)], 0.5, [])


def test_grey_pages_with_no_colours_and_time_series_are_refused(tmp_path):
    planes = [(SCAN[..., c], {"photometric": "minisblack"}) for c in range(3)]
    with pytest.raises(evseg.EvsegError, match="3 grey pages"):
        evseg.open_slide(scanners.write_pages(tmp_path / "a.tif", *planes))
    tifffile.imwrite(tmp_path / "a.ome.tif", np.stack([SCAN] * 2), metadata={"axes": "TYXS"})
    with pytest.raises(evseg.EvsegError, match="2 points in time"):
        evseg.open_slide(tmp_path / "a.ome.tif")


def test_a_dicom_label_opens_its_scan_and_a_folder_lists_each_slide(tmp_path):
    scanners.write_dicom(tmp_path, LABEL, name="label", series="1.2", kind="LABEL", side=420)
    with pytest.raises(evseg.EvsegError, match="only a label"):
        evseg.open_slide(tmp_path)
    scanners.write_dicom(tmp_path, SCAN, name="scan", series="1.2")
    scanners.write_dicom(tmp_path, OTHER, name="other")
    assert evseg.open_slide(tmp_path / "label.dcm").shapes == [(300, 400)]
    shapes = [evseg.open_slide(file).shapes[0] for file in vendors.main_files(tmp_path)]
    assert sorted(shapes) == [(200, 150), (300, 400)]


@pytest.mark.parametrize(
    ("name", "message"),
    [("a.VSI", r"_a_.*bioformats2raw"), ("a.ndpa", "annotation file"), ("a.czi", "JPEG XR")],
)
def test_files_that_hold_no_readable_scan_say_what_to_do(tmp_path, name, message):
    (tmp_path / name).write_text("<annotations/>")
    if name == "a.VSI":
        tifffile.imwrite(tmp_path / name, LABEL)
    with pytest.raises(evseg.EvsegError, match=message):
        evseg.open_slide(tmp_path / name)


@pytest.mark.parametrize(("version", "inside"), [("0.4", "a.ome.zarr"), ("0.5", None)])
def test_a_zipped_ome_zarr_is_the_same_slide(tmp_path, version, inside):
    folder = scanners.write_ome_zarr(tmp_path / "a.ome.zarr", SCAN, version)
    path = shutil.make_archive(tmp_path / "b.zarr", "zip", tmp_path if inside else folder, inside)
    with evseg.open_slide(path) as slide:
        np.testing.assert_array_equal(slide.levels[0], SCAN)
        assert (slide.fingerprint, slide.notes) == (evseg.open_slide(folder).fingerprint, [])


def test_a_zip_of_other_files_is_to_be_unpacked(tmp_path):
    scanners.write_dicom(tmp_path / "series", OTHER)
    with pytest.raises(evseg.EvsegError, match="no OME-Zarr in it; unpack it"):
        evseg.open_slide(shutil.make_archive(tmp_path / "a", "zip", tmp_path / "series"))


def test_info_lists_the_scenes_and_shows_one(tmp_path, cli):
    path = scanners.write_ome_tiff(tmp_path / "a.tif", [("Left", OTHER, 1), ("Right", SCAN, 1)])
    assert "Scene 2: Right, 400 x 300 pixels" in cli("info", path).stdout
    facts = json.loads(cli("info", path, "--series", 2, "--json").stdout)
    assert (facts["series"], facts["width"], len(facts["scenes"])) == (2, 400, 2)


def test_unmarked_levels_that_repeat_the_resolution_are_no_scenes(tmp_path):
    pages = [(SCAN[::step, ::step], TILED | resolution(1)) for step in (1, 2, 4)]
    slide = evseg.open_slide(scanners.write_pages(tmp_path / "a.tif", *pages))
    assert (len(slide.shapes), slide.scenes) == (3, [])


def write_ome_set(folder, images):
    """Each image is three grey planes, and each plane a file."""
    xml = '<?xml version="1.0"?><OME xmlns="ome" UUID="urn:uuid:{own}">'
    for n in range(len(images)):
        xml += f'<Image ID="Image:{n}"><Pixels DimensionOrder="XYCZT" Type="uint8" '
        xml += 'SizeX="400" SizeY="300" SizeC="3" SizeZ="1" SizeT="1">'
        xml += '<Channel SamplesPerPixel="1"/>' * 3
        for c in range(3):
            xml += f'<TiffData FirstC="{c}" IFD="0" PlaneCount="1">'
            xml += f'<UUID FileName="{n}{c}.ome.tif">urn:uuid:{n}{c}</UUID></TiffData>'
        xml += "</Pixels></Image>"
    for n, c in np.ndindex(len(images), 3):
        tags = {"description": xml.format(own=f"{n}{c}") + "</OME>", "metadata": None}
        tifffile.imwrite(folder / f"{n}{c}.ome.tif", images[n][..., c], compression="zlib", **tags)


def test_an_ome_tiff_in_several_files_is_read_and_its_lost_files_are_named(tmp_path):
    write_ome_set(tmp_path, [SCAN, SCAN[::-1]])
    with evseg.open_slide(tmp_path / "01.ome.tif", series=2) as slide:
        np.testing.assert_array_equal(slide.levels[0], SCAN[::-1])
    (tmp_path / "12.ome.tif").unlink()
    with pytest.raises(evseg.EvsegError, match="some of its planes are missing"):
        evseg.open_slide(tmp_path / "01.ome.tif", series=2)
    for file in tmp_path.glob("1*"):
        file.unlink()
    assert "it lacks 1" in evseg.open_slide(tmp_path / "01.ome.tif").notes[0]


def test_a_zarr_whose_label_was_deleted_opens_and_a_listed_loss_is_named(tmp_path):
    path = scanners.write_bioformats2raw(tmp_path / "a", [("label", LABEL, None), ("", SCAN, 1)])
    before = evseg.open_slide(path).fingerprint
    shutil.rmtree(path / "0")
    assert evseg.open_slide(path).fingerprint == before
    zarr.open_group(path).create_group("OME", attributes={"series": ["0", "1"]})
    assert "it lacks 1" in evseg.open_slide(path).notes[0]


@pytest.mark.parametrize("mpp", [None, 1])
def test_a_thumbnail_that_repeats_the_resolution_is_no_scan(tmp_path, mpp):
    scan = SCAN, TILED | (resolution(mpp) if mpp else {})
    path = scanners.write_pages(tmp_path / "a.tif", scan, (SCAN[::3, ::3], resolution(1)))
    slide = evseg.open_slide(path)
    assert (slide.shapes, slide.scenes, slide.notes) == ([(300, 400)], [], [])
