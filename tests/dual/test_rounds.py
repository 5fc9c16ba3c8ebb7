"""The choice of a working set, and the compiled rounds that threads share."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from skkernel._dual import Problem
from skkernel._dual._point import Point
from skkernel._dual._problem import make_feasible
from skkernel._dual._rounds import run_rounds
from skkernel._dual._selection import run_neighbours, run_violators
from skkernel._runtime._threads import Workers
from tests.common import bell, clouds
from tests.dual.test_batch import tiled
from tests.dual.test_problem import violation


def random_point(n, groups, seed, ties=False):
    """A third of the variables are at each bound, and a third are free."""
    random = np.random.default_rng(seed)
    reach, group = random.choice([-1.0, 1.0], n), np.arange(n) % groups
    problem = Problem.between(np.zeros(n), reach, group, (0.0,) * groups)
    neg_gradient = np.sign(reach) if ties else random.standard_t(2, n) + 5 * group
    return Point.of(problem, reach * random.choice([0, 0.5, 1], n), neg_gradient)


def pull(point, middles):
    excess = point.neg_gradient - np.array(middles)[point.group]
    return np.where(point.beta == point.lower, excess, -excess)


@pytest.mark.parametrize("ties", [False, True])
@pytest.mark.parametrize("groups", [1, 2])
@pytest.mark.parametrize("n", [17, 100, 3001])
def test_violators_join_the_free_variables(n, groups, ties):
    for seed, fresh in enumerate([2, 8, 60, 500, 10_000]):
        point, index = random_point(n, groups, seed, ties), np.empty(n + 1, int)
        found, free = point.violations(), point.free()
        size, complete = run_violators(point.arrays, found, index, fresh, seed)
        chosen = set(index[:size])
        assert_array_equal(index[: len(free)], free)
        assert len(chosen) == size <= len(free) + fresh
        assert chosen >= set(found.pair)
        urgency = pull(point, found.middles)
        assert (urgency[index[len(free) : size]] > -0.51 * found.largest).all()
        assert bool(complete) == (fresh == 10_000) or n < 3001
        if complete:
            assert chosen >= set(np.flatnonzero(urgency > -0.5 * found.largest))
        elif n == 3001:
            assert size >= len(free) + 0.8 * fresh - 2


def test_violators_are_drawn_in_proportion_to_their_pull():
    n = 30_000
    reach = np.resize([1.0, -1.0], n)
    strength = np.where(np.arange(n) < n // 2, 1.0, 3.0)
    point = Point.of(Problem.between(np.zeros(n), reach), np.zeros(n), reach * strength)
    index, draws = np.empty(n + 1, int), []
    for turn in 0, 12345:
        size, _ = run_violators(point.arrays, point.violations(), index, 2000, turn)
        assert strength[index[:size]].mean() == pytest.approx((1 + 9) / 4, abs=0.05)
        draws.append(set(index[:size]))
    assert len(draws[0] & draws[1]) < 1000


@pytest.mark.parametrize("groups", [1, 2])
def test_neighbours_are_close_and_hold_the_worst_pair(groups):
    point, index = random_point(3001, groups, 0), np.empty(3002, int)
    found, spread = point.violations(), np.random.default_rng(1).random(3001)
    for distance in spread, np.ones(3001), np.zeros(3001):
        (size,) = run_neighbours(point.arrays, found, index, 300, 0, distance)
        assert 250 <= len(set(index[:size])) == size <= 300
        assert set(index[:size]) >= set(found.pair)
        assert np.median(distance[index[:size]]) <= np.quantile(distance, 0.1)


@pytest.mark.parametrize("most", [24, 300, 2000])
@pytest.mark.parametrize("groups", [1, 2])
def test_rounds_reach_tol_alike_on_any_number_of_threads(vector_width, groups, most):
    X, y = clouds(1500, width=5)
    sign, K = np.where(np.arange(1500) % 5, 2.0 * y - 1, 1 - 2.0 * y), bell(X, X)
    problem = Problem.between(-sign, 3 * sign)
    if groups == 2:
        problem = Problem.between(0 * sign, 3 * sign, sign > 0, (-1200.0, 1200.0))
    betas = []
    for helpers in 0, 3:
        with Workers() as workers:
            workers.count = workers.idle = helpers
            gram = tiled(X, workers=workers)
            point = Point.at(gram, problem, make_feasible(problem, np.zeros(1500)))
            while run_rounds(gram, point, 1e-3, 10**6, most)[0]:
                pass
            assert workers.idle == helpers
        betas.append(point.beta)
    assert_array_equal(*betas)
    assert violation(K, problem, point.beta) <= 1e-3
    assert_allclose(point.neg_gradient, -problem.p - K @ point.beta, atol=1e-9)
    assert_allclose(np.bincount(problem.group, point.beta), problem.totals, atol=1e-8)


def test_rounds_stop_after_the_steps_that_they_are_given():
    X, y = clouds(1500)
    gram, sign = tiled(X), 2.0 * y - 1
    point = Point.at(gram, Problem.between(-sign, sign), np.zeros(1500))
    assert run_rounds(gram, point, 1e-3, 70, 100)[0] == 70
    assert 70 < np.count_nonzero(point.beta) <= 140
