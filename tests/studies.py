"""A small cohort for the tests of reviewing and reporting."""

import csv
import json
import shutil

import synthetic

import napari_evseg as evseg
from src_models.evseg.atlas import PROJECTION
from src_models.evseg.bundle import ATLAS
from src_models.evseg.weights import read_tensors, write_tensors

NASTY = '=<img src=x onerror="document.title=42"></script>&amp;, é'
WIDTHS = {"anna": 120, "bert": 200, "cleo": 280}
"""How far the tumor reaches into each slide's 400 microns."""


def write_study(folder):
    """Three sound slides and one that is no picture, with a list of them."""
    for seed, (name, width) in enumerate(WIDTHS.items()):
        kinds = synthetic.layout(320, 400, [(0, 0, 320, 400)], [(0, 0, 320, width)])
        synthetic.write_slide(folder / f"{name}.tif", synthetic.paint(kinds, seed))
    (folder / "torn.svs").write_bytes(b"junk")
    rows = [("anna.tif", "P10", "A"), ("bert.tif", "P9", NASTY), ("cleo.tif", "P1", "A")]
    with (folder / "slides.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([("slide", "patient", "arm"), *rows, ("torn.svs", "P2", "B")])
    return folder / "slides.csv"


def segmented_study(folder, model):
    cohort = evseg.Cohort(folder / "results", slides=write_study(folder))
    assert sum(isinstance(event, evseg.SlideFinished) for event in cohort.run(model=model)) == 3
    return cohort


def unwarned(model, tmp_path_factory):
    """The tiny model's warnings depend on the CPU that trained it, and they reorder a gallery."""
    folder = tmp_path_factory.mktemp("unwarned") / "tiny"
    atlas = another_model(model, folder, knows_familiarity=False) / ATLAS
    tensors = read_tensors(atlas)[0]
    write_tensors({name: tensors[name] for name in PROJECTION}, atlas)
    return evseg.load_model(folder, device="cpu")


def another_model(model, folder, **changes):
    """It gives nearly the same masks, and counts as another model."""
    shutil.copytree(model.bundle.folder, folder)
    config = json.loads((folder / "config.json").read_text())
    config["architecture"]["recalibration_weight"] += 0.01
    (folder / "config.json").write_text(json.dumps(config | changes))
    return folder


def rows_by_name(cohort):
    return {row.slide.partition(".")[0]: row for row in cohort.rows()}


def read_table(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return {row["slide"].partition(".")[0]: row for row in csv.DictReader(file)}
