"""The errors that users are meant to read."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

# Not from pydantic: loading only part of it before PySide6 makes the rest fail to import.
from pydantic_core import ErrorDetails, ValidationError


class EvsegError(Exception):
    """A failure that the user can act on, such as a damaged file or an unknown resolution.

    Its message names the file, the cause and the remedy. The commands print it with no traceback.
    """


def option(name: str, value: str | bool = False, *, flag: str = "") -> str:
    """Name a setting in a message, for users of the commands and of Python alike.

    `option("device", "cpu")` gives `--device cpu (device="cpu" in Python)`. A switch has the value
    True. `flag` is needed only where it is not spelt like the argument.
    """
    flag = flag or f"--{name.replace('_', '-')}"
    if isinstance(value, str):
        return f'{flag} {value} ({name}="{value}" in Python)'
    return f"{flag} ({name}={value or ''} in Python)"


def cause_of(error: BaseException) -> str:
    """Another library's error, as one short line."""
    if isinstance(error, ValidationError):
        return "; ".join(map(_plain, error.errors()))
    if isinstance(error, OSError) and error.strerror:
        return error.strerror
    lines = str(error).strip().splitlines()
    return lines[0].rstrip(".:") if lines else type(error).__name__


def _plain(fault: ErrorDetails) -> str:
    """One of pydantic's findings, as the key and what is wrong with it."""
    is_unknown = fault["type"] == "extra_forbidden"
    cause = "unknown key" if is_unknown else fault["msg"].removeprefix("Value error, ")
    return f"{'.'.join(map(str, fault['loc']))}: {cause}" if fault["loc"] else cause


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turn a failure to write inside the block into an error that names `path` and a remedy."""
    try:
        yield
    except OSError as error:
        raise EvsegError(
            f"{path}: cannot be written ({cause_of(error)}). {_remedy_for(error)}, "
            "then run again; finished work is kept."
        ) from error


def _remedy_for(error: OSError) -> str:
    if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return "Free some space or choose another folder"
    if error.errno == errno.EROFS:
        return "Choose a folder that you may write to"
    if isinstance(error, PermissionError):
        return "Choose a folder that you may write to, or close the program that has the file open"
    if error.errno == errno.ENAMETOOLONG:
        return "Choose a shorter name"
    return "Check the path and its drive, or choose another folder"
