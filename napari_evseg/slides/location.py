"""Where a slide lies, and reading it if that is a URL."""

import errno
import hashlib
import io
import os
import re
import ssl
import string
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from http.client import responses
from pathlib import Path, PurePosixPath
from typing import IO, Any, cast
from urllib.parse import quote, unquote, urlsplit
from urllib.request import getproxies, proxy_bypass

import fsspec
import yarl
from fsspec.implementations.http import HTTPFileSystem

# Reading files at URLs. Only this module hands a URL to a library.
#
# No library's error leaves it, since they quote the URL, and a signed URL is a secret.

_BLOCK_BYTES, _BLOCKS = 2**17, 128
_VERSION_KEYS = "ETag", "Last-Modified", "LastModified", "generation", "mtime"
_NO_RANGES = "range requests", "seek streaming"  # As fsspec words it


def open_file(url: str) -> IO[bytes]:
    with _own_errors():
        system, key = _system_of(url)
        blocks = {"cache_type": "blockcache", "cache_options": {"maxblocks": _BLOCKS}}
        return cast(IO[bytes], _File(system.open(key, "rb", block_size=_BLOCK_BYTES, **blocks)))


def read_part(url: str, start: int | None, end: int | None) -> bytes:
    with _own_errors():
        system, key = _system_of(url)
        return system.cat_file(key, start=start, end=end)


def size_and_version(url: str) -> tuple[int | str, ...]:
    with _own_errors():
        system, key = _system_of(url)
        system.invalidate_cache(key)
        facts = system.info(key)
    return facts.get("size") or 0, *(str(facts.get(name)) for name in _VERSION_KEYS)


class _Web(HTTPFileSystem):
    def encode_url(self, url: str) -> yarl.URL:
        """Escape only what cannot be sent, since a signature covers the URL as it is spelt."""
        parts = urlsplit(url)
        host = yarl.URL(f"{parts.scheme}://{parts.netloc}")
        rest = quote(parts.path + f"?{parts.query}" * bool(parts.query), safe=string.punctuation)
        return yarl.URL(f"{host}{re.sub('%(?![0-9A-Fa-f]{2})', '%25', rest)}", encoded=True)


def _system_of(url: str) -> tuple[Any, str]:
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https"):
        return fsspec.url_to_fs(url)
    # aiohttp's own way to find a proxy would also send the passwords of ~/.netrc.
    proxy = getproxies().get(parts.scheme)
    return _web(proxy if proxy and not proxy_bypass(parts.hostname or "") else None), url


@cache
def _web(proxy: str | None) -> _Web:
    proxy = f"http://{proxy}" if proxy and "://" not in proxy else proxy
    return _Web(client_kwargs={"requote_redirect_url": False}, proxy=proxy)


class _File(io.RawIOBase):
    def __init__(self, file: Any) -> None:
        self._file = file

    def read(self, size: int | None = -1) -> bytes:
        with _own_errors():
            return self._file.read(-1 if size is None else size)

    def readinto(self, buffer: Any) -> int:
        with _own_errors():
            return self._file.readinto(buffer)

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        with _own_errors():
            self._file.seek(offset, whence)
        return self.tell()

    def tell(self) -> int:
        return self._file.tell()

    def readable(self) -> bool:
        return True

    seekable = readable

    def close(self) -> None:
        self._file.close()
        super().close()


@contextmanager
def _own_errors() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Each file system has error types of its own.
        # fsspec calls a file missing whatever kept it from asking.
        is_masked = isinstance(error, FileNotFoundError) and error.__cause__
        raise _in_own_words((is_masked and error.__cause__) or error) from None


def _in_own_words(error: BaseException) -> OSError:
    """An error that is made of numbers and fixed words. ESPIPE says that ranges are not served."""
    status, code = getattr(error, "status", None), getattr(error, "errno", None)
    if isinstance(error, FileNotFoundError) or status == 404:
        return OSError(errno.ENOENT, "it is not there")
    if isinstance(error, ValueError) and any(words in str(error) for words in _NO_RANGES):
        return OSError(errno.ESPIPE, "its server does not send parts of a file")
    if isinstance(status, int) and status in responses:
        cause = f"its server answered {status}, {responses[status]}"
    elif isinstance(error, ssl.SSLError):
        cause = "no secure connection could be made, or its certificate is not trusted"
    elif isinstance(error, ImportError):
        cause = "its kind of URL needs another package, such as s3fs or gcsfs"
    elif isinstance(code, int):
        cause = os.strerror(code) if code in errno.errorcode else "its server was not found"
    else:
        cause = type(error).__name__
    return OSError(errno.EIO, cause)


# Where a slide lies: on this machine, or at a URL that fsspec opens.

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
        asked = sorted(one for one in parts.query.split("&") if one and not _SIGNING.match(one))
        tag = hashlib.sha256(ascii(asked).encode()).hexdigest()[:12] if asked else parts.fragment
        return f"{self}#{tag}" if re.fullmatch("[0-9a-f]{12}", tag) else str(self)

    def open(self, mode: str = "rb") -> IO[bytes]:

        return open_file(self.url)

    def read(self, start: int | None, end: int | None) -> bytes:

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
    """Tell a URL from a path."""
    text = os.fspath(path)
    is_url = re.match(r"\s*[a-zA-Z][\w+.-]+://", text)
    return Remote(text.strip()) if is_url else Path(text).expanduser()


def stamp_of(place: Location) -> FileStamp | None:
    """A file's size and dates. None if it is out of reach, which reading it will report."""
    try:
        if isinstance(place, Remote):
            return size_and_version(place.url)
        status = place.stat()
    except (OSError, ValueError):
        return None
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns
