import threading

from threadpoolctl import ThreadpoolController, threadpool_limits

from src_models.support.blas import one_blas_thread


def thread_counts():
    return {one["num_threads"] for one in ThreadpoolController().select(user_api="blas").info()}


def test_the_users_own_limit_comes_back_when_the_last_of_overlapping_threads_leaves():
    has_entered, may_leave = threading.Event(), threading.Event()

    @one_blas_thread()
    def hold():
        has_entered.set()
        may_leave.wait(30)

    with one_blas_thread():  # It loads the libraries.
        other = threading.Thread(target=hold)
    with threadpool_limits(2, "blas"):
        with one_blas_thread():
            other.start()
            has_entered.wait(30)
        while_held = thread_counts()
        may_leave.set()
        other.join()
        assert (while_held, thread_counts()) == ({1}, {2})
