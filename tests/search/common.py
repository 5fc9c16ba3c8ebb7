"""A search beside the GridSearchCV that it stands for."""

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import (
    GridSearchCV,
)

from skkernel import DualSVC, DualSVCCV
from skkernel.kernels import Gaussian

OF_THE_SEARCH = {"cv", "scoring", "refit", "error_score", "return_train_score"}
SIGMAS = {"sigma": [2.0, 0.7]}


def mean_value(model, X, y, sample_weight=None):
    """Unlike accuracy, this score shows any change in the model."""
    f = model.decision_function(X).reshape(len(y), -1)
    return np.average(np.tanh(f[:, 0]), weights=sample_weight)


def searches(kernel=None, kernel_grid=SIGMAS, Cs=(10, 0.3), **arguments):
    """An unfitted DualSVCCV, and the GridSearchCV that it stands for."""
    arguments = {"cv": 3, "scoring": mean_value, "tol": 1e-7} | arguments
    kernel = Gaussian() if kernel is None else kernel
    prefix = "" if isinstance(kernel, str) else "kernel__"
    grids = kernel_grid if isinstance(kernel_grid, list) else [kernel_grid]
    theirs = GridSearchCV(
        DualSVC(kernel=kernel, **{n: v for n, v in arguments.items() if n not in OF_THE_SEARCH}),
        [{prefix + name: grid[name] for name in grid} | {"C": Cs} for grid in grids],
        **{name: value for name, value in arguments.items() if name in OF_THE_SEARCH},
    )
    return DualSVCCV(kernel=kernel, kernel_grid=kernel_grid, Cs=Cs, **arguments), theirs


def assert_same_results(ours, theirs, atol=1e-5):
    assert list(ours.cv_results_) == list(theirs.cv_results_)
    for key, wanted in theirs.cv_results_.items():
        got = ours.cv_results_[key]
        assert (type(got), len(got)) == (type(wanted), len(wanted)), key
        if key == "params":
            assert [list(p.items()) for p in got] == [list(p.items()) for p in wanted]
            continue
        assert got.dtype == wanted.dtype, key
        if key.startswith("param_"):
            assert got.tolist() == wanted.tolist()
        elif key.endswith("_time"):
            assert (got >= 0).all()
        else:
            assert_allclose(got, wanted, atol=atol, err_msg=key)
    for name in "best_index_", "best_params_", "n_splits_", "multimetric_":
        assert getattr(ours, name, None) == getattr(theirs, name, None)
    assert_allclose(*(getattr(s, "best_score_", np.nan) for s in (ours, theirs)), atol=atol)
    assert type(ours.scorer_) is type(theirs.scorer_)


def compare(X, y, metadata=None, atol=1e-5, **arguments):
    ours, theirs = (search.fit(X, y, **metadata or {}) for search in searches(**arguments))
    assert_same_results(ours, theirs, atol)
    if ours.refit:
        assert_array_equal(ours.classes_, theirs.classes_)
        assert ours.best_estimator_.get_params() == theirs.best_estimator_.get_params()
        assert_array_equal(ours.decision_function(X), theirs.decision_function(X))
        assert_array_equal(ours.predict(X), theirs.predict(X))
        assert ours.score(X, y) == theirs.score(X, y)
    return ours, theirs
