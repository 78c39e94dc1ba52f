"""Pack what today's code stores. Run it for each new format. Never replace a released archive.

python tests/stored/make.py tests/stored/format-3.zip

An archive of the same name in `additions` holds what that release stored and its own archive
lacks. It was made by that release's code too.
"""

import contextlib
import json
import shutil
import sys
import tempfile
from pathlib import Path

import shapely

import napari_evseg as evseg
from napari_evseg.result.records.corrections import Change

sys.path.insert(0, str(Path(__file__).parents[1]))
import synthetic
from known_masks import change_bed
from reading import with_readings


def make(folder):
    encoders = synthetic.write_encoders(folder)
    recipe = synthetic.write_recipe(folder / "recipe.toml", encoders, mosaic=0.5)
    patches = synthetic.write_patches(folder / "patches")
    model = evseg.train(patches, folder / "model", recipe=recipe, mpp=2, device="cpu")
    shutil.copy(folder / "model/evidence.json", folder / "bank.json")
    kinds = synthetic.layout(300, 400, [(20, 20, 280, 380)], [(60, 60, 200, 200)])
    slide = synthetic.write_slide(folder / "case.tif", synthetic.paint(kinds), compression="jpeg")
    exact = evseg.load_model(model.bundle.folder, device="cpu", precision="fp32")
    result = evseg.segment(slide, folder / "case.ome.zarr", model=exact)
    evseg.segment(slide, folder / "begun.ome.zarr", model=exact, region=shapely.box(0, 0, 90, 90))
    for left, verdict in ((250, "tumor"), (100, "background"), (320, "ignore")):
        result.editor.mark_area(shapely.box(left, 100, left + 30, 140), verdict, "polygon")
    result.editor.mark_area(shapely.box(330, 130, 350, 140), "erased", "eraser")
    result.editor.mark_area(shapely.box(30, 100, 60, 140), "tumor", "polygon")
    result.editor.undo()
    result.refresh()
    change_bed(result.path, outline=shapely.box(50, 50, 210, 210), source="edited", gap_um=300)
    evseg.export(result, folder / "case.geojson")
    regions = [
        {"area_mm2": one.area_mm2, "margin": one.margin, "positive": one.positive[:1]}
        for one in result.regions()
    ]
    make_lesson(folder, exact)
    make_calibrated(folder, exact)
    make_counted(folder, exact)
    make_cohort(folder, exact)
    (folder / "expected.json").write_text(json.dumps(regions))

    for unneeded in (patches, folder / "model.work"):
        shutil.rmtree(unneeded, ignore_errors=True)
    for unneeded in folder.rglob("*.lock"):
        unneeded.unlink()
    # Paths count from the unpacked folder. The cohort keeps its own, as if it had been moved.
    for file in set(folder.rglob("*")) - set(folder.glob("cohort/**/*")):
        if file.is_file() and (file.suffix in (".json", ".toml", ".md") or file.name == ".zattrs"):
            file.write_text(file.read_text("utf-8").replace(f"{folder}/", ""), "utf-8")


def make_lesson(folder, model):
    """A result with its own threshold and marks of two classes that teach it, and their lesson."""
    (folder / "taught").mkdir()
    result = evseg.segment(folder / "case.tif", folder / "taught/case.ome.zarr", model=model)
    result.set_threshold(0.55)
    result.editor.mark_area(shapely.box(90, 90, 150, 150), "background", "brush", "Glands, dark")
    result.editor.mark_area(shapely.box(260, 90, 320, 150), "background", "brush", "Stroma")
    evseg.teach(result, save=folder / "taught/glands.lesson.json")
    lesson = result.lesson.model_dump(exclude_defaults=True)
    expected = {"lesson": lesson, "areas_mm2": result.classes.areas_mm2}
    (folder / "taught/expected.json").write_text(json.dumps(expected))


def make_calibrated(folder, model):
    """A result whose statements have readings."""
    (folder / "read").mkdir()
    result = evseg.segment(folder / "case.tif", folder / "read/case.ome.zarr", model=model)
    with_readings(result.path)
    (folder / "read/expected.json").write_text(json.dumps(result.regions()[0].positive[0]))


def make_counted(folder, model):
    """A result with imported cells, and with outlines that it is scored against."""
    (folder / "counted").mkdir()
    result = evseg.segment(folder / "case.tif", folder / "counted/case.ome.zarr", model=model)
    cells = folder / "counted/cells.csv"
    cells.write_text("x,y,class\n100,100,Tumor\n150,120,Immune cells\n300,200,Stroma\n")
    evseg.count_cells(result, source=cells)
    result.editor.set_outlines((Change.of("tumor", shapely.box(60, 60, 200, 200)),))


def make_cohort(folder, model):
    """A slide that is finished, one that has failed and one that is pending."""
    rows = "case.tif,1,007", "lost.tif,,P2", "later.tif,,P3"
    (folder / "slides.csv").write_text("\n".join(("slide,mpp,patient", *rows)))
    cohort = evseg.Cohort(folder / "cohort", slides=folder / "slides.csv")
    for shard in (1, 2):
        list(cohort.run(model=model, shard=(shard, 3)))
    cohort.review("case.tif", "pass", note="Looks right")


if __name__ == "__main__":
    archive = Path(sys.argv[1]).absolute()
    if archive.exists():
        sys.exit(f"{archive}: exists. Delete it first, but only if it was never released.")
    with tempfile.TemporaryDirectory(suffix="stored") as scratch, contextlib.chdir(scratch):
        make(Path(scratch).resolve())
        shutil.make_archive(str(archive.with_suffix("")), "zip")
