"""Prediction: weighted sums of the kernel between new samples and support vectors."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

from skkernel._data import Array, Data, take
from skkernel._gram._base import spans
from skkernel._gram._factored import is_explicit, mapped
from skkernel._gram._tiled import FEWEST_COLUMNS, TILE_WORK
from skkernel._pairwise._arrays import SMALL, SparseRows
from skkernel._pairwise._formula import Formula
from skkernel._runtime._threads import Workers

# Support vectors in a tile. A batch of new samples is as long as keeps the tile near TILE_ENTRIES,
# within BATCH.
CHUNK, TILE_ENTRIES, BATCH = 2048, 2**20, (128, 2048)


class Sums:
    """coef @ K for a fixed sparse matrix of coefficients, with a row for each output."""

    def __init__(self, coef: Data) -> None:
        self.entries = coef.nnz
        self.dense = coef.shape[0] <= 16
        self.coef = coef.toarray() if self.dense else coef
        self.rows = SparseRows.of(coef)
        self.slot = np.arange(coef.shape[1], dtype=np.int32)

    def __call__(self, K: Array) -> Array:
        if self.dense or K.size <= SMALL:
            return self.coef @ K
        return self.rows.times(self.slot, K)


class Expansion:
    """x ↦ coef @ [kernel(s, x) for s in support], for any number of samples in bounded memory.

    Parameters
    ----------
    kernel : a kernel or callable; or None, if samples are given as their kernel values.
    support : the support vectors; or, without a kernel, their positions among those values.
    coef : a CSR matrix with a row for each output.
    origin : if given, features are measured from those of this sample.
    """

    def __init__(self, kernel: Any, support: Data, coef: Data, origin: Array | None = None) -> None:
        self.outputs, count = coef.shape
        self.batch, self.cost = BATCH[1], 100 + coef.nnz * 5
        self.opaque = False
        self.evaluate: Callable[[Data, Workers], Array]
        if count == 0:
            self.evaluate = lambda X, workers: np.zeros((self.outputs, X.shape[0]))
        elif kernel is None:
            sums = Sums(coef)
            self.batch = max(BATCH[0], TILE_ENTRIES // count)
            self.evaluate = lambda X, workers: sums(np.array(X[:, support].T, float, order="C"))
        elif origin is not None or is_explicit(kernel, support):
            self._collapse(kernel, support, coef, origin)
        else:
            self._tile(Formula(kernel, support, largest=abs(coef.data).max(initial=1)), coef)
        self.batch = max(1, int(min(self.batch, TILE_ENTRIES // self.outputs)))

    def _collapse(self, kernel: Any, support: Data, coef: Data, origin: Array | None) -> None:
        self.weights = W = coef @ mapped(kernel, support, origin)
        if sparse.issparse(W) and W.shape[0] * W.shape[1] <= 4 * TILE_ENTRIES:
            W = W.toarray()
        columns = W.T.tocsr() if sparse.issparse(W) else np.ascontiguousarray(W.T)
        self.cost = self.outputs + support.size / support.shape[0]
        self.batch = max(BATCH[0], int(TILE_ENTRIES / 2 / self.cost))

        def evaluate(X: Data, workers: Workers) -> Array:
            values = mapped(kernel, X, origin) @ columns
            return (values.toarray() if sparse.issparse(values) else values).T

        self.evaluate = evaluate

    def _tile(self, formula: Formula, coef: Data) -> None:
        count = coef.shape[1]
        # A costly kernel gets smaller tiles, for Ctrl-C to wait for.
        entries = min(TILE_ENTRIES, math.ceil(TILE_WORK[1] / formula.cost))
        height = min(count, CHUNK, math.ceil(entries / FEWEST_COLUMNS))
        chunks = [(formula.rows[span], Sums(coef[:, span])) for span in spans(count, height)]
        self.batch = min(max(entries // height // 64 * 64, FEWEST_COLUMNS), BATCH[1])
        self.cost, self.opaque = self.cost + 2 * count * formula.cost, formula.opaque

        def evaluate(X: Data, workers: Workers) -> Array:
            packed = formula.pack(formula.embed(X))
            total = chunks[0][1](formula.tile(chunks[0][0], packed))
            for rows, sums in chunks[1:]:
                workers.check()
                total += sums(formula.tile(rows, packed))
            return total

        self.evaluate = evaluate

    def apply(self, X: Data, finish: Callable[[Array], Array]) -> Array:
        """finish(values) for all samples, from batches of values of shape (outputs, batch)."""
        n, workers = X.shape[0], Workers(serial=self.opaque)

        def compute(batch: Data) -> Array:
            with np.errstate(over="ignore", invalid="ignore"):
                values = self.evaluate(batch, workers)
            if not np.isfinite(values).all():
                raise ValueError("The kernel is not finite for some rows of X: they are too large.")
            return finish(values)

        if n <= min(self.batch, BATCH[0]):
            return compute(X)
        with workers:
            batch = min(self.batch, max(BATCH[0], (n // 256 + 1) * 64))
            parts = workers.map(lambda span: compute(take(X, span)), spans(n, batch), n * self.cost)
        return np.concatenate(parts)
