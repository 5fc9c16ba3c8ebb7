"""Pairwise statistics: the part of a kernel that compares two rows."""

from abc import ABC, abstractmethod
from collections.abc import Hashable
from typing import Any

import numpy as np
from scipy import sparse

from skkernel._data import Array, Data, as_numbers
from skkernel._pairwise._arrays import SparseRows, add_shared, aligned, inverted, product

Embedded = Any  # one entry per sample; has len, indexing by rows, and astype if float32 is allowed


class Statistic(ABC):
    """A number for each pair of samples, split so that work per sample is done once.

    `fit` sees the reference samples. Afterwards any samples can be embedded and compared with
    those, from several threads at once unless the statistic is `opaque`.
    """

    cost: float = 1.0
    """Rough nanoseconds for one pair, which decides whether kernel rows are worth caching."""

    opaque: bool = False
    """Whether it comes from a function that is only called, and may be neither symmetric nor
    safe to call from several threads."""

    worst: tuple[float, float] | None = None
    """A value of the statistic where rounding is at its worst, and that error in units of the
    machine epsilon. None if the statistic is computed in float64 only."""

    @property
    def key(self) -> Hashable:
        """Statistics with equal keys are computed once for all terms of a composite kernel."""
        return type(self)

    def fit(self, X: Data) -> Embedded:
        """Learn from the reference samples, and return them embedded."""
        return self.embed(X)

    @abstractmethod
    def embed(self, X: Data) -> Embedded:
        """Check the samples and bring them into the form that `pairs` reads."""

    def pack(self, columns: Embedded) -> Any:
        """Lay out a few hundred samples as the right operand of many calls of `pairs`."""
        return columns

    @abstractmethod
    def pairs(self, rows: Embedded, packed: Any) -> Array:
        """A new C-ordered matrix of the statistic, in the precision of the operands."""

    @abstractmethod
    def diagonal(self, rows: Embedded) -> Array:
        """A new vector with the statistic of each sample and itself."""

    def careful(self) -> "Statistic | None":
        """A slower equivalent for kernels that would magnify this one's rounding errors."""
        return None


class Dot(Statistic):
    """x·z, by a dense or a sparse product, whichever the density of the data favours."""

    # Nanoseconds for one pair of samples and a feature that is: in a dense product; stored in a
    # sparse row, against a dense row of the table; stored in both, through the inverted index.
    DENSE, TABLE, INDEX = 0.01, 0.03, 1.0
    # Below this many entries a dense copy is always cheap, and needs nothing compiled.
    TINY = 50_000
    extra = 0  # features that embedding appends

    def fit(self, X: Data) -> Embedded:
        X = as_numbers(X)
        n, self.width = X.shape
        self.sparse, self.cost = False, 0.1 + self.DENSE * self.width
        if self.width > 2000 or (n * self.width > self.TINY and self.width > 24):
            if sparse.issparse(X):
                share = np.bincount(X.indices, minlength=self.width) / n
            else:
                share = (X[:: n // 256 + 1] != 0).mean(axis=0)
            self._consider_sparse(share)
        return self._fit(self._convert(X))

    def _consider_sparse(self, share: Array) -> None:
        """Change to sparse products if cheaper, given the share of rows with each feature."""
        # Common features go in the table. A few rare ones are not worth a second pass.
        common = (share * self.INDEX > self.TABLE) | (self.width <= 512)
        table = self.TABLE * (1 if common.sum() <= 300 else 2)  # a large one leaves the cache
        cost = 0.25 + share @ np.where(common, table, self.INDEX * share + 0.005)
        if cost < 0.75 * self.cost:  # packing sparse rows costs more too
            self.sparse, self.cost = True, cost
            common = np.append(common, np.ones(self.extra, bool))
            self.slot = np.where(common, common.cumsum() - 1, -1).astype(np.int32)
            self.common = int(common.sum())

    def embed(self, X: Data) -> Embedded:
        X = as_numbers(X)
        if X.shape[1] != self.width:
            raise ValueError(f"Cannot compare vectors of {X.shape[1]} and {self.width} features.")
        return self._embed(self._convert(X))

    def _convert(self, X: Data) -> Data:
        if not self.sparse:
            return X.toarray() if sparse.issparse(X) else X
        if not sparse.issparse(X):
            flat = np.flatnonzero(X != 0)  # several times as fast as SciPy's conversion
            bounds = np.searchsorted(flat, np.arange(len(X) + 1) * self.width)
            return sparse.csr_array((X.ravel()[flat], flat % self.width, bounds), shape=X.shape)
        if not X.has_canonical_format:
            X = X.copy()
            X.sum_duplicates()
        return X

    def _fit(self, X: Data) -> Embedded:
        largest = squared_norms(X).max()
        self.worst = largest, largest
        return self._embed(X)

    def _embed(self, X: Data) -> Embedded:
        return SparseRows.of(X) if self.sparse else X

    def pack(self, columns: Embedded) -> Any:
        if not self.sparse:
            return np.array(columns.T, order="C")
        owners, features, values = columns.entries()
        return self._pack_sparse(owners, features, values, len(columns))

    def _pack_sparse(self, owners: Array, features: Array, values: Array, count: int) -> Any:
        """A dense row for each common feature, and an index of the others."""
        table = aligned(self.common, count, values.dtype)
        table.fill(0)
        if self.common == len(self.slot):
            table[features, owners] = values
            return table, None
        slots = self.slot[features]
        common, rare = (slots >= 0).nonzero()[0], (slots < 0).nonzero()[0]
        table[slots[common], owners[common]] = values[common]
        return table, inverted(len(self.slot), owners[rare], features[rare], values[rare])

    def pairs(self, rows: Embedded, packed: Any) -> Array:
        if not self.sparse:
            return product(rows, packed)
        table, index = packed
        out = rows.times(self.slot, table)
        return out if index is None else add_shared("product", rows, index, out)

    def diagonal(self, rows: Embedded) -> Array:
        return squared_norms(rows.tocsr() if self.sparse else rows)


class SquaredDistance(Dot):
    """‖(x − z) / scale‖², as the one product [x, ‖x‖², 1]·[−2z, 1, ‖z‖²] of centred rows."""

    extra = 2

    def __init__(self, scale: Any = None) -> None:
        self.scale = None if scale is None else np.array(scale, dtype=float)

    @property
    def key(self) -> Hashable:
        return type(self), None if self.scale is None else self.scale.tobytes()

    def _fit(self, X: Data) -> Embedded:
        if self.scale is not None and len(self.scale) != self.width:
            raise ValueError(
                f"The kernel has {len(self.scale)} length scales, but X has {self.width} features."
            )
        self.centre = self._centre(X)
        rows = self._embed(X)
        self.worst = 0.0, 4 * self._norms(rows).max()
        return rows

    def _centre(self, X: Data) -> Array:
        return centre(X)

    def _embed(self, X: Data) -> Embedded:
        if self.sparse:
            return self._embed_sparse(shift(X, self.centre))
        rows = np.empty((len(X), self.width + 2))
        centred = np.subtract(X, self.centre, out=rows[:, :-2])
        if self.scale is not None:
            centred /= self.scale
        rows[:, -2], rows[:, -1] = squared_norms(centred), 1
        return rows

    def _embed_sparse(self, X: Data) -> SparseRows:
        n = X.shape[0]
        data = X.data if self.scale is None else X.data / self.scale[X.indices]
        row = np.arange(n).repeat(np.diff(X.indptr))
        bounds = X.indptr + 2 * np.arange(n + 1)
        start, stop = bounds[:-1], bounds[1:]
        columns, values = np.empty(bounds[-1], np.int32), np.empty(bounds[-1])
        position = np.arange(len(row)) + 2 * row
        columns[position], values[position] = X.indices, data
        columns[stop - 2], values[stop - 2] = self.width, np.bincount(row, data * data, n)
        columns[stop - 1], values[stop - 1] = self.width + 1, 1
        return SparseRows(start, stop, columns, values, self.width + 2)

    def _norms(self, rows: Embedded) -> Array:
        return rows.data[rows.stop - 2] if self.sparse else rows[:, -2]

    def pack(self, columns: Embedded) -> Any:
        if self.sparse:
            owners, features, values = columns.entries()
            packed = self._pack_sparse(owners, features, -2 * values, len(columns))
            table = packed[0]
        else:
            packed = table = np.multiply(columns.T, -2, order="C")
        table[-2], table[-1] = 1, self._norms(columns)
        return packed

    def diagonal(self, rows: Embedded) -> Array:
        return np.zeros(len(rows))

    def careful(self) -> Statistic:
        return CarefulDistance(self.scale)


class CarefulDistance(SquaredDistance):
    """Squared distances with a small relative error: close pairs are subtracted directly."""

    CLOSE = 1e-3  # of the squared norm; farther pairs lose at most three digits in the product

    def _centre(self, X: Data) -> Array:
        # Only a column that stays within a factor of two of its centre is shifted exactly.
        middle = centre(X)
        ends = [X.min(axis=0), X.max(axis=0)]
        low, high = (np.ravel(end.toarray()) if self.sparse else end for end in ends)
        return np.where(np.maximum(middle - low, high - middle) <= abs(middle) / 2, middle, 0)

    def _fit(self, X: Data) -> Embedded:
        rows = super()._fit(X)
        self.worst = None
        return rows

    def pack(self, columns: Embedded) -> Any:
        return super().pack(columns), columns

    def pairs(self, rows: Embedded, packed: Any) -> Array:
        operand, columns = packed
        distances = super().pairs(rows, operand)
        close = np.flatnonzero(distances < self.CLOSE * self._norms(columns))
        step = max(1, int(2**12 / self.cost))
        for first in range(0, len(close), step):
            i, j = np.divmod(close[first : first + step], len(columns))
            difference = (
                rows[i].tocsr() - columns[j].tocsr() if self.sparse else rows[i] - columns[j]
            )
            distances[i, j] = squared_norms(difference[:, :-2])
        return distances


def squared_norms(X: Data) -> Array:
    if sparse.issparse(X):
        return np.asarray(X.power(2).sum(axis=1)).ravel()
    return np.einsum("ij,ij->i", X, X)


def centre(X: Data) -> Array:
    """The median of a few rows. Outliers do not move it, and it is 0 in sparse columns."""
    sample = X[:: X.shape[0] // 15 + 1]
    if not sparse.issparse(X):
        return np.sort(sample, axis=0)[len(sample) // 2]
    common = np.flatnonzero(2 * np.bincount(X.indices) > X.shape[0])
    middle = np.zeros(X.shape[1])
    middle[common] = centre(sample[:, common].toarray())
    return middle


def shift(X: Data, origin: Array) -> Data:
    """X − origin in every row. Sparse data stays sparse in the columns where `origin` is 0."""
    if not sparse.issparse(X):
        return X - origin
    used, n = np.flatnonzero(origin), X.shape[0]
    if not len(used):
        return X
    parts = np.tile(origin[used], n), np.tile(used, n), np.arange(n + 1) * len(used)
    return sparse.csr_array(X) - sparse.csr_array(parts, shape=X.shape)
