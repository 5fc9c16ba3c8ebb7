"""Slips get a message with the way out, and a failed fit leaves the model alone."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.model_selection import GridSearchCV

from skkernel import DualNuSVC, DualNuSVR, DualOneClassSVM, DualSVC, DualSVCCV, DualSVR, DualSVRCV
from skkernel.kernels import Gaussian, Spectrum
from tests.common import (
    MACHINES,
    SOLVERS,
    bell,
    clouds,
    problem,
    table,
    table_kernel,
    values,
    words,
)


@pytest.mark.parametrize(
    ("machine", "name", "wrong"),
    [
        (DualSVC, "C", [0, -1, np.nan, "1", None, [1]]),
        (DualSVC, "kernel", ["gaussian", None, 3, Gaussian, np.eye(2)]),
        (DualSVC, "degree", [-1, 2.5]),
        (DualSVC, "gamma", [-1, np.inf, "Scale", None]),
        (DualSVC, "coef0", [np.nan]),
        (DualSVC, "tol", [0]),
        (DualSVC, "cache_size", [0]),
        (DualSVC, "max_iter", [-2, 1.5]),
        (DualSVC, "max_time", [0, -1, "1", np.nan]),
        (DualSVC, "solver", ["lbfgs"]),
        (DualSVC, "shrinking", ["no"]),
        (DualSVC, "probability", ["no"]),
        (DualSVC, "warm_start", ["no"]),
        (DualSVC, "verbose", ["no"]),
        (DualSVC, "n_jobs", [0, 1.5, "all"]),
        (DualSVC, "decision_function_shape", ["ova"]),
        (DualSVC, "class_weight", ["auto", [1, 2], {0: -1}]),
        (DualNuSVC, "nu", [0, 1.1]),
        (DualNuSVR, "nu", [0, 1.1]),
        (DualOneClassSVM, "nu", [0, 1.1]),
        (DualSVR, "epsilon", [-1]),
        (DualSVR, "C", [0, np.nan]),
        (DualNuSVR, "C", [np.inf]),
        (DualSVCCV, "Cs", [[], 0, 2.5, "1", np.ones((2, 2))]),
        (DualSVCCV, "kernel_grid", [{"gamma": [1]}, [], "sigma", [0.5, 1]]),
        (DualSVCCV, "search", ["random", None]),
        (DualSVRCV, "epsilons", [[], 0, 0.1]),
        (DualSVCCV, "warm_start", ["no"]),
        (DualSVCCV, "error_score", ["ignore"]),
        (DualSVCCV, "scoring", ["best"]),
        (DualSVCCV, "n_jobs", [0, "all"]),
    ],
)
def test_a_wrong_argument_is_named(machine, name, wrong):
    for value in wrong:
        with pytest.raises(ValueError, match=rf"\b{name}\b"):
            machine(**{name: value}).fit(*clouds())


@pytest.mark.parametrize("machine", MACHINES)
def test_parameters_meant_for_the_other_kind_of_kernel(machine):
    X, y = clouds()
    with pytest.raises(ValueError, match=r"kernel__sigma.*kernel=Gaussian\(\)"):
        GridSearchCV(machine(), {"kernel__sigma": [1]}, scoring="r2").fit(X, y)
    for name in "gamma", "degree", "coef0":
        with pytest.raises(ValueError, match=f"{name}=2.*would ignore"):
            machine(kernel=Gaussian(), **{name: 2}).fit(X, y)
    with pytest.warns(UserWarning, match="gamma=2.*would ignore"):
        machine(kernel=bell, gamma=2).fit(X, y)
    assert machine().set_params(kernel=Gaussian(), kernel__sigma=2).fit(X, y).kernel_.sigma == 2


@pytest.mark.parametrize(
    ("kernel", "message"),
    [
        (lambda A, B: A @ B.T + A[:, :1], "not symmetric"),
        (lambda A, B: np.where(A @ B.T < -2, np.nan, A @ B.T), "not finite"),
        (lambda A, B: np.sum(A * B), "must return a matrix of shape"),
    ],
)
@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("n", [40, 700])
def test_a_function_that_is_no_kernel(kernel, message, solver, n):
    with pytest.raises(ValueError, match=message):
        DualSVC(kernel=kernel, solver=solver).fit(*clouds(n))


def test_a_matrix_that_is_no_gram_matrix():
    X, y = clouds()
    model, K = DualSVC(kernel="precomputed"), bell(X, X)
    with pytest.raises(ValueError, match="square"):
        model.fit(X, y)
    with pytest.raises(ValueError, match="not symmetric"):
        model.fit(np.tril(K), y)
    with pytest.raises(ValueError, match="expecting 60 features"):
        model.fit(K, y).predict(K[:, :10])


def test_an_indefinite_kernel_is_for_smo():
    X, y = clouds()
    model = DualSVC(kernel="sigmoid", gamma=2, coef0=-0.5, C=4)
    margin = (2 * y - 1) * model.fit(X, y).decision_function(X)
    assert margin[model.alpha_ < 4].min() > 0.999
    assert margin[model.alpha_ > 0].max() < 1.001
    with pytest.raises(ValueError, match=r"not positive semidefinite.*solver='smo'"):
        model.set_params(solver="cvxopt").fit(X, y)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
@pytest.mark.parametrize("kernel", ["rbf", "linear", "poly", "sigmoid"])
@pytest.mark.parametrize("machine", [DualSVC, DualSVR])
def test_values_that_are_not_finite(machine, kernel, bad):
    X, y = clouds()
    spoiled = np.vstack([X[1:], [0, bad, 0]])
    # A tube this wide leaves no support vector to compare with.
    model = machine(kernel=kernel, **{"epsilon": 9} if machine is DualSVR else {}).fit(X, y)
    for given in spoiled, sparse.csr_array(spoiled), spoiled.astype("f4"):
        with pytest.raises(ValueError, match=r"NaN|infinity"):
            model.predict(given)
        with pytest.raises(ValueError, match=r"NaN|infinity"):
            model.fit(given, y)


@pytest.mark.parametrize(
    ("y", "weight", "message"),
    [
        ([1] * 4, None, "1 class"),
        ([0, 0, 1, 1], [1, 1, 0, 0], "1 class"),
        ([0, 1, 0], None, "inconsistent numbers of samples"),
        ([0.5, 1, 0, 1], None, "continuous"),
        ([0, 1, 0, np.nan], None, "NaN"),
        ([0, 1, 0, 1], [1, -1, 1, 1], "negative"),
        ([0, 1, 0, 1], [1, np.nan, 1, 1], "sample_weight contains NaN"),
        ([0, 1, 0, 1], [1, 1], "sample_weight has shape"),
        ([0, 1, 0, 1], 0, "all zero"),
    ],
)
def test_wrong_labels_and_weights(y, weight, message):
    with pytest.raises(ValueError, match=message):
        DualSVC().fit(np.eye(4), y, weight)


def test_wrong_strings_and_tables():
    with pytest.raises(ValueError, match="single string"):
        DualSVC(kernel=Spectrum()).fit(*words()).predict("acgt")
    columns, y = table()
    X = pd.DataFrame(columns)
    model = DualSVC(kernel=table_kernel()).fit(X, y)
    X.loc[3, "note"] = None
    for call in model.predict, lambda X: model.fit(X, y):
        with pytest.raises(ValueError, match="'note' has missing values"):
            call(X)
    for empty in X[:0], []:
        with pytest.raises(ValueError, match="one or more samples"):
            model.predict(empty)


def test_ties_cannot_be_broken_between_pairs():
    X, y = clouds(classes=3)
    with pytest.raises(ValueError, match="break_ties"):
        DualSVC(break_ties=True, decision_function_shape="ovo").fit(X, y).predict(X)


@pytest.mark.parametrize("kernel", ["rbf", "precomputed"])
@pytest.mark.parametrize(
    "huge",
    [
        {"sample_weight": 10**400},
        {"sample_weight": [1, 10**400]},
        {"y": [1, 10**400]},
        {"X": [[1, 0], [0, 10**400]]},
    ],
    ids=lambda huge: next(iter(huge)),
)
def test_an_integer_beyond_float64(huge, kernel):
    with pytest.raises(ValueError, match=f"Input {next(iter(huge))} .* too large for float64"):
        DualSVR(kernel=kernel).fit(**{"X": np.eye(2), "y": [0, 1]} | huge)


def test_a_nu_that_leaves_no_margin():
    with pytest.raises(ValueError, match=r"no margin.*Raise nu"):
        DualNuSVC(kernel="linear", nu=0.05).fit(*clouds())


@pytest.mark.parametrize("solver", ["auto", *SOLVERS])
@pytest.mark.parametrize("machine", MACHINES)
def test_stopping_early_warns_with_the_gap(machine, solver):
    model = machine(max_iter=2 if solver == "cvxopt" else 5, solver=solver)
    with pytest.warns(ConvergenceWarning, match=r"duality gap is.*max_iter=") as caught:
        model.fit(*problem(model))
    assert caught[0].filename == __file__
    assert model.fit_status_ == 1
    assert np.max(model.n_iter_) == model.max_iter
    assert model.kkt_violation_ > model.tol


@pytest.mark.parametrize("machine", MACHINES)
def test_a_failed_fit_changes_nothing(machine):
    model = machine(kernel=bell)
    X, y = problem(model)
    other = pd.DataFrame(clouds(50, 3, width=4)[0]).add_prefix("x"), np.arange(50) % 3

    def fail():
        model.set_params(kernel=lambda A, B: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            model.fit(*other)
        model.set_params(kernel=bell)

    fail()
    assert vars(model).keys() == vars(machine()).keys()
    for name in "predict", "intercept_", "kernel_":
        with pytest.raises(NotFittedError):
            getattr(model, name)(X)
    wanted, state = values(model.fit(X, y), X), pickle.dumps(model)
    fail()
    assert pickle.dumps(model) == state
    assert_array_equal(values(model, X), wanted)


def test_a_refit_leaves_nothing_of_the_old_model():
    X, y = clouds(classes=3)
    model = DualSVC(kernel="linear", probability=True).fit(pd.DataFrame(X).add_prefix("x"), y)
    assert model.coef_.shape == (3, 3)
    model.set_params(kernel="rbf", probability=False).fit(X[:, :2], y > 0)
    fresh = DualSVC().fit(X[:, :2], y > 0)
    assert vars(model).keys() == vars(fresh).keys()
    assert_array_equal(model.decision_function(X[:, :2]), fresh.decision_function(X[:, :2]))


@pytest.mark.parametrize("model", [DualSVC(), DualNuSVC(), DualSVCCV()], ids=str)
def test_too_many_classes_are_refused_before_their_pairs_are_listed(model):
    X, y = np.arange(50_000.0)[:, None], np.arange(50_000) // 2
    with pytest.raises(ValueError, match=r"25,000 classes, and the limit is 2,000"):
        model.fit(X, y)
