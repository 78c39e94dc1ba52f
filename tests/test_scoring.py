"""Scoring results against outlines, with neither a model nor a slide."""

import csv
import json
import subprocess
import sys
from xml.etree import ElementTree

import numpy as np
import pytest
import shapely
from known_masks import blob, known_result
from shapely import box

import napari_evseg as evseg
from napari_evseg.cohort.numbers import mask_state
from napari_evseg.exports.methods import model_sentences
from napari_evseg.measurements.agreement import Agreement, ScoredSlide
from napari_evseg.measurements.bed import in_pixels
from napari_evseg.measurements.scoring import Overlap, Score
from src_models.evseg.bundle import open_bundle

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
FRAME, TRUTH = box(0, 0, 2000, 1000), box(400, 0, 1400, 1000)


def outlines(path, *shapes):
    features = [
        {
            "type": "Feature",
            "geometry": shape.__geo_interface__,
            "properties": {"classification": {"name": name}} if name else {},
        }
        for shape, name in shapes
    ]
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps({"type": "FeatureCollection", "features": features}))
    return path


def slide(path, tumor=box(0, 0, 1000, 2000), **more):  # noqa: B008
    return known_result(path, (3200, 2000), tumor, box(0, 0, 2560, 2000), mpp=8, **more)


def triple(figures):
    return [figures[key] for key in ("dice", "sensitivity", "precision")]


@pytest.mark.parametrize("seed", range(2))
def test_scores_agree_with_shapely_within_the_outlines(tmp_path, seed):
    rng = np.random.default_rng(seed)
    found, truth, frame = (
        blob(rng, 1000, 1000, 600),
        blob(rng, 1200, 900, 500),
        blob(rng, 1300, 1000, 900),
    )
    result = slide(tmp_path / "a.zarr", found, pixel=(0.25, 0.4))
    shapes = ((truth, "Tumor"), (frame, ["Stroma", "Region*"][seed]))
    placed = [(in_pixels(shape, result.provenance.slide), name) for shape, name in shapes]
    overall = evseg.evaluate(result, outlines=outlines(tmp_path / "a.json", *placed))["overall"]
    found &= frame | truth
    both = 100 * (found & truth).area
    expected = 2 * both / (found.area + truth.area), both / truth.area, both / found.area
    assert triple(overall) == pytest.approx(expected, abs=0.3)
    assert overall["bias_mm2"] == pytest.approx((found.area - truth.area) / 1e6, abs=0.005)
    assert overall["intervals"]["dice"] is None


def test_the_score_follows_corrections_and_says_where_they_lie(tmp_path, cli):
    result = slide(tmp_path / "a.zarr")
    state = mask_state(result)
    file = outlines(tmp_path / "a.geojson", (TRUTH, "Tumor"), (FRAME, "Not tumor"))
    assert evseg.evaluate(result, outlines=file, save=False)["overall"]["dice"] == 60
    assert evseg.measure(result)["dice"] is None
    cli("evaluate", result.path, "--outlines", file)
    assert mask_state(result) == state

    result.editor.mark_area(box(0, 0, 400, 2000), "background", "")
    found = json.loads(cli("evaluate", result.path, "--json").stdout)
    assert [triple(found[key]) for key in ("overall", "uncorrected")] == [[75, 60, 100], [60] * 3]
    assert (found["overall"]["bias_percent"], found["marked_area_mm2"]) == (-40, 0.4)
    (mark,) = found["slides"][0]["marks"]
    assert mark["marked_as"] == "not tumor"
    assert box(0, 0, 400, 1000).contains(shapely.Point(mark["x"], mark["y"]))
    assert "You marked within the outlines of case.svs" in cli("evaluate", result.path).stdout
    numbers = evseg.measure(result)
    assert (numbers["dice"], numbers["uncorrected_dice"]) == (75, 60)
    percents = numbers["tumor_percent"], numbers["uncorrected_tumor_percent"]
    assert percents == pytest.approx((23.4, 39.1), abs=0.3)
    page = evseg.export(result, tmp_path / "a.html").read_text("utf-8")
    assert "Before correction, it had a Dice of 60.0%" in page


def test_tumor_alone_gives_no_precision_unless_the_rest_is_free_of_it(tmp_path):
    result, file = slide(tmp_path / "a.zarr"), outlines(tmp_path / "a.json", (TRUTH, "Tumor"))
    found = evseg.evaluate(result, outlines=file)
    assert triple(found["overall"]) == [None, 60, None]
    assert "--unannotated background" in found["warnings"][-1]
    with pytest.raises(evseg.EvsegError, match="how to read --outlines"):
        evseg.evaluate(result, unannotated="background")
    found = evseg.evaluate(result, outlines=file, unannotated="background")
    assert triple(found["overall"]) == [40, 60, 30]


def test_what_was_not_segmented_is_no_miss(tmp_path):
    result = slide(tmp_path / "a.zarr", pending=box(1000, 0, 3200, 2000))
    file = outlines(tmp_path / "a.json", (TRUTH, "Tumor"), (FRAME, "Stroma"))
    found = evseg.evaluate(result, outlines=file)
    assert triple(found["overall"]) == [75, 100, 60]
    assert "is not segmented" in found["warnings"][0]


def test_outlines_that_give_no_score_are_refused(tmp_path, cli):
    result = slide(tmp_path / "a.zarr")
    for shape, name, message in (
        (box(9000, 0, 9900, 900), "Tumor", "lie off the slide"),
        (box(2800, 0, 3100, 900), "Tumor", "miss the tissue"),
        (TRUTH, "DCIS", "not known whether these classes are tumor: DCIS"),
        (TRUTH, "", "neither tumor nor other tissue"),
    ):
        options = "--outlines", outlines(tmp_path / "b.json", (shape, name))
        said = cli(
            "evaluate", result.path, *options, "--unannotated", "background", status=1
        ).stderr
        assert "b.json" in said
        assert message in said
    assert "nothing was scored" in cli("evaluate", result.path, status=1).stderr
    assert "no result" in cli("evaluate", "none", "--outlines", tmp_path, status=1).stderr
    assert not result.read_log().lines
    assert all(text in cli("evaluate", "--help").stdout for text in ("--outlines", "--half"))


def test_intervals_are_over_patients():
    def scored(patients):
        slides = []
        for number, patient in enumerate(patients):
            overlap = Overlap(1, 0.3 * (number % 6), 0.1, 1)
            sizes = dict.fromkeys(("ignored_mm2", "unsegmented_mm2", "tumor_on_glass_mm2"), 0)
            overlaps = dict.fromkeys(("final", "uncorrected", "unmarked"), overlap)
            score = Score(**overlaps, **sizes, marks=(), is_taught=False)
            slides.append(ScoredSlide(str(number), patient, score))
        return Agreement(slides).pooled["final"]

    once, again, apart = scored("abcdef"), scored("abcdef" * 2 + "ABCDEF" * 2), scored([""] * 24)
    assert again["intervals"]["dice"] == pytest.approx(once["intervals"]["dice"])
    assert np.ptp(apart["intervals"]["dice"]) < 0.6 * np.ptp(once["intervals"]["dice"])
    assert scored("aabbccdd")["intervals"]["dice"] is None


def test_a_folder_is_scored_without_torch_and_its_report_quotes_that(tmp_path):
    folder, drawn, lines = tmp_path / "results", tmp_path / "drawn", ["slide,Patient_ID"]
    for name, patient in zip("abcd", ("P1", "P1", "P2", "P3"), strict=True):
        (file := tmp_path / f"{name}.svs").touch()
        slide(folder / f"{name}.ome.zarr", slide={"path": str(file), "fingerprint": name * 32})
        lines.append(f"{file.name},{patient}")
    (tmp_path / "list.csv").write_text("\n".join(lines))
    cohort = evseg.Cohort(folder, slides=tmp_path / "list.csv")
    for name in ("a.geojson", "B.svs.geojson", "z.geojson"):
        outlines(drawn / name, (TRUTH, "Tumor"), (FRAME, "Stroma"))
    outlines(drawn / "c.geojson", (box(9000, 0, 9900, 900), "Tumor"))
    code = "import sys; sys.modules['torch'] = None; from napari_evseg.cli import app; app()"
    arguments = "evaluate", folder, "--outlines", drawn, "--json", "--plot", tmp_path / "a.svg"
    ran = subprocess.run([sys.executable, "-c", code, *arguments], capture_output=True, text=True)
    assert ran.returncode == 3, ran.stderr
    found = json.loads(ran.stdout)
    assert [found["overall"][key] for key in ("dice", "slides", "patients")] == [60, 2, 1]
    for told in ("c.geojson: its shapes lie off", "no slide: 1 file (z.geojson)", "slide (d.svs)"):
        assert told in ran.stderr
    assert "b.svs" in ElementTree.parse(tmp_path / "a.svg").getroot().itertext()

    table = evseg.export(cohort, tmp_path / "out", formats=["none"]).read_text("utf-8-sig")
    assert [row["dice"] for row in csv.DictReader(table.splitlines())] == ["60.0", "60.0", "", ""]
    assert "2 slides of 1 patient, the final mask had a Dice of 60.0%" in cohort.methods()
    assert "Mask less outlines" in (tmp_path / "out/index.html").read_text("utf-8")


def test_the_methods_name_the_starters_encoder_and_data(tmp_path):
    model = slide(tmp_path / "a.zarr").provenance.model
    assert len(model_sentences(model)) == 1
    starter = model.model_copy(update={"fingerprint": open_bundle("starter").fingerprint})
    _, encoder, data = model_sentences(starter)
    assert "facebook/dinov2-small" in encoder
    assert "BRCA-M2C, BreCaHAD, EBHI-Seg" in data
