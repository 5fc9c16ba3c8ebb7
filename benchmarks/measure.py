"""Timing, by one rule for skkernel and for every peer.

A model is first fitted to a small slice, which loads its code. A timing starts only when no thread
is still spinning. The call is repeated at least three times and for at least 0.2 s, and the best
time counts. Two calls are enough if the first took over 1 s, little of it in the operating system.

Where a suite allows, a peer is stopped once it has taken 1.5 times as long as the best peer before
it. If that happens twice, it is shown as "over N".
"""

import contextlib
import ctypes
import itertools
import math
import multiprocessing
import os
import re
import time
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import numpy as np
from sklearn import svm
from sklearn.base import clone
from sklearn.pipeline import Pipeline

import skkernel
from benchmarks import check
from benchmarks.results import OURS, Row

LIBSVM, ONEDAL, ONEDAL32 = "LIBSVM", "oneDAL", "oneDAL float32"
PEER_CACHE = 4000
LONG_CALL = 1.0  # seconds, above which two calls are enough
LEAST = 0.2  # seconds that the calls of one timing take together, and that a peer always gets
PATIENCE = 1.5  # times the best peer's time; well above the noise between calls
SLICE = 100  # rows that a peer predicts between two looks at the clock
WARM_UP_ROWS = 240  # enough to reach the working-set solver


def process_memory(field="VmHWM"):
    """Peak resident megabytes, or the current ones for "VmRSS". None outside Linux."""
    with contextlib.suppress(OSError, TypeError):
        return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024
    return None


class Timing(NamedTuple):
    best: float
    first: float
    megabytes: float | None
    """By how much the first call raised the resident memory, at its peak."""


def _seconds(call):
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def _settle():
    """Wait for the threads of BLAS or oneDAL, which spin for a while after a call, to sleep."""
    for _ in range(100):
        start = time.process_time()
        time.sleep(0.01)
        if time.process_time() - start < 0.001:
            return


def timed(call):
    """Time a call by the rule above."""
    _settle()
    before = None
    with contextlib.suppress(OSError, AttributeError, TypeError):
        ctypes.CDLL(None).malloc_trim(0)  # or memory that earlier calls freed would go uncounted
        Path("/proc/self/clear_refs").write_text("5")  # resets the peak
        before = process_memory("VmRSS")
    system, times = os.times().system, [_seconds(call)]
    megabytes = before and max(0.0, process_memory() - before)
    # A virtual machine can be slow to supply fresh memory, which may spoil the first two calls.
    steady = times[0] > LONG_CALL and os.times().system - system < 0.2 * times[0]
    calls, total = 2 if steady else 3, times[0]
    while len(times) < calls or total < LEAST:
        times.append(_seconds(call))
        total += times[-1]
    return Timing(min(times), times[0], megabytes)


def libsvm(machine="SVC", **params):
    return getattr(svm, machine)(cache_size=PEER_CACHE, **params)


def contenders(machine="SVC", **params):
    """Our estimator and the three peers. A text in place of a peer says why it cannot run."""
    onedal = "not installed"
    if find_spec("sklearnex"):
        import sklearnex.svm

        make = getattr(sklearnex.svm, machine, None)
        onedal = make(cache_size=PEER_CACHE, **params) if make else "not offered"
    if params.get("probability"):
        onedal = "no cross-validation"  # so it does another job
    ours = getattr(skkernel, f"Dual{machine}")(**params)
    return {OURS: ours, LIBSVM: libsvm(machine, **params), ONEDAL: onedal, ONEDAL32: onedal}


def _machine(model):
    """The support vector machine inside a search or a pipeline."""
    return model[-1] if isinstance(model, Pipeline) else getattr(model, "best_estimator_", model)


def _cast(name, A):
    return A.astype(np.float32) if name == ONEDAL32 and A.dtype.kind == "f" else A


def _warm_up_rows(y):
    """The first rows of a regression, or of the two largest classes."""
    if y.dtype.kind == "f":
        return np.arange(min(len(y), WARM_UP_ROWS))
    labels, counts = np.unique(y, return_counts=True)
    largest = labels[np.argsort(counts)[-2:]]
    return np.concatenate([(y == label).nonzero()[0][: WARM_UP_ROWS // 2] for label in largest])


def _patience(best_times):
    """The seconds after which a peer has lost to those with these times."""
    return max(PATIENCE * min(best_times, default=math.inf), LEAST)


def _over(limit):
    return f"over {math.floor(10 * limit) / 10:g}"


def _fit(template, X, y, watched=contextlib.nullcontext):
    """A fitted copy of the template, and its timing. Each full fit runs inside `watched()`."""
    few, model = _warm_up_rows(y), clone(template)
    clone(template).fit(X.iloc[few] if hasattr(X, "iloc") else X[few], y[few])

    def fit():
        with watched():
            model.fit(X, y)

    return model, timed(fit)


def _fit_and_tell(pipe, *arguments):
    """`_fit`, which tells the pipe of the start and the end of its first call, then its result."""
    calls = itertools.count()

    @contextlib.contextmanager
    def watched():
        if first := next(calls) == 0:
            pipe.send("started")
        yield
        if first:
            pipe.send("ended")

    pipe.send(_fit(*arguments, watched))


def processes():
    """A context whose processes start quickly, yet inherit no threads or memory from this one."""
    if "forkserver" not in multiprocessing.get_all_start_methods():
        return multiprocessing.get_context("spawn")
    multiprocessing.set_forkserver_preload([__name__, "sklearnex.svm"])
    return multiprocessing.get_context("forkserver")


def _fit_within(template, X, y, limit):
    """`_fit` in another process. None if its first call had to be stopped at the limit."""
    inlet, outlet = processes().Pipe(duplex=False)
    child = processes().Process(target=_fit_and_tell, args=(outlet, template, X, y))
    child.start()
    outlet.close()  # so that reading fails if the child does
    try:
        inlet.recv()  # started
        if not inlet.poll(limit):
            return None
        inlet.recv()  # ended
        return inlet.recv()
    finally:
        child.kill()
        child.join()


def _predicts_within(method, X, limit):
    deadline = time.perf_counter() + limit
    for start in range(0, X.shape[0], SLICE):
        method(X[start : start + SLICE])
        if time.perf_counter() > deadline:
            return False
    return True


def libsvm_holding(solved, template, X, y):
    """LIBSVM fitted to another peer's support vectors, which alone decide the solution.

    It predicts in place of a model whose fit was stopped.
    """
    rows = np.sort(solved.support_)
    model = clone(template).set_params(gamma=check.gamma_of(X, template.gamma))
    if hasattr(model, "nu"):  # the multipliers keep their sum
        model.nu = min(1, model.nu * len(y) / len(rows))
    return model.fit(X[rows], y[rows])


class Contest:
    """Fits copies of several models to the same data, and times them and their methods.

    The peers named in `stoppable` go last, and are stopped once they have lost.
    """

    def __init__(self, name, models, X, y, stoppable=()):
        self.name, self.X, self.y = name, X, y
        self.models, self.timings, self.stopped = {}, {}, set()
        self.absent = {who: why for who, why in models.items() if isinstance(why, str)}
        self.order = list(models)
        # oneDAL on float32 is usually the best peer. It goes early, so losers are stopped sooner.
        for who in sorted(models, key=lambda who: (who in stoppable, who not in (OURS, ONEDAL32))):
            if who not in self.absent:
                self._fit(who, models[who], who in stoppable)

    def _fit(self, who, template, stoppable):
        X, y = _cast(who, self.X), _cast(who, self.y)
        limit = _patience(timing.best for peer, timing in self.timings.items() if peer != OURS)
        if stoppable and limit < math.inf:
            result = _fit_within(template, X, y, limit) or _fit_within(template, X, y, limit)
        else:
            result = _fit(template, X, y)
        if not result:
            self.absent[who] = _over(limit)
            self.stopped.add(who)
        elif who in (ONEDAL, ONEDAL32) and not hasattr(_machine(result[0]), "_onedal_estimator"):
            self.absent[who] = "fell back to LIBSVM"
        else:
            self.models[who], self.timings[who] = result

    def enter(self, who, other):
        """Take in our model from another contest on the same data, under the name `who`."""
        self.models[who], self.timings[who] = other.models[OURS], other.timings[OURS]
        if who not in self.order:
            self.order.append(who)

    def fit_row(self, table, target=None, kernel=None, X=None, **facts):
        """The times to fit, with violations by `kernel`, a function of two sets of rows of X.

        The defaults are the kernel that our model's arguments name, and the training data. Models
        that differ in their kernels need a dict of functions.
        """
        ours, timing = _machine(self.models[OURS]), self.timings[OURS]
        kernel = kernel or check.named_kernel(self.X, **ours.get_params())
        judge = partial(check.violations, X=self.X if X is None else X, y=self.y)
        if isinstance(kernel, dict):
            found = [judge([_machine(m)], kernel=kernel[who])[0] for who, m in self.models.items()]
        else:
            found = judge([_machine(model) for model in self.models.values()], kernel=kernel)
        seconds = {who: self.absent.get(who) or self.timings[who].best for who in self.order}
        facts = {"First call (s)": timing.first, "Peak (MB)": timing.megabytes} | facts
        violations = dict(zip(self.models, map(float, found), strict=True))
        return Row(table, self.name, seconds, target, violations, ours.tol, facts)

    def method_row(self, table, method, X, target=None, among=None):
        """The times of a method. LIBSVM goes last, and is stopped once it has lost."""
        seconds = dict.fromkeys(among or self.order, "not fitted")
        peer_times = []
        for who in sorted(seconds.keys() & self.models, key=lambda who: (who == LIBSVM, who)):
            call, limit = getattr(self.models[who], method), _patience(peer_times)
            tries = (_predicts_within(call, X, limit) for _ in range(2))
            if who == LIBSVM and peer_times and not any(tries):
                seconds[who] = _over(limit)
                continue
            seconds[who] = timed(partial(call, _cast(who, X))).best
            if who != OURS:
                peer_times.append(seconds[who])
        return Row(table, self.name, seconds, target)


def race(table, name, calls, target=None):
    """A row with the time of each contender's call."""
    return Row(table, name, {who: timed(call).best for who, call in calls.items()}, target)
