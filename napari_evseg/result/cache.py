"""Documents that are slow to compute from a result, kept inside it.

They may be deleted at any time, and a result that cannot be written to does without them.
"""

import hashlib
import os
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Self, TypeVar

from napari_evseg.result.store import layout
from src_models.errors import EvsegError
from src_models.support.stored import Document, Record

D = TypeVar("D", bound=Document)
PROGRAM = Path(__file__).parents[2]
CACHE = f"{layout.KEY}/summary"
_RECORDS = ".zattrs", layout.DERIVATION, layout.STATES_CHUNK
"""With the JSON files in `evseg`, these change whenever the mask, its status or its bed do."""


class Snapshot(Record):
    """The state of a result and of this program, by which a cached document is known to hold."""

    digest: str
    file_sizes: dict[str, int]

    @classmethod
    def of(cls, result: Path) -> Self:
        return cls(digest=_digest_records(result), file_sizes=_file_sizes(result))

    def holds(self, result: Path) -> bool:
        """Whether the program and the result are unchanged, with no file lost or cut."""
        with suppress(OSError):
            return self.digest == _digest_records(result) and all(
                os.stat(f"{result}/{name}").st_size == size
                for name, size in self.file_sizes.items()
            )
        return False


def read_cached(result: Path, name: str, kind: type[D]) -> D | None:
    """Return a cached document, or None if it is missing or damaged."""
    with suppress(EvsegError):
        return kind.read(result / CACHE / name, "")
    return None


def write_cached(result: Path, name: str, document: Document) -> None:
    """Cache a document, unless the result's folder is read-only or full."""
    folder = result / CACHE
    with suppress(OSError):
        if not folder.is_dir():
            # That time says when the result was last worked on, which a cache must not change.
            before = folder.parent.stat()
            folder.mkdir(exist_ok=True)
            os.utime(folder.parent, ns=(before.st_atime_ns, before.st_mtime_ns))
    with suppress(OSError):
        document.write(folder / name)


def _digest_records(result: Path) -> str:
    """Hash the records' contents and not their times, so that a copy keeps its cache."""
    digest = hashlib.sha256(_digest_code(PROGRAM))
    logs = sorted(f"{layout.KEY}/{path.name}" for path in (result / layout.KEY).glob("*.json*"))
    for name in (*_RECORDS, *logs):
        with suppress(OSError):
            digest.update(os.fsencode(name) + (result / name).read_bytes())
    return digest.hexdigest()


def _file_sizes(result: Path) -> dict[str, int]:
    """Return the size of each chunk and of each file of zarr's, by its path in the result."""
    sizes = {}
    for folder, _, names in os.walk(result):
        inside = Path(folder).relative_to(result)
        for name in names:
            if name.isdigit() or name in (".zarray", ".zattrs", ".zgroup"):
                with suppress(OSError):
                    sizes[(inside / name).as_posix()] = os.stat(f"{folder}/{name}").st_size
    return sizes


@cache
def _digest_code(root: Path) -> bytes:
    """Hash the program itself, since any change to it may measure or warn differently."""
    digest = hashlib.sha256()
    for package in ("napari_evseg", "src_models"):
        for path in sorted((root / package).rglob("*.py")):
            digest.update(path.read_bytes())
    return digest.digest()
