"""Locks between programs, also on network drives that offer none."""

import errno
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, SoftFileLock, Timeout

_NO_LOCKS = errno.ENOSYS, errno.ENOTSUP, errno.EOPNOTSUPP, errno.ENOLCK


class Locked(Exception):
    """Another program holds a lock. The message says what the user can do about that."""


@contextmanager
def file_lock(path: Path, patience: float) -> Iterator[None]:
    """Hold the lock file `path`, or raise `Locked` after `patience` seconds of waiting."""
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
    """A file that exists while it is held. A killed holder's is cleared only on its computer."""
    try:
        held = SoftFileLock(marker).acquire(timeout=patience)
    except Timeout:
        raise Locked(
            "Wait until that ends. This drive has no file locks, so a job that was killed looks "
            f"like one that still runs. If none does, delete {marker}."
        ) from None
    with held:
        yield
