import shutil
from pathlib import Path

import pytest

import napari_evseg as evseg
from src_models.errors import EvsegError
from src_models.evseg.bundle import open_bundle
from training.recipe import BUILT_IN, FOLDER, Recipe, load_recipe
from training.runs.assembly import _inherit
from training.runs.checkpoint import RunState
from training.runs.trainer import Budget, learning_rate

RECORDS = FOLDER.with_name("starter_records")


def written(path, text):
    path.parent.mkdir(exist_ok=True)
    path.write_text(text)
    return path


def test_the_paper_recipe_is_section_4_2_and_nothing_more():
    paper = load_recipe("paper")
    schedule, extras = paper.schedule, paper.augmentation
    assert (paper.encoder, paper.window, paper.stride) == ("conch", 448, 368)
    assert (paper.architecture.lora_rank, paper.architecture.lora_alpha) == (16, 16)
    assert (schedule.batch_size, schedule.accumulation) == (2, 4)
    assert (4 * schedule.steps, 4 * schedule.warmup_steps) == (240_000, 1500)
    assert (schedule.learning_rate, schedule.weight_decay) == (1e-4, 1e-2)
    assert not any([extras.stain, extras.rotation, extras.blur, extras.scale - 1, extras.mosaic])
    assert not any([paper.loss.pixel, paper.loss.grounding])
    assert paper.model_dump() == Recipe().model_dump()


def test_five_recipes_give_the_rows_of_table_5():
    rows = [load_recipe(f"ablation-{number}") for number in range(1, 6)]
    ticks = [
        (
            r.architecture.booster,
            r.architecture.recalibration,
            r.loss.positive_evidence,
            r.loss.negative_evidence,
        )
        for r in rows
    ]
    assert ticks == [(0, 0, 0, 0), (1, 0, 0, 0), (1, 1, 0, 1), (1, 1, 1, 0), (1, 1, 1, 1)]
    assert rows[4].model_dump() == load_recipe("paper").model_dump()


@pytest.mark.parametrize("name", BUILT_IN)
def test_a_printed_recipe_is_the_same_recipe(cli, tmp_path, name):
    (tmp_path / "copy.toml").write_text(
        "\ufeff" + cli("recipe", name).stdout, "utf-8", newline="\r\n"
    )
    copy = load_recipe(tmp_path / "copy.toml")
    assert copy.model_dump() == load_recipe(name).model_dump()
    # A copy of finetune must go on leaving the network to the parent.
    assert ("encoder" in copy.model_fields_set) == (name != "finetune")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('base = "starter"\n[schedule]\nlearning_rat = 1', "schedule.learning_rat: unknown key"),
        ("windows = 3", "windows: unknown key"),
        ("window = 224", "stride must lie"),
        ("[loss]\nmask = nan", "loss.mask"),
        ('base = "mine"', "is not a recipe"),
        ("base = [1]", "is not a recipe"),
        ('base = "mine.toml"', "among its own bases"),
        ("stages = 3", "stages"),
        ("format_version = 4", "Upgrade"),
        ("steps: 3", "line 1"),
        ("", "holds no settings"),
        pytest.param("a = " + "[" * 5000, "cannot be read", id="deeply nested"),
    ],
)
def test_a_faulty_recipe_names_its_cause(tmp_path, text, cause):
    (tmp_path / "mine.toml").write_text(text)
    with pytest.raises(EvsegError, match=f"mine.toml.*{cause}"):
        load_recipe(tmp_path / "mine.toml")


def test_a_base_may_be_a_file_and_is_found_from_the_recipe_that_names_it(tmp_path):
    written(tmp_path / "all.toml", 'base = "paper"\nseed = 7\nloss = { mask = 1, dice = 2 }')
    written(tmp_path / "rounds/shared.toml", 'base = "../all.toml"\nloss.dice = 3')
    recipe = load_recipe(written(tmp_path / "rounds/1.toml", 'base = "shared.toml"\nseed = 8'))
    assert (recipe.seed, recipe.loss.mask, recipe.loss.dice, recipe.window) == (8, 1, 3, 448)


def test_each_released_recipe_is_still_the_same_base(tmp_path):
    shutil.unpack_archive(
        Path(__file__).with_name("stored") / "recipes/format-2.zip", tmp_path / "old"
    )
    released = sorted(tmp_path.glob("old/*.toml"))
    assert len(released) == 13
    for file in released:
        stored = written(tmp_path / "mine.toml", f'format_version = 2\nbase = "{file.stem}"')
        old, new = load_recipe(file), load_recipe(stored)
        assert new.model_fields_set >= old.model_fields_set, file.name
        assert ("encoder" in new.model_fields_set) == ("encoder" in old.model_fields_set)
        if file.stem != "finetune-head":
            assert new.model_dump() == old.model_dump(), file.name
            continue
        # It now draws cases alike, and has a stage for what it used to refuse.
        added = {"name": True, "if_needed": True, "data": {"case_balance"}}
        (before,), (now, further) = old.all_stages(), new.all_stages()
        assert now.model_dump(exclude=added) == before.model_dump(exclude=added)
        assert further.if_needed


@pytest.mark.parametrize(
    ("version", "width", "warns"),
    [("format_version = 1", 128, False), ("", 128, True), ("format_version = 3", 64, False)],
)
def test_the_base_starter_keeps_the_meaning_of_its_format(tmp_path, capsys, version, width, warns):
    recipe = load_recipe(written(tmp_path / "mine.toml", f'{version}\nbase = "starter"'))
    assert recipe.architecture.width == width
    assert ("add the line format_version = 3" in capsys.readouterr().err) == warns


@pytest.mark.parametrize("prefix", ["", '[[stages]]\nname = "a"\n'])
@pytest.mark.parametrize(
    ("key", "off", "on"),
    [
        ("loss.parent_evidence", "0.0", "2"),
        ("augmentation.solid", "0.0", "0.5"),
        ("data.model_labels", "false", "true"),
    ],
)
def test_a_retired_key_is_named_if_it_was_switched_on(tmp_path, capsys, prefix, key, off, on):
    for value in (off, on):
        file = written(tmp_path / "mine.toml", f"seed = 5\n{prefix}{key} = {value}")
        assert load_recipe(file).seed == 5
        assert (f"mine.toml: {key} no longer exists" in capsys.readouterr().err) == (value == on)


def test_a_parents_dense_share_may_change_but_its_dense_head_stays(tmp_path):
    (recipe := tmp_path / "mine.toml").write_text(
        'format_version = 3\nbase = "starter"\narchitecture.dense_share = 0.5'
    )
    assert _inherit(load_recipe(recipe), open_bundle("starter")).architecture.dense_share == 0.5
    recipe.write_text('format_version = 3\nbase = "starter"\narchitecture.dense_share = 0')
    with pytest.raises(EvsegError, match="dense_share"):
        _inherit(load_recipe(recipe), open_bundle("starter"))


def test_the_recipe_starter_trains_the_starters_network():
    recipe = load_recipe("starter")
    starter = open_bundle("starter").config
    set_after_training = starter.architecture.model_dump(include={"dense_share", "encoder_zoom"})
    sizes = recipe.architecture.model_copy(update=set_after_training)
    assert (sizes, recipe.window) == (starter.architecture, starter.window)
    assert (recipe.bank, recipe.architecture.dense_share > 0) == ("starter", True)


def test_the_starters_last_recipe_describes_it_and_its_rounds_fit_their_first_parent():
    records = RECORDS / "starter-3"
    last, config = load_recipe(records / "queries.toml"), open_bundle("starter").config
    assert (last.architecture, last.threshold) == (config.architecture, config.threshold)
    for number in (1, 2, 3):
        recipe = _inherit(load_recipe(records / f"round-{number}.toml"), open_bundle("starter-2"))
        assert [stage.trains for stage in recipe.stages] == ["dense"]
        assert len(recipe.data.leave_out) == 214


def test_a_stage_changes_only_what_it_states():
    encoder, queries = load_recipe("starter").all_stages()
    assert (encoder.data.crop, encoder.data.replay, queries.data.crop) == (140, 0, 168)
    assert encoder.schedule.batch_size == queries.schedule.batch_size == 12


def test_the_whole_schedule_fits_any_budget():
    schedule, warm = load_recipe("paper").schedule, 375 / 60_000
    rates = [learning_rate(schedule, at) for at in (warm / 2, warm, (1 + warm) / 2, 1)]
    assert rates == pytest.approx([5e-5, 1e-4, 5e-5, 0])
    for budget, step, seconds, setup, spent in (
        (Budget(200, None), 50, 9999, 0, 0.25),
        (Budget(None, 2), 7, 50, 20, 0.5),
        (Budget(200, 1), 50, 45, 0, 0.75),
        (Budget(None, 1), 7, 15, 999, 0.5),
    ):
        assert budget.spent(RunState("", step, seconds, setup)) == spent


def test_training_with_no_recipe_makes_the_starters_network(tmp_path, patches, monkeypatch):
    def stop(recipe, *_):
        raise LookupError(recipe)

    monkeypatch.setattr("training.runs.job.assemble", stop)
    with pytest.raises(LookupError) as stopped:
        evseg.train(patches, tmp_path / "model", mpp=2)
    assert stopped.value.args == (load_recipe("starter"),)
