"""Threads that take chunks of a compiled loop without ever touching the interpreter.

Each helper has a mailbox. A caller puts a job into some of them, and then all claim chunks from
one atomic counter. The caller works too, and takes back every job that was not picked up, so it
never waits for a helper that has no core. An idle helper soon sleeps, on one of CPython's own
locks, which are portable and need no interpreter.
"""

import _thread
import ctypes
import functools
import threading
import weakref
from typing import Any

import numpy as np

from skkernel._runtime._costs import SHARE
from skkernel._runtime._llvm import Code, Function, Memory, Value

# What a mailbox holds, if not the address of a job.
STOP, WAITING, ASLEEP, WORKING = range(4)
MAIL, BELL, STRIDE = 0, 1, 16  # words of a mailbox, which has its cache lines to itself
FUNCTION, ARGUMENT, NEXT, END, GRAIN, JOINED, LEFT = range(7)  # words of a job
# Looks at a mailbox before sleeping. More spare a wake-up between jobs; fewer burn less.
SPINS = 1_000_000
NAP = 50  # microseconds between looks at a helper that is slow to finish

_new_lock = ctypes.PYFUNCTYPE(ctypes.c_int64)(("PyThread_allocate_lock", ctypes.pythonapi))
_free_lock = ctypes.PYFUNCTYPE(None, ctypes.c_int64)(("PyThread_free_lock", ctypes.pythonapi))
ACQUIRE, RELEASE = (
    ctypes.cast(ctypes.pythonapi[name], ctypes.c_void_p).value or 0
    for name in ("PyThread_acquire_lock_timed", "PyThread_release_lock")
)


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


def _serve(code: Code, address: Value) -> None:
    """A helper's life: work on each job in its mailbox, and sleep if none comes."""
    box, now = address.array(int), code.locals(spins=0)
    with code.loop() as stop:
        mail = _read(box, MAIL)
        stop(mail == STOP)
        now.spins += 1
        with code.when(mail > WORKING), code.when(_replace(box, mail, WORKING)):
            _work(code, mail.array(int))
            _replace(box, WORKING, WAITING)
            _atomic("add", mail.array(int), LEFT, 1)
            now.spins = 0
        with code.when(now.spins > SPINS), code.when(_replace(box, WAITING, ASLEEP)):
            code.call(ACQUIRE, box[BELL], -1, 0)
            now.spins = 0


def _share(code: Code, boxes: Value, count: Value, address: Value, wanted: Value) -> None:
    """Offer a job to `wanted` helpers, work on it, and wait for those that took it."""
    job, now = address.array(int), code.locals(offers=0, spins=0)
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
    with code.loop() as stop:
        stop(_read(job, LEFT) >= now.offers)
        now.spins += 1
        with code.when(now.spins > SPINS):
            code.call(ACQUIRE, boxes.array(int)[BELL], NAP, 0)  # nobody rings this one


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


@functools.cache
def _functions() -> tuple[Function, Function, Function]:
    return Function(_serve, 1), Function(_share, 4), Function(_stop, 2)


class Helpers:
    """Up to `most` threads, each started when it is first needed. Mailbox 0 has no thread."""

    def __init__(self, most: int) -> None:
        self.serve, self.share, self.stop = _functions()
        self.boxes = np.full((most + 1, STRIDE), WAITING, np.int64)
        self.address, self.ended = self.boxes.ctypes.data, list[Any]()
        for box in self.boxes:
            box[BELL] = bell = _new_lock()
            weakref.finalize(self, _free_lock, bell).atexit = False
            ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_int64] * 3)(ACQUIRE)(bell, 0, 0)

    def grow(self, count: int) -> None:
        """Start threads until there are `count`. Unlike `Thread.start`, this waits for none."""
        while len(self.ended) < count:
            ended = threading.Lock()
            ended.acquire()
            _thread.start_new_thread(self._live, (len(self.ended) + 1, ended))
            self.ended.append(ended)

    def _live(self, helper: int, ended: Any) -> None:
        self.serve.call(self.address + 8 * STRIDE * helper)
        ended.release()

    def mailboxes(self) -> tuple[int, int, int]:
        """The address of `_share`, and its first two arguments."""
        return self.share.address, self.address, len(self.ended) + 1

    def run(self, function: Function, argument: int, chunks: range, helpers: int) -> None:
        """function(argument, first, last, thread) for each `chunks.step` of the chunks."""
        job = (ctypes.c_int64 * 7)(
            function.address, argument, chunks.start, chunks.stop, chunks.step
        )
        self.share.call(self.address, len(self.ended) + 1, ctypes.addressof(job), helpers)

    def close(self) -> None:
        self.stop.call(self.address, len(self.boxes))
        for ended in self.ended:
            ended.acquire()
