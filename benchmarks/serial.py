"""The share of a one-thread fit that cannot be split among 16 threads.

The fit runs on one thread, with clocks around `Workers.run`, `Workers.map` and every other call of
compiled code: SMO and the solver's passes (`Native.run`), and numba functions. Those predict its
time on 16 threads:

- A `Workers.run` splits as many ways as its chunks and its cost allow.
- So does a loop that compiled code offers to a `Team`. Here a stand-in takes the offer.
- Other compiled code does not split, but it releases the interpreter's lock. So in a `map`, the
  compiled code of different items overlaps, as far as the number of items, their cost and `jobs`
  allow. A map takes at least as long as that code does in its longest item.
- All else is serial: Python, in a map or not, and the clocks themselves. So are NumPy, SciPy and
  cvxopt, even where they release the lock, because that cannot be seen from here.

The share is the s of Amdahl's law that gives this time: s + (1 − s) / 16 of the time on one thread.
Waking threads and memory bandwidth are taken to cost nothing.
"""

import ctypes
import sys
from contextlib import ExitStack, nullcontext
from time import perf_counter
from unittest.mock import patch

from numba.extending import is_jitted
from threadpoolctl import threadpool_limits

from skkernel._runtime._costs import HAND_OFF
from skkernel._runtime._helpers import ARGUMENT, END, FUNCTION
from skkernel._runtime._native import Native
from skkernel._runtime._threads import Team, Workers

THREADS = 16
Loop = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 4)


def _ways(workers, pieces, cost):
    return 1 if workers.serial else max(1, int(min(THREADS, pieces, 1 + cost / HAND_OFF)))


class _Clocks:
    """The seconds in compiled code: as measured on one thread, and as predicted on many."""

    def __init__(self):
        self.one = self.many = 0.0

    def around(self, function, ways=lambda *args, **options: 1):
        def clocked(*args, **options):
            start, before = perf_counter(), self.one
            result = function(*args, **options)
            seconds = perf_counter() - start - (self.one - before)  # less the clocks inside
            self.one += seconds
            self.many += seconds / ways(*args, **options)
            return result

        return clocked

    def around_run(self, run):
        return self.around(
            run, lambda workers, _, __, chunks, cost, **options: _ways(workers, chunks, cost)
        )

    def team(self):
        """A stand-in for `Workers.team`, whose caller works alone."""

        def share(boxes, size, address, helpers):
            job = (ctypes.c_int64 * (END + 1)).from_address(address)
            loop = self.around(Loop(job[FUNCTION]), lambda *_: 1 + helpers)
            loop(job[ARGUMENT], 0, job[END], 0)

        self.share = Loop(share)
        address = ctypes.cast(self.share, ctypes.c_void_p).value
        return lambda workers, cost: nullcontext(Team(_ways(workers, THREADS, cost) - 1, address))

    def around_map(self, map_):
        def clocked(workers, function, items, cost, *, jobs=None):
            one, many, spans = self.one, self.many, [0.0]

            def item(argument):
                before = self.many
                result = function(argument)
                spans.append(self.many - before)
                return result

            results = map_(workers, item, items, cost, jobs=jobs)
            ways = _ways(workers, min(len(items), jobs or THREADS), cost)
            self.many = many + max((self.one - one) / THREADS, sum(spans) / ways, *spans)
            return results

        return clocked


def serial_share(call):
    """The share, from 0 to 1. The call must have run before: numba cannot compile a clock."""
    clocks = _Clocks()
    modules = [module for name, module in sys.modules.items() if name.startswith("skkernel.")]
    with ExitStack() as stack:
        stack.enter_context(threadpool_limits(1))
        stack.enter_context(patch.object(Workers, "run", clocks.around_run(Workers.run)))
        stack.enter_context(patch.object(Workers, "map", clocks.around_map(Workers.map)))
        stack.enter_context(patch.object(Workers, "team", clocks.team()))
        stack.enter_context(patch.object(Native, "run", clocks.around(Native.run)))
        for module in modules:
            for name, value in list(vars(module).items()):
                if is_jitted(value):
                    stack.enter_context(patch.object(module, name, clocks.around(value)))
        start = perf_counter()
        call()
        seconds = perf_counter() - start
    return 1 - (clocks.one - clocks.many) / seconds / (1 - 1 / THREADS)
