"""The append-only file of all that a user decides about a slide, as lines of JSON."""

import errno
import json
import os
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from weakref import WeakValueDictionary

import shapely

from napari_evseg.result.errors import Damaged, ReadOnly
from napari_evseg.result.ngff import write_file
from napari_evseg.result.records.corrections import Corrections, Entry, Line, Setting, signed
from napari_evseg.result.store.files import LOG, LOG_PATIENCE, FileVersion, file_version, holding
from napari_evseg.result.store.layout import read_derivation
from src_models.errors import EvsegError, cause_of, writing

NAME = "evseg/corrections.jsonl"
SETTINGS_COUNT = "evseg/settings-count"
"""How many settings the log holds, so that their loss is noticed. The mask counts the entries."""
MAX_BYTES = 2**30
_STEM_BYTES = 200
_REMEDY = (
    "Restore that file from a copy, or go on without what is lost: "
    "`evseg check RESULT --drop-lost-edits`."
)


class _BadLine(Exception):
    """A line of a log cannot be parsed. The message gives its number and the cause."""


class Log:
    """A result's log file. A crash loses at most the line that is being written."""

    def __init__(self, result: Path) -> None:
        self._result, self.path = result, result / NAME
        self._parsed, self._corrections = b"", Corrections()
        self._version: FileVersion | None = None
        self._reading = threading.RLock()

    def read(self) -> Corrections:
        """Return the corrections as the file has them now. Only lines that are new are parsed."""
        with self._reading:
            version = None
            with suppress(OSError):
                version = file_version(self.path)
            if version and version == self._version and version.size == len(self._parsed):
                return self._corrections
            # First, since a line is logged before it is drawn or counted.
            drawn, counted = self._drawn_revision(), self._counted_settings()
            data = _without_torn_line(self.content())
            if data != self._parsed:
                start = len(self._parsed) if data.startswith(self._parsed) else 0
                lines = list(self._corrections.lines) if start else []
                try:
                    lines += _lines_in(data, start, self.path)
                except _BadLine as error:
                    raise Damaged(f"{self.path}: {error}. {_REMEDY}") from error
                self._parsed, self._corrections = data, Corrections(lines)
            if (kept := self._corrections.revision) < drawn:
                raise Damaged(
                    f"{self._result}: is damaged (its mask shows {drawn} steps of correcting, "
                    f"but {NAME} holds only {kept}). {_REMEDY}"
                )
            if len(self._corrections.lines) - kept < counted:
                raise Damaged(
                    f"{self._result}: is damaged ({NAME} has lost a choice of its tumor bed, "
                    f"outlines or threshold). {_REMEDY}"
                )
            self._version = version
            return self._corrections

    def release(self) -> None:
        """Forget what was parsed. The next `read` parses the file again."""
        with self._reading:
            self._parsed, self._corrections, self._version = b"", Corrections(), None

    def content(self) -> bytes:
        """Return the file's bytes.

        A missing file is empty, since some ways of copying drop empty files.
        """
        try:
            return self.path.read_bytes()
        except OSError as error:
            if isinstance(error, FileNotFoundError) and self._result.is_dir():
                return b""
            raise EvsegError(
                f"{self.path}: cannot be read ({cause_of(error)}). Restore it from a copy."
            ) from error

    @contextmanager
    def lock(self) -> Iterator[None]:
        """Admit one writer at a time. This is not the engine's lock, so a run delays no edit."""
        with writing(self._result):
            try:
                with holding(self._result, LOG, LOG_PATIENCE):
                    yield
            except OSError as error:
                if error.errno not in (errno.EACCES, errno.EPERM, errno.EROFS):
                    raise
                raise ReadOnly(f"{self._result}: is read-only. Correct a copy of it.") from error

    @contextmanager
    def held(self) -> Iterator[Corrections]:
        """Lock the log for appending, and give the corrections as they stand."""
        with self.lock():
            yield self.read()

    def append(self, added: Iterable[Line], slide: str) -> None:
        """Add lines for the slide of this fingerprint, and flush them. The log must be `held`."""
        with self._reading:  # Or a release on another thread could make the log look empty.
            self.read()
            sound = self._parsed
        added = signed(added, slide)
        lines = as_bytes(added)
        if sound and not sound.endswith(b"\n"):
            lines = b"\n" + lines
        if len(sound) + len(lines) > MAX_BYTES:
            raise EvsegError(f"{self.path}: would pass {MAX_BYTES >> 30} GB. Start a new result.")
        with self.path.open("ab") as file:
            file.truncate(len(sound))
            file.write(lines)
            file.flush()
            os.fsync(file.fileno())
        if any(isinstance(line, Setting) for line in added):
            self._count_settings()

    def replace(self, content: bytes) -> None:
        """Start the file over. This is for a new result, and for giving up a damaged log."""
        (self._result / SETTINGS_COUNT).unlink(missing_ok=True)
        write_file(self.path, content)
        self._count_settings()

    def _count_settings(self) -> None:
        """Note how many settings the log holds now."""
        corrections = self.read()
        if settings := len(corrections.lines) - corrections.revision:
            write_file(self._result / SETTINGS_COUNT, b"%d" % settings)

    def _counted_settings(self) -> int:
        try:
            return int((self._result / SETTINGS_COUNT).read_bytes())
        except (OSError, ValueError):
            return 0

    def _drawn_revision(self) -> int:
        try:
            return read_derivation(self._result).corrections_revision
        except Damaged:  # Whoever needs the mask will say so.
            return 0


def as_bytes(lines: Iterable[Line]) -> bytes:
    """Return the lines as the file holds them."""
    return b"".join(line.model_dump_json(exclude_none=True).encode() + b"\n" for line in lines)


def keep_beside(result: Path, log: bytes) -> Path:
    """Save a log's content in a file beside the result. An earlier copy is never replaced."""
    stem = result.name.removesuffix(".zarr").removesuffix(".ome")
    stem = stem.encode(errors="replace")[:_STEM_BYTES].decode(errors="ignore")
    names = (result.with_name(f"{stem}.corrections-{number}.jsonl") for number in count(1))
    with writing(result.parent):
        copy = next(name for name in names if not name.exists() or name.read_bytes() == log)
        write_file(copy, log)
    return copy


def read_kept(path: Path) -> Corrections:
    """Read a log that lies outside a result, such as one that `keep_beside` saved."""
    try:
        data = path.read_bytes() if path.stat().st_size <= MAX_BYTES else b""
    except OSError as error:
        raise EvsegError(f"{path}: cannot be read ({cause_of(error)}). Check the path.") from error
    try:
        if lines := list(_lines_in(_without_torn_line(data), 0, path)):
            return Corrections(lines)
        cause = "it holds no edit"
    except _BadLine as error:
        cause = str(error)
    raise EvsegError(
        f"{path}: is no sound corrections log ({cause}). Give a result, or a .jsonl file that "
        "was kept from one. Shapes from other programs go in with `evseg correct`."
    )


def readable_lines(data: bytes) -> list[Line]:
    """Return the lines of a damaged log that are still valid."""
    return [_parse(line, Path(NAME)) for line in data.splitlines() if _is_valid(line)]


def _lines_in(data: bytes, start: int, path: Path) -> Iterator[Line]:
    for number, line in enumerate(data[start:].splitlines(), data.count(b"\n", 0, start) + 1):
        try:
            if line.strip():
                yield _parse(line, Path(f"{path}, line {number}"))
        except (ValueError, RecursionError, shapely.errors.ShapelyError) as error:
            raise _BadLine(f"line {number} is damaged ({cause_of(error)[:80]})") from error


def _parse(line: bytes, source: Path) -> Line:
    content = json.loads(line)
    is_setting = isinstance(content, dict) and content.get("action") == "set"
    try:
        parsed = (Setting if is_setting else Entry).parse(content, source, "")
    except EvsegError as error:  # One of a newer format has no cause, and is not damaged.
        raise error.__cause__ or error from None
    for change in parsed.changes if isinstance(parsed, Entry) else parsed.outlines or ():
        _ = change.area
    return parsed


def _is_valid(line: bytes) -> bool:
    with suppress(ValueError, RecursionError, shapely.errors.ShapelyError):
        return bool(_parse(line, Path(NAME)))
    return False


def _without_torn_line(data: bytes) -> bytes:
    """Drop a last line that a crash cut short. One that lacks only its line break stays."""
    end = data.rfind(b"\n") + 1
    return data if _is_valid(data[end:]) else data[:end]


_logs_in_use: WeakValueDictionary[Path, Log] = WeakValueDictionary()


def log_of(result: Path) -> Log:
    """Return a result's log. All who hold it share one, so that no line is parsed twice."""
    return _logs_in_use.setdefault(result, Log(result))
