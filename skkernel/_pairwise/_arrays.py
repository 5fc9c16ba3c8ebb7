"""Array operations that kernels spend their time in, where NumPy's or SciPy's are slow."""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy import sparse

from skkernel._data import Array, Data, Index

# Up to this many entries NumPy is used, so that small problems have nothing to compile.
SMALL = 208**2
STRIP = 32  # rows of a thin product at a time, and the most columns that count as thin


def decay(values: Array, rate: float) -> Array:
    """exp(−rate * values) for values that are non-negative up to rounding. Overwrites them."""
    if values.size <= SMALL or not values.flags.c_contiguous:
        values *= -rate
        return np.exp(np.minimum(values, 0, out=values), out=values)
    from skkernel import _compiled

    real = values.dtype.type
    floor = real(-100 if values.itemsize == 4 else -1000)  # keeps slow subnormals out of sums
    series = _compiled.POWER_SERIES[values.itemsize]
    _compiled.halve(values.reshape(-1), real(-rate / math.log(2)), floor, series)
    return values


def power(values: Array, exponent: int) -> Array:
    """values ** exponent by squaring, 80 times as fast as NumPy's. May overwrite the values."""
    if exponent <= 1:
        return values if exponent else np.ones_like(values)
    if exponent % 2 == 0:
        return power(np.multiply(values, values, out=values), exponent // 2)
    values *= power(values * values, exponent // 2)
    return values


def aligned(height: int, width: int, dtype: Any) -> Array:
    """An empty matrix that starts on a cache line, which wide vector loads then do not straddle."""
    size = height * width * np.dtype(dtype).itemsize
    raw = np.empty(size + 64, np.uint8)
    skip = -raw.ctypes.data % 64
    return raw[skip : skip + size].view(dtype).reshape(height, width)


def product(A: Array, B: Array) -> Array:
    """A @ B. Thin products go strip by strip, which spares OpenBLAS two passes over the result."""
    (height, depth), width = A.shape, B.shape[1]
    if depth > STRIP or height * width < 2**17:
        return A @ B
    out, end = aligned(height, width, A.dtype), height - height % STRIP
    np.matmul(A[:end].reshape(-1, STRIP, depth), B, out=out[:end].reshape(-1, STRIP, width))
    np.matmul(A[end:], B, out=out[end:])
    return out


def gather(matrix: Array, rows: Array, columns: Array, out: Array | None = None) -> Array:
    """matrix[rows][:, columns]."""
    if out is None and len(rows) * len(columns) <= 4 * SMALL and matrix.size <= 4 * SMALL:
        return matrix.take(rows, 0).take(columns, 1)
    from skkernel import _compiled

    out = np.empty((len(rows), len(columns)), matrix.dtype) if out is None else out
    _compiled.gather(matrix, rows, columns, out)
    return out


@dataclass(slots=True)
class SparseRows:
    """Rows of a CSR matrix. Unlike SciPy's, a selection of rows copies no entries."""

    start: Array
    stop: Array
    columns: Array
    data: Array
    width: int

    @classmethod
    def of(cls, X: Data) -> Self:
        """From a CSR matrix without duplicate entries."""
        bounds = X.indptr.astype(np.int64)
        return cls(bounds[:-1], bounds[1:], X.indices.astype(np.int32), X.data.copy(), X.shape[1])

    def __len__(self) -> int:
        return len(self.start)

    def __getitem__(self, rows: Index) -> "SparseRows":
        return SparseRows(self.start[rows], self.stop[rows], self.columns, self.data, self.width)

    def astype(self, dtype: Any) -> "SparseRows":
        return SparseRows(self.start, self.stop, self.columns, self.data.astype(dtype), self.width)

    def entries(self) -> tuple[Array, Array, Array]:
        """The row, the column and the value of each entry."""
        counts = self.stop - self.start
        row = np.arange(len(self)).repeat(counts)
        position = np.arange(len(row)) + (self.stop - counts.cumsum())[row]
        return row, self.columns[position], self.data[position]

    def tocsr(self) -> Data:
        row, column, value = self.entries()
        return sparse.csr_array((value, (row, column)), shape=(len(self), self.width))

    def arrays(self) -> tuple[Array, ...]:
        return self.start, self.stop, self.columns, self.data

    def times(self, slot: Array, table: Array) -> Array:
        """self @ table[slot], where a negative slot stands for a row of zeros."""
        from skkernel import _compiled

        out = aligned(len(self), table.shape[1], self.data.dtype)
        _compiled.combine_rows(*self.arrays(), slot, table, out)
        return out


def inverted(width: int, owners: Array, features: Array, values: Array) -> tuple[Array, ...]:
    """An index from each feature to the rows that store it, and their values."""
    order = features.argsort()
    features = features[order]
    firsts = np.flatnonzero(np.diff(features, prepend=-1))
    slot = np.zeros(width, np.uint32)  # slot 0 is empty
    slot[features[firsts]] = np.arange(1, len(firsts) + 1)
    bounds = np.concatenate([[0], firsts, [len(order)]]).astype(np.uint64)
    return slot, bounds, owners[order].astype(np.uint32), values[order]


def add_shared(kind: str, rows: SparseRows, index: tuple[Array, ...], out: Array) -> Array:
    """Add to `out` the terms of the features that the rows share with those of the index."""
    from skkernel._pairwise import _loops

    _loops.sum_shared(_loops.KINDS.index(kind), rows.arrays(), index, out)
    return out
