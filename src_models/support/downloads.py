"""Downloads: their progress, for whoever is waiting, and doing without them."""

import hashlib
import io
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from tqdm import tqdm

from src_models.errors import EvsegError, cause_of
from src_models.support.progress import LISTENER, Progress
from src_models.support.stored import replacing
from src_models.support.terminal import Bar

_SMALLEST_SHOWN_BYTES = 1e6  # A model's small files come first, and would each fill the bar.
_MAY_DOWNLOAD: ContextVar[bool] = ContextVar("may_download", default=True)


class NotDownloaded(EvsegError):
    """Within `no_downloads`, something was needed that is not on this machine. `name` says what."""

    def __init__(self, name: str) -> None:
        super().__init__(f"{name}: has not been downloaded yet.")
        self.name = name


@contextmanager
def no_downloads() -> Iterator[None]:
    """Raise `NotDownloaded` wherever this thread would download a model's files."""
    token = _MAY_DOWNLOAD.set(False)
    try:
        yield
    finally:
        _MAY_DOWNLOAD.reset(token)


def check_may_download(name: str) -> None:
    if not _MAY_DOWNLOAD.get():
        raise NotDownloaded(name)


def download(url: str, path: Path, name: str, sha256: str | None = None) -> None:
    """Download a file, which appears whole or not at all. `name` is what the user is told."""
    import pooch

    check_may_download(name)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as draft, byte_counter(name) as counter:
            pooch.HTTPDownloader(progressbar=counter(total=1, unit="B"))(url, str(draft), None)
            with draft.open("rb") as content:
                if sha256 and hashlib.file_digest(content, "sha256").hexdigest() != sha256:
                    raise ValueError("it does not match its checksum")
    except (OSError, ValueError) as error:
        raise EvsegError(
            f"{name}: could not be downloaded ({cause_of(error)[:150]}). "
            "Check the name, the connection and the disk."
        ) from error


@contextmanager
def byte_counter(name: str) -> Iterator[type[tqdm]]:
    """A tqdm class for the hub client or pooch, which reports to `LISTENER` or else to stderr."""
    with ExitStack() as stack:
        report = LISTENER.get() or stack.enter_context(Bar()).show
        share = 0.0

        class Counter(tqdm):
            def __init__(self, *arguments: Any, **options: Any) -> None:
                super().__init__(*arguments, **options | {"file": io.StringIO(), "disable": False})

            def display(self, *_: Any, **__: Any) -> None:
                nonlocal share
                if self.unit != "B" or (self.total or 0) < _SMALLEST_SHOWN_BYTES:
                    return
                share = min(1, max(share, self.n / self.total))  # The hub client has two bars.
                left = self.format_dict["elapsed"] * (1 / share - 1) if share > 0.02 else None
                report(Progress(f"Downloading {name} ({self.total / 1e6:.0f} MB)", share, left))

        yield Counter
