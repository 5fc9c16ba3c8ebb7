"""Gram matrices of kernels with a short explicit feature map: K = F Fᵀ."""

import math
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse
from scipy.linalg.lapack import dpstrf

from skkernel._data import Array, Data
from skkernel._gram._base import Gram
from skkernel._gram._on_device import placed
from skkernel._gram._tiled import Tiled
from skkernel._pairwise._vectors import compact, shift, squared_norms, used_columns
from skkernel._runtime._threads import Workers
from skkernel.kernels import Linear
from skkernel.kernels._features import dimension, features
from skkernel.kernels._scope import formula_of

# A map is used if it has no more coordinates than a linear kernel's, or at most this many.
SHORT = 128
DENSE_WIDTH = 512  # sparse features up to this width are made dense, for the low-rank QP
ENTRY_BYTES = 6 * 8  # for one entry of dense features, with the copies that this QP makes
MAX_PRODUCT_ERROR = 1e-9  # a product with K that could round by more uses `accurate_product`


def is_explicit(kernel: Any, X: Data, memory: float = math.inf) -> bool:
    """Whether the kernel has a feature map that is short enough to use in its place."""
    size = dimension(kernel, X.shape[1]) if len(X.shape) == 2 else None
    return size is not None and size <= max(
        X.shape[1] + 1, min(SHORT, memory / ENTRY_BYTES / X.shape[0])
    )


def mapped(kernel: Any, X: Data, origin: Data | None) -> Data:
    """φ(X) − φ(origin)."""
    with np.errstate(all="ignore"):
        F = features(kernel, X)
        return F if origin is None else shift(F, features(kernel, origin.reshape(1, -1)))


def accurate_product(coef: Data, F: Data) -> Data:
    """coef @ F, with about six digits more than usual where its terms cancel.

    Each factor is split into a head and a tail. The heads have so few bits, on a common grid,
    that their product is exact.
    """
    bits = (53 - F.shape[0].bit_length()) // 2

    def head(A: Data) -> Data:
        A = A.copy()
        values = A.data if sparse.issparse(A) else A
        step = np.ldexp(1.0, max(-1000, np.frexp(abs(values).max(initial=0))[1] - bits))
        values[...] = np.rint(values / step) * step
        return A

    with np.errstate(all="ignore"):
        c, G = head(coef), head(F)
        return c @ G + (c @ (F - G) + (coef - c) @ F)


def feature_weights(kernel: Any, support: Data, coef: Data, origin: Data | None) -> Data:
    """coef @ (φ(support) − φ(origin)), as accurately as the solver had it."""
    F = mapped(kernel, support, origin)
    columns = used_columns(F)
    W = accurate_product(coef, compact(F, columns))
    W = W.tocsr() if sparse.issparse(W) else W
    if columns is None:
        return W
    return sparse.csr_array((W.data, columns[W.indices], W.indptr), (W.shape[0], F.shape[1]))


class Factored(Gram):
    """A product with K is two thin products with F, whatever the number of columns."""

    cost = 5

    def __init__(self, F: Data, workers: Workers, memory: float = 0) -> None:
        F = compact(F, used_columns(F))
        n, width = F.shape
        if sparse.issparse(F) and width <= DENSE_WIDTH and ENTRY_BYTES * n * width <= memory:
            F = F.toarray()
        self.F, self.workers, self.device = F, workers, workers.device
        self.factor = None if sparse.issparse(F) else F

    def __len__(self) -> int:
        return int(self.F.shape[0])

    def _diagonal(self) -> Array:
        return squared_norms(self.F)

    def entries(self) -> Gram:
        return self._tiled

    @cached_property
    def _tiled(self) -> Gram:
        return placed(Tiled(formula_of(Linear(), self.F), self.workers), Linear())

    def block(self, index: Array, out: Array | None = None) -> Array:
        if self.factor is not None and len(index) <= DENSE_WIDTH and out is None:
            F = self.F[index]
            return F @ F.T.copy()
        return self._tiled.block(index, out)

    def dot(self, columns: Array, coef: Array, rows: Array | None = None) -> Array:
        return (self.F if rows is None else self.F[rows]) @ self._weights(columns, coef)

    def _weights(self, columns: Array, coef: Array) -> Array:
        careful = self.rounding * abs(coef).sum() * self.sizes[1] > MAX_PRODUCT_ERROR
        return accurate_product(coef, self.F[columns]) if careful else coef @ self.F[columns]

    def subset(self, index: Array) -> Gram:
        return Factored(self.F[index], self.workers)


def factorise(gram: Gram, rank: int, error: float) -> Factored | None:
    """K to within `error` by pivoted Cholesky; None if that takes more than `rank` columns."""
    # A few of the rows show a failure sooner.
    sample = gram.block(np.arange(0, len(gram), len(gram) // (2 * rank + 1) + 1))
    if dpstrf(sample.T, tol=error, overwrite_a=True)[2] > rank:
        return None
    residual, columns = gram.diagonal.copy(), np.empty((rank, len(gram)))
    for k in range(rank):
        pivot = np.array([residual.argmax()])
        if residual[pivot] <= error:
            return Factored(np.ascontiguousarray(columns[:k].T), gram.workers) if k else None
        columns[k] = gram.dot(pivot, np.ones(1)) - columns[:k, pivot[0]] @ columns[:k]
        columns[k] /= np.sqrt(residual[pivot])
        residual -= columns[k] ** 2
    return None
