"""A cohort's texts for files that are passed on. Folders are often named for patients."""

from collections.abc import Mapping, Sequence
from pathlib import PureWindowsPath

Cells = dict[str, str | float | None]
_WITHHELD = (
    "The message names folders, so it is left out here. `evseg export FOLDER --out table.csv` "
    "writes a table that has it."
)


def without_paths(message: str) -> str:
    """A message without the path that it starts with. One that has others is withheld whole."""
    versions = message, message.partition(": ")[2] or message
    return next((text for text in versions if not {"/", "\\"} & set(text)), _WITHHELD)


def for_sharing(table: Sequence[Mapping[str, str | float | None]]) -> list[Cells]:
    """A table of slides with each file's name in place of its path."""
    cuts = {"slide_path": _name, "message": without_paths, "suspect_reasons": without_paths}
    return [
        {
            name: cuts[name](str(cell)) if cell and name in cuts else cell
            for name, cell in row.items()
        }
        for row in table
    ]


def _name(path: str) -> str:
    return PureWindowsPath(path).name
