"""Versioned JSON documents, files that appear whole or not at all, and locks."""

import errno
import hashlib
import json
import os
import shutil
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Annotated, Any, Self, TypeVar

from filelock import FileLock, SoftFileLock, Timeout
from pydantic import BaseModel, ConfigDict, Field

from src_models.errors import EvsegError, cause_of

T = TypeVar("T")
Share = Annotated[float, Field(ge=0, le=1)]
RETRY_SECONDS = (0.01, 0.02, 0.05, 0.1, 0.2, 0.4, 0.8)
_DRAFT_PATIENCE = 30
_NO_LOCKS = errno.ENOSYS, errno.ENOTSUP, errno.EOPNOTSUPP, errno.ENOLCK


class Locked(Exception):
    """Another program holds a lock. The message says what the user can do about that."""


@contextmanager
def file_lock(path: Path, patience: float) -> Iterator[None]:
    """Hold the lock file `path`, or raise `Locked` after `patience` seconds of waiting.

    It also works on network drives that offer no locks.
    """
    with ExitStack() as held:
        try:
            held.enter_context(FileLock(path, timeout=patience, fallback_to_soft=False))
        except Timeout:
            raise Locked("Wait until that ends.") from None
        except OSError as error:
            if error.errno not in _NO_LOCKS:
                raise
            held.enter_context(_marker_lock(path.with_suffix(".held"), patience))
            path.touch()  # Some programs look for it, to learn whether they must wait.
        yield


@contextmanager
def passing_lock(path: Path, patience: float) -> Iterator[None]:
    """As `file_lock`, but it leaves no file behind."""
    with file_lock(path, patience):
        try:
            yield
        finally:
            with suppress(OSError):
                path.unlink()


@contextmanager
def _marker_lock(marker: Path, patience: float) -> Iterator[None]:
    """Lock by a file that exists while it is held. Only its own computer clears a dead holder's."""
    try:
        held = SoftFileLock(marker).acquire(timeout=patience)
    except Timeout:
        raise Locked(
            "Wait until that ends. This drive has no file locks, so a job that was killed looks "
            f"like one that still runs. If none does, delete {marker}."
        ) from None
    with held:
        yield


class Record(BaseModel):
    """Immutable, validated settings. An unknown key is an error."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class Document(Record):
    """A record that is stored as a file, with a format version.

    Each subclass's default for `format_version` is the newest version that can be read.
    """

    format_version: int = 1

    @classmethod
    def migrated(cls, content: dict[str, Any], version: int) -> dict[str, Any]:
        """Turn the content of `version` into that of the next. It is called once for each step."""
        return content

    @classmethod
    def parse(cls, content: object, source: Path, remedy: str) -> Self:
        """Migrate and validate `content`. An error names `source` and ends with `remedy`."""
        version = content.get("format_version") if isinstance(content, dict) else None
        newest = cls.model_fields["format_version"].default
        if isinstance(version, int) and version > newest:
            raise EvsegError(
                f"{source}: has format version {version}, which is newer than this program. "
                "Upgrade napari-evseg."
            )
        try:
            if isinstance(content, dict) and isinstance(version, int):
                for older in range(max(1, version), newest):
                    content = cls.migrated(content, older)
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


def patiently(action: Callable[[], T]) -> T:
    """Call `action`, and try again for a moment if it is refused permission.

    Windows refuses a file that a reader or a virus scanner has open.
    """
    for seconds in RETRY_SECONDS:
        with suppress(PermissionError):
            return action()
        time.sleep(seconds)
    return action()


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Give a path to write to, which takes the place of `path` once it is complete."""
    with _draft_of(path) as draft:
        yield draft
        patiently(lambda: draft.replace(path))


@contextmanager
def replacing_folder(path: Path, *, only_empty: bool = False) -> Iterator[Path]:
    """Give a path at which to make a folder, which takes the place of `path` once it is complete.

    With `only_empty`, an existing folder is replaced only if it is empty.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    with _draft_of(path) as draft:
        yield draft
        older = draft.with_suffix(".old")
        for last_try in (False, False, True):
            try:
                _swap(draft, path, older, only_empty)
                break
            except OSError as error:
                # Another writer may have put its folder there, or taken one away, just now.
                if only_empty or last_try or isinstance(error, PermissionError):
                    raise
        _remove(older)


def lock_beside(path: Path) -> Path:
    """The `passing_lock` of whoever reads `path` in order to replace it."""
    return path.with_name(f"{_draft_prefix(path)}whole.lock")


def clear_dead_drafts(path: Path) -> None:
    """Clear away the drafts of `path` whose writers were killed."""
    for marker in path.parent.glob(f"{_draft_prefix(path)}*.lock"):
        with suppress(Locked, OSError), file_lock(marker, patience=0):
            older = marker.with_suffix(".old")
            if older.exists() and not path.exists():  # Killed between the two renames.
                older.rename(path)
            _remove(older)
            _remove(marker.with_suffix(".tmp"))
            marker.unlink()


def _swap(draft: Path, path: Path, older: Path, only_empty: bool) -> None:
    if path.exists() and only_empty:
        path.rmdir()
    elif path.exists():
        _remove(older)
        patiently(lambda: path.rename(older))
    try:
        patiently(lambda: draft.rename(path))
    except BaseException:
        if older.exists() and not path.exists():
            older.rename(path)
        raise


@contextmanager
def _draft_of(path: Path) -> Iterator[Path]:
    """Give a temporary path beside `path`, and remove what is left there afterwards.

    A lock file that is held meanwhile tells a live draft from one whose writer was killed.
    """
    path.parent.stat()  # The lock would make a missing folder.
    clear_dead_drafts(path)
    draft = path.with_name(f"{_draft_prefix(path)}{uuid.uuid4().hex[:8]}.tmp")
    marker = draft.with_suffix(".lock")
    try:
        with file_lock(marker, patience=_DRAFT_PATIENCE):
            try:
                yield draft
            finally:
                _remove(draft)
    finally:
        if not draft.with_suffix(".old").exists():
            _remove(marker)


def _draft_prefix(path: Path) -> str:
    """How the names of a path's drafts begin. It is short, since file systems limit a name."""
    return f".{hashlib.sha256(os.fsencode(path.name)).hexdigest()[:6]}-"


def _remove(path: Path) -> None:
    shutil.rmtree(path, ignore_errors=True)
    with suppress(OSError):
        path.unlink()
