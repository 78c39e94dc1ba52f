"""Where a slide lies: at a path, or at a URL.

`remote` is imported only for a URL, since fsspec's web client is slow to import.
"""

import hashlib
import os
import re
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import IO
from urllib.parse import unquote, urlsplit

import platformdirs

# The parts of a query by which Amazon, Google and Azure sign a URL. They change with each signing.
_SIGNING = re.compile(
    r"(?i)(x-amz-[\w-]+|x-goog-[\w-]+|awsaccesskeyid|googleaccessid|expires|signature|policy"
    r"|key-pair-id|sig|s[vetprsi]|srt|sip|spr|sk(oid|tid|[tesv]))="
)

FileStamp = tuple[int | str, ...]
"""A file's size, and then what else changes when it is written."""


@dataclass(frozen=True)
class Remote:
    """A file at a URL. It prints with no password and no query, since a signed URL is a secret."""

    url: str = field(repr=False)

    @property
    def name(self) -> str:
        return PurePosixPath(unquote(urlsplit(self.url).path)).name

    @property
    def stem(self) -> str:
        """The name without its suffix, fit to name a file on any system."""
        return re.sub(r'[<>:"\\|?*\x00-\x1f]', "_", PurePosixPath(self.name).stem) or "slide"

    @property
    def address(self) -> str:
        """The URL with no secret. A hash after # stands for its query, which may name the file."""
        parts = urlsplit(self.url)
        asked = sorted(pair for pair in parts.query.split("&") if pair and not _SIGNING.match(pair))
        tag = hashlib.sha256(ascii(asked).encode()).hexdigest()[:12] if asked else parts.fragment
        return f"{self}#{tag}" if re.fullmatch("[0-9a-f]{12}", tag) else str(self)

    def open(self, mode: str = "rb") -> IO[bytes]:
        from napari_evseg.slides.remote import open_file

        return open_file(self.url)

    def read(self, start: int | None, end: int | None) -> bytes:
        from napari_evseg.slides.remote import read_part

        return read_part(self.url, start, end)

    def __truediv__(self, name: str) -> "Remote":
        parts = urlsplit(self.url)
        return Remote(parts._replace(path=f"{parts.path.rstrip('/')}/{name}").geturl())

    def __fspath__(self) -> str:
        return self.url

    def __str__(self) -> str:
        parts = urlsplit(self.url)
        return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"


Location = Path | Remote


def locate(path: str | os.PathLike[str]) -> Location:
    """Return a `Remote` for a URL, and a `Path` for anything else."""
    text = os.fspath(path)
    is_url = re.match(r"\s*[a-zA-Z][\w+.-]+://", text)
    return Remote(text.strip()) if is_url else Path(text).expanduser()


def stamp_of(place: Location) -> FileStamp | None:
    """Return a file's size and dates. None if it is out of reach, which reading it will report."""
    try:
        if isinstance(place, Remote):
            from napari_evseg.slides.remote import size_and_version

            return size_and_version(place.url)
        status = place.stat()
    except (OSError, ValueError):
        return None
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


def cache_folder() -> Path:
    """Return our folder in the user's cache. It may not exist yet."""
    return platformdirs.user_cache_path("napari-evseg", appauthor=False)
