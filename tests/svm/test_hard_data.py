"""What the machines promise, on data and at settings that strain it."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from skkernel import DualNuSVR, DualOneClassSVM, DualSVR
from tests.common import SOLVERS, bell, clouds, coefficients


@pytest.mark.parametrize("tol", [0.1, 1e-3, 1e-9])
@pytest.mark.parametrize(("solver", "n"), [("cvxopt", 150), ("smo", 150), ("auto", 1500)])
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("nu", [0.01, 0.1])
def test_one_class_rejects_at_most_nu_and_certifies_that_model(nu, weighted, solver, n, tol):
    X, weight = clouds(n, width=12)[0], 1.0 + weighted * (np.arange(n) % 5)
    model = DualOneClassSVM(nu=nu, gamma=0.25, tol=tol, solver=solver).fit(X, None, weight)
    assert np.average(model.predict(X) < 0, weights=weight) <= nu
    beta, f = coefficients(model)[0], model.decision_function(X)
    assert (model.predict(X)[beta < weight] == 1).all()
    half_norm = beta @ bell(X, X) @ beta / 2
    primal = half_norm + weight @ np.maximum(-f, 0) - beta.sum() * model.offset_[0]
    gap = (primal + half_norm) / max(half_norm, abs(primal))
    assert gap == pytest.approx(model.duality_gap_[0], rel=1e-2, abs=1e-10)
    assert gap <= 10 * tol


@pytest.mark.parametrize("kernel", ["linear", "poly"])
@pytest.mark.filterwarnings("ignore:DualOneClassSVM did not converge")
def test_one_class_keeps_rows_of_huge_norm_inside(kernel):
    """The optimum is 0 here, so the rounding of those rows may be all of the relative gap."""
    for seed in range(100):
        X = np.random.default_rng(seed).normal(size=(30, 2))
        X[:3] *= 1e4
        assert (DualOneClassSVM(kernel=kernel, nu=0.02).fit(X).predict(X) == 1).all()


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize(("count", "fill"), [(1, 1e9), (1, -9.97e36), (15, 1e20), (1, 1e300)])
@pytest.mark.parametrize("unit", [1e-3, 1])
@pytest.mark.parametrize("machine", [DualSVR, DualNuSVR])
def test_a_fill_value_is_an_outlier_like_any_other(machine, unit, count, fill, solver):
    X = clouds(250)[0]
    y = unit * (np.sin(2 * X[:, 0]) + X[:, 1])
    arguments = {"C": 3 * unit, "gamma": 0.25}
    arguments |= {"epsilon": unit / 10} if machine is DualSVR else {}
    allowed = 1e-3 * min(1, 2 * y.std())  # LIBSVM too may be off by eight times tol
    y[:count] = np.sign(fill) * 90 * unit
    wanted = machine(tol=1e-8, solver="cvxopt", **arguments).fit(X, y)
    y[:count] = fill
    model = machine(tol=1e-4, solver=solver, **arguments).fit(X, y)
    assert_allclose(model.predict(X), wanted.predict(X), atol=allowed)
    assert_allclose(model.margin_, wanted.margin_, rtol=1e-2)
    assert_allclose(model.dual_objective_, count * 3 * unit * abs(fill), rtol=1e-6)


@pytest.mark.parametrize("C", [10, 300])
def test_a_fill_value_does_not_hide_the_gap_of_the_other_rows(C):
    X = clouds(300, width=6)[0]
    y = X[:, 0] / 2 + 0.002 * np.sin(np.arange(300))
    X[0], y[0] = 0, 1e20
    model = DualSVR(kernel="linear", C=C, epsilon=0, solver="smo", tol=0.01).fit(X, y)
    beta, w, error = coefficients(model)[0, 1:], model.coef_[0], (y - model.predict(X))[1:]
    loss = C * abs(error).sum()
    assert loss - beta @ error <= 10 * model.tol * (w @ w / 2 + loss)


def test_a_fill_value_among_equal_targets():
    X, y = clouds(300)[0], np.full(300, 7.0)
    y[0] = 1e20
    assert abs(DualSVR(gamma=0.25).fit(X, y).predict(X)[1:] - 7).max() < 0.2


@pytest.mark.parametrize("machine", [DualSVR, DualNuSVR])
def test_most_targets_differ_only_by_rounding(machine):
    X = clouds(300)[0]
    y = np.where(X[:, 0] > 2, 5, 0.0)
    wanted = machine(C=10, tol=1e-6).fit(X, y).predict(X)
    assert_allclose(machine(C=10).fit(X, y + 1e-17 * X[:, 1]).predict(X), wanted, atol=0.01)


@pytest.mark.parametrize("solver", ["auto", *SOLVERS])
@pytest.mark.parametrize("n", [40, 300])
def test_regression_that_allows_no_error(n, solver):
    X = clouds(n, width=2)[0]
    model = DualSVR(C=np.inf, solver=solver, epsilon=0.05)
    assert abs(model.fit(X, X[:, 0] ** 2).predict(X) - X[:, 0] ** 2).max() < 0.051
    model.set_params(kernel="linear", epsilon=0)
    assert_allclose(model.fit(X, X @ [2, -1]).coef_, [[2, -1]], atol=1e-3)
    with pytest.raises(ValueError, match=r"within epsilon=0 of every target.*finite C"):
        model.fit(X, X[:, 0] ** 2)
