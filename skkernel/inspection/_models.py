"""What is read from a fitted model: its machine, its Gram matrix and its support vectors."""

import copy
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import is_classifier, is_regressor
from sklearn.pipeline import Pipeline

from skkernel._data import Array, Data, take
from skkernel._gram import Gram
from skkernel._model import _kernel
from skkernel._model._input import is_precomputed, support_vectors
from skkernel._model._wrappers import unwrapped
from skkernel._runtime._threads import Workers


def machine_and_input(model: Any, X: Any) -> tuple[Any, Any]:
    """The fitted estimator inside any pipelines and searches, and X as that one sees it."""
    if isinstance(model := unwrapped(model), Pipeline):
        return machine_and_input(model[-1], model[:-1].transform(X) if len(model) > 1 else X)
    return model, X


def gram_of(
    kernel: Any, X: Data, workers: Workers, memory: float = 2**30, translate: bool = False
) -> Gram:
    """The Gram operator of checked samples. `translate` may move the origin of the features."""
    if not is_precomputed(kernel):
        origin = _kernel.origin_of(kernel, X, memory) if translate else None
        return _kernel.gram_of(kernel, X, origin, workers, memory)
    if X.shape[0] != X.shape[1]:
        raise ValueError(f"For a precomputed kernel, X must be a square matrix; got {X.shape}.")
    return _kernel.stored(X, workers)


def pairwise_values(model: Any, X: Any) -> Array:
    """f of each class against each other one, of shape (samples, classes, classes − 1).

    The last axis is laid out like the rows of `dual_coef_`.
    """
    model = copy.copy(model)
    model.decision_function_shape = "ovo"
    values, k = model.decision_function(X), len(model.classes_)
    values = -values[:, None] if k == 2 else values
    first, second = np.triu_indices(k, 1)
    table = np.empty((len(values), k, k - 1))
    table[:, first, second - 1], table[:, second, first] = values, -values
    return table


def was_trained_on(model: Any, X: Any, y: Array) -> bool:
    """Whether `support_` points at the support vectors in X and y."""
    vectors = model.support_vectors_
    if len(y) != model.shape_fit_[0]:
        return False
    labels = y[model.support_]
    if is_classifier(model) and (labels != model.classes_.repeat(model.n_support_)).any():
        return False
    if not (isinstance(vectors, np.ndarray) and vectors.dtype == float and vectors.size):
        return True  # only dense numbers are compared
    X = X.toarray() if sparse.issparse(X) else np.asarray(X, float)
    given = support_vectors(getattr(model, "kernel_", "rbf"), X, model.support_)
    return np.allclose(given, vectors, atol=1e-6 * np.ptp(vectors))


def tube_of(model: Any, X: Any, y: Array) -> float:
    """A regressor's epsilon. With a nu, it is the least error of a support vector."""
    if not hasattr(model, "nu"):
        return model.epsilon
    return abs(y[model.support_] - model.predict(take(X, model.support_))).min()


def is_bounded(model: Any, X: Any, y: Array, weight: Array) -> Array:
    """For each support vector, whether its multiplier is on its upper bound in some machine.

    One inside its margin must be, whatever its weight. The weight decides for those on the margin.
    """
    coef = model.dual_coef_.toarray() if sparse.issparse(model.dual_coef_) else model.dual_coef_
    vectors, weight = take(X, model.support_), weight[model.support_]
    if not weight.all():
        raise ValueError("sample_weight is zero for a support vector. Pass the one given to fit.")
    # Both `slack` and `alpha` have the shape (support vectors, machines of each).
    if is_classifier(model):
        own = np.arange(len(model.classes_)).repeat(model.n_support_)
        slack = 1 - pairwise_values(model, vectors)[np.arange(len(own)), own]
        bound = getattr(model, "C", 0)  # with a nu it is unknown, so only the slack decides
        weight = weight * model.class_weight_[own]
    elif is_regressor(model):
        errors = abs(y[model.support_] - model.predict(vectors))
        slack, bound = errors[:, None] - tube_of(model, X, y), model.C
    else:
        slack, bound = -model.decision_function(vectors)[:, None], 1
    alpha = abs(coef).T / weight[:, None]
    precision = 2 * np.max(getattr(model, "kkt_violation_", model.tol)) + 1e-6
    return ((alpha > 0) & ((slack > precision) | np.isclose(alpha, bound, 1e-12, 0))).any(axis=1)
