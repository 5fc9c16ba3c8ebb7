"""Growth with the size of generated problems, and the cost of starting up."""

import json
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from multiprocessing import get_context
from pathlib import Path

from sklearn.preprocessing import normalize

from benchmarks.data import WORKLOADS, generate, noisy
from benchmarks.measure import LIBSVM, Contest, libsvm, process_memory, timed
from benchmarks.results import OURS, Row
from skkernel import DualSVC

ROOT = Path(__file__).parents[2]
MILLION = 1_000_000


def _fit(rows, flip=0.0, **params):
    name = f"{rows:,} × 20" + (f", {flip:.0%} of the labels reversed" if flip else "")
    return Contest(name, {OURS: DualSVC(**params)}, *noisy(rows, flip))


def gaussian_growth(name, source):
    for rows in source.sizes(20_000, 50_000, 100_000, 200_000):
        contest = _fit(rows)
        n_SV, nanoseconds = len(contest.models[OURS].support_), 1e9 * contest.timings[OURS].best
        facts = {"n_SV": n_SV, "ns / (n × n_SV)": nanoseconds / (rows * n_SV)}
        yield contest.fit_row("Fit with the Gaussian kernel", **facts)


def linear_growth(name, source):
    for rows in source.sizes(25_000, 50_000, 100_000):
        contest = _fit(rows, kernel="linear")
        n_SV, nanoseconds = len(contest.models[OURS].support_), 1e9 * contest.timings[OURS].best
        facts = {"n_SV": n_SV, "ns / n": nanoseconds / rows}
        yield contest.fit_row("Fit with the linear kernel", **facts)


def _fit_alone(rows, flip):
    return _fit(rows, flip), process_memory()


def million_rows(flip, name, source):
    with ProcessPoolExecutor(1, get_context("spawn")) as fresh_process:
        contest, peak = fresh_process.submit(_fit_alone, source.limit(MILLION), flip).result()
    facts = {"n_SV": len(contest.models[OURS].support_), "Whole process (MB)": peak}
    yield contest.fit_row("Fit a million rows in a fresh process", **facts)


def large_C(name, source):
    """Noisy labels and a large C leave thousands of support vectors free. No peer is waited for."""
    workload = replace(WORKLOADS["codrna-noisy"], rows=20_000)
    X, y, *_ = workload.load(source)
    model = DualSVC(**workload.params | {"C": 1e4})
    contest = Contest(f"{len(y):,} rows of codrna-noisy", {OURS: model}, X, y)
    yield contest.fit_row("Fit with C = 10,000", n_SV=len(contest.models[OURS].support_))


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
    contest = Contest(f"{len(y):,} × {MILLION:,}, sparse", models, X, y)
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
        env.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package has its bytecode
        runs = [json.loads(subprocess.check_output(command, env=env, cwd=ROOT)) for _ in range(4)]
    imports, fits = zip(*runs, strict=True)
    for what, seconds in (
        ("`import skkernel` after `sklearn.svm`", min(imports)),
        ("Extra time of the first fit ever", fits[0]),
        ("Extra time of the first fit in a later process", min(fits[1:])),
    ):
        yield Row("Start-up", what, {OURS: seconds})


SCALE = {
    "rows": gaussian_growth,
    "linear": linear_growth,
    "columns": many_columns,
    "million-predictions": million_predictions,
    "million-rows": partial(million_rows, 0.0),
    "million-noisy-rows": partial(million_rows, 0.03),
    "large-C": large_C,
}
STARTUP = {"startup": startup}
