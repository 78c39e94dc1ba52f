import csv
import json
from collections import Counter

import numpy as np
import openpyxl
import pytest
import synthetic
import torch
from PIL import Image

import napari_evseg as evseg
from src_models.evseg.evidence.bank import ARTIFACTS, read_bank
from training.data.patches import load_patches
from training.evidence.builder import build_bank
from training.evidence.claims import read_marks
from training.recipe import PAPER_BANK

RECORDS = [
    {"patch": "colon/0.png", "cellularity": ["Nuclei are crowded, “piled up”."]},
    {"patch": "lung/1.png", "artifact_or_unreliable_evidence": "The picture is blurred."},
]
LINES = [json.dumps(record, ensure_ascii=False) for record in RECORDS]
ROWS = [
    ["Kind", "Statement", "Patch"],
    ["Positive.", "Nuclei are crowded, “piled up”.", "colon/0.png"],
    ["negative ", "The picture is blurred.", "lung/1.png"],
]


def write_csv(path, delimiter):
    with path.open("w", newline="", encoding="utf-8-sig") as file:
        csv.writer(file, delimiter=delimiter).writerows(ROWS)


def write_workbook(path):
    book = openpyxl.Workbook()
    for row in [["Our statements"], *ROWS]:
        book.active.append(row)
    book.save(path)


def text(content):
    return lambda path: path.write_text(content, "utf-8")


SAVERS = {
    "list.json": text(json.dumps(RECORDS, indent=2)),
    "wrapped.json": text("\ufeff" + json.dumps({"records": RECORDS})),
    "lines.jsonl": text("\r\n\r\n".join(LINES)),
    "chat.md": text(
        f"Sure!\n```json\n{LINES[0]}\n```\nAnd {{the other}}:\n```\n[{LINES[1]},]\n```"
    ),
    "commas.csv": lambda path: write_csv(path, ","),
    "semicolons.CSV": lambda path: write_csv(path, ";"),
    "book.xlsx": write_workbook,
}


def build(tmp_path, *records, **options):
    (tmp_path / "a.jsonl").write_text(
        "\n".join(r if isinstance(r, str) else json.dumps(r) for r in records), "utf-8"
    )
    return build_bank([tmp_path / "a.jsonl"], **options)


@pytest.mark.parametrize("name", SAVERS)
def test_answers_as_people_save_them(tmp_path, name):
    SAVERS[name](tmp_path / name)
    built = build_bank([tmp_path], author="Dr Lee")
    (positive,), (negative,) = built.bank.positive, built.bank.negative
    assert (positive.text, positive.patch, positive.author) == (ROWS[1][1], "colon/0.png", "Dr Lee")
    assert (negative.text, negative.field) == (ROWS[2][1], "artifact_or_unreliable_evidence")
    assert (len(built.bank.templates), built.dropped) == (32, [])


def test_what_is_dropped_is_reported_with_its_line_and_reason(tmp_path):
    built = build(
        tmp_path,
        *RECORDS,
        {"status": "exclude", "cellularity": ["Cells are large."]},
        {"usable_for_training": False, "cellularity": ["Cells are small."]},
        '{"patch": "cut off", "cellularity": ["Cel',
        {"cellularity": [7]},
        {
            "cellularity": [
                "Nuclei stain darkly.",
                "It looks like colon.",
                "The mask is round.",
                "None",
            ]
        },
        {"domain_style_to_ignore": ["Tumor glands look pale."]},
        {"cellularity": ["nuclei are crowded piled up"]},
    )
    words = ["not to be used"] * 2 + [
        "not valid JSON",
        "cellularity.0",
        "stain",
        "organ",
        "annotation",
    ]
    words += ["says nothing", "tumor morphology", "duplicate"]
    lines = [3, 4, 5, 6, 7, 7, 7, 7, 8, 9]
    for dropped, word, line in zip(built.dropped, words, lines, strict=True):
        assert word in dropped.reason
        assert dropped.where == f"a.jsonl, line {line}"
    assert len(built.bank.positive) == len(built.bank.negative) == 1


def test_selection_takes_turns_and_prefers_quality(tmp_path):
    fields = "cellularity", "gland_lumen_structure"
    records = [
        {"patch": f"{organ}/{n}.png", "quality": n} | {f: [f"{f}{organ}{n}"] for f in fields}
        for organ, count in (("a", 5), ("b", 2))
        for n in range(1, count + 1)
    ]
    chosen = build(tmp_path, *records, RECORDS[1], positive=4).bank.positive
    assert {one.patch for one in chosen} == {"a/5.png", "a/4.png", "b/2.png", "b/1.png"}
    assert Counter(one.field for one in chosen) == dict.fromkeys(fields, 2)


def test_the_papers_bank_has_its_sizes_and_names_its_author():
    shipped = read_bank(PAPER_BANK)
    assert (len(shipped.positive), len(shipped.negative), len(shipped.templates)) == (96, 24, 48)
    assert {one.artifact for one in shipped.negative} >= set(ARTIFACTS)
    assert all("model-written" in one.author for one in shipped.positive + shipped.negative)


def test_the_commands(cli, tmp_path, patches):
    cli(
        "bank",
        "sheets",
        patches,
        "--out",
        tmp_path / "sheets",
        "--count",
        5,
        "--artifacts",
        6,
        "--mpp",
        2,
    )
    assert len(list((tmp_path / "sheets").glob("*.png"))) == 3
    assert Image.open(tmp_path / "sheets/sheet-001.png").width > 1500
    assert "patch" in json.loads((tmp_path / "sheets/schema.json").read_text())["required"]
    cli("bank", "sheets", patches, "--out", tmp_path / "unscaled", "--count", 1)

    SAVERS["chat.md"](tmp_path / "sheets/reply.md")
    building = "bank", "build", tmp_path / "sheets", "--out", tmp_path / "bank.json"
    cli(*building)
    assert "exists already" in cli(*building, status=1).stderr
    assert "(lung/1.png; artifact_or" in cli("bank", "show", tmp_path / "bank.json").stdout

    content = json.loads((tmp_path / "bank.json").read_text("utf-8"))
    del content["negative"][0]["text"]
    (tmp_path / "bank.json").write_text(json.dumps(content))
    assert (
        "negative.0.text: Field required"
        in cli("bank", "show", tmp_path / "bank.json", status=1).stderr
    )


@pytest.fixture(scope="module")
def marked(tmp_path_factory):
    """Half the patches have striped tumor, and their marks say so."""
    root = synthetic.write_patches(
        tmp_path_factory.mktemp("marked"), ["colon"], count=48, side=64, shares=[(0.2, 0.5)]
    )
    texts = [statement.text for statement in read_bank(PAPER_BANK).positive[:2]]
    for number in range(0, 48, 2):
        pixels = np.array(Image.open(path := root / f"colon/image/{number}.png"))
        pixels[(pixels[..., 0] < 130) & (np.arange(64) % 4 < 2)] = (20, 10, 60)
        Image.fromarray(pixels).save(path)
    marks = [{"patch": f"colon/{n}.png", "true_statements": [texts[n % 2]]} for n in range(48)]
    (root / "marks.json").write_text(json.dumps(marks))
    return root


def test_a_third_of_the_marks_is_kept_out_of_grounding(marked):
    patches = load_patches(marked, mpp=2)
    marks = read_marks(marked / "marks.json", read_bank(PAPER_BANK), patches)
    used, held = (marks.of(patches, held_out=held_out).truth.keys() for held_out in (False, True))
    assert (len(used), len(held), used & held) == (32, 16, set())
    assert marks.known.sum() == 2


def test_grounding_makes_statements_true_of_patches_it_never_saw_marked(
    cli, tmp_path, marked, model
):
    recipe = tmp_path / "r.toml"
    recipe.write_text(
        'base = "ground"\n[data]\nreplay = 600\n[schedule]\nlearning_rate = 3e-3\n'
        # Through a random encoder, the stripes would not survive much augmentation.
        "[augmentation]\nstain = 0\nscale = 1\nmosaic = 0\nartifact = 0.1"
    )
    options = {"records": marked / "marks.json", "mpp": 2, "device": "cpu"}
    with pytest.raises(evseg.EvsegError, match="--from"):
        evseg.train(marked, tmp_path / "m", recipe=recipe, **options)
    parent = model.bundle.folder
    child = evseg.train(marked, tmp_path / "m", recipe=recipe, parent=parent, steps=250, **options)
    heads = child.network.head, model.network.head
    assert torch.allclose(*(head.pixel_decoder.fuse.weight for head in heads), atol=1e-3)
    figures = evseg.evaluate(marked, model=tmp_path / "m", evidence=True, **options)["evidence"]
    assert figures["grounded"]
    assert figures["truth"]["statements"] == 2
    assert figures["truth"]["auroc"] > 0.85
    assert figures["artifact_patches"] == figures["clean_patches"] == 48
    printed = cli("evaluate", marked, "--model", tmp_path / "m", "--mpp", 2, "--evidence").stdout
    assert f"Clean patches with a warning: {figures['false_alarms']:.1f}%" in printed
