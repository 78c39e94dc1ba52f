"""Keeping NumPy's matrix products on the thread that asks for them.

Ours are many and small. When a core is busy, with drawing or with the network, the library's
threads wait for each other at every one, and take many times as long as a single thread.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from threadpoolctl import ThreadpoolController

_turn = threading.RLock()


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Limit BLAS to one thread, for a short computation that takes no other lock.

    The limit is the whole process's, so threads take turns, and the user's own limit comes back.
    """
    with _turn, _libraries().limit(limits=1):
        yield


@cache
def _libraries() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401  # It loads a BLAS of its own, which must be found too.

    return ThreadpoolController().select(user_api="blas")
