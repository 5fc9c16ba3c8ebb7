"""What scorers get, and how their results and failures count."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import config_context
from sklearn.exceptions import UnsetMetadataPassedError
from sklearn.metrics import get_scorer, make_scorer, roc_auc_score
from sklearn.model_selection import (
    GroupKFold,
    cross_val_score,
)

from skkernel import DualSVCCV
from skkernel._search._scoring import _at
from tests.common import clouds
from tests.search.common import assert_same_results, compare, mean_value, searches

pytestmark = pytest.mark.filterwarnings("ignore:The best .* edge of the grid")

SKLEARN = tuple(int(part) for part in sklearn.__version__.split(".")[:2])
VALUES = [10, 11, 12, 13]


@pytest.mark.parametrize(
    "metadata",
    [
        VALUES,
        np.array(VALUES),
        pd.Series(VALUES, index=[3, 2, 1, 0]),
        pd.DataFrame({"a": VALUES}, index=[3, 2, 1, 0]),
        pl.Series(VALUES),
        pl.DataFrame({"a": VALUES}),
    ],
)
def test_metadata_is_taken_by_position(metadata):
    taken = _at(metadata, np.array([3, 0]), 4)
    assert type(taken) is type(metadata)
    assert np.ravel(np.asarray(taken)).tolist() == [13, 10]
    assert _at(metadata, np.array([3, 0]), 5) is metadata


def test_a_scorer_that_takes_no_weights():
    (X, y), weight = clouds(), 1 + np.arange(60) % 4
    scoring = {"plain": make_scorer(lambda y, guess: np.mean(y == guess)), "weighted": "roc_auc"}
    ours, theirs = searches(scoring=scoring, refit=False)
    for search in ours, theirs:
        with pytest.warns(UserWarning, match="sample_weight"):
            search.fit(X, y, sample_weight=weight)
    assert_same_results(ours, theirs)


@pytest.mark.filterwarnings("error:X (has|does not have valid) feature names")
@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_a_scorer_gets_the_frame_and_may_predict_on_other_rows(frame):
    def subgroup(model, X, y):
        rows = np.flatnonzero(np.asarray(X["c"]) > -1)
        part = X.iloc[rows] if frame is pd.DataFrame else X[rows]
        return roc_auc_score(np.asarray(y)[rows], model.decision_function(part))

    X, y = clouds(90)
    compare(frame(dict(zip("abc", X.T, strict=True))), y, scoring=subgroup)


def test_a_scorer_sees_the_candidate():
    def describe(model, X, y):
        return {"C": model.C, "sigma": model.kernel.sigma, "SVs": len(model.support_vectors_)}

    compare(*clouds(), scoring=describe, refit=False)


def test_a_failing_metric_spares_the_others():
    X, y = clouds()
    scoring = {"good": mean_value, "bad": lambda model, X, y: 1 / 0}
    ours, theirs = searches(scoring=scoring, refit="good", error_score=-5)
    for search in ours, theirs:
        with pytest.warns(UserWarning, match="Scoring failed"):
            search.fit(X, y)
    assert_same_results(ours, theirs)
    with pytest.raises(ZeroDivisionError):
        ours.set_params(error_score="raise").fit(X, y)


def test_a_metric_that_is_named_score():
    for refit in "score", False:
        compare(*clouds(), scoring={"score": mean_value}, refit=refit)
    compare(*clouds(), scoring=lambda *data: {"score": mean_value(*data)}, refit="score")
    with pytest.raises(ValueError, match="refit must name one"):
        DualSVCCV(scoring={"score": "accuracy"}).fit(*clouds())


def cost_of(y, guess, cost=None, sample_weight=None, factor=1):
    weight = np.ones(len(y)) if sample_weight is None else sample_weight
    return factor * np.average(y == guess, weights=weight * (1 if cost is None else np.array(cost)))


@pytest.mark.parametrize("several", [False, True])
@pytest.mark.parametrize(("fit", "score"), [(True, True), (True, False), (False, True)])
def test_metadata_is_routed_as_by_a_grid_search(fit, score, several):
    (X, y), rows = clouds(120), np.arange(120)
    metadata = {"site": rows % 6, "price": list(1 + rows % 7), "sample_weight": 1 + 9 * y}
    with config_context(enable_metadata_routing=True):
        scorer = make_scorer(cost_of)
        scorer.set_score_request(cost="price", factor=True, sample_weight=score)
        plain = get_scorer("accuracy").set_score_request(sample_weight=False)
        ours, theirs = searches(
            cv=GroupKFold(3).set_split_request(groups="site"),
            scoring={"cost": scorer, "plain": plain} if several else scorer,
            refit="cost" if several else True,
        )
        ours.set_fit_request(sample_weight=fit)
        theirs.estimator.set_fit_request(sample_weight=fit)
        for search in ours, theirs:
            search.fit(X, y, factor=2, **metadata)
        assert_same_results(ours, theirs)
        assert_array_equal(ours.decision_function(X), theirs.decision_function(X))
        if not several:
            assert ours.score(X, y, price=rows + 1) == theirs.score(X, y, price=rows + 1)
        if not several and SKLEARN >= (1, 8):  # before, no metadata reached a nested search's score
            scores = [cross_val_score(s, X, y, cv=2, params=metadata) for s in (ours, theirs)]
            assert_allclose(*scores)
        with pytest.raises(TypeError, match="unexpected"):
            ours.fit(X, y, other=rows, **metadata)
        if SKLEARN >= (1, 9):  # before, scorers ignored weights that they had not asked for
            undecided = get_scorer("f1").set_score_request(sample_weight=None)
            with pytest.raises(UnsetMetadataPassedError):
                DualSVCCV(scoring=undecided).fit(X, y, sample_weight=1 + y)
    with pytest.raises(TypeError, match="metadata routing"):
        ours.fit(X, y, **metadata)
