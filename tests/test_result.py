import json

import numpy as np
import pytest
import synthetic
import zarr

import napari_evseg as evseg
from napari_evseg.result import pyramids
from napari_evseg.result.drawing.deriving import deriving
from napari_evseg.result.opening import locked
from src_models.windows import Box


def test_any_zarr_reader_finds_microns_and_the_mask(result):
    root = zarr.open_group(result.path, mode="r")
    (multiscale,) = root.attrs["multiscales"]
    assert {axis["unit"] for axis in multiscale["axes"]} == {"micrometer"}
    scales = [level["coordinateTransformations"][0]["scale"] for level in multiscale["datasets"]]
    assert scales == [[2, 2], [4, 4]]
    np.testing.assert_array_equal(root["labels/tumor/0"][:], root["0"][:] > 127)
    assert root["evseg/bank/positive"].shape == (96, 32)


def test_a_new_threshold_redraws_every_level_without_a_model(copy):
    area, mask = copy.tumor_area_mm2, copy.mask
    mask[1].compute()
    copy.set_threshold(0.95)
    np.testing.assert_array_equal(mask[0], copy.probability[0].compute() / 255 > 0.95)
    assert copy.threshold == 0.95
    assert copy.tumor_area_mm2 == pytest.approx(mask[0].sum().compute() * 4e-6)
    assert copy.tumor_area_mm2 < area
    assert 4 * mask[1].sum().compute() == pytest.approx(float(mask[0].sum()), rel=0.02)


def test_a_half_written_mask_is_noticed_and_rebuilt(copy, result):
    def crash():
        with locked(copy.path) as store, deriving(store):
            store.array("labels/tumor/0")[:200] = 0
            store.array("1")[:] = 0
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        crash()
    reopened = evseg.open_result(copy.path)
    np.testing.assert_array_equal(reopened.mask[0], result.mask[0])
    np.testing.assert_array_equal(reopened.probability[1], result.probability[1])
    assert reopened.tumor_area_mm2 == result.tumor_area_mm2


def test_coarse_levels_do_not_depend_on_how_level_0_was_written(tmp_path, model):
    path = synthetic.write_slide(tmp_path / "a.tif", synthetic.paint(synthetic.layout(21, 451)), 20)
    wide = evseg.segment(path, tmp_path / "a.zarr", model=model)
    rng = np.random.default_rng(0)
    for _ in range(6):
        (top, bottom), (left, right) = (
            np.sort(rng.choice(n, 2, False)).tolist() for n in (210, 4510)
        )
        box = Box(top, left, bottom, right)
        with locked(wide.path) as store, deriving(store) as deriver:
            deriver.write(
                pyramids.PROBABILITY, box, rng.integers(256, size=box.shape, dtype=np.uint8)
            )
    levels = [level.compute() for level in wide.probability]
    expected = levels[0].reshape(105, 2, 2255, 2).mean((1, 3))
    np.testing.assert_allclose(levels[1], expected, atol=0.5)
    np.testing.assert_allclose(
        levels[2][:52, :1127], expected[:104, :2254].reshape(52, 2, -1, 2).mean((1, 3)), atol=1
    )
    assert wide.tumor_area_mm2 == pytest.approx((levels[0] > 127).sum() * 4e-6)


def test_a_newer_format_says_to_upgrade(copy):
    attributes = json.loads((copy.path / ".zattrs").read_text())
    attributes["evseg"]["format_version"] = 99
    (copy.path / ".zattrs").write_text(json.dumps(attributes))
    with pytest.raises(evseg.EvsegError, match=r"version 99.*Upgrade"):
        evseg.open_result(copy.path)


def test_a_result_that_no_longer_says_what_it_is_is_an_error_and_not_an_empty_mask(copy):
    (copy.path / ".zattrs").write_bytes(b"{broken" * 9)
    with pytest.raises(evseg.EvsegError, match=r"copy\.ome\.zarr: is damaged"):
        evseg.open_result(copy.path).mask[0].compute()
