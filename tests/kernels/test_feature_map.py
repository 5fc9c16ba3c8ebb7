"""Explicit feature maps: their coordinates, names, sizes and limits."""

import math

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.gaussian_process import kernels as sk
from sklearn.utils import estimator_checks

from skkernel import FeatureMap
from skkernel.kernels import Gaussian, Linear, Normalized, Polynomial, Sigmoid, WeightedSum
from skkernel.kernels._features import dimension, features

X = np.random.default_rng(0).normal(size=(12, 3)) * (np.arange(36).reshape(12, 3) % 5 > 1)
X[0] = 0
ROOT2 = math.sqrt(2)


@estimator_checks.parametrize_with_checks(
    [FeatureMap(Linear()), FeatureMap(Polynomial() + Gaussian(3), order=2)]
)
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    "check",
    [
        estimator_checks.check_transformer_get_feature_names_out,
        estimator_checks.check_transformer_get_feature_names_out_pandas,
        estimator_checks.check_set_output_transform,
    ],
)
def test_feature_name_checks(check):
    check("FeatureMap", FeatureMap(Polynomial()))


def coordinates(kernel, x):
    phi = FeatureMap(kernel).set_output(transform="pandas")
    return phi.fit_transform(pd.DataFrame([x], columns=["a", "b"])).iloc[0]


def test_the_quadratic_maps():
    phi = coordinates(Polynomial(degree=2), [3, 5])
    quadratic = {"a^2": 9, "a b": ROOT2 * 15, "b^2": 25}
    assert dict(phi) == pytest.approx({"1": 1, "a": ROOT2 * 3, "b": ROOT2 * 5, **quadratic})
    assert dict(coordinates(Polynomial(coef0=0), [3, 5])) == pytest.approx(quadratic)
    assert_allclose(coordinates(Polynomial(), [1, 2]) @ coordinates(Polynomial(), [3, 1]), 36)


def test_sums_join_maps_and_products_multiply_them():
    assert dict(coordinates(Linear() + 4 * Linear(), [3, 5])) == {
        "a": 3, "b": 5, "a #2": 6, "b #2": 10
    }  # fmt: skip
    assert dict(coordinates(Linear() * Linear(), [3, 5])) == {
        "a^2": 9, "a b": 15, "a b #2": 15, "b^2": 25
    }  # fmt: skip


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array, sparse.csr_matrix])
@pytest.mark.parametrize(
    ("kernel", "size"),
    [
        (Linear(), 3),
        (Polynomial(4, gamma=0.5, coef0=2), math.comb(3 + 4, 4)),
        (Polynomial(3, coef0=0), 10),
        (Polynomial(0), 1),
        (0.5 * Linear() + Polynomial() * sk.DotProduct(2) + 3, 3 + 10 * 4 + 1),
        ((Linear() + 1) ** 3, 20),
        (Normalized(Linear()) ** 2, 6),
        (WeightedSum([("a", Linear()), ("b", Sigmoid()), ("c", Polynomial())], [2, 0, 1]), 13),
    ],
    ids=repr,
)
def test_exact_maps(kernel, size, container):
    phi = FeatureMap(kernel).fit(container(X))
    F = phi.transform(container(X))
    assert sparse.issparse(F) == (container is not np.asarray)
    assert F.shape[1] == dimension(kernel, 3) == len(set(phi.get_feature_names_out())) == size
    assert_allclose(sparse.csr_array(F @ F.T).toarray(), kernel(X), atol=1e-12)


@pytest.mark.parametrize("kernel", [Gaussian(2), sk.RBF(2), Gaussian([2, 2, 2])], ids=repr)
@pytest.mark.parametrize("order", [0, 1, 4, 16])
def test_the_gaussian_is_its_taylor_series(kernel, order):
    a, dot = np.exp(-(X**2).sum(axis=1) / 8), X @ X.T / 4
    series = np.outer(a, a) * sum(dot**n / math.factorial(n) for n in range(order + 1))
    F = FeatureMap(kernel, order).fit_transform(X)
    assert_allclose(F @ F.T, series, atol=1e-13)
    assert np.allclose(F @ F.T, kernel(X), rtol=0, atol=1e-9) == (order == 16)


def test_only_the_transformer_copies_a_linear_map():
    assert features(Linear(), X) is X
    assert not np.shares_memory(FeatureMap(Linear()).fit_transform(X), X)
    S = sparse.csr_array(X)
    assert not np.shares_memory(FeatureMap(Linear()).fit_transform(S).data, S.data)


def test_many_rows_are_mapped_in_blocks():
    phi = FeatureMap(Polynomial(4)).fit(X)
    assert_allclose(phi.transform(np.tile(X, (200, 1))), np.tile(phi.transform(X), (200, 1)))


@pytest.mark.parametrize(
    "kernel", [Gaussian(), Sigmoid(), sk.Matern(), np.inner, "rbf", (Linear() + 1) ** 0.5]
)
def test_no_dimension_without_a_finite_map(kernel):
    assert dimension(kernel, 3) is None


@pytest.mark.parametrize(
    ("phi", "X", "message"),
    [
        (FeatureMap(Gaussian()), X, "Give an order"),
        (FeatureMap(Gaussian(), order=-1), X, "order must be"),
        (FeatureMap(Gaussian([1, 2]), order=1), X, "2 length scales"),
        (FeatureMap(Sigmoid()), X, "no explicit feature map"),
        (FeatureMap(-1 * sk.DotProduct()), X, "non-negative"),
        (FeatureMap(Polynomial(9)), np.ones((1, 100)), f"{math.comb(109, 9):,} dimensions"),
        (FeatureMap(Polynomial(4)), np.ones((200, 100)), "4,598,126 dimensions"),
        (FeatureMap(Polynomial(4)), X * 1e100, "not finite"),
    ],
)
def test_errors(phi, X, message):
    with pytest.raises(ValueError, match=message):
        phi.fit_transform(X)
