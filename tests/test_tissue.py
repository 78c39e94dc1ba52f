import warnings

import numpy as np
import pytest
import shapely
import synthetic
from PIL import Image, ImageDraw, ImageFilter
from scipy import ndimage

import napari_evseg as evseg
from napari_evseg.result.opening import locked
from napari_evseg.result.store import layout
from napari_evseg.slides.tissue import INK, TISSUE, detect_tissue
from src_models.support.progress import outcome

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


@pytest.mark.parametrize("light", [0.3, 0.5, 0.7])
def test_a_dim_slide_has_the_same_tissue(tmp_path, light):
    pixels = synthetic.paint(KINDS) * light
    np.testing.assert_array_equal(tissue_of(tmp_path, pixels), KINDS[::4, ::4] > 0)


def test_dye_that_leaked_into_the_glass_is_run_but_not_counted(tmp_path):
    leak = np.exp(-ndimage.distance_transform_edt(KINDS == 0) / 30)[..., None]
    pixels = synthetic.paint(KINDS) * (1 - leak * (0.02, 0.15, 0.05))
    Image.fromarray(pixels.astype(np.uint8)).save(tmp_path / "a.png")
    found = outcome(detect_tissue(evseg.open_slide(tmp_path / "a.png", mpp=8)))
    np.testing.assert_array_equal(found.kinds == TISSUE, KINDS[::4, ::4] > 0)
    assert (found.density > 0).sum() > 1.5 * (found.kinds == TISSUE).sum()


def test_fat_is_tissue_and_a_cyst_is_not(tmp_path):
    kinds = synthetic.layout(400, 400)
    kinds[40:361:16, 40:361] = kinds[40:361, 40:361:16] = synthetic.STROMA
    kinds[121:200, 121:200] = synthetic.GLASS
    tissue = tissue_of(tmp_path, synthetic.paint(kinds))
    assert not tissue[32:48, 32:48].any()
    assert tissue[52:88, 12:88].all()


@pytest.mark.parametrize("seed", range(4))
def test_a_thin_biopsy_is_not_widened_by_its_edges(tmp_path, seed):
    top, slope = np.random.default_rng(seed).uniform((50, 0.1), (60, 0.6))
    y, x = np.indices((400, 400))
    kinds = (np.abs(y - top - slope * x) < 20).astype(np.uint8)
    area = tissue_of(tmp_path, synthetic.paint(kinds)).sum() * 16
    assert area == pytest.approx(kinds.sum(), rel=0.04)


@pytest.mark.parametrize("margin", [0, 10])
def test_a_small_section_on_black_is_tissue_and_the_black_is_not_ink(tmp_path, margin):
    pixels = np.zeros((800, 1000, 3))
    part = np.s_[40 - margin : 100 + margin, 40 - margin : 100 + margin]
    kinds = synthetic.layout(800, 1000, [(40, 40, 100, 100)])
    pixels[part] = synthetic.paint(kinds)[part]
    np.testing.assert_array_equal(kinds_of(tmp_path, pixels), kinds[::4, ::4])


def test_an_open_slide_is_looked_at_again_only_for_another_resolution(tmp_path):
    slide = evseg.open_slide(synthetic.write_slide(tmp_path / "a.tif", synthetic.paint(KINDS), 8))
    found = outcome(detect_tissue(slide))
    assert outcome(detect_tissue(slide)) is found
    slide.pixel_size = 4, 4
    assert outcome(detect_tissue(slide)).kinds.shape == (50, 50)


def test_the_sample_has_about_12_square_millimetres_with_its_fat(real_data):
    slide = evseg.open_slide(real_data / "slides" / "BT10737_D2_HE.jpg", mpp=0.69)
    tissue = outcome(detect_tissue(slide)).kinds == TISSUE
    assert tissue.sum() * 0.032**2 == pytest.approx(12, rel=0.03)
    assert tissue[130:160, 108:138].mean() > 0.98


def with_overlay(draw):
    """The section, with something that absorbs light drawn on the glass to its right."""
    overlay = Image.new("RGB", (2800, 1600), "white")
    draw(ImageDraw.Draw(overlay))
    pixels = synthetic.paint(np.pad(KINDS, ((0, 0), (0, 300))))
    return pixels * (np.asarray(overlay.filter(ImageFilter.GaussianBlur(1)).reduce(4)) / 255)


def assert_only_the_section(tissue):
    assert (tissue != np.pad(KINDS[::4, ::4] > 0, ((0, 0), (0, 75)))).sum() < 15


@pytest.mark.parametrize("seed", range(3))
def test_pen_of_any_colour_is_not_tissue(tmp_path, seed):
    rng = np.random.default_rng(seed)
    usual = (232, 45, 75), (240, 110, 180), (130, 40, 160), (250, 140, 30), (120, 70, 30)

    def strokes(draw):
        for at, colour in enumerate([usual[seed], usual[-seed], *rng.integers(0, 230, (3, 3))]):
            left = 1520 + 240 * at
            draw.line([(left, 100), (left + 90, 900), (left, 1500)], tuple(colour), 100, "curve")

    assert_only_the_section(tissue_of(tmp_path, with_overlay(strokes)))


@pytest.mark.parametrize(("colour", "step"), [((60, 50, 70), 60), ((150, 60, 150), 90)])
def test_a_fiducial_frame_is_not_tissue_even_if_it_took_the_stain(tmp_path, colour, step):
    def rings(draw):
        for y, x in np.ndindex(15, 3):
            left, top = 1550 + step * x, 100 + step * y
            draw.ellipse((left, top, left + 44, top + 44), (215, 205, 215), colour, 10)

    assert_only_the_section(tissue_of(tmp_path, with_overlay(rings)))


def test_bubbles_and_a_coverslips_edge_right_beside_the_section_are_not_tissue(tmp_path):
    def things(draw):
        draw.line([(1460, 0), (1500, 1600)], (120, 112, 125), 12)
        draw.ellipse((660, 200, 760, 300), (250, 250, 250), (70, 65, 75), 8)
        draw.ellipse((1800, 500, 2500, 1200), (245, 245, 245), (70, 60, 75), 14)

    assert_only_the_section(tissue_of(tmp_path, with_overlay(things)))


def test_even_colloid_within_a_section_is_not_taken_for_pen(tmp_path):
    pixels = synthetic.paint(KINDS)
    pixels[60:140, 60:140] = 235, 110, 160
    np.testing.assert_array_equal(tissue_of(tmp_path, pixels), KINDS[::4, ::4] > 0)


def test_fat_with_the_faintest_walls_is_tissue(tmp_path):
    pixels = synthetic.paint(KINDS)
    pixels[40:160:7, 160:360] = pixels[40:160, 160:360:7] = 237, 231, 238
    assert tissue_of(tmp_path, pixels)[12:38, 40:88].all()


@pytest.mark.parametrize(
    ("blur", "mpp", "is_blurred"),
    [(0, 1.4, False), (0, 5.6, False), (0, 0.7, False), (5, 1.4, True)],
)
def test_blur_is_told_from_a_wrong_resolution(tmp_path, model, blur, mpp, is_blurred):
    noise = np.random.default_rng(0).normal(size=(200, 200))
    nuclei = (ndimage.gaussian_filter(noise, 1.5) > 0.1) + np.uint8(synthetic.STROMA)
    picture = Image.fromarray(synthetic.paint(nuclei)).filter(ImageFilter.GaussianBlur(blur))
    slide = synthetic.write_slide(tmp_path / "a.tif", np.asarray(picture), mpp)
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        made = evseg.segment(
            slide, tmp_path / "a.zarr", model=model, region=shapely.box(0, 0, 9, 9)
        )
    with locked(made.path) as store:  # Blurred nuclei look large.
        store.array(layout.FAMILIARITY)[:] = np.float16(2)
    said = " ".join(made.warnings)
    assert ("is blurred" in said, "resolution is more likely" in said) == (
        is_blurred,
        not is_blurred,
    )
