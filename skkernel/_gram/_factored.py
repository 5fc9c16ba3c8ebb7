"""Gram matrices of kernels with a short explicit feature map: K = F Fᵀ."""

from typing import Any

import numpy as np
from scipy import sparse

from skkernel._data import Array, Data, as_numbers
from skkernel._gram._base import Gram
from skkernel._gram._tiled import CACHE_COST, STORE_WORK, Tiled
from skkernel._pairwise._formula import Formula
from skkernel._pairwise._statistics import shift, squared_norms
from skkernel._runtime._threads import Workers
from skkernel.kernels import Linear
from skkernel.kernels._features import dimension, features

# A map is used if it has at most this many coordinates, or no more than a linear kernel's.
SHORT = 128
# Sparse features are made dense, which opens the low-rank QP to them, up to this width and size.
DENSE_WIDTH, DENSE_ENTRIES = 512, 2**25


def is_explicit(kernel: Any, X: Data) -> bool:
    size = dimension(kernel, X.shape[1]) if len(X.shape) == 2 else None
    return size is not None and size <= max(SHORT, X.shape[1] + 1)


def mapped(kernel: Any, X: Data, origin: Array | None) -> Data:
    """φ(X) − φ(origin)."""
    with np.errstate(over="ignore", invalid="ignore"):
        F = features(kernel, as_numbers(X))
        return F if origin is None else shift(F, features(kernel, origin[None])[0])


class Factored(Gram):
    """A product with K is two thin products with F, whatever the number of columns."""

    def __init__(self, F: Data, workers: Workers) -> None:
        n, width = F.shape
        if sparse.issparse(F) and width <= DENSE_WIDTH and n * width <= DENSE_ENTRIES:
            F = F.toarray()
        self.F, self.workers = F, workers
        self.factor = None if sparse.issparse(F) else F
        self.cost = 5

    def __len__(self) -> int:
        return int(self.F.shape[0])

    def _diagonal(self) -> Array:
        return squared_norms(self.F)

    def _tiled(self, F: Data) -> Tiled:
        formula = Formula(Linear(), F)
        return Tiled(formula, formula.rows, self.workers)

    def block(self, index: Array) -> Array:
        F = self.F[index]
        if self.factor is not None and len(index) <= 512:
            return F @ F.T.copy()
        return self._tiled(F).block(np.arange(len(index)))

    def dot(self, columns: Array, coef: Array, rows: Array | None = None) -> Array:
        return (self.F if rows is None else self.F[rows]) @ (coef @ self.F[columns])

    def subset(self, index: Array) -> Gram:
        return Factored(self.F[index], self.workers)

    def _working(self, memory: float, exact: bool, index: Array | None = None) -> Gram:
        tiled = self._tiled(self.F)
        cost = tiled.formula.cost
        # Tiles pay when they end up stored or cached, so that blocks are not recomputed.
        stored = len(self) ** 2 * cost < STORE_WORK or cost > CACHE_COST
        return tiled._working(memory, exact) if stored else self


def factorise(gram: Gram, rank: int, error: float) -> Factored | None:
    """K to within `error` by pivoted Cholesky; None if that takes more than `rank` columns."""
    left, columns = gram.diagonal.copy(), np.empty((rank, len(gram)))
    for k in range(rank):
        pivot = np.array([left.argmax()])
        if left[pivot] <= error:
            return Factored(np.ascontiguousarray(columns[:k].T), gram.workers) if k else None
        columns[k] = gram.dot(pivot, np.ones(1)) - columns[:k, pivot[0]] @ columns[:k]
        columns[k] /= np.sqrt(left[pivot])
        left -= columns[k] ** 2
    return None
