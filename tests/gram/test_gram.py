"""Every form of the Gram operator against one naive matrix."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.spatial.distance import cdist

from skkernel._gram import Factored, Matrices, Repeated, Stored, Tiled, factorise, mix, working_form
from skkernel._gram._tiled import Cached
from skkernel._runtime._threads import Workers
from skkernel.kernels import Gaussian, Linear
from skkernel.kernels._scope import formula_of

N = 700
RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(N, 150)) / 12
WIDE = sparse.random_array((N, 3000), density=0.01, format="csr", random_state=0)
GAUSSIAN = np.exp(-cdist(X, X, "sqeuclidean") / 2)
SOME = RANDOM.permutation(N)[:450]
TWICE = np.tile(np.arange(N), 2)


def tiled(workers, data=X):
    return Tiled(formula_of(Gaussian(), data), workers)


def part(K, index):
    return K[np.ix_(index, index)]


FORMS = {
    "tiles": lambda w: (tiled(w), GAUSSIAN),
    "sparse tiles": lambda w: (
        tiled(w, WIDE),
        np.exp(-cdist(WIDE.toarray(), WIDE.toarray(), "sqeuclidean") / 2),
    ),
    "stored": lambda w: (Stored(GAUSSIAN, w), GAUSSIAN),
    "cache": lambda w: (Cached(tiled(w), N), GAUSSIAN),
    "crowded cache": lambda w: (Cached(tiled(w), 40), GAUSSIAN),
    "subset": lambda w: (tiled(w).subset(SOME), part(GAUSSIAN, SOME)),
    "repeated": lambda w: (Repeated(tiled(w), TWICE), part(GAUSSIAN, TWICE)),
    "factor": lambda w: (Factored(X, w), X @ X.T),
    "sparse factor": lambda w: (Factored(WIDE, w), (WIDE @ WIDE.T).toarray()),
    "mixture": lambda w: (
        mix([tiled(w), Factored(X, w)], np.array([0.5, 2])),
        GAUSSIAN / 2 + 2 * X @ X.T,
    ),
}


def assert_same(gram, K, random):
    n, atol = len(K), 200 * np.finfo(gram.dtype).eps * abs(K).max()
    assert len(gram) == n
    assert_allclose(gram.diagonal, K.diagonal(), atol=atol)
    for size in 1, 30, n // 2, 17:
        columns, rows = random.permutation(n)[:size], random.permutation(n)[: 1 + size // 3]
        coef = random.normal(size=size) / np.sqrt(size)
        assert_allclose(gram.dot(columns, coef), K[:, columns] @ coef, atol=atol)
        assert_allclose(
            gram.dot(rows, coef[: len(rows)], columns),
            K[columns][:, rows] @ coef[: len(rows)],
            atol=atol,
        )
        both = np.concatenate([columns, np.setdiff1d(rows, columns)])
        assert_allclose(gram.block(both), part(K, both), atol=atol)
        out = np.zeros((len(both), len(both) + 1), gram.dtype)[:, 1:]
        assert gram.block(both, out) is out
        assert_allclose(out, part(K, both), atol=atol)


@pytest.mark.parametrize("form", FORMS)
def test_a_form_and_its_derivatives_equal_the_matrix(form):
    random = np.random.default_rng(1)
    with Workers() as workers:
        gram, K = FORMS[form](workers)
        assert_same(gram, K, random)
        index = random.permutation(len(K))[:300]
        assert_same(gram.subset(index), part(K, index), random)
        for exact in False, True:
            working = working_form(gram, 2**23, exact)
            assert_same(working, K, random)
        assert working.dtype == np.float64


def test_matrices_compute_distances_once(monkeypatch):
    matrices = Matrices(X, 2**25, Workers())
    assert_allclose(matrices.of(Gaussian()).matrix, GAUSSIAN, atol=1e-14)
    ((statistic, _),) = matrices.fitted.values()
    monkeypatch.setattr(statistic, "layout", None)
    monkeypatch.setattr(statistic, "pairs", None)
    assert_allclose(matrices.of(Gaussian(2) + 1).matrix, GAUSSIAN**0.25 + 1, atol=1e-14)
    assert_allclose(matrices.of(Linear()).matrix, X @ X.T, atol=1e-14)


def test_factorise_reaches_its_error_or_declines():
    flat = 8 * X[:, :2]
    close = factorise(tiled(Workers(), flat), 200, 1e-10)
    error = close.factor @ close.factor.T - np.exp(-cdist(flat, flat, "sqeuclidean") / 2)
    assert abs(error).max() <= 1.01e-10
    assert factorise(tiled(Workers()), 200, 1e-10) is None
