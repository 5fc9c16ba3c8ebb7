"""Weights of samples and classes, and rows that repeat."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from skkernel import DualNuSVC, DualOneClassSVM, DualSVC, DualSVR
from tests.common import (
    MACHINES,
    SOLVERS,
    bell,
    clouds,
    coefficients,
    dense,
    exact,
    problem,
    values,
)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("kernel", ["rbf", "poly", bell, "precomputed", "sparse"])
@pytest.mark.parametrize("machine", MACHINES)
def test_whole_weights_equal_repeating_and_dropping_rows(machine, kernel, solver):
    model = exact(machine, kernel="rbf" if kernel == "sparse" else kernel, solver=solver)
    X, y = problem(model, 45, classes=3)
    weight = np.random.default_rng(0).integers(0, 4, 45)
    rows = np.arange(45).repeat(weight)
    weighted, repeated, Z = X, X[rows], X
    if kernel == "sparse":
        weighted = sparse.csr_array(X)
    if kernel == "precomputed":
        weighted, repeated, Z = bell(X, X), bell(X[rows], X[rows]), bell(X, X[rows])
    wanted = values(model.fit(repeated, y[rows]), Z)
    assert_allclose(values(model.fit(weighted, y, weight), weighted), wanted, atol=1e-5)
    assert weight[model.support_].all()
    if kernel != "precomputed":
        assert_array_equal(dense(model.support_vectors_), X[model.support_])


@pytest.mark.parametrize("machine", [DualSVC, DualNuSVC])
def test_balanced_classes_count_the_weights(machine):
    X, y = clouds(classes=3)
    weight = 1 + 3 * (X[:, 0] > 1)
    model = exact(machine, class_weight="balanced")
    wanted = values(model.fit(X.repeat(weight, 0), y.repeat(weight)), X)
    assert_allclose(values(model.fit(X, y, weight), X), wanted, atol=1e-6)
    assert_allclose(model.class_weight_ * np.bincount(y, weight), weight.sum() / 3)


@pytest.mark.parametrize("machine", [DualSVC, DualNuSVC])
@pytest.mark.parametrize("dropped", [0, 1, 2])
def test_a_class_without_weight_is_dropped(machine, dropped):
    X, y = clouds(classes=3)
    kept = y != dropped
    wanted = machine(probability=True, random_state=0).fit(X[kept], y[kept])
    for arguments, weight in ({}, kept), ({"class_weight": {dropped: 0}}, None):
        model = machine(probability=True, random_state=0, **arguments).fit(X, y, weight)
        assert_array_equal(model.classes_, wanted.classes_)
        assert_allclose(model.predict_proba(X), wanted.predict_proba(X), atol=1e-6)
        assert_allclose(model.alpha_[kept], wanted.alpha_, atol=1e-6)
        assert not model.alpha_[~kept].any()


@pytest.mark.parametrize("kernel", ["rbf", "linear", "poly"])
def test_a_wild_row_without_weight_has_no_effect(kernel):
    X, y = clouds()
    wanted = exact(DualSVC, kernel=kernel).fit(X[1:], y[1:]).decision_function(X)
    wild = np.vstack([np.full(3, 1e200), X[1:]])
    for given in wild, sparse.csr_array(wild):
        model = exact(DualSVC, kernel=kernel).fit(given, y, np.arange(60) > 0)
        assert_allclose(model.decision_function(X), wanted, atol=1e-6)


def test_class_weights_multiply_sample_weights():
    X, y = clouds(classes=3)
    labels, weight = np.array(["3", "10", "x"])[y], 1 + X[:, 0] ** 2
    wanted = exact(DualSVC, gamma=0.25).fit(X, labels, weight * np.array([4, 1, 0.5])[y])
    model = exact(DualSVC, gamma=0.25, class_weight={"3": 4, "x": 0.5}).fit(X, labels, weight)
    assert_allclose(values(model, X), values(wanted, X), atol=1e-6)
    assert_array_equal(model.class_weight_, [1, 4, 0.5])


@pytest.mark.parametrize("solver", SOLVERS)
def test_class_weights_under_nu(solver):
    X, y = clouds()
    model = exact(DualNuSVC, gamma=0.25, solver=solver)
    wanted = values(model.fit(X, y, 1 + y), X)
    assert_allclose(values(model.set_params(class_weight={1: 2}).fit(X, y), X), wanted, atol=1e-6)
    # From 3 on, all of the lighter class violates the margin. The model is still a DualSVC.
    shares = []
    for factor in 3, 4, 50:
        model.set_params(class_weight={1: factor}).fit(X, y)
        C = model.alpha_[y == 0].max()
        same = exact(DualSVC, C=C, gamma=0.25, class_weight={1: factor}).fit(X, y)
        assert_allclose(values(model, X), values(same, X), atol=1e-5)
        shares.append(model.predict(X).mean())
    assert shares[0] < shares[1] < shares[2] == 1


def test_weights_for_classes_that_are_not_there():
    X, y = clouds()
    assert_array_equal(DualSVC(class_weight={0: 2, 1: 3, 5: 4}).fit(X, y).class_weight_, [2, 3])
    with pytest.warns(UserWarning, match=r"names \[5\]"):
        DualSVC(class_weight={5: 4}).fit(X, y)
    with pytest.raises(ValueError, match=r"names \['1'\]"):
        DualSVC(class_weight={"1": 4}).fit(X, y)


def duplicated(model, classes=2):
    """Rows that repeat, a few of them with another target, and uneven weights."""
    random = np.random.default_rng(0)
    X, y = problem(model, 24, classes)
    rows = random.integers(0, 24, 90)
    return X[rows], y[np.where(np.arange(90) < 6, 0, rows)], random.choice([0.1, 0.7, 3], 90)


@pytest.mark.parametrize("container", [np.array, sparse.csr_array])
@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("machine", [DualSVC, DualSVR, DualOneClassSVM])
def test_each_duplicate_keeps_within_its_own_bound(machine, solver, container):
    penalty = {} if machine is DualOneClassSVM else {"C": 0.3}
    model = exact(machine, gamma=0.25, solver=solver, **penalty)
    X, y, weight = duplicated(model)
    f = values(model.fit(container(X), y, weight), X)
    beta, bound = coefficients(model)[0], penalty.get("C", 1) * weight
    assert_allclose(bell(X, X) @ beta + model.intercept_, f, atol=1e-9)
    assert beta[model.support_].all()
    assert (abs(beta) <= bound).all()
    loss = {DualSVC: 1 - (2 * y - 1) * f, DualSVR: abs(y - f) - 0.1, DualOneClassSVM: -f}[machine]
    assert (loss > 1e-6).sum() > 10
    assert_array_equal(abs(beta)[loss > 1e-6], bound[loss > 1e-6])
    assert not beta[loss < -1e-6].any()
    if machine is DualSVC:
        assert_array_equal(model.alpha_, beta * (2 * y - 1))


@pytest.mark.parametrize("machine", MACHINES)
def test_merging_duplicates_does_not_change_the_model(machine):
    """Rows are merged for vectors, but not for a precomputed kernel."""
    X, y, weight = duplicated(machine(), classes=3)
    apart = exact(machine, kernel="precomputed").fit(bell(X, X), y, weight)
    merged = exact(machine, gamma=0.25).fit(X, y, weight)
    assert_allclose(values(merged, X), values(apart, bell(X, X)), atol=1e-5)
    assert_allclose(merged.dual_objective_, apart.dual_objective_, rtol=1e-6)
    assert merged.n_support_.sum() == len(set(merged.support_)) == len(merged.support_)


def test_a_hard_margin_with_duplicates_and_weights():
    X, y = [[0], [0], [2], [2], [5]], [0, 0, 1, 1, 1]
    model = DualSVC(C=np.inf, kernel="linear").fit(X, y, [0, 2, 0.1, 5, 1])
    assert_allclose(model.alpha_, [0, 0.5, 0.5, 0, 0])


def test_one_weight_for_all_rows_scales_c():
    X, y = clouds()
    assert_allclose(DualSVC().fit(X, y, 2.5).alpha_, DualSVC(C=2.5).fit(X, y).alpha_, atol=1e-9)
