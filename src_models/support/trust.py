"""The files of a model, and the user's word that those which can run code may do so.

The word is given once for a file's content, and is kept in the user's config folder.
"""

import hashlib
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, Self

import platformdirs

from src_models.errors import EvsegError, option

TRUSTED = "trusted.txt"


class ModelFile(NamedTuple):
    """A file that decides a model's outputs."""

    name: str
    sha256: str
    runs_code: bool = False

    @classmethod
    def at(cls, path: Path, *, runs_code: bool = False) -> Self:
        if digest := _digest_in_hub_cache(path):
            return cls(str(path), digest, runs_code)
        with path.open("rb") as content:
            return cls(str(path), hashlib.file_digest(content, "sha256").hexdigest(), runs_code)


class NeedsTrust(EvsegError):
    """A model would run code that the user has not yet allowed. `files` hold that code."""

    def __init__(self, files: tuple[ModelFile, ...]) -> None:
        super().__init__(files)  # So that it can be pickled.
        self._code, self.files = files, tuple(file.name for file in files)
        self.finding = f"{' and '.join(self.files)}: can run any code on this computer."
        self.question = f"{self.finding} Do you trust where it came from?"

    def allow(self) -> None:
        """Record the user's word for just these files, as they were when the question was put."""
        check_trust(self._code, trust=True)

    def __str__(self) -> str:
        return (
            f"{self.finding} If you trust where it came from, allow it with "
            f"{option('trust', True)}, which is remembered until the file changes."
        )


def check_trust(files: Iterable[ModelFile], trust: bool) -> None:
    """Raise `NeedsTrust` for code that is not yet allowed. With `trust`, allow it from now on."""
    record = platformdirs.user_config_path("napari-evseg", appauthor=False) / TRUSTED
    allowed: list[str] = []
    with suppress(OSError):
        allowed = record.read_text("ascii", "replace").split()
    if not (new := [file for file in files if file.runs_code and file.sha256 not in allowed]):
        return
    if not trust:
        raise NeedsTrust(tuple(new))
    with suppress(OSError):  # If it cannot be kept, the user is only asked again.
        record.parent.mkdir(parents=True, exist_ok=True)
        with record.open("a", encoding="ascii") as lines:
            lines.write("".join(f"\n{file.sha256}" for file in new))


def _digest_in_hub_cache(path: Path) -> str | None:
    """The hub's cache names a large file by its digest, which saves reading gigabytes."""
    from huggingface_hub import constants

    blob = path.resolve()
    is_cached = blob.is_relative_to(Path(constants.HF_HUB_CACHE).resolve()) and blob.is_file()
    is_blob = blob.parent.name == "blobs" and re.fullmatch("[0-9a-f]{64}", blob.name)
    return blob.name if is_cached and is_blob else None
