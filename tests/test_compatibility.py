"""The table of docs/compatibility.md: each kind of kernel in each tool, accepted or refused."""

import io
import pickle

import joblib
import numpy as np
import pandas as pd
import pytest
import skops.io
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.calibration import CalibratedClassifierCV
from sklearn.decomposition import KernelPCA
from sklearn.ensemble import BaggingClassifier
from sklearn.gaussian_process import GaussianProcessClassifier, GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, DotProduct
from sklearn.kernel_ridge import KernelRidge
from sklearn.model_selection import GridSearchCV
from sklearn.multiclass import OneVsOneClassifier, OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC, SVR

from skkernel import DualSVC
from skkernel import kernels as k
from tests.common import table, table_kernel


class Cauchy(k.ProfileKernel):
    statistic = "sqeuclidean"

    def __init__(self, scale=1.0, scale_bounds=(1e-5, 1e5)):
        self.scale = scale
        self.scale_bounds = scale_bounds

    def profile(self, squared):
        return 1 / (1 + squared / self.scale**2)


N, TRAIN = 40, 30
COLUMNS, Y = table(N)
random = np.random.default_rng(0)
NUMBERS = random.random((N, 4)) + 0.3 * Y[:, None]
CODES = random.integers(0, 3, (N, 5)) + Y[:, None]
FRAME = pd.DataFrame(NUMBERS, columns=list("abcd"))
TABLE = pd.DataFrame(COLUMNS)

# The columns of the manual's table, each with the kernels and samples that stand for it.
KINDS = {
    "numbers": {
        "dot product": (k.Polynomial(), NUMBERS),
        "distance": (k.Gaussian(), FRAME),
        "histogram": (k.Chi2(), NUMBERS),
        "fingerprint": (k.MinMax(), CODES),
        "own": (Cauchy(), NUMBERS),
        "composite": (k.Normalized(k.Linear()) ** 2 + 0.5 * k.Laplacian() * RBF(), NUMBERS),
        "weighted sum": (k.WeightedSum([("a", k.Tanimoto()), ("b", k.Intersection())]), NUMBERS),
        "codes": (k.Hamming(), CODES),
        "positions": (k.Columns(k.Gaussian(), [0, 1]) + k.Columns(k.Linear(), [3]), NUMBERS),
    },
    "sparse": {"sparse": (k.Gaussian(), sparse.csr_array(NUMBERS * (NUMBERS > 0.6)))},
    "strings": {
        "spectrum": (k.Normalized(k.Spectrum(2)), COLUMNS["note"]),
        "mismatch": (k.Normalized(k.Mismatch()), COLUMNS["note"]),
        "subsequence": (k.Subsequence(2), COLUMNS["note"]),
        "aligned": (k.WeightedDegree(), [note[:6] for note in COLUMNS["note"]]),
    },
    "text columns": {
        "categories": (k.Hamming(), pd.DataFrame(np.array(list("wxyz"))[CODES])),
        "mixed positions": (k.Columns(k.Gaussian(), [0]) + k.Columns(k.Spectrum(), 2), TABLE),
    },
    "names": {
        "named numbers": (k.Columns(k.Gaussian(), ["c", "a"]), FRAME),
        "mixed table": (table_kernel(), TABLE),
    },
}


NUMERIC = ["numbers", "sparse"]
UNNAMED = ["numbers", "strings", "text columns"]


def machine(kernel):
    return DualSVC(kernel=kernel, tol=1e-8)


# The table's rows: how to build a tool around a kernel, the method to compare, and what it accepts.
TOOLS = {
    "GridSearchCV": (
        lambda K: GridSearchCV(make_pipeline(machine(K)), {"dualsvc__C": [0.01, 10]}, cv=2),
        "decision_function",
        KINDS,
    ),
    "Calibrated": (lambda K: CalibratedClassifierCV(machine(K), cv=2), "predict_proba", KINDS),
    "OneVsRest": (lambda K: OneVsRestClassifier(machine(K)), "decision_function", KINDS),
    "OneVsOne": (lambda K: OneVsOneClassifier(machine(K)), "decision_function", NUMERIC),
    "Bagging": (
        lambda K: BaggingClassifier(machine(K), 2, random_state=0),
        "predict_proba",
        [*NUMERIC, "text columns"],
    ),
    "SVC": (lambda K: SVC(kernel=K, tol=1e-8), "decision_function", KINDS),
    "SVR": (lambda K: SVR(kernel=K, tol=1e-8), "predict", KINDS),
    "KernelRidge": (lambda K: KernelRidge(kernel=K), "predict", NUMERIC),
    "KernelPCA": (lambda K: KernelPCA(2, kernel=K), "transform", NUMERIC),
    "GPC": (lambda K: GaussianProcessClassifier(K, optimizer=None), "predict_proba", UNNAMED),
    "GPR": (lambda K: GaussianProcessRegressor(K, alpha=0.1, optimizer=None), "predict", UNNAMED),
}


def cases(kinds):
    chosen = {name: (kind, *case) for kind in kinds for name, case in KINDS[kind].items()}
    return pytest.mark.parametrize(("kind", "kernel", "X"), chosen.values(), ids=list(chosen))


def factor(kernel, X):
    """Vectors whose dot products are the kernel's values."""
    eigenvalues, vectors = np.linalg.eigh(kernel(X))
    return vectors * np.sqrt(np.maximum(eigenvalues, 0))


def held_out(model, X, method):
    return getattr(model.fit(X[:TRAIN], Y[:TRAIN]), method)(X[TRAIN:])


@cases(KINDS)
@pytest.mark.parametrize("tool", TOOLS)
def test_a_tool_gives_the_right_values_or_refuses(tool, kind, kernel, X):
    build, method, accepted = TOOLS[tool]
    if kind in accepted:
        wanted = held_out(build(DotProduct(0, "fixed")), factor(kernel, X), method)
        assert_allclose(held_out(build(kernel), X, method), wanted, atol=1e-4)
    else:
        reasons = "could not convert|Expected 2D|must be a frame|dense data is required"
        with pytest.raises((TypeError, ValueError), match=reasons):
            held_out(build(kernel), X, method)


@cases(["strings", "text columns", "names"])
@pytest.mark.parametrize("tool", ["KernelRidge", "KernelPCA"])
def test_a_tool_that_refuses_a_kernel_takes_its_matrix(tool, kind, kernel, X):
    build, method, _ = TOOLS[tool]
    K = np.vstack([kernel(X[:TRAIN]), kernel(X[TRAIN:], X[:TRAIN])])
    wanted = held_out(build("linear"), factor(kernel, X), method)
    assert_allclose(held_out(build("precomputed"), K, method), wanted, atol=1e-6)


@pytest.mark.filterwarnings("ignore:The optimal value found")
@cases(UNNAMED)
def test_a_gaussian_process_tunes_theta(kind, kernel, X):
    model = GaussianProcessRegressor(0.01 * kernel, alpha=0.1).fit(X[:12], Y[:12])
    assert model.log_marginal_likelihood() > model.log_marginal_likelihood(model.kernel.theta)


@cases(KINDS)
def test_a_model_survives_saving(kind, kernel, X):
    model, file = DualSVC(kernel=kernel), io.BytesIO()
    wanted = held_out(model, X, "decision_function")
    joblib.dump(model, file)
    saved = skops.io.dumps(model)
    for copy in (
        pickle.loads(pickle.dumps(model)),
        joblib.load(io.BytesIO(file.getvalue())),
        skops.io.loads(saved, trusted=skops.io.get_untrusted_types(data=saved)),
    ):
        assert_array_equal(copy.decision_function(X[TRAIN:]), wanted)
