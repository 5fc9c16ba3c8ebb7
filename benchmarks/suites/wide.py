"""Every public estimator and method beside its nearest peer, on inputs nothing was tuned to."""

from functools import partial

import numpy as np
from sklearn.datasets import load_digits, load_iris, make_friedman2, make_hastie_10_2
from sklearn.gaussian_process.kernels import RBF
from sklearn.metrics import pairwise
from sklearn.preprocessing import PolynomialFeatures, scale

import skkernel
from benchmarks.check import named_kernel
from benchmarks.measure import LIBSVM, Contest, contenders, libsvm, race
from benchmarks.results import OURS
from benchmarks.suites.kernels import intersection, tanimoto
from benchmarks.suites.search import search_row, searches, to_gamma
from skkernel import kernels as k

SMALL = 150
METHODS = "predict", "decision_function", "score_samples", "predict_proba"
NEAREST = "Nearest peer"


def _spheres(source, large=8_000):
    for rows in SMALL, source.limit(large):
        X, y = make_hastie_10_2(rows, random_state=1)
        yield f"spheres, {rows:,} rows", X, y.astype(int)


def _classes(source, large=8_000):
    yield from _spheres(source, large)
    for name, load in ("iris", load_iris), ("digits", load_digits):
        X, y = load(return_X_y=True)
        rows = source.limit(len(y))
        yield f"{name}, {rows:,} rows", scale(X[:rows]), y[:rows]


def _curves(source):
    for rows in SMALL, source.limit(8_000):
        X, y = make_friedman2(rows, noise=50, random_state=1)
        yield f"Friedman 2, {rows:,} rows", scale(X), scale(y)


def _methods(contest, X):
    """A row for each method that all the models have."""
    for method in METHODS:
        if all(hasattr(model, method) for model in contest.models.values()):
            yield contest.method_row(f"Each estimator's {method}", method, X.copy())


def _estimator(machine, inputs, params, name, source):
    models = contenders(machine, **params)
    for label, X, y in inputs(source):
        contest = Contest(f"{name}, {label}", models, X, y)
        yield contest.fit_row("Each estimator's fit")
        yield from _methods(contest, X)


def search(name, source):
    for label, X, y in _spheres(source, 2_000):
        contest = Contest(f"{name}, {label}", searches([1, 10, 100], [1, 3, 9]), X, y)
        yield search_row(contest, "A search of 9 candidates")
        yield from _methods(contest, X)


def multiple_kernels(name, source):
    """No peer learns the weights, so the nearest is one fit with all of them equal."""
    sigmas = 1, 3, 9

    def mixture(weights, A, B):
        parts = (named_kernel(A, gamma=to_gamma(sigma))(A, B) for sigma in sigmas)
        return sum(weight * K for weight, K in zip(weights, parts, strict=True))

    ours = skkernel.MultipleKernelSVC([k.Gaussian(sigma) for sigma in sigmas])
    equal = partial(mixture, [3**-0.5] * 3)  # of norm 1, like the learned ones
    for label, X, y in _spheres(source, 4_000):
        contest = Contest(f"{name}, {label}", {OURS: ours, LIBSVM: libsvm(kernel=equal)}, X, y)
        kernels = {OURS: partial(mixture, contest.models[OURS].weights_), LIBSVM: equal}
        yield contest.fit_row("Learned weights, beside one fit with fixed ones", None, kernels)
        yield from _methods(contest, X)


def _functions(pair, large, name, source):
    """`pair(X, y)` gives our call and the peer's."""
    for label, X, y in _spheres(source, large):
        calls = dict(zip((OURS, NEAREST), pair(X, y), strict=True))
        yield race("Kernels and functions", f"{name}, {label}", calls)


def _calls(ours, theirs, large=3_000, prepare=np.asarray):
    """A workload that times two functions of X."""

    def pair(X, y):
        X = prepare(X)
        return partial(ours, X), partial(theirs, X)

    return partial(_functions, pair, large)


def _radius(X, y):
    """For a Gaussian, the smallest ball is a one-class machine that allows no outlier."""
    from skkernel.inspection import radius_margin_bound

    model = skkernel.DualSVC(gamma=0.1).fit(X, y)
    ball = libsvm("OneClassSVM", gamma=0.1, nu=1 / len(X))
    return partial(radius_margin_bound, model, X), partial(ball.fit, X)


def _bits(X):
    return (X > 0).astype(float)


_rbf = partial(pairwise.rbf_kernel, gamma=0.5)
SUITE = {
    "DualSVC": partial(_estimator, "SVC", _classes, {}),
    "DualSVC-probability": partial(
        _estimator, "SVC", partial(_classes, large=4_000), {"probability": True, "random_state": 0}
    ),
    "DualNuSVC": partial(_estimator, "NuSVC", _classes, {"nu": 0.3}),
    "DualSVR": partial(_estimator, "SVR", _curves, {}),
    "DualNuSVR": partial(_estimator, "NuSVR", _curves, {}),
    "DualOneClassSVM": partial(_estimator, "OneClassSVM", _spheres, {"nu": 0.2}),
    "DualSVCCV": search,
    "MultipleKernelSVC": multiple_kernels,
    "radius_margin_bound": partial(_functions, _radius, 8_000),
    "FeatureMap": _calls(
        skkernel.FeatureMap(k.Polynomial(3)).fit_transform,
        PolynomialFeatures(3).fit_transform,
        large=50_000,
    ),
    "check_kernel": _calls(
        partial(k.check_kernel, k.Gaussian()), lambda X: np.linalg.eigvalsh(_rbf(X)), large=1_500
    ),
    "Linear-call": _calls(k.Linear(), pairwise.linear_kernel),
    "Polynomial-call": _calls(k.Polynomial(3), partial(pairwise.polynomial_kernel, gamma=1)),
    "Gaussian-call": _calls(k.Gaussian(), _rbf),
    "Gaussian-diag": _calls(k.Gaussian().diag, RBF().diag, large=50_000),
    "Sigmoid-call": _calls(k.Sigmoid(), partial(pairwise.sigmoid_kernel, gamma=1, coef0=0)),
    "Normalized-call": _calls(k.Normalized(k.Linear()), pairwise.cosine_similarity),
    "Laplacian-call": _calls(k.Laplacian(), partial(pairwise.laplacian_kernel, gamma=1)),
    "Chi2-call": _calls(k.Chi2(), pairwise.chi2_kernel, prepare=abs),
    "Intersection-call": _calls(k.Intersection(), lambda X: intersection(X, X), prepare=abs),
    "Tanimoto-call": _calls(k.Tanimoto(), lambda X: tanimoto(X, X), prepare=_bits),
    "Hamming-call": _calls(
        k.Hamming(), lambda X: 1 - pairwise.pairwise_distances(X, metric="hamming"), prepare=np.rint
    ),
}
