"""A validated training set, and the variables of the dual problem that its rows become."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse
from sklearn.utils import assert_all_finite, check_array, column_or_1d

from skkernel._data import Array, Data, take
from skkernel._model._input import reads_vectors


def as_targets(estimator: object, y: object, n: int, warn: bool = True) -> Array:
    if y is None:
        name = type(estimator).__name__
        raise ValueError(f"{name} requires y to be passed, but the target y is None.")
    if type(y) is not np.ndarray or y.ndim != 1 or y.dtype.kind not in "biu":
        y = column_or_1d(y, warn=warn)
        assert_all_finite(y, input_name="y")
    assert isinstance(y, np.ndarray)
    if len(y) != n:
        raise ValueError(f"X and y have inconsistent numbers of samples: {n} and {len(y)}.")
    return y


def as_weights(sample_weight: object, n: int) -> Array:
    if sample_weight is None or np.isscalar(sample_weight):
        sample_weight = np.full(n, 1.0 if sample_weight is None else sample_weight, float)
        if 0 < sample_weight[0] < np.inf:
            return sample_weight
    weight = check_array(sample_weight, ensure_2d=False, dtype=float, input_name="sample_weight")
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
    X, row_weight : for each of the caller's rows.
    rows, y, weight : for each variable, its first row, its target and its rows' total weight.
    members, starts : all rows in use, by variable, and where each variable's begin.
    """

    X: Data
    row_weight: Array
    rows: Array
    y: Array
    weight: Array
    members: Array
    starts: Array

    @classmethod
    def of(cls, X: Data, y: Array, weight: Array, kernel: object) -> "TrainingSet":
        used = weight.nonzero()[0]
        first = _first_equal(X, y, used) if reads_vectors(kernel) else used
        if first is used:
            return cls(X, weight, used, y[used], weight[used], used, np.arange(len(used) + 1))
        members = np.sort(first * len(y) + used) % len(y)
        rows = used[first == used]
        starts = np.concatenate([[0], np.bincount(first)[rows].cumsum()])
        return cls(
            X, weight, rows, y[rows], np.bincount(first, weight[used])[rows], members, starts
        )

    @property
    def distinct(self) -> Data:
        """The sample of each variable."""
        return self.X if len(self.rows) == self.X.shape[0] else take(self.X, self.rows)

    @cached_property
    def by_class(self) -> list[Array]:
        """The variables of each class, for targets that are class numbers."""
        return np.split(np.argsort(self.y, kind="stable"), np.bincount(self.y).cumsum()[:-1])

    def variance(self) -> float:
        """The weighted variance of all entries of X."""
        X, (n, width) = self.X, self.X.shape
        share = self.row_weight / self.row_weight.sum() / width
        if sparse.issparse(X):
            X = X if X.has_canonical_format else X.tocoo().tocsr()
            shares = share.repeat(np.diff(X.indptr))
            values = np.where(shares > 0, X.data, 0)
            mean, zeros = shares @ values, share @ (width - np.diff(X.indptr))
            return float(shares @ (values - mean) ** 2 + zeros * mean**2)
        step, anchor, sums = 2**17 // width + 1, X[self.rows[0], 0], np.zeros(2)
        for first in range(0, n, step):
            kept = share[first : first + step]
            values = X[first : first + step] - anchor  # spares the digits under a large offset
            values[kept == 0] = 0
            sums += kept @ values.sum(axis=1), kept @ np.einsum("ij,ij->i", values, values)
        return float(sums[1] - sums[0] ** 2)

    def share_out(self, variables: Array, beta: Array, bound: Array) -> tuple[Array, Array, Array]:
        """Divide coefficients among their variables' rows, filling one row before the next.

        `bound` is the largest coefficient for a weight of 1. Returns, for each non-zero share,
        the position of its coefficient, its row and its value.
        """
        if len(self.members) == len(self.rows):
            return np.arange(len(beta)), self.rows[variables], beta
        counts = np.diff(self.starts)[variables]
        entry = np.arange(len(beta)).repeat(counts)
        place = np.arange(len(entry)) - (counts.cumsum() - counts)[entry]
        rows = self.members[self.starts[variables][entry] + place]
        total, bound, weight = abs(beta)[entry], bound[entry], self.row_weight[rows]
        before = _running_sum(weight, place)
        left = total - np.multiply(bound, before, where=place > 0, out=np.zeros(len(rows)))
        slack = 1e-15 * total * counts[entry]
        share = np.where(left >= bound * weight - slack, bound * weight, left)
        kept = left > slack
        return entry[kept], rows[kept], np.copysign(share, beta[entry])[kept]


def _running_sum(values: Array, place: Array) -> Array:
    """The sum of the earlier values of each run, where `place` counts from 0 within runs.

    Sums double their reach at each pass. A cumsum over all runs would lose small ones' digits.
    """
    sums, reach = np.where(place > 0, np.roll(values, 1), 0), 1
    while reach < place.max(initial=0):
        sums += np.where(place > reach, np.roll(sums, reach), 0)
        reach *= 2
    return sums


def _first_equal(X: Data, y: Array, used: Array) -> Array:
    """For each used row, the first that equals it; `used` itself if all differ."""
    probe = np.cos(np.arange(X.shape[1]) ** 1.5 + 0.5)
    # Unlike a matrix product, einsum rounds every row alike.
    projection = X @ probe if sparse.issparse(X) else np.einsum("ij,j->i", X, probe)
    key = (projection * (1 + 1e-3 * np.cos(y)) + y)[used]
    order = np.argsort(key)
    key, order = key[order], used[order]
    tied = (key[1:] == key[:-1]).nonzero()[0]
    if not len(tied):
        return used
    repeat, step = np.zeros(len(used), bool), int(2**18 * X.shape[0] / max(X.size, 1)) + 1
    for part in np.split(tied, range(step, len(tied), step)):
        a, b = order[part], order[part + 1]
        differ = (X[a] != X[b]) @ np.ones(X.shape[1], bool)
        repeat[part + 1] = ~differ & (y[a] == y[b])
    starts = (~repeat).nonzero()[0]
    first = np.empty(len(y), int)
    first[order] = np.minimum.reduceat(order, starts).repeat(np.diff(starts, append=len(used)))
    return first[used]
