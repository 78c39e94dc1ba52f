"""How far a run with --overwrite has come, so that the same command goes on after a stop."""

import hashlib
import json
from contextlib import suppress
from pathlib import Path

from src_models.errors import writing


class OverwriteLog:
    """A file that lists the results which one command has replaced, until that command ends."""

    def __init__(self, folder: Path, command: object) -> None:
        digest = hashlib.sha256(ascii(command).encode()).hexdigest()[:16]
        self._path = folder / f".overwriting-{digest}"
        self._lines: set[str] = set()
        with suppress(OSError, ValueError):
            self._lines = set(self._path.read_text("ascii").splitlines())

    def has(self, result: Path, made_from: object) -> bool:
        """Whether the result has been replaced, and from the same slide, resolution and model."""
        return _line(result, made_from) in self._lines

    def add(self, result: Path, made_from: object) -> None:
        with writing(self._path.parent), self._path.open("a", encoding="ascii") as file:
            file.write(f"\n{_line(result, made_from)}")

    def delete(self) -> None:
        with suppress(OSError):
            self._path.unlink()


def _line(result: Path, made_from: object) -> str:
    return json.dumps([result.name, made_from])
