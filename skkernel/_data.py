"""Rows of data in the containers that users bring: arrays, sparse matrices, lists and frames."""

from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.utils import check_array

Array = NDArray[Any]
Index = Array | slice
Data = Any  # an array, a CSR matrix or a frame, with one sample in each row


def is_frame(X: object) -> bool:
    return not isinstance(X, np.ndarray) and nw.dependencies.is_into_dataframe(X)


def as_numbers(X: object) -> Data:
    """Finite float64 vectors, dense or CSR. Clean input is not copied."""
    if type(X) is np.ndarray and X.dtype == np.float64 and X.ndim == 2 and X.size:  # noqa: SIM102
        # check_array alone takes as long as a whole prediction for one row.
        if np.isfinite(X).all():
            return X
    return check_array(X, accept_sparse="csr", dtype=np.float64, input_name="X")


def as_samples(X: Any) -> Data:
    """Samples of any kind, in a container that `take` can index. Frames stay frames."""
    if isinstance(X, str | bytes):
        raise ValueError("X is a single string. Pass a list of strings, one for each sample.")
    if is_frame(X) and len(X):
        return X
    if sparse.issparse(X):
        return as_numbers(X)
    if isinstance(X, list | tuple):
        try:
            samples = np.array(X, dtype=object)
        except ValueError:  # arrays of unequal shapes
            samples = np.fromiter(X, dtype=object)
        if all(isinstance(value, int | float | np.number) for value in samples.flat):
            samples = np.array(X)
    else:
        samples = np.asarray(X)
    if samples.ndim == 0 or len(samples) == 0:
        raise ValueError(f"X must be a sequence of one or more samples; got {X!r}.")
    # Narrow types overflow in a kernel's arithmetic. int64 stays, since it may hold indices.
    if samples.dtype.kind in "biuf" and samples.dtype != np.int64:
        return samples.astype(np.float64, copy=False)
    return samples


def take(X: Data, rows: Index) -> Data:
    """Rows by position."""
    return X.iloc[rows] if hasattr(X, "iloc") else X[rows]
