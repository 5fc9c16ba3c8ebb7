"""Prediction: labels from float32 are those of float64, and explicit weights are accurate."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.gaussian_process import kernels as sk

from skkernel import DualOneClassSVM, DualSVC
from skkernel._gram import Expansion, Rough
from skkernel._gram._factored import accurate_product
from skkernel._model._classes import ballot, winners
from skkernel._model._decision import DecisionFunction
from skkernel._model._proof import proven_winners
from skkernel._pairwise._formula import EPS32
from skkernel._runtime._threads import Workers
from skkernel.kernels import Chi2, Gaussian, Laplacian, Linear, Normalized, Polynomial, Sigmoid
from tests.common import clouds
from tests.truth import pair_coefficients

KERNELS = [
    Gaussian(2),
    Gaussian(0.2),
    Laplacian(3),
    Chi2(0.5),
    Polynomial(5, 0.1),
    Sigmoid(0.3, -1),
    sk.Matern(2, nu=2.5) + sk.RationalQuadratic(),
    0.5 * Gaussian(3) + Normalized(Polynomial(3)),
]


@pytest.mark.parametrize("padding", [0, 300])
@pytest.mark.parametrize("kernel", KERNELS, ids=repr)
def test_the_error_bound_holds_and_is_useful(kernel, padding):
    random = np.random.default_rng(0)
    support, Z = np.pad(random.lognormal(0, 0.5, (2, 400, 6)), [(0, 0), (0, 0), (0, padding)])
    Z[:50] = support[:50] + 1e-4 * (support[:50] > 0)
    coef = sparse.csr_array(random.normal(size=(3, 400)) + np.c_[[0, 0, 5]])
    expansion = Expansion(kernel, support, coef, np.zeros(3))
    rough = expansion._rough(Z, Workers())[0]
    values, errors = np.stack([rough.of(output) for output in range(3)], axis=1)[..., : len(Z)]
    errors[np.isnan(errors)], K = np.inf, kernel(support, Z)
    assert (abs(values - coef @ K) <= errors).all()
    assert np.median(errors / (abs(coef) @ abs(K) + 1e-10)) < 1e-2


@pytest.mark.parametrize("k", [2, 3, 5])
def test_a_proven_winner_wins_whatever_the_errors(k):
    random, table = np.random.default_rng(0), ballot(k)
    values = random.normal(size=(k * (k - 1) // 2, 4000))

    def proven(error):
        sums = np.stack([values - 1, np.full(values.shape, error / EPS32)], axis=1)
        return proven_winners(Rough(sums.reshape(-1, 4000), np.ones(len(sums)), 0.0), k)

    assert_array_equal(proven(0), winners(table, values))
    assert_array_equal([proven(np.inf), proven(np.nan)], -1)
    sure = (labels := proven(0.3)) >= 0
    assert 0.1 < sure.mean() < 0.9
    for _ in range(30):
        moved = values + 0.3 * random.choice([-1, 1], values.shape)
        assert_array_equal(winners(table, moved)[sure], labels[sure])


@pytest.mark.parametrize("classes", [2, 4])
def test_labels_are_those_of_float64_even_on_the_boundary(classes, monkeypatch):
    X, y = clouds(1500, classes, width=5)
    model = DualSVC(C=10, decision_function_shape="ovo").fit(X, y)

    def exact(Z):
        return winners(ballot(classes), model.decision_function(Z).reshape(len(Z), -1).T)

    inside, outside = X[exact(X) == 0][:200], X[exact(X) != 0][:200]
    for _ in range(40):  # bisection, until float32 cannot tell the two ends apart
        middle = (inside + outside) / 2
        stays = (exact(middle) == 0)[:, None]
        inside, outside = np.where(stays, middle, inside), np.where(stays, outside, middle)
    Z = np.vstack([X, X, inside, outside, 1e6 * X[:3], 1e30 * X[:3]])
    wanted, rows, values = exact(Z), [], Expansion._sums
    monkeypatch.setattr(Expansion, "_sums", lambda *a: rows.append(len(a[1])) or values(*a))
    assert_array_equal(model.predict(Z), wanted)
    assert 400 <= sum(rows) < 700


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("C", [1, 1e5], ids=["float32 decides", "float32 gives up"])
@pytest.mark.parametrize("cache", [1000, 6000], ids=["a batch each", "shared batches"])
def test_many_batches_equal_the_formula(cache, C, container, monkeypatch):
    monkeypatch.setattr("skkernel._gram._expansion.IN_CACHE", cache)
    random = np.random.default_rng(0)
    support, Z, coef = random.normal(size=(300, 20)), random.normal(size=(3001, 20)), np.ones(300)
    support[150:], coef[150:] = support[:150] + 1 / C, -1  # close pairs, whose terms cancel
    f = DecisionFunction(Gaussian(4), support, sparse.csr_array([C * coef]), np.zeros(1), 2)
    wanted = C * coef @ sk.RBF(4)(support, Z)
    assert_allclose(f.values(container(Z)), wanted, atol=1e-8)
    assert_array_equal(f.labels(container(Z)), wanted > 0)


def test_one_class_labels_follow_the_values():
    X = clouds(3000)[0]
    model = DualOneClassSVM(nu=0.2).fit(X)
    assert_array_equal(model.predict(X) > 0, model.decision_function(X) >= 0)


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_a_product_that_cancels_keeps_its_digits(container):
    random = np.random.default_rng(0)
    # With 26 bits each, the products are exact, and so is their fsum.
    coef, F = random.integers(-(2**25), 2**25, (2, 2000)) * 1.0, random.random((4000, 1))
    coef, F = np.concatenate([coef[0], -coef[0]]), (F * 2**26).round()
    F[2000:] = F[:2000] + random.integers(-1, 2, (2000, 1))
    F = F * 2.0**-3 + 2**20
    exact = math.fsum(coef * F[:, 0])
    assert_allclose(accurate_product(coef, container(F)), [exact], rtol=1e-13)


def test_the_certificate_is_that_of_the_predictions_with_an_unscaled_column():
    X, y = clouds(3000, width=5)
    X[:, 4] = np.random.default_rng(0).uniform(0, 5e5, 3000)
    model = DualSVC(kernel="linear").fit(X, y)
    sign, alpha = 2 * y - 1, model.alpha_
    residual = sign - model.decision_function(X)
    rises, falls = np.where(sign > 0, [alpha < 1, alpha > 0], [alpha > 0, alpha < 1])
    assert residual[rises].max() - residual[falls].min() <= model.kkt_violation_[0] + 1e-6


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("kernel", [Linear(), Normalized(Linear()), Polynomial(2)], ids=repr)
def test_sparse_weights_that_leave_most_features_unused(kernel, classes):
    X = np.zeros((40, 12))
    X[:, 7] = np.arange(40) % 7 - 2.5
    model = DualSVC(kernel=kernel, decision_function_shape="ovo")
    model.fit(sparse.csr_array(X), y := np.arange(40) % 7 * classes // 7)
    wanted = pair_coefficients(model, y) @ kernel(X, X + 1)
    found = model.decision_function(X + 1).reshape(40, -1) - model.intercept_
    assert_allclose(found, wanted.T, atol=1e-8)


def test_a_careful_distance_on_sparse_rows_of_dense_data():
    random = np.random.default_rng(0)
    X = random.normal(size=(260, 300)) * (random.random((260, 300)) < 0.1)
    kernel = Normalized(sk.Matern(5, nu=0.5))
    model = DualSVC(kernel=kernel).fit(X, np.arange(260) % 2)
    wanted = model.dual_coef_[0] @ kernel.kernel(X[model.support_], X) + model.intercept_
    assert_allclose(model.decision_function(X), wanted, atol=1e-9)
