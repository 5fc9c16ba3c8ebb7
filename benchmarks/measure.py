"""Timing, by one rule for skkernel and for every peer.

A model is first fitted to a small slice, which loads its code. A call that then takes over 3 s is
timed once. A shorter one serves as a warm-up and is repeated: the best of two counts if it took
over 1 s, and otherwise the best of at least three calls and at least 0.2 s.
"""

import contextlib
import ctypes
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
LONG, SHORT, LEAST = 3.0, 1.0, 0.2  # seconds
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


def timed(call):
    before = None
    with contextlib.suppress(OSError, AttributeError, TypeError):
        ctypes.CDLL(None).malloc_trim(0)  # or memory that earlier calls freed would go uncounted
        Path("/proc/self/clear_refs").write_text("5")  # resets the peak
        before = process_memory("VmRSS")
    times = [_seconds(call)]
    megabytes = before and max(0.0, process_memory() - before)
    calls = 1 if times[0] > LONG else 2 if times[0] > SHORT else 3
    total = times[0]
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
    ours = getattr(skkernel, f"Dual{machine}")(**params)
    return {OURS: ours, LIBSVM: libsvm(machine, **params), ONEDAL: onedal, ONEDAL32: onedal}


def _machine(model):
    """The support vector machine inside a search or a pipeline."""
    return model[-1] if isinstance(model, Pipeline) else getattr(model, "best_estimator_", model)


def _cast(name, A):
    return A.astype(np.float32) if name == ONEDAL32 and A.dtype.kind == "f" else A


def _warm_up_rows(y):
    if y.dtype.kind == "f":
        return np.arange(min(len(y), WARM_UP_ROWS))
    labels, counts = np.unique(y, return_counts=True)
    largest = labels[np.argsort(counts)[-2:]]
    return np.concatenate([(y == label).nonzero()[0][: WARM_UP_ROWS // 2] for label in largest])


class Contest:
    """Fits copies of several models to the same data, and times them and their methods."""

    def __init__(self, name, models, X, y):
        self.name, self.X, self.y = name, X, y
        self.models, self.timings = {}, {}
        self.absent = {who: why for who, why in models.items() if isinstance(why, str)}
        self.order = list(models)
        for who in self.order:
            if who not in self.absent:
                self._fit(who, models[who])

    def _fit(self, who, template):
        X, y, few = _cast(who, self.X), _cast(who, self.y), _warm_up_rows(self.y)
        clone(template).fit(X.iloc[few] if hasattr(X, "iloc") else X[few], y[few])
        model = clone(template)
        timing = timed(partial(model.fit, X, y))
        if who in (ONEDAL, ONEDAL32) and not hasattr(_machine(model), "_onedal_estimator"):
            self.absent[who] = "fell back to LIBSVM"
        else:
            self.models[who], self.timings[who] = model, timing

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
        calls = {
            who: self.absent.get(who) or partial(getattr(self.models[who], method), _cast(who, X))
            for who in among or self.order
        }
        return race(table, self.name, calls, target)


def race(table, name, calls, target=None):
    """A row with the time of each contender's call."""
    seconds = {
        who: call if isinstance(call, str) else timed(call).best for who, call in calls.items()
    }
    return Row(table, name, seconds, target)
