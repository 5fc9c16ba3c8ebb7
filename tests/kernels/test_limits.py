"""Long sums, deep nesting, high degrees, and kernels that are only nearly symmetric."""

import functools
import operator
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.gaussian_process import kernels as sk

from skkernel import DualSVC, DualSVCCV, DualSVR
from skkernel.kernels import Columns, Gaussian, Linear, Normalized, Polynomial, WeightedSum
from tests.common import bell, clouds, values

X, y = clouds(150)
SIGMAS = np.geomspace(0.5, 5, 1000)


@pytest.mark.parametrize(
    "make",
    [
        lambda: sum(Gaussian(sigma) for sigma in SIGMAS),
        lambda: sum(1.0 * Columns(Gaussian(sigma), [0, 1, 2]) for sigma in SIGMAS),
        lambda: WeightedSum([(f"k{i}", Gaussian(sigma)) for i, sigma in enumerate(SIGMAS)]),
        lambda: functools.reduce(operator.add, map(sk.RBF, SIGMAS)),
    ],
)
def test_a_sum_of_a_thousand_kernels(make):
    K, kernel = sum(bell(X, X) ** (2 / sigma**2) for sigma in SIGMAS), make()
    wanted = DualSVC(kernel="precomputed", C=1e-3, tol=1e-6).fit(K, y).decision_function(K)
    model = DualSVC(kernel=kernel, C=1e-3, tol=1e-6).fit(X, y)
    if type(kernel) is not sk.Sum:  # scikit-learn cannot copy its own long sums
        model = pickle.loads(pickle.dumps(model))
        assert_allclose(clone(kernel)(X), K, rtol=1e-10)
    assert_allclose(model.decision_function(X), wanted, atol=1e-4)


def test_regrouping_keeps_the_order_of_theta():
    kernel = functools.reduce(operator.add, map(Gaussian, SIGMAS[:200]))
    assert_allclose(np.exp(kernel.theta), SIGMAS[:200])


def test_nesting_is_limited():
    kernel = Polynomial()
    for _ in range(32):
        kernel = Normalized(kernel)
    kernel.theta = kernel.theta
    assert_allclose(kernel(X), Normalized(Polynomial())(X), atol=1e-13)
    with pytest.raises(ValueError, match="nested 32 levels"):
        DualSVC(kernel=Normalized(kernel)).fit(X, y)
    for _ in range(2000):
        kernel = (kernel + 1) * 0.5
    with pytest.raises(ValueError, match="nested 32 levels"):
        DualSVC(kernel=kernel).fit(X, y)


@pytest.mark.parametrize(
    "attempt",
    [
        lambda: DualSVC(kernel="poly", degree=1001).fit(X, y),
        lambda: Polynomial(10**9),
        lambda: Linear() ** 10**9,
        lambda: DualSVR(kernel=sk.DotProduct() ** 1e12).fit(X, y),
    ],
)
def test_the_degree_is_limited(attempt):
    with pytest.raises(ValueError, match="1000"):
        attempt()


@pytest.mark.parametrize("n", [60, 700])
@pytest.mark.parametrize(
    "make", [DualSVC, DualSVR, functools.partial(DualSVCCV, Cs=[1], cv=2)], ids=["svc", "svr", "cv"]
)
def test_a_kernel_that_is_estimated_by_sampling(make, n):
    Z, labels, draws = *clouds(n), np.random.default_rng(0)

    def sampled(A, B):
        return draws.binomial(100_000, bell(A, B)) / 100_000

    got, wanted = (values(make(kernel=k).fit(Z, labels), Z) for k in (sampled, bell))
    assert np.corrcoef(got, wanted)[0, 1] > 0.99
    with pytest.raises(ValueError, match="needs a cache_size"):
        make(kernel=sampled, cache_size=0.005).fit(Z, labels)


@pytest.mark.parametrize("solver", ["cvxopt", "smo"])
def test_the_certificate_of_a_rounded_matrix_is_that_of_its_predictions(solver):
    K = bell(X, X) + 0.1 * np.eye(150) + 5e-5 * np.random.default_rng(0).normal(size=(150, 150))
    model = DualSVC(kernel="precomputed", C=10, solver=solver, tol=1e-6).fit(K, y)
    free = (model.alpha_ > 0) & (model.alpha_ < 10)
    assert_allclose(model.decision_function(K)[free], 2 * y[free] - 1, atol=1e-6)


def test_kernels_ignore_the_callers_error_settings():
    kernel = Normalized(Gaussian(0.01) + Polynomial())
    wanted = kernel(X, eval_gradient=True)
    with np.errstate(all="raise"):
        assert_array_equal(kernel(X, eval_gradient=True)[1], wanted[1])
        assert_allclose(kernel(X[:5], X), wanted[0][:5])
        assert_array_equal(kernel.diag(X), 1)
