"""Rows of data in the containers that users bring: arrays, sparse matrices, lists and frames."""

import reprlib
from collections.abc import Mapping
from contextlib import suppress
from numbers import Integral
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.utils import check_array

Array = NDArray[Any]
Index = Array | slice
Data = Any  # an array, a CSR matrix or a frame, with one sample in each row

# The dtype of an array that holds the items of a list. The mark survives indexing and pickling.
LISTED = np.dtype(object, metadata={"container": "list"})


def is_frame(X: object) -> bool:
    is_array = isinstance(X, np.ndarray) or sparse.issparse(X)
    return not is_array and nw.dependencies.is_into_dataframe(X)


def is_listed(X: object) -> bool:
    """Whether X holds the items of a list, such as strings or series of different lengths."""
    return isinstance(X, np.ndarray) and X.dtype.metadata == LISTED.metadata


def on_host(X: Any) -> Any:
    """X, or a NumPy or SciPy copy of it if it is one of CuPy's arrays or sparse matrices."""
    return X.get() if type(X).__module__.partition(".")[0] in ("cupy", "cupyx") else X


def is_matrix(X: object) -> bool:
    """Whether X is a plain array with rows of real numbers, and not empty."""
    return type(X) is np.ndarray and X.ndim == 2 and X.size > 0 and X.dtype.kind in "biuf"


def as_numbers(X: Any) -> Data:
    """Finite float64 vectors, dense or CSR. Clean input is not copied."""
    # check_array alone takes as long as a whole prediction for one row.
    if is_matrix(X) and X.dtype == np.float64 and np.isfinite(X).all():
        return X
    return as_floats(unmasked(as_passed(X)), "X", accept_sparse="csr")


def as_floats(values: Any, name: str, **options: Any) -> Data:
    try:
        return _within_shape(check_array(values, dtype=float, input_name=name, **options))
    except OverflowError:
        raise ValueError(f"Input {name} contains an integer too large for float64.") from None


def _within_shape(X: Data) -> Data:
    """Refuse column indices out of range. SciPy accepts them, and compiled code would crash."""
    if sparse.issparse(X) and X.nnz and not 0 <= X.indices.min() <= X.indices.max() < X.shape[1]:
        raise ValueError(
            f"X has {X.shape[1]} columns, but its sparse indices run from {X.indices.min()} to"
            f" {X.indices.max()}. They must count from 0."
        )
    return X


def as_samples(X: Any) -> Data:
    """The samples as they are, in a container that `take` can index. Frames stay frames."""
    if isinstance(X, str | bytes):
        raise ValueError("X is a single string. Pass a list of strings, one for each sample.")
    X = on_host(X)
    if is_frame(X) and len(X):
        return X
    if sparse.issparse(X):
        return _within_shape(check_array(X, "csr", dtype=None, ensure_all_finite=False))
    if hasattr(X, "__array__") or isinstance(X, Mapping) or not hasattr(X, "__getitem__"):
        samples = as_array(X)
    else:
        samples = _from_list(unmasked([X[i] for i in range(len(X))]))
    if samples.ndim == 0 or len(samples) == 0:
        raise ValueError(f"X must be a sequence of one or more samples; got {reprlib.repr(X)}.")
    return samples


def _from_list(items: list[Any]) -> Array:
    """An array of numbers if the items are numbers or equally long rows of them; else LISTED."""
    number = int | float | np.number | np.bool_
    if all(t in (list, tuple, np.ndarray) or issubclass(t, number) for t in set(map(type, items))):
        with suppress(ValueError):  # arrays of unequal shapes
            cells = np.array(items, dtype=object)
            if cells.size and all(issubclass(t, number) for t in set(map(type, cells.flat))):
                numbers = np.array(items)
                rounded = any(isinstance(cell, Integral) for cell in cells[_is_large(numbers)])
                return cells if rounded else numbers
    return np.fromiter(items, LISTED, len(items))


def _is_large(values: Array) -> Array:
    """Which values are floats so large that they may be rounded integers."""
    if values.dtype.kind != "f":
        return np.zeros(values.shape, bool)
    return abs(values) >= np.float64(2**53)


def as_passed(X: Data) -> Data:
    """Samples in the container that they came in."""
    return X.tolist() if is_listed(X) else X


def conformed(X: Data, reference: Data) -> Data:
    """New samples in the container and dtype of the reference samples, for a user's function.

    `as_samples` guesses from X alone, and takes series of equal lengths for a matrix.
    """
    if reference is None or is_frame(X) or is_frame(reference):
        return X
    if is_listed(reference) and not is_listed(X) and not sparse.issparse(X):
        kind = type(reference[0])
        rows = map(kind, X.tolist()) if X.ndim > 1 and kind in (list, tuple) else X
        return np.fromiter(rows, LISTED, len(X))
    if is_listed(X) and not is_listed(reference) and reference.dtype == object:
        return np.array(X.tolist(), object) if reference.ndim > 1 else np.fromiter(X, object)
    # Narrow types would overflow where float64 did not. int64 stays, since it may hold indices.
    narrow = reference.dtype == np.float64 and X.dtype.kind in "biuf" and X.dtype != np.int64
    return X.astype(np.float64) if narrow else X


def as_array(values: Any) -> Array:
    """An array or a series as an array, with no integer rounded to make room for NaN."""
    if isinstance(values := on_host(values), np.ndarray):
        return np.asarray(unmasked(values))
    series: Any = values
    if not isinstance(series, nw.Series):  # from_native is slow, even if it has nothing to do
        series = nw.from_native(values, series_only=True, pass_through=True)
    wrapped = isinstance(series, nw.Series)
    # NumPy has no Int128, and Arrow would fill the gaps among categories with one of them.
    if wrapped and (
        series.dtype in (nw.Int128, nw.UInt128)
        or (series.dtype == nw.Categorical and series.null_count())
    ):
        return np.fromiter(series.to_list(), object)
    array = series.to_numpy() if wrapped else np.asarray(values)
    if array.ndim != 1 or not _is_large(array).any():
        return array
    listed = series.to_list() if wrapped else getattr(values, "tolist", lambda: array)()
    cells = np.fromiter(listed, object)
    return cells if any(isinstance(cell, Integral) for cell in cells) else array


def unmasked(X: Any) -> Any:
    """X on the host. Masked entries and Arrow's nulls become NaN, or None if NaN does not fit."""
    if isinstance(X, list | tuple) and any(map(np.ma.isMaskedArray, X)):
        return [unmasked(row)[()] if np.ma.isMaskedArray(row) else row for row in X]
    if nw.dependencies.is_pyarrow_table(X):
        return np.column_stack([as_array(column) for column in X.columns])
    if not isinstance(X, np.ma.MaskedArray):
        return on_host(X)
    if not np.frombuffer(X.mask.tobytes(), bool).any():  # records have a mask for each field
        return X.data
    if X.dtype.names:
        return np.fromiter(X.tolist(), object)
    kind = X.dtype.kind
    if kind in "mM":
        return np.where(X.mask, np.array("NaT", X.dtype), X.data)
    exact = kind == "f" or (kind in "biu" and not _is_large(X.compressed() * 1.0).any())
    return np.where(X.mask, np.nan if exact else np.array(None), X.data)


def take(X: Data, rows: Index) -> Data:
    """Rows by position."""
    return nw.from_native(X, eager_only=True)[rows, :].to_native() if is_frame(X) else X[rows]
