import numpy as np
import pytest
import synthetic
from PIL import Image

import napari_evseg as evseg
from napari_evseg.progress import outcome
from napari_evseg.slides.tissue import INK, TISSUE, detect_tissue

KINDS = synthetic.layout(400, 400, [(40, 40, 160, 160)], [(240, 200, 360, 360)])


def kinds_of(tmp_path, pixels):
    Image.fromarray(pixels.astype(np.uint8)).save(tmp_path / "a.png")
    return outcome(detect_tissue(evseg.open_slide(tmp_path / "a.png", mpp=8))).kinds


def tissue_of(tmp_path, pixels):
    return kinds_of(tmp_path, pixels) == TISSUE


@pytest.mark.parametrize(
    "glass", [(243, 242, 244), (221, 204, 222), (205, 215, 190), (170, 170, 170)]
)
@pytest.mark.parametrize("strength", [1, 0.15])
def test_pale_and_dark_sections_are_found_on_any_glass(tmp_path, glass, strength):
    light = (synthetic.paint(KINDS) / synthetic.COLOURS[0]) ** strength
    np.testing.assert_array_equal(tissue_of(tmp_path, light * glass), KINDS[::4, ::4] > 0)


def test_unscanned_white_does_not_turn_tinted_glass_into_tissue(tmp_path):
    pixels = np.full((400, 1200, 3), 255.0)
    pixels[:, :400] = synthetic.paint(KINDS) * np.array([0.9, 0.83, 0.9])
    np.testing.assert_array_equal(tissue_of(tmp_path, pixels)[:, :100], KINDS[::4, ::4] > 0)


@pytest.mark.parametrize("kind", [synthetic.STROMA, synthetic.TUMOR])
def test_a_picture_with_no_glass_is_all_tissue(tmp_path, kind):
    assert tissue_of(tmp_path, np.broadcast_to(synthetic.COLOURS[kind], (200, 200, 3))).all()


def test_fluorescence_and_grey_pictures_are_not_taken_for_h_and_e(tmp_path):
    with pytest.raises(evseg.EvsegError, match=r"fluorescence.*not H&E"):
        tissue_of(tmp_path, (KINDS > 0)[..., None] * np.array([0, 20, 220]))
    with pytest.raises(evseg.EvsegError, match=r"grey.*not H&E"):
        tissue_of(tmp_path, synthetic.paint(KINDS)[..., 1])


@pytest.mark.parametrize("ink", [(30, 120, 80), (30, 50, 170), (215, 35, 45), (35, 35, 38)])
def test_pen_dust_and_the_coverslips_edge_are_not_tissue(tmp_path, ink):
    pixels = np.tile(synthetic.COLOURS[0], (400, 800, 1))
    pixels[:, :400] = synthetic.paint(KINDS)
    pixels[40:360, 480:520] = ink
    pixels[:, 700:706] = 150
    for y, x in np.random.default_rng(0).integers((0, 560), (390, 680), (12, 2)):
        pixels[y : y + 3, x : x + 3] = 90
    kinds = kinds_of(tmp_path, pixels)
    np.testing.assert_array_equal(kinds[:, :100] == TISSUE, KINDS[::4, ::4] > 0)
    assert not (kinds[:, 100:] == TISSUE).any()
    assert (kinds[10:90, 120:130] == INK).all()
