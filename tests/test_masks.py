import numpy as np
import pytest
import tifffile
from PIL import Image

from src_models.errors import EvsegError
from training.data import masks

LEFT_QUARTER = np.broadcast_to(np.arange(16) < 4, (8, 16))


@pytest.mark.parametrize("compression", [None, "zlib"])
@pytest.mark.parametrize("photometric", ["miniswhite", "minisblack"])
@pytest.mark.parametrize("tumor", [np.True_, np.uint8(1), np.uint8(255), np.uint16(300)])
def test_a_tiff_gives_its_stored_values_however_it_is_shown(
    tmp_path, tumor, photometric, compression
):
    path = tmp_path / "a.tif"
    tifffile.imwrite(path, LEFT_QUARTER * tumor, photometric=photometric, compression=compression)
    mask = masks.read_mask(path)
    np.testing.assert_array_equal(mask.marked(), LEFT_QUARTER)
    assert mask.classes_without(frozenset()) == {"255" if tumor is np.True_ else str(tumor)}


@pytest.mark.parametrize("suffix", ["png", "tif", "bmp"])
def test_an_inverting_palette_changes_no_value(tmp_path, suffix):
    image = Image.fromarray(LEFT_QUARTER * np.uint8(255))
    image.putpalette(np.arange(255, -1, -1).repeat(3).tolist())
    image.save(tmp_path / f"a.{suffix}")
    mask = masks.read_mask(tmp_path / f"a.{suffix}")
    np.testing.assert_array_equal(mask.marked(), LEFT_QUARTER)
    np.testing.assert_array_equal(mask.marked(frozenset({"255"})), LEFT_QUARTER)


@pytest.mark.parametrize("has_palette", [False, True])
@pytest.mark.parametrize("tumor_values", [None, "1"])
def test_an_ignored_value_is_neither_tumor_nor_a_class(tmp_path, tumor_values, has_palette):
    image = Image.fromarray(np.array([[0, 1, 255]], np.uint8))
    if has_palette:
        image.putpalette([0, 0, 0, 128, 0, 0, *[224, 224, 192] * 254])
    image.save(tmp_path / "a.png")
    mask, ignore_values = masks.read_mask(tmp_path / "a.png"), masks.parse_values([255], "ignored")
    tumor, ignored = mask.labels(masks.parse_values(tumor_values, "tumor"), ignore_values)
    assert (tumor.tolist(), ignored.tolist()) == ([[False, True, False]], [[False, False, True]])
    assert not masks.holds_several_classes({mask.classes_without(ignore_values)})


def test_values_that_become_background_or_are_given_twice_are_named():
    held, one, none = frozenset({"1", "255"}), frozenset({"1"}), frozenset()
    assert "255, which counts as not tumor" in masks.unlabelled_hint(held, one, none)
    assert masks.unlabelled_hint(held, one, held - one) == ""
    with pytest.raises(EvsegError, match=r"1 is in --tumor-values \(tumor_values= in Python\) too"):
        masks.check_values(one, held)
    with pytest.raises(EvsegError, match=r"--ignore-values.*: 'void' is not"):
        masks.parse_values("void", masks.IGNORE_OPTION)
