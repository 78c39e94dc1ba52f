"""Keeping NumPy's matrix products on the thread that asks for them.

Ours are many and small. When a core is busy, with drawing or with the network, the library's
threads wait for each other at every one, and take many times as long as a single thread.
"""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache

from threadpoolctl import ThreadpoolController

_lock, _limit = threading.Lock(), ExitStack()
_holders: set[object] = set()


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Limit BLAS to one thread. Any number of threads may hold the limit at once.

    It is the whole process's, so the user's own limit comes back when the last of them is done.
    """
    holder = object()
    with _lock:
        if not _holders:
            _limit.enter_context(_libraries().limit(limits=1))
        _holders.add(holder)
    try:
        yield
    finally:
        with _lock:
            _holders.remove(holder)
            if not _holders:
                _limit.close()


@cache
def _libraries() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401  # It loads a BLAS of its own, which must be found too.

    return ThreadpoolController().select(user_api="blas")
