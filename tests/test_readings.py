"""Learning from marks where statements fit, and which of them can be trusted."""

import json
from types import SimpleNamespace

import numpy as np
import pytest
import synthetic
from PIL import Image

import napari_evseg as evseg
from napari_evseg.evidence.wording import only_shown
from src_models.evseg.bundle import open_bundle
from src_models.evseg.evidence.bank import MIMIC_FIELD, Bank, Statement, read_bank
from src_models.evseg.evidence.readings import track_record
from training.evidence.builder import build_bank
from training.evidence.claims import FALSE, TRUE, UNSURE, read_claims
from training.evidence.examples import Example
from training.evidence.fitting import fit_probes
from training.evidence.measures import STARTER_MARKS
from training.recipe import PAPER_BANK

SOLID, PACKED, CHANCE = "Cells form sheets.", "Cells are packed.", "It is a Tuesday."
STROMA, CELLS = "Pink stroma is all there is.", "Collagen fills this class."
BANK = Bank(
    positive=[Statement(text=text) for text in (SOLID, PACKED, CHANCE)],
    negative=[Statement(text=text, field=MIMIC_FIELD) for text in (STROMA, CELLS)],
)


def write_lines(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


@pytest.fixture(scope="module")
def grounded(tmp_path_factory, model):
    """Even patches are mostly tumor, and odd ones all stroma."""
    root = tmp_path_factory.mktemp("grounded")
    data = synthetic.write_patches(root / "data", ["colon"], 48, 64, [(0, 0.2), (0, 1)])
    rows = [f"colon/image/{n}.png,{('carcinoma', 'stroma')[n % 2]}\n" for n in range(48)]
    (data / "patches.csv").write_text("image,tissue\n" + "".join(rows))
    (data / "colon/cells").mkdir()
    for number in range(48):
        mask = data / f"colon/mask/{number}.png"
        is_tumor = np.asarray(Image.open(mask)) * (number % 2 == 0)
        Image.fromarray(is_tumor).save(mask)
        Image.fromarray(3 - is_tumor).save(data / f"colon/cells/{number}.png")
    chance = np.random.default_rng(0).random(48) < 0.4
    records = [
        {"patch": f"colon/{n}.png", "true_statements": [SOLID, PACKED] + [CHANCE] * int(chance[n])}
        for n in range(0, 48, 2)
    ]
    records += [
        {"tissue": "Stroma", "true_statements": [STROMA], "unsure_statements": [CELLS]},
        {"tissue": "carcinoma", "true_statements": [], "false_statements": [STROMA]},
        {"map": "cells", "value": 3, "true_statements": [CELLS], "false_statements": []},
    ]
    BANK.write(root / "bank.json")
    (root / "r.toml").write_text('base = "ground"\n[data]\nreplay = 16\nvalidation = 0')
    options = {"recipe": root / "r.toml", "bank": root / "bank.json", "steps": 2, "mpp": 2}
    options |= {"records": write_lines(root / "marks.jsonl", records), "device": "cpu"}
    evseg.train(data, root / "model", parent=model.bundle.folder, **options)
    return root


def test_true_statements_are_shown_once_and_one_of_chance_never(tmp_path, grounded, slide_path):
    readings = open_bundle(grounded / "model").bank.readings
    assert [bool(readings[text].cut) for text in (SOLID, STROMA, CELLS, CHANCE)] == [1, 1, 1, 0]
    assert readings[SOLID].meaning == readings[PACKED].meaning != readings[CHANCE].meaning
    assert readings[SOLID].reliability >= 0.85
    region = evseg.segment(slide_path, tmp_path / "a.zarr", model=grounded / "model").regions()[0]
    shown = [one["text"] for one in only_shown(region.positive + region.negative)]
    assert shown in ([SOLID], [PACKED])


def test_evaluate_measures_them_against_the_tissue_column(cli, grounded):
    options = "--model", grounded / "model", "--mpp", 2, "--records", grounded / "marks.jsonl"
    figures = json.loads(cli("evaluate", grounded / "data", *options, "--json").stdout)
    by_place = figures["evidence"]["by_place"]
    assert by_place["tissue_auroc_by_statement"][STROMA] > 0.95
    assert by_place["tumor_with_a_statement"] > 90


def test_a_child_keeps_the_readings_of_the_statements_that_it_keeps(tmp_path, grounded, recipe):
    parent, options = open_bundle(grounded / "model"), {"steps": 2, "mpp": 2, "device": "cpu"}
    edited = parent.bank.model_copy(update={"positive": parent.bank.positive[1:]})
    edited.write(bank := tmp_path / "bank.json")
    child = evseg.train(
        grounded / "data", tmp_path / "a", parent=parent.folder, bank=bank, **options
    )
    assert child.bank.readings == edited.readings
    stranger = evseg.train(grounded / "data", tmp_path / "b", recipe=recipe, bank=bank, **options)
    assert not stranger.bank.readings


def test_what_a_record_leaves_out_is_false_unless_it_lists_the_false(tmp_path):
    records = [
        {"tissue": "a", "true_statements": [SOLID.upper()], "unsure_statements": [PACKED]},
        {"tissue": "a", "true_statements": [SOLID], "false_statements": [PACKED]},
    ]
    claims = read_claims(write_lines(tmp_path / "m.jsonl", records), BANK)
    assert [claim.truth[:3].tolist() for claim in claims] == [
        [TRUE, UNSURE, FALSE],
        [TRUE, FALSE, UNSURE],
    ]
    for bad in ({"true_statements": []}, {"patch": "a", "true_statements": [], "box": [1, 2]}):
        with pytest.raises(evseg.EvsegError, match=r"m\.jsonl, line 3"):
            read_claims(write_lines(tmp_path / "m.jsonl", [*records, bad]), BANK)


def test_the_starter_has_the_bank_that_its_marks_name():
    bank = read_bank(STARTER_MARKS.with_name("bank.json"))
    assert bank.statements == open_bundle("starter").bank.with_readings({}).statements
    records = map(json.loads, STARTER_MARKS.read_text().splitlines())
    named = {name for one in records for key in one if "statements" in key for name in one[key]}
    assert named == {one.name for one in bank.statements if one.artifact in (None, "fold")}


def test_a_mimic_is_judged_apart_in_tumor_and_a_rare_one_on_parts_of_its_case():
    """STROMA's looks also occur in tumor, where it is false. CELLS is true of one case only."""
    rng, examples = np.random.default_rng(0), []
    for number in range(300):
        kind = (0, 1, 1, 1, 1, 1, 1, 2, 3, 4)[number % 10]
        look, is_true, is_called = [(0, 0, 1), (1, 3, 0), (1, 0, 1), (2, 4, 0), (3, 2, 0)][kind]
        case = "only" if kind == 3 else str(number)
        patch = SimpleNamespace(name=str(number), source="", unit=case, holds_tumor=is_called)
        cells = np.float32(np.eye(193, 192)[look] + rng.normal(0, 0.02, (3, 192)))
        examples.append(Example(cells, np.eye(5, dtype=np.int8)[is_true], patch, bool(is_called)))
    readings = fit_probes(examples, BANK)
    assert readings[STROMA].cut
    assert readings[STROMA].tumor_cut is None
    assert readings[STROMA].reliability == pytest.approx(6 / 7, abs=0.01)
    assert "parts of its one case" in track_record(readings[CELLS], is_tumor=False)
    assert readings[CELLS].cut


def test_unseen_cases_teach_no_probe_but_can_stop_it_from_being_shown_in_tumor():
    rng = np.random.default_rng(0)

    def examples(name, truth_of_look):
        for number in range(60):
            case = f"{name} {number}"
            patch = SimpleNamespace(name=case, source="", unit=case, holds_tumor=True)
            cells = np.float32(np.eye(192)[number % 2] + rng.normal(0, 0.02, (3, 192)))
            yield Example(cells, np.eye(5, dtype=np.int8)[truth_of_look[number % 2]], patch, True)

    taught, first = list(examples("taught", (0, 1))), BANK.statements[0].text
    alone = fit_probes(taught, BANK)[first]
    confirmed = fit_probes(taught, BANK, list(examples("unseen", (0, 1))))[first]
    refuted = fit_probes(taught, BANK, list(examples("unseen", (1, 1))))[first]
    assert alone.tumor_reliability == confirmed.tumor_reliability == 1
    assert refuted.tumor_cut is None
    assert refuted.cases == alone.cases
    np.testing.assert_allclose(refuted.weights, alone.weights, atol=0.02)


def test_the_second_starters_bank_comes_from_its_records_and_the_papers_has_no_mimics():
    records = [STARTER_MARKS.parent.with_name("starter-2") / "records.jsonl"]
    built = build_bank(records, mimics=12).bank
    assert built == read_bank(records[0].with_name("bank.json"))
    assert built.statements == open_bundle("starter-2").bank.with_readings({}).statements
    assert sum(one.is_mimic for one in built.negative) == 9
    by_the_paper = build_bank(records)
    assert any("--mimics" in dropped.reason for dropped in by_the_paper.dropped)
    for bank in (by_the_paper.bank, read_bank(PAPER_BANK)):
        assert not any(one.is_mimic for one in bank.negative)
