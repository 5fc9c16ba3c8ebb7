"""Problems whose solution is known in closed form."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.svm import SVC

from skkernel import DualNuSVC, DualNuSVR, DualOneClassSVM, DualSVC, DualSVR, FeatureMap
from skkernel.kernels import Gaussian, Linear, Polynomial
from tests.common import SOLVERS, bell, clouds, coefficients, problem

pytestmark = pytest.mark.parametrize("solver", [*SOLVERS, "auto"])

XOR = np.array([[-1, -1], [-1, 1], [1, -1], [1, 1]]), np.array([-1, 1, 1, -1])


def make(machine, solver, small=True, **arguments):
    """A machine that solves exactly. cvxopt, which "auto" takes if `small`, does so at any tol."""
    qp = solver == "cvxopt" or (solver == "auto" and small)
    return machine(solver=solver, tol=1e-3 if qp else 1e-8, **arguments)


def close(got, wanted):
    assert_allclose(got, wanted, rtol=0, atol=1e-6)


@pytest.mark.parametrize(
    "kernel",
    [
        {"kernel": Polynomial(degree=2)},
        {"kernel": "poly", "degree": 2, "gamma": 1, "coef0": 1},
        {"kernel": (Linear() + 1) ** 2},
        {"kernel": lambda A, B: (1 + A @ B.T) ** 2},
    ],
)
def test_xor(solver, kernel):
    X, y = XOR
    model = make(DualSVC, solver, C=np.inf, **kernel).fit(X, y)
    close(model.kernel_(X, X), 1 + 8 * np.eye(4))
    close(model.alpha_, 1 / 8)
    assert_array_equal(model.support_, [0, 3, 1, 2])
    close(model.dual_objective_, 1 / 4)
    close(model.intercept_, 0)
    close(model.margin_, 2**0.5)
    close(model.duality_gap_, 0)
    close(model.kkt_violation_, 0)
    close(y * model.decision_function(X), 1)
    close(model.decision_function([[0.5, -0.5], [2, 2]]), [0.25, -4])
    Z = np.random.default_rng(0).normal(size=(20, 2))
    close(model.decision_function(Z), -Z[:, 0] * Z[:, 1])
    assert model.solver_.tolist() == ["smo" if solver == "smo" else "cvxopt"]


def test_xor_has_one_weight_in_feature_space(solver):
    X, y = XOR
    phi = FeatureMap(Polynomial(degree=2)).fit(X)
    wanted = -(0.5**0.5) * (phi.get_feature_names_out() == "x0 x1")
    implicit = make(DualSVC, solver, C=np.inf, kernel=Polynomial(degree=2)).fit(X, y)
    close((implicit.alpha_ * y) @ phi.transform(X), wanted)
    close(make(DualSVC, solver, C=np.inf, kernel="linear").fit(phi.transform(X), y).coef_, [wanted])


def test_no_line_separates_xor(solver):
    with pytest.raises(ValueError, match=r"not separable.*finite C"):
        make(DualSVC, solver, C=np.inf, kernel="linear").fit(*XOR)


def test_one_class_between_the_tails_of_another(solver):
    x = np.array([[-3.0], [-2], [-1], [0], [1], [2], [3]])
    y = np.where(abs(x[:, 0]) > 1, 1, -1)
    model = make(DualSVC, solver, C=np.inf, kernel="linear")
    with pytest.raises(ValueError, match="not separable"):
        model.fit(x, y)
    parabola, lifted = (2 * x[:, 0] ** 2 - 5) / 3, np.hstack([x, x**2])
    close(model.fit(lifted, y).decision_function(lifted), parabola)
    close(model.set_params(kernel=Polynomial()).fit(x, y).decision_function(x), parabola)


def test_the_gaussian_separates_any_labels_but_contradictory_duplicates(solver):
    X, y = clouds(30)[0], np.arange(30) % 2
    model = make(DualSVC, solver, C=np.inf, kernel=Gaussian(0.5)).fit(X, y)
    close(((2 * y - 1) * model.decision_function(X)).min(), 1)
    with pytest.raises(ValueError, match="not separable"):
        model.fit(np.vstack([X, X[:1]]), [*y, 1])


@pytest.mark.parametrize("unit", [1e-4, 1, 1e6])
def test_the_margin_is_half_the_distance_between_the_classes(solver, unit):
    X = unit * np.array([[1, 1], [-1, 0], [4, 5], [9, 6]])
    model = make(DualSVC, solver, C=np.inf, kernel="linear").fit(X, ["a", "a", "b", "b"])
    close(model.margin_ / unit, 2.5)
    close(model.alpha_ * unit**2, [0.08, 0, 0.08, 0])
    assert_array_equal(model.support_, [0, 2])
    close(model.coef_ * unit, [[0.24, 0.32]])
    close(model.decision_function([[7 * unit, 9 * unit]]) * model.margin_ / unit, 7.5)


def test_without_a_free_vector_the_intercept_is_the_middle_of_its_interval(solver):
    model = make(DualSVC, solver, C=0.02, kernel="linear").fit([[1], [2], [4], [9]], [0, 0, 1, 1])
    assert_array_equal(model.alpha_, 0.02)
    close(model.coef_, 0.2)
    close(model.intercept_, (-1.2 - 0.8) / 2)


def test_the_attributes_describe_the_soft_margin_solution(solver):
    (X, y), C = clouds(), 3.0
    model = make(DualSVC, solver, small=False, C=C, gamma=0.25).fit(X, y)
    alpha, sign, K = model.alpha_, 2 * y - 1, bell(X, X)
    beta, free = alpha * sign, (alpha > 0) & (alpha < C)
    assert {0, C} < set(alpha)
    assert_array_equal(coefficients(model), [beta])
    close(beta.sum(), 0)
    close((sign - K @ beta)[free], model.intercept_[0])
    f, norm = K @ beta + model.intercept_, beta @ K @ beta
    close(model.decision_function(X), f)
    close(model.margin_, norm**-0.5)
    close(model.dual_objective_, alpha.sum() - norm / 2)
    close(model.dual_objective_, norm / 2 + C * np.maximum(0, 1 - sign * f).sum())


def test_two_points_under_the_other_machines(solver):
    X = [[0], [2]]
    nu = make(DualNuSVC, solver, kernel="linear", nu=0.3).fit(X, [0, 1])
    close(nu.decision_function([[0], [2], [5]]), [-1, 1, 4])
    close([*nu.alpha_, *nu.margin_], [0.5, 0.5, 1])
    tube = make(DualSVR, solver, kernel="linear", epsilon=1, C=10).fit(X, [0, 6])
    close(tube.predict(X), [1, 5])
    close(tube.dual_objective_, 2)
    ball = make(DualOneClassSVM, solver, gamma=0.25, nu=0.5).fit(X)
    close(ball.dual_coef_, [[0.5, 0.5]])
    close(ball.offset_, (1 + np.exp(-1)) / 2)


@pytest.mark.parametrize("nu", [0.2, 0.55, 1.0])
@pytest.mark.parametrize("machine", [DualNuSVC, DualNuSVR, DualOneClassSVM])
def test_nu_lies_between_the_shares_of_errors_and_of_support_vectors(solver, machine, nu):
    model = make(machine, solver, small=False, nu=nu, gamma=0.5)
    X, y = problem(model, 80)
    model.fit(X, y)
    if machine is DualNuSVC:
        errors = (2 * y - 1) * model.decision_function(X) < 1 - 1e-6
    elif machine is DualOneClassSVM:
        errors = model.decision_function(X) < -1e-6 if solver == "smo" else model.predict(X) < 0
    else:
        residual = abs(y - model.predict(X))
        errors = residual > residual[model.support_].min() + 1e-6
    assert errors.mean() <= nu <= len(model.support_) / 80


@pytest.mark.parametrize("class_weight", [None, {0: 1.5}])
@pytest.mark.parametrize("sizes", [(10, 30), (7, 20), (1, 2), (9, 24, 31), (1, 149)])
def test_an_infeasible_nu_names_the_largest_that_works(solver, sizes, class_weight):
    y = np.arange(len(sizes)).repeat(sizes)
    X = clouds(len(y))[0] + 2 * y[:, None]
    model = make(DualNuSVC, solver, nu=1.0, class_weight=class_weight)
    wanted = 2 * sizes[0] * (1.5 if class_weight else 1) / (sizes[0] + sizes[-1])
    if wanted == 1:
        assert model.fit(X, y).fit_status_ == 0
        return
    with pytest.raises(ValueError, match="largest feasible nu is") as caught:
        model.fit(X, y)
    named = float(str(caught.value).split("nu is ")[-1].split(". ")[0])
    assert named == pytest.approx(wanted, rel=2e-5)
    assert model.set_params(nu=named).fit(X, y).fit_status_ == 0


@pytest.mark.parametrize("scale", [1e-7, 3e5, 1e13])
@pytest.mark.parametrize("machine", [DualSVR, DualNuSVR])
def test_regression_is_the_same_in_any_unit(solver, machine, scale):
    X, y = problem(machine())
    wanted = machine(C=5, tol=1e-8).fit(X, y).predict(X)
    arguments = {"epsilon": 0.1 * scale} if machine is DualSVR else {}
    model = machine(C=5 * scale, solver=solver, **arguments).fit(X, scale * (y + 7))
    assert_allclose(model.predict(X) / scale - 7, wanted, atol=5e-3)


@pytest.mark.parametrize("machine", [DualSVR, DualNuSVR])
def test_a_constant_target_is_predicted(solver, machine):
    X = clouds()[0]
    for kernel in "linear", "rbf":
        model = make(machine, solver, kernel=kernel).fit(X, np.full(60, 4.5))
        close(model.predict(X + 1), 4.5)
        close(model.intercept_, 4.5)
        assert model.dual_coef_.shape == (1, len(model.support_))


def test_a_large_offset_changes_nothing(solver):
    X, y = clouds()
    for arguments in {"kernel": "linear"}, {"gamma": 0.25}:
        wanted = SVC(tol=1e-8, **arguments).fit(X, y).decision_function(X)
        moved = X + np.array([0, 2e9, 0])
        model = make(DualSVC, solver, small=False, **arguments).fit(moved, y)
        assert_allclose(model.decision_function(moved), wanted, atol=1e-4)
