"""The memory of a fit stays within `cache_size`, and follows the entries of sparse data."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from threadpoolctl import threadpool_limits

from skkernel import DualSVC, DualSVCCV
from skkernel.kernels import Laplacian, Linear, Polynomial
from tests.common import bell, clouds, with_peak_megabytes

pytestmark = pytest.mark.filterwarnings("ignore:The best .* edge of the grid")


def peak_megabytes(model, X, y):
    with threadpool_limits(2):  # each thread has tiles of its own
        return with_peak_megabytes(model.fit, X, y)[1]


@pytest.mark.parametrize(
    "model",
    [DualSVC(kernel=Laplacian(40)), DualSVCCV(kernel=Laplacian(40), Cs=[1], cv=2)],
    ids=["fit", "search"],
)
def test_cache_size_is_a_ceiling(model):
    """The matrix would take 69 MB. Tiles and samples take some besides the cache."""
    X, y = clouds(3000, width=40)
    wanted = model.fit(X, y).decision_function(X[:50])
    assert peak_megabytes(model.set_params(cache_size=8), X, y) < 8 + 16
    assert_allclose(model.decision_function(X[:50]), wanted, atol=5e-3)


def test_a_dense_qp_that_does_not_fit_is_refused_before_any_work():
    entries = []

    def kernel(A, B):
        entries.append(len(A) * len(B))
        return bell(A, B)

    with pytest.raises(ValueError, match=r"needs 572 MB.*solver='smo'"):
        DualSVC(kernel=kernel, solver="cvxopt", cache_size=100).fit(*clouds(5000))
    assert sum(entries) < 5000**2 / 100


def test_sparse_features_stay_within_the_cache():
    X = sparse.random_array((20_000, 400), density=0.01, format="csr", random_state=0)
    y = X @ np.cos(np.arange(400)) > 0  # as a dense matrix, X takes 61 MB
    DualSVC(kernel="linear").fit(X[:999], y[:999])  # compiles, which takes memory too
    assert peak_megabytes(DualSVC(kernel="linear", cache_size=10), X, y) < 30


def test_polynomial_features_stay_within_the_cache():
    X, y = clouds(30_000, width=13)  # its 105 features take 24 MB, and a QP has copies
    X[:, 0] += 6 * y
    model = DualSVC(kernel=Polynomial(), cache_size=10).fit(X[:999], y[:999])
    assert peak_megabytes(model, X, y) < 30


@pytest.mark.parametrize("kernel", ["linear", "rbf", 2 * Linear() + 1, Laplacian(20)], ids=str)
def test_empty_columns_cost_nothing(kernel):
    narrow = sparse.random_array((600, 200), density=0.05, format="csr", random_state=0)
    narrow = sparse.hstack([np.full((600, 1), 3.0), narrow], format="csr")
    wide = sparse.csr_array((narrow.data, narrow.indices * 2**20, narrow.indptr), (600, 2**28))
    y = narrow @ np.cos(np.arange(201)) > 3
    gamma = {"gamma": 0.1} if kernel == "rbf" else {}  # the default depends on the width
    model = DualSVC(kernel=kernel, tol=1e-6, **gamma)
    wanted = model.fit(narrow[:20], y[:20]).decision_function(narrow)

    def small_and_large_fits():
        assert_allclose(model.fit(wide[:20], y[:20]).decision_function(wide), wanted, atol=1e-5)
        assert np.isfinite(model.fit(wide, y).intercept_).all()

    assert with_peak_megabytes(small_and_large_fits)[1] < 64
    assert len(pickle.dumps(model)) < 2**20
