"""The compiled loops of the subsequence kernel. Import it on first use."""

import numpy as np

from skkernel._data import Array
from skkernel._runtime._compile import compiled

LANES = 32  # pairs of strings advanced together: more fill wider vectors, fewer pad less


@compiled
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


@compiled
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


@compiled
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


@compiled
def subsequence_diagonal(
    rows: tuple[Array, ...], k: int, decay: float, tiny: float, out: Array
) -> None:
    """out[r] for each of up to LANES strings and itself."""
    s = _interleave(rows[0], rows[1], rows[2], out)
    _subsequences(s, s, k, decay, tiny, out)


@compiled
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
