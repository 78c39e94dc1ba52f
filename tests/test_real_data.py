"""Real slides and patches, with the starter model."""

import re

import numpy as np
import pytest
import shapely
import skimage.data
import synthetic
from validators import assert_valid_ome_zarr

import napari_evseg as evseg
from napari_evseg.annotations.contents import Frame
from napari_evseg.annotations.files import read_annotation_file
from napari_evseg.result.records.windows import State
from napari_evseg.slides import sample
from napari_evseg.slides.readers.tiff import TiffSlideReader
from napari_evseg.slides.readers.tiff_layout import inspect_tiff
from napari_evseg.slides.tissue import INK
from src_models.evseg.bundle import open_bundle
from src_models.evseg.inference.eight_bits import read_calibration
from src_models.windows import Box
from training.data.patches import load_patches
from training.evidence.claims import patch_key, read_claims, read_marks
from training.evidence.measures import STARTER_MARKS

MASS, FAT = shapely.box(1400, 6700, 2884, 8184), shapely.box(5500, 6500, 6000, 7000)


@pytest.fixture(scope="module")
def starter(real_data):
    return evseg.load_model()


@pytest.fixture
def slides(real_data):
    return real_data / "slides"


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("starter-1", [-0.028, 0.036, 0.0148, -0.0607]),
        ("starter-2", [-0.0142, 0.0544, 0.0381, 0.0188]),
        ("starter", [-0.0371, 0.1111, -0.0095, 0.0015]),
    ],
)
def test_a_starter_gives_the_output_that_it_gave_when_it_was_trained(name, expected):
    """A change in transformers, or in our head, must not change a stored model."""
    window = np.random.default_rng(0).integers(256, size=(1, 56, 56, 3), dtype=np.uint8)
    exact = evseg.load_model(name, device="cpu", precision="fp32")
    (output,) = exact.infer(window.repeat(4, 1).repeat(4, 2))
    np.testing.assert_allclose(output["vectors"][-1, :4], expected, atol=2e-3)


def test_the_starter_may_run_in_eight_bits():
    """Without them it is half as fast."""
    assert read_calibration(open_bundle("starter")).trial.passed


@pytest.fixture(scope="module")
def of_sample(tmp_path_factory, real_data, starter):
    out, slide = (
        tmp_path_factory.mktemp("sample") / "a.ome.zarr",
        real_data / "slides" / sample.NAME,
    )
    return evseg.segment(slide, out, model=starter, mpp=sample.MPP, region=MASS | FAT)


def tumor_share(result, box):
    return result.mask[0][result.frame.box_of(box.bounds).slices].mean().compute()


@pytest.mark.xdist_group("sample")
def test_the_sample_has_tumor_in_its_mass_and_none_in_its_fat(of_sample):
    assert_valid_ome_zarr(of_sample.path)
    assert tumor_share(of_sample, MASS) > 0.55
    assert tumor_share(of_sample, FAT) < 0.05
    tissue = of_sample._store.read("evseg/tissue") > 0
    assert 0.3 < tissue.mean() < 0.5  # The rest is tinted glass.


@pytest.mark.parametrize(
    ("name", "mpp"),
    [
        ("CMU-1-Small-Region.svs", 0.499),
        ("dicom-cmu1-jpeg", 0.499),
        ("CMU-1-Small-Region.ome.zarr", 0.499),
        ("CMU-1-Small-Region.jpeg.tiff", None),
        ("panimg-valid_tiff.tif", None),
        ("TCGA-CR-7395-01A-01-TS1.svs", None),
        ("bfconvert-jpeg.ome.tiff", None),
        (sample.NAME, None),
    ],
)
def test_slides_open_with_their_resolution_or_none(slides, name, mpp):
    with evseg.open_slide(slides / name) as slide:
        assert slide.mpp == (mpp and pytest.approx(mpp, rel=1e-3))
        assert slide.levels[0][-8:, -8:].compute().shape == (8, 8, 3)


def test_svs_dicom_and_ome_zarr_give_the_same_mask(tmp_path, slides, starter):
    names = "CMU-1-Small-Region.svs", "dicom-cmu1-jpeg", "CMU-1-Small-Region.ome.zarr"
    area = shapely.box(900, 700, 1500, 1300)
    first, *others = (
        evseg.segment(slides / name, tmp_path / f"{n}.zarr", model=starter, region=area)
        for n, name in enumerate(names)
    )
    for other in others:
        assert (other.mask[0] != first.mask[0]).mean().compute() < 0.005
        assert (other.coverage[0] == first.coverage[0]).all().compute()


def test_jpeg_2000_has_the_same_colours_through_both_libraries(slides):
    path = slides / "TCGA-CR-7395-01A-01-TS1.svs"
    box = Box(512, 512, 1024, 1024)
    theirs = TiffSlideReader(path, inspect_tiff(path)).read(0, box)
    assert np.abs(evseg.open_slide(path).tiles.read(0, box).astype(int) - theirs).mean() < 2


@pytest.mark.parametrize("name", ["tcga-green-pen.png", "tcga-red-pen.png"])
def test_real_ink_is_found_and_is_never_tumor(tmp_path, slides, starter, name):
    result = evseg.segment(slides / name, tmp_path / "a.zarr", model=starter, mpp=2)
    is_ink = result.tissue.kinds(result.grid.image) == INK
    assert is_ink.any()
    assert not result.mask[0].compute()[is_ink].any()


@pytest.mark.parametrize("mpp", [0.5, 1])
def test_an_immunostain_is_unfamiliar_tissue_and_not_glass(tmp_path, starter, mpp):
    slide = synthetic.write_slide(tmp_path / "a.tif", skimage.data.immunohistochemistry(), mpp)
    with pytest.warns(UserWarning, match="unfamiliar|nuclei"):
        result = evseg.segment(slide, tmp_path / "a.zarr", model=starter)
    assert result.tissue_area_mm2 > 0.5 * (0.512 * mpp) ** 2
    assert result.unfamiliar_percent > 50


def test_every_real_annotation_file_gives_valid_areas(real_data):
    for file in (real_data / "annotations").iterdir():
        areas = [found.area for found in read_annotation_file(file, Frame()).annotations]
        assert areas
        assert shapely.is_valid(areas).all()


@pytest.mark.parametrize("name", ["test3-DAPI-2-(387).ndpi", "panimg-no_dzi.tif"])
def test_what_is_not_h_and_e_is_refused(tmp_path, slides, starter, name):
    with pytest.raises(evseg.EvsegError, match="not H&E"):
        evseg.segment(slides / name, tmp_path / "a.zarr", model=starter)
    assert not list(tmp_path.iterdir())


def test_few_windows_are_run_on_a_slide_that_is_nearly_all_glass(tmp_path, slides, starter):
    result = evseg.segment(slides / "luna-1065626.svs", tmp_path / "a.zarr", model=starter)
    assert 0 < (result._store.read_states() == State.RUN).mean() < 0.15


def test_every_mark_names_a_training_patch(real_data, starter):
    patches = load_patches([real_data / kind / "train" for kind in ("patches", "fields")])
    names = {patch_key(patch.name) for patch in patches}
    claims = read_claims(STARTER_MARKS, starter.bank)
    marked = {patch_key(claim.subject.patch) for claim in claims} - {""} - names
    lists = [STARTER_MARKS.with_name(name).read_text() for name in ("benign.csv", "tumor.csv")]
    slides = re.findall(r"slides/(.+?)\.tif", "".join(lists))
    assert {name.rsplit("_", 2)[0] for name in marked} <= {patch_key(f"marked/{s}") for s in slides}
    held_out = read_claims(STARTER_MARKS.with_name("held-out-marks.jsonl"), starter.bank)
    tested = {patch_key(claim.subject.patch) for claim in held_out}
    assert not tested & names
    assert not {name.rsplit("_", 2)[0] for name in tested} & {n.rsplit("_", 2)[0] for n in marked}
    assert read_marks(STARTER_MARKS, starter.bank, patches).known.all()
