"""The compiled batch: what it solves, what it leaves, and that its certificates are true."""

import tracemalloc
from dataclasses import fields
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from skkernel._dual import Settings
from skkernel._dual._batch import Subproblems
from skkernel._dual._machines import c_svc, nu_svc
from skkernel._gram import Stored, Tiled, View
from skkernel._model import _solving
from skkernel._model._classes import pair_variables
from skkernel._model._probability import FOLDS
from skkernel._model._solving import fold_weights, solve_machines
from skkernel._runtime._threads import Workers
from skkernel.kernels import Gaussian, Linear
from skkernel.kernels._scope import formula_of
from tests.common import bell, clouds
from tests.truth import matrix_certificate

BELL = Gaussian(2**0.5)


@pytest.fixture
def general(monkeypatch):
    """The calls of the general solver."""
    calls, solve = [], _solving.solve
    monkeypatch.setattr(_solving, "solve", lambda *given: calls.append(given) or solve(*given))
    return calls


def pairs(y):
    weight = np.random.default_rng(0).uniform(0.5, 2, len(y))
    return Subproblems(*pair_variables(y, y.max() + 1), weight, 1 + y / 4)


def solve(gram, problems, Cs, guess=None, **settings):
    path = [partial(c_svc, C=C) for C in Cs]
    return solve_machines(gram, problems, path, Settings(**settings), guess)


def tiled(X, kernel=BELL, workers=None):
    return Tiled(formula_of(kernel, X), workers or Workers())


def assert_certified(K, problems, C, machines, tol=1e-3, converged=True):
    for m in range(len(problems)):
        span = problems.variables(m, m + 1)
        rows, y = problems.samples[span], problems.y[span]
        reach = y * (C * problems.factor * problems.weight)[rows]
        box = np.minimum(reach, 0), np.maximum(reach, 0)
        true = matrix_certificate(
            K[np.ix_(rows, rows)], machines.beta[span], box, y, 0.0, machines.offsets[m]
        )
        assert (true.violation <= tol and true.gap <= 10 * tol) == converged
        assert_allclose(machines.violations[m], true.violation, atol=1e-6 * tol + true.noise)
        assert_allclose(machines.gaps[m], true.gap, atol=1e-6 * tol + 100 * true.noise)
        assert_allclose(machines.objectives[m], true.objective, rtol=1e-9)


@pytest.mark.parametrize("tol", [1e-3, 1e-6])
@pytest.mark.parametrize("form", ["dense", "sparse", "stored"])
@pytest.mark.parametrize(("n", "classes"), [(4, 2), (65, 2), (333, 2), (1500, 7)])
def test_pairs_and_paths_have_true_certificates(n, classes, form, tol, general):
    X, y = clouds(n, classes, width=7)
    K, problems, Cs = bell(X, X), pairs(y), [0.01, 1, 10]
    if form == "sparse":  # each class has its own columns
        X = np.hstack([X * (y == k)[:, None] for k in range(7)] + [np.zeros((n, 200))])
        K, X = bell(X, X), sparse.csr_array(X)
    results = solve(Stored(K, Workers()) if form == "stored" else tiled(X), problems, Cs, tol=tol)
    assert not general
    for C, machines in zip(Cs, results, strict=True):
        assert_certified(K, problems, C, machines, tol)


def test_held_out_values_are_those_of_machines_without_the_fold(general):
    X, y = clouds(150, 3)
    K, problems = bell(X, X), pairs(y)
    problems.folds = fold_weights(np.arange(150) % FOLDS, y, problems.weight)
    (machines,) = solve(tiled(X), problems, [2])
    assert not general
    assert_certified(K, problems, 2, machines)
    (wanted,) = solve(tiled(X), problems, [2], solver="cvxopt")
    assert_allclose(machines.held_out, wanted.held_out, atol=0.1)
    assert abs(machines.held_out - wanted.held_out).mean() < 0.01


def test_a_sample_that_is_there_twice_keeps_both_its_weights(general):
    X, y = clouds(100)
    twice = np.arange(200) % 100
    problems = pairs(y[twice])
    (machines,) = solve(View(tiled(X), twice), problems, [1])
    assert not general
    assert_certified(bell(X[twice], X[twice]), problems, 1, machines)


def test_any_guess_is_a_start_and_a_solution_needs_no_step(general):
    X, y = clouds(300, 3)
    problems = pairs(y)
    guess = np.random.default_rng(0).normal(0, 5, 2 * len(problems.y))[::2]
    (first,) = solve(tiled(X), problems, [1], guess)
    (again,) = solve(tiled(X), problems, [1], first.beta, tol=2e-3)
    assert not general
    assert_certified(bell(X, X), problems, 1, first)
    assert not again.iterations.any()


def test_a_hard_machine_is_left_to_the_general_solver(general):
    X, y = clouds(300, 3)
    problems = pairs(y)
    easy, hard = solve(tiled(X, Linear()), problems, [0.1, 1e4])
    assert general
    assert all(problem.upper.max() > 1e3 for _, problem, *_ in general)
    assert_certified(X @ X.T, problems, 0.1, easy)
    assert_certified(X @ X.T, problems, 1e4, hard)


def test_a_small_cache_holds(general):
    X, y = clouds(1000)
    gram, problems, memory = tiled(X), pairs(y), 2 * 2**20  # half of K in float32
    solve(gram, problems, [1])  # compiles
    tracemalloc.start()
    (machines,) = solve(gram, problems, [1], memory=memory)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert not general
    assert peak < memory + 1000 * len(y)
    assert_certified(bell(X, X), problems, 1, machines)


@pytest.mark.parametrize("memory", [1, 2**17, 2**18])
def test_any_cache_gives_true_certificates(memory):
    X, y = clouds(300, 3)
    (machines,) = solve(tiled(X), pairs(y), [1], memory=memory)
    assert_certified(bell(X, X), pairs(y), 1, machines)


def test_the_results_do_not_depend_on_the_threads(general):
    X, y = clouds(2000, 8, width=8)
    alone = solve(tiled(X), pairs(y), [1, 10])
    with Workers() as workers:
        workers.count = workers.idle = 4
        shared = solve(tiled(X, workers=workers), pairs(y), [1, 10])
        assert workers.helpers.count == 4
    assert not general
    for one, many in zip(alone, shared, strict=True):
        for field in fields(one):
            assert_array_equal(getattr(one, field.name), getattr(many, field.name))


def test_the_general_solver_certifies_each_step_of_a_path_for_its_own_bound():
    X, y = clouds(200)
    X[y == 1] += 3  # no multiplier reaches either bound
    _, wider = solve(tiled(X), pairs(y), [100, 1e4], shrinking=False)
    assert_certified(bell(X, X), pairs(y), 1e4, wider)


@pytest.mark.parametrize("folds", [False, True])
@pytest.mark.parametrize("nu", [0.3, 0.5])
@pytest.mark.parametrize(("n", "classes"), [(30, 2), (333, 2), (280, 7)])
def test_nu_classifiers_are_those_of_cvxopt(n, classes, nu, folds, general):
    X, y = clouds(n, classes, width=7)
    problems, path = pairs(y), [partial(nu_svc, nu=nu)]
    if folds:
        problems.folds = fold_weights(np.arange(n) % FOLDS, y, problems.weight)
    (found,) = solve_machines(tiled(X), problems, path, Settings(tol=1e-5))
    assert not general
    (wanted,) = solve_machines(tiled(X), problems, path, Settings(solver="cvxopt"))
    for name in "beta", "offsets", "bounds", "objectives", "squared_norms":
        assert_allclose(getattr(found, name), getattr(wanted, name), rtol=1e-3, atol=1e-3)
    assert_allclose(found.held_out, wanted.held_out, atol=0.1)
    assert found.violations.max() <= 1e-5


@pytest.mark.parametrize("max_iter", [1, 40])
def test_a_machine_that_max_iter_stops_has_a_true_certificate(max_iter, general):
    X, y = clouds(900, 3)
    problems = pairs(y)
    (machines,) = solve(tiled(X), problems, [1], max_iter=max_iter)
    assert not general
    assert (machines.iterations == max_iter).all()
    assert (machines.shortfalls > 1).all()
    assert_certified(bell(X, X), problems, 1, machines, converged=False)
