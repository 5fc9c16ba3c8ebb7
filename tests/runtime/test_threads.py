"""`Workers`, with more threads than this machine may have."""

import threading
import time
from concurrent.futures import CancelledError
from contextlib import contextmanager

import numpy as np
import psutil
import pytest
from numpy.testing import assert_array_equal

from skkernel._runtime._costs import HAND_OFF, UNINTERRUPTED
from skkernel._runtime._native import Native
from skkernel._runtime._threads import Workers, checkpoint

COSTLY = 100 * HAND_OFF


@contextmanager
def four_threads():
    before = threading.active_count()
    with Workers() as workers:
        workers.count = workers.idle = 3
        yield workers
        assert workers.idle == 3
    assert threading.active_count() == before


@Native
def visit(counts, threads, item, thread):
    counts[item] += 1
    threads[item] = thread


def visits(workers, items, cost, **options):
    counts, threads = np.zeros((2, items), int)
    visit.share(workers, items, cost, counts, threads, **options)
    assert (threads < workers.threads_for(cost)).all()
    return counts


@pytest.mark.parametrize("cost", [0, HAND_OFF, COSTLY, 20 * UNINTERRUPTED])
def test_a_run_takes_each_chunk_once(cost):
    with four_threads() as workers:
        for items in 0, 1, 2, 5, 129, 10_000:
            assert_array_equal(visits(workers, items, cost), np.ones(items))


@pytest.mark.parametrize("count", [1, 2, 3, 6, 15])
def test_helpers_start_one_another_and_end_with_the_call(count):
    def wait_for(threads):
        deadline = time.monotonic() + 30
        while len(running() - before) != threads:
            assert time.monotonic() < deadline

    def running():
        return {thread.id for thread in psutil.Process().threads()}

    before = running()
    with Workers() as workers:
        for most in count // 2, count:
            workers.count = workers.idle = count
            visits(workers, most + 1, COSTLY)
            wait_for(most)
    wait_for(0)


def test_runs_and_maps_nest_in_a_map():
    with four_threads() as workers:

        def inner(n):
            return sum(workers.map(lambda k: visits(workers, k, COSTLY).sum(), range(n), COSTLY))

        assert workers.map(inner, range(30), COSTLY) == [n * (n - 1) // 2 for n in range(30)]


def test_a_map_runs_as_many_jobs_at_once_as_allowed():
    together, seen = threading.Barrier(2, timeout=30), set()

    def meet(_):
        seen.add(threading.get_ident())
        together.wait()

    with four_threads() as workers:
        workers.map(meet, range(8), COSTLY, jobs=2)
    assert len(seen) == 2


def test_an_interrupt_ends_a_long_run_early():
    counts, threads = np.zeros((2, 1000), int)

    def report():
        if counts.any():
            raise KeyboardInterrupt

    with four_threads() as workers, pytest.raises(KeyboardInterrupt):
        visit.share(workers, 1000, 100 * UNINTERRUPTED, counts, threads, report=report)
    assert 0 < counts.sum() < 100


def test_a_failed_job_cancels_the_others_and_its_error_is_raised():
    started = threading.Barrier(4, timeout=30)

    def job(number):
        started.wait()
        while number != 2:
            checkpoint()
        raise ZeroDivisionError

    with four_threads() as workers:
        with pytest.raises(ZeroDivisionError):
            workers.map(job, range(4), COSTLY, jobs=4)
        with pytest.raises(CancelledError):
            workers.check()


def test_an_error_in_a_thread_reaches_the_caller():
    with Workers() as workers:
        with pytest.raises(ZeroDivisionError):
            workers.map(lambda item: 1 / item, [3, 2, 1, 0, 5], cost=1e9)
        assert workers.map(abs, [-1, -2, -3], cost=1e9) == [1, 2, 3]
