"""A fitted machine's decision values, votes and probabilities in ONNX. It mirrors `_model/`."""

from itertools import pairwise
from typing import Any

import numpy as np
from sklearn.base import is_regressor

from skkernel._data import Array
from skkernel._gram import is_explicit
from skkernel._model._classes import pair_numbers, pairs
from skkernel._model._decision import DecisionFunction
from skkernel._pairwise._vectors import as_csr
from skkernel.export._batch import Batch
from skkernel.export._kernel import check_exportable, dense, kernel_values
from skkernel.export._monomials import Monomials, non_monomial_part
from skkernel.export._tensor import FLOAT, INTEGER, Body, Tensor, hstack, scan
from skkernel.kernels._scope import formula_of


def results(model: Any, batch: Batch) -> dict[str, Tensor]:
    """What the model's methods give, by the names of the outputs. A label is a class's number."""
    values: Any = decision_values(model, batch)
    if is_regressor(model):
        return {"prediction": values}
    k = len(model.n_support_)
    if k <= 2:
        found = {"label": (values >= 0).astype(INTEGER), "scores": values}
    else:
        confidence = _tally(values, k)
        against_rest = _votes(values >= 0, k) + confidence / (3 * (abs(confidence) + 1))
        found = {
            "label": (against_rest if model.break_ties else _votes(values > 0, k)).argmax(),
            "scores": values if model.decision_function_shape == "ovo" else against_rest,
        }
    if hasattr(model, "_sigmoids_"):
        found["probabilities"] = _couple(values, model._sigmoids_, k)
    if hasattr(model, "_predicts_likeliest_"):
        found["label"] = found["probabilities"].argmax()
    return found


def decision_values(model: Any, batch: Batch) -> Tensor:
    """f, with a column for each machine."""
    f = model._function()
    if not len(model.support_):
        return batch.zeros() + f.offsets
    if f.kernel is None:
        K: Any = batch.numbers(model.support_)
        K = (K * model.weights_).sum(2) if hasattr(model, "weights_") else K  # a stack of kernels
        return _weighted_sums(K, model) + f.offsets
    check_exportable(f.kernel)
    explicit = f.origin is not None or is_explicit(f.kernel, f.support)
    if explicit and non_monomial_part(f.kernel) is None:
        return _from_features(f, batch) + f.offsets
    formula = formula_of(f.kernel, f.support, largest=abs(f.coef.data).max(initial=1))
    return _weighted_sums(kernel_values(formula, f.support, batch), model) + model.intercept_


def _weighted_sums(K: Tensor, model: Any) -> Tensor:
    """K times each machine's coefficients. A class's columns meet only the machines of its own."""
    coef, k = dense(model.dual_coef_), len(model.n_support_)
    if k <= 2:
        return K @ coef.T
    shares = [
        Tensor("Slice", K, [first], [end], [1]) @ coef[:, first:end].T
        for first, end in pairwise([0, *model.n_support_.cumsum()])
    ]
    i, j = pairs(k)  # each machine is the sum of the shares of its two classes
    return hstack(shares).take([i * (k - 1) + j - 1, j * (k - 1) + i]).sum(1)


def _from_features(f: DecisionFunction, batch: Batch) -> Tensor:
    """W (φ(x) − φ(origin)), for features that are monomials. Unlike K, they bear a large offset."""
    width = f.support.shape[1]
    W = as_csr(f.weights())
    used = np.union1d(W.indices, [0])
    monomials = Monomials(f.kernel, width, used)
    products = monomials(batch.numbers(np.arange(width)))
    if f.origin is not None:
        products = products - monomials.at(dense(f.origin.reshape(1, -1)))
    return products @ (dense(W[:, used]) * monomials.scales).T


# ---- More than two classes


def _signs(k: int) -> Array:
    """1 where the class of the row is the machine's positive one, −1 where it is the negative."""
    return np.tri(k).T - np.tri(k)


def _tally(values: Tensor, k: int) -> Tensor:
    """For each class, the sum of its machines' values, signed in its favour."""
    return (values.take(pair_numbers(k)) * _signs(k)).sum(2)


def _votes(wins: Tensor, k: int) -> Tensor:
    return _tally(wins.astype(FLOAT), k) + np.arange(k)


def _couple(values: Any, sigmoids: Array, k: int) -> Tensor:
    """The probabilities, from the linear system that `_model/_probability.py` explains."""
    z = np.clip(values * sigmoids[:, 0] + sigmoids[:, 1], -16, 16)
    if k == 2:
        return 1 / (1 + np.exp(z * np.array([1, -1])))
    t = np.tanh(z / 2).take(pair_numbers(k)) * _signs(k)
    squares = t * t
    p = np.maximum(_solve(squares + (k + (squares - 2 * t).sum(2, True)) * np.eye(k), k), 1e-12)
    return p / p.sum(1, keepdims=True)


def _solve(matrices: Tensor, k: int) -> Any:
    """p with A p = 1 for each A, by Gauss–Jordan elimination. A is positive definite."""
    A, i, unit = Tensor(None, dtype=FLOAT), Tensor(None, dtype=INTEGER), Tensor(None, dtype=FLOAT)
    row = A.take(i, axis=1)
    eliminated = A - (A.take(i, axis=2) - unit) * (row / row.take(i, axis=2))
    step = Body([A, i, unit], [eliminated], rank=3)
    augmented = Tensor("Pad", matrices, [0, 0, 0, 0, 0, 1], 1.0)
    (reduced,) = scan(step, augmented, np.arange(k)[:, None], np.eye(k)[..., None], states=1)
    return reduced.take(k, axis=2)
