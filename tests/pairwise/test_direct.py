"""The one compiled call that gives a built-in kernel's gradient, against closed forms."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.gaussian_process.kernels import RBF

from skkernel.kernels import Chi2, Gaussian, Laplacian, Polynomial, Sigmoid, _base, _recording

X = np.random.default_rng(0).poisson(1.0, (70, 3)) * np.array([0.7, 1.1, 0.2])
SCALES = np.array([1.0, 2.0, 5.0])
DIFFERENCES, DOT = X[:, None] - X, X @ X.T
CHI2 = DIFFERENCES**2 / np.maximum(X[:, None] + X, 1e-9)


def exponential(terms, order):
    """exp(−Σ terms), and its gradient if each term goes with its parameter to the power −order."""
    K = np.exp(-terms.sum(axis=2))
    return K, order * terms * K[..., None]


def summed(terms):
    return terms.sum(axis=2, keepdims=True)


CASES = [
    (Gaussian(2), exponential(summed(DIFFERENCES**2) / 8, 2)),
    (Gaussian([2.0]), exponential(summed(DIFFERENCES**2) / 8, 2)),
    (Gaussian(SCALES), exponential((DIFFERENCES / SCALES) ** 2 / 2, 2)),
    (Laplacian(3), exponential(summed(abs(DIFFERENCES)) / 3, 1)),
    (Laplacian(list(SCALES)), exponential(abs(DIFFERENCES) / SCALES, 1)),
    (Chi2(SCALES), exponential(CHI2 * SCALES, -1)),
    (Chi2(SCALES, "fixed"), (exponential(CHI2 * SCALES, -1)[0], np.empty((70, 70, 0)))),
    (
        Polynomial(2, 3, 5),
        ((5 + 3 * DOT) ** 2, np.dstack([10 + 0 * DOT, 6 * DOT]) * (5 + 3 * DOT)[..., None]),
    ),
    (Polynomial(3, 2, 0), (8 * DOT**3, 24 * DOT[..., None] ** 3)),
    (Polynomial(0), (np.ones((70, 70)), np.zeros((70, 70, 2)))),
    (Sigmoid(0.5, -1), (np.tanh(DOT / 2 - 1), (DOT / 2 / np.cosh(DOT / 2 - 1) ** 2)[..., None])),
]


def test_closed_forms_at_each_vector_width(vector_width, monkeypatch):
    monkeypatch.setattr(_base, "dual_formula_of", None)  # the general way must not stand in
    _recording._loops.clear()
    for kernel, expected in CASES:
        for n in 1, 7, 32, 70:
            K, gradient = kernel(np.asfortranarray(X[:n]), eval_gradient=True)
            assert_array_equal(K, K.T)
            assert_allclose(K, expected[0][:n, :n], rtol=1e-12, atol=1e-14, strict=True)
            assert_allclose(gradient, expected[1][:n, :n], rtol=1e-12, atol=1e-14, strict=True)
    _recording._loops.clear()


@pytest.mark.parametrize("sigma", [0.5, SCALES])
def test_a_large_matrix_far_from_the_origin(sigma):
    near = np.random.default_rng(1).integers(-999, 999, (801, 3)) / 512
    ours = Gaussian(sigma)(near + 2.0**40, eval_gradient=True)
    for got, wanted in zip(ours, RBF(sigma)(near, eval_gradient=True), strict=True):
        assert_allclose(got, wanted, rtol=0, atol=1e-14)


def test_a_changed_kernel_gives_no_stale_result(monkeypatch):
    def check(K):
        assert_allclose(kernel(X, eval_gradient=True)[0], K, rtol=1e-12)

    kernel = Gaussian(SCALES.copy())
    check(RBF(SCALES)(X))
    kernel.sigma[0] = 7
    check(RBF([7, 2, 5])(X))
    kernel.sigma[0] = -7
    with pytest.raises(ValueError, match="sigma"):
        check(None)
    kernel = Polynomial(2)
    check((1 + DOT) ** 2)
    kernel.degree = 3
    check((1 + DOT) ** 3)
    monkeypatch.setattr(Polynomial, "profile", lambda self, dot: factors[0] * self.gamma * dot)
    for factors in [2], [3]:
        check(factors[0] * DOT)


@pytest.mark.parametrize(
    ("kernel", "data", "message"),
    [
        (Chi2(), -X, "non-negative"),
        (Gaussian([1, 2]), X, "2 length scales"),
        (Gaussian(), X * np.nan, "NaN"),
        (Polynomial(999), X, "not finite"),
    ],
)
def test_errors(kernel, data, message):
    with pytest.raises(ValueError, match=message):
        kernel(data, eval_gradient=True)
