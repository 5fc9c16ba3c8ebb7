"""MultipleKernelSVC: its optimum, its certificate, its limits and its kinds of input."""

import itertools
import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, sparse
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.metrics.pairwise import linear_kernel, rbf_kernel
from sklearn.model_selection import GridSearchCV, cross_val_predict
from sklearn.utils.estimator_checks import parametrize_with_checks

from skkernel import DualSVC, MultipleKernelSVC
from skkernel._mkl import _small
from skkernel._mkl._stack import normalised_sum
from skkernel._model._training import TrainingSet
from skkernel.inspection import radius_margin_bound
from skkernel.kernels import Columns, Gaussian, Hamming, Linear, Polynomial, Sigmoid, Spectrum

BY_COLUMN = [Columns(Gaussian(), [column]) for column in range(6)]


def sample(n, classes=2):
    """Six columns, of which only the first two matter."""
    random = np.random.default_rng(0)
    X = random.normal(size=(n, 6))
    signal = X[:, 0] ** 2 + X[:, 1] + 0.2 * random.normal(size=n)
    return X, np.digitize(signal, np.quantile(signal, np.arange(1, classes) / classes))


def column_grams(X):
    return np.array([rbf_kernel(column[:, None], gamma=0.5) for column in X.T])


def true_gap(model, grams, y):
    """The relative gap between the primal and the dual objective, for two classes."""
    sign = 2.0 * y - 1
    beta = sign * model.alpha_
    norms = grams @ beta @ beta
    f = model.weights_ @ (grams @ beta) + model.intercept_
    primal = model.weights_ @ norms / 2 + model.C * np.maximum(0, 1 - sign * f).sum()
    q = np.inf if model.p == 1 else 1 / (1 - 1 / model.p)
    return 1 - (model.alpha_.sum() - np.linalg.norm(norms, q) / 2) / primal


# One check cuts the solver short, with max_iter=1000 and class weights seven orders apart.
@pytest.mark.filterwarnings("ignore:.*max_iter")
@parametrize_with_checks([MultipleKernelSVC([Gaussian(), ("line", Linear())], tol=1e-8)])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("p", [1, 1.5, 4])
def test_matches_a_general_optimiser(p, classes):
    """Maximise Σ α − ‖t‖_q / 2 subject to tₘ ≥ βᵀKₘβ, over the multipliers of all pairs at once."""
    X, y = sample(18, classes)
    weight = np.random.default_rng(1).uniform(0.5, 2, len(y))
    pairs = [(i, j) for i in range(classes) for j in range(i)]
    signs = np.array([1.0 * (y == i) - (y == j) for i, j in pairs])
    pair, row = signs.nonzero()
    sign, n = signs[pair, row], len(row)
    Q = column_grams(X[row, :3]) * np.outer(sign, sign) * (pair == pair[:, None])
    spread, q = (np.ones((3, 1)), 1) if p == 1 else (np.eye(3), p / (p - 1))
    result = optimize.minimize(
        lambda v: np.linalg.norm(v[n:], q) / 2 - v[:n].sum(),
        np.full(n + spread.shape[1], 0.1),
        method="SLSQP",
        bounds=[(0, 2 * w) for w in weight[row]] + [(0, None)] * spread.shape[1],
        constraints=[
            {"type": "eq", "fun": lambda v: np.bincount(pair, sign * v[:n])},
            {"type": "ineq", "fun": lambda v: spread @ v[n:] - Q @ v[:n] @ v[:n]},
        ],
        options={"ftol": 1e-11, "maxiter": 500},
    )
    model = MultipleKernelSVC(BY_COLUMN[:3], C=2, p=p, tol=1e-8).fit(X, y, weight)
    assert model.dual_objective_.sum() == pytest.approx(-result.fun, rel=1e-6)
    assert np.linalg.norm(model.weights_, p) == pytest.approx(1)


@pytest.mark.parametrize("solver", ["cvxopt", "smo"])
@pytest.mark.parametrize("p", [1, 1.01, 2, 20, np.inf])
def test_reports_the_true_gap_after_few_rounds(p, solver):
    X, y = sample(120)
    model = MultipleKernelSVC(BY_COLUMN, C=3, p=p, solver=solver).fit(X, y)
    assert model.mkl_gap_ == pytest.approx(true_gap(model, column_grams(X), y), abs=1e-8)
    assert model.mkl_gap_ <= model.tol
    assert model.n_rounds_ <= 15


@pytest.mark.parametrize("C", [1e-4, 1])
def test_p_1_drops_noise(C):
    model = MultipleKernelSVC(BY_COLUMN, C=C, p=1).fit(*sample(300))
    assert model.weights_[2:].sum() < 0.02


def test_p_1_is_quick_on_similar_kernels():
    kernels = [Gaussian(sigma) for sigma in np.geomspace(0.5, 20, 8)]
    assert MultipleKernelSVC(kernels, C=10, p=1, tol=1e-6).fit(*sample(300)).n_rounds_ <= 15


def test_p_1_converges_where_the_multipliers_are_not_unique():
    random = np.random.default_rng(0)
    X = random.integers(2, size=(300, 8))
    y = X[:, 0] ^ (random.random(300) < 0.15)
    model = MultipleKernelSVC([Columns(Hamming(), [j]) for j in range(8)], C=10, p=1).fit(X, y)
    assert model.weights_[0] > 0.99


def test_hard_margin_has_its_closed_form():
    """Two points have sₘ proportional to their squared distance under Kₘ, and so has d at p = 2."""
    kernels = [Columns(Linear(), [0]), Columns(Linear(), [1]), 0 * Linear()]
    X = [[0, 0], [np.sqrt(3), 2]]
    model = MultipleKernelSVC(kernels, C=np.inf, tol=1e-10).fit(X, [0, 1])
    assert_allclose(model.weights_, [0.6, 0.8, 0], atol=1e-6)
    assert_allclose(model.margin_, np.sqrt(5) / 2)


@pytest.mark.parametrize("p", [1, 2, np.inf])
def test_kernels_of_zero_norm(p):
    X, y = sample(40)
    model = MultipleKernelSVC([0 * Linear(), 0 * Linear() + 1], p=p).fit(X, y)
    assert_allclose(model.dual_objective_, 40)
    model = MultipleKernelSVC([0 * Linear(), Gaussian()], p=p, tol=1e-8).fit(X, y)
    assert_allclose(model.weights_, [p == np.inf, 1], atol=1e-3)


@pytest.mark.parametrize(
    ("kernels", "offset"),
    [([Gaussian(2), Polynomial(), linear_kernel], 0), ([Linear(), Polynomial()], 10)],
)
def test_is_the_svc_of_its_kernel(kernels, offset):
    X, y = sample(90, classes=3)
    X += offset
    options = {"class_weight": {0: 2}, "probability": True, "random_state": 0, "tol": 1e-7}
    model = MultipleKernelSVC(kernels, **options).fit(X, y)
    model = pickle.loads(pickle.dumps(model))
    assert_array_equal(model.kernel_.weights, model.weights_)
    plain = DualSVC(kernel=model.kernel_, **options).fit(X, y)
    assert_allclose(model.decision_function(X), plain.decision_function(X), atol=1e-4)
    assert_allclose(model.intercept_, plain.intercept_, atol=1e-3)
    assert_allclose(model.predict_proba(X), plain.predict_proba(X), atol=0.01)


def test_sparse_input():
    X, y = sample(60)
    X[abs(X) < 0.7] = 0
    model = MultipleKernelSVC([Gaussian(), Linear()], tol=1e-8)
    dense = model.fit(X, y).weights_
    assert_allclose(model.fit(sparse.csr_array(X), y).weights_, dense, atol=1e-4)


def test_searches_nested_parameters_on_a_frame():
    X, y = sample(60)
    notes = np.where(y, "late fee", "paid")
    frame = pd.DataFrame({"size": X[:, 5], "note": notes})
    kernels = [("size", Columns(Gaussian(), ["size"])), ("text", Columns(Spectrum(3), "note"))]
    search = GridSearchCV(MultipleKernelSVC(kernels, p=1), {"text__kernel__k": [30, 2]}, cv=2)
    assert search.fit(frame, y).best_params_ == {"text__kernel__k": 2}
    assert search.best_estimator_.weights_[1] > 0.99
    assert kernels[1][1].kernel.k == 3
    strings = MultipleKernelSVC([Spectrum(2), Spectrum(3)]).fit(notes.tolist(), y)
    assert_array_equal(strings.predict(["paid", "fee late"]), [0, 1])


def test_a_name_replaces_its_kernel():
    kernels = [Linear(), ("wide", Linear())]
    model = MultipleKernelSVC(kernels).set_params(k0=Polynomial(), wide=Gaussian(), wide__sigma=3)
    assert clone(model).kernels == [Polynomial(), ("wide", Gaussian(3))]
    assert kernels == [Linear(), ("wide", Linear())]


def test_stays_within_the_cache():
    X, y = sample(1500)
    model = MultipleKernelSVC(BY_COLUMN[:3], p=1, cache_size=8)
    weights = clone(model).set_params(cache_size=1024).fit(X, y).weights_
    tracemalloc.start()
    model.fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * len(X) ** 2
    assert_allclose(model.weights_, weights, atol=0.02)


def test_warns_when_out_of_rounds():
    X, y = sample(60)
    with pytest.warns(ConvergenceWarning, match="Raise max_rounds"):
        model = MultipleKernelSVC(BY_COLUMN, p=1, max_rounds=1).fit(X, y)
    assert model.fit_status_ == 1
    assert model.mkl_gap_ == pytest.approx(true_gap(model, column_grams(X), y))


@pytest.mark.parametrize("options", [{"max_iter": 0}, {"max_iter": 1}, {"tol": 1e-30}])
def test_gives_up_when_the_machines_cannot_converge(options):
    with pytest.warns(ConvergenceWarning):
        model = MultipleKernelSVC(BY_COLUMN, max_rounds=10**6, **options).fit(*sample(40))
    assert model.n_rounds_ < 200


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"p": 0.5}, r"p must be a number in \[1, inf\]"),
        ({"p": np.nan}, "p must be"),
        ({"kernels": []}, "non-empty list"),
        ({"kernels": Gaussian()}, "non-empty list"),
        ({"kernels": ["rbf"]}, "non-empty list"),
        ({"kernels": [Gaussian]}, "non-empty list"),
        ({"kernels": [("C", Linear())]}, "name 'C'"),
        ({"kernels": [("a", Linear()), ("a", Linear())]}, "name 'a'"),
        ({"kernels": [Gaussian(), ("bad", Sigmoid())]}, "'bad'.* not positive semidefinite"),
    ],
)
def test_a_refused_refit_leaves_the_model(params, message):
    X, y = sample(40)
    model = MultipleKernelSVC(BY_COLUMN).fit(X, y)
    before = model.decision_function(X)
    with pytest.raises(ValueError, match=message):
        model.set_params(**params).fit(X, y)
    assert_array_equal(model.decision_function(X), before)


def test_refuses_a_kernel_that_is_indefinite_beyond_the_tested_samples():
    X, y = sample(400)
    X[::2] = 0
    with pytest.raises(ValueError, match=r"'k1'.* not positive semidefinite"):
        MultipleKernelSVC([Linear(), lambda A, B: -0.1 * A @ B.T]).fit(pd.DataFrame(X), y)


def test_a_few_of_many_kernels_are_chosen():
    X = np.random.default_rng(0).normal(size=(100, 150))
    y = 1 * (X[:, 0] + X[:, 1] > 0)
    model = MultipleKernelSVC([Columns(Gaussian(), [j]) for j in range(150)], p=1).fit(X, y)
    assert set(np.argsort(model.weights_)[-2:]) == {0, 1}
    assert true_gap(model, column_grams(X), y) <= model.tol


def test_max_time_keeps_a_useful_model_and_a_true_gap():
    X, y = sample(2000)
    with pytest.warns(ConvergenceWarning, match="Raise max_time"):
        model = MultipleKernelSVC(BY_COLUMN[:3], max_time=1e-9).fit(X, y)
    assert (model.n_rounds_, model.fit_status_) == (1, 1)
    assert model.tol < model.mkl_gap_ == pytest.approx(true_gap(model, column_grams(X[:, :3]), y))


@pytest.mark.parametrize("probability", [False, True])
def test_ample_max_time_changes_nothing(probability):
    X, y = sample(400)
    model = MultipleKernelSVC(BY_COLUMN[:3], tol=1e-6, probability=probability, random_state=0)
    timed, method = clone(model).set_params(max_time=1e4), "predict" + "_proba" * probability
    assert_allclose(timed.fit(X, y).weights_, model.fit(X, y).weights_, atol=1e-3)
    assert_allclose(getattr(timed, method)(X), getattr(model, method)(X), atol=0.02)


@pytest.mark.parametrize("classes", [2, 3])
def test_a_warm_start_saves_rounds_and_is_right_whatever_has_changed(classes):
    X, y = sample(60, classes)
    warm = MultipleKernelSVC(BY_COLUMN, p=1, tol=1e-7, warm_start=True)
    assert warm.fit(X, y).n_rounds_ > 3
    assert warm.fit(X, y).n_rounds_ == 1
    for arguments, samples in [
        ({}, X[:, ::-1]),
        ({"C": np.inf}, X),
        ({"C": 1}, X),
        ({"p": 3}, X[:, ::-1]),
        ({"p": np.inf}, X),
        ({"p": 1, "kernels": BY_COLUMN[:4]}, X),
    ]:
        warm.set_params(**arguments).fit(samples, y)
        assert_allclose(warm.weights_, clone(warm).fit(samples, y).weights_, atol=1e-3)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("probability", [False, True])
def test_short_warm_fits_converge_with_a_true_gap_on_the_way(probability, monkeypatch):
    """The clock advances at each look, so a fit has time for no more than its first step."""
    monkeypatch.setattr("time.time", itertools.count(step=0.001).__next__)
    X, y = sample(800)
    grams = column_grams(X[:, :3])
    model = MultipleKernelSVC(
        BY_COLUMN[:3], max_time=1e-9, warm_start=True, probability=probability
    )
    for _ in range(12):
        model.fit(X, y)
        assert true_gap(model, grams, y) == pytest.approx(model.mkl_gap_, abs=1e-6)
        if not model.fit_status_:
            break
    assert model.fit_status_ == 0


# ---- A stack of precomputed kernels


def column_stack(X):
    return np.moveaxis(column_grams(X), 0, -1)


@pytest.mark.parametrize("classes", [2, 3])
def test_a_stack_gives_the_model_of_its_kernels(classes):
    X, y = sample(120, classes)
    X[1], y[1], weight = X[0], y[0], np.arange(1, 81) % 5
    stack, arguments = (
        column_stack(X)[:, :80],
        {"probability": True, "random_state": 0, "tol": 1e-7},
    )
    stack.flags.writeable = False
    wanted = MultipleKernelSVC(BY_COLUMN, **arguments).fit(X[:80], y[:80], weight)
    model = MultipleKernelSVC("precomputed", **arguments).fit(stack[:80], y[:80], weight)
    saved = pickle.dumps(model)
    assert len(saved) < stack.nbytes / 20
    model = pickle.loads(saved)
    assert_allclose(model.weights_, wanted.weights_, atol=1e-4)
    assert_allclose(model.decision_function(stack), wanted.decision_function(X), atol=1e-4)
    assert_allclose(model.predict_proba(stack), wanted.predict_proba(X), atol=1e-2)
    assert_array_equal(model.predict(stack.astype(np.float32).tolist()), wanted.predict(X))
    bounds = radius_margin_bound(model, stack[:80]), radius_margin_bound(wanted, X[:80])
    assert_allclose(*bounds, rtol=1e-3)


@pytest.mark.parametrize("stacked", [False, True])
@pytest.mark.parametrize("p", [1, 2])
def test_the_path_for_large_problems_gives_the_same_model(stacked, p, monkeypatch):
    X, y = sample(120, 3)
    X, kernels = (column_stack(X), "precomputed") if stacked else (X, BY_COLUMN)
    small = MultipleKernelSVC(kernels, p=p, tol=1e-7).fit(X, y)
    monkeypatch.setattr(_small, "MOST_ROWS", 0)
    large = clone(small).fit(X, y)
    assert_allclose(large.weights_, small.weights_, atol=1e-4)
    assert_allclose(large.decision_function(X), small.decision_function(X), atol=1e-4)


def test_a_stack_under_cross_validation():
    X, y = sample(90)
    stack = column_stack(X)
    given, wanted = (MultipleKernelSVC(kernels, tol=1e-7) for kernels in ("precomputed", BY_COLUMN))
    values = cross_val_predict(given, stack, y, cv=3, method="decision_function")
    truth = cross_val_predict(wanted, X, y, cv=3, method="decision_function")
    assert_allclose(values, truth, atol=1e-4)
    search = GridSearchCV(given, {"C": [1e-3, 10], "p": [1]}, cv=3).fit(stack, y)
    assert search.best_params_["C"] == 10
    assert true_gap(search.best_estimator_, column_grams(X), y) < 1e-6


def test_samples_that_only_a_small_kernel_tells_apart_are_no_copies():
    X, y = sample(40)
    stack = np.stack([np.full((40, 40), 1e15), column_stack(X)[..., 0]], axis=-1)
    data = TrainingSet.of(normalised_sum(stack), y, np.ones(40), "precomputed")
    assert len(data.rows) == 40


def test_a_wrong_stack_is_explained():
    X, y = sample(30)
    stack, model = column_stack(X), MultipleKernelSVC("precomputed")
    skewed, negative, missing = stack.copy(), stack * [1, 1, 1, 1, -1, 1], stack.copy()
    skewed[0, 1, 2], missing[3, 3, 3] = 9, np.nan
    for wrong, message in [
        (list(column_grams(X)), r"got \(6, 30, 30\).*np.stack"),
        (stack[..., 0], "must have the shape"),
        (stack[..., :0], "must have the shape"),
        (skewed, r"X\[:, :, 2\].*not symmetric"),
        (negative, r"X\[:, :, 4\] is not positive semidefinite"),
        (missing, "NaN"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.fit(wrong, y)
    with pytest.raises(NotFittedError):
        model.predict(stack)
    for wrong in stack[:, :29], stack[..., :5], stack[..., 0]:
        with pytest.raises(ValueError, match=r"shape \(n_samples, 30, 6\)"):
            model.fit(stack, y).predict(wrong)
