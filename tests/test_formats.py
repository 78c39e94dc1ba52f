"""Folders, URLs, huge flat images and limits."""

import shutil
import struct

import numpy as np
import pytest
import scanners
import synthetic
import tifffile
from PIL import Image
from servers import serving

import napari_evseg as evseg
from napari_evseg.engine.run import run_engine
from napari_evseg.slides import levels
from src_models.support.progress import outcome

KINDS = synthetic.layout(600, 700, [(50, 60, 600, 700)], [(300, 400, 600, 700)])
PICTURE = synthetic.paint(KINDS)


@pytest.fixture
def server(tmp_path):
    """Serves `tmp_path` with range requests, as object storage does."""
    with serving(tmp_path) as server:
        yield server.url


def test_one_picture_gives_one_mask_however_it_was_saved(tmp_path, model):
    Image.fromarray(PICTURE).save(tmp_path / "Ж.PNG")
    tifffile.imwrite(tmp_path / "deep.tif", PICTURE.astype("u2") * 257)
    paths = [
        synthetic.write_slide(tmp_path / "pyramid.tif", PICTURE),
        scanners.write_dicom(tmp_path / "dicom", PICTURE),
        scanners.write_ome_zarr(tmp_path / "in.zarr", PICTURE, "0.5"),
        tmp_path / "Ж.PNG",
        tmp_path / "deep.tif",
    ]
    first, *others = (
        evseg.segment(path, tmp_path / f"{n}.zarr", model=model, mpp=1).mask[0].compute()
        for n, path in enumerate(paths)
    )
    assert first.any()
    for other in others:
        np.testing.assert_array_equal(other, first)


def test_a_signed_url_is_segmented_and_its_secret_is_kept_nowhere(tmp_path, server, model, cli):
    synthetic.write_slide(tmp_path / "case.tif", PICTURE)
    arguments = "--out", tmp_path / "out", "--model", model.bundle.folder
    cli("segment", f"{server}/case.tif?signature=SECRET", *arguments)
    result = evseg.open_result(tmp_path / "out" / "case.ome.zarr")
    assert result.tumor_area_mm2 == pytest.approx(0.09, rel=0.1)
    assert "SECRET" not in (result.path / ".zattrs").read_text()
    message = cli("info", f"{server}/gone.tif?signature=SECRET", status=1).stderr
    assert "gone.tif: cannot be opened" in message
    assert "SECRET" not in message


def test_the_empty_canvas_around_a_scan_is_glass(tmp_path, model):
    path = scanners.write_scn(tmp_path / "a.scn", PICTURE, (900, 500), (1400, 2000))
    slide = evseg.open_slide(path)
    assert (slide.origin_level0, slide.levels[0][0, 0].compute().min()) == ((900, 500), 255)
    result = evseg.segment(slide, tmp_path / "a.zarr", model=model)
    np.testing.assert_allclose(result.regions()[0].bbox, (1300, 800, 1600, 1100), atol=16)


def test_a_cut_off_dicom_series_is_refused_by_name(tmp_path):
    file = scanners.write_dicom(tmp_path / "series", PICTURE) / "level-0.dcm"
    file.write_bytes(file.read_bytes()[:-5000])
    with pytest.raises(evseg.EvsegError, match=r"level-0\.dcm is cut off"):
        evseg.open_slide(tmp_path / "series")


def test_a_lost_zarr_chunk_is_unreadable_and_not_glass(tmp_path, model):
    path = scanners.write_ome_zarr(tmp_path / "in.zarr", PICTURE, "0.5")
    (path / "0/c/0/3/4").unlink()
    result = evseg.segment(path, tmp_path / "out.zarr", model=model)
    assert (result.coverage[0][192:256, 256:320].compute() == 2).all()
    assert result.unreadable_area_mm2 == pytest.approx(0.128**2, rel=0.3)


@pytest.mark.parametrize("name", ["flat.png", "strips.tif"])
def test_a_huge_flat_image_gets_a_pyramid_once_with_progress(tmp_path, monkeypatch, model, name):
    monkeypatch.setattr(levels, "HUGE_PIXELS", 10**6)
    pixels = synthetic.paint(synthetic.layout(700, 4200, tumor=[(0, 4000, 200, 4200)]), len(name))
    Image.fromarray(pixels).save(tmp_path / name, compression="tiff_lzw")
    events = list(run_engine(evseg.open_slide(tmp_path / name, mpp=1), tmp_path / "a.zarr", model))
    shares = [event.fraction for event in events if event.stage == "Building a pyramid"]
    assert (shares[-1], sorted(shares)) == (1, shares)

    again = evseg.open_slide(shutil.move(tmp_path / name, tmp_path / f"moved-{name}"))
    monkeypatch.setattr(again.reader, "read", None)
    assert list(again.tiles.prepare()) == []
    np.testing.assert_array_equal(again.levels[0], pixels)
    np.testing.assert_array_equal(again.levels[1], Image.fromarray(pixels).reduce(2))


def test_a_cancelled_pyramid_is_not_taken_for_a_whole_one(tmp_path, monkeypatch):
    monkeypatch.setattr(levels, "HUGE_PIXELS", 10**5)
    Image.fromarray(PICTURE[::-1]).save(tmp_path / "a.png")
    building = evseg.open_slide(tmp_path / "a.png").tiles.prepare()
    next(building)
    building.close()
    shares = []
    outcome(evseg.open_slide(tmp_path / "a.png").tiles.prepare(), shares.append)
    assert shares[0] < 1


def test_too_many_pixels_or_levels_are_refused_from_the_header(tmp_path):
    path = synthetic.write_slide(tmp_path / "wide.tif", PICTURE, downsamples=(1,))
    with tifffile.TiffFile(path) as tiff:
        offset = tiff.pages[0].tags["ImageWidth"].valueoffset
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(struct.pack("<I", 2_000_000))
    with pytest.raises(evseg.EvsegError, match=r"wide\.tif: is too large.*1,000,000"):
        evseg.open_slide(path)
    with tifffile.TiffWriter(tmp_path / "deep.tif") as tiff:
        for side in range(200, 100, -1):
            tiff.write(PICTURE[:side, :side], tile=(64, 64), subfiletype=side < 200, metadata=None)
    with pytest.raises(evseg.EvsegError, match="100 levels"):
        evseg.open_slide(tmp_path / "deep.tif")


def test_without_tissue_detection_every_window_is_run(tmp_path, model, cli):
    path = synthetic.write_slide(tmp_path / "a.tif", synthetic.paint(synthetic.layout(300, 300)))
    arguments = "segment", path, "--out", tmp_path / "a.zarr", "--model", model.bundle.folder
    cli(*arguments, "--no-tissue-detection")
    assert (evseg.open_result(tmp_path / "a.zarr")._store.read_states() == 2).all()
    assert "detect_tissue" in cli(*arguments, status=1).stderr
