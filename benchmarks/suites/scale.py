"""Growth with the size of generated problems, and the cost of starting up."""

import json
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

from sklearn.preprocessing import normalize

from benchmarks.data import generate
from benchmarks.measure import LIBSVM, LONG, Contest, libsvm, process_memory, timed
from benchmarks.results import OURS, Row
from skkernel import DualSVC

ROOT = Path(__file__).parents[2]
MILLION = 1_000_000
GROWTH_NOISE = 1.15  # how far a cost may exceed the smallest problem's and still count as level


def _fit(rows, **params):
    return Contest(f"{rows:,} × 20", {OURS: DualSVC(**params)}, *generate(rows, 20, 2), long=LONG)


def _growth(table, sizes, unit, work, params, name, source):
    costs = []
    for rows in dict.fromkeys(map(source.limit, sizes)):
        contest = _fit(rows, **params)
        vectors = len(contest.models[OURS].support_)
        costs.append(1e9 * contest.timings[OURS].best / work(rows, vectors))
        level = f"Within {GROWTH_NOISE - 1:.0%} of the first, or less"
        facts = {"n_SV": vectors, unit: costs[-1], level: costs[-1] <= GROWTH_NOISE * costs[0]}
        yield contest.fit_row(table, **facts)


def _fit_alone(rows):
    contest = _fit(rows)
    return contest, process_memory()


def million_rows(name, source):
    with ProcessPoolExecutor(1, get_context("spawn")) as fresh_process:
        contest, peak = fresh_process.submit(_fit_alone, source.limit(MILLION)).result()
    facts = {"n_SV": len(contest.models[OURS].support_), "Whole process (MB)": peak}
    facts["Under 2 GB"] = peak and peak < 2e9 / 2**20
    yield contest.fit_row("Fit a million rows in a fresh process", **facts)


def million_predictions(name, source):
    X, y = generate(source.limit(MILLION), 20, 2)
    model = DualSVC().fit(X[:20_000], y[:20_000])
    model.predict(X[:20_000])
    timing = timed(partial(model.predict, X))
    facts = {"n_SV": len(model.support_), "Peak (MB)": timing.megabytes}
    facts["Result (MB)"] = y.nbytes / 2**20
    yield Row("Predict a million rows", f"{len(y):,} × 20", {OURS: timing.best}, facts=facts)


def many_columns(name, source):
    X, y = generate(source.limit(5_000), MILLION, 2, "counts")
    X, models = normalize(X), {OURS: DualSVC(gamma=1), LIBSVM: libsvm(gamma=1)}
    contest = Contest(f"{len(y):,} × {MILLION:,}, sparse", models, X, y, long=LONG)
    yield contest.fit_row("Fit a million columns")
    yield contest.method_row("Predict 1,000 such rows", "predict", X[:1000])


PROBE = """
import json, time
import numpy, sklearn.svm
X = numpy.random.default_rng(0).normal(size=(1000, 10))
y = X[:, 0] * X[:, 1] > 0
marks = [time.perf_counter()]
import skkernel
marks.append(time.perf_counter())
for _ in range(2):
    skkernel.DualSVC().fit(X, y)
    marks.append(time.perf_counter())
imported, first, second = numpy.diff(marks)
print(json.dumps([imported, first - second]))
"""


def startup(name, source):
    with tempfile.TemporaryDirectory() as cache:
        command, env = [sys.executable, "-c", PROBE], os.environ | {"NUMBA_CACHE_DIR": cache}
        imports, fits = zip(
            *(json.loads(subprocess.check_output(command, env=env, cwd=ROOT)) for _ in range(4)),
            strict=True,
        )
    for what, seconds, limit in (
        ("`import skkernel` after `sklearn.svm`", min(imports), 0.1),
        ("Extra time of the first fit ever", fits[0], 3.0),
        ("Extra time of the first fit in a later process", min(fits[1:]), 0.7),
    ):
        yield Row("Start-up", what, {OURS: seconds, "Limit": limit}, "startup")


SCALE = {
    "rows": partial(
        _growth,
        "Fit with the Gaussian kernel",
        (20_000, 50_000, 100_000, 200_000),
        "ns / (n × n_SV)",
        lambda rows, vectors: rows * vectors,
        {},
    ),
    "linear": partial(
        _growth,
        "Fit with the linear kernel",
        (25_000, 50_000, 100_000),
        "ns / n",
        lambda rows, vectors: rows,
        {"kernel": "linear"},
    ),
    "columns": many_columns,
    "million-predictions": million_predictions,
    "million-rows": million_rows,
}
STARTUP = {"startup": startup}
