"""The fused loop against plain NumPy, at each vector width."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.gaussian_process import kernels as sk
from sklearn.metrics.pairwise import additive_chi2_kernel

from skkernel._pairwise._tiles import Coefficients, Tiles
from skkernel._runtime import _llvm
from skkernel._runtime._threads import Workers
from skkernel.kernels import (
    Chi2,
    Columns,
    Gaussian,
    Hamming,
    Intersection,
    Laplacian,
    Normalized,
    Polynomial,
    Sigmoid,
    Tanimoto,
)
from skkernel.kernels._scope import formula_of
from tests.common import tiles

RANDOM = np.random.default_rng(0)
DENSE = RANDOM.normal(size=(203, 7))
COUNTS = RANDOM.poisson(1, (203, 7)) * 1.0
SPARSE = RANDOM.poisson(2, (203, 400)) * (RANDOM.random((203, 400)) < 0.03) * 1.0


def cosine(K):
    return K / np.sqrt(np.outer(K.diagonal(), K.diagonal()))


def tanimoto(X):
    dot = X @ X.T
    return dot / (dot.diagonal() + dot.diagonal()[:, None] - dot)


CASES = {
    "gaussian": (Gaussian(2), DENSE, lambda X: np.exp(-cdist(X, X, "sqeuclidean") / 8)),
    "composite": (
        0.5 * Laplacian(5) + Normalized(Polynomial(3)) * Sigmoid(0.1) + sk.RationalQuadratic(2, 3),
        DENSE,
        lambda X: (
            np.exp(-cdist(X, X, "cityblock") / 5) / 2
            + cosine((1 + X @ X.T) ** 3) * np.tanh(0.1 * X @ X.T)
            + (1 + cdist(X, X, "sqeuclidean") / 24) ** -3
        ),
    ),
    "counts": (
        Chi2(0.1) + Intersection() + Tanimoto() + Columns(Hamming(), [0, 1]),
        COUNTS + np.eye(203, 7)[np.arange(203) % 7],
        lambda X: (
            np.exp(0.1 * additive_chi2_kernel(X))
            + np.minimum(X[:, None], X).sum(axis=2)
            + tanimoto(X)
            + (X[:, None, :2] == X[:, :2]).mean(axis=2)
        ),
    ),
    "sparse beside dense": (
        Gaussian(9) + Laplacian(50) + Chi2(0.02) + Columns(Polynomial(gamma=0.01), [0, 1]),
        SPARSE,
        lambda X: (
            np.exp(-cdist(X, X, "sqeuclidean") / 162)
            + np.exp(-cdist(X, X, "cityblock") / 50)
            + np.exp(0.02 * additive_chi2_kernel(X))
            + (1 + 0.01 * X[:, :2] @ X[:, :2].T) ** 2
        ),
    ),
}


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("case", [*CASES, "stored"])
def test_every_use_equals_numpy(vector_width, case, dtype, monkeypatch):
    kernel, X, definition = CASES.get(case, CASES["gaussian"])
    K, workers = definition(X), Workers()
    stored = case == "stored"
    loop = Tiles.of_matrix(K.astype(dtype)) if stored else tiles(formula_of(kernel, X), dtype=dtype)
    monkeypatch.setattr(loop, "tile", None)  # NumPy must not stand in
    atol = 40 * np.finfo(dtype).eps * abs(K).max()
    random = np.random.default_rng(1)
    rows = random.permutation(203)[:101]
    coef = sparse.random_array((15, 101), density=0.3, random_state=0)

    assert_allclose(whole := loop.symmetric(workers, exactly=True), K, rtol=0, atol=atol)
    assert_array_equal(whole, whole.T)
    for columns in np.arange(203), random.permutation(203)[:131]:
        out, places = np.full((110, len(columns) + 3), 7, dtype), np.arange(101)[::-1]
        loop.matrix(workers, rows, columns, out[:, :-3], places)
        assert_allclose(out[places, :-3], K[rows][:, columns], rtol=0, atol=atol)
        assert (out[101:] == 7).all()
        assert (out[:, -3:] == 7).all()
    sums = loop.sums(workers, Coefficients(coef), rows)
    assert_allclose(sums, coef @ K[rows], rtol=0, atol=10 * atol)
    # A narrow panel adds the same terms in the same order.
    assert_array_equal(loop.sums(workers, Coefficients(coef), rows, np.array([5])), sums[:, [5]])


def compiled(function, x):
    """function(x), by machine code that takes eight numbers at a time."""

    def write(code, source, target):
        with code.range(0, len(x) // 8) as i:
            target.array(x.dtype, 8)[i] = function(source.array(x.dtype, 8)[i])

    out, machine = np.empty_like(x), _llvm.Function(write, 2)
    machine.call(x.ctypes.data, out.ctypes.data)
    return out


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("function", [np.exp2, np.log2, np.log1p, np.tanh])
def test_elementary_functions(vector_width, function, dtype):
    special = [0, -1, 1, np.inf, -np.inf, np.nan, 5000, -5000]
    sizes = np.logspace(-20, 2, 40_000)
    x = np.concatenate([special, sizes, -sizes, np.linspace(-3, 3, 400_000)]).astype(dtype)
    with np.errstate(all="ignore"):
        expected = function(x.astype(np.longdouble)).astype(dtype)
    # Six epsilons are the twelve roundoffs that the error bound allows a step.
    slack = 6 * np.finfo(dtype).eps
    assert_allclose(compiled(function, x), expected, rtol=slack, atol=0)


def test_the_result_does_not_depend_on_the_threads():
    X = np.random.default_rng(0).normal(size=(5000, 20))
    loop, coef = tiles(formula_of(Gaussian(4), X), dtype=np.float32), Coefficients(X[:, 0])
    alone = loop.sums(Workers(), coef)
    with Workers() as workers:
        workers.count = workers.idle = 5
        for _ in range(5):
            assert_array_equal(loop.sums(workers, coef), alone)
        assert workers.helpers.count == 5


@pytest.mark.parametrize(
    "kernel", [Gaussian(20), Normalized(Polynomial(2)) + Gaussian(9), Laplacian(200) * Gaussian(20)]
)
def test_one_long_sample_gives_the_sums_of_a_batch(kernel):
    X = np.random.default_rng(0).normal(size=(300, 150))
    formula, coef = formula_of(kernel, X), Coefficients(sparse.csr_array(X[:, :3].T))
    one = Tiles.of(formula, formula.samples, formula.embed(X[7:8] + 0.5)).sums(Workers(), coef)
    assert_allclose(one, X[:, :3].T @ kernel(X, X + 0.5)[:, 7:8], rtol=1e-11)
