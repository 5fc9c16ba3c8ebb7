"""Threads that live for one call, with BLAS held at one thread meanwhile."""

import functools
import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor, wait
from typing import Any, Self, TypeVar

import numpy as np
from threadpoolctl import ThreadpoolController

Item = TypeVar("Item")
Result = TypeVar("Result")


@functools.cache
def _blas() -> list[Any]:
    return ThreadpoolController().select(user_api="blas").lib_controllers


@functools.cache
def _keep_freed_memory() -> None:
    """Allocate and free one large block, untouched.

    glibc returns freed memory to the system unless it has seen a block that large freed before.
    Without this, threads spend more time faulting in the pages of their tiles than filling them.
    """
    np.empty(31 * 2**20, np.uint8)


def _set_threads(counts: dict[Any, int]) -> None:
    for library, count in counts.items():
        # threadpoolctl ignores all but the thread that last set OpenBLAS's limit, until that one
        # lets go. A fit must be able to set and restore it from any thread, and hinder none.
        let_go = getattr(library, "clear_controlling_thread", lambda force: None)
        let_go(force=True)
        library.set_num_threads(count)
        let_go(force=False)


def _is_per_thread(library: Any) -> bool:
    return library.internal_api == "mkl" or getattr(library, "threading_layer", "") == "openmp"


def _enlist(threads: list[threading.Thread]) -> None:
    threads.append(threading.current_thread())
    _set_threads(dict.fromkeys(filter(_is_per_thread, _blas()), 1))


class _BlasLimit:
    """The first of concurrent calls sets a process-wide limit, and the last restores it."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.holders: dict[object, dict[Any, int]] = {}  # each with its own thread's limits
        self.shared: dict[Any, int] = {}

    def hold(self, holder: object) -> int:
        """Limit BLAS to one thread, and return how many threads it was allowed."""
        with self.lock:
            counts = {library: library.num_threads for library in _blas()}
            own = {library: count for library, count in counts.items() if _is_per_thread(library)}
            if not self.holders:
                self.shared = {library: counts[library] for library in counts.keys() - own.keys()}
            self.holders[holder] = own
            _set_threads(dict.fromkeys(counts, 1))
            return max((self.shared | own).values(), default=os.cpu_count() or 1)

    def release(self, holder: object) -> None:
        with self.lock:
            if holder in self.holders:
                own = self.holders.pop(holder)
                _set_threads(own if self.holders else own | self.shared)

    def after_fork(self) -> None:
        """The threads that held the limit do not exist in the child."""
        if self.holders:
            _set_threads(self.shared)
        self.lock, self.holders = threading.Lock(), {}


_LIMIT = _BlasLimit()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_LIMIT.after_fork)


class Workers:
    """As many threads as BLAS was allowed, so `threadpool_limits` and joblib's limits hold.

    Outside a `with` block, everything runs in the calling thread.
    """

    WORTH_SHARING = 15_000_000  # work that pay for waking a thread

    def __init__(self, serial: bool = False) -> None:
        self.count, self.serial = 1, serial
        self.stopped = False

    def __enter__(self) -> Self:
        _keep_freed_memory()
        self.count = 1 if self.serial else _LIMIT.hold(self)
        self.threads: list[threading.Thread] = []
        self.pool = ThreadPoolExecutor(self.count, "skkernel", _enlist, (self.threads,))
        self.idle = threading.Semaphore(self.count - 1)
        self.owner = threading.get_ident()
        return self

    def __exit__(self, *error: object) -> None:
        self.stopped = True
        try:
            self.pool.shutdown(cancel_futures=True)
            for thread in self.threads:  # the pool loses track of one whose start was interrupted
                thread.join()
        finally:
            _LIMIT.release(self)

    def check(self) -> None:
        """Unwind this thread if another one has failed or was interrupted."""
        if self.stopped:
            raise CancelledError

    def map(
        self,
        function: Callable[[Item], Result],
        items: Sequence[Item],
        cost: float,
        *,
        jobs: int | None = None,
    ) -> list[Result]:
        """function(item) for each item, which take about `cost` in all.

        Give `jobs`, the most items to run at once, if the function calls `map` itself: threads
        that run out of items then help with those inner calls.
        """
        results: list[Any] = [None] * len(items)
        queue = iter(range(len(items)))
        errors: list[BaseException] = []

        def drain() -> None:
            try:
                for position in queue:
                    self.check()
                    if errors:
                        return
                    results[position] = function(items[position])
            except BaseException as error:
                errors.append(error)
                # A failed job or an interrupt ends the whole call. Other errors may be handled.
                self.stopped |= bool(jobs) or not isinstance(error, Exception)

        threads = min(self.count, len(items), jobs or self.count)
        if threads < 2 or cost < self.WORTH_SHARING:
            drain()
        elif jobs and threading.get_ident() == self.owner:
            self.idle.release()  # this thread only waits
            wait(self._start(drain, threads))
            self.idle.acquire()
        else:
            helpers = self._start(drain, threads - 1)
            drain()
            wait([future for future in helpers if not future.cancel()])
        if errors:
            raise min(errors, key=lambda error: isinstance(error, CancelledError))
        return results

    def _start(self, task: Callable[[], None], most: int) -> list[Future[None]]:
        """Run the task on idle threads only: a queued one would keep its caller's arrays alive."""
        futures: list[Future[None]] = []
        gate = threading.Lock()  # no work, and no error from it, until all threads have started

        def gated() -> None:
            with gate:
                pass
            task()

        with gate:
            while len(futures) < most and self.idle.acquire(blocking=False):
                futures.append(self.pool.submit(gated))
                futures[-1].add_done_callback(lambda _: self.idle.release())
        return futures
