"""For mkdocs: adds the README, the changelog, the starters' cards and each command's help."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import typer
from mkdocs.structure.files import File, Files

from napari_evseg.cli import app, evaluate
from training.cli import app as training_app

ROOT = Path(__file__).parents[1]
MODELS, CHANGELOG = ROOT / "src_models", "CHANGELOG.md"
HELP = "<!-- help -->"


def on_files(files: Files, config: Any) -> Files:
    for path in (*MODELS.glob("*/README.md"), *MODELS.glob("*/NOTICES.txt")):
        files.append(File.generated(config, path.relative_to(MODELS).as_posix(), abs_src_path=path))
    for page, name in (("index.md", "README.md"), (CHANGELOG, CHANGELOG), ("LICENSE", "LICENSE")):
        files.append(File.generated(config, page, abs_src_path=ROOT / name))
    return files


def on_page_markdown(markdown: str, **_: Any) -> str:
    markdown = markdown.replace("](../src_models/", "](").replace("](src_models/", "](")
    markdown = markdown.replace("](../../docs/", "](../")
    markdown = markdown.replace("](docs/", "](").replace(f"](../{CHANGELOG}", f"]({CHANGELOG}")
    if HELP not in markdown:
        return markdown
    program: Any = typer.main.get_command(app)
    # `evseg` only forwards the commands of `training`, so it does not know their options.
    program.commands |= typer.main.get_command(training_app).commands
    program.commands["evaluate RESULTS"] = typer.main.get_command(evaluate.app)
    return markdown.replace(HELP, "\n".join(_help_of(program, "evseg")))


def _help_of(command: Any, name: str) -> Iterator[str]:
    for word, child in getattr(command, "commands", {}).items():
        yield from _help_of(child, f"{name} {word}")
    if not hasattr(command, "commands"):
        context = command.context_class(command, info_name=name, terminal_width=88)
        yield f"### {name}\n\n```\n{command.get_help(context)}\n```\n"
