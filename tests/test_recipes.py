from pathlib import Path

import pytest

from src_models.errors import EvsegError
from src_models.evseg.bundle import open_bundle
from training.recipe import Recipe, load_recipe, recipe_names
from training.runs.assembly import _inherit, open_parent
from training.runs.budget import Budget, learning_rate
from training.runs.job import Job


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


@pytest.mark.parametrize("name", recipe_names())
def test_a_printed_recipe_is_the_same_recipe(cli, tmp_path, name):
    (tmp_path / "copy.toml").write_text(
        "\ufeff" + cli("recipe", name).stdout, "utf-8", newline="\r\n"
    )
    copy = load_recipe(tmp_path / "copy.toml")
    assert copy.model_dump() == load_recipe(name).model_dump()
    # A copy of finetune must go on leaving the network to the parent.
    assert ("encoder" in copy.model_fields_set) == (
        not name.startswith(("finetune", "ground", "harden"))
    )


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('base = "starter"\n[schedule]\nlearning_rat = 1', "schedule.learning_rat: unknown key"),
        ("windows = 3", "windows: unknown key"),
        ("window = 224", "stride must lie"),
        ("[loss]\nmask = nan", "loss.mask"),
        ('base = "mine"', "is not a recipe"),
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


def test_a_recipe_for_the_first_starters_network_still_gets_it_as_its_parent():
    assert open_parent("starter", load_recipe("starter")).name == "starter-1"
    assert open_parent("starter", load_recipe("finetune")).name == "starter"


def test_a_parents_dense_share_may_change_but_its_dense_head_stays(tmp_path):
    (recipe := tmp_path / "mine.toml").write_text('base = "staged"\narchitecture.dense_share = 0.5')
    assert _inherit(load_recipe(recipe), open_bundle("starter")).architecture.dense_share == 0.5
    recipe.write_text('base = "staged"\narchitecture.dense_share = 0')
    with pytest.raises(EvsegError, match="dense_share"):
        _inherit(load_recipe(recipe), open_bundle("starter"))


def test_a_run_with_no_recipe_and_no_parent_trains_the_starters_network(tmp_path):
    recipe = load_recipe(Job(tmp_path, tmp_path / "out").default_recipe)
    starter = open_bundle("starter").config
    sizes = recipe.architecture.model_copy(update={"dense_share": starter.architecture.dense_share})
    assert (sizes, recipe.window) == (starter.architecture, starter.window)
    assert (recipe.bank, recipe.architecture.dense_share > 0) == ("starter", True)


def test_the_starters_last_recipe_describes_it_and_its_rounds_fit_their_first_parent():
    records = Path(__file__).parents[1] / "training" / "starter_records" / "starter-3"
    last, config = load_recipe(records / "queries.toml"), open_bundle("starter").config
    assert (last.architecture, last.threshold) == (config.architecture, config.threshold)
    for number in (1, 2, 3):
        recipe = _inherit(load_recipe(records / f"round-{number}.toml"), open_bundle("starter-2"))
        assert [stage.trains for stage in recipe.stages] == ["encoder"]


def test_a_stage_changes_only_what_it_states():
    encoder, queries = load_recipe("staged").all_stages()
    assert (encoder.data.crop, encoder.data.replay, queries.data.crop) == (140, 0, 168)
    assert encoder.schedule.batch_size == queries.schedule.batch_size == 12


def test_the_whole_schedule_fits_any_budget():
    schedule, warm = load_recipe("paper").schedule, 375 / 60_000
    rates = [learning_rate(schedule, at) for at in (warm / 2, warm, (1 + warm) / 2, 1)]
    assert rates == pytest.approx([5e-5, 1e-4, 5e-5, 0])
    for budget, step, seconds, reserve, spent in (
        (Budget(200, None), 50, 9999, 0, 0.25),
        (Budget(None, 2), 7, 50, 20, 0.5),
        (Budget(200, 1), 50, 45, 0, 0.75),
    ):
        assert budget.progress(step, seconds, budget.training_seconds(reserve, 0.5)) == spent
