from concurrent.futures import ThreadPoolExecutor

import pytest
from threadpoolctl import ThreadpoolController

from napari_evseg.result.blas import one_blas_thread


def thread_counts():
    libraries = ThreadpoolController().select(user_api="blas").info()
    return {one["filepath"]: one["num_threads"] for one in libraries if "scipy" in one["filepath"]}


def test_each_thread_gets_one_blas_thread_and_the_users_limit_comes_back():
    @one_blas_thread()
    def counts_inside(_):
        return set(thread_counts().values())

    counts_inside(None)  # It loads the libraries.
    if not (before := thread_counts()):
        pytest.skip("NumPy has another BLAS than that of its usual wheels")
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(counts_inside, range(12))) == [{1}] * 12
    assert thread_counts() == before
