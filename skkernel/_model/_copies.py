"""Which training rows are copies: equal in their targets, and in all that the kernel reads."""

from collections.abc import Callable, Hashable, Iterator
from datetime import date, timedelta
from decimal import Decimal
from functools import partial
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse

from skkernel._data import Array, Data, is_frame
from skkernel._model._input import is_precomputed, reads_vectors
from skkernel._pairwise._rows import RowPass, as_rows, check_finite, total
from skkernel._pairwise._table import Table
from skkernel._pairwise._vectors import as_csr, row_sums
from skkernel._runtime._costs import IN_CACHE
from skkernel._runtime._threads import spans
from skkernel.kernels._reading import Reading

MIXER = 0x5851F42D4C957F2D  # an odd number, a product with which mixes low bits into high ones
ROUNDING = 2.0**-45  # by this share, a library may round the kernel values of copies differently

Equal = Callable[[Array, Array], Array]


def first_copies(kernel: Any, X: Data, reading: Reading, y: Array, used: Array) -> Array:
    """For each used row, the first copy of it; `used` itself if all differ."""
    if is_precomputed(kernel):
        return _first_gram_rows(X, y, used)
    read, _, labels = reading
    if sparse.issparse(X) or (reads_vectors(kernel) and not is_frame(X) and X.dtype == float):
        return _first_vectors(as_rows(X if read is None else X[:, sorted(read)]), y, used)
    # Split the groups of rows column by column, and drop each row once it is alone in its group.
    rows, group = used, _codes(y[used])
    for column in _columns(X, read, labels):
        pairs = group * len(rows) + _codes(column[rows])
        _, first, group, size = np.unique(
            pairs, return_index=True, return_inverse=True, return_counts=True
        )
        tied = size[group] > 1
        if not tied.any():
            return used
        firsts, rows, group = rows[first][group[tied]], rows[tied], group[tied]
    every = np.arange(len(y))
    every[rows] = firsts
    return every[used]


def _columns(X: Data, read: set[int] | None, labels: bool) -> Iterator[Array]:
    """All that is read of X, in arrays with one entry or row for each sample."""
    if not is_frame(X):
        yield X if read is None else X[:, sorted(read)]
        return
    table = Table(X)
    if labels and (index := nw.maybe_get_index(table.X)) is not None:
        yield index.to_numpy()
    yield from map(table.column, sorted(read or range(len(table.names))))


def _codes(values: Array) -> Array:
    """A number below len(values) for each entry or row. Equal numbers mean equal values."""
    if values.dtype.hasobject or not values.nbytes:
        known: dict[Hashable, int] = {}
        keys = values.tolist()
        keys = keys if set(map(type, keys)) == {str} else [_key(key) for key in keys]
        return np.array([known.setdefault(key, len(known)) for key in keys])
    size = values.nbytes // len(values)
    rows = np.ascontiguousarray(values).reshape(len(values), -1)
    bits = rows.view(f"u{size}" if size in (1, 2, 4, 8) else f"V{size}")
    return np.unique(bits.ravel(), return_inverse=True)[1]


def _key(value: Any, depth: int = 4) -> Any:
    """Equal only for values that no function can tell apart. Unknown objects equal themselves."""
    kind = type(value)
    if kind in (str, bytes, int):
        return kind, value
    if (kind is np.ndarray or isinstance(value, np.generic)) and not value.dtype.hasobject:
        return kind, value.dtype, value.shape, value.tobytes()
    if kind in (float, Decimal) or isinstance(value, date | timedelta):
        return kind, repr(value)
    if kind in (list, tuple, set, frozenset, dict) and depth:
        items = [*value, *value.values()] if kind is dict else value
        return kind, *(_key(item, depth - 1) for item in items)
    return id(value)


@np.errstate(over="ignore", invalid="ignore")
def _first_vectors(X: Data, y: Array, used: Array) -> Array:
    """Rows that are exactly equal."""
    ordered = np.sort(keys := _projection(X))
    if not np.count_nonzero(ordered[1:] == ordered[:-1]):
        return used
    # Adding 0.0 makes the two zeros one. Reversing y's bytes keeps its sign off the projection's.
    hashes = ((keys + 0.0).view(np.int64) ^ (y + 0.0).view(np.int64).byteswap()) * MIXER
    # The row's number replaces the low bits, since a sort is several times as fast as an argsort.
    bits = len(y).bit_length()
    ordered = np.sort(hashes[used] >> bits << bits | used)
    order, hashes = ordered & (2**bits - 1), ordered >> bits
    return _first_equal(y, used, order, hashes[1:] == hashes[:-1], partial(_equal, X))


def _first_gram_rows(K: Array, y: Array, used: Array) -> Array:
    """Rows that differ by no more than the rounding of each entry, which grows with the norms."""
    norms = np.sqrt(abs(K.diagonal()))
    key = K @ (_direction(np.arange(len(K))) / np.where(norms > 0, norms, 1))
    order = used[np.lexsort((key[used], y[used]))]
    tied = np.diff(key[order]) <= ROUNDING * len(K) * norms[order[:-1]]

    def equal(a: Array, b: Array) -> Any:
        return (abs(K[a] - K[b]) <= np.outer(ROUNDING * norms[a], norms)).all(axis=1)

    return _first_equal(y, used, order, tied, partial(_in_parts, equal, K))


def _first_equal(y: Array, used: Array, order: Array, tied: Array, equal: Equal) -> Array:
    """`order` makes neighbours of copies. Compare each of its rows that is `tied` with the next."""
    if not len(places := tied.nonzero()[0]):
        return used
    a, b = order[places], order[places + 1]
    new = np.ones(len(used), bool)  # whether each row of `order` differs from the one before
    new[places + 1] = ~equal(a, b) | (y[a] != y[b])
    starts, first = new.nonzero()[0], np.empty(len(y), int)
    first[order] = np.minimum.reduceat(order, starts)[new.cumsum() - 1]
    return first[used]


def _in_parts(equal: Equal, X: Data, a: Array, b: Array) -> Array:
    """equal(a, b), for as many rows of X at a time as stay in the cache."""
    parts = spans(len(a), int(IN_CACHE * X.shape[0] / max(X.size, 1)) + 1)
    return np.concatenate([equal(a[part], b[part]) for part in parts])


def _projection(X: Data) -> Array:
    """A key for each row, which is exactly the same for equal rows. Refuses NaN and infinity."""
    n, width = X.shape
    if sparse.issparse(X):
        if width <= X.nnz:
            return X @ _direction(np.arange(width))
        return row_sums(X, X.data * _direction(X.indices))
    keys = np.empty(n)
    _project(n, X, _direction(np.arange(width)), keys)
    check_finite(X, keys)
    return keys


@RowPass
def _project(X: Any, direction: Any, keys: Any, i: Any) -> None:
    keys[i] = total(X[i] * direction)


def _direction(columns: Array) -> Array:
    """The entries of a fixed vector that looks random, so that unequal rows project unequally."""
    return np.cos(np.sqrt(columns + 0.5) * 1e3)


def _equal(X: Data, a: Array, b: Array) -> Array:
    """Whether each of the rows a is the row b."""
    if sparse.issparse(X):  # as_csr sorts; SciPy would otherwise take memory for every column
        return _in_parts(lambda a, b: np.diff((as_csr(X[a]) != as_csr(X[b])).indptr) == 0, X, a, b)
    distances = np.empty(len(a))
    _distances(len(a), X, a, b, distances)
    return distances == 0


@RowPass
def _distances(X: Any, a: Any, b: Any, distances: Any, i: Any) -> None:
    distances[i] = total(abs(X[a[i]] - X[b[i]]))
