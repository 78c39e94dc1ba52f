"""A result's locks: one for its arrays, one for its log, and one for replacing it as a whole."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from napari_evseg.store.faults import Busy
from src_models.errors import writing
from src_models.support.locks import Locked, file_lock, passing_lock
from src_models.support.stored import lock_beside

ARRAYS, LOG = "evseg/.lock", "evseg/corrections.lock"
LOG_PATIENCE = 30
"""Seconds. The log is only ever held for a moment, and an edit had better wait than fail."""


@contextmanager
def holding(result: Path, lock: str, patience: float) -> Iterator[None]:
    """Hold `ARRAYS` or `LOG`. If the result is being replaced, hold that of the new one."""
    gate = lock_beside(result)

    def take() -> None:
        result.stat()  # The lock would make a missing folder.
        held.enter_context(file_lock(result / lock, patience))

    with _telling_busy(result), ExitStack() as held:
        if is_open := not gate.exists():
            take()
        if not is_open or gate.exists():
            held.close()
            with passing_lock(gate, patience):
                take()
        yield


@contextmanager
def replacing_result(result: Path) -> Iterator[None]:
    """Let the result's writers finish, and keep new ones waiting until the block ends.

    Its own locks cannot do that: they move with its folder, which Windows refuses while they are
    held. A result is never pulled away from under a running engine, so that raises `Busy`.
    """
    with writing(result), _telling_busy(result), passing_lock(lock_beside(result), LOG_PATIENCE):
        with file_lock(result / ARRAYS, patience=2), file_lock(result / LOG, LOG_PATIENCE):
            pass
        yield


@contextmanager
def _telling_busy(result: Path) -> Iterator[None]:
    try:
        yield
    except Locked as remedy:
        raise Busy(f"{result}: another program is writing it. {remedy}") from None
