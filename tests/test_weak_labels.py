"""Fields with one label each, in tables and in class folders, and the split that is stored."""

import json
import shutil

import numpy as np
import pytest
import synthetic
import torch
from PIL import Image

from src_models.errors import EvsegError
from src_models.evseg.network.decoder import Prediction
from training.data.cache import PatchCache
from training.data.crops import Crops, cut_out, weak_areas
from training.data.labels import IGNORED, SOMEWHERE, Label
from training.data.patch import Marks
from training.data.patches import load_patches
from training.data.split import Split, read_split, split_by_case
from training.losses.segmentation import segmentation_loss, weak_targets
from training.recipe import Augmentation, Losses, Recipe


def write_field(path, has_tumor, seed=0, side=66):
    """Its tumor lies in the central third."""
    third = side // 3
    tumor = [(third, third, 2 * third, 2 * third)] * has_tumor
    path.parent.mkdir(parents=True, exist_ok=True)
    kinds = synthetic.layout(side, side, [(0, 0, side, side)], tumor)
    Image.fromarray(synthetic.paint(kinds, seed)).save(path)


def write_table(root, labels):
    for number, label in enumerate(labels):
        write_field(root / "image" / f"{number}.png", "no" not in label.lower(), number)
    rows = [f"{number}.png,{label}" for number, label in enumerate(labels)]
    (root / "patches.csv").write_text("\n".join(["image,label", *rows]))
    return root


def write_classes(root, cases=4):
    for case in range(cases):
        for number, name in enumerate(("Tumour", "benign")):
            for field in range(2):
                path = root / name / f"patient {case}" / f"{field}.png"
                write_field(path, not number, 4 * case + 2 * number + field, side=60)
    return root


def test_labels_as_people_type_them(tmp_path):
    typed = ["No Tumour", " tumor_somewhere", "Tumor in the center.", "non-tumor"]
    patches = load_patches(write_table(tmp_path, typed), mpp=2)
    expected = [Label.NO_TUMOR, Label.SOMEWHERE, Label.CENTRE, Label.NO_TUMOR]
    assert [patch.label for patch in patches] == expected
    benign, somewhere, centre = (patch.read()[1] for patch in patches[:3])
    assert (benign == 0).all()
    assert (somewhere == SOMEWHERE).all()
    assert (centre[22:44, 22:44] == SOMEWHERE).all()
    assert (centre == IGNORED).sum() == 66**2 - 22**2


def test_unknown_and_missing_labels_are_listed_with_their_lines(cli, tmp_path):
    data = write_table(tmp_path / "data", ["no tumor", "tumr", "", "mask", "tumor somewhere"])
    (data / "mask").mkdir()
    Image.new("L", (66, 66), 1).save(data / "mask" / "0.png")
    message = cli("train", data, "--out", tmp_path / "m", "--mpp", 2, status=1).stderr
    assert 'line 2: has the label "no tumor", but' in message
    assert "line 3: has the label 'tumr', which is not known" in message
    assert "line 4: 2.png has no mask and no label" in message
    assert "line 5: 3.png has no mask." in message
    assert not (tmp_path / "m").exists()


def test_a_label_column_of_the_users_own_beside_masks_is_left_alone(tmp_path, patches):
    root = shutil.copytree(patches / "lung", tmp_path / "lung")
    rows = [f"{number}.png,grade 2" for number in range(10)]
    (root / "patches.csv").write_text("\n".join(["image,label", *rows]))
    assert {patch.label for patch in load_patches(root, mpp=2)} == {Label.MASK}


def test_class_folders_give_labels_and_cases(tmp_path):
    write_classes(tmp_path / "breast")
    for root in (tmp_path, tmp_path / "breast"):
        patches = load_patches(root, mpp=2)
        assert len({patch.name for patch in patches}) == 16
        assert {(patch.organ, patch.case[:7]) for patch in patches} == {("breast", "patient")}
        assert all(patch.holds_tumor == ("Tumour" in patch.name) for patch in patches)
    write_field(tmp_path / "breast" / "stroma" / "a.png", False)
    write_field(tmp_path / "breast" / "loose.png", False)
    with pytest.raises(EvsegError, match=r"(?s)loose.png: is neither.*stroma: is neither"):
        load_patches(tmp_path, mpp=2)


def test_tumor_fields_alone_cannot_train_but_can_be_scored(tmp_path):
    write_field(tmp_path / "tumor" / "a.png", True)
    with pytest.raises(EvsegError, match="every field is labelled as holding tumor"):
        load_patches(tmp_path, mpp=2)
    assert len(load_patches(tmp_path, mpp=2, need_tumor=False)) == 1


def test_several_folders_keep_their_patches_apart(tmp_path, patches):
    twin = shutil.copytree(patches, tmp_path / "twin")
    loaded = load_patches([patches, twin, patches], mpp=2)
    assert len({patch.name for patch in loaded}) == len(loaded) == 40


def test_ignored_values_are_unlabelled_and_others_are_named(tmp_path, capsys):
    write_field(tmp_path / "image" / "a.png", True)
    (tmp_path / "mask").mkdir()
    mask = np.repeat(np.uint8([0, 1, 255]), 22 * 66).reshape(66, 66)
    Image.fromarray(mask).save(tmp_path / "mask" / "a.png")
    (patch,) = load_patches(tmp_path, mpp=2, ignore_values="255")
    assert (patch.labelled_pixels, patch.tumor_pixels) == (44 * 66, 22 * 66)
    load_patches(tmp_path, mpp=2, tumor_values="1")
    assert "--ignore-values" in capsys.readouterr().err


def test_a_photo_is_upright_like_its_mask(tmp_path):
    kinds = synthetic.layout(40, 60, [(0, 0, 40, 60)], [(0, 0, 20, 20)])
    for kind in ("image", "mask"):
        (tmp_path / kind).mkdir()
    exif = Image.Exif()
    exif[0x0112] = 6
    photo = Image.fromarray(np.rot90(synthetic.paint(kinds)))
    photo.save(tmp_path / "image" / "a.jpg", exif=exif)
    Image.fromarray(kinds == synthetic.TUMOR).save(tmp_path / "mask" / "a.png")
    picture, labels = load_patches(tmp_path, mpp=2)[0].read()
    assert synthetic.iou(np.asarray(picture)[..., 0] < 156, labels) > 0.95


def test_neighbouring_file_numbers_are_never_split(tmp_path):
    patches = load_patches(write_table(tmp_path, ["no tumor", "tumor somewhere"] * 20), mpp=2)
    _, validation = split_by_case(patches, 0.2)
    numbers = sorted(int(patch.files.image.stem) for patch in validation)
    assert numbers == list(range(numbers[0], numbers[0] + 10))


def test_a_parents_training_cases_never_reach_validation(tmp_path, patches, model):
    split = read_split(model.bundle)
    renamed = shutil.copytree(patches, tmp_path / "renamed")
    for path in list(renamed.glob("*/*/*.png")):
        path.rename(path.with_stem(f"new-{path.stem}"))
    loaded = load_patches(renamed, mpp=2)
    trained = {digest for group in split.training for digest in group.patches}
    assert trained & {patch.digest for patch in split_by_case(loaded, 0.4)[1]}
    training, validation = split_by_case(loaded, 0.4, split)
    assert validation
    assert not trained & {patch.digest for patch in validation}
    grandparent = Split.of(validation, [], Split.of(training, validation, split))
    assert split_by_case(loaded, 0.4, grandparent)[1] == []


def test_new_pictures_of_a_parents_case_stay_in_training(tmp_path):
    patches = load_patches(write_classes(tmp_path), mpp=2)
    parent = Split.of([p for p in patches if p.case != "patient 2"][::2], [], None)
    assert {patch.case for patch in split_by_case(patches, 0.5, parent)[1]} == {"patient 2"}


def test_only_the_likeliest_part_of_a_tumor_field_is_taken_for_tumor():
    labels = torch.full((2, 32, 32), SOMEWHERE, dtype=torch.uint8)
    labels[1] = 0
    targets = weak_targets(labels, weak_areas(labels), torch.arange(8.0).expand(2, 8, 8), 0.25)
    assert (targets.valid[0, 0] > 0).all(0).tolist() == [False] * 6 + [True] * 2
    assert targets.present.tolist() == [[False, True], [True, False]]


def test_no_loss_on_masks_reads_a_value_back_from_the_device():
    """A tensor on the device `meta` has no values, so any wait for one fails."""
    labels = torch.full((2, 32, 32), SOMEWHERE, dtype=torch.uint8)
    areas, masks = weak_areas(labels), torch.empty(2, 6, 8, 8, device="meta")
    targets = weak_targets(labels.to("meta"), areas, masks[:, 0], 0.25)
    prediction = Prediction(torch.empty(2, 6, 3, device="meta"), masks)
    for points in (0, 16):
        terms = segmentation_loss(prediction, targets, Losses(points=points))
        assert [term.shape for term in terms.values()] == [()] * 3


def test_tiled_fields_keep_their_own_areas(tmp_path):
    data = write_table(tmp_path, ["no tumor", "tumor in the centre"] * 2)
    chances = Augmentation(photometric=0, tiling=1, mosaic=0.5)
    recipe = Recipe(window=128, stride=96, augmentation=chances)
    fields, marks = PatchCache(load_patches(data, mpp=2), 2), Marks({}, np.zeros(1, bool))
    batch = Crops(fields, recipe, recipe.all_stages()[0], 2, marks, 0).batch(0, 16)
    is_area = (batch.labels >= SOMEWHERE) & (batch.labels != IGNORED)
    assert (batch.images[..., 0][is_area] < 156).all()
    assert not (batch.images[..., 0][batch.labels == 0] < 156).any()
    sizes = [
        labels[own].unique(return_counts=True)[1]
        for labels, own in zip(batch.labels, is_area, strict=True)
    ]
    assert max(map(len, sizes)) > 2
    assert 22**2 / 2 <= torch.cat(sizes).min() <= torch.cat(sizes).max() == 22**2


@pytest.mark.parametrize("seed", range(12))
def test_labels_stay_on_their_pixels_at_any_zoom(seed):
    rng = np.random.default_rng(seed)
    kinds = synthetic.random_layout(rng, int(rng.integers(40, 200)))
    zoom, angle = 2 ** rng.uniform(-1, 1), rng.uniform(-0.78, 0.78) * (seed % 2)
    truth = (kinds == synthetic.TUMOR).astype(np.uint8)
    image, labels = cut_out(synthetic.paint(kinds), truth, 64, angle, rng, zoom)
    assert image.shape == (64, 64, 3)
    assert ((image[..., 0] < 156) == labels)[labels != IGNORED].mean() > 0.97


def test_class_folders_alone_teach_an_outline(cli, tmp_path, recipe, patches):
    data, out = write_classes(tmp_path / "data"), tmp_path / "model"
    cli("train", data, "--out", out, "--recipe", recipe, "--steps", 40, "--mpp", 2)
    arguments = "evaluate", data, patches, "--model", out, "--mpp", 2
    summary = json.loads(cli(*arguments, "--json").stdout)
    assert summary["organs"]["data"]["miou"] is None
    assert summary["organs"]["data"]["fields"] == {
        "tumor": 8, "benign": 8, "found": 100, "clean": 100, "balanced": 100,
    }  # fmt: skip
    assert (summary["trained_on"], summary["overall"]["patches"]) == (12, 20)
    assert "Left clean" in (out / "README.md").read_text()
    assert json.loads(cli(*arguments, "--validation", 0.5, "--json").stdout)["trained_on"] == 0
