"""Versioned JSON documents, and files that appear whole or not at all."""

import json
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Self

from pydantic import BaseModel, ConfigDict

from src_models.errors import EvsegError, cause_of


class Record(BaseModel):
    """Immutable, validated settings. An unknown key is an error."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class Document(Record):
    """A record that users keep. The default of `format_version` is the newest that we read."""

    format_version: int = 1

    @classmethod
    def parse(cls, content: object, source: Path, remedy: str) -> Self:
        version = content.get("format_version") if isinstance(content, dict) else None
        if isinstance(version, int) and version > cls.model_fields["format_version"].default:
            raise EvsegError(
                f"{source}: has format version {version}, which is newer than this program. "
                "Upgrade napari-evseg."
            )
        try:
            return cls.model_validate(content)
        except ValueError as error:
            raise EvsegError(f"{source}: is not valid ({cause_of(error)}). {remedy}") from error

    @classmethod
    def read(cls, path: Path, remedy: str) -> Self:
        try:
            content = json.loads(path.read_bytes())
        except (OSError, ValueError) as error:
            raise EvsegError(f"{path}: cannot be read ({cause_of(error)}). {remedy}") from error
        return cls.parse(content, path, remedy)

    def write(self, path: Path) -> None:
        with replacing(path) as draft:
            draft.write_text(self.model_dump_json(indent=1) + "\n", encoding="utf-8")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Give a path to write to, which takes the place of `path` once it is complete."""
    draft = path.with_name(path.name + ".part")
    try:
        yield draft
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def replacing_folder(path: Path, *, only_empty: bool = False) -> Iterator[Path]:
    """As `replacing`, for a folder that the caller makes. An older one goes only afterwards."""
    draft, older = (path.with_name(f".{uuid.uuid4().hex[:8]}.tmp") for _ in range(2))
    try:
        yield draft
        if path.exists() and only_empty:
            path.rmdir()
        elif path.exists():
            path.rename(older)
        try:
            draft.rename(path)
        except BaseException:
            if older.exists():
                older.rename(path)
            raise
        shutil.rmtree(older, ignore_errors=True)
    finally:
        shutil.rmtree(draft, ignore_errors=True)
