"""Pairwise statistics: the part of a kernel that compares two samples."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from skkernel._data import Array, Data, Index
from skkernel._pairwise._rows import as_rows, centred, centred_csr, check_finite
from skkernel._pairwise._vectors import (
    SparseRows,
    Uncentred,
    Vectors,
    as_csr,
    centre,
    compact,
    dense,
    row_sums,
    shift,
    squared_norms,
    used_columns,
)
from skkernel._runtime._costs import CALL, IN_CACHE, READ, SPARSE
from skkernel._runtime._threads import spans

Embedded = Any  # samples in the form that a statistic reads; with `astype` if float32 is allowed
PANEL = 128  # the most samples that the fused loop lays out at once, and a multiple of all others


class Sum(NamedTuple):
    """A statistic that is Σ term(xᵢ, zᵢ) over the features.

    A distance is also norm(x) + norm(z) − 2 Σ overlap(xᵢ, zᵢ), with norm(x) = Σ term(xᵢ, 0). That
    *expanded* form skips zeros, but cancels digits between close samples.
    """

    term: Callable[[Any, Any], Any]
    overlap: Callable[[Any, Any], Any] | None
    degree: int
    """term(c x, c z) is c ** degree times term(x, z)."""
    cost: float


def _positive(x: Any) -> Any:
    return np.maximum(x, float(np.finfo(x.dtype).tiny))


def _squared(difference: Any) -> Any:
    return difference * difference


def _entries(X: Data) -> int:
    return int(X.nnz if sparse.issparse(X) else np.count_nonzero(X))


SUMS = {
    "dot": Sum(np.multiply, None, 2, 1),
    "sqeuclidean": Sum(lambda x, z: _squared(x - z), np.multiply, 2, 1),
    "cityblock": Sum(
        lambda x, z: abs(x - z), lambda x, z: (abs(x) + abs(z) - abs(x - z)) * 0.5, 1, 2
    ),
    "chi2": Sum(
        lambda x, z: _squared(x - z) / _positive(x + z),
        lambda x, z: x * (z / _positive(x + z)) * 2,  # x * z could overflow
        degree=1,
        cost=8,
    ),
    "intersection": Sum(np.minimum, None, 1, 2),
    "hamming": Sum(lambda x, z: np.minimum(abs(x - z), 1), None, 0, 2),  # of whole numbers
}


class Layout(NamedTuple):
    """What the fused loop must know of a statistic when its code is written."""

    left: str
    """"dense", "sparse" or "stored"."""
    right: str
    kind: str = "dot"
    expanded: bool = False

    @property
    def multiplies(self) -> bool:
        """Whether `step` is x * z, so that the totals are a product of matrices."""
        return self.kind == "dot" or (self.kind == "sqeuclidean" and self.expanded)

    def step(self, x: Any, z: Any) -> Any:
        """What one feature adds to the total."""
        kind: Any = SUMS[self.kind]
        return kind.overlap(x, z) if self.expanded else kind.term(x, z)

    def finish(self, total: Any, left_norm: Any, right_norm: Any) -> Any:
        return np.maximum(total * -2 + (left_norm + right_norm), 0) if self.expanded else total


class Statistic(ABC):
    """A number for each pair of samples, split so that work per sample is done once.

    `fit` sees the reference samples. Afterwards any samples can be embedded and compared with
    those, from several threads at once unless the statistic is `opaque`.
    """

    cost: float
    """Of one pair."""
    layout: Layout | None = None
    """None unless the fused loop can compute it, from `Vectors` of `width` features."""
    width = 0
    is_distance = False
    opaque = False
    """Whether it calls a function that may be neither symmetric nor safe in threads."""
    worst: tuple[float, float] | None = None
    """A value where rounding is at its worst, and that error in units of the machine epsilon.
    None if the statistic is computed in float64 only."""
    bounded = False
    """Whether its rounding error is within the bound that the fused loop assumes."""
    refine: Callable[..., None] | None = None
    """Corrects a tile of the fused loop in place. It takes the tile, then what `pairs` takes."""

    @property
    def key(self) -> Hashable:
        """Statistics with equal keys are computed once for all terms of a composite kernel."""
        return self

    def fit(self, X: Data) -> Embedded:
        """Learn from the reference samples, and return them embedded."""
        return self.embed(X)

    @abstractmethod
    def embed(self, X: Data) -> Embedded:
        """Check the samples and bring them into the form that `pairs` reads."""

    def pairs(self, A: Embedded, rows: Index, B: Embedded, columns: Index) -> Array:
        """A new matrix of the statistic, without the fused loop. By default, of dense vectors."""
        assert self.layout
        x, z = A.left[rows], B.right[columns]
        if self.layout.multiplies:
            return self.layout.finish(x @ z.T, A.norms[rows, None], B.norms[columns])
        return self.layout.step(x[:, None], z).sum(axis=2)

    def diagonal(self, A: Embedded) -> Array:
        """The statistic of each sample and itself."""
        return np.zeros(len(A.norms)) if self.is_distance else A.norms

    def careful(self) -> "Statistic | None":
        """A slower equivalent for kernels that would magnify this one's rounding errors."""
        return None

    def _choose_layout(self, n: int, stored: float) -> str:
        """The quicker layout for n rows with so many non-zeros each. Sets `cost` to its cost."""
        # Sparse panels take longer to lay out. Small data stays dense, and so compiles nothing.
        is_sparse = 2 * SPARSE * stored + READ < self.width and n * self.width > CALL / 2
        self.cost = 1 + (SPARSE * stored if is_sparse else self.width)
        return "sparse" if is_sparse else "dense"


class Lookup(Statistic):
    """The entries of a matrix in memory. Its samples are the positions of its rows and columns."""

    cost, layout = READ, Layout("stored", "stored")

    def embed(self, X: Array) -> Vectors:
        self.width = X.shape[1]
        return Vectors(X, X, X.diagonal())

    def pairs(self, A: Vectors, rows: Index, B: Vectors, columns: Index) -> Array:
        return np.array(A.left[rows][:, columns])


class FeatureSum(Statistic):
    """One of `SUMS` on vectors of numbers, dense or sparse, whichever their density favours.

    Parameters
    ----------
    kind : its name.
    non_negative : the name of a kernel that needs non-negative data.
    weights : a factor for the term of each feature.
    exact : whether to avoid the expanded form's cancellation.
    """

    CLOSE = 1e-3  # of the norms; farther pairs lose at most three digits in the expanded form
    SHRINK = 3  # centring is worth a float64 copy of X if it divides the largest norm by this
    bounded = True
    small_offset = False
    """Whether centring would shrink the norms by less than `SHRINK`."""

    def __init__(
        self, kind: str, non_negative: str = "", weights: Array | None = None, exact: bool = False
    ) -> None:
        self.kind, self.non_negative, self.weights, self.exact = kind, non_negative, weights, exact
        self.sum = SUMS[kind]
        self.is_distance = self.sum.overlap is not None

    @property
    def key(self) -> Hashable:
        weights = None if self.weights is None else self.weights.tobytes()
        return self.kind, bool(self.non_negative), weights, self.exact

    def weighted(self, weights: Array) -> "FeatureSum":
        weights = weights if self.weights is None else weights * self.weights
        return FeatureSum(self.kind, self.non_negative, weights)

    def careful(self) -> Statistic | None:
        if not self.is_distance or self.exact:
            return None
        return FeatureSum(self.kind, self.non_negative, self.weights, exact=True)

    def fit(self, X: Data) -> Vectors:
        X = as_rows(X)
        n, self.features = X.shape
        self.columns = used_columns(X) if self.weights is None else None
        X = self._narrowed(X)
        self.origin, self.width = self._origin(X), X.shape[1]
        sample = X[:: n // 64 + 1]
        shifted = sample if self.origin is None else shift(sample, self.origin)
        storage = self._choose_layout(n, _entries(shifted) / sample.shape[0])
        makes_zeros = storage == "sparse" and _entries(shifted) < _entries(sample)
        if self.origin is not None and self.weights is None and not makes_zeros:
            before, after = squared_norms(sample).max(), squared_norms(shifted).max()
            self.small_offset = before < self.SHRINK * after
            if before <= after or (self.small_offset and storage == "sparse"):
                self.origin = None
        expanded = storage == "sparse" or (self.kind == "sqeuclidean" and not self.exact)
        self.layout = Layout(storage, storage, self.kind, self.is_distance and expanded)
        self.cost *= self.sum.cost
        vectors = self._vectors(X)
        if not self.exact:
            largest = vectors.norms.max()
            self.worst = (0, 2 * self.sum.degree * largest) if self.is_distance else (largest,) * 2
        elif expanded:
            self.refine = self._subtract_close_pairs
        return vectors

    def embed(self, X: Data) -> Vectors:
        return self._vectors(self._narrowed(as_rows(X)))

    def _narrowed(self, X: Data) -> Data:
        """X checked, and without the columns that the reference samples leave empty."""
        features = X.shape[1]
        if features != self.features:
            raise ValueError(f"Cannot compare vectors of {features} and {self.features} features.")
        self.check(X, 1 if self.weights is None else len(self.weights))
        return compact(X, self.columns, self.sum.degree)

    def check(self, X: Data, scales: int) -> None:
        """Refuse data that is outside the domain, or does not fit so many length scales."""
        if scales not in (1, X.shape[1]):
            raise ValueError(
                f"The kernel has {scales} length scales, but X has {X.shape[1]} features."
            )
        if self.non_negative:
            lowest = (as_csr(X).data if sparse.issparse(X) else X).min(initial=0)
            if lowest < 0:
                needs = f"{self.non_negative} needs non-negative values, such as counts"
                raise ValueError(f"{needs}; X has {lowest:g}.")

    def _origin(self, X: Data) -> Data | None:
        """Distances are measured from the middle of the data, lest an offset drown them."""
        if self.kind not in ("sqeuclidean", "cityblock"):
            return None
        middle = centre(X)
        if self.exact:  # only a column within a factor of two of its middle is shifted exactly
            ends = middle, X.min(axis=0), X.max(axis=0)
            middle, low, high = (np.ravel(dense(e)) for e in ends)
            narrow = np.maximum(middle - low, high - middle) <= abs(middle) / 2
            middle = np.where(narrow, middle, 0)[None]
        return middle if _entries(middle) else None

    def _vectors(self, X: Data) -> Vectors:
        assert self.layout
        degree, width = self.sum.degree, self.width
        scale = None if self.weights is None else np.resize(self.weights ** (1 / degree), width)
        if self.layout.left == "dense":
            origin = None if self.origin is None else dense(self.origin)[0]
            if self.small_offset and origin is not None:
                rows, norms = centred(dense(X), None, None, degree)
                return Uncentred(rows, rows, norms, origin, degree)
            rows, norms = centred(dense(X), origin, scale, degree)
            return Vectors(rows, rows, norms)
        if sparse.issparse(X):
            X = as_csr(X if self.origin is None else shift(X, self.origin))
            data, indices, indptr = X.data, X.indices, X.indptr
        else:
            origin = np.zeros(width) if self.origin is None else dense(self.origin)[0]
            data, indices, indptr = centred_csr(X, origin)
        entries = SparseRows.of(data if scale is None else data * scale[indices], indices, indptr)
        norms = row_sums(entries, abs(entries.data) ** degree)
        check_finite(X, norms)
        return Vectors(entries, entries, norms)

    def _subtract_close_pairs(
        self, tile: Array, A: Vectors, rows: Index, B: Vectors, columns: Index
    ) -> None:
        """Work out from differences the distances that the expanded form has cancelled."""
        left, right = A.left.matrix(self.width)[rows], B.right.matrix(self.width)[columns]
        close = np.flatnonzero(tile < self.CLOSE * B.norms[columns])
        for span in spans(len(close), max(1, int(IN_CACHE / self.cost))):
            i, j = np.divmod(close[span], tile.shape[1])
            both = left[i] + 1j * right[j]  # lines up the two values of each feature
            tile[i, j] = row_sums(both, self.sum.term(both.data.real, both.data.imag))
