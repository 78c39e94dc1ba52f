"""What can be wrong with a result."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from src_models.errors import EvsegError, cause_of

OVERWRITING = "(--overwrite, or overwrite=True in Python)"
"""How a message tells where to ask that a result be replaced."""
RESTORE = f"Restore it from a copy, or segment the slide again and replace it {OVERWRITING}."
MEND = (
    "Run `evseg check` on it, in a folder that you may write to. "
    "For what that cannot mend, restore a sound copy or segment the slide again."
)


class Busy(EvsegError):
    """Another program is writing the result."""


class Damaged(EvsegError):
    """A part of the result is missing, cut short or changed."""


class NoEvidence(EvsegError):
    """The result's model has no statements and gives no queries."""


class ReadOnly(EvsegError):
    """The result cannot take edits where it lies."""


@contextmanager
def reading(result: Path, remedy: str = MEND, file: str = "") -> Iterator[None]:
    """Report whatever keeps a part from being read as damage to the result."""
    try:
        yield
    except (OSError, ValueError, KeyError, TypeError, RuntimeError) as error:
        cause = cause_of(error)[:100]
        if file:
            cause = f"its file {file} cannot be read: {cause}"
        raise Damaged(f"{result}: is damaged ({cause}). {remedy}") from error
