"""Passes over rows give what plain NumPy gives, whether they are compiled or not."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from skkernel._pairwise._rows import as_rows, centred, centred_csr, converted, take_rows
from skkernel._pairwise._statistics import FeatureSum
from skkernel._runtime._threads import Workers

# One shape that NumPy takes; then compiled ones, with rows shorter and longer than a vector.
SHAPES = [(20, 37), (200_000, 3), (9000, 37)]


@pytest.fixture(params=SHAPES, ids=str)
def X(request):
    with Workers():
        yield np.random.default_rng(0).normal(size=request.param)


def test_copying(X):
    rows = np.random.default_rng(0).integers(len(X), size=2 * len(X))[::2]
    assert_array_equal(take_rows(X, rows), X[rows])
    assert_array_equal(converted(X, np.float32), X.astype(np.float32), strict=True)
    for given in np.asfortranarray(X), X[::-2, 1:], X.astype(">f4"), X > 0:
        assert as_rows(given).flags.c_contiguous
        assert_array_equal(as_rows(given), given.astype(float), strict=True)


@pytest.mark.parametrize("degree", [1, 2])
def test_moving_and_measuring(X, degree):
    for origin, scale, wanted in (None, None, X), (X[0], None, X - X[0]), (None, X[1], X * X[1]):
        rows, norms = centred(X, origin, scale, degree)
        assert_array_equal(rows, wanted)
        assert_allclose(norms, (abs(wanted) ** degree).sum(axis=1), rtol=1e-14)


def test_compressing(X):
    X = X.round()
    wanted = sparse.csr_array(X - X[0])
    data, indices, indptr = centred_csr(X, X[0])
    assert_array_equal(data, wanted.data)
    assert_array_equal(indices, wanted.indices)
    assert_array_equal(indptr, wanted.indptr)


@pytest.mark.parametrize("offset", [0, 100])
@pytest.mark.parametrize("density", [0.02, 1])
@pytest.mark.parametrize(("value", "message"), [(np.nan, "NaN"), (-np.inf, "infinity")])
def test_embedding_refuses_what_is_not_finite(X, density, offset, value, message):
    X = offset + X * (np.random.default_rng(1).random(X.shape) < density)
    statistic = FeatureSum("sqeuclidean")
    statistic.fit(X)
    X[-1, -1] = value
    with pytest.raises(ValueError, match=message):
        statistic.embed(X)


@pytest.mark.parametrize(("offset", "copied"), [(0, False), (0.4, False), (1e6, True)])
def test_only_data_far_from_zero_is_copied_to_centre_it(offset, copied):
    X = offset + np.random.default_rng(0).uniform(-0.5, 0.5, (5000, 100))
    vectors = FeatureSum("sqeuclidean").fit(X)
    assert np.shares_memory(vectors.left, X) != copied
    single = vectors.astype(np.float32)
    assert single.norms.mean() < 11  # 100 / 12 from the very middle, and 24 from 0 at offset 0.4
    assert_allclose(single.norms, (single.left**2).sum(axis=1), rtol=1e-5)
    assert_allclose(single.left - single.left[0], X - X[0], atol=1e-6)
