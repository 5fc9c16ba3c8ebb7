"""The solvers on a `Problem` itself, without an estimator."""

import os
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

from skkernel._dual import Problem, Settings, UnboundedError, _passes, certify, solve
from skkernel._dual._pair_steps import run_smo
from skkernel._dual._point import COMPILED, Point
from skkernel._dual._problem import make_feasible
from skkernel._gram import Stored
from skkernel._runtime._threads import Workers

solvers = pytest.mark.parametrize("solver", ["auto", "smo", "cvxopt"])


def stored(K):
    return Stored(K, Workers())


def classification(n, C, gamma=0.3, seed=0):
    random = np.random.default_rng(seed)
    X = random.normal(size=(n, 4))
    sign = np.where(X[:, 0] + random.normal(size=n) > 0, 1.0, -1.0)
    return np.exp(-gamma * cdist(X, X, "sqeuclidean")), Problem.between(-sign, C * sign)


def violation(K, problem, beta):
    g, rises, falls = -problem.p - K @ beta, beta < problem.upper, beta > problem.lower
    groups = [problem.group == k for k in range(len(problem.totals))]
    return max(0, *(g[rises & group].max() - g[falls & group].min() for group in groups))


@solvers
def test_the_identity_matrix_projects_onto_the_simplex(solver):
    problem = Problem.between(-np.array([0.9, 0.5, -1.0, 0.2]), np.ones(4), totals=(1.0,))
    solution = solve(stored(np.eye(4)), problem, Settings(solver, tol=1e-9))
    assert_allclose(solution.beta, [0.7, 0.3, 0, 0], atol=1e-8)
    assert_allclose([*solution.offsets, solution.squared_norm], [0.2, 0.58], atol=1e-8)
    assert solution.objective == pytest.approx(0.78 - 0.29)


@solvers
def test_each_group_keeps_its_total(solver):
    reach, group = np.array([-9.0, -9, 9, 0.5]), np.array([0, 0, 1, 1])
    problem = Problem.between(np.zeros(4), reach, group, (-3.0, 2.0))
    solution = solve(stored(np.diag([1.0, 2, 1, 1])), problem, Settings(solver, tol=1e-9))
    assert_allclose(solution.beta, [-2, -1, 1.5, 0.5], atol=1e-8)
    assert_allclose(solution.offsets, [2, -1.5], atol=1e-8)


@solvers
def test_a_direction_without_curvature_or_bound_is_unbounded(solver):
    sign = np.array([1.0, -1.0])
    with pytest.raises(UnboundedError):
        solve(stored(np.ones((2, 2))), Problem.between(-sign, np.inf * sign), Settings(solver))


@solvers
@pytest.mark.parametrize("error", [0, 1e-16, 3e-15])
def test_a_rounding_error_does_not_set_the_offset(solver, error):
    """All variables end on a bound, and the totals miss that by `error`. The offset is midway."""
    K, sign = np.eye(40) * np.linspace(1, 2, 40), np.tile([1.0, -1.0], 20)
    problem = Problem.between(-sign, 0.01 * sign, totals=(-error,))
    g = sign - K @ (0.01 * sign)
    for guess in None, 0.003 * sign:
        solution = solve(stored(K), problem, Settings(solver), guess)
        assert_array_equal(solution.beta, 0.01 * sign)
        assert solution.offsets[0] == pytest.approx((g[sign > 0].min() + g[sign < 0].max()) / 2)


@solvers
def test_a_row_of_huge_norm_keeps_its_tiny_multiplier(solver):
    x, sign = np.array([-1.0, 1, 1e15]), np.array([-1.0, 1, -1])
    problem, K = Problem.between(-sign, sign), np.outer(x, x)
    solution = solve(stored(K), problem, Settings(solver))
    assert solution.beta[2] == pytest.approx(-2e-15, rel=0.01)


@solvers
def test_one_huge_entry_of_p_leaves_tol_to_the_others(solver):
    K, problem = classification(300, C=3)
    problem.p[0] *= 1e20
    beta = solve(stored(K), problem, Settings(solver)).beta
    assert abs(beta[0]) == 3
    assert violation(K, problem, beta) <= 1e-3


def test_a_float32_working_form_is_reused_and_certified_in_float64():
    K, _ = classification(500, 1)
    working = Stored(K.astype(np.float32), Workers(), rounding=1e-7)
    before, solution = working.matrix.copy(), None
    for C in 0.1, 10, 1000:
        problem = classification(500, C)[1]
        solution = solve(stored(K), problem, Settings("smo"), solution, working)
        assert solution.violation == pytest.approx(violation(K, problem, solution.beta), abs=1e-9)
        assert solution.converged(Settings())
    assert_array_equal(working.matrix, before)


@pytest.mark.parametrize("groups", [1, 2])
def test_momentum_keeps_the_constraints_and_the_gradient_and_saves_steps(groups):
    K, problem = classification(600, C=1000)
    if groups == 2:
        sign = -problem.p
        problem = Problem.between(0 * sign, 1000 * sign, sign > 0, (-1e5, 1e5))

    def descend(run):
        point, steps = Point.at(stored(K), problem, make_feasible(problem, np.zeros(600))), 0
        while done := run_smo(K, point.arrays, 1e-3, run, groups=groups)[0]:
            steps += done
        return point, steps

    (point, steps), (_, plain_steps) = descend(6000), descend(600)  # too short for momentum
    assert steps < plain_steps / 2
    assert violation(K, problem, point.beta) <= 1.01e-3
    assert_allclose(point.neg_gradient, -problem.p - K @ point.beta, atol=1e-7)
    assert_allclose(np.bincount(problem.group, point.beta), problem.totals, atol=1e-6)
    assert_array_equal(point.beta, point.beta.clip(problem.lower, problem.upper))


@pytest.mark.parametrize("passes", [_passes, COMPILED])
def test_the_passes_agree_with_array_formulas(passes):
    K, problem = classification(80, C=2)
    beta = make_feasible(problem, np.random.default_rng(0).normal(size=80) * 2)
    point = Point.at(stored(K), problem, beta)
    point.passes = passes
    g, rises, falls = point.neg_gradient, beta < problem.upper, beta > problem.lower
    violations = point.violations()
    assert violations.largest == pytest.approx(violation(K, problem, beta))
    assert violations.offsets[0] == pytest.approx(g[rises & falls].mean())
    assert (violations.free, violations.support) == ((rises & falls).sum(), (beta != 0).sum())
    assert abs(np.subtract(*g[list(violations.pair)])) == violations.largest
    farther, nearer = abs(g[list(violations.pair)] - violations.offsets[0])
    assert farther > nearer


def test_the_gap_is_the_primal_objective_less_the_dual():
    K, problem = classification(60, C=2)
    beta, sign = make_feasible(problem, np.random.default_rng(0).normal(size=60)), -problem.p
    solution = certify(problem, beta, sign - K @ beta, offsets=np.array([0.1]))
    half_norm = beta @ K @ beta / 2
    primal = half_norm + 2 * np.maximum(0, 1 - sign * (K @ beta + 0.1)).sum()
    assert solution.objective == pytest.approx(abs(beta).sum() - half_norm)
    assert solution.gap == pytest.approx(1 - solution.objective / primal)


def test_smo_runs_without_the_compiler():
    code = """
from tests.dual.test_problem import *
K, problem = classification(60, C=300)
for working in None, Stored(K.astype(np.float32), Workers(), 1e-7):
    solution = solve(stored(K), problem, Settings("smo"), None, working)
    assert solution.iterations > 300 and violation(K, problem, solution.beta) <= 1e-3
"""
    environment = os.environ | {"NUMBA_DISABLE_JIT": "1", "PYTHONPATH": os.pathsep.join(sys.path)}
    subprocess.run(
        [sys.executable, "-Werror::RuntimeWarning", "-c", code], env=environment, check=True
    )
