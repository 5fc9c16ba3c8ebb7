"""Passes over the rows of a dense matrix, which all threads share if it is large."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

from skkernel._data import Array, Data, as_numbers, is_matrix, take
from skkernel._runtime._costs import IN_CACHE, PASS
from skkernel._runtime._native import Native
from skkernel._runtime._threads import current, in_blocks

SMALL = IN_CACHE // 2  # a pass over this many numbers is worth neither compiling nor sharing


class RowPass:
    """Calls function(X, *arguments, i) for each i in range(count), compiled by `Native`.

    A small job compiles nothing: NumPy runs the same function once, with a slice for i. So the
    function must work on a matrix of rows too. Arguments by keyword are constants.
    """

    def __init__(self, function: Callable[..., None]) -> None:
        self.function, self.native = function, functools.cache(self._native)

    def _native(self, **constants: Any) -> Native:
        return Native(lambda *arguments: self.function(*arguments[:-1], **constants))

    def __call__(self, count: int, X: Array, *arguments: Any, **constants: Any) -> None:
        size = count * X.shape[1]
        if size <= SMALL:
            self.function(X, *arguments, slice(None), **constants)
        else:
            self.native(**constants).share(current(), count, size * PASS, X, *arguments)


def total(row: Any) -> Any:
    """The sum of a row, in a `RowPass`. Unlike a matrix product, it rounds all rows alike."""
    return np.einsum("ij->i", row) if isinstance(row, np.ndarray) else row.sum()


def _is_clean(X: Any) -> bool:
    return is_matrix(X) and X.dtype == np.float64 and X.flags.c_contiguous


def as_rows(X: Any) -> Data:
    """`as_numbers` in C order, but the caller may still have to `check_finite`."""
    X = X if is_matrix(X) else as_numbers(X)
    return X if _is_clean(X) or sparse.issparse(X) else converted(X, float)


def converted(X: Any, dtype: Any) -> Any:
    """X.astype(dtype), in C order if X is a dense matrix."""
    if not is_matrix(X):
        return X.astype(dtype)
    out = np.empty(X.shape, dtype)
    in_blocks(lambda span: np.copyto(out[span], X[span]), *X.shape)
    return out


def check_finite(X: Array, sums: Array) -> None:
    """Refuse NaN and infinity in X, given a sum over each of its rows that would show them."""
    if not np.isfinite(sums).all():
        as_numbers(X)  # it raises, unless the sums have only overflowed


def take_rows(X: Data, rows: Array) -> Data:
    """`take`, for an array of non-negative positions that may be long."""
    if not _is_clean(X):
        return take(X, rows)
    if len(rows) * X.shape[1] <= SMALL:
        return X.take(rows, axis=0)
    out = np.empty((len(rows), X.shape[1]))
    _copy(len(rows), X, np.ascontiguousarray(rows), out)
    return out


@RowPass
def _copy(X: Any, rows: Any, out: Any, i: Any) -> None:
    out[i][:] = X[rows[i]]


def centred(
    X: Array, origin: Any, scale: Any, degree: int, dtype: Any = float
) -> tuple[Array, Array]:
    """(X − origin) * scale, and each row's Σ |x| ** degree. Refuses NaN and infinity.

    If origin and scale are both None, the result is X itself.
    """
    rows, norms = X, np.empty(len(X))
    if origin is None and scale is None:
        _norms(len(X), X, norms, degree=degree)
    else:
        rows = np.empty(X.shape, dtype)
        origin, scale = 0.0 if origin is None else origin, 1.0 if scale is None else scale
        _centre(len(X), X, origin, scale, rows, norms, degree=degree)
    check_finite(X, norms)
    return rows, norms


@RowPass
def _norms(X: Any, norms: Any, i: Any, degree: int) -> None:
    norms[i] = _norm(X[i], degree)


@RowPass
def _centre(X: Any, origin: Any, scale: Any, out: Any, norms: Any, i: Any, degree: int) -> None:
    row = (X[i] - origin) * scale
    out[i][:] = row.astype(out[i].dtype)
    norms[i] = _norm(row, degree)


def _norm(row: Any, degree: int) -> Any:
    return total(row * row if degree == 2 else abs(row))


def centred_csr(X: Array, origin: Array) -> tuple[Array, Array, Array]:
    """The data, indices and indptr of X − origin as a CSR matrix. This is always compiled."""
    n, indptr = len(X), np.zeros(len(X) + 1, np.int64)
    _count_entries.share(current(), n, X.size * PASS, X, origin, indptr)
    size = indptr.cumsum(out=indptr)[-1]
    entries = np.empty(size), np.empty(size, np.int32), indptr
    _write_entries.share(current(), n, X.size * PASS, X, origin, *entries)
    return entries


@Native
def _count_entries(X: Any, origin: Any, indptr: Any, i: Any, thread: Any) -> None:
    indptr[i + 1] = origin.size - (X[i] == origin).sum()


@Native
def _write_entries(
    X: Any, origin: Any, data: Any, indices: Any, indptr: Any, i: Any, thread: Any
) -> None:
    (columns,) = (~(X[i] == origin)).nonzero()
    data[indptr[i] : indptr[i + 1]] = (X[i] - origin)[columns]
    indices[indptr[i] : indptr[i + 1]] = columns.astype(np.int32)
