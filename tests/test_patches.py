import shutil

import numpy as np
import pytest
import synthetic
from PIL import Image

from src_models.errors import EvsegError
from training.data.augmentation import optical_density
from training.data.cache import PatchCache
from training.data.crops import Crops, cut_out
from training.data.labels import IGNORED
from training.data.patch import Marks
from training.data.patches import load_patches
from training.data.sampling import patch_chances
from training.data.split import split_by_case
from training.recipe import Augmentation, Recipe, Sampling

KINDS = synthetic.layout(48, 64, [(0, 0, 48, 64)], [(8, 16, 32, 48)])
TRUTH = (KINDS == synthetic.TUMOR).astype(np.uint8)


def paletted(indices, *colours):
    image = Image.fromarray(indices)
    image.putpalette([value for colour in colours for value in colour])
    return image


def coloured(*colour):
    return Image.fromarray(TRUTH[..., None] * np.array(colour, np.uint8))


def add(folder, name, mask=None, mask_name=None):
    for kind in ("image", "mask"):
        (folder / kind).mkdir(parents=True, exist_ok=True)
    Image.fromarray(synthetic.paint(KINDS)).save(folder / "image" / name)
    (mask or Image.fromarray(TRUTH)).save(folder / "mask" / (mask_name or name))


def test_masks_of_every_kind_mean_the_same(tmp_path):
    masks = {
        "ones.png": Image.fromarray(TRUTH),
        "full.PNG": Image.fromarray(TRUTH * 255),
        "bits.tif": Image.fromarray(TRUTH > 0),
        "deep.png": Image.fromarray(TRUTH.astype(np.uint16) * 65535),
        "lossy.jpg": Image.fromarray(TRUTH * 255),
        "palette.png": paletted(TRUTH, (0, 0, 0), (255, 0, 0)),
        "reordered.png": paletted(1 - TRUTH, (255, 255, 255), (0, 0, 0)),
        "rgb-ones.png": coloured(1, 1, 1),
        "red.bmp": coloured(255, 0, 0),
        "clear.png": coloured(255, 0, 0, 255),
    }
    for name, mask in masks.items():
        add(tmp_path, f"{name.split('.')[0].upper()}.JPEG", mask, name)
    for litter in ("image/._ONES.JPEG", "image/Thumbs.db", "mask/.DS_Store"):
        (tmp_path / litter).write_bytes(b"litter")
    patches = load_patches(tmp_path, mpp=1)
    assert len(patches) == len(masks)
    for patch in patches:
        np.testing.assert_array_equal(patch.read()[1], TRUTH, patch.name)


@pytest.mark.parametrize(("values", "is_palette"), [("2", False), ([2], True), ("#00FF00", True)])
def test_several_classes_need_the_user_to_name_the_tumor(tmp_path, values, is_palette):
    mask = (
        paletted(KINDS, (0, 0, 0), (255, 0, 0), (0, 255, 0))
        if is_palette
        else Image.fromarray(KINDS)
    )
    add(tmp_path, "a.png", mask)
    with pytest.raises(EvsegError, match=r"several classes.*--tumor-values"):
        load_patches(tmp_path, mpp=1)
    np.testing.assert_array_equal(
        load_patches(tmp_path, mpp=1, tumor_values=values)[0].read()[1], TRUTH
    )
    with pytest.raises(EvsegError, match="no mask marks any tumor"):
        load_patches(tmp_path, mpp=1, tumor_values="7", need_tumor=False)


def test_classes_in_separate_masks_are_several_too(tmp_path):
    add(tmp_path, "a.png")
    add(tmp_path, "b.png", Image.fromarray(2 * TRUTH))
    with pytest.raises(EvsegError, match=r"several classes \(1, 2\)"):
        load_patches(tmp_path, mpp=1)


def test_cosas_as_downloaded(tmp_path):
    for folder in ("task1/colorectum", "task1/stomach", "task2/kfbio-400"):
        add(tmp_path / "COSAS24-TrainingSet" / folder, "a.png", coloured(255, 255, 255))
    for root in (
        tmp_path,
        tmp_path / "COSAS24-TrainingSet",
        tmp_path / "COSAS24-TrainingSet/task1",
    ):
        assert [patch.organ for patch in load_patches(root, mpp=0.5)] == ["colorectum", "stomach"]


@pytest.mark.parametrize("inner", ["", "lung"])
def test_training_and_test_sets_are_never_pooled(tmp_path, inner):
    for split in ("train", "test"):
        add(tmp_path / split / inner, "a.png")
    with pytest.raises(EvsegError, match=r"several data sets \(test, train\)"):
        load_patches(tmp_path, mpp=1)


def test_all_faults_are_listed_at_once(tmp_path):
    empty = Image.fromarray(0 * TRUTH)
    for name in ("fine.png", "lonely.png", "broken.png", "orphan.png"):
        add(tmp_path, name, empty)
    add(tmp_path, "small.png", empty.resize((9, 9)))
    (tmp_path / "mask/lonely.png").unlink()
    (tmp_path / "image/orphan.png").unlink()
    (tmp_path / "image/broken.png").write_bytes((tmp_path / "image/fine.png").read_bytes()[:300])
    with pytest.raises(EvsegError) as failure:
        load_patches(tmp_path)
    faults = [
        "lonely.png: has no mask",
        "orphan.png: has no image",
        "broken.png: is not a usable image",
    ]
    for fault in (*faults, "small.png: is 9 x 9", "no mask marks any tumor", "--mpp"):
        assert fault in str(failure.value)


@pytest.mark.parametrize(
    "table",
    [
        "image,case,mpp\nlung/image/a.png,Jürg,0.5\n",
        "\ufeffImage;Case;MPP\r\nlung\\image\\A.PNG;Jürg;0,5\r\n;;\r\n",
        "My patches\n\nmpp\t image \tcase\tnote\n0.5\ta.png\t Jürg\tfine\n",
        '"image", "case", "mpp",\n"./lung/image/a.png", "Jürg", "0,5",\n',
    ],
)
def test_the_table_as_people_save_it(tmp_path, table):
    add(tmp_path / "lung", "a.png")
    (tmp_path / "patches.csv").write_bytes(table.encode())
    for root in (tmp_path, tmp_path / "lung"):
        (patch,) = load_patches(root)
        assert (patch.organ, patch.case, patch.mpp) == ("lung", "Jürg", 0.5)
    assert load_patches(tmp_path, mpp=2)[0].mpp == 2


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        (b"image,mpp\na.png,fine", "line 2 has mpp 'fine'"),
        (b"image,mpp\na.png,0,5", "line 2 has more cells"),
        (b"image,mpp\nb.png,1", "has no row"),
        (b"image,mpp\na.png,1\na.png,2", "lines 2 and 3 disagree"),
        (b"image,case\na.png,J\xfcrg", "UTF-8"),
    ],
)
def test_a_faulty_table_names_its_cause(tmp_path, table, cause):
    add(tmp_path, "a.png")
    (tmp_path / "patches.csv").write_bytes(table)
    with pytest.raises(EvsegError, match=cause):
        load_patches(tmp_path)


@pytest.mark.parametrize("seed", range(5))
def test_validation_takes_whole_cases_and_leaves_every_organ(tmp_path, patches, seed):
    root = shutil.copytree(patches, tmp_path / "data")
    rng = np.random.default_rng(seed)
    rows = [
        f"{o}/image/{n}.png,case{rng.integers(8)}" for o in ("colon", "lung") for n in range(10)
    ]
    (root / "patches.csv").write_text("\n".join(["image,case", *rows]))
    training, validation = split_by_case(load_patches(root, mpp=1), 0.2)
    assert validation
    assert not {patch.case for patch in training} & {patch.case for patch in validation}
    assert {patch.organ for patch in training} == {"colon", "lung"}


def test_spellings_of_a_case_are_one_case_and_placeholders_are_none(tmp_path):
    cases = {"a": "Case 1", "b": "case\u00a01", "c": "NA"}
    for name in cases:
        add(tmp_path, f"{name}.png")
    rows = [f"{name}.png,{case}" for name, case in cases.items()]
    (tmp_path / "patches.csv").write_text("\n".join(["image,case", *rows]), "utf-8")
    assert [patch.case for patch in load_patches(tmp_path, mpp=1)] == ["Case 1", "Case 1", ""]


def test_eq_3_draws_organs_evenly(patches):
    uneven = load_patches(patches, mpp=1)[:12]
    np.testing.assert_allclose(patch_chances(uneven, Sampling()), [0.05] * 10 + [0.25] * 2)
    np.testing.assert_allclose(patch_chances(uneven, Sampling(organ_balance=0)), 1 / 12)


@pytest.mark.parametrize("seed", range(8))
def test_labels_stay_on_their_pixels_and_padding_is_ignored(seed):
    rng = np.random.default_rng(seed)
    angle = rng.uniform(-0.7, 0.7) * (seed % 2)
    image, labels = cut_out(synthetic.paint(KINDS), TRUTH, 56, angle, rng)
    assert labels.shape == (56, 56)
    assert (labels != IGNORED).sum() <= 48 * 56 + angle * angle * 999
    assert synthetic.iou((image[..., 0] < 156) & (labels != IGNORED), labels == 1) > 0.95


def test_emphasis_multiplies_the_chances_of_what_it_names(patches):
    loaded = load_patches(patches, mpp=2)
    chances = patch_chances(loaded, Sampling(emphasis={"Lung": 3}))
    assert chances[[patch.organ == "lung" for patch in loaded]].sum() == pytest.approx(0.75)
    with pytest.raises(EvsegError, match="'lungs'"):
        patch_chances(loaded, Sampling(emphasis={"lungs": 3}))


def test_a_left_out_patch_passes_its_chance_to_its_own_tissue(patches):
    loaded = load_patches(patches, mpp=2)
    usual, chances = (
        patch_chances(loaded, Sampling(leave_out=names)) for names in ((), (loaded[0].name,))
    )
    is_alike = np.array([patch.organ == loaded[0].organ for patch in loaded])
    assert (chances[0], chances[is_alike].sum()) == (0, pytest.approx(usual[is_alike].sum()))
    assert chances[~is_alike] == pytest.approx(usual[~is_alike])


def test_labels_follow_the_pixels_through_mosaics(patches):
    def batch(**augmentation):
        chances = Augmentation(photometric=0, **augmentation)
        recipe = Recipe(window=64, stride=48, augmentation=chances)
        fields, marks = PatchCache(load_patches(patches, mpp=2), 2), Marks({}, np.zeros(1, bool))
        crops = Crops(fields, recipe, recipe.all_stages()[0], 2, marks, 0)
        return crops.batch(0, 24)

    plain, mixed = batch(), batch(mosaic=1, nests=1)
    assert (plain.labels != mixed.labels).float().mean() > 0.03
    density = optical_density(mixed.images.numpy()).sum(-1)
    np.testing.assert_array_equal(density > 2.5, mixed.labels == 1)
