"""Threads that take chunks of a compiled loop without ever touching the interpreter.

Each helper has a mailbox. A caller puts a job into some of them, and then all claim chunks from
one atomic counter. The caller works too, and takes back every job that was not picked up, so it
never waits for a helper that has no core. An idle helper soon sleeps. The threads and their locks
come from CPython's C API, which is portable, and these parts of it need no interpreter.
"""

import ctypes
import functools
import sys
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from skkernel._runtime._costs import SHARE
from skkernel._runtime._llvm import Code, Function, Memory, Value

# What a mailbox holds, if not the address of a job.
STOP, WAITING, ASLEEP, WORKING = range(4)
# The words of a mailbox: also its lock, and how many of the next helpers its own must start.
MAIL, BELL, OTHERS = range(3)
STRIDE = 16  # words from one mailbox to the next, so that they share no cache line
# Each also has the address of mailbox 0, which has no thread. That one holds the number of living
# helpers, and the address of `_serve`.
FIRST, ALIVE, SERVE = range(3, 6)
FUNCTION, ARGUMENT, NEXT, END, GRAIN, JOINED, LEFT = range(7)  # words of a job
# A thread that waits offers its core to others after so many looks, and sleeps after SPINS looks.
# More spare a wake-up between jobs; fewer burn less.
LOOKS, SPINS = 2**10, 2**20
NAP = 50  # microseconds between looks at a helper that is slow to finish

_new_lock = ctypes.PYFUNCTYPE(ctypes.c_int64)(("PyThread_allocate_lock", ctypes.pythonapi))
_free_lock = ctypes.PYFUNCTYPE(None, ctypes.c_int64)(("PyThread_free_lock", ctypes.pythonapi))
START, ACQUIRE, RELEASE = (
    ctypes.cast(ctypes.pythonapi[f"PyThread_{name}"], ctypes.c_void_p).value or 0
    for name in ("start_new_thread", "acquire_lock_timed", "release_lock")
)
if sys.platform == "win32":
    _yield = ctypes.windll.kernel32.SwitchToThread
else:
    _yield = ctypes.CDLL(None).sched_yield
YIELD = ctypes.cast(_yield, ctypes.c_void_p).value or 0
_acquire = ctypes.PYFUNCTYPE(ctypes.c_int, *[ctypes.c_int64] * 3)(ACQUIRE)


def _atomic(operation: str, words: Memory, index: int, value: Any) -> Value:
    code = words.code
    old = code.builder.atomic_rmw(operation, words.pointer(index), code.value(value).ir, "seq_cst")
    return Value(code, old, np.int64)


def _read(words: Memory, index: int) -> Value:
    code = words.code
    return Value(code, code.builder.load_atomic(words.pointer(index), "acquire", 8), int)


def _replace(box: Memory, old: Any, new: Any) -> Value:
    """Put `new` into a mailbox if it holds `old`, and tell whether it did."""
    code = box.code
    old, new = code.value(old).ir, code.value(new).ir
    both = code.builder.cmpxchg(box.pointer(MAIL), old, new, "seq_cst")
    return Value(code, code.builder.extract_value(both, 1), bool)


def _work(code: Code, job: Memory) -> None:
    thread = _atomic("add", job, JOINED, 1)
    with code.loop() as stop:
        first = _atomic("add", job, NEXT, job[GRAIN])
        stop(first >= job[END])
        last = np.minimum(first + job[GRAIN], job[END])
        code.call(job[FUNCTION], job[ARGUMENT], first, last, thread)


def _start(box: Memory) -> None:
    """Start the helper of a mailbox. If the system refuses, the others do its work."""
    code, first = box.code, box[FIRST].array(int)
    _atomic("add", first, ALIVE, 1)
    with code.when(code.call(START, first[SERVE], box.address) == -1):
        _atomic("sub", first, ALIVE, 1)


def _spin(spins: Value) -> Value:
    """Count a look in vain. If cores are short, the thread that is awaited may need this one."""
    with spins.code.when(spins & (LOOKS - 1) == LOOKS - 1):
        spins.code.call(YIELD)
    return spins + 1


def _wait(first: Memory, done: Callable[[], Value]) -> None:
    now = first.code.locals(spins=0)
    with first.code.loop() as stop:
        stop(done())
        now.spins = _spin(now.spins)
        with first.code.when(now.spins > SPINS):
            first.code.call(ACQUIRE, first[BELL], NAP, 0)  # nobody rings this one


def _serve(code: Code, address: Value) -> None:
    """A helper's life: work on each job in its mailbox, and sleep if none comes."""
    box, now = address.array(int), code.locals(spins=0, others=address.array(int)[OTHERS])
    with code.loop() as stop:  # each that it starts takes over half of the rest
        stop((now.others == 0) | (_read(box, MAIL) == STOP))
        other = box + STRIDE * (now.others // 2 + 1)
        other[OTHERS], now.others = (now.others - 1) // 2, now.others // 2
        _start(other)
    with code.loop() as stop:
        mail = _read(box, MAIL)
        stop(mail == STOP)
        now.spins = _spin(now.spins)
        with code.when(mail > WORKING), code.when(_replace(box, mail, WORKING)):
            _work(code, mail.array(int))
            _replace(box, WORKING, WAITING)
            _atomic("add", mail.array(int), LEFT, 1)
            now.spins = 0
        with code.when(now.spins > SPINS), code.when(_replace(box, WAITING, ASLEEP)):
            code.call(ACQUIRE, box[BELL], -1, 0)
            now.spins = 0
    _atomic("sub", box[FIRST].array(int), ALIVE, 1)


def _share(code: Code, boxes: Value, count: Value, address: Value, wanted: Value) -> None:
    """Offer a job to `wanted` helpers, work on it, and wait for those that took it."""
    job, now = address.array(int), code.locals(offers=0)
    with code.range(1, count) as helper:
        box = boxes.array(int) + STRIDE * helper
        for state in WAITING, ASLEEP:
            with code.when(now.offers < wanted), code.when(_replace(box, state, address)):
                now.offers += 1
                if state == ASLEEP:
                    code.call(RELEASE, box[BELL])
    _work(code, job)
    with code.range(1, count) as helper:
        now.offers -= _replace(boxes.array(int) + STRIDE * helper, address, WAITING).astype(int)
    _wait(boxes.array(int), lambda: _read(job, LEFT) >= now.offers)


def share(team: Any, function: Value, argument: Value, chunks: Value, cost: Value) -> None:
    """From compiled code, call function(argument, first, last, thread) on a `Team`."""
    code, helpers = chunks.code, np.minimum(team.cores, np.minimum(chunks - 1, cost // SHARE))
    with code.when(helpers <= 0):
        code.call(function, argument, 0, chunks, 0)
    with code.when(helpers > 0):
        job, grain = code.buffer(int, 0, LEFT + 1), chunks // (8 * helpers + 8) + 1
        for k, word in enumerate([function, argument, 0, chunks, grain, 0, 0]):
            job[k] = word
        code.call(team.share, team.boxes, team.size, job.address, helpers)


def _stop(code: Code, boxes: Value, count: Value) -> None:
    with code.range(1, count) as helper:
        box = boxes.array(int) + STRIDE * helper
        with code.when(_atomic("xchg", box, MAIL, STOP) == ASLEEP):
            code.call(RELEASE, box[BELL])
    _wait(boxes.array(int), lambda: _read(boxes.array(int), ALIVE) == 0)


@functools.cache
def _functions() -> tuple[Function, ...]:
    serve, start = Function(_serve, 1), Function(lambda _, box: _start(box.array(int)), 1)
    serve.engine.detach()  # never freed, for a helper runs a little longer than it is counted
    return serve, start, Function(_share, 4), Function(_stop, 2)


class Helpers:
    """Up to `most` threads, each started when it is first needed."""

    def __init__(self, most: int) -> None:
        serve, self.start, self.share, self.stop = _functions()
        self.boxes, self.count = np.zeros((most + 1, STRIDE), np.int64), 0
        self.address = self.boxes.ctypes.data
        self.boxes[:, [MAIL, FIRST, SERVE]] = WAITING, self.address, serve.address
        self.boxes[:, BELL] = bells = [_new_lock() for _ in self.boxes]
        weakref.finalize(self, list, map(_free_lock, bells)).atexit = False
        for bell in bells:
            _acquire(bell, 0, 0)

    def grow(self, count: int) -> None:
        """Have `count` threads. This starts only one, which starts the rest."""
        if count > (first := self.count):
            self.count, self.boxes[first + 1, OTHERS] = count, count - first - 1
            self.start.call(self.address + 8 * STRIDE * (first + 1))

    def mailboxes(self) -> tuple[int, int, int]:
        """The address of `_share`, and its first two arguments."""
        return self.share.address, self.address, self.count + 1

    def run(self, function: Function, argument: int, chunks: range, helpers: int) -> None:
        """function(argument, first, last, thread) for each `chunks.step` of the chunks."""
        job = (ctypes.c_int64 * 7)(
            function.address, argument, chunks.start, chunks.stop, chunks.step
        )
        self.share.call(self.address, self.count + 1, ctypes.addressof(job), helpers)

    def close(self) -> None:
        self.stop.call(self.address, len(self.boxes))
