"""Writing the files that users ask for, so that only an unchanged export of ours is replaced.

A table or a text has no room for a stamp, and a stamp would survive the user's edits. So each
export leaves a receipt elsewhere: its size and a digest of its content, with no name and no path.
"""

import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import platformdirs

from src_models.errors import EvsegError, option, writing
from src_models.support.stored import replacing, replacing_folder

RECEIPTS = "exported.txt"
_LEFT_BY_FILE_BROWSERS = ".DS_Store", "Thumbs.db"
_MOST_NAMED = 5


class InTheWay(EvsegError):
    """Files that may hold someone's work would be replaced.

    `finding` names them without the remedy, and `question` asks whether to replace them.
    """

    def __init__(self, paths: list[Path]) -> None:
        first, *others = paths
        self.finding = f"{first}: exists, and is not known as an unchanged export of napari-evseg."
        if others:
            names = ", ".join(path.name for path in others[:_MOST_NAMED])
            more = f" and {len(others) - _MOST_NAMED:,} more" if len(others) > _MOST_NAMED else ""
            self.finding += f" The same holds for {names}{more}."
        self.question = f"{self.finding} Replace {'them' if others else 'it'}?"
        super().__init__(
            f"{self.finding} Choose another path, or replace what is there with "
            f"{option('overwrite', True)}."
        )


@dataclass(frozen=True)
class Outputs:
    """Writes exports, and replaces only our own unchanged ones unless `overwrite` is set."""

    overwrite: bool = False
    shared: Path | None = None
    """A folder for the receipts of exports that several people or computers repeat."""

    def check(self, *paths: Path) -> None:
        """Raise `InTheWay` if any of these may not be replaced. Call it before slow work."""
        present = [] if self.overwrite else list(filter(os.path.lexists, paths))
        receipts = self._read_receipts() if present else b""
        if strangers := [path for path in present if not _is_replaceable(path, receipts)]:
            raise InTheWay(strangers)

    @contextmanager
    def writing(self, path: Path, *, is_folder: bool = False) -> Iterator[Path]:
        """Give a path to write to, which takes the place of `path` once it is complete."""
        with writing(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            with (replacing_folder if is_folder else replacing)(path) as draft:
                yield draft
                self._keep_receipt(draft)
                self.check(path)  # Someone may have saved a file there meanwhile.

    @contextmanager
    def guarding(self, *paths: Path) -> Iterator[None]:
        """Check these paths and note their receipts, around code that writes its own drafts."""
        self.check(*paths)
        yield
        for path in paths:
            with writing(path):
                self._keep_receipt(path)

    def _receipt_files(self) -> list[Path]:
        own = platformdirs.user_state_path("napari-evseg", appauthor=False)
        return [folder / RECEIPTS for folder in (self.shared, own) if folder]

    def _read_receipts(self) -> bytes:
        receipts = b""
        for file in self._receipt_files():
            with suppress(OSError):
                receipts += file.read_bytes()
        return receipts

    def _keep_receipt(self, export: Path) -> None:
        """Record an export as ours. If that fails, the user is only asked before it is replaced."""
        receipt = _size_of(export) + _digest_of(export)
        for file in self._receipt_files():
            with suppress(OSError):
                file.parent.mkdir(parents=True, exist_ok=True)
                with file.open("ab") as receipts:
                    receipts.write(receipt)
                return


def _is_replaceable(path: Path, receipts: bytes) -> bool:
    """Whether a file or a folder is empty, or is just as one of the receipts describes it."""
    try:
        if not _files_in(path) or (path.is_file() and not path.stat().st_size):
            return True
        size = _size_of(path)  # The size rules out most files without reading them.
        return size in receipts and size + _digest_of(path) in receipts
    except OSError:
        return False


def _files_in(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    inside = (entry for entry in path.rglob("*") if entry.name not in _LEFT_BY_FILE_BROWSERS)
    return sorted(
        (entry for entry in inside if entry.is_symlink() or not entry.is_dir()), key=Path.as_posix
    )


def _size_of(path: Path) -> bytes:
    """Return the total size of a file or a folder, in the form that a receipt starts with."""
    return b"\n%d " % sum(file.stat().st_size for file in _files_in(path))


def _digest_of(path: Path) -> bytes:
    whole = hashlib.sha256()
    for file in _files_in(path):
        with file.open("rb") as content:
            whole.update(os.fsencode(file.relative_to(path).as_posix()))
            whole.update(hashlib.file_digest(content, "sha256").digest())
    return whole.hexdigest()[:32].encode()
