"""Searches of a whole grid, beside GridSearchCV."""

import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.datasets import make_moons
from sklearn.exceptions import FitFailedWarning
from sklearn.gaussian_process.kernels import RBF
from sklearn.model_selection import (
    GridSearchCV,
    GroupKFold,
    KFold,
    LeavePOut,
    ShuffleSplit,
    cross_val_score,
)
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC, SVR

from skkernel import DualSVCCV, DualSVR, DualSVRCV
from skkernel.kernels import Gaussian, Mismatch, Normalized, Polynomial, WeightedSum
from tests.common import bell, clouds, problem, table, table_kernel, words
from tests.search.common import assert_same_results, compare, mean_value, searches

pytestmark = pytest.mark.filterwarnings("ignore:The best .* edge of the grid")

CASES = {
    "plain": {},
    "accuracy": {"scoring": None, "return_train_score": True},
    "metrics": {
        "scoring": ["f1_macro", "accuracy"],
        "refit": "accuracy",
        "return_train_score": True,
    },
    "named metrics": {"scoring": {"b": mean_value, "a": "accuracy"}, "refit": False},
    "dict scorer": {"scoring": lambda *data: {"z": 1, "a": mean_value(*data)}, "refit": "a"},
    "refit by function": {"refit": lambda results: 2},
    "no refit": {"refit": False},
    "shuffle": {"cv": ShuffleSplit(2, train_size=0.5, test_size=0.2, random_state=0)},
    "repeated rows": {"cv": [(np.arange(70) % 40, np.arange(30, 60))]},
    "scale": {"kernel": "rbf", "kernel_grid": {"gamma": ["scale", "auto", 0.1]}},
    "poly": {"kernel": "poly", "kernel_grid": {"degree": [2, 9], "coef0": [1.0]}, "gamma": 0.05},
    "linear": {"kernel": "linear", "kernel_grid": {}},
    "callable": {"kernel": bell, "kernel_grid": {}},
    "nested": {
        "kernel": 0.5 * RBF() + Normalized(Polynomial()),
        "kernel_grid": {"k1__k2__length_scale": [1, 2.5], "k2__kernel__degree": np.array([3])},
    },
    "parts": {
        "kernel": WeightedSum([("near", Gaussian()), ("far", Gaussian(3))]),
        "kernel_grid": [{"near__sigma": [0.5], "weights": [[1, 2], [2, 0]]}, {"far": [RBF(2)]}, {}],
    },
    "sigma for each feature": {"kernel_grid": {"sigma": [[1, 2, 3], 2.0]}},
    "hard margin": {"Cs": np.array([np.inf, 1]), "kernel_grid": {"sigma": [0.7]}},
    "no multiplier at C": {"Cs": [1, 1e4, 1e5], "kernel_grid": {"sigma": [0.7]}, "scoring": None},
    "balanced": {"class_weight": "balanced", "cv": KFold(3), "decision_function_shape": "ovo"},
    "cvxopt": {"solver": "cvxopt"},
    "tiles": {"cache_size": 0.01},
}


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("case", CASES)
def test_results_are_those_of_a_grid_search(case, classes):
    X, y = clouds(60, classes)
    compare(X, np.array(["c", "a", "b"])[y], **CASES[case])


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(
    "scoring",
    [None, "neg_mean_squared_error", "neg_mean_absolute_error", "explained_variance"],
)
def test_regression(scoring, weighted):
    X, y = problem(DualSVR())
    weights = {"sample_weight": np.arange(60) % 4} if weighted else {}
    shared = {"cv": 3, "scoring": scoring, "return_train_score": True}
    grid = {"C": [3, 0.3], "epsilon": [0.2, 0, 9], "gamma": [0.1, 1]}
    ours = DualSVRCV(kernel="rbf", Cs=grid["C"], epsilons=grid["epsilon"], tol=1e-7, **shared)
    ours.set_params(kernel_grid={"gamma": grid["gamma"]}).fit(X, y, **weights)
    theirs = GridSearchCV(DualSVR(tol=1e-7), grid, **shared).fit(X, y, **weights)
    assert_same_results(ours, theirs)
    assert (ours.C_, ours.epsilon_) == (theirs.best_estimator_.C, theirs.best_estimator_.epsilon)
    assert ours.score(X, y) == pytest.approx(theirs.score(X, y))
    if not weighted:
        libsvm = GridSearchCV(SVR(tol=1e-7), grid, **shared).fit(X, y).cv_results_
        assert_allclose(ours.cv_results_["mean_test_score"], libsvm["mean_test_score"], atol=1e-4)


@pytest.mark.parametrize("cache_size", [1024, 0.5])
def test_more_rows_at_the_default_tolerance(cache_size):
    compare(*clouds(500), atol=1e-3, tol=1e-3, scoring="roc_auc", cache_size=cache_size)


@pytest.mark.parametrize("scoring", [None, "balanced_accuracy", mean_value])
def test_weights_and_groups(scoring):
    X, y = clouds(90, 3)
    metadata = {"sample_weight": np.arange(90) % 4, "groups": np.arange(90) % 5}
    compare(X, y, metadata, cv=GroupKFold(3), scoring=scoring)


def test_probabilities():
    X, y = clouds(90, 3)
    ours, theirs = compare(
        X, y, atol=5e-3, probability=True, random_state=0, scoring="neg_log_loss"
    )
    assert_array_equal(ours.predict_proba(X), theirs.predict_proba(X))
    assert not hasattr(DualSVCCV(), "predict_proba")


def test_sparse_precomputed_and_duplicate_rows():
    X, y = clouds(60, 3)
    compare(sparse.coo_array(np.maximum(X, 0)), y)
    compare(bell(X, X), y, kernel="precomputed", kernel_grid={})
    compare(np.round(X), y)


def test_a_class_that_a_fold_lacks():
    X, y = clouds(60, 3)
    order = np.argsort(y)
    compare(X[order], y[order], cv=KFold(3))


def test_strings():
    X, y = words()
    X[0] += "n"  # one fold is trained on a smaller alphabet
    compare(X, y, kernel=Normalized(Mismatch()), kernel_grid={"kernel__k": [2, 3]})


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_mixed_frames(frame):
    columns, y = table()
    compare(frame(columns), y, kernel=table_kernel(), kernel_grid={"k1__k1__kernel__sigma": [1, 3]})


@pytest.mark.parametrize("kernel", ["rbf", Gaussian()], ids=str)
def test_nothing_leaks_from_the_validation_fold(kernel):
    (X, y), Z = clouds(), clouds(seed=1)[0]
    search = DualSVCCV(
        kernel=kernel,
        Cs=[1, 10],
        kernel_grid={},
        cv=[(np.arange(40), np.arange(40, 60)), (np.arange(20, 60), np.arange(20))],
        class_weight="balanced",
        scoring=lambda model, X, y: model.decision_function(Z).mean(),
        tol=1e-8,
    )
    wanted = search.fit(X, y).cv_results_["split0_test_score"]
    X[40:], y[40:] = 30 * X[40:] + 100, 0
    assert_allclose(search.fit(X, y).cv_results_["split0_test_score"], wanted, atol=1e-6)


def lopsided(A, B):
    return bell(A, B + 1)


def spoiled(A, B):
    """Fine on the diagonal, which is looked at first."""
    return bell(A, B) * (np.nan if len(A) > 32 else 1)


@pytest.mark.filterwarnings("ignore:One or more of the")
@pytest.mark.parametrize("error_score", [np.nan, -5])
@pytest.mark.parametrize(
    "arguments",
    [
        {"kernel": Normalized(bell), "kernel_grid": {"kernel": [lopsided, bell]}},
        {"kernel": Normalized(bell), "kernel_grid": {"kernel": [spoiled, bell]}},
        {"Cs": [1, -1]},
        {"kernel": "linear", "kernel_grid": {}, "Cs": [np.inf, 1]},
    ],
    ids=["lopsided", "spoiled", "C", "inseparable"],
)
def test_a_failing_candidate_follows_error_score(arguments, error_score):
    X, y = clouds()
    ours, theirs = searches(error_score=error_score, return_train_score=True, **arguments)
    for search in ours, theirs:
        with pytest.warns(FitFailedWarning, match="fits failed"):
            search.fit(X, y)
    assert_same_results(ours, theirs)
    with pytest.raises(ValueError, match=r"must be|not separable|not symmetric|not finite"):
        ours.set_params(error_score="raise").fit(X, y)
    assert_same_results(ours, theirs)


def test_a_search_with_nothing_to_choose():
    X, y = clouds()
    with pytest.raises(ValueError, match=r"(?s)All the 10 fits failed.*C must be"):
        DualSVCCV(kernel_grid={}, Cs=[0, -1]).fit(X, y)
    with pytest.raises(ValueError, match="refit must name one"):
        DualSVCCV(kernel=lambda A, B: 1 / 0, scoring=["f1", "accuracy"]).fit(X, y)
    with pytest.raises(ValueError, match="refit"):
        DualSVCCV(kernel="rbf", Cs=[1], refit=lambda results: -1).fit(X, y)
    with pytest.raises(ValueError, match="scoring must return a number"):
        DualSVCCV(kernel="rbf", Cs=[1], scoring=lambda model, X, y: None).fit(X, y)
    assert not hasattr(DualSVCCV(kernel="rbf", Cs=[1], refit=False).fit(X, y), "predict")


@pytest.mark.filterwarnings("error")
def test_a_best_point_on_the_edge_is_reported():
    X, y = make_moons(80, noise=0.1, random_state=0)
    search = DualSVCCV(Cs=[10], kernel_grid={"sigma": [0.001, 0.5, 500]}).fit(X, y)
    with pytest.warns(UserWarning, match=r"kernel__sigma, 0.5, is on the edge.*smaller"):
        search.set_params(kernel_grid={"sigma": [50, 0.5, 500]}).fit(X, y)
    with pytest.warns(UserWarning, match=r"C, 100, is on the edge.*larger"):
        search.set_params(Cs=[0.01, 0.1, 100], kernel_grid={"sigma": [1]}).fit(X, y)


def test_the_default_search_finds_the_scale_of_the_data():
    (X, y), (Z, truth) = (make_moons(120, noise=0.15, random_state=seed) for seed in (0, 1))
    sigmas = []
    for unit, container in (1e-4, np.array), (1e5, sparse.csr_array):
        search = DualSVCCV(cv=3).fit(container(unit * X), y)
        assert search.score(unit * Z, truth) > 0.94
        sigmas.append(search.best_params_["kernel__sigma"] / unit)
    assert sigmas[0] == pytest.approx(sigmas[1])


def test_a_step_of_a_pipeline_under_nested_cross_validation():
    X, y = clouds(90)
    kernel = Gaussian()
    ours = DualSVCCV(kernel=kernel, Cs=[0.1, 3], kernel_grid={"sigma": [0.5, 2]}, cv=2)
    theirs = GridSearchCV(SVC(), {"C": [0.1, 3], "gamma": [2, 0.125]}, cv=2)
    scores = [
        cross_val_score(make_pipeline(StandardScaler(), s), X, y, cv=3) for s in (ours, theirs)
    ]
    assert_allclose(*scores)
    assert clone(ours).get_params() == ours.fit(X, y).get_params()
    assert kernel.sigma == 1


def test_an_arrow_table():
    columns, y = table()
    ours = searches(kernel=table_kernel(), kernel_grid={"k1__k1__kernel__sigma": [1, 3]})[0]
    assert_same_results(ours.fit(pa.table(columns), y), clone(ours).fit(pd.DataFrame(columns), y))


@pytest.mark.parametrize(
    "arguments",
    [
        {"Cs": range(1, 10**12)},
        {"kernel": "poly", "kernel_grid": dict.fromkeys(["degree", "gamma"], range(10**10))},
        {"cv": LeavePOut(20)},
    ],
)
def test_too_large_a_search_is_refused_before_it_is_listed(arguments):
    with pytest.raises(ValueError, match="the limit is 1,000,000 fits"):
        DualSVCCV(**arguments).fit(*clouds())


def test_memory_does_not_grow_with_the_folds():
    X, y = clouds(300, width=400)
    peaks = []
    for folds in 2, 5, 60:
        cv = ShuffleSplit(folds, random_state=0)
        tracemalloc.start()
        DualSVCCV(kernel="rbf", gamma=1e-3, Cs=[1], cv=cv, cache_size=8).fit(X, y)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < peaks[1] + 2 * X.nbytes
