"""search="adaptive", the default candidates, and the progress bar."""

import itertools
import pickle
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.datasets import make_moons
from sklearn.exceptions import FitFailedWarning, NotFittedError
from sklearn.gaussian_process.kernels import RBF
from sklearn.model_selection import GridSearchCV, GroupKFold

from skkernel import DualSVC, DualSVCCV, DualSVR, DualSVRCV
from skkernel.kernels import Chi2, Columns, Gaussian, Laplacian, Polynomial, WeightedSum
from tests.common import problem

pytestmark = pytest.mark.filterwarnings("ignore:The best .* edge of the grid")

MOONS, NEW_MOONS = (make_moons(n, noise=0.15, random_state=n) for n in (120, 500))


@pytest.mark.parametrize(
    ("search", "machine", "scoring"),
    [(DualSVCCV, DualSVC, "roc_auc"), (DualSVRCV, DualSVR, None)],
)
def test_what_is_listed_has_the_scores_of_all_rows_and_folds(search, machine, scoring):
    (X, y), groups = problem(machine(), 2000), np.arange(2000) % 7  # enough to start on a part
    shared = {"cv": GroupKFold(3), "scoring": scoring, "return_train_score": True}
    ours = search(**shared).fit(X, y, groups=groups)
    listed = [{name: [each[name]] for name in each} for each in ours.cv_results_["params"]]
    theirs = GridSearchCV(machine(kernel=Gaussian()), listed, **shared).fit(X, y, groups=groups)
    assert 3 <= len(listed) < 20
    for key in "split0_test_score", "split2_test_score", "mean_train_score":
        assert_allclose(ours.cv_results_[key], theirs.cv_results_[key], atol=5e-4)
    assert ours.best_score_ == ours.cv_results_["mean_test_score"].max()


def test_few_fits_use_all_rows_and_none_lacks_a_class():
    sizes = []

    def spy(model, X, y):
        sizes.append(model.shape_fit_[0])
        assert len(model.classes_) == 3
        return model.score(X, y)

    X, y = make_moons(2000, noise=0.3, random_state=0)
    y[:5] = 2
    search = DualSVCCV(scoring=spy, error_score="raise").fit(X, y)
    assert min(sizes) < 450
    assert sizes.count(1600) < 8 * 8 * 5 / 6
    assert search.best_score_ > DualSVCCV(search="grid").fit(X, y).best_score_ - 0.005


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("Cs", "sigmas"), [([1e-4, 1e-3, 1e-2], [0.5]), ([10], [30, 100, 300]), ([1], [1e-4, 1e-3])]
)
def test_the_range_widens_beyond_an_edge(Cs, sigmas):
    search = DualSVCCV(Cs=Cs, kernel_grid={"sigma": sigmas}, search="adaptive").fit(*MOONS)
    assert search.score(*NEW_MOONS) > 0.94
    assert search.C_ not in Cs or search.kernel_.sigma not in sigmas


def test_only_continuous_parameters_widen_and_only_within_their_bounds():
    grids = [{"k1__degree": [1, 2]}, {"k2": [RBF(40), Gaussian(50)]}, {"k2__sigma": [100, 300]}]
    kernel = Polynomial(degree=1) + Gaussian(60, sigma_bounds=(20, 1000))
    search = DualSVCCV(kernel=kernel, Cs=[10], kernel_grid=grids, search="adaptive")
    results = search.fit(*MOONS).cv_results_
    assert set(results["param_kernel__k1__degree"].compressed()) <= {1, 2}
    assert results["param_kernel__k2__sigma"].min() >= 20


def test_a_long_list_is_searched_from_coarse_to_fine():
    def closeness(model, X, y):
        return -abs(np.log(model.C / 70)) - abs(np.log(model.kernel.sigma / 0.13))

    values = np.geomspace(0.01, 100, 41)
    shared = {"Cs": values, "kernel_grid": {"sigma": values}, "cv": 2}
    search = DualSVCCV(search="adaptive", scoring={"a": "f1", "b": closeness}, refit="b", **shared)
    assert search.fit(*MOONS).best_params_ == {"C": values[38], "kernel__sigma": values[11]}
    assert len(search.cv_results_["params"]) < 41**2 / 20


def test_a_tie_goes_to_no_value_beyond_those_that_were_given():
    sigmas = [0.25, 0.5, 1.0, 2.0, 4.0]
    search = DualSVCCV(Cs=[1, 10, 100], kernel_grid={"sigma": sigmas}, search="adaptive")
    search.set_params(
        cv=[(np.arange(80), np.arange(80, 120))], scoring=lambda model, X, y: float(model.C < 1e3)
    ).fit(*MOONS)
    assert search.cv_results_["param_C"].min() < search.C_ == 1
    assert search.kernel_.sigma in sigmas


def test_failing_candidates_do_not_stop_the_climb():
    def picky(model, X, y):
        return model.score(X, y) if model.C < 10 else 1 / 0

    with pytest.warns(UserWarning, match="Scoring failed"):
        assert DualSVCCV(scoring=picky).fit(*MOONS).best_score_ > 0.95
    with pytest.warns(FitFailedWarning, match="sigma must be"):  # though it is dropped at once
        DualSVCCV(kernel_grid={"sigma": [-1, 0.5, 1]}, search="adaptive").fit(*MOONS)
    with pytest.raises(ValueError, match=r"(?s)fits failed.*C must be"):
        DualSVCCV(Cs=[-1, -2], search="gradient").fit(*MOONS)
    with pytest.raises(ZeroDivisionError):
        DualSVCCV(scoring=picky, error_score="raise").fit(*MOONS)


# ---- Default candidates


@pytest.mark.parametrize("how", ["grid", "adaptive"])
@pytest.mark.parametrize(
    ("kernel", "names"),
    [
        ("rbf", ["gamma"]),
        (Gaussian(), ["kernel__sigma"]),
        (Laplacian(), ["kernel__sigma"]),
        (Chi2(), ["kernel__gamma"]),
        (2 * RBF(), ["kernel__k2__length_scale"]),
        (
            Columns(Gaussian(), [0]) * Columns(Laplacian(), [1]),
            ["kernel__k1__kernel__sigma", "kernel__k2__kernel__sigma"],
        ),
    ],
    ids=str,
)
def test_default_widths_follow_the_scale_of_the_data(kernel, names, how):
    unit = [1e4, 1e-3] if len(names) == 2 else 1e4
    search = DualSVCCV(kernel=kernel, search=how, cv=3).fit((MOONS[0] + 3) * unit, MOONS[1])
    assert list(search.best_params_) == ["C", *names]
    assert search.score((NEW_MOONS[0] + 3) * unit, NEW_MOONS[1]) > 0.93


@pytest.mark.parametrize(
    "arguments",
    [
        {"kernel_grid": {}},
        {"kernel": Gaussian(2.0)},
        {"kernel": Gaussian(sigma_bounds="fixed")},
        {"kernel": "rbf", "gamma": 1.0},
        {"kernel": WeightedSum([("a", Gaussian(2.0)), ("b", Columns(Gaussian(), "x"))], [1, 0])},
    ],
)
def test_other_widths_stay(arguments):
    X = pd.DataFrame(MOONS[0], columns=["u", "v"])
    assert list(DualSVCCV(cv=2, **arguments).fit(X, MOONS[1]).best_params_) == ["C"]


def test_counts():
    search = DualSVCCV(Cs=3, kernel_grid={}, cv=2).fit(*MOONS)
    assert search.cv_results_["param_C"].tolist() == [0.25, 32, 4096]
    results = DualSVRCV(Cs=1, epsilons=2, cv=2).fit(MOONS[0], 2 * MOONS[1]).cv_results_
    assert_allclose(np.unique(results["param_epsilon"]), [0.01, 0.3])
    assert (len(results["params"]), set(results["param_C"])) == (16, {4})


def test_regression_follows_the_scale_of_the_targets_but_not_an_outlier():
    X = np.random.default_rng(0).uniform(0, 6, (200, 1))
    y = np.sin(2 * X[:, 0])
    for unit in 1e-6, 1e6:
        targets = unit * (7 + np.append(1e4, y[1:100]))
        search = DualSVRCV(scoring="neg_mean_absolute_error", cv=3).fit(X[:100], targets)
        assert_allclose(search.predict(X[100:]) / unit, 7 + y[100:], atol=0.15)
    assert_allclose(DualSVRCV().fit(X, np.full(200, 3)).predict(X), 3)


def test_the_best_model_is_at_hand():
    search = DualSVCCV(cv=2)
    with pytest.raises(NotFittedError):
        _ = search.C_
    saved = pickle.loads((Path(__file__).parents[1] / "data" / "format_2.pickle").read_bytes())
    for each in search.fit(*MOONS), saved["search"][0]:
        best = each.best_estimator_
        assert (each.C_, each.kernel_) == (best.C, best.kernel_)
        for name in "support_", "dual_coef_", "alpha_", "duality_gap_", "kkt_violation_":
            assert_array_equal(getattr(each, name), getattr(best, name))
        assert clone(each).fit(*MOONS).search == "auto"
    assert not hasattr(search, "coef_")
    assert not hasattr(search.set_params(refit=False).fit(*MOONS), "support_")
    assert search.C_ > 0


@pytest.mark.parametrize("how", ["grid", "adaptive", "gradient"])
def test_the_bar_moves_in_small_steps(how, capsys, monkeypatch):
    monkeypatch.setattr("tqdm.std.time", itertools.count().__next__)  # so every update is shown
    DualSVCCV(search=how, verbose=True).fit(*MOONS)
    shares = [int(share) for share in re.findall(r"DualSVCCV: +(\d+)%", capsys.readouterr().err)]
    assert (shares[0], shares[-1]) == (0, 100)
    assert 0 <= np.diff(shares).min() <= np.diff(shares).max() <= 15
