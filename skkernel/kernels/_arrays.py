"""Array operations that kernels spend their time in, where NumPy's or SciPy's are slow."""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy import sparse

from skkernel._data import Array, Data, Index

# Up to this many entries NumPy is used, so that small problems have nothing to compile.
SMALL = 201**2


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


def gather(matrix: Array, rows: Array, columns: Array) -> Array:
    """matrix[rows][:, columns]."""
    if len(rows) * len(columns) <= SMALL and matrix.shape[1] ** 2 <= 16 * SMALL:
        return matrix.take(rows, 0).take(columns, 1)
    from skkernel import _compiled

    out = np.empty((len(rows), len(columns)), matrix.dtype)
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

    def transposed(self) -> tuple[Array, Array]:
        """The transpose as (slot, table): dense, but with a row for each used column only."""
        row, column, value = self.entries()
        slot = np.full(self.width, -1, np.int32)
        order = np.arange(len(column), dtype=np.int32)
        slot[column] = order
        used = column[slot[column] == order]
        slot[used] = order[: len(used)]
        table = np.zeros((len(used), len(self)), value.dtype)
        table[slot[column], row] = value
        return slot, table

    def times(self, slot: Array, table: Array) -> Array:
        """self @ table[slot], where a negative slot stands for a row of zeros."""
        from skkernel import _compiled

        out = np.empty((len(self), table.shape[1]), self.data.dtype)
        _compiled.combine_rows(self.start, self.stop, self.columns, self.data, slot, table, out)
        return out
