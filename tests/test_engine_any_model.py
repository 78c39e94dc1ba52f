"""The engine and the result, with models that are not ours and with an encoder's features."""

import shutil
from dataclasses import replace

import foreign
import numpy as np
import pytest
import shapely
import synthetic
from harming import harm_each_file
from reading import with_readings
from validators import assert_valid_ome_zarr

import napari_evseg as evseg
from napari_evseg.engine.choosing import model_for
from napari_evseg.engine.run import run_engine
from napari_evseg.result import pyramids
from napari_evseg.result.errors import NoEvidence
from napari_evseg.result.records.lesson import Lesson, Teaching
from napari_evseg.teaching.aids import find_similar
from napari_evseg.teaching.steps import apply_lesson
from src_models.interface import ModelSource, load_model, request_model
from src_models.spec import FeatureSpec, ModelSpec, Prediction
from src_models.windows import Box

TUMOR, OTHER, STROMA = 1, 2, 3
IN_TUMOR, IN_STROMA, ON_GLASS = (140, 160), (230, 70), (300, 400)  # Rows and columns of the mask


class Colours:
    """`foreign.OwnModel` with any spec. Its features are the colours that it sees."""

    def __init__(self, **changes):
        own = {"name": "colours", "fingerprint": "1", "classes": foreign.CLASSES, "window": 64}
        self.spec = ModelSpec(**own | {"mpp": synthetic.MPP} | changes)

    def segment(self, windows):
        def pooled(planes, side):
            step = self.spec.window // side
            return planes.reshape(*planes.shape[:2], side, step, side, step).mean((3, 5))

        prediction = Prediction(pooled(foreign.probabilities_of(windows), self.spec.output_side))
        if not self.spec.features:
            return prediction
        colours = pooled(np.moveaxis(windows, 3, 1) / 50, self.spec.features.side)
        features = np.moveaxis(colours - colours.mean(1, keepdims=True), 1, 3)
        features[..., 0] += colours.mean(1) - 3
        return replace(prediction, features=np.pad(features, [(0, 0)] * 3 + [(0, 61)]))


def segment(slide, out, model, **options):
    with evseg.open_slide(slide) as opened:
        list(run_engine(opened, out, model, **options))
    return evseg.open_result(out)


def pixels_of(result):
    layers = result.probability, result.mask, result.coverage, result.classes.levels
    return [np.asarray(level).tobytes() for layer in layers for level in layer]


def classes_at(result, *places):
    return [int(result.classes.read(Box.cell(*place))[0, 0]) for place in places]


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out.ome.zarr"


@pytest.fixture
def foreign_copy(out, foreign_result):
    return evseg.open_result(shutil.copytree(foreign_result.path, out))


@pytest.fixture(scope="module")
def small_slide(tmp_path_factory):
    kinds = synthetic.layout(260, 390, [(0, 0, 260, 390)], [(40, 40, 160, 160)])
    return synthetic.write_slide(tmp_path_factory.mktemp("small") / "a.tif", synthetic.paint(kinds))


def test_a_models_classes_become_the_results(foreign_result, kinds):
    result, truth = foreign_result, kinds[:1000:2, :1402:2]
    codes = np.asarray(result.classes.levels[0])
    assert [kind.name for kind in result.classes.legend] == ["Tumor", "Other", "Stroma"]
    assert synthetic.iou(codes == TUMOR, truth == synthetic.TUMOR) > 0.97
    assert synthetic.iou(codes == STROMA, truth == synthetic.STROMA) > 0.95
    np.testing.assert_array_equal(codes == TUMOR, result.mask[0])
    assert sum(result.classes.areas_mm2.values()) == pytest.approx(result.tissue_area_mm2)
    assert result.mask_at().composer.compose(Box.cell(115, 35), level=1).classes == STROMA
    assert (result.status, result.warnings, result.lesson) == ("complete", [], None)
    assert_valid_ome_zarr(result.path)


def test_what_a_model_does_not_give_is_absent(foreign_result):
    result, regions = foreign_result, foreign_result.regions()
    assert (result.features, result.unfamiliarity, result.evidence.places()) == (None, None, None)
    assert not (result.path / "evseg/bank").exists()
    assert (len(regions), regions.has_evidence, regions.warns.any()) == (2, False, False)
    assert (regions[0].margin, regions[0].positive, regions[0].warning) == (None, [], None)
    assert regions[0].doubt == pytest.approx(1 - regions[0].probability, abs=1e-3)
    for ask in (result.evidence.scorer, lambda: regions.scorer):
        with pytest.raises(NoEvidence, match="has no evidence, since own gives none"):
            ask()


@pytest.mark.parametrize(
    "sizes",
    [
        {"window": 35, "stride": 35, "output_side": 1},
        {"window": 90, "stride": 41, "output_side": 18},
    ],
    ids=["one answer a patch", "a coarse grid"],
)
def test_a_region_a_stop_and_any_order_give_the_same_for_any_window(
    tmp_path, slide_path, out, sizes, monkeypatch
):
    monkeypatch.setattr(pyramids, "CHUNK", 256)
    path = shutil.copy(slide_path, tmp_path / "bad.tif")
    synthetic.spoil_tile(path, 0)
    model, rng = load_model(Colours(**sizes)), np.random.default_rng(0)
    whole = segment(path, tmp_path / "whole.zarr", model)
    assert classes_at(whole, IN_TUMOR, IN_STROMA, ON_GLASS) == [TUMOR, STROMA, 0]
    assert (np.asarray(whole.coverage[0])[40:128, 40:128] == pyramids.UNREADABLE).all()

    assert not segment(path, out, model, region=shapely.box(300, 300, 420, 330)).finished
    events = run_engine(evseg.open_slide(path), out, model, view=lambda: None)
    next(event for event in events if event.mask_changed and event.seconds_left is not None)
    events.close()

    def wandering_view():
        return Box.cell(*rng.integers(10, size=2).tolist()).scaled(130)

    again = segment(path, out, model, readers=6, view=wandering_view)
    assert pixels_of(again) == pixels_of(whole)
    assert again.derivation == whole.derivation


def test_marks_and_a_lesson_lie_on_top_of_the_models_classes(slide_path, out):
    model = load_model(Colours(features=FeatureSpec(identity="colours", side=8)))
    result = segment(slide_path, out, model)
    result.editor.mark_area(shapely.box(120, 440, 160, 480), "tumor", "brush")
    result.refresh()
    assert classes_at(result, IN_TUMOR, IN_STROMA) == [TUMOR, TUMOR]
    result.editor.undo()
    result.editor.mark_area(shapely.box(220, 180, 300, 260), "background", "brush", "Necrosis")
    result.refresh()
    assert classes_at(result, (110, 130), IN_TUMOR, IN_STROMA) == [5, TUMOR, STROMA]
    result.editor.set_teaching(Teaching(lesson=Lesson.empty(result.provenance.model), learns=True))
    result.set_threshold(0.99)
    assert classes_at(result, IN_TUMOR, IN_STROMA) == [5, STROMA]


def test_what_all_features_share_does_not_make_all_tissue_look_alike(slide_path, out):
    class Offset(Colours):
        def segment(self, windows):
            prediction = super().segment(windows)
            prediction.features[..., -1] = 3
            return prediction

    model = load_model(Offset(features=FeatureSpec(identity="offset", side=8)))
    result = segment(slide_path, out, model)
    similar = find_similar(result, result.frame.centre_of(*IN_TUMOR))
    assert similar.area_mm2 == pytest.approx(result.tumor_area_mm2, rel=0.2)


def test_another_tumor_class_is_another_result(slide_path, foreign_copy):
    model = load_model(foreign.OwnModel(), tumor_class="stroma")
    with pytest.raises(evseg.EvsegError, match=r"another tumor class \(tumor\).*--overwrite"):
        segment(slide_path, foreign_copy.path, model)
    result = segment(slide_path, foreign_copy.path, model, overwrite=True)
    names = {kind.code: kind.name for kind in result.classes.legend}
    found = [names[code] for code in classes_at(result, IN_STROMA, IN_TUMOR)]
    assert found == ["Tumor", "Tumor (not counted)"]
    np.testing.assert_array_equal(np.asarray(result.classes.levels[0]) == TUMOR, result.mask[0])


def test_independent_classes_may_all_be_absent(small_slide, out):
    class Faint(Colours):
        def segment(self, windows):
            return Prediction(super().segment(windows).probabilities * 0.4)

    result = segment(small_slide, out, load_model(Faint(exclusive=False)))
    assert result.classes.areas_mm2["Other"] == pytest.approx(result.tissue_area_mm2)


def test_only_the_models_outputs_and_the_tissue_map_cannot_be_made_again(
    tmp_path, small_slide, out
):
    result = segment(small_slide, out, load_model(foreign.OwnModel()))
    result.editor.mark_area(shapely.box(200, 60, 240, 90), "background", "brush", "Fat")
    result.refresh()
    before = pixels_of(result)
    incomplete = harm_each_file(out, tmp_path, seed=1)
    assert not [name for name in incomplete if name.startswith(("evseg/classes", "labels/classes"))]
    for name in ("evseg/inventory.json", "evseg/classes/0/0/0", "labels/classes/0/0/0"):
        (out / name).unlink()
    assert pixels_of(evseg.open_result(out)) == before


def test_a_result_goes_on_with_its_tumor_class_and_its_features(tmp_path, small_slide, out):
    path, unnamed = foreign.write_onnx(tmp_path / "net.onnx"), request_model(ModelSource())
    made = segment(small_slide, out, load_model(path, tumor_class="stroma")).provenance.model
    request, _ = model_for(unnamed, out, overwrite=False)
    assert (request.source, request.describe().fingerprint) == (made.as_source, made.fingerprint)
    assert model_for(unnamed, out, overwrite=True)[0].source == ModelSource(location="starter")
    changed, _ = model_for(request_model(ModelSource(), features="uni"), out, overwrite=True)
    assert changed.source == made.as_source.model_copy(update={"features": "uni"})
    path.unlink()
    with pytest.raises(evseg.EvsegError, match=r"no longer at .*net\.onnx"):
        model_for(unnamed, out, overwrite=False)


def test_an_encoder_changes_the_features_and_nothing_else(tmp_path, small_slide, model, encoders):
    wrapped = load_model(model, features=f"{encoders['encoder']}@1.5")
    seen, infer = [], wrapped.infer
    wrapped.infer = lambda *reads: (seen.append(reads), infer(*reads))[1]
    plain = segment(small_slide, tmp_path / "plain.zarr", model, threshold=0.6)
    plain.editor.mark_area(shapely.box(60, 60, 120, 120), "tumor", "brush")
    plain.editor.set_teaching(Teaching(lesson=Lesson.empty(plain.provenance.model), learns=True))
    with pytest.raises(evseg.EvsegError, match=r"other features \(no encoder\)"):
        segment(small_slide, plain.path, wrapped)

    result = segment(small_slide, tmp_path / "encoded.zarr", wrapped, corrections=plain.path)
    for windows, detail in seen:  # Both reads show the same place, also where they overhang.
        assert detail.shape[1] == wrapped.spec.detail_side > 64
        np.testing.assert_allclose(windows.mean((1, 2)), detail.mean((1, 2)), atol=3)
    np.testing.assert_allclose(result.probability[0], plain.probability[0], atol=1)
    made = result.provenance.model
    assert made.feature_identity == wrapped.spec.features.identity
    assert made.feature_identity != plain.provenance.model.feature_identity
    assert result.features.read().present.all()
    assert (result.threshold, len(result.read_log().active), result.lesson) == (0.6, 1, None)
    with pytest.raises(evseg.EvsegError, match="lesson"):
        apply_lesson(result, plain.learner.lesson())

    with_readings(plain.path)
    assert result.evidence.places(plain.evidence.scorer()) is None
    assert (result.regions().fit, result.regions()[0].margin is None) == (None, False)
