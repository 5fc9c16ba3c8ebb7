"""Small data sets, and ways to look at any of the five machines alike."""

import tracemalloc

import numpy as np
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.base import is_classifier, is_regressor

from skkernel import DualNuSVC, DualNuSVR, DualOneClassSVM, DualSVC, DualSVR
from skkernel._pairwise._tiles import Tiles
from skkernel.kernels import Columns, Gaussian, Hamming, Normalized, Spectrum

MACHINES = [DualSVC, DualNuSVC, DualSVR, DualNuSVR, DualOneClassSVM]
SOLVERS = ["cvxopt", "smo"]


def clouds(n=60, classes=2, width=3, seed=0):
    """Overlapping Gaussian clouds of equal size, in random order."""
    random = np.random.default_rng(seed)
    y = random.permutation(n) % classes
    return random.normal(size=(n, width)) + 1.2 * np.eye(classes, width)[y], y


def problem(model, n=60, classes=2, seed=0):
    """Samples, and targets of the kind that the model learns."""
    X, y = clouds(n, classes, seed=seed)
    return X, y + np.sin(2 * X[:, 2]) if is_regressor(model) else y


def values(model, X):
    return model.predict(X) if is_regressor(model) else model.decision_function(X)


def dense(matrix):
    return matrix.toarray() if sparse.issparse(matrix) else matrix


def coefficients(model):
    """`dual_coef_`, with a column for each training row."""
    table = np.zeros((model.dual_coef_.shape[0], model.shape_fit_[0]))
    table[:, model.support_] = dense(model.dual_coef_)
    return table


def exact(machine, **arguments):
    """A machine that solves tightly, and shows each pair of classes."""
    model = machine(**{"tol": 1e-8} | arguments)
    return model.set_params(decision_function_shape="ovo") if is_classifier(model) else model


def bell(A, B):
    """The kernel that gamma=0.25 stands for."""
    return np.exp(-0.25 * cdist(A, B, "sqeuclidean"))


def words(n=40, seed=0):
    """Strings of two classes that favour different letters."""
    random, y = np.random.default_rng(seed), np.arange(n) % 2
    odds = [[0.4, 0.3, 0.2, 0.1], [0.1, 0.2, 0.3, 0.4]]
    return ["".join(random.choice(list("acgt"), 6 + i % 9, p=odds[y[i]])) for i in range(n)], y


def table(n=40, seed=0):
    """The columns of a frame with numbers, categories and text, and its classes."""
    random, (notes, y) = np.random.default_rng(seed), words(n, seed)
    city = random.choice(["Oslo", "Lima", "Pune"], n).tolist()
    return {"age": random.normal(y), "city": city, "note": notes}, y


def table_kernel():
    numbers = Columns(Gaussian(), ["age"]) * Columns(Hamming(), ["city"])
    return numbers + Columns(Normalized(Spectrum(2)), "note")


def with_peak_megabytes(function, *arguments):
    """The result of a call, and the most memory that Python and NumPy took for it."""
    tracemalloc.start()
    try:
        return function(*arguments), tracemalloc.get_traced_memory()[1] / 2**20
    finally:
        tracemalloc.stop()


def tiles(formula, Y=None, dtype=np.float64):
    """The tile loop between a formula's reference samples and Y, or themselves."""
    right = formula.samples if Y is None else formula.embed(Y)
    return Tiles.of(formula, formula.samples.astype(dtype), right.astype(dtype))
