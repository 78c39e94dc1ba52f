"""Where a slide lies: on this machine, or at a URL that fsspec opens."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import IO, Any
from urllib.parse import unquote, urlsplit

_BLOCK_BYTES, _BLOCKS = 2**17, 128


@dataclass(frozen=True)
class Remote:
    """As text it has no password and no query, since a signed URL is a secret."""

    url: str = field(repr=False)

    @property
    def name(self) -> str:
        return PurePosixPath(unquote(urlsplit(self.url).path)).name

    @property
    def stem(self) -> str:
        """Fit to name a file on any system."""
        return re.sub(r'[<>:"\\|?*\x00-\x1f]', "_", PurePosixPath(self.name).stem) or "slide"

    def open(self, mode: str = "rb") -> IO[bytes]:
        import fsspec

        system, key = fsspec.url_to_fs(self.url)
        cache: dict[str, Any] = {
            "cache_type": "blockcache",
            "cache_options": {"maxblocks": _BLOCKS},
        }
        return system.open(key, mode, block_size=_BLOCK_BYTES, **cache)

    def __fspath__(self) -> str:
        return self.url

    def __str__(self) -> str:
        parts = urlsplit(self.url)
        return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"


Location = Path | Remote


def locate(path: str | os.PathLike[str]) -> Location:
    text = os.fspath(path)
    return Remote(text) if re.match(r"[a-zA-Z][\w+.-]+://", text) else Path(text).expanduser()
