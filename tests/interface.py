"""Describes the public interface of the napari-evseg that is installed, as plain data.

To pin a release, run this with that release first on the path:

python tests/interface.py tests/stored/interface-1.json
"""

import contextlib
import csv
import inspect
import json
import shutil
import sys
import tempfile
from enum import EnumType
from pathlib import Path
from typing import get_args, get_type_hints
from unittest import mock

import synthetic
import typer
import yaml
from typer.testing import CliRunner

import napari_evseg as evseg
from napari_evseg.cli import app
from training.cli import app as training_app

ARCHIVE = Path(__file__).with_name("stored") / "format-1.zip"
# These classes are not in `__all__`, so only what the manual shows of them is public.
SHOWN = {
    "Model": ("window", "stride", "mpp", "bank", "predict"),
    "Regions": ("at", "__len__", "__getitem__"),
}


def describe(folder):
    """Run every kind of call on the first release's stored files, unpacked into `folder`."""
    shutil.unpack_archive(ARCHIVE, folder)
    with contextlib.chdir(folder):
        return {
            "names": sorted(evseg.__all__),
            **_python(),
            "commands": dict(_commands()),
            **_outputs(),
            "exit_statuses": _exit_statuses(),
            "napari": _napari(),
        }


def _python():
    result = evseg.open_result("case.ome.zarr")
    functions = {name: getattr(evseg, name) for name in evseg.__all__ if name.islower()}
    functions["Region"] = evseg.Region  # The other classes are not made by their users.
    attributes = {}
    with evseg.open_slide("case.tif") as slide:
        regions, model = result.regions(), evseg.load_model("model", device="cpu", precision="fp32")
        for one in (slide, result, regions[0], regions, model):
            kind = type(one).__name__
            public = [n for n in dir(one) if n[0] != "_" or n in ("__enter__", "__exit__")]
            attributes[kind] = [name for name in SHOWN.get(kind, public) if hasattr(one, name)]
            for name in attributes[kind]:
                if inspect.isfunction(inspect.getattr_static(one, name)):
                    functions[f"{kind}.{name}"] = getattr(one, name)
    signatures = {name: _arguments(function) for name, function in functions.items()}
    return {"attributes": attributes, "signatures": signatures}


def _arguments(function):
    return {
        one.name: {
            "kind": one.kind.description,
            "required": one.default is one.empty,
            "default": None if one.default is one.empty else one.default,
        }
        for one in inspect.signature(function).parameters.values()
    }


def _commands():
    """Yield each command's name, with its arguments by their place and its options by each flag."""
    own, forwarded = (typer.main.get_command(one).commands for one in (app, training_app))
    waiting = [(name, forwarded.get(name, command)) for name, command in own.items()]
    for name, command in waiting:
        if hasattr(command, "commands"):
            waiting += [(f"{name} {word}", child) for word, child in command.commands.items()]
            continue
        types, flags = get_type_hints(inspect.unwrap(command.callback)), {}
        arguments = [one for one in command.params if one.param_type_name == "argument"]
        for one in command.params:
            places = [f"argument {arguments.index(one) + 1}"] if one in arguments else []
            words = places or [*one.opts, *one.secondary_opts]
            flags |= dict.fromkeys(words, _parameter(one, types[one.name]))
        yield name, flags


def _parameter(one, annotation):
    enums = [kind for kind in (annotation, *get_args(annotation)) if isinstance(kind, EnumType)]
    return {
        "required": one.required,
        "default": json.loads(json.dumps(one.default, default=str)),
        "takes_a_value": not getattr(one, "is_flag", False),
        "takes_several": one.multiple or one.nargs == -1,
        "choices": [choice.value for kind in enums for choice in kind],
    }


def _outputs():
    synthetic.write_patches(Path("patches"), organs=("colon", "skin"), count=3)
    statement = json.loads(Path("bank.json").read_bytes())["positive"][0]["text"]
    marks = [
        {"patch": f"colon/{n}.png", "true_statements": [statement] * (n % 2)} for n in range(3)
    ]
    Path("marks.jsonl").write_text("\n".join(map(json.dumps, marks)))
    scoring = "patches --model model --mpp 2 --device cpu --precision fp32 --records marks.jsonl"
    documents = {
        "info": _printed("info case.tif --json"),
        "evidence": _printed("evidence case.ome.zarr --json"),
        "evaluate": _printed(f"evaluate {scoring} --evidence --json"),
    }
    for command in (
        "export . --out exports --format geojson,csv,ome-zarr",
        "patches case.ome.zarr --out cut --patch-mpp 2 --size 64",
    ):
        _printed(command)
    documents["geojson"] = Path("exports/case.geojson").read_text()
    documents["ome-zarr"] = Path("exports/case.ome.zarr/.zattrs").read_text()
    columns = {}
    for table in ("exports/case.regions.csv", "exports/cohort.csv", "cut/patches.csv"):
        with open(table, encoding="utf-8-sig", newline="") as file:
            columns[Path(table).name] = next(csv.reader(file))
    keys = {name: sorted(set(_keys(json.loads(text)))) for name, text in documents.items()}
    return {"json_keys": keys, "csv_columns": columns}


def _keys(value, path=""):
    """Yield the path of each key, such as `regions[].bbox`."""
    if isinstance(value, list):
        for item in value:
            yield from _keys(item, f"{path}[]")
    elif isinstance(value, dict):
        for key, item in value.items():
            yield (inner := f"{path}.{key}".removeprefix("."))
            yield from _keys(item, inner)


def _exit_statuses():
    segment = "segment --model model --device cpu --precision fp32 --out results"
    commands = {
        "done": f"{segment} case.tif",
        "failed": "info missing.tif",
        "wrong usage": "info case.tif --no-such-flag",
        "some slides failed": f"{segment} case.tif missing.tif",
        "all slides failed": f"{segment} missing.tif lost.tif",
        "some slides of a table failed": "export results",
    }
    statuses = {case: _run(command).exit_code for case, command in commands.items()}
    with mock.patch.object(evseg.Slide, "known_pixel_size", side_effect=KeyboardInterrupt):
        return statuses | {"Ctrl-C": _run(commands["done"]).exit_code}


def _napari():
    """Return what napari shows and what scripts name. Where the code lies is internal."""
    manifest = yaml.safe_load(Path(evseg.__file__).with_name("napari.yaml").read_text("utf-8"))
    described = {"plugin": [{key: manifest[key] for key in ("name", "display_name")}]}
    for kind, entries in manifest["contributions"].items():
        described[kind] = [{k: v for k, v in one.items() if k != "python_name"} for one in entries]
    return described


def _run(command):
    return CliRunner().invoke(app, command.split(), catch_exceptions=False)


def _printed(command):
    outcome = _run(command)
    assert outcome.exit_code == 0, outcome.output
    return outcome.stdout


def _as_json(value, depth=0):
    """Give each argument, flag and key one line."""
    if depth == 3 or not value or not isinstance(value, dict | list):
        return json.dumps(value)
    if isinstance(value, list):
        brackets, items = "[]", [_as_json(item, 3) for item in value]
    else:
        brackets, items = "{}", [f'"{k}": {_as_json(v, depth + 1)}' for k, v in value.items()]
    lines = ",\n".join(" " * (depth + 1) + item for item in items)
    return f"{brackets[0]}\n{lines}\n{' ' * depth}{brackets[1]}"


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        text = _as_json(describe(Path(scratch)))
    Path(sys.argv[1]).write_text(text + "\n")
