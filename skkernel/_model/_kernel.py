"""From an estimator's `kernel`, `degree`, `gamma` and `coef0` to a kernel and its Gram matrix."""

from typing import Any, TypeVar

import numpy as np
from sklearn.gaussian_process.kernels import Kernel

from skkernel._checks import NATURAL, NON_NEGATIVE, REAL, check, warn
from skkernel._data import Array, Data
from skkernel._gram import (
    Factored,
    Gram,
    Stored,
    Tiled,
    Workers,
    check_symmetric,
    is_explicit,
    mapped,
)
from skkernel._model._input import as_input as as_input
from skkernel._model._input import is_precomputed as is_precomputed
from skkernel._model._input import reads_vectors as reads_vectors
from skkernel._model._training import TrainingSet
from skkernel._pairwise._formula import Formula
from skkernel._pairwise._statistics import centre
from skkernel.kernels._tree import freeze
from skkernel.kernels._vector import from_name

NAMES = ("linear", "poly", "rbf", "sigmoid", "precomputed")
DEFAULTS = {"degree": 3, "gamma": "scale", "coef0": 0.0}

# A fitted kernel as it is saved: a kernel object, a callable, or a name with its three numbers.
Saved = Any
AnyGram = TypeVar("AnyGram", bound=Gram)


def check_arguments(estimator: Any) -> None:
    kernel = estimator.kernel
    if isinstance(kernel, type) or not callable(kernel):
        check(
            "kernel, unless it is a kernel object such as Gaussian() or a function,", kernel, NAMES
        )
    check("degree", estimator.degree, NATURAL)
    check(
        "gamma",
        estimator.gamma,
        ("scale", "auto") if isinstance(estimator.gamma, str) else NON_NEGATIVE,
    )
    check("coef0", estimator.coef0, REAL)
    for name, default in DEFAULTS.items() if callable(kernel) else ():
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
        if not np.isfinite(variance):
            raise ValueError(
                "The variance of X, which gamma='scale' needs, is not finite. Scale X."
            )
        gamma = 1 / (data.X.shape[1] * variance) if variance > 0 else 1.0
    return [kernel, int(estimator.degree), float(gamma), float(estimator.coef0)]


def restore(saved: Saved) -> Any:
    return from_name(*saved) if isinstance(saved, list) else saved


def origin_of(kernel: Any, X: Data) -> Array | None:
    """The sample from which to measure explicit features, lest an offset drown their spread."""
    if not is_explicit(kernel, X):
        return None
    origin = centre(X)
    return origin if origin.any() else None


def gram_of(
    kernel: Any, X: Data, origin: Array | None, workers: Workers, largest: float = 1.0
) -> Gram:
    """The Gram matrix of all rows of X, accurate enough for coefficients up to `largest`."""
    with np.errstate(over="ignore", invalid="ignore"):
        if is_explicit(kernel, X):
            return checked(Factored(mapped(kernel, X, origin), workers))
        formula = Formula(kernel, X, largest=largest)
        return checked(Tiled(formula, formula.rows, workers))


def stored(K: Array, workers: Workers) -> Stored:
    """A precomputed Gram matrix."""
    check_symmetric(K)
    return checked(Stored(np.ascontiguousarray(K.T if K.flags.f_contiguous else K), workers))


def checked(gram: AnyGram) -> AnyGram:
    if not abs(gram.diagonal).max() < 1e150:  # Newton's method multiplies two entries
        raise ValueError(
            "The kernel is not finite on X, or too large to compute with (over 1e150)."
            " Scale the data, or lower gamma or the degree."
        )
    return gram
