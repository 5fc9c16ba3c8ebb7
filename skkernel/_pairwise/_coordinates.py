"""Statistics that sum a function of each coordinate: the L1 distance and its relatives."""

from collections.abc import Hashable
from typing import Any

import numpy as np
from scipy import sparse

from skkernel._data import Array, Data, as_numbers
from skkernel._pairwise._arrays import add_shared, inverted
from skkernel._pairwise._formula import Rows
from skkernel._pairwise._statistics import Dot, Embedded, Statistic, centre

# Rough nanoseconds for one pair of samples and one feature that is:
DENSE_COST = 0.03  # in a dense row
SHARED_COST = 0.6  # stored in both sparse rows
STORED_COST = 0.02  # stored in one of them

NARROW = 32  # with fewer columns than this, vectors are better filled with features


class CoordinateSum(Dot):
    """Σ f(xᵢ, zᵢ), with f named by `kind`: "cityblock", "chi2" or "intersection".

    For speed, dense rows are centred, and sparse ones start from Σ f(xᵢ, 0) + Σ f(0, zᵢ).
    Both cost accuracy between close rows of large values, so `exact` does neither.
    """

    def __init__(self, kind: str, exact: bool = False) -> None:
        self.kind, self.exact = kind, exact
        self.is_distance = kind != "intersection"

    @property
    def key(self) -> Hashable:
        return type(self), self.kind, self.exact

    def fit(self, X: Data) -> Embedded:
        X = as_numbers(X)
        n, self.width = X.shape
        sample = X if sparse.issparse(X) else X[:: n // 64 + 1]
        stored = sample.indices if sparse.issparse(X) else np.nonzero(sample)[1]
        costs = index_cost(stored, sample.shape[0]), 0.1 + DENSE_COST * self.width
        self.sparse, self.cost = costs[0] < costs[1], min(costs)
        X = self._convert(X)
        centred = self.kind == "cityblock" and not (self.sparse or self.exact)
        self.origin = centre(X) if centred else 0.0
        rows = self._embed(X)
        if not self.exact:
            largest = rows.parts[1].max()
            self.worst = 0.0 if self.is_distance else largest, 2 * largest
        return rows

    def _embed(self, X: Data) -> Rows:
        """The vectors, and the L1 norm of each."""
        if self.kind != "cityblock":
            check_non_negative(X, f"The {self.kind} kernel")
        vectors = X if self.sparse else np.subtract(X, self.origin, order="C")
        norms = np.asarray(abs(vectors).sum(axis=1)).ravel()
        return Rows([super()._embed(vectors), norms])

    def pack(self, columns: Rows) -> Any:
        vectors, norms = columns.parts
        if not self.sparse:
            return super().pack(vectors), norms
        return (vectors.arrays() if self.exact else inverted(self.width, *vectors.entries())), norms

    def pairs(self, rows: Rows, packed: Any) -> Array:
        from skkernel._pairwise import _loops

        (vectors, norms), (operand, column_norms) = rows.parts, packed
        if not self.sparse:
            return sum_dense(self.kind, vectors, operand)
        out = np.zeros((len(rows), len(column_norms)), norms.dtype)
        if self.exact:
            _loops.sum_merged(_loops.KINDS.index(self.kind), vectors.arrays(), operand, out)
            return out
        if self.is_distance:
            np.add(norms[:, None], column_norms, out=out)
        return add_shared(self.kind, vectors, operand, out)

    def diagonal(self, rows: Rows) -> Array:
        return np.zeros(len(rows)) if self.is_distance else rows.parts[1].copy()

    def careful(self) -> Statistic | None:
        return CoordinateSum(self.kind, exact=True) if self.is_distance else None


def check_non_negative(X: Data, who: str) -> None:
    if (lowest := np.min(X.data if sparse.issparse(X) else X, initial=0)) < 0:
        raise ValueError(f"{who} needs non-negative values, such as counts; X has {lowest:g}.")


def sum_dense(kind: str, rows: Array, transposed: Array) -> Array:
    from skkernel._pairwise import _loops

    out = np.zeros((len(rows), transposed.shape[1]), rows.dtype)
    operands = _loops.KINDS.index(kind), np.ascontiguousarray(rows)
    if out.shape[1] < min(NARROW, rows.shape[1]):
        _loops.sum_narrow(*operands, np.ascontiguousarray(transposed.T), out)
    else:
        _loops.sum_dense(*operands, transposed, out)
    return out


def index_cost(stored: Array, n: int) -> float:
    """Nanoseconds for a pair through `inverted`, from the features that n typical rows store."""
    share = np.bincount(stored) / n
    return 0.3 + SHARED_COST * float(share @ share) + STORED_COST * len(stored) / n
