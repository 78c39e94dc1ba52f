"""Which result belongs to which slide, scene and frame."""

import numpy as np
import pytest
import shapely
import synthetic
import tifffile
from PIL import Image

import napari_evseg as evseg
from napari_evseg.result.library import path_by_name, slide_of

WITH_TUMOR = synthetic.layout(200, 300, [(0, 0, 200, 300)], [(0, 0, 100, 120)])


def test_each_scene_has_a_result_of_its_own_that_finds_it_again(tmp_path, model):
    path = tmp_path / f"{'🔬' * 60}.ome.tif"
    with tifffile.TiffWriter(path, ome=True) as tiff:
        for kinds in (WITH_TUMOR, np.minimum(WITH_TUMOR, 1)):
            tiff.write(synthetic.paint(kinds), photometric="rgb", tile=(64, 64))
    areas = []
    for number in (1, 2):
        with evseg.open_slide(path, mpp=1, series=number) as slide:
            result = evseg.segment(slide, path_by_name(tmp_path, slide), model=model)
            assert path_by_name(tmp_path, slide) == result.path
        assert result.path.name.endswith(f"🔬-scene{number}.ome.zarr")
        assert result.provenance.slide.scene == slide_of(result.path).series == number
        areas.append(result.tumor_area_mm2)
    assert areas == pytest.approx([0.012, 0], abs=0.002)


def test_a_result_and_its_corrections_keep_their_frame(tmp_path, model):
    path, tags = tmp_path / "photo.jpg", Image.Exif()
    tags[0x0112] = 6
    Image.fromarray(synthetic.paint(WITH_TUMOR)).save(path, exif=tags, quality=95)
    upright = evseg.open_slide(path, mpp=1)
    as_stored = upright.in_frame_of(upright.first_fingerprint)
    corner = shapely.box(0, 0, 9, 9)
    old = evseg.segment(as_stored, tmp_path / "old.zarr", model=model, region=corner)
    old.editor.mark_area(shapely.box(240, 0, 300, 50), "tumor", "polygon")
    for name, options in (("old", {}), ("old", {"overwrite": True}), ("new", {"corrections": old})):
        made = evseg.segment(path, tmp_path / f"{name}.zarr", model=model, mpp=1, **options)
        assert np.asarray(made.mask[0])[[20, 10, 90], [20, 140, 140]].tolist() == [1, 1, 0]
    turned = evseg.segment(path, tmp_path / "turned.zarr", model=model, mpp=1)
    assert turned.mask[0].shape == (150, 100)
    assert "turned upright" in turned.warnings[-1]
    with pytest.raises(evseg.EvsegError, match="turned another way"):
        evseg.segment(path, turned.path, model=model, mpp=1, corrections=old)
