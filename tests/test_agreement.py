"""Every place that shows a number shows the same one, and the parts add up to the tissue."""

import csv
import json
import re
import shutil
from collections import Counter
from pathlib import Path
from queue import SimpleQueue

import numpy as np
import pytest
import shapely
from known_masks import blob, known_result

import napari_evseg as evseg
from napari_evseg.app.workspace.cohort import OpenCohort
from napari_evseg.app.workspace.on_screen import Choices
from napari_evseg.app.workspace.opening import summarise
from napari_evseg.app.workspace.workspace import Workspace
from napari_evseg.result.tissue import ALL_IGNORED
from src_models.support.release import SOFTWARE

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
CLASSES = "Stroma", "Lymphocytes", "Necrosis", "Fat", "Nerve"
NOT_STROMA = "Necrosis", "Fat"
SLIDE_KEYS = "tissue_area_mm2", "tumor_area_mm2", "tumor_percent"
BED_KEYS = "bed_area_mm2", "tumor_in_bed_percent", "tumor_stroma_ratio", "stroma_percent"


def same(value):
    return pytest.approx(value, abs=1e-5)


def rows_of(path):
    return list(csv.DictReader(path.read_text("utf-8-sig").splitlines()))


def table_row(result, **options):
    folder = result.path.parent
    return rows_of(evseg.export(evseg.Cohort(folder), folder.parent / "table.csv", **options))[0]


def page_text(result, **options):
    page = evseg.export(result, result.path.parents[1] / "page.html", **options)
    return " ".join(re.sub(r"<[^>]*>", " ", page.read_text("utf-8")).split())


@pytest.fixture
def case(tmp_path, result):
    """A result that is alone in its folder, which is thus a cohort."""
    return evseg.open_result(shutil.copytree(result.path, tmp_path / "study/case.ome.zarr"))


def change_at_random(rng, result, action):
    # Shapes lie around the first section, so they cover tumor, stroma and glass.
    shape = blob(rng, rng.uniform(100, 620), rng.uniform(80, 540), rng.uniform(30, 120))
    if action == "class":
        result.editor.mark_area(shape, "background", "polygon", str(rng.choice(CLASSES)))
    elif action == "teach":
        evseg.teach(result)
    elif action == "threshold":
        result.set_threshold(round(rng.uniform(0.1, 0.9), 2))
    elif action == "undo":
        result.editor.undo()
    else:
        result.editor.mark_area(shape, action, "polygon")
    result.refresh()


def check_parts_add_up(found):
    for areas in (
        found,
        *(found[key] for key in ("bed", "centre", "inner_margin", "outer_margin")),
    ):
        if areas["class_areas_mm2"] and areas["tissue_area_mm2"] is not None:
            parts = areas["tumor_area_mm2"] + sum(areas["class_areas_mm2"].values())
            assert parts == same(areas["tissue_area_mm2"])
    if (bed := found["bed"])["tissue_area_mm2"]:
        left_out = sum(bed["class_areas_mm2"].get(name, 0) for name in NOT_STROMA)
        both = bed["tissue_area_mm2"] - left_out
        expected = 100 * (both - bed["tumor_area_mm2"]) / both
        assert found["stroma_percent"] == pytest.approx(expected, abs=0.01)


def check_all_agree(result, out):
    slide = result.provenance.slide
    whole = shapely.box(0, 0, slide.width + 1, slide.height + 1)
    found = evseg.measure(result, within=whole, out=out / "rows.csv")
    check_parts_add_up(found)
    tissue, tumor, percent = (found[key] for key in SLIDE_KEYS)
    classes = found["class_areas_mm2"]

    assert (result.tissue_area_mm2, result.tumor_area_mm2) == same((tissue, tumor))
    header = re.findall(r"\d+\.\d+", summarise(result).areas)
    for shown, value, unit in zip(header, (tissue, tumor, percent), (1e-2, 1e-3, 0.1), strict=True):
        assert float(shown) == pytest.approx(value, abs=0.51 * unit)
    assert (result.classes.areas_mm2 if classes else {"Tumor": tumor}) == same(
        classes | {"Tumor": tumor}
    )

    row, (of_slide, *_, of_outline) = table_row(result), rows_of(out / "rows.csv")
    columns = {f"class_{name.lower()}_area_mm2": area for name, area in classes.items()}
    columns |= {key: found[key] for key in SLIDE_KEYS}
    for cells in (row, of_slide, of_outline):
        assert {key: float(cells[key]) for key in columns} == same(columns)
    assert [float(row[key]) if row[key] else None for key in BED_KEYS] == [
        found[key] for key in BED_KEYS
    ]

    page = page_text(result)
    assert f"{header[1]} mm² tumor {result.tissue_area_mm2:.3f} mm² segmented tissue" in page
    assert f"{header[2]}% of that tissue" in page
    assert f"Slide {result.tissue_area_mm2:.3f} {header[1]} {header[2]}" in page

    shapes = json.loads(
        evseg.export(result, out / "a.geojson", include="classes,tissue").read_text()
    )
    traced = Counter()
    for one in shapes["features"]:
        area_mm2 = shapely.geometry.shape(one["geometry"]).area * slide.mpp**2 / 1e6
        traced[one["properties"]["classification"]["name"]] += area_mm2
    assert {name: traced[name] for name in ("Tumor", *classes)} == same(classes | {"Tumor": tumor})
    assert traced["Tissue"] == same(tissue)
    regions = rows_of(evseg.export(result, out / "regions.csv"))
    assert sum(float(one["area_mm2"] or 0) for one in regions) == same(tumor)


@pytest.mark.parametrize("seed", range(3))
def test_all_numbers_agree_after_any_marks_lessons_thresholds_and_undos(case, tmp_path, seed):
    rng = np.random.default_rng(seed)
    case.editor.mark_area(shapely.box(280, 240, 360, 320), "tumor", "polygon")
    actions = [*["class"] * 4, "tumor", "background", "ignore", "teach", "threshold", "undo"]
    for done, action in enumerate(rng.permutation(actions).tolist()):
        change_at_random(rng, case, action)
        assert case.tissue_area_mm2  # So that a count which is kept too long would show.
        if done % 3 == 0:
            check_all_agree(case, tmp_path)

    other = round(rng.uniform(0.05, 0.95), 2)
    row, page = table_row(case, threshold=other), page_text(case, threshold=other)
    case.set_threshold(other)
    stored = table_row(case)
    assert {key: row[key] for key in row if "suspect" not in key} == {
        key: stored[key] for key in row if "suspect" not in key
    }
    assert page == page_text(case)


@pytest.fixture
def gland(tmp_path):
    """Tumor of 1 mm² around a lumen that is glass to the tissue map, and a speck of tumor."""
    tumor = shapely.box(256, 256, 1256, 1256) | shapely.box(1500, 1500, 1540, 1540)
    tissue = shapely.box(0, 0, 1600, 1600) - shapely.box(512, 512, 1024, 1024)
    return known_result(tmp_path / "study/a.ome.zarr", (1600, 1600), tumor, tissue, mpp=4)


def test_a_threshold_on_export_moves_the_tissue_with_the_tumor(gland):
    gland.set_threshold(0.9)
    row = table_row(gland, threshold=0.5)
    assert row["message"] == ""
    assert (row["tissue_area_mm2"], row["tumor_area_mm2"]) == ("2.56", "1.0016")
    gland.set_threshold(0.5)
    unsure = table_row(gland, threshold=0.7)["message"]
    assert (table_row(gland)["message"], "The model is unsure" in unsure) == ("", True)


def test_a_class_outline_that_spans_a_lumen_counts_only_tissue(gland):
    gland.editor.mark_area(shapely.box(400, 400, 1100, 1100), "background", "polygon", "Stroma")
    found = evseg.measure(gland)
    check_parts_add_up(found)
    assert found["class_areas_mm2"]["Stroma"] == pytest.approx(0.49 - 0.512**2, abs=0.003)


def test_regions_too_small_to_export_become_other(gland):
    gland.editor.mark_area(shapely.box(0, 0, 100, 100), "background", "polygon", "Fat")
    row = table_row(gland, min_area=0.01)
    parts = "tumor_area_mm2", "class_fat_area_mm2", "class_other_area_mm2", "tissue_area_mm2"
    assert [float(row[key]) for key in parts] == [1, 0.01, 1.55, 2.56]
    assert "Slide 2.560 1.000 39.1 1.550 0.010" in page_text(gland, min_area=0.01)


def test_the_panels_table_is_the_gallerys_whatever_smallest_region_it_remembers(gland, tmp_path):
    def settle():
        while not posted.empty() or workspace.tasks.is_running():
            posted.get(timeout=120)()

    posted = SimpleQueue()
    workspace = Workspace(posted.put, Choices(tmp_path, min_area_mm2=0.01))
    cohort = OpenCohort(workspace)
    cohort.open(gland.path.parent)
    settle()
    cohort.jobs.export(tmp_path / "out", ["none"])
    settle()
    workspace.close()
    (card,), (row,) = cohort.cards.by_key.values(), rows_of(tmp_path / "out/cohort.csv")
    assert float(row["tumor_area_mm2"]) == card.row.tumor_area_mm2 == 1.0016


@pytest.mark.parametrize(("archive", "version"), [("format-1", "0.1.0"), ("format-2", "0.2.0")])
def test_methods_tell_the_releases_apart(tmp_path, archive, version):
    shutil.unpack_archive(Path(__file__).with_name("stored") / f"{archive}.zip", tmp_path / "old")
    page = page_text(evseg.open_result(tmp_path / "old/case.ome.zarr"))
    assert f"image with napari-evseg {version}, using" in page
    assert f"Areas were measured with {SOFTWARE}." in page


def test_a_slide_that_is_all_ignored_says_so_everywhere(gland, cli):
    gland.editor.mark_area(shapely.box(0, 0, 1600, 1600), "ignore", "polygon")
    gland.refresh()
    row, printed = table_row(gland), cli("measure", gland.path).stdout
    for text in (summarise(gland).areas, printed, row["message"], page_text(gland)):
        assert ALL_IGNORED in text
        assert "Nothing has been segmented" not in text
    assert (row["tissue_area_mm2"], row["tumor_percent"]) == ("", "")
