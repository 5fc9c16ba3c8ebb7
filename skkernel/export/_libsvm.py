"""Export to LIBSVM's text format for models."""

import shutil
from collections.abc import Iterator
from itertools import pairwise
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from sklearn.base import is_classifier, is_regressor
from sklearn.gaussian_process.kernels import RBF

from skkernel._data import as_numbers
from skkernel._model._wrappers import steps_of
from skkernel._pairwise._vectors import as_csr, shift
from skkernel._svm._base import DualModel
from skkernel.export._subclasses import check_subclasses
from skkernel.kernels import Gaussian, Linear, Polynomial, Sigmoid
from skkernel.kernels._vector import IndefinitePolynomial

# The most by which LIBSVM may round a decision value, unless the model's tol is larger.
ROUNDING = 1e-3


def to_libsvm(model: Any, path: str | PathLike[str]) -> None:
    """Write a fitted model as a LIBSVM model file.

    Column j of X is LIBSVM's feature j + 1. For two classes, LIBSVM's decision value is the
    negative of `decision_function`.

    Parameters
    ----------
    model : estimator
        A fitted estimator or search of skkernel, with a linear, polynomial, Gaussian or sigmoid
        kernel. Labels must be integers.
    path : str or path-like
        The file to write. An existing one is left as it was if anything fails.
    """
    *preprocessing, (_, machine) = steps_of(model)
    if preprocessing:
        raise ValueError(
            f"Cannot export the step {preprocessing[0][0]!r} to LIBSVM, whose files hold no"
            " preprocessing. Export model[-1] and transform its input, or use to_onnx."
        )
    check_subclasses(model)
    if not isinstance(machine, DualModel):
        raise TypeError(f"model must be or hold an estimator of skkernel; got {machine!r}.")
    _write(Path(path), "".join(" ".join(map(str, line)) + "\n" for line in _lines(machine)))


def _write(path: Path, text: str) -> None:
    """Replace a file only once its new contents are on the disk, which may fill up meanwhile."""
    if path.exists() and not path.is_file():  # such as a pipe
        path.write_bytes(text.encode())
        return
    path = path.resolve()
    with TemporaryDirectory(dir=path.parent) as folder:
        draft = Path(folder, path.name)
        if path.exists():  # before writing, so that a read-only file is still an error
            draft.touch()
            shutil.copymode(path, draft)
        draft.write_bytes(text.encode())
        draft.replace(path)


def _lines(model: Any) -> Iterator[list[Any]]:
    kernel, k = _kernel(model), max(2, len(model.n_support_))
    # LIBSVM's values are positive for the first class of each pair; ours, for two, the second.
    sign = -1 if is_classifier(model) and k == 2 else 1
    yield ["svm_type", _svm_type(model)]
    yield from map(list, kernel.items())
    yield ["nr_class", k]
    yield ["total_sv", len(model.support_)]
    yield ["rho", *(-sign * model.intercept_).tolist()]
    if is_classifier(model):
        yield ["label", *_labels(model)]
        if hasattr(model, "_sigmoids_"):
            yield ["probA", *(-model._sigmoids_[:, 0]).tolist()]
            yield ["probB", *(-sign * model._sigmoids_[:, 1]).tolist()]
        yield ["nr_sv", *model.n_support_.tolist()]
    yield ["SV"]
    if len(model.support_):
        yield from _support_vectors(model, sign, kernel["kernel_type"])


def _svm_type(model: Any) -> str:
    if is_regressor(model):
        return "nu_svr" if hasattr(model, "nu") else "epsilon_svr"
    if not is_classifier(model):
        return "one_class"
    # Both predict alike, but LIBSVM's Python package overruns a buffer on a nu_svc of many classes.
    return "nu_svc" if hasattr(model, "nu") and len(model.classes_) == 2 else "c_svc"


def _kernel(model: Any) -> dict[str, Any]:
    kernel = model.kernel_
    kind = type(kernel)  # matched exactly: a subclass may be another function
    if kind is Linear:
        return {"kernel_type": "linear"}
    if kind in (Polynomial, IndefinitePolynomial, Sigmoid):
        numbers = {"gamma": float(kernel.gamma), "coef0": float(kernel.coef0)}
        if kind is Sigmoid:
            return {"kernel_type": "sigmoid", **numbers}
        return {"kernel_type": "polynomial", "degree": int(kernel.degree), **numbers}
    if kind in (Gaussian, RBF):
        widths = np.unique(kernel.sigma if kind is Gaussian else kernel.length_scale)
        if len(widths) == 1:
            return {"kernel_type": "rbf", "gamma": 0.5 / float(widths[0]) ** 2}
    name = getattr(kernel, "__name__", None) or repr(kernel)
    raise ValueError(
        f"Cannot export the kernel {name} to LIBSVM, which has only Linear, Polynomial, Sigmoid"
        " and a Gaussian of one width. to_onnx takes more kernels."
    )


def _labels(model: Any) -> list[int]:
    labels = model.classes_.tolist()
    if not all(isinstance(label, int | float) and -(2**31) <= label < 2**31 for label in labels):
        raise ValueError(
            f"Cannot export the labels {labels} to LIBSVM, which takes 32-bit integers. Fit on"
            " codes, such as those of a LabelEncoder."
        )
    if model.break_ties and len(labels) > 2:
        raise ValueError(
            "Cannot export break_ties=True to LIBSVM, which gives a tie to the first class. Set it"
            " to False; that needs no new fit."
        )
    return [int(label) for label in labels]


def _support_vectors(model: Any, sign: int, kernel_type: str) -> Iterator[list[Any]]:
    vectors, coef = as_numbers(model.support_vectors_), sign * model.dual_coef_
    coef = as_csr(coef).toarray()
    if model._origin_ is not None:  # our own values are then more exact than LIBSVM's can be
        norms = np.sqrt(model.kernel_.diag(vectors))
        if kernel_type == "linear":
            # Coefficients sum to zero, so this changes no value, but removes most of the rounding.
            vectors = shift(vectors, model._origin_.reshape(1, -1))
        terms = coef * np.sqrt(model.kernel_.diag(vectors)) * norms  # bounds on coef K(s, x)
        error = np.finfo(float).eps * np.linalg.norm(terms, axis=1).max()
        if error > max(model.tol, ROUNDING):
            raise ValueError(
                f"Cannot export the kernel {model.kernel_!r} on data of this size to LIBSVM, whose"
                f" decision values would be off by about {error:.1g}. Scale X, or use to_onnx."
            )
    vectors = as_csr(vectors)
    features, values = (vectors.indices + 1).tolist(), vectors.data.tolist()
    for weights, (first, end) in zip(coef.T.tolist(), pairwise(vectors.indptr), strict=True):
        yield [*weights, *map("{}:{}".format, features[first:end], values[first:end])]
