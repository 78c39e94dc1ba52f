"""`patches.csv`: each patch's organ, case, resolution, source, tissue and area."""

from collections import defaultdict
from pathlib import Path, PureWindowsPath

from src_models.spreadsheet import Row, keyword, read_rows
from training.data.layout import name_key

NAME = "patches.csv"
COLUMNS = ("image", "organ", "case", "mpp", "source", "tissue", "area")
_NO_CASE = {"na", "n/a", "#n/a", "nan", "none", "null", "unknown", "-"}


class Table:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._rows: dict[tuple[str, ...], list[Row]] = defaultdict(list)
        for row in read_rows(path, COLUMNS):
            if keyword(row.cells["case"]) in _NO_CASE:
                row.cells["case"] = ""
            self._rows[_key(PureWindowsPath(row.cells["image"]).parts)].append(row)

    def rows_for(self, image: Path) -> list[Row]:
        """The rows that name the longest tail of the image's path."""
        parts = _key(image.absolute().parts)
        return next((self._rows[parts[-n:]] for n in (3, 2, 1) if parts[-n:] in self._rows), [])


def find_table(root: Path, organ_folder: Path) -> Table | None:
    """The table lies in the folder that was given, or beside the organs' folders."""
    for folder in (root, organ_folder.resolve().parent):
        for path in folder.glob("*.[cC][sS][vV]"):
            if path.name.lower() == NAME:
                return Table(path)
    return None


def _key(parts: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(name_key(part) for part in parts[-3:])
