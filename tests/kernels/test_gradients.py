"""Gradients in theta: by recorded profiles and the chain rule, and by the traced formula."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.gaussian_process import kernels as sk

from skkernel.kernels import (
    Columns,
    Gaussian,
    Laplacian,
    Linear,
    Normalized,
    Polynomial,
    ProfileKernel,
    Sigmoid,
    Subsequence,
    WeightedSum,
    _base,
    _recording,
)

MANY = np.random.default_rng(0).normal(size=(150, 3))  # enough for the fused loop
X = MANY[:30]
SQUARED, SCALES = cdist(X, X, "sqeuclidean"), np.array([1.0, 2.0, 5.0])


def own(function, scale=2.0, power=1.5, power_bounds="fixed"):
    class Own(ProfileKernel):
        statistic = "sqeuclidean"

        def __init__(self, scale, power, scale_bounds=(1e-5, 1e5), power_bounds="fixed"):
            self.scale, self.scale_bounds = scale, scale_bounds
            self.power, self.power_bounds = power, power_bounds

        def profile(self, squared):
            return function(squared, self.scale, self.power)

    return Own(scale, power, power_bounds=power_bounds)


def rational(d, scale, power):
    return (1 + 0.3 * d / scale**2) ** -power


def in_place(d, scale, power):
    d *= -power
    d /= scale
    return np.exp(d.copy(), out=d)


def assert_matches_differences(kernel, samples):
    K, gradient = kernel(samples, eval_gradient=True)
    assert_allclose(K, kernel(samples), atol=1e-12)
    assert gradient.shape == (*K.shape, kernel.n_dims)
    for k, step in enumerate(1e-6 * np.eye(kernel.n_dims)):
        up, down = (kernel.clone_with_theta(kernel.theta + s)(samples) for s in (step, -step))
        assert_allclose(gradient[..., k], (up - down) / 2e-6, atol=1e-7)


@pytest.mark.parametrize(
    "kernel",
    [
        own(rational),
        own(rational, SCALES, power=np.float32(0.7)),
        own(rational, 3, power_bounds=(0.1, 10)),
        own(in_place, list(SCALES)),
        WeightedSum([("a", Linear()), ("b", own(rational)), ("c", Gaussian())], [2, 3, 0]),
        own(lambda d, scale, power: np.exp(-np.sqrt(d / scale)), SCALES),  # infinitely steep at 0
        WeightedSum([("a", 2 * Gaussian(SCALES)), ("b", Laplacian() ** 2)], [2, 3], "fixed"),
        Normalized(Polynomial(3, 0.5) + 2 * Gaussian(SCALES)),
        WeightedSum([("a", Sigmoid(0.2, -1)), ("b", Columns(Laplacian([1, 2]), [0, 2]))]),
        WeightedSum([("a", Gaussian(2, "fixed") + 0 * Linear())], weights=[2]),
    ],
    ids=lambda kernel: repr(kernel)[:30],
)
def test_both_ways_are_analytic(kernel, monkeypatch):
    monkeypatch.setattr(_base.BaseKernel, "_differences", None)
    with monkeypatch.context() as patch:
        patch.setattr(_base, "dual_formula_of", None)
        assert_matches_differences(kernel, X)
        assert_matches_differences(kernel, pd.DataFrame(X))
    assert_matches_differences(kernel, sparse.csr_array(X))
    monkeypatch.setattr(type(kernel), "_quick_gradient", lambda *_: None)
    for samples in X, MANY:
        assert_matches_differences(kernel, samples)


@pytest.mark.parametrize(
    ("kernel", "samples"),
    [
        (own(rational, SCALES, power_bounds=(0.1, 10)), X),
        (own(lambda d, scale, power: np.exp(-d / scale) + d, SCALES), X),
        (own(lambda d, scale, power: np.exp(-d / (scale * SCALES))), X),
        (own(lambda d, scale, power: np.exp(-np.sqrt(d) / scale), SCALES), X),
        (WeightedSum([("a", Gaussian(0.01) ** 0)]), X),
        (own(lambda d, scale, power: np.cos(d / scale)), X),
        (Normalized(Polynomial(coef0=0)), np.vstack([X, [0, 0, 0]])),
        (WeightedSum([("a", sk.RBF()), ("b", Gaussian())]), sparse.csr_array(X)),
        (WeightedSum([("a", 2 * sk.RBF(SCALES)), ("b", Laplacian() ** 2)], [2, 3], "fixed"), MANY),
        (Normalized(sk.Matern(SCALES, nu=0.5) * sk.RationalQuadratic() + sk.DotProduct() ** 2), X),
        (WeightedSum([("a", sk.RBF(SCALES))]), X + 1e9),
        (WeightedSum([("a", np.inner), ("b", Gaussian())]), X),
    ],
)
def test_other_kernels_take_the_general_way(kernel, samples, monkeypatch):
    monkeypatch.setattr(_base.BaseKernel, "_differences", None)
    assert_matches_differences(kernel, samples)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (Gaussian(0.7), sk.RBF(0.7)),
        (Gaussian([1, 2, 3]), sk.RBF([1, 2, 3])),
        (Normalized(Gaussian(2) * sk.Matern(3)), sk.RBF(2) * sk.Matern(3)),
        (WeightedSum([("a", Gaussian(2))], [3]), sk.RBF(2) * 3.0),
    ],
)
def test_gradient_equals_scikit_learns(ours, theirs):
    assert_allclose(ours(X, eval_gradient=True)[1], theirs(X, eval_gradient=True)[1], atol=1e-10)


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.float32, object])
def test_scikit_learns_kernels_inside_ours_compute_in_float64(dtype):
    counts = (50 * abs(X)).round().astype(dtype)
    K, gradient = Columns(sk.DotProduct(2), [0, 1])(counts, eval_gradient=True)
    chosen = counts[:, :2].astype(float)
    assert_array_equal(K, 4 + chosen @ chosen.T, strict=True)
    assert_allclose(gradient, 8)


def test_gradient_in_closed_form():
    dot = X @ X.T
    slope = 3 * (2 + dot / 2) ** 2
    gradient = Polynomial(3, gamma=0.5, coef0=2)(X, eval_gradient=True)[1]
    assert_allclose(gradient, np.dstack([2 * slope, dot / 2 * slope]), atol=1e-8)
    # At its upper limit. The kernel is decay ** 5.
    gradient = Subsequence(k=2, decay=1)(["ab", "axb"], eval_gradient=True)[1]
    assert_allclose(gradient[0, 1], 5)
    with pytest.raises(ValueError, match="Y is None"):
        Gaussian()(X, X, eval_gradient=True)


def test_a_vector_may_divide_the_distance_twice():
    kernel = own(lambda d, scale, power: np.tanh(d / scale / scale), SCALES)
    for samples in X, sparse.csr_array(X):
        assert_matches_differences(kernel, samples)


def test_a_cutoff_on_the_plain_distance_is_not_scaled():
    kernel = own(lambda d, scale, power: np.where(d > 1e5, 0, np.exp(-d / scale)), 1e6 * SCALES)
    K = kernel(200 * X, eval_gradient=True)[0]
    assert_array_equal(K == 0, 200**2 * SQUARED > 1e5)


def test_a_profile_is_never_stale():
    def profile(d, scale, power):
        return world["function"](-world["rate"] * d / scale)

    kernel, compiled = own(profile), len(_recording._loops)
    for function, rate in (np.exp, 1), (np.exp, 2.5), (np.tanh, 2.5), (np.exp, 3):
        world = {"function": function, "rate": rate}
        assert_allclose(kernel(X, eval_gradient=True)[0], function(-rate * SQUARED / 2), atol=1e-14)
    assert len(_recording._loops) == compiled + 2  # one for each function, whatever the rate


def test_a_profile_that_looks_at_types_is_not_trusted_by_chance():
    kernel = own(lambda d, scale, power: np.exp(-d / (scale if np.isscalar(scale) else 1)))
    for kernel.scale in 1.0, 2.0:
        assert_allclose(kernel(X, eval_gradient=True)[0], np.exp(-SQUARED / kernel.scale))


def test_what_a_profile_does_only_to_arrays_is_never_stale():
    def profile(d, scale, power):
        return np.exp(-d / scale) * (gain if isinstance(d, np.ndarray) else 1)

    kernel = own(profile)
    for gain in 1, 2:
        assert_allclose(kernel(X, eval_gradient=True)[0], gain * np.exp(-SQUARED / 2))
