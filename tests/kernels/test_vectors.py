"""Values, precision and domains of the kernels on vectors."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.gaussian_process import kernels as sk
from sklearn.metrics import pairwise

from skkernel._runtime._threads import Workers
from skkernel.kernels import (
    Chi2,
    Gaussian,
    Intersection,
    Laplacian,
    Linear,
    MinMax,
    Normalized,
    Polynomial,
    ProfileKernel,
    Sigmoid,
    Tanimoto,
)
from skkernel.kernels._features import dimension, features
from skkernel.kernels._scope import formula_of
from skkernel.kernels._vector import from_name
from tests.common import tiles

X = np.random.default_rng(0).normal(size=(50, 3))


class Exponential(ProfileKernel):
    statistic = "sqeuclidean"

    def profile(self, squared):
        return np.exp(-np.sqrt(squared))


def test_known_values():
    assert Polynomial(degree=2)([[1, 2]], [[3, 1]]) == 36
    assert_array_equal(Polynomial()([[-1, -1], [-1, 1], [1, -1], [1, 1]]), 1 + 8 * np.eye(4))
    assert_array_equal(Normalized(Linear())([[0, 0], [3, 4]]), [[0, 0], [0, 1]])


def test_definitions_are_scikit_learns():
    assert_allclose(Gaussian(2)(X), pairwise.rbf_kernel(X, gamma=1 / 8))
    assert_allclose(Laplacian(2)(X), pairwise.laplacian_kernel(X, gamma=1 / 2))
    assert_allclose(Chi2(0.3)(abs(X)), pairwise.chi2_kernel(abs(X), gamma=0.3))
    assert_allclose(Tanimoto()(X > 0), 1 - cdist(X > 0, X > 0, "jaccard"))


@pytest.mark.parametrize("name", ["linear", "poly", "rbf", "sigmoid"])
@pytest.mark.parametrize(("degree", "gamma", "coef0"), [(3, 0.3, -1), (0, 2, 1), (2, 0, 0.5)])
def test_names_mean_what_they_do_in_svc(name, degree, gamma, coef0):
    expected = {
        "linear": X @ X.T,
        "poly": (gamma * X @ X.T + coef0) ** degree,
        "rbf": np.exp(-gamma * cdist(X, X, "sqeuclidean")),
        "sigmoid": np.tanh(gamma * X @ X.T + coef0),
    }
    assert_allclose(from_name(name, degree, gamma, coef0)(X), expected[name], atol=1e-13)


def test_an_indefinite_polynomial_has_no_map():
    assert dimension(from_name("poly", 2, 1, -1), 2) is None
    assert dimension(from_name("poly", 2, 1, 1), 2) == 6


@pytest.mark.parametrize(
    "kernel",
    [
        sk.RBF(2),
        sk.RBF([1, 2, 3]),
        *[sk.Matern(2, nu=nu) for nu in (0.5, 1.5, 2.5, np.inf, 0.8)],
        sk.RationalQuadratic(2, alpha=0.7),
        sk.DotProduct(2) ** 3,
        2 * sk.ExpSineSquared() + sk.WhiteKernel(),
        sk.ConstantKernel(3),
    ],
    ids=repr,
)
def test_formula_equals_scikit_learns_own_call(kernel):
    tile = tiles(formula_of(kernel, X), X[:20]).matrix(Workers())
    assert_allclose(tile, kernel(X, X[:20]), rtol=1e-11, atol=1e-12)


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("padding", [0, 3000])
@pytest.mark.parametrize("far", [slice(None), slice(25), slice(1)], ids=["all", "half", "one"])
@pytest.mark.parametrize(
    ("kernel", "metric", "rate"),
    [
        (Gaussian(), "sqeuclidean", 0.5),
        (Laplacian(), "cityblock", 1),
        (Exponential(), "euclidean", 1),
    ],
)
def test_offsets_and_far_clusters_cost_no_accuracy(kernel, metric, rate, far, padding, container):
    Z = np.pad(X, [(0, 0), (0, padding)])
    Z[far, 0] += 1e9
    expected = np.exp(-rate * cdist(Z[:, :3], Z[:, :3], metric))
    assert_allclose(kernel(container(Z), container(Z.copy())), expected, rtol=0, atol=1e-10)


@pytest.mark.parametrize("kernel", [Sigmoid(), Normalized(Polynomial(degree=3)), Laplacian(1e3)])
def test_rounding_covers_float32_on_large_values(kernel):
    Z = np.random.default_rng(0).normal(size=(400, 3)) * 100
    formula = formula_of(kernel, Z)
    single = tiles(formula, dtype=np.float32).matrix(Workers())
    assert abs(single - kernel(Z)).max() <= formula.rounding < 0.1


def test_float32_is_refused_where_it_would_overflow_before_normalising():
    assert formula_of(Normalized(Polynomial(degree=12)), 100 * X).rounding == np.inf


@pytest.mark.parametrize(
    "kernel", [Linear(), Gaussian(), Laplacian(), Chi2(), Intersection(), Tanimoto()], ids=repr
)
def test_a_million_sparse_columns_stay_sparse(kernel):
    narrow = sparse.random_array(
        (200, 300), density=0.03, random_state=np.random.default_rng(0)
    ).tocsr()
    wide = sparse.csr_array((narrow.data, narrow.indices * 3000, narrow.indptr), (200, 10**6))
    kernel(wide[:3])  # compiling allocates too
    tracemalloc.start()
    K = kernel(wide)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 50e6
    assert_allclose(K, kernel(narrow.toarray()), atol=1e-13)


@pytest.mark.parametrize("kernel", [Chi2(), Intersection(), Tanimoto()], ids=repr)
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_histograms_are_non_negative(kernel, container):
    for A, B in (X, None), (abs(X), container(X)):
        with pytest.raises(ValueError, match="non-negative"):
            kernel(container(A), B)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Gaussian()([[1, np.nan]]), "NaN"),
        (lambda: Laplacian()(X, X[:, :2]), "2 and 3 features"),
        (lambda: Gaussian([1, 2])(X), "2 length scales"),
        (lambda: Gaussian([1, 2]).diag(X), "2 length scales"),
        (lambda: Chi2().diag(X), "non-negative"),
        (lambda: Laplacian().diag([[np.nan]]), "NaN"),
        (lambda: Gaussian(1e-200)(X), "1e-150"),
        (lambda: Polynomial(degree=400)(X * 10), "not finite"),
        (lambda: Polynomial(degree=400).diag(X * 10), "not finite"),
        (lambda: Tanimoto()([[1e154]]), "overflows"),
        (lambda: Sigmoid()([[1e200, 1e200]], [[1e200, -2e200]]), "not finite"),
        (lambda: features(Normalized(Linear()), X * 1e-170), "underflow"),
        (lambda: Normalized(Sigmoid(coef0=-9))(X), "non-negative"),
        (lambda: type("Wrong", (Exponential,), {"statistic": "cosine"})()(X), "one of 'dot'"),
        (lambda: type("Wrong", (Exponential,), {"profile": lambda *_: 1})()(X), "shape"),
    ],
)
def test_errors(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_distances_that_overflow_are_far():
    assert_array_equal(Gaussian()(X * 1e200), np.eye(len(X)))
    assert not Chi2()(sparse.eye_array(200, 600) * 9, sparse.eye_array(1, 600) * 1e307).any()


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(
    ("in_unit", "reach"),
    [
        (lambda unit: Tanimoto(), 150),
        (lambda unit: MinMax(), 300),
        (lambda unit: Normalized(Linear()), 150),
        (lambda unit: Normalized(Polynomial(6, coef0=0)), 20),
        (lambda unit: Sigmoid(0.01 / unit / unit if unit < 1e155 else -1), 150),
        (lambda unit: Chi2(1 / unit), 60),
        (lambda unit: Gaussian(unit), 150),
        (lambda unit: Laplacian([unit] * 3), 150),
        (lambda unit: Normalized(sk.RBF(unit)), 150),
    ],
)
def test_any_unit_of_the_data_gives_the_same_values_or_an_error(in_unit, reach, container):
    counts = np.array([[0, 0, 0], [1, 0, 2], [5, 4, 3], [4, 5, 3]])
    wanted, refused = in_unit(1.0)(counts), []
    for power in -320, -200, -161, -150, -60, -20, 20, 60, 150, 153.2, 154, 200, 307, 307.1:
        Z = container(counts * (unit := 10.0**power))
        try:
            K = in_unit(unit)(Z, Z.copy())
        except ValueError:
            refused.append(abs(power))
        else:
            assert_allclose(K, wanted, atol=1e-12, err_msg=f"in units of {unit}")
    assert min(refused) > reach
