"""Single models on the named workloads: fits, predictions, probabilities and solvers."""

from dataclasses import replace
from functools import partial

import cvxopt
import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, is_classifier
from sklearn.gaussian_process.kernels import RBF, DotProduct, Matern, RationalQuadratic
from sklearn.metrics import log_loss

from benchmarks.check import named_kernel, wrong_labels
from benchmarks.data import GROUPS, WORKLOADS, small_classes
from benchmarks.measure import (
    LIBSVM,
    ONEDAL,
    ONEDAL32,
    Contest,
    contenders,
    libsvm,
    libsvm_holding,
)
from benchmarks.results import LARGE, OURS
from skkernel import DualSVC
from skkernel.kernels import Gaussian, Polynomial

PROBABILITIES = {"probability": True, "random_state": 0}


def _labels_row(contest, table, X, target=None):
    row = contest.method_row(table, "predict", X, target)
    if wrong := wrong_labels(contest.models[OURS], X):
        row.error = f"{wrong} labels are not those of the float64 decision values"
    return row


def fit(name, source):
    """A fit and its predictions. oneDAL is never stopped, since it may still predict fastest."""
    workload = WORKLOADS[name]
    group = next(group for group, members in GROUPS.items() if name in members)
    X, y, X_test, _ = workload.load(source)
    models = contenders(workload.machine, **workload.params)
    multiclass = is_classifier(models[OURS]) and len(np.unique(y)) > 2
    if source.without and len(y) > LARGE and not multiclass:
        models[source.without] = "left out"
    contest = Contest(name, models, X, y, stoppable=() if group in ("small", "tiny") else [LIBSVM])
    yield contest.fit_row("Fit", group)
    if LIBSVM in contest.stopped:
        contest.models[LIBSVM] = libsvm_holding(contest.models[ONEDAL], models[LIBSVM], X, y)
    method, in_float64 = "predict", (OURS, LIBSVM, ONEDAL)
    if workload.machine != "SVR":
        method = "decision_function"
        yield _labels_row(contest, "Batch predict", X_test, "labels")
    table = "Batch decision_function and regression"
    yield contest.method_row(table, method, X_test, "values", in_float64)
    yield contest.method_row("Predict one row", "predict", X_test[:1], "row", (OURS, LIBSVM))


def tiny_probability(workload, name, source):
    X, y, *_ = workload.load(source)
    models = contenders(**workload.params, **PROBABILITIES)
    yield Contest(name, models, X, y).fit_row("Fit", "tiny")


def many_classes(classes, fewest, most, params, name, source):
    classes = max(3, source.limit(classes * most) // most)  # a cap on the rows drops classes
    X, y = small_classes(classes, fewest, most)
    contest = Contest(name, contenders(**params), X, y, stoppable=(ONEDAL, ONEDAL32))
    yield contest.fit_row("Fit", "tiny")
    if not params:
        yield _labels_row(contest, "Predict 500 rows among many classes", X[:500])


# (1 + 0.1 x·z)² = 0.01 (10 + x·z)²
SUM = 0.5 * RBF(2) + 0.01 * DotProduct(10**0.5) ** 2
# Our kernel, and the peer's.
OBJECTS = {
    "gaussian+polynomial": (0.5 * Gaussian(2) + Polynomial(2, gamma=0.1), SUM),
    "RBF+DotProduct": (SUM, SUM),
    "RBF": (RBF(2), RBF(2)),
    "DotProduct": (DotProduct(), DotProduct()),
    "Matern": (Matern(2), Matern(2)),
    "RationalQuadratic": (RationalQuadratic(2), RationalQuadratic(2)),
}


def composite(name, source):
    ours, theirs = OBJECTS[name]
    X, y, X_test, _ = replace(WORKLOADS["ijcnn"], rows=10_000).load(source)
    contest = Contest(name, {OURS: DualSVC(kernel=ours), LIBSVM: libsvm(kernel=theirs)}, X, y)
    yield contest.fit_row("Fit with a kernel object, 10,000 rows of ijcnn", kernel=theirs)
    yield contest.method_row("Predict with a kernel object", "predict", X_test)


def probability(name, source):
    X, y, X_test, y_test = WORKLOADS[name].load(source)
    if y_test is None:
        n = len(y) * 9 // 10
        X, y, X_test, y_test = X[:n], y[:n], X[n:], y[n:]
    params = WORKLOADS[name].params | PROBABILITIES
    contest = Contest(name, {OURS: DualSVC(**params), LIBSVM: libsvm(**params)}, X, y)
    losses = {
        f"{who} log-loss": log_loss(y_test, model.predict_proba(X_test), labels=model.classes_)
        for who, model in contest.models.items()
    }
    facts = {"Rows": len(y), "Held out": len(y_test)} | losses
    yield contest.fit_row("Fit with probability=True", **facts)
    yield contest.method_row("Batch predict_proba", "predict_proba", X_test)


class DenseQP(ClassifierMixin, BaseEstimator):
    """The usual recipe: the bounds as a dense matrix, and multipliers cut at 1e-5."""

    def __init__(self, C, gamma):
        self.C, self.gamma = C, gamma

    def fit(self, X, y):
        self.classes_, codes = np.unique(y, return_inverse=True)
        n, sign = len(y), 2.0 * codes - 1
        P = np.outer(sign, sign) * named_kernel(X, gamma=self.gamma)(X, X)
        G, h = np.vstack([-np.eye(n), np.eye(n)]), np.repeat([0.0, self.C], n)
        problem = map(cvxopt.matrix, (P, -np.ones(n), G, h, sign[None], 0.0))
        alpha = np.ravel(cvxopt.solvers.qp(*problem, options={"show_progress": False})["x"])
        self.support_ = (alpha > 1e-5).nonzero()[0]
        self.dual_coef_ = (sign * alpha)[None, self.support_]
        return self


def qp(name, source):
    X, y, *_ = replace(WORKLOADS[name], rows=1000).load(source)
    params = WORKLOADS[name].params
    models = {OURS: DualSVC(solver="cvxopt", **params), "Dense QP": DenseQP(**params)}
    yield Contest(name, models, X, y).fit_row('Fit with solver="cvxopt", 1,000 rows', "qp")


# How many classes, and the fewest and the most rows in each.
CLASSES = {
    "100-classes-of-5": (100, 5, 5),
    "100-classes-of-30": (100, 30, 30),
    "300-classes-of-5": (300, 5, 5),
    "300-classes-of-5-to-30": (300, 5, 30),
}
FIT = {
    **dict.fromkeys(WORKLOADS, fit),
    **{f"{name}-proba": partial(tiny_probability, tiny) for name, tiny in GROUPS["tiny"].items()},
    **{name: partial(many_classes, *shape, {}) for name, shape in CLASSES.items()},
    **{
        f"{name}-proba": partial(many_classes, *shape, PROBABILITIES)
        for name, shape in CLASSES.items()
    },
}
COMPOSITE = dict.fromkeys(OBJECTS, composite)
PROBABILITY = dict.fromkeys(["letter", "ijcnn"], probability)
QP = dict.fromkeys(["a9a", "codrna", "ijcnn"], qp)
