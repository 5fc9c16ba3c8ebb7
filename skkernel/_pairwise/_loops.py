"""The compiled loops of the kernels that are not matrix products. Import it on first use.

Innermost loops run across samples and use unsigned indices, so that they vectorise.
"""

from typing import Any

import numba
import numpy as np
from numpy.typing import NDArray

from skkernel._runtime._compile import compiled

Array = NDArray[Any]

# ---- Sums over coordinates

# Passing a function would defeat numba's cache, so loops take the position of a name in this.
KINDS = ("cityblock", "chi2", "intersection", "equal", "product")
ROWS_AT_ONCE = 8  # rows that reuse a few features of the columns while those are in the cache


@numba.njit(inline="always")
def _term(kind: int, x: float, z: float, zero: float, one: float) -> float:
    if kind == 0:
        return abs(x - z)
    if kind == 1:
        return (x - z) * (x - z) / (x + z if x + z > zero else one)
    if kind == 2:
        return x if x < z else z
    if kind == 3:
        return one if x == z else zero
    return x * z


@compiled
def sum_dense(kind: int, X: Array, Z: Array, out: Array) -> None:
    """out[r, c] += Σⱼ term(X[r, j], Z[j, c])."""
    zero, one = out.dtype.type(0), out.dtype.type(1)
    n, width = X.shape
    fours = width - width % 4
    for first in range(0, n, ROWS_AT_ONCE):
        last = min(first + ROWS_AT_ONCE, n)
        for j in range(0, fours, 4):  # four at a time, to load and store `out` less often
            for r in range(first, last):
                x0, x1, x2, x3 = X[r, j], X[r, j + 1], X[r, j + 2], X[r, j + 3]
                for c in range(out.shape[1]):
                    out[r, c] += (
                        _term(kind, x0, Z[j, c], zero, one)
                        + _term(kind, x1, Z[j + 1, c], zero, one)
                    ) + (
                        _term(kind, x2, Z[j + 2, c], zero, one)
                        + _term(kind, x3, Z[j + 3, c], zero, one)
                    )
        for j in range(fours, width):
            for r in range(first, last):
                x0 = X[r, j]
                for c in range(out.shape[1]):
                    out[r, c] += _term(kind, x0, Z[j, c], zero, one)


@numba.njit(error_model="numpy", fastmath={"reassoc", "contract", "nsz"})
def _sum_pair(kind: int, X: Array, r: int, Z: Array, c: int) -> float:
    total = zero = X.dtype.type(0)
    for j in range(X.shape[1]):
        total += _term(kind, X[r, j], Z[c, j], zero, X.dtype.type(1))
    return total


@compiled
def sum_narrow(kind: int, X: Array, Z: Array, out: Array) -> None:
    """out[r, c] = Σⱼ term(X[r, j], Z[c, j]), for too few columns to run across."""
    for r in range(len(X)):
        for c in range(len(Z)):
            out[r, c] = _sum_pair(kind, X, r, Z, c)


@compiled
def sum_shared(kind: int, rows: tuple[Array, ...], index: tuple[Array, ...], out: Array) -> None:
    """out[r, c] += Σ term(x, z) − term(x, 0) − term(0, z), over the features that both store."""
    zero, one = out.dtype.type(0), out.dtype.type(1)
    start, stop, features, data = rows
    slot, bounds, owners, values = index
    for r in range(len(start)):
        for k in range(np.uint64(start[r]), np.uint64(stop[r])):
            found, x = slot[np.uint32(features[k])], data[k]
            alone = _term(kind, x, zero, zero, one)
            for q in range(bounds[found], bounds[found + 1]):
                z = values[q]
                both = _term(kind, x, z, zero, one)
                if kind < 2:  # the other terms vanish where either value does
                    both -= alone + _term(kind, zero, z, zero, one)
                out[r, owners[q]] += both


@compiled
def sum_merged(kind: int, rows: tuple[Array, ...], columns: tuple[Array, ...], out: Array) -> None:
    """out[r, c] += Σ term(x, z) over the sorted features that either stores. Nothing cancels."""
    start, stop, features, data = rows
    other_start, other_stop, other_features, other_data = columns
    for r in range(len(start)):
        for c in range(len(other_start)):
            i, j = start[r], other_start[c]
            while i < stop[r] or j < other_stop[c]:
                a = features[i] if i < stop[r] else 2**31
                b = other_features[j] if j < other_stop[c] else 2**31
                x, z = data[i] if a <= b else 0.0, other_data[j] if b <= a else 0.0
                out[r, c] += _term(kind, x, z, 0.0, 1.0)
                i, j = i + (a <= b), j + (b <= a)
