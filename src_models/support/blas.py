"""Keeping NumPy's matrix products on the thread that asks for them.

Ours are many and small. When a core is busy, with drawing or with the network, the library's
threads wait for each other at every one, and take twenty times as long as a single thread.
"""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache

from threadpoolctl import ThreadpoolController

_lock, _limit, _holders = threading.Lock(), ExitStack(), 0


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """The limit is the whole process's, so it ends only when the last thread leaves this block."""
    global _holders
    with _lock:
        if not _holders:
            _limit.enter_context(_libraries().limit(limits=1))
        _holders += 1
    try:
        yield
    finally:
        with _lock:
            _holders -= 1
            if not _holders:
                _limit.close()


@cache
def _libraries() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401  # It loads a BLAS of its own, which must be found too.

    return ThreadpoolController().select(user_api="blas")
