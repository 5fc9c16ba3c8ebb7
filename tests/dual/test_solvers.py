"""The solvers against each other, and against a float64 certificate on each of their paths."""

import contextlib

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist
from sklearn.datasets import load_breast_cancer, make_classification
from sklearn.exceptions import ConvergenceWarning

from skkernel import DualNuSVC, DualSVC, DualSVR
from skkernel._dual import _solve
from skkernel._dual._cholesky import cholesky
from skkernel._model import _solving
from skkernel._runtime._threads import Workers
from tests.common import clouds
from tests.truth import pair_certificates, regression_certificate


def gaussian(X, gamma):
    return np.exp(-gamma * cdist(X, X, "sqeuclidean"))


def assert_certified(model, K, y):
    for k, truth in enumerate(pair_certificates(model, K, y)):
        assert truth.violation <= model.tol + truth.noise
        assert truth.violation == pytest.approx(
            model.kkt_violation_[k], abs=1e-9 + 10 * truth.noise
        )
        assert truth.gap == pytest.approx(model.duality_gap_[k], rel=1e-3, abs=1e-7)
        assert truth.objective == pytest.approx(model.dual_objective_[k], rel=1e-6)


@pytest.mark.parametrize("seed", range(20))
def test_the_solvers_agree(seed):
    random = np.random.default_rng(seed)
    X, y = make_classification(int(random.integers(20, 300)), 6, random_state=seed)
    params = {"C": 10 ** random.uniform(-1, 3), "kernel": ["rbf", "poly", "linear"][seed % 3]}
    qp, smo = (DualSVC(solver=s, tol=1e-9, **params).fit(X, y) for s in ("cvxopt", "smo"))
    assert [*qp.solver_, *smo.solver_] == ["cvxopt", "smo"]
    assert_allclose(qp.dual_objective_, smo.dual_objective_, rtol=1e-9)
    assert_allclose(qp.decision_function(X), smo.decision_function(X), atol=1e-6)


@pytest.mark.parametrize(
    ("width", "params"),
    [
        pytest.param(8, {}, id="float32 tiles"),
        pytest.param(8, {"C": 3000, "gamma": 0.02}, id="float32 is not enough"),
        pytest.param(8, {"tol": 1e-8}, id="float64"),
        pytest.param(8, {"gamma": 3, "cache_size": 2}, id="more free variables than fit"),
        pytest.param(8, {"C": 100, "shrinking": False}, id="no shrinking"),
        pytest.param(200, {"gamma": 0.002}, id="cached rows"),
        pytest.param(200, {"gamma": 0.002, "cache_size": 12}, id="evicted rows"),
    ],
)
def test_each_path_of_smo_is_certified(width, params):
    X, y = make_classification(2500, width, n_informative=5, flip_y=0.05, random_state=0)
    model = DualSVC(**{"gamma": 0.1, "solver": "smo"} | params).fit(X, y)
    assert_certified(model, gaussian(X, model.gamma), y)


def test_a_far_outlier_does_not_spoil_float32():
    X, y = make_classification(2500, 8, random_state=0)
    X[:3] = X[3:6] * 0.01 + 12
    assert_certified(DualSVC(gamma=0.2, C=50).fit(X, y), gaussian(X, 0.2), y)


def test_regression_on_tiles_is_certified():
    X = np.random.default_rng(0).normal(size=(2500, 4))
    y = np.sin(3 * X[:, 0]) + 0.3 * X[:, 1] ** 2
    model = DualSVR(C=20, gamma=0.5, epsilon=0.02).fit(X, y)
    truth = regression_certificate(model, gaussian(X, 0.5), y)
    assert truth.violation == pytest.approx(model.kkt_violation_[0], abs=1e-9)
    assert truth.violation <= 1e-3


@pytest.mark.parametrize("C", [1, 100, 1e4])
def test_the_low_rank_qp_holds_on_unscaled_data(C):
    X, y = load_breast_cancer(return_X_y=True)
    model = DualSVC(kernel="linear", C=C, solver="cvxopt").fit(X, y)
    Z = X.astype(np.longdouble)
    (truth,) = pair_certificates(model, Z @ Z.T, y)
    assert truth.violation < 1e-4
    assert np.sum((model.alpha_ > 0) & (model.alpha_ < C)) <= X.shape[1] + 1


@pytest.mark.parametrize(("C", "solver"), [(0.1, "smo"), (1e4, "cvxopt")])
def test_auto_takes_only_hard_linear_problems_to_the_low_rank_qp(C, solver):
    X, y = make_classification(3000, 10, random_state=0)
    model = DualSVC(kernel="linear", C=C, cache_size=8).fit(X, y)
    assert list(model.solver_) == [solver]
    assert_certified(model, X @ X.T, y)


def test_auto_leaves_a_slow_smo_for_a_low_rank_approximation(monkeypatch):
    X, y = make_classification(3500, 2, n_redundant=0, flip_y=0.5, random_state=0)
    ranks, solve_qp = [], _solve.solve_qp

    def watched(gram, *arguments):
        ranks.append(gram.rank)
        return solve_qp(gram, *arguments)

    monkeypatch.setattr(_solve, "solve_qp", watched)
    model = DualSVC(C=1e7, gamma=0.05).fit(X, y)
    assert len(ranks) == 1
    assert ranks[0] < 200
    assert pair_certificates(model, gaussian(X, 0.05), y)[0].violation < 1.1e-3


@pytest.mark.parametrize("solver", ["auto", "smo"])
@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_large_inseparable_data_has_no_margin(kernel, solver):
    X, y = make_classification(2000, 2, n_redundant=0, flip_y=0.3, random_state=0)
    with pytest.raises(ValueError, match="not separable"):
        DualSVC(C=np.inf, kernel=kernel, gamma=0.1, solver=solver).fit(X, y)
    with pytest.raises(ValueError, match="no margin"):
        DualNuSVC(nu=0.02, kernel=kernel, gamma=0.01, solver=solver).fit(X, y)


def test_a_tiny_c_still_ranks_the_samples():
    X, y = make_classification(600, 5, weights=[0.8], random_state=0)
    exact, quick = (DualSVC(C=1e-5, solver=s).fit(X, y) for s in ("cvxopt", "smo"))
    wanted = exact.decision_function(X)
    assert_allclose(quick.decision_function(X), wanted, atol=0.02 * np.ptp(wanted))


def noisy(n, width, seed=0):
    random = np.random.default_rng(seed)
    X = random.normal(size=(n, width))
    return X, (X[:, 0] > np.cos(3 * X[:, 1])) ^ (random.random(n) < 0.2)


def test_more_variables_are_free_than_a_stored_part_holds():
    X, y = noisy(6000, 12)
    model = DualSVC(C=30, gamma=0.4, solver="smo").fit(X, y)
    assert np.sum((model.alpha_ > 0) & (model.alpha_ < 30)) > 4096
    assert_certified(model, gaussian(X, 0.4), y)


@pytest.mark.parametrize("seed", [1, 3, 4])
def test_nu_finds_the_thin_margin_that_heavy_tails_leave(seed):
    random = np.random.default_rng(seed)
    Z = random.normal(size=(1500, 7))
    y = Z[:, 0] + Z[:, 1] ** 2 + 0.5 * random.normal(size=1500) > 1
    X = Z * random.pareto(1.0, Z.shape)
    model = DualNuSVC(nu=0.6).fit(X, y)
    margins = (2 * y - 1) * model.decision_function(X)
    assert np.mean(margins < 0.99) <= 0.6 <= np.mean(margins < 1.01)
    assert model.alpha_.max() > 1e5


@pytest.mark.parametrize("solver", ["auto", "smo", "cvxopt"])
def test_nu_takes_a_wider_margin_if_heavy_tails_hide_its_own(solver):
    X, y = make_classification(600, 6, flip_y=0.1, random_state=0)
    X[0, 0] = 1e5
    with pytest.warns(ConvergenceWarning, match="Scale the data"):
        model = DualNuSVC(nu=0.2, solver=solver).fit(X, y)
    assert model.score(X, y) > 0.8
    # The certificate is that of nu=0.2, whose bound no multiplier reaches.
    margins, bound = (2 * y - 1) * model.decision_function(X), model.alpha_.sum() / (0.2 * 600)
    assert model.alpha_.max() < bound
    found = max(
        margins[(y == c) & (model.alpha_ > 0)].max() - margins[y == c].min() for c in (0, 1)
    )
    assert model.kkt_violation_[0] == pytest.approx(found, rel=1e-2)


@pytest.mark.parametrize("width", [2, 5])
def test_regression_without_a_bound_refuses_noise_from_a_part_of_it(width, monkeypatch):
    X, y = noisy(4000, width)
    sizes, solve = [], _solving.solve
    monkeypatch.setattr(_solving, "solve", lambda K, *rest: sizes.append(len(K)) or solve(K, *rest))
    with pytest.raises(ValueError, match="of every target"):
        DualSVR(C=np.inf).fit(X, 1.0 * y)
    assert max(sizes) <= 2 * 1000  # two variables for each sample
    model = DualSVR(C=np.inf, epsilon=0.2).fit(X, np.sin(X[:, 0]))
    assert abs(model.predict(X) - np.sin(X[:, 0])).max() == pytest.approx(0.2, abs=1e-3)


@pytest.mark.parametrize("solver", ["smo", "cvxopt"])
@pytest.mark.parametrize("epsilon", [0, 0.05])
def test_regression_without_a_bound_puts_every_target_in_the_tube(solver, epsilon):
    X, y = noisy(150, 3)
    model = DualSVR(C=np.inf, gamma=2, epsilon=epsilon, solver=solver).fit(X, 1.0 * y)
    assert abs(model.predict(X) - y).max() == pytest.approx(epsilon, abs=1e-3)


@pytest.mark.parametrize("n", [5, 1300])
def test_cholesky_factors_by_panels_too(n):
    F = np.random.default_rng(0).normal(size=(n, n // 2))
    K = F @ F.T
    with Workers() as workers:
        L, ridge = cholesky(K, 1e-3, np.ones(n), 1e-15, workers)
    assert ridge == 1e-15
    assert_allclose(np.tril(L) @ np.tril(L).T, K + 1e-3 * np.eye(n), atol=1e-9)


@pytest.mark.parametrize("machine", [DualSVC, DualNuSVC, DualSVR])
def test_thousands_of_free_variables_need_no_stored_matrix(machine):
    X, y = clouds(4000, width=6)
    y = np.where(np.arange(4000) % 4, y, 1 - y)
    strength = {"nu": 0.2} if machine is DualNuSVC else {"C": 300}
    model = machine(gamma=0.5, solver="smo", cache_size=16, **strength).fit(X, y)
    assert len(model.support_) > 2000
    K = gaussian(X, 0.5)
    if machine is DualNuSVC:  # it is the C-classifier whose C is its largest multiplier
        model.C = abs(model.dual_coef_).max()
    if machine is DualSVR:
        truth = regression_certificate(model, K, y)
    else:
        (truth,) = pair_certificates(model, K, y)
    assert truth.violation < 2 * model.tol
    assert truth.gap < 10 * model.tol


@pytest.mark.parametrize(
    ("machine", "n", "distance", "offset"),
    [(DualSVC(C=0.01), 300, 0.75, 1e7), (DualNuSVC(), 20, 3.25, 1e8)],
)
def test_rounding_is_reported_without_free_variables_too(machine, n, distance, offset):
    machine.set_params(kernel=lambda A, B: A @ B.T)
    for seed in range(8):
        y = np.arange(n) % 2
        X = np.random.default_rng(seed).normal(size=(n, 3))[:, :2] + distance * y[:, None]
        wanted = machine.fit(X, y).decision_function(X)
        with contextlib.suppress(ValueError, ConvergenceWarning):  # either tells the user
            found = machine.fit(X + offset, y).decision_function(X + offset)
            assert_allclose(found, wanted, atol=0.02)


def test_smo_is_not_started_again_when_no_low_rank_is_close(monkeypatch):
    calls, factors, solve_smo = [], [], _solve.solve_smo
    monkeypatch.setattr(_solve, "solve_smo", lambda *given: calls.append(1) or solve_smo(*given))
    monkeypatch.setattr(_solve, "factorise", lambda *given: factors.append(None))
    monkeypatch.setattr(_solve, "_qp_cost", lambda n, rank, settings: 1e6 if rank else np.inf)
    X, y = noisy(4000, 12)
    model = DualSVC(gamma=0.1).fit(X, y)
    assert (len(calls), len(factors)) == (1, 1)
    assert_certified(model, gaussian(X, 0.1), y)
