"""Gram matrices that are held in memory, whole or as a cache of rows."""

import numpy as np

from skkernel._data import Array
from skkernel._gram._base import Gram, View, spans
from skkernel._pairwise._arrays import SMALL, SparseRows, gather
from skkernel._runtime._threads import Workers

# Rows in one partial sum. Fewer share out better among threads; more allocate less.
ROWS_AT_ONCE = 64
# The most bytes that a subset copies. A larger one reads through to its source.
COPY_LIMIT = 2**23


class Stored(Gram):
    """A symmetric matrix in memory."""

    cost = 15
    matrix: Array

    def __init__(self, matrix: Array, workers: Workers, rounding: float = Gram.rounding) -> None:
        self.matrix, self.workers = matrix, workers
        self.dtype, self.rounding = matrix.dtype, rounding
        self.nbytes = matrix.nbytes

    def __len__(self) -> int:
        return len(self.matrix)

    def _diagonal(self) -> Array:
        return self.matrix.diagonal().astype(float)

    def block(self, index: Array) -> Array:
        return gather(self.matrix, index, index)

    def dot(self, columns: Array, coef: Array, rows: Array | None = None) -> Array:
        return sum_rows(self.matrix, columns, coef, rows, self.workers)

    def _working(self, memory: float, exact: bool, index: Array | None = None) -> Gram:
        if index is None:
            return self
        if len(index) ** 2 * self.dtype.itemsize > min(COPY_LIMIT, memory):
            return View(self, index)
        return Stored(self.block(index), self.workers, self.rounding)


def sum_rows(
    table: Array, rows: Array, coef: Array, columns: Array | None, workers: Workers
) -> Array:
    """coef @ table[rows][:, columns] in float64."""
    coef, width = coef.astype(table.dtype, copy=False), table.shape[1]
    few = columns is not None and 8 * len(columns) < width
    if len(rows) * width <= SMALL or table.size <= 4 * SMALL:
        total = (coef @ table.take(rows, 0)).astype(float, copy=False)
        return total if columns is None else total[columns]

    def partial(span: slice) -> Array:
        if few and columns is not None:
            return coef[span] @ gather(table, rows[span], columns)
        count = len(rows[span])
        ends = np.array([0, count])
        sums = SparseRows(ends[:1], ends[1:], np.arange(count, dtype=np.int32), coef[span], count)
        return sums.times(rows[span].astype(np.int32), table)[0]

    step = max(ROWS_AT_ONCE, 2**20 // width, len(rows) // 32)
    parts = workers.map(partial, spans(len(rows), step), len(rows) * width * Stored.cost)
    total = np.sum(parts, axis=0, dtype=float)
    return total if few or columns is None else total[columns]
