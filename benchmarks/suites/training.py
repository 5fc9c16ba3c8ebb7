"""Single models on the named workloads: fits, predictions, probabilities, solvers and threads."""

from dataclasses import replace

import cvxopt
import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.gaussian_process.kernels import RBF, DotProduct, Matern, RationalQuadratic
from sklearn.metrics import log_loss
from threadpoolctl import threadpool_limits

from benchmarks.check import named_kernel
from benchmarks.data import GROUPS, WORKLOADS
from benchmarks.measure import LIBSVM, Contest, contenders, libsvm
from benchmarks.results import OURS
from skkernel import DualSVC
from skkernel.kernels import Gaussian, Polynomial


def fit(name, source):
    workload = WORKLOADS[name]
    group = next(group for group, members in GROUPS.items() if name in members)
    X, y, X_test, _ = workload.load(source)
    contest = Contest(name, contenders(workload.machine, **workload.params), X, y)
    yield contest.fit_row("Fit", group)
    target = None if group == "small" else "batch"
    for method in "predict", "decision_function":
        if hasattr(contest.models[OURS], method):
            yield contest.method_row(f"Batch {method}", method, X_test, target)
    yield contest.method_row("Predict one row", "predict", X_test[:1], "row", (OURS, LIBSVM))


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
    target = "composite" if name == "gaussian+polynomial" else None
    yield contest.fit_row("Fit with a kernel object, 10,000 rows of ijcnn", target, theirs)
    yield contest.method_row("Predict with a kernel object", "predict", X_test, target)


def probability(name, source):
    X, y, X_test, y_test = WORKLOADS[name].load(source)
    if y_test is None:
        n = len(y) * 9 // 10
        X, y, X_test, y_test = X[:n], y[:n], X[n:], y[n:]
    params = WORKLOADS[name].params | {"probability": True, "random_state": 0}
    contest = Contest(name, {OURS: DualSVC(**params), LIBSVM: libsvm(**params)}, X, y)
    losses = {
        f"{who} log-loss": log_loss(y_test, model.predict_proba(X_test), labels=model.classes_)
        for who, model in contest.models.items()
    }
    facts = {"Rows": len(y), "Held out": len(y_test)} | losses
    yield contest.fit_row("Fit with probability=True", "probability", **facts)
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


def threads(name, source):
    workload = WORKLOADS[name]
    X, y, *_ = workload.load(source)
    models = {OURS: contenders(workload.machine, **workload.params)[OURS]}
    with threadpool_limits(1):
        one = Contest(name, models, X, y)
    with threadpool_limits(2):
        two = Contest(name, models, X, y)
    two.enter("One thread", one)
    yield two.fit_row("Fit on two threads", "threads")


FIT = dict.fromkeys(WORKLOADS, fit)
COMPOSITE = dict.fromkeys(OBJECTS, composite)
PROBABILITY = dict.fromkeys(["letter", "ijcnn"], probability)
QP = dict.fromkeys(["a9a", "codrna", "ijcnn"], qp)
LARGE = "a9a a9a-C100 w8a codrna ijcnn skin fashion-odd-even letter fashion a9a-csr california"
THREADS = dict.fromkeys(LARGE.split(), threads)
