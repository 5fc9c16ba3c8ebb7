"""Tracing users' profiles, their derivatives, and scales for each feature."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse, special
from scipy.spatial.distance import cdist
from sklearn.metrics.pairwise import chi2_kernel

from skkernel import DualSVC
from skkernel._runtime._threads import Workers
from skkernel.kernels import (
    Chi2,
    Gaussian,
    Laplacian,
    ProfileKernel,
)
from skkernel.kernels._scope import formula_of
from tests.common import tiles

X = np.random.default_rng(0).normal(size=(150, 3))
SQUARED, SCALES = cdist(X, X, "sqeuclidean"), np.array([1.0, 2.0, 5.0])


def make(function, statistic="sqeuclidean", scale=2.0):
    class Own(ProfileKernel):
        def __init__(self, scale=1.0, scale_bounds=(1e-5, 1e5)):
            self.scale, self.scale_bounds = scale, scale_bounds

        def profile(self, values):
            return function(values, self.scale)

    Own.statistic = statistic
    return Own(scale)


def in_place(d, scale):
    kept = d.copy()
    d /= scale
    np.negative(d, out=d)
    return np.exp(d, out=d) + kept


def by_mask(d, scale):
    d[d > scale] = scale
    return d


FUSED = {
    "cauchy": lambda d, s: 1 / (1 + d / s**2),
    "powers": lambda d, s: (1 + d) ** -1.5 + (s + d) ** 0.3 + d**0 + s**-d,
    "logarithms": lambda d, s: np.log(s + d) - np.log1p(d) + np.square(np.tanh(d / s)),
    "one bound": lambda d, s: np.clip(1 - d / s, 0, None) + np.clip(d, None, s),
    "pieces": lambda d, s: np.where(d < s, np.maximum(0, 1 - d / s), np.clip(abs(d - 5), 1, 2)),
    "in place": in_place,
    "type of the scale": lambda d, s: np.exp(-d / s) if np.isscalar(s) else d,
    "float": lambda d, s: np.exp(-d * math.log(s)),
}
CALLED = {
    "special function": lambda d, s: special.erfc(d / s) + np.cos(d),
    "mask": by_mask,
    "booleans": lambda d, s: ((d < s) + (d < 2 * s)) * 1.0,
    "mixture": lambda d, s: np.exp(-d[..., None] / (s * SCALES)).sum(axis=-1),
    "branch": lambda d, s: d / s if (d >= 0).all() else d,
    "type of the values": lambda d, s: np.exp(-d / s) if isinstance(d, np.ndarray) else d,
    "zero to the zero": lambda d, s: 0.0**d + np.exp(-d / s),
}


@pytest.mark.parametrize("name", FUSED | CALLED)
def test_a_profile_gives_what_numpy_gives(name):
    function = (FUSED | CALLED)[name]
    kernel, expected = make(function), function(SQUARED.copy(), 2.0)
    K, gradient = kernel(X, eval_gradient=True)
    assert_allclose(K, expected, rtol=1e-11, atol=1e-12)
    assert_allclose(kernel(X[:9], X), expected[:9], rtol=1e-11, atol=1e-12)
    assert (tiles(formula_of(kernel, X))._fused(K.shape, 0) is not None) == (name in FUSED)
    up, down = (function(SQUARED.copy(), 2 * math.exp(step)) for step in (1e-7, -1e-7))
    smooth = (abs(SQUARED - 2) > 0.01) & (abs(SQUARED - 4) > 0.02)
    for slopes in gradient, kernel(sparse.csr_array(X), eval_gradient=True)[1]:  # both ways
        assert_allclose(slopes[smooth, 0], (up - down)[smooth] / 2e-7, atol=1e-6)


@pytest.mark.parametrize(
    ("scale", "rate"),
    [(2, lambda s: len(range(s))), (None, lambda s: s or 2), ("ab", len), ([2.0], sum)],
)
def test_a_parameter_reaches_the_profile_as_its_kind(scale, rate):
    kernel = make(lambda d, s: np.exp(-d * rate(s)), scale=scale)
    kernel.unrelated_bounds = (1, 2)
    assert_allclose(kernel(X), np.exp(-2 * SQUARED), atol=1e-12)


def test_a_parameter_behind_a_property_has_a_gradient():
    class Hidden(Gaussian):
        sigma = property(lambda self: self._sigma, lambda self, s: setattr(self, "_sigma", s))

    gradient = Hidden(2.0)(X, eval_gradient=True)[1][..., 0]
    assert_allclose(gradient, SQUARED / 4 * np.exp(-SQUARED / 8), atol=1e-9)


def test_a_subclass_that_replaces_the_call_is_called():
    class Doubled(Gaussian):
        def __call__(self, X, Y=None, eval_gradient=False):
            return 2 * super().__call__(X, Y)

    y, K = X[:, 0] > 0, 2 * np.exp(-SQUARED / 2)
    wanted = DualSVC(kernel="precomputed", tol=1e-8).fit(K, y).decision_function(K)
    model = DualSVC(kernel=Doubled(), tol=1e-8).fit(X, y)
    assert_allclose(model.decision_function(X), wanted, atol=1e-6)


def test_a_fault_in_a_profile_reaches_the_user():
    with pytest.raises(ZeroDivisionError):
        make(lambda d, s: 1 / 0)(X)


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(
    ("kernel", "expected"),
    [
        (Laplacian(SCALES), lambda Z: np.exp(-cdist(Z / SCALES, Z / SCALES, "cityblock"))),
        (Chi2(list(SCALES)), lambda Z: chi2_kernel(Z * SCALES)),
        (
            make(FUSED["cauchy"], scale=list(SCALES)),
            lambda Z: 1 / (1 + cdist(Z, Z, "sqeuclidean", w=SCALES**-2)),
        ),
        (
            make(lambda d, s: np.exp(-np.sqrt(d) / s), scale=SCALES),
            lambda Z: np.exp(-cdist(Z / SCALES, Z / SCALES)),
        ),
    ],
)
def test_any_distance_takes_a_scale_for_each_feature(kernel, expected, container):
    assert_allclose(kernel(container(abs(X))), expected(abs(X)), atol=1e-12)


@pytest.mark.parametrize(
    "kernel",
    [make(lambda d, s: np.exp(d) / s, scale=SCALES), make(np.multiply, "dot", SCALES)],
)
def test_a_vector_that_scales_no_distance_is_refused(kernel):
    with pytest.raises(ValueError, match="value for each feature"):
        kernel(X[:3])


def test_all_widths_share_one_compiled_loop():
    loops = [tiles(formula_of(Gaussian(sigma), X)) for sigma in (1, 2.5, SCALES)]
    for loop in loops:
        loop.matrix(Workers())
    assert len({id(loop._fused((150, 150), 0).loop) for loop in loops}) == 1
