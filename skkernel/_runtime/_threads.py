"""Threads that live for one call: some for Python functions, and some for compiled loops."""

import contextvars
import functools
import math
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor, wait
from contextlib import contextmanager
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np

from skkernel._runtime._blas import LIMIT, limit_this_thread
from skkernel._runtime._costs import HAND_OFF, IN_CACHE, PASS, UNINTERRUPTED
from skkernel._runtime._device import Device

Item = TypeVar("Item")
Result = TypeVar("Result")


@functools.cache
def _keep_freed_memory() -> None:
    """Allocate and free one large block, untouched.

    glibc returns freed memory to the system unless it has seen a block that large freed before.
    Without this, threads spend more time faulting in the pages of their tiles than filling them.
    """
    np.empty(31 * 2**20, np.uint8)


_current: contextvars.ContextVar["Workers | None"] = contextvars.ContextVar("workers", default=None)


def current() -> "Workers":
    """The workers of the call that this code runs under; outside any, the calling thread alone."""
    return _current.get() or Workers()


def checkpoint() -> None:
    """`Workers.check`, for slow code far from the `Workers` that it runs under."""
    if workers := _current.get():
        workers.check()


def in_blocks(function: Callable[[slice], Result], rows: int, width: int) -> list[Result]:
    """function(span) for blocks of rows that stay in the cache, on the current call's threads."""
    numbers = IN_CACHE // 2  # a block is read from one array and written to another
    if rows * width <= numbers:
        return [function(slice(0, rows))]
    blocks = spans(rows, numbers // width + 1)
    return current().map(function, blocks, rows * width * PASS)


def spans(n: int, step: int) -> list[slice]:
    """Slices of at most `step` that cover range(n)."""
    return [slice(first, min(first + step, n)) for first in range(0, n, step)]


class Team(NamedTuple):
    """What compiled code needs to share its work with up to `cores` helpers; see `_helpers.py`."""

    cores: int = 0
    share: int = 0
    boxes: int = 0
    size: int = 0


class Workers:
    """As many threads as BLAS was allowed, so `threadpool_limits` and joblib's limits hold.

    Outside a `with` block, everything runs in the calling thread. So it does if `serial`, which
    is for users' functions: they need not be safe in threads, and can only be interrupted here.
    With a `device` other than "cpu", Gram matrices and predictions are computed on that GPU.
    """

    def __init__(self, serial: bool = False, device: str = "cpu") -> None:
        self.device: Any = None if device == "cpu" else Device(device)
        self.serial, self.stopped = serial, False
        self.count = self.idle = 0  # the cores besides the caller's, and those not in use
        self.lock = threading.Lock()
        self.threads: list[threading.Thread] = []
        self.pool: Any = None
        self.helpers: Any = None

    def __enter__(self) -> Self:
        _keep_freed_memory()
        self.count = self.idle = 0 if self.serial else LIMIT.hold(self) - 1
        self.token = _current.set(self)
        return self

    def __exit__(self, *error: object) -> None:
        self.stopped = True
        try:
            if self.pool:
                self.pool.shutdown(cancel_futures=True)
            for thread in self.threads:  # the pool loses track of one whose start was interrupted
                thread.join()
            if self.helpers:
                self.helpers.close()
        finally:
            LIMIT.release(self)
            _current.reset(self.token)

    def check(self) -> None:
        """Unwind this thread if another one has failed or was interrupted."""
        if self.stopped:
            raise CancelledError

    def _borrow(self, most: float) -> int:
        """Take up to so many idle cores. A negative number gives cores back."""
        with self.lock:
            taken = int(min(most, self.idle))
            self.idle -= taken
        return taken

    def threads_for(self, cost: float) -> int:
        """The most threads that will share compiled work of this cost."""
        return 1 + int(min(self.count, cost / HAND_OFF))

    def run(
        self,
        function: Any,
        argument: int,
        chunks: int,
        cost: float,
        worst: float = 0,
        report: Callable[[], None] = lambda: None,
    ) -> None:
        """Call a compiled function(argument, first, last, thread) on all of range(chunks).

        That takes about `cost` in all, or up to `worst` if that is given. `report` is called
        now and then.
        """
        threads = self.threads_for(cost)
        # Chunks go in batches, between which Ctrl-C gets in and idle cores can join.
        size = threads * max(1, math.ceil(chunks * UNINTERRUPTED / max(cost, worst, 1)))
        for first in range(0, chunks, size):
            self.check()
            report()
            last = min(first + size, chunks)
            cores = self._borrow(min(threads, last - first) - 1) if threads > 1 else 0
            if not cores:
                function.call(argument, first, last, 0)
                continue
            try:
                grain = math.ceil((last - first) / threads / 32)  # so that all end together
                self._hire().run(function, argument, range(first, last, grain), cores)
            finally:
                self._borrow(-cores)

    @contextmanager
    def team(self, cost: float) -> Iterator[Team]:
        """The idle cores that compiled code of this cost can keep busy."""
        cores = self._borrow(self.threads_for(cost) - 1)
        try:
            yield Team(cores, *self._hire().mailboxes()) if cores else Team()
        finally:
            self._borrow(-cores)

    def _hire(self) -> Any:
        from skkernel._runtime._helpers import Helpers

        with self.lock:
            self.helpers = self.helpers or Helpers(self.count)
            self.helpers.grow(self.count - max(self.idle, 0))
        return self.helpers

    def map(
        self,
        function: Callable[[Item], Result],
        items: Sequence[Item],
        cost: float,
        *,
        jobs: int | None = None,
    ) -> list[Result]:
        """function(item) for each item, which take about `cost` in all, at most `jobs` at once.

        A thread that runs out of items leaves its core to the calls inside the remaining ones.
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

        threads = min(len(items), jobs or math.inf, 1 + cost / HAND_OFF)
        cores = self._borrow(threads - 1) if threads >= 2 else 0
        if cores:
            self._share(drain, cores)
        else:
            drain()
        if errors:
            raise min(errors, key=lambda error: isinstance(error, CancelledError))
        return results

    def _share(self, task: Callable[[], None], cores: int) -> None:
        """Run the task here and on borrowed cores. The last to finish keeps the caller's core."""
        unfinished = iter(range(cores, -1, -1))

        def part() -> None:
            task()
            self._borrow(-1 if next(unfinished) else 0)

        def enlist() -> None:
            self.threads.append(threading.current_thread())
            limit_this_thread()

        with self.lock:
            self.pool = self.pool or ThreadPoolExecutor(self.count, "skkernel", enlist)
        # The context carries NumPy's error settings, and these workers.
        futures = [self.pool.submit(contextvars.copy_context().run, part) for _ in range(cores)]
        part()
        for future in futures:
            if future.cancel():  # no thread was free to start it
                part()
        wait([future for future in futures if not future.cancelled()])
