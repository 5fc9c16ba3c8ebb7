"""Searches that run out of time, and warm ones that go on from there."""

import itertools
import pickle
import sys
import threading
import time
import warnings
from types import ModuleType

import numpy as np
import pandas as pd
import pytest
import skops.io
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.datasets import make_moons
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import KFold

from skkernel import DualSVCCV, DualSVRCV
from skkernel._search._folds import Path
from skkernel.kernels import Gaussian

pytestmark = pytest.mark.filterwarnings("ignore:The best .* edge of the grid")

MOONS, NEW_MOONS = (make_moons(n, noise=0.15, random_state=n) for n in (120, 500))


@pytest.fixture
def fits(monkeypatch):
    """The C of each fit on a fold. Each takes a second, and nothing else takes time."""
    Cs, score = [], Path.score

    def counted(path):
        outcomes = score(path)
        Cs.extend(C for C, outcome in zip(path.task.Cs, outcomes, strict=True) if outcome)
        return outcomes

    monkeypatch.setattr(Path, "score", counted)
    monkeypatch.setattr(time, "time", lambda: 1e9 + len(Cs))  # skops needs a date
    return Cs


@pytest.mark.parametrize("how", ["grid", "adaptive", "gradient"])
@pytest.mark.parametrize("scores", [0, 2, 12])
def test_a_search_that_runs_out_of_time_lists_only_what_it_finished(how, scores, monkeypatch):
    """The clock stands still, until it jumps past the search's share of the time."""
    whole = DualSVCCV(search="grid", cv=3).fit(*MOONS).cv_results_
    calls, start = [], iter([0.0])
    monkeypatch.setattr("time.time", lambda: next(start, 90.0 * (len(calls) >= scores)))

    def scorer(model, X, y):
        calls.append(model)
        return model.score(X, y)

    search = DualSVCCV(search=how, cv=3, scoring=scorer, max_time=100)
    with pytest.warns(ConvergenceWarning, match=r"time ran out \(max_time=100\)"):
        search.fit(*MOONS)
    results = search.cv_results_
    assert {len(column) for column in results.values()} == {len(results["mean_test_score"])}
    assert len(results["params"]) < 64
    for params, score in zip(results["params"], results["mean_test_score"], strict=True):
        assert score == pytest.approx(whole["mean_test_score"][whole["params"].index(params)])
    assert np.isnan(search.best_score_) == (not results["params"])
    assert scores or not results["params"]
    assert search.score(*NEW_MOONS) > 0.85
    assert search.best_estimator_.max_time == 100


@pytest.mark.parametrize("how", ["grid", "adaptive"])
@pytest.mark.parametrize("kind", [DualSVCCV, DualSVRCV])
def test_warm_searches_fit_each_candidate_once_and_end_as_one_search(kind, how, fits):
    X, y = pd.DataFrame(MOONS[0], columns=["u", "v"]), MOONS[1]
    whole = kind(search=how, Cs=3, cv=3, tol=1e-7).fit(X, y)
    needed = len(fits)
    search = clone(whole).set_params(max_time=needed / 4)
    for _ in range(3):
        with pytest.warns(ConvergenceWarning, match="warm_start=True"):
            search.fit(X, y)
        data = skops.io.dumps(pickle.loads(pickle.dumps(search)))
        search = skops.io.loads(data, trusted=skops.io.get_untrusted_types(data=data))
        search.warm_start = True
    search.set_params(max_time=None).fit(X.copy(), y)
    assert len(fits) == 2 * needed
    assert search.cv_results_["params"] == whole.cv_results_["params"]
    assert_allclose(*(each.cv_results_["mean_test_score"] for each in (search, whole)), atol=1e-5)


def test_equal_data_in_another_layout_keeps_the_scores(fits):
    X, y = MOONS
    search = DualSVCCV(Cs=2, cv=3, warm_start=True).fit(X, y)
    needed, columns = len(fits), X.copy(order="F")
    columns.flags.writeable = False
    search.fit(columns, y)
    assert len(fits) == needed > 0


@pytest.mark.parametrize("how", ["grid", "adaptive"])
def test_a_search_gets_further_with_no_time_at_all(how, monkeypatch):
    monkeypatch.setattr(time, "time", itertools.count().__next__)
    search = DualSVCCV(Cs=[-1, 1], kernel_grid={}, search=how, cv=2, refit=False)
    search.set_params(max_time=0.1, warm_start=True)
    with warnings.catch_warnings(action="ignore"):
        for _ in range(3):
            search.fit(*MOONS)
    assert search.best_params_ == {"C": 1}
    assert search.best_score_ > 0.8


def test_a_longer_grid_costs_only_its_new_candidates(fits):
    search = DualSVCCV(Cs=[1, 10], kernel_grid={}, cv=3, warm_start=True).fit(*MOONS)
    first = search.best_estimator_
    search.set_params(Cs=[0.01, 1, 10], cache_size=50).fit(*MOONS)
    assert fits[6:] == [0.01] * 3
    assert search.n_iter_ < first.n_iter_ / 2  # the last fit starts warm too
    search.set_params(warm_start=False).fit(*MOONS)
    assert len(fits) == 18


def constant_score(value):
    return lambda model, X, y: float(bool(value))


@pytest.mark.parametrize(
    ("arguments", "data"),
    [
        ({}, {"X": MOONS[0] + 1e-9 * np.eye(120, 2, -119)}),
        ({}, {"y": MOONS[1] ^ (np.arange(120) == 119)}),
        ({}, {"sample_weight": 1 + np.arange(120) % 2}),
        ({"cv": KFold(3, shuffle=True)}, {}),
        ({"kernel": Gaussian(0.5)}, {}),
        ({"tol": 0.1}, {}),
        ({"random_state": 1}, {}),
        ({"class_weight": {0: 2}}, {}),
        ({"return_train_score": True}, {}),
        ({"scoring": constant_score(0)}, {}),
        ({"scoring": lambda model, X, y: 0}, {}),
        ({"scoring": constant_score(threading.Lock())}, {}),  # which cannot be pickled
    ],
)
@pytest.mark.filterwarnings("ignore:.*takes no sample_weight")
def test_scores_are_not_kept_after_any_change(arguments, data, fits):
    search = DualSVCCV(
        Cs=[1], kernel_grid={}, cv=KFold(3), scoring=constant_score(1), warm_start=True
    )
    search.fit(*MOONS).set_params(scoring=constant_score(1)).fit(*MOONS)
    assert len(fits) == 3
    search.set_params(**arguments).fit(**{"X": MOONS[0], "y": MOONS[1]} | data)
    assert len(fits) == 6


NOTEBOOK = """
import functools
import numpy as np
from skkernel.kernels import ProfileKernel

FACTOR = 1

@functools.cache
def helper(depth):
    return helper(depth - 1) if depth else 2

def scorer(model, X, y):
    return np.mean([FACTOR * helper(1) * model.score(X, y) for _ in range(1)])

class Cauchy(ProfileKernel):
    statistic, power = "sqeuclidean", 3

    def __init__(self):
        super().__init__()

    @property
    def shift(self):
        return 4

    def profile(self, squared):
        return (self.shift + squared) ** -self.power
"""


@pytest.mark.parametrize("edit", ["FACTOR = 1", "else 2", '", 3', "return 4", "+ squared"])
def test_scores_are_kept_until_the_users_code_is_edited(edit, fits, monkeypatch):
    notebook = ModuleType("notebook")
    monkeypatch.setitem(sys.modules, "notebook", notebook)
    search = DualSVCCV(Cs=[1], kernel_grid={}, cv=2, warm_start=True)
    for code, count in (NOTEBOOK, 2), (NOTEBOOK, 2), (NOTEBOOK.replace(edit, f"{edit} * 2"), 4):
        exec(code, vars(notebook))
        search.set_params(kernel=notebook.Cauchy(), scoring=notebook.scorer).fit(*MOONS)
        assert len(fits) == count
