"""Fits with device="cuda". Without CuPy or a GPU, there are no rows.

The yardstick is ThunderSVM on an H100: its master branch built with CUDA 13, given float32 and
40 GB, and timed without its Python wrapper's copying. Its times are recorded here, not measured by
this suite, so they are shown only on that card and with the real data.
"""

import importlib
from typing import NamedTuple

import numpy as np
from sklearn.datasets import make_classification

from benchmarks.data import WORKLOADS
from benchmarks.measure import Contest
from benchmarks.results import OURS
from skkernel import DualSVC

STRIP = 512  # rows that are checked at a time
YARDSTICK = "ThunderSVM, recorded"
# gen-N-D-F has N thousand generated rows of D columns, with the share F of its labels redrawn.
RECORDED = {
    "a9a": 0.27,
    "a9a-C100": 0.87,
    "codrna": 0.48,
    "ijcnn": 0.71,
    "fashion-odd-even": 0.73,
    "gen-100-20-0.05": 0.96,
    "gen-100-200-0.01": 2.28,
    "gen-1000-20-0": 9.86,
    "gen-1000-20-0.05": 72.9,
}


def card():
    """The name of the current GPU, if there is one."""
    try:
        cuda = importlib.import_module("cupy").cuda
        return cuda.runtime.getDeviceProperties(cuda.Device().id)["name"].decode()
    except (ImportError, RuntimeError):
        return None


class Gaussian(NamedTuple):
    """The naive formula in float64 and plain CuPy, for the host is slow on a million rows."""

    gamma: float

    def product(self, A, B, coef):
        cupy = importlib.import_module("cupy")
        A, B, coef = (cupy.asarray(each) for each in (A, B, coef))
        strips, norms = [], cupy.sum(B * B, axis=1)
        for first in range(0, len(A), STRIP):
            rows = A[first : first + STRIP]
            distances = cupy.sum(rows * rows, axis=1)[:, None] + norms - (2 * rows) @ B.T
            strips.append(cupy.asnumpy(cupy.exp(-self.gamma * distances) @ coef))
        return np.vstack(strips)


def _load(name, source):
    if name in WORKLOADS:
        return *WORKLOADS[name].load(source)[:2], WORKLOADS[name].params
    _, thousands, columns, flip = name.split("-")
    rows, columns = source.limit(1000 * int(thousands)), int(columns)
    shape = {"n_informative": min(columns // 2, 30), "flip_y": float(flip)}
    X, y = make_classification(rows, columns, random_state=1, **shape)
    return X / X.std(axis=0) if columns > 20 else X, y, {"C": 1, "gamma": 1 / columns}


def fit(name, source):
    if not (gpu := card()):
        return
    X, y, params = _load(name, source)
    contest = Contest(name, {OURS: DualSVC(device="cuda", **params)}, X, y)
    kernel, n_SV = Gaussian(params["gamma"]), len(contest.models[OURS].support_)
    row = contest.fit_row(f"Fit on {gpu}", kernel=kernel, n_SV=n_SV)
    if "H100" in gpu and not source.cap and (source.folder or name not in WORKLOADS):
        row.seconds[YARDSTICK], row.target = RECORDED[name], "gpu"
    yield row
    yield contest.method_row(f"Predict 10,000 rows on {gpu}", "predict", X[:10_000])


SUITE = dict.fromkeys(RECORDED, fit)
