"""Where a slide lies: on this machine, or at a URL that fsspec opens."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import IO, Any
from urllib.parse import unquote, urlsplit

_BLOCK_BYTES, _BLOCKS = 2**17, 128
_VERSION_KEYS = "ETag", "Last-Modified", "LastModified", "generation", "mtime"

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

    def open(self, mode: str = "rb") -> IO[bytes]:
        import fsspec

        system, key = fsspec.url_to_fs(self.url)
        cache: dict[str, Any] = {
            "cache_type": "blockcache",
            "cache_options": {"maxblocks": _BLOCKS},
        }
        return system.open(key, mode, block_size=_BLOCK_BYTES, **cache)

    def stamp(self) -> "FileStamp":
        import fsspec

        system, key = fsspec.url_to_fs(self.url)
        system.invalidate_cache(key)
        facts = system.info(key)
        return facts.get("size") or 0, *(str(facts.get(name)) for name in _VERSION_KEYS)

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
    """Tell a URL from a path."""
    text = os.fspath(path)
    return Remote(text) if re.match(r"[a-zA-Z][\w+.-]+://", text) else Path(text).expanduser()


def stamp_of(place: Location) -> FileStamp | None:
    """A file's size and dates. None if it is out of reach, which reading it will report."""
    try:
        if isinstance(place, Remote):
            return place.stamp()
        status = place.stat()
    except Exception:  # Each file system has error types of its own.
        return None
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns
