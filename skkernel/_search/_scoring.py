"""The `scoring` of a search, as one function of a model and a weighted fold."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
from sklearn.metrics import check_scoring

from skkernel._checks import warn
from skkernel._data import Array, Data

Score = Callable[[Any, Data, Array, Array | None], Any]


def scorers(model: Any, scoring: Any) -> Any:
    """A scikit-learn scorer, or a dict of them for several metrics."""
    scorer = check_scoring(model, scoring)
    if scoring is None or isinstance(scoring, str) or callable(scoring):
        return scorer
    named = scoring if isinstance(scoring, Mapping) else {name: name for name in scoring}
    return {name: check_scoring(model, metric) for name, metric in named.items()}


def for_folds(model: Any, scoring: Any) -> Score:
    """A function that returns a number, the exception that prevented it, or a dict of those."""
    plain = scoring is None or (isinstance(scoring, str) and scoring == "accuracy")
    return partial(_attempt, _accuracy if plain else scorers(model, scoring))


def score(scorer: Any, model: Any, X: Data, y: Array, weight: Any) -> Any:
    if isinstance(scorer, dict):
        return {name: score(each, model, X, y, weight) for name, each in scorer.items()}
    if weight is not None:
        try:
            return scorer(model, X, y, sample_weight=weight)
        except TypeError as error:
            if "sample_weight" not in str(error):
                raise
        warn(f"{scorer} takes no sample_weight, so its scores are unweighted.")
    return scorer(model, X, y)


def _attempt(scorer: Any, *fold: Any) -> Any:
    if isinstance(scorer, dict):
        return {name: _attempt(each, *fold) for name, each in scorer.items()}
    try:
        return score(scorer, *fold)
    except Exception as error:
        return error


def _accuracy(model: Any, X: Data, y: Array, sample_weight: Array | None = None) -> float:
    """scikit-learn's scorer spends longer on checking the labels than a small fit takes."""
    return float(np.average(model.predict(X) == y, weights=sample_weight))
