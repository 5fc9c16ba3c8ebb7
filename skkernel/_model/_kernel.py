"""From an estimator's `kernel`, `degree`, `gamma` and `coef0` to a kernel and its Gram matrix."""

import math
from typing import Any

import numpy as np
from sklearn.gaussian_process.kernels import Kernel

from skkernel._checks import NON_NEGATIVE, REAL, check, warn
from skkernel._data import Array, Data
from skkernel._gram import (
    Factored,
    Gram,
    Stored,
    Tiled,
    is_explicit,
    mapped,
    placed,
    stored_if_random,
)
from skkernel._model._training import TrainingSet
from skkernel._pairwise._tiles import check_symmetric
from skkernel._pairwise._vectors import centre
from skkernel._runtime._threads import Workers
from skkernel.kernels._scope import formula_of
from skkernel.kernels._tree import DEGREE, check_nesting, freeze
from skkernel.kernels._vector import from_name

NAMES = ("linear", "poly", "rbf", "sigmoid", "precomputed")
DEFAULTS = {"degree": 3, "gamma": "scale", "coef0": 0.0}

# A fitted kernel as it is saved: a kernel object, a callable, or a name with its three numbers.
Saved = Any


def check_arguments(estimator: Any) -> None:
    kernel, gamma = estimator.kernel, estimator.gamma
    if isinstance(kernel, type) or not callable(kernel):
        check("kernel, unless it is a kernel object like Gaussian() or a function,", kernel, NAMES)
    check_nesting(kernel)
    check("degree", estimator.degree, DEGREE)
    check("gamma", gamma, ("scale", "auto") if isinstance(gamma, str) else NON_NEGATIVE)
    check("coef0", estimator.coef0, REAL)
    if not callable(kernel):
        return
    for name, default in DEFAULTS.items():
        if (value := getattr(estimator, name)) != default:
            message = (
                f"{name}={value!r} applies only to kernels given by name, and {kernel!r} would"
                f" ignore it. Leave {name} out and set the kernel's own parameter, as in"
                " kernel__sigma or kernel__degree. A Gaussian's sigma is (2 * gamma) ** -0.5."
            )
            if isinstance(kernel, Kernel):
                raise ValueError(message)
            warn(message)


def resolve(estimator: Any, data: TrainingSet) -> Saved:
    """The estimator's kernel, with everything that depends on the training set decided."""
    kernel, gamma = estimator.kernel, estimator.gamma
    if not isinstance(kernel, str):
        return freeze(kernel, data.X)
    if kernel == "precomputed":
        return kernel
    if isinstance(gamma, str):
        variance = data.variance() if gamma == "scale" and kernel != "linear" else 1.0
        if not math.isfinite(variance):
            raise ValueError("The variance of X, for gamma='scale', is not finite. Scale X.")
        gamma = 1 / (data.X.shape[1] * variance) if variance > 0 else 1.0
    return [kernel, int(estimator.degree), float(gamma), float(estimator.coef0)]


def restore(saved: Saved) -> Any:
    return from_name(*saved) if isinstance(saved, list) else saved


def origin_of(kernel: Any, X: Data, memory: float) -> Data | None:
    """The point from which explicit features are measured, so that an offset costs no digits."""
    if not is_explicit(kernel, X, memory):
        return None
    origin = centre(X)
    return origin if abs(origin).max() else None


def gram_of(
    kernel: Any, X: Data, origin: Data | None, workers: Workers, memory: float, largest: float = 1.0
) -> Gram:
    """The Gram matrix of all rows of X, accurate enough for coefficients up to `largest`."""
    if origin is not None or is_explicit(kernel, X, memory):
        return checked(Factored(mapped(kernel, X, origin), workers, memory))
    gram = checked(placed(Tiled(formula_of(kernel, X, largest=largest), workers), kernel))
    return stored_if_random(gram, memory)


def stored(K: Array, workers: Workers) -> Gram:
    """A precomputed Gram matrix. Rows of the result are columns of K, as in prediction."""
    symmetric = check_symmetric(K) <= 1e-14 * abs(K.diagonal()).max()
    rows = K if symmetric and K.flags.c_contiguous else np.ascontiguousarray(K.T)
    return checked(placed(Stored(rows, workers), "precomputed"))


def checked(gram: Gram) -> Gram:
    if not abs(gram.diagonal).max() < 1e150:  # Newton's method multiplies two entries
        raise ValueError(
            "The kernel is not finite on X, or too large to compute with (over 1e150)."
            " Scale the data, or lower gamma or the degree."
        )
    return gram
