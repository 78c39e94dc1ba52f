"""A program that was written against a release keeps working. The interface may only grow.

What is expected was recorded from each release's own code, by interface.py.
"""

import json
from pathlib import Path

import interface
import pytest

import napari_evseg as evseg

pytestmark = pytest.mark.xdist_group("interface")
RELEASES = sorted(Path(__file__).with_name("stored").glob("interface-*.json"))
# These were "starter". A new result still gets that, and one that exists goes on with its model.
NEW_DEFAULTS = {("segment", "model"): None, ("segment", "--model"): None}


@pytest.fixture(scope="module")
def today(tmp_path_factory):
    return interface.describe(tmp_path_factory.mktemp("interface"))


@pytest.fixture(params=RELEASES, ids=lambda path: path.stem)
def released(request):
    return json.loads(request.param.read_text())


def missing(old, new):
    return [one for one in old if one not in new]


def test_every_name_is_still_public(released, today):
    assert missing(released["names"], today["names"]) == []
    assert all(hasattr(evseg, name) for name in released["names"])


@pytest.mark.parametrize("part", ["attributes", "json_keys"])
def test_no_attribute_and_no_json_key_has_gone(released, today, part):
    gone = {name: missing(old, today[part][name]) for name, old in released[part].items()}
    assert {name: names for name, names in gone.items() if names} == {}


def test_functions_and_methods_take_the_same_calls(released, today):
    for function, old in released["signatures"].items():
        new = today["signatures"][function]
        assert [name for name in new if name in old] == list(old), function
        by_place = [name for name in old if old[name]["kind"] != "keyword-only"]
        assert list(new)[: len(by_place)] == by_place, function
        assert not any(new[name]["required"] for name in missing(new, old)), function
        for name, argument in old.items():
            default = NEW_DEFAULTS.get((function, name), argument["default"])
            assert new[name] == argument | {"default": default}, (function, name)


def test_commands_take_the_same_arguments_and_flags(released, today):
    for command, old in released["commands"].items():
        new = today["commands"][command]
        assert missing(old, new) == [], command
        assert not any(new[flag]["required"] for flag in missing(new, old)), command
        for flag, was in old.items():
            now, where = new[flag], (command, flag)
            assert now["default"] == NEW_DEFAULTS.get(where, was["default"]), where
            assert now["takes_a_value"] == was["takes_a_value"], where
            assert now["required"] <= was["required"], where
            assert now["takes_several"] >= was["takes_several"], where
            if now["choices"]:
                assert was["choices"], where
                assert missing(was["choices"], now["choices"]) == [], where


def test_csv_columns_keep_their_places(released, today):
    for table, old in released["csv_columns"].items():
        assert today["csv_columns"][table][: len(old)] == old, table


def test_exit_statuses_are_the_same(released, today):
    assert today["exit_statuses"] == released["exit_statuses"]


def test_napari_has_the_same_commands_menu_entries_readers_and_writers(released, today):
    def covers(new, old):
        return all(
            set(value) <= set(new.get(key, ()))
            if isinstance(value, list)
            else value == new.get(key)
            for key, value in old.items()
        )

    for kind, entries in released["napari"].items():
        for old in entries:
            assert any(covers(new, old) for new in today["napari"][kind]), (kind, old)
