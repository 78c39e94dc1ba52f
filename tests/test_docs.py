"""The docs are true: their commands and Python run on a tiny model, and they match the source."""

import json
import re
import shlex
import shutil
import tomllib
from dataclasses import replace
from functools import partial
from pathlib import Path

import foreign
import pytest
import shapely
import synthetic
import torch
import typer
from PIL import Image

import napari_evseg as evseg
from napari_evseg.cli import app, evaluate
from napari_evseg.measurements.record import COLUMNS
from src_models.evseg import bundle
from src_models.features.encoders import PRESETS, find_encoder
from src_models.interface import ADAPTERS
from training.cli import app as training_app
from training.evidence.builder import build_bank
from training.recipe import PAPER_BANK, Recipe, Sampling, Schedule, load_recipe
from training.runs import job

ROOT = Path(__file__).parents[1]
PAGES = [
    ROOT / "README.md",
    *sorted(ROOT.glob("docs/*.md")),
    *sorted(ROOT.glob("src_models/*/README.md")),
]
EXTENDING = ROOT / "docs/extending.md"
NOT_RUN = {
    "python bootstrap.py": "CI is started with it",
    "pip install": "test_package.py installs the package",
    ".venv/bin/python benchmarks/gpu.py": "needs a GPU",
    "torchrun": "needs several GPUs; test_training.py uses two processes",
    "dask ": "runs until it is stopped; test_cluster.py uses a local cluster",
    "export ": "sets variables",
} | dict.fromkeys(
    (
        "python benchmarks/atlas.py",
        "python benchmarks/average.py",
        "python benchmarks/marked_fields.py",
        "python benchmarks/statements.py",
        "evseg patches R/",
        "evseg train OLDER",
    ),
    "needs the starter's slides; test_recipes.py checks its recipes",
)
ONLY_PARSED = "--scheduler"
SOURCE_PATH = re.compile(
    r"""(?<![\w./-])(?:
        (?:napari_evseg|training|src_models|tests|benchmarks|app|\.ci|\.github)/[\w./-]*[\w/]
        | [\w./-]+\.(?:py|yaml)\b
    )""",
    re.VERBOSE,
)


def blocks_of(page):
    return re.findall(r"^```(sh|python)\n(.*?)^```", page.read_text("utf-8"), re.M | re.S)


@pytest.fixture(scope="module")
def files(tmp_path_factory, model, patches):
    """All that the pages take for granted."""
    folder = tmp_path_factory.mktemp("docs")
    kinds = synthetic.layout(600, 600, [(0, 0, 600, 600)], [(100, 100, 400, 400)])
    (folder / "slides").mkdir()
    for seed, name in enumerate(("case.svs", "a.svs", "b.svs", "slides/c.svs", "slides/d.svs")):
        synthetic.write_slide(folder / name, synthetic.paint(kinds, seed))
    (folder / "slides.csv").write_text("slide,mpp\ncase.svs,\n")
    result = evseg.segment(folder / "case.svs", folder / "results/case.ome.zarr", model=model)
    result.editor.mark_area(shapely.box(0, 0, 600, 600), "reviewed", "view")
    result.refresh()
    shutil.copy(evseg.export(result, folder / "edited.geojson"), folder / "a.geojson")
    dabs = [
        {
            "type": "Feature",
            "geometry": {"type": "Point", "coordinates": [at, at]},
            "properties": {"classification": {"name": name}},
        }
        for at, name in ((250, "Tumor"), (500, "Stroma"))
    ]
    for name in ("dabs.geojson", "more-dabs.geojson"):
        (folder / name).write_text(json.dumps({"type": "FeatureCollection", "features": dabs}))
    corners = "".join(
        f'<Coordinate Order="{n}" X="{x}" Y="{y}"/>'
        for n, (x, y) in enumerate([(100, 100), (400, 100), (400, 400)])
    )
    (folder / "b.xml").write_text(
        '<ASAP_Annotations><Annotations><Annotation Type="Polygon" PartOfGroup="Tumor">'
        f"<Coordinates>{corners}</Coordinates></Annotation></Annotations></ASAP_Annotations>"
    )
    for name in ("my-patches", "other-patches", "COSAS24-TrainingSet", "PATCHES"):
        shutil.copytree(patches, folder / name)
    shutil.copytree(
        ROOT / "training/starter_records/starter-2",
        folder / "answers",
        ignore=shutil.ignore_patterns("marks*", "bank*"),
    )
    shutil.copy(PAPER_BANK, folder / "BANK")
    for name, seed in (("tumor", 0), ("benign", 1)):
        (folder / "FIELDS" / name).mkdir(parents=True)
        field = synthetic.paint(kinds[: 200 - 100 * seed, :200], seed)
        Image.fromarray(field).save(folder / "FIELDS" / name / f"{name}.png")
    (folder / "FIELDS/patches.csv").write_text("image,mpp\ntumor.png,2\nbenign.png,2\n")
    banks = model.bank, build_bank([folder / "answers"]).bank
    (folder / "PATCHES/patches.csv").write_text(
        "image,mpp\n"
        + "".join(f"{p.relative_to(patches).as_posix()},2\n" for p in patches.glob("*/image/*"))
    )
    marks = [
        {"patch": f"lung/{n}.png", "true_statements": [bank.positive[n % 2].text for bank in banks]}
        for n in range(10)
    ]
    (folder / "marks.jsonl").write_text("\n".join(map(json.dumps, marks)))
    return folder


@pytest.fixture
def workspace(tmp_path, monkeypatch, files, model, recipe):
    """The starter is the tiny model, and each built-in recipe takes one step at its size."""
    network = {"encoder", "text_encoder", "window", "stride", "architecture"}
    tiny = {key: value for key, value in load_recipe(recipe) if key in network}

    def shrunk(name):
        real = load_recipe(name)
        schedule = {"steps": 1, "warmup_steps": 0, "batch_size": 2, "accumulation": 1}
        data = {"crop": None, "replay": min(real.data.replay, 8), "emphasis": {}, "leave_out": ()}
        changes = {"schedule": real.schedule.model_copy(update=schedule), "mpp": synthetic.MPP}
        changes["data"] = real.data.model_copy(update=data)
        if name == "finetune":  # Its parent has no dense head, or a tiny one.
            return real.model_copy(update=changes | {"stages": tuple(map(one_step, real.stages))})
        if real.stages:
            sizes = tiny["architecture"].model_copy(update={"dense_share": 0.8})
            changes |= {"architecture": sizes, "stages": tuple(map(one_step, real.stages))}
        return real.model_copy(update=tiny | changes)

    def one_step(stage):
        data = Sampling(replay=min(stage.data.replay, 8))
        return stage.model_copy(
            update={"schedule": Schedule(steps=1, warmup_steps=0), "data": data}
        )

    monkeypatch.setattr(job, "load_recipe", shrunk)
    monkeypatch.setitem(bundle.SHIPPED, "starter", model.bundle.folder)
    monkeypatch.chdir(shutil.copytree(files, tmp_path / "work"))


@pytest.mark.usefixtures("workspace")
@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if blocks_of(page) and page != EXTENDING],
    ids=lambda p: str(p.relative_to(ROOT)),
)
def test_what_a_page_shows_runs(cli, page, monkeypatch, encoders):
    if page.name == "other-models.md":
        pytest.importorskip("bioimageio.core")
        foreign.write_bioimageio(Path("colon.zip"))
        monkeypatch.setitem(PRESETS, "phikon", tiny_preset("phikon", encoders["encoder"]))
    if page.name in ("teaching.md", "reviewing.md"):  # Other pages make these results themselves.
        cli("segment", "a.svs", "--out", "results/a.ome.zarr")
        cli("segment", "b.svs", "--out", "results/b.ome.zarr")
    for language, block in blocks_of(page):
        if language == "python":
            exec(block, {})
            continue
        block = block.replace("$SLURM_ARRAY_TASK_ID", "1").replace("training/starter_records/", "")
        block = block.replace("starter-2/bank.json", "BANK").replace("starter-2/marks", "marks")
        for line in block.splitlines():
            if not (words := shlex.split(line, comments=True)) or line.startswith(tuple(NOT_RUN)):
                continue
            assert words[0] == "evseg", f"{line}: make it run, or add it to NOT_RUN"
            if ONLY_PARSED in words:
                command = typer.main.get_command(app).commands[words[1]]
                assert command.make_context(words[1], words[2:]).params["scheduler"]
            else:
                # A budget in minutes would outlast the shrunk recipe's one step.
                cli(*words[1:], *["--steps", 1] * ("--minutes" in words))


def tiny_preset(name, folder):
    return replace(find_encoder(str(folder)), source=name, mpp=synthetic.MPP)


@pytest.mark.usefixtures("workspace")
def test_the_examples_of_extending_do_what_the_page_says(cli, request):
    request.addfinalizer(partial(ADAPTERS.__setitem__, slice(None), list(ADAPTERS)))
    request.addfinalizer(partial(COLUMNS.__setitem__, slice(None), list(COLUMNS)))
    normalise = torch.nn.BatchNorm2d(3)
    normalise.running_mean[:] = torch.tensor(foreign.MEAN)
    normalise.running_var[:] = torch.tensor(foreign.STD**2)
    foreign.write_traced("net.pt", torch.nn.Sequential(normalise, foreign.torch_network()))
    settings = {"classes": foreign.CLASSES, "mpp": synthetic.MPP, "window": foreign.WINDOW}
    Path("net.json").write_text(json.dumps(settings))

    names = {}
    for _, block in blocks_of(EXTENDING):
        exec(block, names)
    drawn_mm2 = (300 * evseg.open_slide("case.svs").mpp / 1000) ** 2
    assert names["dark"].tumor_area_mm2 == pytest.approx(drawn_mm2, rel=0.05)
    assert names["adapted"].tumor_area_mm2 == pytest.approx(drawn_mm2, rel=0.05)

    cli("segment", "slides", "--out", "study", "--model", "net.pt")
    cli("measure", "study/c.ome.zarr", "--speck", 1, "--save")  # It then has no bed.
    stray = [row["stray_tumor_mm2"] for row in evseg.Cohort("study").table()]
    assert stray == pytest.approx([drawn_mm2, 0], abs=0.05 * drawn_mm2)


def test_the_options_that_the_pages_name_exist():
    def options_of(command):
        own = {name for param in command.params for name in (*param.opts, *param.secondary_opts)}
        return own.union(*map(options_of, getattr(command, "commands", {}).values()))

    pages = [page for page in PAGES if page.name != "figures.md"]  # It has the benchmarks' too.
    named = {name for page in pages for name in re.findall(r"`(--[\w-]+)", page.read_text("utf-8"))}
    programs = map(typer.main.get_command, (app, evaluate.app, training_app))
    assert named.difference(*map(options_of, programs)) == {"--help"}


def test_the_page_on_recipes_lists_every_key():
    settings = Recipe().model_dump(exclude={"format_version", "stages"})
    tables = {name: keys for name, keys in settings.items() if isinstance(keys, dict)}
    keys = (settings.keys() - tables.keys()).union(*tables.values())
    listed = (ROOT / "docs/recipes.md").read_text("utf-8").partition("## Keys")[2]
    first_cells = " ".join(re.findall(r"^\| (`\w.*?) \|", listed, re.M))
    assert set(re.findall(r"`(\w+)`", first_cells)) == keys


def test_the_readmes_links_lead_somewhere():
    targets = re.findall(r"\]\((?!http)([^)#]+)", (ROOT / "README.md").read_text("utf-8"))
    assert targets
    assert [target for target in targets if not (ROOT / target).exists()] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda p: str(p.relative_to(ROOT)))
def test_the_source_files_that_a_page_names_exist(page):
    named = SOURCE_PATH.findall(page.read_text("utf-8"))
    roots = [ROOT, ROOT / "napari_evseg"] if page.name == "architecture.md" else [ROOT]
    assert [name for name in named if not any((root / name).exists() for root in roots)] == []


def test_the_picture_of_the_layers_shows_the_import_contracts():
    page = (ROOT / "docs/architecture.md").read_text("utf-8")
    (picture,) = re.findall(r"^```text\n(.*?)^```", page, re.M | re.S)
    drawn = {}
    for line in picture.splitlines()[:-1]:
        if title := re.match(r"[┌├]─ (\w+):", line):
            rows = drawn[title[1]] = []
        else:
            rows.append(line.strip("│ ").split("  ")[0].replace(", ", " | "))

    settings = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))
    orders = {
        tuple(contract.get("containers", ())): contract["layers"]
        for contract in settings["tool"]["importlinter"]["contracts"]
        if contract["type"] == "layers"
    }
    assert list(drawn) == orders.pop(())
    assert {(package,): rows for package, rows in drawn.items()} == orders
