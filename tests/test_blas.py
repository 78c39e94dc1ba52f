import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from threadpoolctl import ThreadpoolController

from napari_evseg.result.blas import one_blas_thread


def thread_counts():
    libraries = ThreadpoolController().select(user_api="blas").info()
    return {
        found["filepath"]: found["num_threads"]
        for found in libraries
        if "scipy" in found["filepath"]
    }


def test_each_thread_gets_one_blas_thread_and_the_users_limit_comes_back():
    @one_blas_thread()
    def counts_inside(barrier):
        barrier.wait(30)  # All hold the limit at once.
        return set(thread_counts().values())

    counts_inside(threading.Barrier(1))  # It loads the libraries.
    if not (before := thread_counts()):
        pytest.skip("NumPy has another BLAS than that of its usual wheels")
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(counts_inside, [threading.Barrier(4)] * 12)) == [{1}] * 12
    assert thread_counts() == before
