"""Bringing the recipes that users stored with earlier releases to today's form."""

import tomllib
from pathlib import Path
from typing import Any

from src_models.support.terminal import say

Settings = dict[str, Any]
"""A recipe as its TOML file gives it, before validation."""

RETIRED_RECIPES = Path(__file__).with_suffix(".toml")
_FORMER_BASES = {"starter": "starter-1", "finetune": "finetune-all"}
"""Format 3 gave these names to other recipes. Each value is the earlier recipe's name today."""
_RETIRED_KEYS = {
    ("loss", "parent_evidence"): "the queries' scores are not held near the parent's",
    ("augmentation", "solid"): "no lumens are filled in",
    ("data", "model_labels"): "fields keep the labels that they were given",
}
"""The table and name of each key that is gone, and what happens without it."""


def retired_recipe(name: str) -> Settings | None:
    """Return the settings of a recipe that an earlier release had, or None for any other name."""
    return tomllib.loads(RETIRED_RECIPES.read_text(encoding="utf-8")).get(name)


def with_former_base(settings: Settings, path: Path) -> Settings:
    """Return a file's settings with a `base` that means what it meant when the file was written."""
    base, version = settings.get("base"), settings.get("format_version")
    if not isinstance(base, str) or base not in _FORMER_BASES or version not in (None, 1, 2):
        return settings
    if version is None:
        say(
            f"warning: {path}: has no format_version, so its base is the recipe that earlier "
            f"releases called {base}. For today's, add the line format_version = 3."
        )
    return settings | {"base": _FORMER_BASES[base]}


def migrate(settings: Settings, source: Path) -> None:
    """Rename values and remove retired keys, in place. Warn of each key that was switched on."""
    if settings.get("bank") == "starter-1":
        settings["bank"] = "paper"
    listed = settings.get("stages")
    stages = [s for s in listed if isinstance(s, dict)] if isinstance(listed, list) else []
    for stage in stages:
        if stage.get("trains") == "encoder":
            stage["trains"] = "dense"
    for (name, key), consequence in _RETIRED_KEYS.items():
        tables = [part.get(name) for part in (settings, *stages)]
        removed = [table.pop(key, None) for table in tables if isinstance(table, dict)]
        if any(removed):
            say(f"warning: {source}: {name}.{key} no longer exists, so {consequence}.")
