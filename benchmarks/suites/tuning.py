"""Searches without a grid, and for regression. Scores are on rows that the search never saw."""

import time

import numpy as np

from benchmarks.data import CODRNA, IJCNN, SHAPES, Workload, preparation
from benchmarks.measure import Contest
from benchmarks.results import OURS, Row
from benchmarks.suites.search import grid_searches, search_row, to_gamma
from skkernel import DualSVCCV, DualSVRCV
from skkernel._search._gradient import Coordinates, Objective

TEST_ROWS = 5_000
NOISE = 3  # columns of noise for each real one, where any are added
# Data, preparation, training rows, random splits, and whether noise is added.
PROBLEMS = {
    "banana": ("banana", "standard", 3_000, 1, False),
    "ijcnn": (IJCNN, "standard", 3_000, 1, False),
    "codrna": (CODRNA, "raw", 3_000, 1, False),
    "a9a": ("a9a", "raw", 3_000, 1, False),
    "shuttle": ("shuttle", "standard", 3_000, 1, False),
    "letter": ("letter", "standard", 3_000, 1, False),
    "usps": ("usps", "raw", 3_000, 1, False),
    "pima": ("pima", "standard", 500, 5, False),
    "vehicle": ("vehicle", "standard", 560, 5, False),
    "sonar": ("sonar", "standard", 140, 5, False),
    "banana-noise": ("banana", "standard", 1_500, 1, True),
    "vehicle-noise": ("vehicle", "standard", 560, 2, True),
    "pendigits-noise": ("pendigits", "standard", 1_000, 1, True),
    "letter-noise": ("letter", "standard", 1_500, 1, True),
    "california": ("california", "standard", 1_000, 1, False),
    "california-noise": ("california", "standard", 1_000, 1, True),
}
CS, EPSILONS, SIGMAS = [0.1, 1, 10, 100], [0.05, 0.2], [1, 2, 4]
GRIDS = {
    name: Workload(name, "standard", rows=2_000, machine="SVR")
    for name in ("abalone", "california", "diamonds")
}


def split(source, data, prepare, rows, noisy, seed):
    """Training and test samples, each with their targets."""
    X, y, *_ = source.read(data)
    random, n = np.random.default_rng(seed), min(rows, 2 * source.limit(len(y)) // 3)
    chosen = random.permutation(len(y))[: n + TEST_ROWS]
    X, y = X[chosen], y[chosen]
    X = preparation(prepare, X[:n])(X)
    if noisy:
        X = np.hstack([X, random.normal(size=(len(X), NOISE * X.shape[1]))])
    return (X[:n], y[:n]), (X[n:], y[n:])


def gradient_error(kind, X, y):
    """The relative error of the loss's slope along its gradient, by a central difference."""
    start = kind(cv=2).fit(X, y).best_params_
    session, _, data = kind(cv=2, tol=1e-9)._prepare(X, y, None, None, {})
    coordinates = Coordinates.at(start, session.search.template, data)
    with session:
        loss, point = Objective(session.runner, coordinates, session.splits), coordinates.origin
        gradient = loss(point)[1]
        slope = np.linalg.norm(gradient)
        step = 1e-5 * gradient / slope
        return abs((loss(point + step)[0] - loss(point - step)[0]) / 2e-5 / slope - 1)


def methods(name, source):
    """Each time is the mean of one fit for each split, after one on a few rows."""
    data, prepare, rows, splits, noisy = PROBLEMS[name.removeprefix("tune-")]
    *_, classes, _ = SHAPES[data]
    kind = DualSVCCV if classes else DualSVRCV
    found = {how: [] for how in ("grid", "adaptive", "gradient")}
    for seed in range(splits):
        (X, y), test = split(source, data, prepare, rows, noisy, seed)
        for how, runs in found.items():
            if not seed:
                kind(search=how, cv=2).fit(X[:300], y[:300] == y[0])
            start = time.perf_counter()
            search = kind(search=how).fit(X, y)
            runs.append((time.perf_counter() - start, 100 * search.score(*test)))
    means = {how: np.mean(runs, axis=0).tolist() for how, runs in found.items()}
    facts = {"Rows": len(y), "Columns": X.shape[1], "Splits": splits}
    facts |= {f"{how} (s)": seconds for how, (seconds, _) in means.items()}
    grid = means.pop("grid")[1]
    facts["grid (%)"] = f"{grid:.2f}"
    facts |= {f"{how} (points)": f"{score - grid:+.2f}" for how, (_, score) in means.items()}
    facts["Error of the gradient"] = f"{gradient_error(kind, X[:300], y[:300]):.0e}"
    yield Row("Time, and test accuracy or R² beside the full grid's", name, facts=facts)


def regression(name, source):
    X, y, *_ = GRIDS[name.removeprefix("grid-")].load(source)
    gammas = {"gamma": list(map(to_gamma, SIGMAS))}
    models = grid_searches("SVR", {"C": CS, "epsilon": EPSILONS} | gammas)
    models[OURS] = DualSVRCV(kernel="rbf", Cs=CS, epsilons=EPSILONS, kernel_grid=gammas)
    yield search_row(Contest(name, models, X, y), "DualSVRCV, 24 candidates", "regression search")


SUITE = {
    **{f"tune-{name}": methods for name in PROBLEMS},
    **{f"grid-{name}": regression for name in GRIDS},
}
