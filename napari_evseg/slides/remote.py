"""Reading files at URLs through fsspec. Only this module hands a URL to a library.

No library's error leaves it, since they quote the URL, and a signed URL is a secret.
"""

import errno
import io
import os
import re
import ssl
import string
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from http.client import responses
from typing import IO, Any, cast
from urllib.parse import quote, urlsplit
from urllib.request import getproxies, proxy_bypass

import fsspec
import yarl
from fsspec.implementations.http import HTTPFileSystem

_BLOCK_BYTES, _BLOCKS = 2**17, 128
_VERSION_KEYS = "ETag", "Last-Modified", "LastModified", "generation", "mtime"


def open_file(url: str) -> IO[bytes]:
    """Open a file for reading. It is fetched in blocks, of which the latest are cached."""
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
        rest = f"{parts.path}?{parts.query}" if parts.query else parts.path
        rest = quote(rest, safe=string.punctuation)
        return yarl.URL(f"{host}{re.sub('%(?![0-9A-Fa-f]{2})', '%25', rest)}", encoded=True)


def _system_of(url: str) -> tuple[Any, str]:
    """Return the fsspec file system of a URL, and the file's path in it."""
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
    """An fsspec file whose errors do not quote its URL."""

    def __init__(self, file: Any) -> None:
        self._file = file

    def read(self, size: int | None = -1) -> bytes:
        with _own_errors(is_open=not self.closed):
            return self._file.read(-1 if size is None else size)

    def readinto(self, buffer: Any) -> int:
        with _own_errors(is_open=not self.closed):
            return self._file.readinto(buffer)

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        with _own_errors(is_open=not self.closed):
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
def _own_errors(*, is_open: bool = False) -> Iterator[None]:
    """Raise any error again as an `OSError` of fixed words. ESPIPE means no range requests."""
    try:
        yield
    except Exception as error:  # Each file system has error types of its own.
        if is_open and type(error) is ValueError:  # An open file cannot be read in parts.
            raise OSError(errno.ESPIPE, "its server does not send parts of a file") from None
        # fsspec calls a file missing whatever kept it from asking.
        cause = error.__cause__ if isinstance(error, FileNotFoundError) else None
        raise _in_fixed_words(cause or error) from None


def _in_fixed_words(error: BaseException) -> OSError:
    status, code = getattr(error, "status", None), getattr(error, "errno", None)
    if isinstance(error, FileNotFoundError) or status == 404:
        return OSError(errno.ENOENT, "it is not there")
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
