"""`SearchDisplay` draws a search's scores."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.stats import gmean, loguniform
from sklearn.model_selection import GridSearchCV, RandomizedSearchCV
from sklearn.pipeline import make_pipeline

from skkernel import DualSVC, DualSVCCV, DualSVRCV
from skkernel.inspection import SearchDisplay
from skkernel.kernels import Columns, Gaussian
from tests.inspection.common import AWKWARD, MOONS, drawn_text


def test_both_searches_give_the_same_map():
    Cs, sigmas = [10, 0.1], [30, 0.01, 0.5]
    ours = DualSVCCV(Cs=Cs, kernel_grid={"sigma": sigmas}, cv=2).fit(*MOONS)
    grid = {"dualsvc__C": Cs, "dualsvc__kernel__sigma": sigmas}
    theirs = GridSearchCV(make_pipeline(DualSVC(kernel=Gaussian())), grid, cv=2).fit(*MOONS)
    expected = theirs.cv_results_["mean_test_score"].reshape(2, 3)[np.ix_([1, 0], [1, 2, 0])]
    for search in make_pipeline(ours), theirs:
        display = SearchDisplay.from_estimator(search)
        assert_allclose(display.image_.get_array(), expected)
        assert (display.y_values, display.x_values) == (sorted(Cs), sorted(sigmas))
        assert display.best == (0, 1) == np.unravel_index(expected.argmax(), expected.shape)
        assert display.best_.get_xy() == (0.5, -0.5)


def test_search_with_more_parameters_and_metrics():
    grid = {"C": [0.01, 1], "gamma": [0.1, 1], "class_weight": [None, {0: 9}, {1: 9}]}
    search = GridSearchCV(DualSVC(), grid, cv=2, scoring=["accuracy", "f1"], refit=False)
    with pytest.raises(ValueError, match="metric must be one of 'accuracy', 'f1'"):
        SearchDisplay.from_estimator(search.fit(*MOONS))
    table = search.cv_results_["mean_test_f1"].reshape(2, 3, 2)
    display = SearchDisplay.from_estimator(search, metric="f1")
    assert_allclose(display.scores, table.max(axis=1))
    assert display.score_name == "mean test f1, best over class_weight"
    display = SearchDisplay.from_estimator(search, metric="f1", x="C", y="class_weight")
    assert_allclose(display.scores, table.max(axis=2).T)
    with pytest.raises(ValueError, match="x must be one of"):
        SearchDisplay.from_estimator(search, metric="f1", x="sigma")


def test_search_of_one_parameter_keeps_text():
    frame = pd.DataFrame(np.hstack([MOONS[0], MOONS[0]])[:, :3], columns=AWKWARD)
    grid = {"kernel__columns": AWKWARD.tolist()}
    search = GridSearchCV(DualSVC(kernel=Columns(Gaussian(), 0)), grid, cv=2).fit(frame, MOONS[1])
    display = SearchDisplay.from_estimator(search)
    assert display.scores.shape == (1, 3)
    svg = drawn_text(display)
    assert all(f">{text}<" in svg for text in AWKWARD)


def assert_labels_are_apart(display):
    display.figure_.canvas.draw()
    for labels in display.ax_.get_xticklabels(), display.ax_.get_yticklabels():
        boxes = [label.get_window_extent() for label in labels if label.get_rotation() == 0]
        assert all(box.count_overlaps(boxes) == 1 for box in boxes)


@pytest.mark.parametrize(
    "search",
    [
        DualSVCCV(cv=2),
        RandomizedSearchCV(
            DualSVC(),
            dict.fromkeys(["C", "gamma"], loguniform(0.01, 100)),
            n_iter=25,
            cv=2,
            random_state=0,
        ),
    ],
)
def test_a_search_without_a_grid_is_points_on_logarithmic_axes(search):
    display = SearchDisplay.from_estimator(search.fit(*MOONS))
    results, ax, name = search.cv_results_, display.ax_, display.x_name
    wanted = zip(
        results[f"param_{name}"], results["param_C"], results["mean_test_score"], strict=True
    )
    drawn = np.c_[display.image_.get_offsets(), display.image_.get_array()]
    assert sorted(map(tuple, drawn.tolist())) == sorted(wanted)
    assert_allclose(display.best_.get_offsets(), [[search.best_params_[n] for n in (name, "C")]])
    assert (ax.get_xscale(), ax.get_yscale()) == ("log", "log")
    assert_labels_are_apart(display)


def test_a_sigma_for_each_feature_is_drawn_at_their_geometric_mean():
    X = np.random.default_rng(0).normal(size=(100, 3))
    search = DualSVRCV(search="gradient", cv=2).fit(X, np.sin(2 * X[:, 0]))
    display = SearchDisplay.from_estimator(search)
    assert display.score_name == "mean test score, best over epsilon"
    assert_allclose(display.best_.get_offsets(), [[gmean(search.kernel_.sigma), search.C_]])


def test_the_labels_of_a_long_grid_stay_apart():
    display = SearchDisplay.from_estimator(DualSVCCV(Cs=60, cv=2).fit(*MOONS))
    assert display.scores.shape == (60, 8)
    assert_labels_are_apart(display)
