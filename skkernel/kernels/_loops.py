"""The compiled loops of the kernels that are not matrix products. Import it on first use.

Innermost loops run across samples and use unsigned indices, so that they vectorise.
"""

from typing import Any

import numba
import numpy as np
from numpy.typing import NDArray

from skkernel._compiled import _compile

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


@_compile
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


@_compile
def sum_narrow(kind: int, X: Array, Z: Array, out: Array) -> None:
    """out[r, c] = Σⱼ term(X[r, j], Z[c, j]), for too few columns to run across."""
    for r in range(len(X)):
        for c in range(len(Z)):
            out[r, c] = _sum_pair(kind, X, r, Z, c)


@_compile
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


@_compile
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


# ---- Common subsequences

LANES = 32  # pairs of strings advanced together: more fill wider vectors, fewer pad less


@_compile
def _interleave(letters: Array, start: Array, stop: Array, like: Array) -> Array:
    """Letter j of string c at j * LANES + c. The padding is NaN, which equals nothing."""
    longest = 0
    for c in range(len(start)):
        longest = max(longest, stop[c] - start[c])
    block = np.full(longest * LANES, np.nan, like.dtype)
    for c in range(len(start)):
        for j in range(stop[c] - start[c]):
            block[j * LANES + c] = letters[start[c] + j]
    return block


@_compile
def _subsequences(s: Array, t: Array, k: int, decay: float, tiny: float, out: Array) -> None:
    """For each lane, Σ decay ** gaps over the pairs of equal subsequences of k letters.

    After i letters of s, prefix[l][j] sums over the pairs of l letters within s[:i] and t[:j],
    counting gaps up to those ends. `tiny` stands in for 0, to keep slow subnormals out.
    """
    zero, lanes, size = out.dtype.type(0), np.uint64(LANES), np.uint64(len(t))
    # Rows of one matrix would look as if they overlapped, and the loop would not vectorise.
    prefix = [np.zeros(len(t) + LANES, out.dtype) for _ in range(k + 1)]
    ending = np.zeros(len(t) + LANES, out.dtype)  # the part that uses the current letter of s
    letter = np.empty(len(t), out.dtype)
    for q in range(len(t) + LANES):
        prefix[0][q] = 1
    total = prefix[k]
    for i in range(0, len(s), LANES):
        for q in range(min(lanes, size)):
            letter[q] = s[np.uint64(i) + q]
        for q in range(lanes, size):
            letter[q] = letter[q - lanes]
        longest = prefix[k - 1]
        for q in range(size):
            total[q] += longest[q] if t[q] == letter[q] else zero
        for length in range(k - 1, 0, -1):  # downwards, so that `shorter` is still the old one
            shorter, current = prefix[length - 1], prefix[length]
            for q in range(size):
                run = decay * ending[q] + (shorter[q] if t[q] == letter[q] else tiny)
                ending[q + lanes] = run
                current[q + lanes] = decay * current[q + lanes] + run
    for c in range(len(out)):
        value = 0.0
        for q in range(c, len(t), LANES):
            value += total[q]
        out[c] = value if value * value > tiny else 0


@_compile
def subsequence_pairs(
    rows: tuple[Array, ...],
    columns: tuple[Array, ...],
    k: int,
    decay: float,
    tiny: float,
    out: Array,
) -> None:
    """out[r, c] for each pair. Both sets of strings are given as (letters, start, stop)."""
    letters, start, stop = rows
    for first in range(0, out.shape[1], LANES):
        last = first + LANES
        t = _interleave(columns[0], columns[1][first:last], columns[2][first:last], out[0])
        for r in range(len(start)):
            s = np.empty((stop[r] - start[r]) * LANES, out.dtype)
            for q in range(len(s)):
                s[q] = letters[start[r] + q // LANES]
            _subsequences(s, t, k, decay, tiny, out[r, first:last])


@_compile
def subsequence_diagonal(
    rows: tuple[Array, ...], k: int, decay: float, tiny: float, out: Array
) -> None:
    """out[r] for each of up to LANES strings and itself."""
    s = _interleave(rows[0], rows[1], rows[2], out)
    _subsequences(s, s, k, decay, tiny, out)


@_compile
def subsequence_features(
    rows: tuple[Array, ...], size: int, k: int, decay: float, out: Array
) -> None:
    """out[r, u] += Σ decay ** gaps over the occurrences of word u. Letters ≥ size are only gaps.

    Word u of l letters, followed by letter a, is word a * size ** l + u.
    """
    letters, start, stop = rows
    prefix = np.empty((k, size ** (k - 1)))  # by length and word, with gaps counted up to here
    for r in range(len(start)):
        prefix.fill(0)
        prefix[0, 0] = 1
        for i in range(start[r], stop[r]):
            words = prefix.shape[1]
            for length in range(k - 1, -1, -1):
                longer = out[r] if length == k - 1 else prefix[length + 1]
                if letters[i] < size:
                    first = np.uint64(letters[i] * words)
                    for u in range(np.uint64(words)):
                        longer[first + u] += prefix[length, u]
                for u in range(np.uint64(words if length else 0)):
                    prefix[length, u] *= decay
                words //= size
