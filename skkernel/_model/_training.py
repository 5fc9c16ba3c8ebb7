"""A validated training set, and the variables of the dual problem that its rows become."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils import column_or_1d

from skkernel._data import Array, Data, as_array, as_floats, unmasked
from skkernel._model._copies import first_copies
from skkernel._model._input import columns_read
from skkernel._pairwise._rows import RowPass, as_rows, take_rows, total
from skkernel._pairwise._table import has_missing
from skkernel._pairwise._vectors import as_csr
from skkernel.kernels._reading import Reading


def _unpacked(values: Any) -> Any:
    return as_array(values) if hasattr(values, "__array__") else unmasked(values)


def as_targets(estimator: object, y: Any, n: int, warn: bool = True) -> Array:
    if y is None:
        name = type(estimator).__name__
        raise ValueError(f"{name} requires y to be passed, but the target y is None.")
    if type(y) is not np.ndarray or y.ndim != 1 or y.dtype.kind not in "biuf":
        y = column_or_1d(_unpacked(y), warn=warn)
    if has_missing(y):
        raise ValueError("Input y contains NaN or other missing values. Drop those rows.")
    if y.dtype.kind == "f" and np.isinf(y).any():
        raise ValueError("Input y contains infinity. Drop those rows.")
    if len(y) != n:
        raise ValueError(f"X and y have inconsistent numbers of samples: {n} and {len(y)}.")
    return y


def as_weights(sample_weight: object, n: int) -> Array:
    if sample_weight is None:
        return np.ones(n)
    weight = np.full(n, sample_weight) if np.isscalar(sample_weight) else _unpacked(sample_weight)
    weight = as_floats(weight, "sample_weight", ensure_2d=False)
    if weight.shape != (n,):
        raise ValueError(f"sample_weight has shape {weight.shape}, but X has {n} rows.")
    if weight.min() < 0:
        raise ValueError(f"sample_weight must not be negative; got {weight.min():g}.")
    if not weight.any():
        raise ValueError("sample_weight is all zero: at least one weight must be non-zero.")
    return weight


@dataclass
class TrainingSet:
    """Rows of weight zero get no variable, and equal rows with equal targets share one.

    Attributes
    ----------
    X, row_y, row_weight : for each of the caller's rows.
    reading : the columns by which rows were judged equal.
    rows, y, weight : for each variable, its first row, its target and its rows' total weight.
    members, starts : all rows in use, by variable, and where each variable's begin.
    """

    X: Data
    row_y: Array
    row_weight: Array
    reading: Reading
    rows: Array
    y: Array
    weight: Array
    members: Array
    starts: Array

    @classmethod
    def of(cls, X: Data, y: Array, weight: Array, kernel: object) -> "TrainingSet":
        used, reading = weight.nonzero()[0], columns_read(kernel, X)
        given, first = (X, y, weight, reading), first_copies(kernel, X, reading, y, used)
        if first is used:
            return cls(*given, used, y[used], weight[used], used, np.arange(len(used) + 1))
        members = np.sort(first << 32 | used) & (2**32 - 1)  # `used`, sorted by first copy
        rows = used[first == used]
        starts = np.concatenate([[0], np.bincount(first)[rows].cumsum()])
        return cls(*given, rows, y[rows], np.bincount(first, weight[used])[rows], members, starts)

    def read_by(self, kernel: object) -> "TrainingSet":
        """The same rows, for a kernel that may read other columns."""
        same = columns_read(kernel, self.X) == self.reading
        return self if same else self.of(self.X, self.row_y, self.row_weight, kernel)

    @property
    def distinct(self) -> Data:
        """The sample of each variable."""
        return self.X if len(self.rows) == self.X.shape[0] else take_rows(self.X, self.rows)

    @np.errstate(over="ignore", invalid="ignore")
    def variance(self) -> float:
        """The weighted variance of all entries of X."""
        n, width = len(self.rows), self.X.shape[1]
        share = self.weight / self.weight.sum() / width
        if sparse.issparse(self.X):
            X = as_csr(self.distinct)
            shares = share.repeat(counts := np.diff(X.indptr))
            mean = shares @ X.data
            return float(shares @ (X.data - mean) ** 2 + share @ (width - counts) * mean**2)
        # Measuring from one of the entries avoids cancellation.
        X, anchor = as_rows(self.X), float(self.X[self.rows[share.argmax()], 0])
        sums, squares = np.empty(n), np.empty(n)
        _moments(n, X, self.rows, anchor, sums, squares)
        return float(share @ squares - (share @ sums) ** 2)

    def share_out(self, variables: Array, beta: Array, bound: Array) -> tuple[Array, ...]:
        """Divide coefficients among their variables' rows, filling one row before the next.

        `bound` is the largest coefficient for a weight of 1. Returns, for each non-zero share,
        the position of its coefficient, its row and its value.
        """
        entries, rows = np.arange(len(beta)), self.rows[variables]
        if len(self.members) == len(self.rows):
            return entries, rows, beta
        counts = np.diff(self.starts)[variables]
        alone, merged = counts == 1, (counts > 1).nonzero()[0]
        entry, counts = merged.repeat(counts[merged]), counts[merged]
        place = np.arange(len(entry)) - (counts.cumsum() - counts).repeat(counts)
        copies = self.members[self.starts[variables[entry]] + place]
        size, bound, weight = abs(beta[entry]), bound[entry], self.row_weight[copies]
        before = _running_sum(weight, place)
        left = size - np.multiply(bound, before, where=place > 0, out=np.zeros(len(entry)))
        slack = 1e-15 * size * counts.repeat(counts)
        share = np.where(left >= bound * weight - slack, bound * weight, left)
        both = (entries, entry), (rows, copies), (beta, np.copysign(share, beta[entry]))
        return tuple(np.concatenate([whole[alone], parts[left > slack]]) for whole, parts in both)


@RowPass
def _moments(X: Any, rows: Any, anchor: Any, sums: Any, squares: Any, i: Any) -> None:
    row = X[rows[i]] - anchor
    sums[i], squares[i] = total(row), total(row * row)


def _running_sum(values: Array, place: Array) -> Array:
    """The sum of the earlier values of each run, where `place` counts from 0 within runs.

    This is a prefix sum by doubling. One cumsum over all runs would round away the small ones.
    """
    sums, reach = np.where(place > 0, np.roll(values, 1), 0), 1
    while reach < place.max(initial=0):
        sums += np.where(place > reach, np.roll(sums, reach), 0)
        reach *= 2
    return sums
