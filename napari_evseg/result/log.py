"""The append-only log of all that a user decides about a slide.

It has a line of JSON for each edit, lesson, undo and redo, and for each tumor bed and threshold.
"""

import errno
import json
import os
import threading
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from functools import cached_property
from itertools import accumulate, count
from pathlib import Path
from typing import Any, Literal
from weakref import WeakValueDictionary

import numpy as np
import shapely
from pydantic import Field

from napari_evseg.annotations.geometry import Scale, extent_of, rasterise
from napari_evseg.result.classes import BACKGROUND, CLASSES, FIRST_TISSUE, UNLABELLED, Erased, Label
from napari_evseg.result.errors import RESTORE, Damaged, reading
from napari_evseg.result.files import LOG, LOG_PATIENCE, holding, write_file
from napari_evseg.result.legacy import as_recognised
from napari_evseg.result.lesson import Teaching
from napari_evseg.result.provenance import SlideIdentity, own_attributes, read_derivation
from napari_evseg.slides.tiles import TileCache
from src_models.errors import EvsegError, cause_of, writing
from src_models.support.stored import Document, Record
from src_models.windows import Box, Pixels

NAME = "evseg/corrections.jsonl"
SETTINGS_COUNT = "evseg/settings-count"
"""How many settings the log holds, so that their loss is noticed. The mask counts the entries."""
MAX_BYTES = 2**30
BED = "bed"
_STEM_BYTES = 200
_DRAWN_CACHE_BYTES = 64 * 2**20
_REMEDY = (
    "Restore that file from a copy, or go on without what is lost: "
    "`evseg check RESULT --drop-lost-edits`."
)


class ReadOnly(EvsegError):
    """The result cannot take edits where it lies."""


class Change(Record):
    """One area that an edit gives a class, or from which it erases the earlier marks."""

    label: Label | Erased
    wkb: str
    """A valid polygon or multipolygon, as x and y in level-0 pixels."""
    tissue: str | None = None
    """What kind of tissue it is, if it is marked as not tumor and that was named."""

    @classmethod
    def of(
        cls, label: Label | Erased, area: shapely.Geometry, tissue: str | None = None
    ) -> "Change":
        return cls(label=label, wkb=area.wkb_hex, tissue=tissue if label == "background" else None)

    @cached_property
    def area(self) -> shapely.Geometry:
        return shapely.from_wkb(self.wkb)


class _Line(Document):
    """What all lines of the log have."""

    # Version 1 has no erasures, named tissue or teaching, and 2 no settings, slide or batch.
    format_version: int = 3
    id: str = Field(default_factory=lambda: uuid.uuid4().hex)
    time: str = Field(default_factory=lambda: datetime.now(UTC).isoformat(timespec="microseconds"))
    slide: str | None = None
    """The slide's fingerprint, by which a log is known outside its result. `append` fills it in."""


class Entry(_Line):
    """An edit with its changes, an undo or a redo."""

    action: Literal["edit", "undo", "redo"]
    tool: str = ""
    changes: tuple[Change, ...] = ()
    """Later ones lie on top."""
    teaching: Teaching | None = None
    """An edit that has this changes how the result is taught, and marks nothing."""
    batch: str | None = None
    """Shared by the edits that one request made to any number of results."""


class Setting(_Line):
    """A tumor bed, or a threshold for one model. The last of each holds, whatever is undone.

    One with neither only names the slide of a log that was kept from an earlier release.
    """

    action: Literal["set"] = "set"
    bed: dict[str, Any] | None = None
    threshold: float | None = Field(default=None, gt=0, lt=1)
    model: str | None = None
    """The fingerprint of the model that the threshold is for."""

    @property
    def topic(self) -> str:
        return BED if self.bed is not None else self.model or ""


Line = Entry | Setting


class Corrections:
    """The state of the log after some entries.

    `done` holds the edits that are in force, oldest first, and `undone` those that a redo would
    bring back. `active` holds those of `done` that are marks, and `settings` the last setting of
    each topic.
    """

    def __init__(self, lines: Iterable[Line] = ()) -> None:
        self.lines = tuple(lines)
        self.entries = tuple(line for line in self.lines if isinstance(line, Entry))
        self.settings = {line.topic: line for line in self.lines if isinstance(line, Setting)}
        self.done: list[Entry] = []
        self.undone: list[Entry] = []
        self._affected: list[tuple[Change, ...]] = []
        for entry in self.entries:
            source, target = self.done, self.undone
            if entry.action == "edit":
                source, target, self.undone = [entry], self.done, []
            elif entry.action == "redo":
                source, target = target, source
            self._affected.append(source[-1].changes if source else ())
            if source:
                target.append(source.pop())
        self.active = [edit for edit in self.done if edit.teaching is None]

    @cached_property
    def teaching(self) -> Teaching | None:
        """How the result is taught now. None if it never was, or has forgotten it."""
        last = next((edit.teaching for edit in reversed(self.done) if edit.teaching), None)
        return last if last and not last.is_void else None

    def threshold_for(self, model: str) -> float | None:
        """The threshold that was chosen for the model of this fingerprint, if one was."""
        return chosen.threshold if (chosen := self.settings.get(model)) else None

    @cached_property
    def tissues(self) -> tuple[str, ...]:
        """The classes that marks name, in the order in which they were first used."""
        return tuple(dict.fromkeys(change.tissue for change in self.changes if change.tissue))

    @cached_property
    def has_ignored(self) -> bool:
        """Whether any mark in force says to ignore its area."""
        return any(change.label == "ignore" for change in self.changes)

    @property
    def revision(self) -> int:
        """The number of entries, undos and redos included. It only ever grows."""
        return len(self.entries)

    @cached_property
    def changes(self) -> list[Change]:
        """The changes that are in force, from the bottom one to the top one."""
        return [change for edit in self.active for change in edit.changes]

    def affected_since(self, revision: int) -> list[Change]:
        """The changes that were made, undone or redone after a revision."""
        return [change for changes in self._affected[revision:] for change in changes]

    def touches(self, box: Box, scale: Scale) -> bool:
        """Whether any change may reach into a box of pixels of this scale."""
        return bool(self._near(box, scale))

    def draw(self, box: Box, scale: Scale, *, by_tissue: bool = False) -> Pixels:
        """The class code of each pixel of a box, or UNLABELLED where nobody has corrected it.

        `by_tissue` gives each of `tissues` a code of its own, from FIRST_TISSUE on.
        """
        return _paint(np.zeros(box.shape, np.uint8), self._coded(box, scale, by_tissue), box, scale)

    def draw_cached(
        self, box: Box, scale: Scale, cache: TileCache, *, by_tissue: bool = False
    ) -> Pixels:
        """As `draw`, but only new edits are drawn, over the tile that the cache holds."""
        near = self._coded(box, scale, by_tissue)
        if not near:
            return np.broadcast_to(np.uint8(0), box.shape)
        keys = list(accumulate(near, _chained, initial=0))
        for drawn in range(len(near), -1, -1):
            if (known := cache.peek((box, scale, keys[drawn]))) is not None:
                break
        labels = np.zeros(box.shape, np.uint8) if known is None else known.copy()
        return cache.get((box, scale, keys[-1]), lambda: _paint(labels, near[drawn:], box, scale))

    @cached_property
    def index(self) -> shapely.STRtree:
        """The areas of `changes`."""
        return shapely.STRtree([change.area for change in self.changes])

    def _near(self, box: Box, scale: Scale) -> list[Change]:
        y, x = scale
        frame = shapely.box(box.left * x, box.top * y, box.right * x, box.bottom * y)
        return [self.changes[place] for place in np.sort(self.index.query(frame)).tolist()]

    def _coded(self, box: Box, scale: Scale, by_tissue: bool) -> list[tuple[Change, int]]:
        codes = {"erased": UNLABELLED} | {label: one.code for label, one in CLASSES.items()}
        named = dict(zip(self.tissues if by_tissue else (), range(FIRST_TISSUE, 256), strict=False))
        return [
            (one, named.get(one.tissue, BACKGROUND) if one.tissue else codes[one.label])
            for one in self._near(box, scale)
        ]


def _chained(key: int, coded: tuple[Change, int]) -> int:
    return hash((key, coded[0].wkb, coded[1]))


def _paint(labels: Pixels, coded: list[tuple[Change, int]], box: Box, scale: Scale) -> Pixels:
    for change, code in coded:
        if all((part := extent_of(change.area, scale) & box).shape):
            labels[part.within(box)][rasterise(change.area, part, scale)] = code
    return labels


class Log:
    """A result's log file. A crash loses at most the line that is being written."""

    def __init__(self, result: Path) -> None:
        self._result, self.path = result, result / NAME
        self._parsed, self._corrections = b"", Corrections()
        self._version: tuple[int, int, int] | None = None
        self._reading = threading.RLock()
        self.drawn_tiles = TileCache(_DRAWN_CACHE_BYTES)
        """The cache for `Corrections.draw_cached`."""

    def read(self) -> Corrections:
        """The corrections as the file has them now. Only lines that are new are parsed."""
        with self._reading:
            version = None
            with suppress(OSError):
                facts = self.path.stat()
                version = facts.st_ino, facts.st_mtime_ns, facts.st_size
            if version and version == self._version and version[2] == len(self._parsed):
                return self._corrections
            # First, since a line is logged before it is drawn or counted.
            drawn, counted = self._drawn_revision(), self._counted_settings()
            data = _without_torn_line(self.content())
            if data != self._parsed:
                start = len(self._parsed) if data.startswith(self._parsed) else 0
                lines = list(self._corrections.lines) if start else []
                lines += _lines_in(data, start, self.path)
                self._parsed, self._corrections = data, Corrections(lines)
            if (kept := self._corrections.revision) < drawn:
                raise Damaged(
                    f"{self._result}: is damaged (its mask shows {drawn} steps of correcting, "
                    f"but {NAME} holds only {kept}). {_REMEDY}"
                )
            if len(self._corrections.lines) - kept < counted:
                raise Damaged(
                    f"{self._result}: is damaged ({NAME} has lost a choice of its tumor bed or "
                    f"threshold). {_REMEDY}"
                )
            self._version = version
            return self._corrections

    def release(self) -> None:
        """Forget what was parsed and drawn. The next `read` parses the file again."""
        with self._reading:
            self._parsed, self._corrections, self._version = b"", Corrections(), None
        self.drawn_tiles.clear()

    def content(self) -> bytes:
        """The file's bytes.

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

    def append(self, added: Iterable[Line]) -> None:
        """Add lines and flush them to disk. Call this only while the log is `held`."""
        with self._reading:  # Or a release on another thread could make the log look empty.
            self.read()
            sound = self._parsed
        slide = {"slide": self._slide_fingerprint(), "format_version": _Line().format_version}
        added = [line if line.slide else line.model_copy(update=slide) for line in added]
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
            self.count_settings()

    def count_settings(self) -> None:
        """Note how many settings the log holds now."""
        corrections = self.read()
        if settings := len(corrections.lines) - corrections.revision:
            write_file(self._result / SETTINGS_COUNT, b"%d" % settings)

    def _counted_settings(self) -> int:
        try:
            return int((self._result / SETTINGS_COUNT).read_bytes())
        except (OSError, ValueError):
            return 0

    def _slide_fingerprint(self) -> str:
        with reading(self._result, RESTORE, ".zattrs"):
            identity = SlideIdentity.model_validate(own_attributes(self._result)["slide"])
        return as_recognised(self._result, identity).best_fingerprint

    def _drawn_revision(self) -> int:
        try:
            return read_derivation(self._result).corrections_revision
        except Damaged:  # Whoever needs the mask will say so.
            return 0


def as_bytes(lines: Iterable[Line]) -> bytes:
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
        if lines := list(_lines_in(_without_torn_line(data), 0, path, "")):
            return Corrections(lines)
        cause = "it holds no edit"
    except Damaged as error:
        cause = str(error).removeprefix(f"{path}: ").rstrip(". ")
    raise EvsegError(
        f"{path}: is no sound corrections log ({cause}). Give a result, or a .jsonl file that "
        "was kept from one. Shapes from other programs go in with `evseg correct`."
    )


def readable_lines(data: bytes) -> list[Line]:
    """The lines of a damaged log that are still valid."""
    return [_parse(line, Path(NAME)) for line in data.splitlines() if _is_valid(line)]


def _lines_in(data: bytes, start: int, path: Path, remedy: str = _REMEDY) -> Iterator[Line]:
    for number, line in enumerate(data[start:].splitlines(), data.count(b"\n", 0, start) + 1):
        try:
            if line.strip():
                yield _parse(line, Path(f"{path}, line {number}"))
        except (ValueError, RecursionError, shapely.errors.ShapelyError) as error:
            raise Damaged(
                f"{path}: line {number} is damaged ({cause_of(error)[:80]}). {remedy}"
            ) from error


def _parse(line: bytes, source: Path) -> Line:
    content = json.loads(line)
    is_setting = isinstance(content, dict) and content.get("action") == "set"
    try:
        if is_setting:
            return Setting.parse(content, source, "")
        entry = Entry.parse(content, source, "")
    except EvsegError as error:  # One of a newer format has no cause, and is not damaged.
        raise error.__cause__ or error from None
    for change in entry.changes:
        _ = change.area
    return entry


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
    """A result's log. All who hold it share one, so an edit does not parse the earlier ones."""
    return _logs_in_use.setdefault(result, Log(result))
