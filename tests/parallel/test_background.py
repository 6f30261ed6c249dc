import threading
from itertools import count

import numba
import pytest

from cellfield.parallel.background import Background
from cellfield.parallel.threads import one_thread

needs_threads = pytest.mark.skipif(numba.get_num_threads() < 2, reason="needs two threads")


@needs_threads
def test_work_runs_beside_the_block_and_reports_on_the_callers_thread():
    half_done, may_end, told = threading.Event(), threading.Event(), []

    def work(progress):
        progress(0.5)
        half_done.set()
        assert may_end.wait(30)
        return "done"

    def progress(share):
        told.append((share, threading.current_thread()))
        may_end.set()

    with Background(work) as job:
        assert half_done.wait(30)
        assert job.result(progress) == "done"
    assert set(told) == {(0.5, threading.current_thread())}


def test_an_error_in_the_work_reaches_the_caller():
    with Background(lambda _: 1 / 0) as job, pytest.raises(ZeroDivisionError):
        job.result(lambda _: None)


@needs_threads
def test_work_that_is_not_wanted_has_stopped_when_the_block_ends():
    stopped = []

    def endless(progress):
        try:
            for _ in count():
                progress(0)
        finally:
            stopped.append(True)

    with Background(endless):
        pass
    assert stopped


def test_with_one_thread_work_runs_only_when_asked_for():
    ran_on = []
    with one_thread(), Background(lambda _: ran_on.append(threading.current_thread())) as job:
        assert not ran_on
        job.result(lambda _: None)
    assert ran_on == [threading.current_thread()]
