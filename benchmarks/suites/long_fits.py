"""A long fit on noisy labels: how well its bar foretells the time, and what a limit gives."""

import contextlib
import io
import re
import time
import warnings

from sklearn.exceptions import ConvergenceWarning

from benchmarks.data import noisy
from benchmarks.results import OURS, Row
from skkernel import DualSVC

ROWS, TEST_ROWS, FLIP = 200_000, 50_000, 0.2


class _Bar(io.StringIO):
    """A stream that notes when each percentage is drawn."""

    def __init__(self):
        super().__init__()
        self.marks = []

    def write(self, text):
        self.marks += [(time.perf_counter(), int(share)) for share in re.findall(r"(\d+)%", text)]
        return len(text)


def _timed_fit(X, y, **params):
    start = time.perf_counter()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        model = DualSVC(**params).fit(X, y)
    return model, time.perf_counter() - start


def _fit_in(seconds, X, y):
    """An exact model of about as many rows as can be fitted in this time, and their number."""
    rows = min(2_000, len(y))
    for _ in range(4):  # the time grows about as the square of the rows
        model, taken = _timed_fit(X[:rows], y[:rows])
        used, rows = rows, int(min(len(y), rows * (seconds / taken) ** 0.5))
    return model, used


def long_fit(name, source):
    n = source.limit(ROWS)
    X, y = noisy(n + TEST_ROWS, FLIP)
    true_y = noisy(n + TEST_ROWS, 0)[1]
    X, y, test = X[:n], y[:n], (X[n:], true_y[n:])
    _timed_fit(X[:10_000], y[:10_000], max_time=100)  # compiles both solvers
    label = f"{n:,} × 20, {FLIP:.0%} of the labels reversed"

    with contextlib.redirect_stderr(_Bar()) as bar:
        model, whole = _timed_fit(X, y, verbose=True)
    start, end = bar.marks[0][0], bar.marks[-1][0]
    # The bar's estimate is the time so far, times the share to come over the share done.
    ratios = [
        (now - start) * (100 - share) / max(share, 0.5) / (end - now)
        for now, share in bar.marks
        if 0.2 < (now - start) / (end - start) < 0.8
    ]
    facts = {
        "Least estimate / time left": min(ratios, default=None),
        "Most": max(ratios, default=None),
        "Accuracy (%)": f"{100 * model.score(*test):.2f}",
    }
    yield Row("The progress bar, from 20% to 80% of a fit", label, {OURS: whole}, facts=facts)

    for limit in 0.05 * whole, 0.15 * whole, 0.5 * whole:
        model, taken = _timed_fit(X, y, max_time=limit)
        quarter, rows = _fit_in(limit / 4, X, y)
        facts = {
            "Duality gap": float(model.duality_gap_[0]),
            "Accuracy (%)": f"{100 * model.score(*test):.2f}",
            "Rows that a quarter of the time fits": rows,
            "Their accuracy (%)": f"{100 * quarter.score(*test):.2f}",
        }
        yield Row("The same with a limit", f"max_time={limit:.2f}", {OURS: taken}, facts=facts)


SUITE = {"long-fit": long_fit}
